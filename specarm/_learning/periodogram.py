"""The spectrum of a frame by frequency: on a shared basis, or with the gaps past its edges filled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, scipy_for
from specarm._learning.binned_spectrum import BinnedSpectrum, Binning, Hyperparameters
from specarm._learning.evidence import Fit
from specarm._learning.measurement import Binned, Measurement, Source
from specarm._learning.whittle_fit import log_likelihood
from specarm._operators import Grid, squared
from specarm._solvers import GapFillingFamily, SharedBasisFamily, WarmStart, Work


class Transformed(Source):
    """One transform gives the exact spectrum for every shape of prior."""

    family: SharedBasisFamily

    @cached_property
    def _binning(self) -> Binning:
        solver, basis = self.family.solver, self.family.solver.right
        return Binning(squared(solver.values), basis, solver.whitening.parts, max(basis.dims), solver.prior._aspect)

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        project = self.family.project(y, warm)
        bins = self._binning.of(project(None).coefficients)
        return Binned(self.family, project, bins, periodogram=bins)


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


class Filled(Source):
    """The gaps are filled under the last fit, and the prior is fitted to the filled frame, until neither moves."""

    family: GapFillingFamily

    @cached_property
    def _strength(self) -> Array:
        family = self.family
        return family.strength if family.noise_spectrum is None else family.strength / family.noise_spectrum

    @cached_property
    def _binning(self) -> Binning:
        grid, frame = self.family.grid, self.family.operator.dimsd
        strength = _smeared(self._strength, grid, frame)
        return Binning(strength, grid.basis, self.family.whitening.parts, max(frame), self.family.prior._aspect)

    @cached_property
    def _specks(self) -> float:
        """The share of the frame that is masked in small specks rather than in large holes."""
        if self.family.whitening.observed is None:
            return 0.0
        masked = ~self.family.whitening.observed.reshape(self.family.operator.dimsd)
        lost = float(masked.mean())
        together = min(float((masked & np.roll(masked, 2, axis)).mean()) for axis in range(masked.ndim)) / lost
        return lost * float(np.clip((1 - together) / (1 - lost), 0, 1))

    def _bins(self, coefficients: Array, point: Hyperparameters) -> BinnedSpectrum:
        """Return the spectrum of a frame that was filled under `point`, with as many modes as entries were observed.

        Holes thin out all modes alike. Specks cost only the weak ones, as free probability gives it.
        """
        grid, frame, noise, share = self.family.grid, self.family.operator.dimsd, self.family.noise_spectrum, None
        if grid.basis.dims != frame and min(frame) < policy.EDGES_MATTER_BELOW:
            laplacian = grid.basis.weighted_laplacian(self.family.prior._aspect)
            share = _covered(point.signal(self._strength, laplacian) + 1, grid, frame)
        bins = self._binning.of(coefficients if noise is None else coefficients / np.sqrt(noise), share)
        count = bins.count
        if self._specks:
            x, kept, low, high = bins.signal(point), (1 - self._specks) * count.sum(), -60.0, 0.0
            for _ in range(30):
                tau = math.exp(middle := (low + high) / 2)
                count = bins.count * tau * (1 + x) / (1 + tau * x)
                low, high = (middle, high) if count.sum() < kept else (low, middle)
        return replace(bins, count=count * (self.family.whitening.dof / count.sum()))

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        first, data = self.tapered.of(y), Work(y, {})
        whole = first if self.family.whitening.weights is None else None  # holes would leak
        refilled = partial(self._refilled, data)
        return _Filling(self.family, lambda solver: data, first, periodogram=whole, refilled=refilled)

    def _refilled(self, data: Work, point: Hyperparameters) -> BinnedSpectrum:
        """Return the spectrum of the frame with its gaps filled under `point`."""
        solver = self.family.build(point.prior(self.family.prior))
        return self._bins(solver.completed(data, point.eps, policy.FILLING_RTOL), point)


@dataclass(kw_only=True)
class _Filling(Binned):
    refilled: Callable[[Hyperparameters], BinnedSpectrum]
    rounds: int = 0

    def after(self, fit: Fit) -> Measurement | None:
        (candidate,), dof = fit.candidates, self.family.whitening.dof
        assert candidate.point
        if self.start:
            gain = candidate.point.score - log_likelihood(self.bins.noisier(fit.added), self.family.prior, self.start)
            if abs(gain) < 0.5 + policy.FILLING_SETTLED * dof or self.rounds == policy.FILLING_ROUNDS:
                return None
        bins = self.refilled(candidate.point)
        periodogram = self.periodogram if self.family.whitening.weights is None else bins
        return replace(self, bins=bins, periodogram=periodogram, start=candidate.point, rounds=self.rounds + 1)
