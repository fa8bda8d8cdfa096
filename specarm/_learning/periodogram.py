"""The spectrum of a frame by frequency: on a shared basis, or with the gaps past its edges filled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, double, scipy_for, single
from specarm._backend.kernels import floats
from specarm._learning.anisotropy import elongated, sampled_modes
from specarm._learning.binned_spectrum import BinnedSpectrum, Binning, Hyperparameters
from specarm._learning.evidence import Fit
from specarm._learning.measurement import Binned, Measurement, Source
from specarm._learning.whittle_fit import log_likelihood
from specarm._operators import SINGLE, Basis, Grid, squared
from specarm._solvers import GapFillingFamily, SharedBasisFamily, SolverFamily, WarmStart, Work, fits_single


class _ByFrequency(Source):
    """Keeps the binning of the model's own prior, and that of the last fitted aspect."""

    def __init__(self, family: SolverFamily) -> None:
        super().__init__(family)
        self._binnings: dict[tuple[float, ...], Binning] = {}

    def _binning(self, basis: Basis, strength: Array, extent: int, aspect: tuple[float, ...]) -> Binning:
        if aspect not in self._binnings:
            binning = Binning(strength, basis, self.family.whitening.parts, extent, aspect or self.family.prior._aspect)
            self._binnings = {key: old for key, old in self._binnings.items() if not key} | {aspect: binning}
        return self._binnings[aspect]


Rebinned = Callable[[Hyperparameters], tuple[BinnedSpectrum, BinnedSpectrum | None]]


@dataclass(kw_only=True)
class _Periodogram(Binned):
    """`rebinned` gives the bins under a point, and single `modes` from which an aspect can be fitted."""

    rebinned: Rebinned
    modes: BinnedSpectrum | None = None

    def richer(self, fit: Fit) -> Measurement | None:
        point = fit.candidates[0].point
        if not (point and (point := elongated(self.modes and self.modes.noisier(fit.added), self.family.prior, point))):
            return None
        return replace(self, bins=self.rebinned(point)[0], aspect=point.aspect, start=point)


class Transformed(_ByFrequency):
    """One transform gives the exact spectrum for every shape of prior."""

    family: SharedBasisFamily

    @cached_property
    def _strength(self) -> Array:
        return squared(self.family.solver.values)

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        exact, peak = partial(self._measured, y, warm), 0.0
        if self.family.suits_single:
            with np.errstate(over="ignore"):
                peak = _peak(rounded := single(y))
        if not fits_single(peak, math.sqrt(float(self._strength.max())) if peak else 0):
            return exact()
        return replace(self._measured(rounded, warm), exact=exact, peak=peak)

    def _measured(self, y: Array, warm: WarmStart) -> "_Transform":
        project, basis = self.family.project(y, warm), self.family.solver.right
        coefficients = project(None).coefficients

        def binned(aspect: tuple[float, ...]) -> BinnedSpectrum:
            return self._binning(basis, self._strength, max(basis.dims), aspect).of(coefficients)

        bins, modes = binned(()), sampled_modes(basis, self._strength, coefficients, self.family.whitening.parts)
        return _Transform(
            self.family, project, bins, periodogram=bins, modes=modes, rebinned=lambda to: (binned(to.aspect), None)
        )


def _peak(y: Array) -> float:
    parts = floats(y)
    return float(np.maximum(parts.max(), -parts.min()))


@dataclass(kw_only=True)
class _Transform(_Periodogram):
    """If a frame with this `peak` was transformed in single precision, `exact` measures it again in double."""

    exact: Callable[[], Measurement] | None = None
    peak: float = 0.0

    def refined(self, fit: Fit) -> Measurement | None:
        """Rounding must be far below the noise in the frame, and far below the error bar in the estimate."""
        if not (self.exact and (point := fit.candidates[0].point)):
            return None
        bins = self.bins
        posterior = 1 / (bins.strength + point.eps * point.precision(bins.laplacian)).clip(1e-100)
        growth = float(bins.power @ (bins.strength * posterior**2)) / (float(bins.power.sum()) or 1)
        variance = point.noise * min(1.0, float(np.average(posterior, weights=bins.count)) / (growth or 1))
        is_fine = SINGLE * self.peak < policy.SINGLE_ERROR * math.sqrt(variance)
        return None if is_fine and fits_single(self.peak * math.sqrt(growth)) else self.exact()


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


def _covered(variance: Array, grid: Grid, frame: tuple[int, ...], rounded: bool) -> Array:
    """Return the share of each mode that a finite frame determines, if the modes' data have this `variance`.

    Strong waves can be continued past the frame's edges and weak ones cannot, so the strong count for more. By Szego's
    strong limit theorem, the frame is in effect longer by the log variance's cepstrum, weighted by the lag. That needs
    few digits, so it may be `rounded` to single precision.
    """
    basis, share, convert = grid.basis, 1.0, single if rounded else double
    cepstrum = basis.inverse(
        convert(np.log(variance)).astype(np.complex64 if rounded else complex), overwrite=True
    ).reshape(basis.dims)
    for axis, (n, period) in enumerate(zip(frame, basis.dims, strict=True)):
        lag = np.abs(basis.xp.fft.fftfreq(period) * period).reshape(-1, *[1] * (len(frame) - 1 - axis))
        share = share * ((n + basis.forward((convert(lag) * cepstrum).ravel()).real) / period).clip(0.05, 1)
    return double(share)


class Filled(_ByFrequency):
    """The gaps are filled under the last fit, and the prior is fitted to the filled frame, until neither moves."""

    family: GapFillingFamily

    @cached_property
    def _strength(self) -> Array:
        periodic = self.family.periodic
        return periodic.strength if periodic.noise is None else periodic.strength / periodic.noise

    @cached_property
    def _seen(self) -> Array:
        return _smeared(self._strength, self.family.periodic.grid, self.family.operator.dimsd)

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
        grid, frame, share = self.family.periodic.grid, self.family.operator.dimsd, None
        if grid.basis.dims != frame and min(frame) < policy.EDGES_MATTER_BELOW:
            laplacian = grid.basis.weighted_laplacian(point.aspect or self.family.prior._aspect)
            share = _covered(
                point.signal(self._strength, laplacian) + 1, grid, frame, self.family.periodic.suits_single
            )
        bins = self._binning(grid.basis, self._seen, max(frame), point.aspect).of(coefficients, share)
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
        return _Filling(self.family, lambda solver: data, first, periodogram=whole, rebinned=refilled)

    def _refilled(self, data: Work, point: Hyperparameters) -> tuple[BinnedSpectrum, BinnedSpectrum | None]:
        """Return the spectrum of the frame with its gaps filled under `point`, and some single modes."""
        family, data.noise = self.family, min(data.noise or math.inf, point.noise)
        coefficients = family.build(point.prior(family.prior)).completed(data, point.eps, policy.FILLING_RTOL)
        if family.periodic.noise is not None:
            coefficients /= np.sqrt(family.periodic.noise)
        basis, whitening = family.periodic.grid.basis, family.whitening
        modes = sampled_modes(basis, self._seen, coefficients, whitening.parts, whitening.dof / basis.size)
        return self._bins(coefficients, point), modes


@dataclass(kw_only=True)
class _Filling(_Periodogram):
    rounds: int = 0

    def after(self, fit: Fit) -> Measurement | None:
        (candidate,), dof = fit.candidates, self.family.whitening.dof
        assert candidate.point
        if self.start:
            gain = candidate.point.score - log_likelihood(self.bins.noisier(fit.added), self.family.prior, self.start)
            if abs(gain) < 0.5 + policy.FILLING_SETTLED * dof or self.rounds == policy.FILLING_ROUNDS:
                return None
        bins, modes = self.rebinned(candidate.point)
        whole = self.periodogram if self.family.whitening.weights is None or self.aspect else bins
        return replace(self, bins=bins, modes=modes, periodogram=whole, start=candidate.point, rounds=self.rounds + 1)
