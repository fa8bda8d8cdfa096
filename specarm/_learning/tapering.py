"""The periodogram of a blur's frames through a window that falls smoothly at their edges, whatever the solver."""

import math
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._learning.binned_spectrum import BinnedSpectrum, Binning
from specarm._least_squares import Whitening
from specarm._operators import Convolution, Grid, squared
from specarm.priors import Smoothness


class Tapered:
    """Holds the frame's Fourier `basis`, and each mode's `strength` as seen through the window."""

    def __init__(self, whitening: Whitening) -> None:
        A: Any = whitening.operator
        colour: Any = whitening.correlation
        is_complex, self._weights = whitening.is_complex, whitening.weights
        grid, xp = Grid(Convolution(A.psf, A.dimsd, "periodic", A.center)._in(A.domain.xp), is_complex), A.domain.xp
        lines = [_window(n if A.boundary != "periodic" else 0, n) for n in A.dimsd]
        overlaps = [np.fft.irfft(squared(np.fft.rfft(line)), len(line)) / len(line) for line in lines]
        self.basis, self._lines = grid.basis, [xp.asarray(line) for line in lines]
        # The taper leaks strong modes into weak ones, which would pass for coloured noise. So the gains are those
        # that a typical scene shows through it, as in the debiased Whittle likelihood (Sykulski et al. 2019).
        typical = Smoothness(1.5, max(A.dims) / 8).precision(grid.basis.laplacian)
        scene = grid.basis.inverse((squared(grid.transfer) / typical).astype(complex), overwrite=True)
        scene = self._times(scene, [xp.asarray(overlap) for overlap in overlaps])
        self._noise = None if colour is None else colour.power(grid.basis)
        self.strength = np.abs(grid.basis.forward(scene)) * (typical if colour is None else typical / self._noise)
        self._binning = Binning(self.strength, grid.basis, 1 + is_complex, max(A.dims))

    def _times(self, x: Array, lines: list[Array]) -> Array:
        """Multiply the flat frame `x`, in place, by the outer product of `lines`."""
        for line in np.ix_(*lines):
            x.reshape(self.basis.dims)[...] *= line
        return x

    def middle(self, x: Array) -> Array:
        """Return the part of a flat frame that is clear of its edges."""
        return x.reshape(self.basis.dims)[tuple(slice(_edge(n), n - _edge(n)) for n in self.basis.dims)]

    def coefficients(self, y: Array) -> Array:
        """Return the transform of the frame `y` (m,), whitened, tapered and less its mean."""
        y = y - y.mean() if self._weights is None else (y - np.average(y, weights=self._weights)) * self._weights
        coefficients = self.basis.forward(self._times(y, self._lines))
        return coefficients if self._noise is None else coefficients / np.sqrt(self._noise)

    def of(self, y: Array) -> BinnedSpectrum:
        """Return its periodogram."""
        return self._binning.of(self.coefficients(y))


def _edge(n: int) -> int:
    return min(n // 4, policy.TAPER)


def _window(tapered: int, n: int) -> Array:
    """Return a window of length `n` and mean square 1, whose edges suit a side of `tapered` entries."""
    edge, line = np.cumsum(np.kaiser(_edge(tapered) + 2, 7)[1:-1]), np.ones(n)
    line[: len(edge)] = line[::-1][: len(edge)] = edge / (edge[-1] + edge[0] if len(edge) else 1)
    return line / math.sqrt(np.mean(line**2))
