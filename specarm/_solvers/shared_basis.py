"""The solver where operator, noise and prior share the basis of the operator's own SVD."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from specarm._backend import Array, double, is_single, one_pass, xp_of
from specarm._krylov import Settings
from specarm._least_squares import Whitening
from specarm._operators import SVD, Columns, Identity, Transform, squared, without_rounding
from specarm._solvers.contract import Objective, SolverFamily, WarmStart
from specarm._solvers.modal import ModalSolver, Projection, onto
from specarm._solvers.precision import suits_single
from specarm.filters import Filter
from specarm.priors import Prior


def shares_basis(svd: SVD, whitening: Whitening, prior: Prior) -> bool:
    """Say whether the noise and the prior are diagonal in the bases of `svd`."""
    if whitening.diagonal_in(svd.left) is None or (whitening.is_complex and svd.right.counts is not None):
        return False
    return prior._is_diagonal(svd.right, whitening.operator, whitening.is_complex)


@one_pass
def _filtered(data: Array, adjoint: Array, strength: Array, precision: Array, eps: float) -> Array:
    return 1 / (eps * precision + strength) * adjoint * data


@one_pass
def _filtered_by_real(data: Array, values: Array, precision: Array, eps: float) -> Array:
    return values / (eps * precision + values * values) * data


class SharedBasisSolver(ModalSolver):
    """The modes are those of `svd`, whose bases are orthonormal. It is the operator's own, or K's if `whitened`."""

    def __init__(
        self, svd: SVD, whitening: Whitening, prior: Prior, settings: Settings, whitened: bool = False
    ) -> None:
        super().__init__(whitening, prior, settings)
        self.left, self.right, self.counts = svd.left, svd.right, svd.left.counts
        self._scale = 1.0 if whitened else whitening.diagonal_in(svd.left)
        self._whitened = whitened
        self.values = svd.values if np.ndim(self._scale) == 0 else svd.values * self._scale
        if isinstance(svd.left, Columns):
            self.values = self.values * (without_rounding(np.abs(svd.values), self.operator.shape) > 0)
        if isinstance(svd.left, Identity) and whitening.observed is not None:
            self.counts = whitening.observed.astype(float)
        self._covers = svd.right.complete or bool(prior._power)

    @cached_property
    def precision(self) -> Array:  # type: ignore[override]
        with np.errstate(divide="ignore", over="ignore"):
            return self.prior._precisions(self.right, squared(self.values) if self.prior._power else None)

    def _prepare(self, y: Array) -> Array:
        return self.whitening.apply(y) if self._whitened else y

    def coefficients(self, y: Array) -> Array:
        coefficients = self.left.forward(self._prepare(y))
        return coefficients if np.ndim(self._scale) == 0 else coefficients * self._scale

    def project(self, y: Array, warm: WarmStart) -> Projection:
        return Projection(self.coefficients(y)) if self.left.complete else onto(self.left, Projection(self._prepare(y)))

    def mean(self, data: Projection, eps: float, method: Filter) -> Array:
        """Return the estimate in double precision. The transform has the precision of the coefficients."""
        if not (method.is_tikhonov and self.prior._on_grid and self.precision.all()):
            return super().mean(data, eps, method)
        c, is_complex = data.coefficients, self.values.dtype.kind == "c"
        terms = (self.values.conj(), self.strength) if is_complex else (self.values,)
        modes = (_filtered if is_complex else _filtered_by_real)(c, *terms, self.precision, eps, rounded=is_single(c))
        return double(self.right.inverse(modes, overwrite=True))

    def _outside(self, w: Array) -> Array:
        return w - self.right.inverse(self.right.forward(w))

    def _uncovered(self, w: Array) -> Array:
        return 0.0 if self._covers else self._outside(self._outside(w))

    @property
    def _uncovered_variance(self) -> Array:
        if self._covers:
            return 0.0
        left = 1 - self.right.diagonal(xp_of(self.values).ones(self.right.modes))  # type: ignore[operator]
        return np.where(left > 1e-14, left, 0.0)

    def _draw_white(self, rng: np.random.Generator) -> tuple[Array, Array]:
        white = self.operator.domain.normal(rng, self.is_complex)
        return self.right.forward(white), 0.0 if self._covers else self._outside(white)

    def objective(self, data: Projection, eps: float) -> Objective | None:
        total = self.strength + eps * self.precision
        if self.prior._power or not np.isfinite(total).all():
            return None

        def apply(u: Array) -> Array:
            return self.right.inverse(total * self.right.forward(u), overwrite=True) + eps * self._uncovered(u)

        centre = self.right.inverse(self.values.conj() * data.coefficients / total, overwrite=True)
        inverse = (lambda r: self.right.inverse(self.right.forward(r) / total)) if self._covers else None
        return Objective(apply, centre, inverse)


class SharedBasisFamily(SolverFamily):
    """Costs one transform for each frame and each estimate, and nothing to factorise."""

    engine, exact, least_noise = "spectral", True, 0.0
    solver: SharedBasisSolver

    @cached_property
    def _svd(self) -> Any:
        return self.whitening.operator_svd

    @property
    def suits_single(self) -> bool:
        """Whether a frame may be projected in single precision, if its noise allows that."""
        is_fast = isinstance(self._svd.left, Transform) and isinstance(self._svd.right, Transform)
        return is_fast and self.whitening.plain and suits_single(self.operator.domain.size, self.settings)

    def build(self, prior: Prior) -> SharedBasisSolver:
        return SharedBasisSolver(self._svd, self.whitening, prior, self.settings)

    def project(self, y: Array, warm: WarmStart) -> Callable[[Any], Any]:
        data = self.solver.project(y, warm)
        return lambda solver: data
