"""The solver for any small problem: a dense generalised SVD, by way of the standard form (Elden 1982)."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, xp_of
from specarm._krylov import Settings
from specarm._least_squares import Whitened, Whitening
from specarm._operators import (
    MAX_DENSE,
    SVD,
    Columns,
    Factor,
    Grid,
    Operator,
    leading_svd,
    squared,
    thin_svd,
    without_rounding,
)
from specarm._operators.svd import gram_svd
from specarm._solvers.contract import Solver, SolverFamily, WarmStart, require_seen
from specarm._solvers.modal import ModalSolver, Projection, onto
from specarm._solvers.shared_basis import SharedBasisSolver
from specarm.filters import Filter
from specarm.priors import Prior

_DENSE_SIDE = 8192
"""The most columns of a prior's factor, and the longest shorter side of a matrix, that is ever factorised."""


def _columns(operator: Operator, prior: Prior) -> int:
    grid = prior._grid(operator, False)
    return grid.basis.size if grid else operator.shape[1]


def dense_work(operator: Operator, prior: Prior) -> float:
    """Return roughly the operations of one dense factorisation; inf past the limits on its size."""
    if operator.domain.distributed:
        return float("inf")
    m, n = operator.shape[0], _columns(operator, prior)
    side = n if prior._power is None else min(m, n)
    within_limits = m * n <= MAX_DENSE and side <= _DENSE_SIDE
    return (m * n + side**2) * min(m, n) / 2 if within_limits else float("inf")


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


class DenseSolver(ModalSolver):
    """Whitened frames are first expressed in the orthonormal basis `span`, where the operator is `image`.

    Parameters
    ----------
    span : Columns or None
        Holds the range of K; None is the identity.
    image : ndarray of shape (r, k)
        K times the vectors of the prior's factor, in that basis.
    tolerance : float
        Modes that are so much weaker than the first may be left to the prior, as far as `least_eps` says.
    """

    def __init__(
        self,
        span: Columns | None,
        image: Array,
        root: Factor,
        whitening: Whitening,
        prior: Prior,
        settings: Settings,
        tolerance: float = 0.0,
    ) -> None:
        super().__init__(whitening, prior, settings)
        self._span, self._root = span, root
        standard = image * root.scales
        seen, self._free, self._coupling = standard[:, :0], root.vectors[:, :0], standard[:0]
        if root.free.any():
            seen, s, vh = thin_svd(image[:, root.free])
            largest = float(squared(image).sum(axis=0).max())
            require_seen(s**2 if len(s) == root.free.sum() else s * 0, largest, self.operator)
            self._free = root.vectors[:, root.free] @ (vh.conj().T / s)
            self._coupling = seen.conj().T @ standard
            standard = standard - seen @ self._coupling
        u, s, vh = leading_svd(standard, tolerance)
        rank = min(int(np.count_nonzero(without_rounding(s, standard.shape))), whitening.dof - seen.shape[1])
        if tolerance and rank == len(s) < min(standard.shape):
            self.least_eps = policy.LEADING_MARGIN * float(s[-1]) ** 2
        self.left, self._directions = Columns(np.hstack([seen, u[:, :rank]])), vh[:rank].conj().T
        xp = xp_of(s)
        self.values = np.concatenate([xp.ones(seen.shape[1]), s[:rank]])
        self.precision = np.concatenate([xp.zeros(seen.shape[1]), xp.ones(rank)])

    def _passed(self) -> Array:
        lengths = self._root.scales**2 @ squared(self._directions)
        if self.prior._margin:  # rough modes reach far into it
            lengths = squared(self._synthesise(self._directions)).sum(axis=0)
        return self.strength / np.concatenate([self.strength[: self._free.shape[1]], lengths])

    def _synthesise(self, white: Array) -> Array:
        """Map columns in the standard form's unknown to columns in ours."""
        return self._root.vectors @ (self._root.scales[:, None] * white) - self._free @ (self._coupling @ white)

    @cached_property
    def right(self) -> Columns:  # type: ignore[override]
        return Columns(np.hstack([self._free, self._synthesise(self._directions)]))

    def mean(self, data: Projection, eps: float, method: Filter) -> Array:
        """Return the estimate without forming `right`, which only error bars need."""
        coefficients, free = self.response(eps, method) * data.coefficients, self._free.shape[1]
        penalised = self._synthesise((self._directions @ coefficients[free:])[:, None])[:, 0]
        return self._free @ coefficients[:free] + penalised

    def _uncovered_root(self) -> Array:
        """Return a square root of the prior's covariance outside the modes. It is as large as the prior: not kept."""
        whole = self._root.vectors * self._root.scales - self._free @ self._coupling
        return whole - self.right.matrix[:, self._free.shape[1] :] @ self._directions.conj().T

    @cached_property
    def _covers(self) -> bool:
        return self._directions.shape[1] == np.count_nonzero(self._root.scales)

    def root(self, eps: float) -> Array:
        covered = self.right.matrix * np.sqrt(self._posterior(eps))
        return covered if self._covers else np.hstack([covered, self._uncovered_root() / np.sqrt(eps)])

    def _outside(self, white: Array) -> Array:
        return white - self._directions @ (self._directions.conj().T @ white)

    def _uncovered(self, w: Array) -> Array:
        if self._covers:
            return 0.0
        row = w.conj()
        white = (self._root.scales * (row @ self._root.vectors) - row @ self._free @ self._coupling).conj()
        return self._synthesise(self._outside(self._outside(white))[:, None])[:, 0]

    @cached_property
    def _uncovered_variance(self) -> Array:
        return 0.0 if self._covers else squared(self._uncovered_root()).sum(axis=1)

    def _draw_white(self, rng: np.random.Generator) -> tuple[Array, Array]:
        white = self.operator.domain.whole(len(self.values)).normal(rng, self.is_complex)
        if self._covers:
            return white, 0.0
        others = self.operator.domain.whole(len(self._root.scales)).normal(rng, self.is_complex)
        return white, self._synthesise(self._outside(others)[:, None])[:, 0]

    def coefficients(self, y: Array) -> Array:
        z = self.whitening.apply(y)
        return self.left.forward(self._span.forward(z) if self._span else z)

    def project(self, y: Array, warm: WarmStart) -> Projection:
        data = Projection(self.whitening.apply(y))
        return onto(self.left, onto(self._span, data) if self._span else data)


class DenseFamily(SolverFamily):
    """Costs an SVD for each shape of prior, once; after that a frame and an estimate cost matrix-vector products."""

    engine, exact, least_noise = "spectral", True, 0.0

    @cached_property
    def matrix(self) -> Array:
        """K, dense."""
        matrix = Whitened(self.whitening).todense()
        if not np.isfinite(matrix).all():
            raise ValueError("the operator returned NaN or inf; check it on a random vector")
        return matrix

    @cached_property
    def grid(self) -> Grid | None:
        """Where a smoothness prior lies."""
        return self.prior._grid(self.operator, self.whitening.is_complex)

    @cached_property
    def reduced(self) -> tuple[Columns, Array]:
        """The range of K, and K times the grid's eigenvectors within it: all that many shapes of prior need."""
        assert self.grid
        u, s, vh = leading_svd(self.matrix)
        rank = max(int(np.count_nonzero(without_rounding(s, self.matrix.shape))), 1)
        return Columns(xp_of(u).ascontiguousarray(u[:, :rank])), self.grid.times(s[:rank, None] * vh[:rank])

    @cached_property
    def leading(self) -> ModalSolver | None:
        """A solver that may be far sooner made than `solver`, and serves down to its `least_eps`; None if small."""
        is_large = self.engine == "spectral" and min(self.matrix.shape) > policy.LEADING_FROM
        if not is_large or self.prior.learned or self.prior._power is not None:
            return None
        solver = self._in_standard_form(self.prior, policy.LEADING)
        return solver if solver.least_eps else vars(self).setdefault("solver", solver)

    def by_gram(self) -> ModalSolver:
        """Return the solver of a `Power` prior from the eigenvectors of K* K. It serves down to its `least_eps`."""
        kept, trusted = policy.GRAM_MODES
        svd = SVD._of_factors(*gram_svd(self.matrix, kept))
        solver = SharedBasisSolver(svd, self.whitening, self.prior, self.settings, whitened=True)
        solver.least_eps = solver.largest_gain() * trusted ** (1 + (self.prior._power or 0))
        return solver

    def build(self, prior: Prior) -> Solver:
        if prior._power is not None:  # its eigenvectors are K's own
            svd = SVD._of_factors(*leading_svd(self.matrix))
            return SharedBasisSolver(svd, self.whitening, prior, self.settings, whitened=True)
        return self._in_standard_form(prior)

    def _in_standard_form(self, prior: Prior, tolerance: float = 0.0) -> DenseSolver:
        root = prior._factor(self.grid, None)
        if self.prior.learned:
            return DenseSolver(*self.reduced, root, self.whitening, prior, self.settings)
        image = self.grid.times(self.matrix) if self.grid else self.matrix @ root.vectors
        return DenseSolver(None, image, root, self.whitening, prior, self.settings, tolerance)

    def project(self, y: Array, warm: WarmStart) -> Callable[[Any], Any]:
        if not self.prior.learned:
            return super().project(y, warm)
        spanned = onto(self.reduced[0], Projection(self.whitening.apply(y)))
        return lambda solver: onto(solver.left, spanned)
