"""Which engine serves a model, and why."""

from specarm._krylov import Settings
from specarm._learning.probed_spectrum import ConjugateGradientFamily
from specarm._least_squares.whitening import Whitening
from specarm._operators import Operator
from specarm._operators.base import MAX_DENSE
from specarm._operators.grid import Grid
from specarm._solvers.contract import SolverFamily
from specarm._solvers.dense import DenseFamily
from specarm._solvers.gap_filling import GapFillingFamily, fills_gaps
from specarm._solvers.golub_kahan import GolubKahanFamily
from specarm._solvers.reference import ReferenceFamily
from specarm._solvers.shared_basis import SharedBasisFamily, own_svd, shares_basis
from specarm.priors import Power, Precision, Prior, Smoothness

ENGINES = ("auto", "spectral", "matrix-free", "direct")

_DENSE_SIDE = 8192
"""The most columns of a prior's factor, and the longest shorter side of a matrix, that is ever factorised."""


def _budget(whitening: Whitening, prior: Prior) -> float:
    """Return the most operations, as `dense_work` counts them, for which "auto" factorises.

    These are near where the engines cross in benchmarks/engines.py. A learned prior costs an SVD for each shape tried.
    """
    A = whitening.operator
    if fills_gaps(whitening, prior):
        return 400**3
    if prior.learned and len(A.dims) > 1:
        return 640**3
    return 2 * 2048**3 if A.explicit and not prior.learned else 1024**3


def _columns(operator: Operator, prior: Prior) -> int:
    return Grid(operator, False, prior.margin).basis.size if isinstance(prior, Smoothness) else operator.shape[1]


def dense_work(operator: Operator, prior: Prior) -> float:
    """Return roughly the operations of one dense factorisation; inf past the limits on its size."""
    if operator.domain.distributed:
        return float("inf")
    m, n = operator.shape[0], _columns(operator, prior)
    side = min(m, n) if isinstance(prior, Power) else n
    return (
        float(m * n * min(m, n) + side**2 * min(m, n)) / 2
        if m * n <= MAX_DENSE and side <= _DENSE_SIDE
        else float("inf")
    )


def require_dense(operator: Operator, prior: Prior, name: str) -> None:
    """Raise unless the problem is small enough to be written out as matrices."""
    if operator.domain.distributed:
        raise ValueError(f"engine={name!r} would gather a distributed operator; use engine='auto'")
    if name == "direct" and not operator.domain.plain:
        raise ValueError("engine='direct' is a reference on the host; with CuPy arrays use engine='auto'")
    if dense_work(operator, prior) == float("inf") or (name == "direct" and _columns(operator, prior) > _DENSE_SIDE):
        raise ValueError(
            f"engine={name!r} would have to factorise a {operator.shape[0]} x {operator.shape[1]} problem, past its "
            f"limit of {_DENSE_SIDE} unknowns and {MAX_DENSE} entries; use engine='auto' or 'matrix-free'"
        )


def plan(name: str, whitening: Whitening, prior: Prior, settings: Settings) -> SolverFamily:
    """Return the engine called `name`, or for "auto" the one that should be quickest."""
    engine, reason = _choose(name, whitening, prior, settings)
    engine.reason = reason if name == "auto" else f"it was asked for; {reason}"
    return engine


def _choose(name: str, whitening: Whitening, prior: Prior, settings: Settings) -> tuple[SolverFamily, str]:
    A, arguments = whitening.operator, (whitening, prior, settings)
    if name == "direct":
        require_dense(A, prior, name)
        return ReferenceFamily(*arguments), "it solves dense least squares"
    affordable = dense_work(A, prior) <= _budget(whitening, prior)
    if name != "matrix-free":
        stored = A.explicit and affordable and whitening.plain and isinstance(prior, Power)
        svd = own_svd(whitening) if (stored or not A.explicit) and not A.real_domain else None
        if svd and shares_basis(svd, whitening, prior):
            return SharedBasisFamily(svd, *arguments), "the operator, the noise and the prior share one basis"
        if affordable or name == "spectral":
            require_dense(A, prior, name)
            return DenseFamily(*arguments), "a dense generalised SVD is affordable"
    why = "" if name == "matrix-free" else "no basis is shared and the problem is too large to factorise, so "
    why = "the operator is distributed, so " if A.domain.distributed else why
    if fills_gaps(whitening, prior):
        return GapFillingFamily(*arguments), why + "conjugate gradients fill in what the frame does not cover"
    if isinstance(prior, Smoothness | Precision):
        return ConjugateGradientFamily(*arguments), why + "conjugate gradients run on the posterior's precision"
    return GolubKahanFamily(*arguments), why + "Krylov methods run on the whitened operator"
