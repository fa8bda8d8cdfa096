"""Deconvolution with an unknown boundary or a mask: fill the gaps of a periodic grid, and the rest is diagonal."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from specarm._backend.arrays import scipy_for
from specarm._filters import Filter
from specarm._krylov import Settings, conjugate_gradients, trace
from specarm._krylov.traces import EXACT_UP_TO
from specarm._learning.averaging import alternatives
from specarm._learning.binned_spectrum import BinnedSpectrum, Binning, Hyperparameters
from specarm._learning.noise_colour import fit_with_colour, overruling
from specarm._learning.periodogram import middle, taper
from specarm._learning.whittle_fit import fit, likelihood_of
from specarm._least_squares.noise_spectrum import NoiseSpectrum
from specarm._least_squares.whitening import Whitening
from specarm._operators.grid import Grid
from specarm._solvers.conjugate_gradients import ConjugateGradientSolver
from specarm._solvers.contract import Candidate, SolverFamily, WarmStart
from specarm._solvers.coordinates import Coordinates
from specarm._solvers.gaps import Gaps
from specarm._solvers.iterative import DRAW_RTOL, Work
from specarm._solvers.modal import squared
from specarm._solvers.variance import sampled_variance
from specarm._types import Array
from specarm.priors import Power, Prior, Smoothness

_ROUNDS, _ROUND_RTOL = 12, 1e-3

_LEAST_NOISE = 1e-6
"""The least noise that is fitted, over the frame's rms variation. Far below it, the gaps never settle."""

_EDGES_MATTER_BELOW = 600
"""The edges of a frame of side n raise the fitted order by about 10 / n, unless `_covered` allows for them."""


def fills_gaps(whitening: Whitening, prior: Prior) -> bool:
    """Say whether the problem would be diagonal if a frame covered the whole periodic grid."""
    diagonal = isinstance(prior, Smoothness) or (isinstance(prior, Power) and prior.p == 0)
    stationary = whitening.correlation is None or isinstance(whitening.correlation, NoiseSpectrum)
    return diagonal and stationary and whitening.operator._wraps and whitening.uniform and whitening.baseline is None


def _smeared(gain: Array, grid: Grid, frame: tuple[int, ...]) -> Array:
    """Return the gains that the determinant of a finite frame sees.

    A frame of n entries cannot tell frequencies within about 3 / n apart, so it has no modes at the transfer function's
    zeros (Fisher and Hartwig 1968). Counting them as modes of pure noise would drive the fitted noise to nothing.
    """
    field, convolve = gain.reshape(grid.basis.spectrum), scipy_for(gain, "ndimage").convolve1d
    for axis, (n, period) in enumerate(zip(frame, grid.basis.dims, strict=True)):
        if period > n:
            weight = min(0.114 * (period / n) ** 2, 0.25)
            half = field.shape[axis] < period
            weights = grid.basis.xp.asarray([weight, 1 - 2 * weight, weight])
            field = convolve(field, weights, axis, mode="mirror" if half else "wrap")
    return field.ravel()


def _covered(variance: Array, grid: Grid, frame: tuple[int, ...]) -> Array:
    """Return the share of each mode that a finite frame determines, if the modes' data have this `variance`.

    Strong waves can be continued past the frame's edges and weak ones cannot, so the strong count for more. By Szego's
    strong limit theorem, the frame is in effect longer by the log variance's cepstrum, weighted by the lag.
    """
    basis, share = grid.basis, 1.0
    cepstrum = basis.inverse(np.log(variance).astype(complex), overwrite=True).reshape(basis.dims)
    for axis, (n, period) in enumerate(zip(frame, basis.dims, strict=True)):
        lag = np.abs(basis.xp.fft.fftfreq(period) * period).reshape(-1, *[1] * (len(frame) - 1 - axis))
        share = share * ((n + basis.forward((lag * cepstrum).ravel()).real) / period).clip(0.05, 1)
    return share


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

    def __init__(self, engine: "GapFillingFamily", whitening: Whitening, prior: Prior) -> None:
        same = whitening is engine.whitening
        super().__init__(
            engine.coordinates if same else Coordinates(whitening, prior), whitening, prior, engine.settings
        )
        self._grid, self._gaps, self._strength = engine.grid, engine.gaps, engine.strength
        colour = whitening.correlation
        self.tint = colour.power(self._grid.basis) if isinstance(colour, NoiseSpectrum) else None
        self._last: _Diagonal | None = None

    def _at(self, eps: float) -> _Diagonal:
        last = self._last
        if last is None or last.eps != eps:
            penalty = eps * self.precision
            inverse = 1 / (self._strength + (penalty if self.tint is None else self.tint * penalty))
            penalty *= inverse
            variance = inverse if self.tint is None else inverse * self.tint
            self._last = last = _Diagonal(
                eps, variance, self._grid.transfer.conj() * inverse, penalty, self._gaps.preconditioner(penalty)
            )
        return last

    def _constant_gain(self) -> float:
        return float(self._strength[0])

    def _in_gaps(
        self, at: _Diagonal, rhs: Array, rtol: float, start: Array = None, scale: float | None = None
    ) -> Array:
        gaps = self._gaps

        def apply(w: Array) -> Array:
            coefficients = gaps.coefficients(w)
            coefficients *= at.inverse_covariance
            return gaps.values(coefficients)

        return conjugate_gradients(
            apply, rhs, at.fill, gaps.space, self.settings, rtol=rtol, start=start, scale=scale, sharp=gaps.only_strips
        )

    def completed(self, data: Work, eps: float, rtol: float) -> Array:
        """Return the coefficients of the frame with its gaps filled, so that the estimate is within `rtol`."""
        at, grid = self._at(eps), self._grid
        if data.process is None:
            y = data.y if self.whitening.weights is None else data.y * self.whitening.weights
            data.process = grid.basis.forward(grid.embed(y, grid.frame)), self.operator.codomain.norm(y)
        coefficients, size = data.process
        amplification = math.sqrt(float(squared(at.response).max() * self._strength.max()))
        rhs, start = self._gaps.values(-at.inverse_covariance * coefficients), data.memory.get("gaps")
        fits = start is not None and (start.shape, start.dtype) == (rhs.shape, rhs.dtype)
        data.memory["gaps"] = w = self._in_gaps(at, rhs, rtol, start if fits else None, size / (amplification or 1))
        return coefficients + self._gaps.coefficients(w)

    def _unknown(self, coefficients: Array) -> Array:
        return self._grid.crop(self._grid.basis.inverse(coefficients, overwrite=True), self._grid.inside)

    def mean(self, data: Work, eps: float, method: Filter) -> Array:
        if not method.is_tikhonov:
            return super().mean(data, eps, method)
        coefficients = self.completed(data, eps, self.rtol)
        coefficients *= self._at(eps).response
        return self._unknown(coefficients)

    def _tikhonov(self, z: Array, eps: float, rtol: float) -> Array:
        if self.tint is not None:
            return super()._tikhonov(z, eps, rtol)
        return self._unknown(self.completed(Work(z, {}), eps, rtol) * self._at(eps).response)

    def dimension(self, eps: float) -> tuple[float, float]:
        if self.tint is None:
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

    def _from_gaps(self, at: _Diagonal, rng: np.random.Generator) -> Array:
        """Draw the coefficients of the error that not knowing the gaps adds."""
        rhs = self._gaps.values(np.sqrt(at.inverse_covariance) * self._white(rng))
        return at.response * self._gaps.coefficients(self._in_gaps(at, rhs, DRAW_RTOL / 10))

    def posterior_draw(self, eps: float, rng: np.random.Generator) -> Array:
        at = self._at(eps)
        return self._unknown(np.sqrt(at.variance) * self._white(rng) + self._from_gaps(at, rng))

    def variance(self, eps: float, method: Filter, bias: bool) -> tuple[Array, float]:
        if not method.is_posterior(bias) or self.operator.shape[1] <= EXACT_UP_TO:
            return super().variance(eps, method, bias)
        at = self._at(eps)
        whole = float(np.average(at.variance, weights=self._grid.basis.counts))
        return sampled_variance(
            lambda rng: self.shown(self._unknown(self._from_gaps(at, rng))), self.operator.domain, self.settings, whole
        )


class GapFillingFamily(SolverFamily):
    """The prior is fitted to the filled frame's spectrum, and the gaps are filled again, until neither moves."""

    name = "matrix-free"

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        self.coordinates = Coordinates(whitening, prior)
        assert self.coordinates.grid
        self.grid, self.strength = self.coordinates.grid, squared(self.coordinates.values)
        self.gaps = Gaps(self.grid, whitening.observed)

    def build(self, prior: Prior) -> GapFillingSolver:
        return GapFillingSolver(self, self.whitening, prior)

    @cached_property
    def _tint(self) -> Array:
        return self.build(self.prior).tint

    @property
    def _gain(self) -> Array:
        return self.strength if self._tint is None else self.strength / self._tint

    @cached_property
    def _grouping(self) -> Binning:
        basis, gain = self.grid.basis, _smeared(self._gain, self.grid, self.operator.dimsd)
        return Binning(gain, basis.laplacian, basis.counts, self.whitening.parts, max(self.operator.dimsd))

    @cached_property
    def _scattered(self) -> float:
        """The share of the frame that is masked in small specks rather than in large holes."""
        if self.whitening.observed is None:
            return 0.0
        masked = ~self.whitening.observed.reshape(self.operator.dimsd)
        lost = float(masked.mean())
        together = min(float((masked & np.roll(masked, 2, axis)).mean()) for axis in range(masked.ndim)) / lost
        return lost * float(np.clip((1 - together) / (1 - lost), 0, 1))

    def _cells(self, coefficients: Array, shape: Hyperparameters | None) -> BinnedSpectrum:
        """Return the cells of a filled frame, with as many modes as there are observed entries.

        Holes thin out all modes alike. Specks cost only the weak ones, as free probability gives it.
        """
        basis, frame, share = self.grid.basis, self.operator.dimsd, None
        if shape and basis.dims != frame and min(frame) < _EDGES_MATTER_BELOW:
            signal = self._gain / (shape.eps * shape.precision(basis.laplacian).clip(1e-150))
            share = _covered(signal + shape.tint(basis.laplacian), self.grid, frame)
        cells = self._grouping.cells(coefficients if self._tint is None else coefficients / np.sqrt(self._tint), share)
        count = cells.count
        if shape and self._scattered:
            x = cells.signal(shape) / shape.tint(cells.laplacian)
            kept, low, high = 1 - self._scattered, -60.0, 0.0
            for _ in range(30):
                tau = math.exp((low + high) / 2)
                count = cells.count * tau * (1 + x) / (1 + tau * x)
                low, high = (
                    ((low + high) / 2, high) if count.sum() < kept * cells.count.sum() else (low, (low + high) / 2)
                )
        return replace(cells, count=count * (self.whitening.dof / count.sum()))

    def _solver(self, shape: Hyperparameters) -> GapFillingSolver:
        return GapFillingSolver(self, self.whitening.coloured(shape.colour), shape.prior(self.prior))

    def _fit(
        self,
        coefficients: Array,
        noise: float | None,
        added: float,
        used: Hyperparameters | None,
        start: Hyperparameters | None,
    ) -> tuple[BinnedSpectrum, Hyperparameters]:
        """Return the cells of a frame that was filled under the shape `used`, with noise `added`, and their shape."""
        A, grid, cells = self.operator, self.grid, self._cells(coefficients, used).noisier(added)
        sieve = self._grouping.sieve(coefficients, lambda c: middle(A, grid.crop(grid.basis.inverse(c), grid.frame)))
        shape = fit_with_colour(cells, self.prior, noise, self._tint is None, sieve if self.is_image else None, start)
        return cells.noisier(shape.added), shape

    def candidates(self, y: Array, noise: float | None, memory: WarmStart) -> list[Candidate]:
        grid, weights, white = self.grid, self.whitening.weights, self._tint is None
        tapered = y * taper(self.operator) if grid.basis.dims != self.operator.dimsd else y
        tapered = tapered if weights is None else tapered * weights
        added = 0.0 if noise else _LEAST_NOISE**2 * self.variation(y)
        # What the taper leaks would pass for signal, were the first round's noise as low as the later ones'.
        cells, shape = self._fit(grid.basis.forward(grid.embed(tapered, grid.frame)), noise, 1e4 * added, None, None)
        data = Work(y, {})
        for round_ in range(_ROUNDS):
            self.settings.report(f"choosing the prior: round {round_ + 1}")
            # A stated noise far below the misfit would leave the gaps too ill-conditioned to fill.
            louder = overruling(cells, self.prior, 4 * noise, False, None) if noise else None
            used = louder or shape
            cells, shape = self._fit(
                self._solver(used).completed(data, cells.eps(used), _ROUND_RTOL), noise, added, used, shape
            )
            best = fit(cells, self.prior, None, start=louder) if louder else shape
            if best.score - likelihood_of(cells, self.prior, used) < 0.5 + 1e-3 * self.whitening.dof:
                break
        make = partial(self._candidate, data, cells)
        doubt = partial(alternatives, make, cells, self.prior, noise, shape, math.inf) if self.prior.learned else None
        return [replace(make(shape), cells=cells if white else None, added=added, alternatives=doubt)]

    def _candidate(self, data: Work, cells: BinnedSpectrum, shape: Hyperparameters) -> Candidate:
        return Candidate(self._solver(shape), data, cells.spectrum(shape), shape=shape, eps=cells.eps(shape))
