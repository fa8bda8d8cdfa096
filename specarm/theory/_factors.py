"""The decompositions of a model that the calculators need, each made once and kept for as long as the model is."""

from contextlib import suppress
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import scipy.linalg

from specarm._backend import Array
from specarm._krylov import Probes
from specarm._model import Model
from specarm._operators import SVD, Columns, without_rounding
from specarm._solvers import dense_work, shares_basis
from specarm.theory._solved import Solved

CHEAP = 2**30
"""An operator without an SVD is factorised while ``m n min(m, n)`` is at most this, as for 1024 x 1024."""

AFFORDABLE = 2**36
"""The same limit, 4096 x 4096, under a prior that is no power of K*K, and for what random probes cannot estimate."""

_KEPT = 1e-6
"""The share of a Gram matrix's greatest eigenvalue down to which the others have ten digits."""


class Factors:
    """The whitened `operator` K of one model, and what is known of its spectrum. Get it from `factors`."""

    def __init__(self, model: Model) -> None:
        model.require_fixed_prior("a calculation of specarm.theory")
        self.operator, self._prior = model.whitened(), model.prior
        self._whitening, self._level = model.whitening(False), model.noise_level or 1.0
        self._svd: SVD | None = None
        self._reduced: tuple[Array, Array] | None = None
        self._solved: Solved | None = None

    @cached_property
    def _fast_svd(self) -> SVD | None:
        """K's SVD, if the operator has one that costs nothing and the noise is diagonal in its basis."""
        svd = None if self._whitening.operator.explicit else self._whitening.operator_svd
        scale = None if svd is None else self._whitening.diagonal_in(svd.left)
        return None if svd is None or scale is None else SVD(svd.left, svd.values * scale / self._level, svd.right)

    def svd(self, exact_for: str | None = None) -> SVD | None:
        """Return K's SVD if it is known or cheap. With `exact_for`, pay more, or refuse in that quantity's name."""
        K = self.operator
        self._svd = self._svd or self._fast_svd
        if self._svd is None and (exact_for or _cost(*K.shape) <= CHEAP):
            _afford(*K.shape, exact_for or "the spectrum")
            dense = SVD.of_matrix(K.todense())
            self._svd = SVD(dense.left, without_rounding(dense.values, K.shape), dense.right)
        return self._svd

    def shared(self) -> tuple[SVD, Array] | None:
        """Return K's SVD and Omega's eigenvalues, if a prior other than a power is diagonal in the same fast basis."""
        svd, prior = self._fast_svd, self._prior
        if svd is None or isinstance(svd.right, Columns) or not shares_basis(svd, self._whitening, prior):
            return None
        with np.errstate(divide="ignore"):
            precision = prior._precisions(svd.right, None)
        return (svd, 1 / precision) if precision.min() > 0 else None

    @cached_property
    def top(self) -> float:
        """The largest eigenvalue of K*K by Lanczos' method, which approaches it from below."""
        probes = Probes(self.operator, self.operator.dtype.kind == "c")
        probes.extend(1, 200)
        return float(probes.nodes()[0][0].max())

    @property
    def is_affordable(self) -> bool:
        """Whether `reduced` is."""
        m, n = self.operator.shape
        return _cost(max(m, n), n) <= AFFORDABLE and dense_work(self._whitening.operator, self._prior) < np.inf

    def solved(self, model: Model) -> Solved:
        """Return what serves in its place."""
        self._solved = self._solved or Solved(model)
        return self._solved

    def reduced(self, model: Model) -> tuple[Array, Array]:
        """Return b (n,) and W (n, n) with ``W W* = Omega`` and ``(K W)* K W = diag(b)``, for any prior."""
        if self._reduced is None:
            root = _root(model.prior_covariance())
            b, vectors = _normal_modes(self.operator.todense() @ root)
            self._reduced = b, root @ vectors
        return self._reduced


def _root(covariance: Array) -> Array:
    """Return a square matrix R with ``R R* = covariance``."""
    if _cost(*covariance.shape) > CHEAP:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(covariance)
    omega, basis = scipy.linalg.eigh(covariance)
    return basis * np.sqrt(omega.clip(0))


def _normal_modes(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues (n,) and eigenvectors (n, n) of ``matrix* matrix``, each small one to many digits.

    Those of the product as it is stored take a third of an SVD's time. The ones that it has lost are found again.
    """
    m, n = matrix.shape
    if _cost(m, n) > CHEAP:
        b, vectors = np.linalg.eigh(matrix.conj().T @ matrix)
        b, vectors = b[::-1].copy(), vectors[:, ::-1].copy()
        if not b[0] > 0:
            return 0 * b, vectors
        if (count := np.count_nonzero(b > _KEPT * b[0])) < n:
            b[count:], turn = _normal_modes(matrix @ vectors[:, count:])
            vectors[:, count:] = vectors[:, count:] @ turn
        b[m:] = 0
        return b, vectors
    _, s, vh = scipy.linalg.svd(matrix, full_matrices=m < n)
    return np.pad(s**2, (0, n - s.size)), vh.conj().T


def _cost(m: int, n: int) -> int:
    return m * n * min(m, n)


def _afford(m: int, n: int, purpose: str) -> None:
    if _cost(m, n) > AFFORDABLE:
        raise ValueError(
            f"{purpose} needs a dense factorisation, and {m} x {n} is past the limit of about 4096 x 4096. "
            "Use a coarser grid, or an operator with a fast SVD, such as a periodic Convolution"
        )


_known: WeakKeyDictionary[Model, Factors] = WeakKeyDictionary()


def factors(model: Model) -> Factors:
    """Return the decompositions that belong to `model`."""
    if model not in _known:
        _known[model] = Factors(model)
    return _known[model]
