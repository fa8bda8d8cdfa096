"""Modes grouped into cells of similar gain and frequency, and the shape of prior and noise that describes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from specarm._backend import kernels
from specarm._backend.arrays import host, xp_of
from specarm._least_squares.noise_spectrum import Diffused
from specarm._least_squares.spectrum import Spectrum, band_of
from specarm._types import Array
from specarm.priors import Prior, Smoothness

Sieve = Callable[[Array], tuple[Array, Array]]
"""Multiplies a frame's modes by a factor for each cell, (k,). It returns the modes that are left, and their frame."""


@dataclass(frozen=True)
class Hyperparameters:
    """A mode's data have variance ``noise * (tint(lam) + s^2 / (eps (length^-2 + lam)^order))``.

    lam is its eigenvalue of minus the Laplacian, and `score` is the log evidence. The shape describes the cells only
    once they are made `BinnedSpectrum.noisier` by `added`.
    """

    eps: float
    order: float
    length: float
    noise: float
    beta: float = 0.0
    floor: float = 1e-6
    score: float = -math.inf
    added: float = 0.0

    def prior(self, given: Prior) -> Prior:
        """Return `given` with what it left open filled in."""
        if isinstance(given, Smoothness) and given.learned:
            return Smoothness(self.order, self.length, margin=given.margin)
        return given

    @property
    def colour(self) -> Diffused | None:
        """The noise's colour; None for white."""
        return Diffused(self.beta, self.floor) if self.beta else None

    def tint(self, laplacian: Array) -> Array:
        """Return the noise variance of modes with these eigenvalues, over `noise`."""
        return self.colour.at(laplacian) if self.colour else np.ones_like(laplacian)

    def precision(self, laplacian: Array) -> Array:
        """Return the prior precision of modes with these eigenvalues, without eps."""
        return (laplacian + self.length**-2) ** self.order


@dataclass(frozen=True, eq=False)
class BinnedSpectrum:
    """Groups of modes: their s^2, eigenvalue of minus the Laplacian, number and summed squared data, each (k,)."""

    gain: Array
    laplacian: Array
    count: Array
    power: Array
    parts: int
    extent: int
    """The longest side of the grid, which bounds the length."""

    def noisier(self, variance: float) -> "BinnedSpectrum":
        """Return the cells that white noise of this `variance` would leave on average."""
        return replace(self, power=self.power + variance * self.count)

    def tint(self, shape: Hyperparameters) -> tuple[Array, float]:
        """Return each cell's noise variance under `shape`, scaled to average 1, and the average before scaling."""
        tint = shape.tint(self.laplacian)
        level = float(np.average(tint, weights=self.count))
        return tint / level, level

    @property
    def log_gain(self) -> Array:
        """The logarithm of each gain over the greatest, down to 1e-8."""
        return np.log((self.gain / self.gain.max()).clip(1e-8))

    def off_trend(self, values: Array, weights: Array) -> Array:
        """Return what a smooth function of frequency leaves of `values` (k,), scaled so its norm is a weighted rms."""
        root = np.sqrt(weights / weights.sum())
        smooth, values = np.vander(self.laplacian, 4) * root[:, None], values * root
        return values - smooth @ np.linalg.lstsq(smooth, values, rcond=None)[0]

    @property
    def ruggedness(self) -> float:
        """The rms distance of the log gain from a smooth function of frequency: large if the operator has dips."""
        return float(np.linalg.norm(self.off_trend(self.log_gain, self.count)))

    @property
    def damping(self) -> float:
        """The average logarithm of how much more weakly than the strongest mode the operator passes a mode."""
        return float(np.average(-self.log_gain, weights=self.count))

    def signal(self, shape: Hyperparameters) -> Array:
        """Return the variance that the unknown gives each cell's modes under `shape`, over its `noise`."""
        return self.gain / (shape.eps * shape.precision(self.laplacian).clip(1e-150))

    def hide_noise(self, shape: Hyperparameters) -> bool:
        """Say whether the noise of `shape` is white, and below the signal in nine modes of ten."""
        buried = self.gain > shape.eps * shape.precision(self.laplacian)
        return not shape.colour and self.count[buried].sum() > 0.9 * self.count.sum()

    def eps(self, shape: Hyperparameters) -> float:
        """Return the eps of `shape` for a system whose noise is scaled to average 1."""
        return shape.eps * self.tint(shape)[1]

    def spectrum(self, shape: Hyperparameters, floor: float = 0.0) -> Spectrum:
        """Return the spectrum under the prior and the colour of `shape`, with cells of similar gain merged."""
        tint, precision = self.tint(shape)[0], shape.precision(self.laplacian)
        paid = precision > 0
        gain, count, power = (self.gain / tint)[paid] / precision[paid], self.count[paid], (self.power / tint)[paid]
        if len(gain) > 400:
            band = band_of(gain)
            gain, count, power = (np.bincount(band, amount) for amount in (gain * count, count, power))
            gain, count, power = gain[count > 0] / count[count > 0], count[count > 0], power[count > 0]
        return Spectrum(gain, count, power, self.parts, float(self.count[~paid].sum()), floor)


class Binning:
    """The cell of each mode of a grid. It depends on the model alone, so it is found once."""

    def __init__(self, gain: Array, laplacian: Array, counts: Array, parts: int, extent: int) -> None:
        self._counts = xp_of(gain).ones(gain.size) if counts is None else counts
        self._cell, sums = kernels.group(gain, laplacian, self._counts)
        self._used, self._slots = np.flatnonzero(sums[:, 0]), len(sums)
        count, total_gain, total_laplacian = host(sums[self._used]).T
        self._empty = BinnedSpectrum(total_gain / count, total_laplacian / count, count, count * 0, parts, extent)

    def _tally(self, amplitudes: Array) -> Array:
        return host(kernels.tally(self._cell, self._counts, amplitudes)[self._used])

    def cells(self, coefficients: Array, share: Array = None) -> BinnedSpectrum:
        """Return the cells with the power of these coefficients, (modes,). Each mode counts as its `share` of one."""
        count = self._empty.count if share is None else self._tally(np.sqrt(share))
        return replace(self._empty, count=count, power=self._tally(coefficients))

    def sieve(self, coefficients: Array, inverse: Callable[[Array], Array]) -> Sieve:
        """Return the sieve of the frame that `inverse` makes of these coefficients, (modes,)."""

        def through(factors: Array) -> tuple[Array, Array]:
            xp = xp_of(coefficients)
            table = xp.zeros(self._slots)
            table[self._used] = xp.asarray(factors)
            factors = table[self._cell]
            left = factors * coefficients
            return left[factors > 0], inverse(left)

        return through
