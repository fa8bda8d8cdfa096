"""Spectra of stationary noise, evaluated on the modes of a Fourier or cosine basis."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from specarm._backend import Array, xp_of
from specarm._operators import Fourier, Transform


class NoiseSpectrum:
    """The spectrum of stationary noise of unit variance."""

    def power(self, basis: Transform) -> Array:
        """Return the noise variance of each mode of `basis`, (modes,). Its average over all modes is 1."""
        if isinstance(basis, Fourier):
            angles = [2 * np.pi * np.fft.fftfreq(n)[:k] for n, k in zip(basis.dims, basis.spectrum, strict=True)]
        else:
            angles = [np.pi * np.arange(n) / n for n in basis.dims]
        power = self._on(angles, isinstance(basis, Fourier), basis.xp).ravel()
        return power / np.average(power, weights=basis.counts)

    def _shape(self, angles: list[Array], signed: bool) -> Array:
        """Return the spectrum on the grid of these angular frequencies; even in each axis unless `signed`."""
        raise NotImplementedError

    def _on(self, angles: list[Array], signed: bool, xp: Any) -> Array:
        """Return that as an array of the module `xp`. Subclasses that can build it there define this instead."""
        return xp.asarray(self._shape(angles, signed))


def along_axes(matrices: list[Array], grid: Array) -> Array:
    """Multiply each axis of `grid` by its matrix."""
    for matrix in matrices:
        grid = np.tensordot(grid, xp_of(grid).asarray(matrix), axes=(0, 1))
    return grid


@dataclass(frozen=True)
class Diffused(NoiseSpectrum):
    """White noise that has been smoothed, and some that has not: the spectrum falls from 1 towards `white`."""

    beta: float
    white: float

    @staticmethod
    def rate(laplacian: Array) -> Array:
        """Return how fast smoothing damps each mode. The power is that of interpolation and small Gaussian filters."""
        return 4 * (laplacian / 4) ** 1.2

    def at(self, laplacian: Array) -> Array:
        """Return the spectrum at these eigenvalues of minus the Laplacian."""
        return self.at_rate(self.rate(laplacian))

    def at_rate(self, rate: Array) -> Array:
        """Return it where the `rate` has these values."""
        return self.white + (1 - self.white) * np.exp(-self.beta * rate)

    def _on(self, angles: list[Array], signed: bool, xp: Any) -> Array:
        return self.at(reduce(np.add.outer, [xp.asarray(4 * np.sin(angle / 2) ** 2) for angle in angles]))


@dataclass(frozen=True, eq=False)
class Banded(NoiseSpectrum):
    """A spectrum whose logarithm is interpolated between its values at the `centres` of bands along each axis."""

    centres: list[Array]
    log_power: Array

    def _on(self, angles: list[Array], signed: bool, xp: Any) -> Array:
        logs = [(np.log(np.abs(a).clip(1e-12)), np.log(c)) for a, c in zip(angles, self.centres, strict=True)]
        hats = [np.array([np.interp(x, knots, unit) for unit in np.eye(len(knots))]).T for x, knots in logs]
        return np.exp(along_axes(hats, xp.asarray(self.log_power)))
