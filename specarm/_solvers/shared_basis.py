"""The spectral engine where operator, noise and prior share the basis of the operator's own SVD."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from specarm._backend.arrays import xp_of
from specarm._krylov import Settings
from specarm._learning.averaging import alternatives
from specarm._learning.binned_spectrum import BinnedSpectrum, Binning, Hyperparameters
from specarm._learning.lattice import Lattice
from specarm._learning.noise_colour import fit_with_colour
from specarm._least_squares.whitening import Whitening
from specarm._operators import SVD
from specarm._operators.bases import Columns, Identity
from specarm._operators.grid import Grid
from specarm._solvers.contract import Candidate, Objective, SolverFamily, WarmStart
from specarm._solvers.modal import ModalSolver, Projection, onto, squared
from specarm._types import Array
from specarm.priors import Covariance, Power, Precision, Prior, Smoothness

LATTICE_UP_TO = 1024
"""Up to this many unknowns the evidence may be flat, so every order and length is tried and averaged over."""


def own_svd(whitening: Whitening) -> SVD | None:
    """Return the operator's SVD, in bases that take the frames' type."""
    return (whitening.operator.as_complex() if whitening.is_complex else whitening.operator).svd


def shares_basis(svd: SVD, whitening: Whitening, prior: Prior) -> bool:
    """Say whether the noise and the prior are diagonal in the bases of `svd`."""
    if whitening.diagonal_in(svd.left) is None or (whitening.is_complex and svd.right.counts is not None):
        return False
    if isinstance(prior, Smoothness):
        return Grid(whitening.operator, whitening.is_complex, prior.margin).basis.same_as(svd.right)
    if isinstance(prior, Covariance | Precision):
        own = None if prior.operator.explicit else prior.operator.svd
        return own is not None and own.right.complete and own.left is own.right and own.right.same_as(svd.right)
    return True


def without_rounding(s: Array, shape: tuple[int, ...]) -> Array:
    """Return computed singular values with those that are only rounding error set to 0."""
    return np.where(s > np.finfo(float).eps * np.sqrt(max(shape)) * (s.max() if s.size else 0), s, 0.0)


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
        self._covers = svd.right.complete or (isinstance(prior, Power) and prior.p > 0)

    @cached_property
    def precision(self) -> Array:  # type: ignore[override]
        prior = self.prior
        with np.errstate(divide="ignore", over="ignore"):
            if isinstance(prior, Smoothness):
                return prior.precision(self.right.laplacian)
            if isinstance(prior, Power):
                return squared(self.values) ** -prior.p if prior.p else 1.0
            assert isinstance(prior, Covariance | Precision) and prior.operator.svd
            eigenvalues = prior.operator.svd.values.real
            if eigenvalues.min() < -1e-8 * eigenvalues.max():
                raise ValueError("the prior has negative eigenvalues; it must be positive semi-definite")
            return eigenvalues.clip(0) if isinstance(prior, Precision) else 1 / eigenvalues.clip(0)

    def _prepare(self, y: Array) -> Array:
        return self.whitening.apply(y) if self._whitened else y

    def coefficients(self, y: Array) -> Array:
        coefficients = self.left.forward(self._prepare(y))
        return coefficients if np.ndim(self._scale) == 0 else coefficients * self._scale

    def project(self, y: Array, memory: WarmStart) -> Projection:
        return Projection(self.coefficients(y)) if self.left.complete else onto(self.left, Projection(self._prepare(y)))

    def _outside(self, w: Array) -> Array:
        return w - self.right.inverse(self.right.forward(w))

    def _uncovered(self, w: Array) -> Array:
        return 0.0 if self._covers else self._outside(self._outside(w))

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
        if (isinstance(self.prior, Power) and self.prior.p > 0) or not np.isfinite(total).all():
            return None

        def apply(u: Array) -> Array:
            return self.right.inverse(total * self.right.forward(u), overwrite=True) + eps * self._uncovered(u)

        centre = self.right.inverse(self.values.conj() * data.coefficients / total, overwrite=True)
        return Objective(apply, centre, (slice(None),), centre.shape)


class SharedBasisFamily(SolverFamily):
    """Costs one transform for each frame and each estimate, and nothing to factorise."""

    name, averages = "spectral", True

    def __init__(self, svd: SVD, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        self._svd = svd
        self._systems: dict[Prior, SharedBasisSolver] = {}

    def build(self, prior: Prior) -> SharedBasisSolver:
        return SharedBasisSolver(self._svd, self.whitening, prior, self.settings)

    @cached_property
    def _grouping(self) -> Binning:
        solver, basis = self.build(self.prior), self._svd.right
        return Binning(squared(solver.values), basis.laplacian, solver.counts, self.whitening.parts, max(basis.dims))

    @cached_property
    def _lattice(self) -> Lattice:
        assert isinstance(self.prior, Smoothness)
        return Lattice(self.prior, max(self.operator.dims), 0)

    def candidates(self, y: Array, noise: float | None, memory: WarmStart) -> list[Candidate]:
        if not self.prior.learned:
            return super().candidates(y, noise, memory)
        data = self.build(self.prior).project(y, memory)

        def candidate(prior: Smoothness) -> Candidate:
            if prior not in self._systems:
                self._systems[prior] = self.build(prior)
            return Candidate(self._systems[prior], data, self._systems[prior].spectrum(data))

        if self.operator.shape[1] <= LATTICE_UP_TO or not self._svd.left.complete:
            return self._lattice.search(candidate, noise, whole=self.operator.shape[1] <= LATTICE_UP_TO)
        cells = self._grouping.cells(data.coefficients)
        white = self.whitening.correlation is None and self._svd.left is self._svd.right
        sieve = self._grouping.sieve(data.coefficients, self._svd.left.inverse) if self.is_image else None
        shape = fit_with_colour(cells, self.prior, noise, white, sieve)
        cells, whitening = cells.noisier(shape.added), self.whitening.coloured(shape.colour)
        if shape.colour:
            data = Projection(data.coefficients * whitening.diagonal_in(self._svd.left))
        make = partial(self._candidate, whitening, data, cells)
        doubt = partial(alternatives, make, cells, self.prior, noise, shape, math.inf)
        eps = shape.eps if noise is None and cells.hide_noise(shape) else None  # the fit errs towards louder noise
        return [replace(make(shape), cells=cells if white else None, eps=eps, alternatives=doubt)]

    def _candidate(
        self, whitening: Whitening, data: Projection, cells: BinnedSpectrum, shape: Hyperparameters
    ) -> Candidate:
        solver = SharedBasisSolver(self._svd, whitening, shape.prior(self.prior), self.settings)
        return Candidate(solver, data, cells.spectrum(shape), shape=shape)
