"""Deconvolution with an unknown boundary or a mask: fill the gaps of a periodic grid, and the rest is diagonal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from specarm._backend import Array
from specarm._filters import Filter
from specarm._krylov import Settings, conjugate_gradients, trace
from specarm._least_squares import NoiseSpectrum, Whitening
from specarm._operators import squared
from specarm._solvers.conjugate_gradients import ConjugateGradientFamily, ConjugateGradientSolver
from specarm._solvers.gaps import Gaps
from specarm._solvers.iterative import Work
from specarm._solvers.variance import Steps
from specarm.priors import Prior


def fills_gaps(whitening: Whitening, prior: Prior) -> bool:
    """Say whether the problem would be diagonal if a frame covered the whole periodic grid."""
    diagonal = prior._on_grid or prior._power == 0
    stationary = whitening.correlation is None or isinstance(whitening.correlation, NoiseSpectrum)
    return diagonal and stationary and whitening.operator._wraps and whitening.uniform and whitening.baseline is None


@dataclass(frozen=True)
class _Diagonal:
    """The problem on the whole grid at one eps; each array is (modes,)."""

    eps: float
    variance: Array
    response: Array
    inverse_covariance: Array
    fill: Callable[[Array], Array]


class GapFillingSolver(ConjugateGradientSolver):
    """Tikhonov's estimate and its posterior, at one FFT pair a step. Other filters go the general way."""

    def __init__(self, family: "GapFillingFamily", prior: Prior) -> None:
        super().__init__(family.coordinates, family, prior)
        self._grid, self._gaps, self._strength = family.grid, family.gaps, family.strength
        self._noise = family.noise_spectrum
        self._last: _Diagonal | None = None

    def _at(self, eps: float) -> _Diagonal:
        last = self._last
        if last is None or last.eps != eps:
            penalty = eps * self.precision
            inverse = 1 / (self._strength + (penalty if self._noise is None else self._noise * penalty))
            penalty *= inverse
            variance = inverse if self._noise is None else inverse * self._noise
            response = np.conj(response := self._grid.transfer * inverse, out=response)
            self._last = last = _Diagonal(eps, variance, response, penalty, self._gaps.preconditioner(penalty))
        return last

    def _in_gaps(self, at: _Diagonal, rhs: Array, rtol: float, start: Array = None, **tests: Any) -> Array:
        gaps = self._gaps

        def apply(w: Array) -> Array:
            self.gram.total += 2
            coefficients = gaps.coefficients(w)
            coefficients *= at.inverse_covariance
            return gaps.values(coefficients)

        space, sharp = gaps.space, gaps.only_strips
        return conjugate_gradients(apply, rhs, at.fill, space, self.settings, rtol, start, sharp=sharp, **tests)

    def completed(self, data: Work, eps: float, rtol: float) -> Array:
        """Return the coefficients of the frame with its gaps filled, so that the estimate is within `rtol`."""
        at, grid = self._at(eps), self._grid
        if data.process is None:
            y = data.y if self.whitening.weights is None else data.y * self.whitening.weights
            data.process = grid.basis.forward(grid.embed(y, grid.frame)), self.operator.codomain.norm(y)
        coefficients, size = data.process
        amplification = math.sqrt(float(self._strength.max())) * float(np.abs(at.response).max())
        rhs, start = -self._gaps.values(at.inverse_covariance * coefficients), data.warm.get("gaps")
        data.warm["gaps"] = w = self._in_gaps(at, rhs, rtol, start, scale=size / (amplification or 1))
        return np.add(filling := self._gaps.coefficients(w), coefficients, out=filling)

    def _unknown(self, coefficients: Array) -> Array:
        return self._grid.crop(self._grid.basis.inverse(coefficients, overwrite=True), self._grid.inside)

    def mean(self, data: Work, eps: float, method: Filter) -> Array:
        if not method.is_tikhonov:
            return super().mean(data, eps, method)
        coefficients = self.completed(data, eps, self.rtol)
        coefficients *= self._at(eps).response
        return self._unknown(coefficients)

    def _tikhonov(self, z: Array, eps: float, rtol: float) -> Array:
        if self._noise is not None:
            return super()._tikhonov(z, eps, rtol)
        return self._unknown(self.completed(Work(z, {}), eps, rtol) * self._at(eps).response)

    def dimension(self, eps: float) -> tuple[float, float]:
        if self._noise is None:
            return super().dimension(eps)

        # The influence of coloured noise is not symmetric on the frame, but it has the same trace.
        def influence(y: Array) -> Array:
            return self.operator._matvec(self._unknown(self.completed(Work(y, {}), eps, 3e-3) * self._at(eps).response))

        return trace(influence, self.operator.codomain, self.is_complex)

    def covariance(self, w: Array, eps: float) -> Array:
        at, grid = self._at(eps), self._grid
        coefficients = grid.basis.forward(grid.embed(w.astype(complex) if self.is_complex else w, grid.inside))
        filled = self._in_gaps(at, self._gaps.values(at.response.conj() * coefficients), self.rtol / 10)
        return self._unknown(at.variance * coefficients + at.response * self._gaps.coefficients(filled))

    def _white(self, rng: np.random.Generator) -> Array:
        return self._grid.basis.forward(self._grid.space.normal(rng, self.is_complex))

    def _sampled_part(self, eps: float, rng: np.random.Generator, steps: Steps) -> Array:
        """Draw the error that not knowing the gaps adds."""
        at = self._at(eps)
        filled = self._in_gaps(at, self._gaps.values(np.sqrt(at.inverse_covariance) * self._white(rng)), 0, until=steps)
        return self._unknown(at.response * self._gaps.coefficients(filled))

    def _known_variance(self, eps: float) -> float:
        return float(np.average(self._at(eps).variance, weights=self._grid.basis.counts))

    def _known_part(self, eps: float, rng: np.random.Generator) -> Array:
        return self._unknown(np.sqrt(self._at(eps).variance) * self._white(rng))


class GapFillingFamily(ConjugateGradientFamily):
    """Holds the periodic `grid`, its `gaps`, and each mode's `strength` and `noise_spectrum` (None if white)."""

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        assert self.coordinates.grid
        self.grid, self.strength = self.coordinates.grid, squared(self.coordinates.values)
        self.gaps, colour = Gaps(self.grid, whitening.observed), whitening.correlation
        self.noise_spectrum = colour.power(self.grid.basis) if isinstance(colour, NoiseSpectrum) else None

    def build(self, prior: Prior) -> GapFillingSolver:
        return GapFillingSolver(self, prior)
