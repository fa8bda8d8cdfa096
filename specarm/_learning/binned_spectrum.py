"""Modes binned by their strength and frequency, and the hyperparameters that describe such a spectrum."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, host, kernels, xp_of
from specarm._least_squares import Spectrum, merged
from specarm._operators import Basis
from specarm.priors import Prior


@dataclass(frozen=True)
class Hyperparameters:
    """A mode's data have variance ``noise * (colour(lam) + s^2 / (eps (length^-2 + lam)^order))``.

    lam is its eigenvalue of minus the Laplacian. The colour is ``Diffused(beta, white)``, and `score` the log evidence.
    `aspect` holds the axes' weights in lam, and the other fields are those of `Smoothness`, if fitted.
    """

    eps: float
    order: float
    length: float
    noise: float
    beta: float = 0.0
    white: float = 1e-6
    score: float = -math.inf
    aspect: tuple[float, ...] = ()
    scales: Array = None
    axis_orders: tuple[float, ...] = ()
    margin: int = 0

    def prior(self, learned: Prior) -> Prior:
        """Return the `learned` prior with this shape."""
        more = {"scales": self.scales, "axis_orders": self.axis_orders, "margin": self.margin}
        return learned._with_shape(self.order, self.length, self.aspect, **more)

    def precision(self, laplacian: Array) -> Array:
        """Return the prior precision of modes with these eigenvalues, without eps."""
        return (laplacian + self.length**-2) ** self.order

    def signal(self, strength: Array, laplacian: Array) -> Array:
        """Return the variance that the unknown gives such modes, over `noise`."""
        return strength / (self.eps * self.precision(laplacian).clip(1e-150))


@dataclass(frozen=True, eq=False)
class BinnedSpectrum:
    """Bins of modes: their s^2, eigenvalue of minus the Laplacian, number and summed squared data, each (k,)."""

    strength: Array
    laplacian: Array
    count: Array
    power: Array
    parts: int
    extent: int
    """The longest side of the grid, which bounds the length."""
    axes: Array = None
    """Each axis's part of the Laplacian, (d, k), if the bins tell directions apart."""
    quantity: Array = None
    """Which of the unknown's quantities each bin belongs to, (k,), if they have scales of their own."""
    is_exact: bool = False
    """Whether probes found them by solves that converged. Others can be misled into a band-pass prior."""
    known: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What has been worked out from them, by its arguments."""

    def isotropic(self, point: Hyperparameters) -> "BinnedSpectrum":
        """Return the bins with all that `point` has for single axes taken into their Laplacian and strength."""
        laplacian = self.laplacian if self.axes is None or not point.aspect else point.aspect @ self.axes
        strength = self.strength * (1 if self.quantity is None else point.scales.ravel()[self.quantity] ** 2)
        if point.axis_orders and self.axes is not None:
            strength = strength / np.exp(point.axis_orders @ np.log(self.axes + policy.AXIS_SHIFT))
        return replace(self, strength=strength, laplacian=laplacian, axes=None, quantity=None)

    def noisier(self, variance: float) -> "BinnedSpectrum":
        """Return the spectrum that further white noise of this `variance` would leave on average."""
        if variance and self.known.get("added", (None,))[0] != variance:
            self.known["added"] = variance, replace(self, power=self.power + variance * self.count)
        return self.known["added"][1] if variance else self

    def signal(self, point: Hyperparameters) -> Array:
        """Return the variance that the unknown gives each bin's modes, over the noise's."""
        return point.signal(self.strength, self.laplacian)

    def weakest(self, ranking: Array, modes: float) -> float:
        """Return the mean power of that many `modes`, taken from the bins that are lowest in `ranking` (k,)."""
        order = np.argsort(ranking)
        order = order[: int(np.searchsorted(np.cumsum(self.count[order]), modes)) + 1]
        return float(self.power[order].sum() / self.count[order].sum())

    def spectrum(self, point: Hyperparameters, least_eps: float = 0.0) -> Spectrum:
        """Return the spectrum under the prior of `point`, with bins of similar gain merged."""
        precision = point.precision(self.laplacian)
        paid = precision > 0
        columns = self.strength[paid] / precision[paid], self.strength[paid], self.count[paid], self.power[paid]
        return Spectrum(*merged(*columns), self.parts, float(self.count[~paid].sum()), least_eps)


class Binning:
    """The bin of each mode of `basis`. It depends on the model alone, so it is found once."""

    def __init__(self, strength: Array, basis: Basis, parts: int, extent: int, aspect: Any = ()) -> None:
        self._counts = xp_of(strength).ones(strength.size) if basis.counts is None else basis.counts
        self._bin, sums = kernels.group(strength, basis.weighted_laplacian(aspect), self._counts)
        self._used = np.flatnonzero(sums[:, 0])
        count, strengths, laplacians = host(sums[self._used]).T
        self._empty = BinnedSpectrum(strengths / count, laplacians / count, count, count * 0, parts, extent)

    def _tally(self, amplitudes: Array) -> Array:
        return host(kernels.tally(self._bin, self._counts, amplitudes)[self._used])

    def of(self, coefficients: Array, share: Array = None) -> BinnedSpectrum:
        """Return the spectrum of these coefficients, (modes,). Each mode counts as its `share` of one."""
        count = self._empty.count if share is None else self._tally(np.sqrt(share))
        return replace(self._empty, count=count, power=self._tally(coefficients))
