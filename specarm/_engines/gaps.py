"""The part of a periodic grid that a frame does not cover: strips past its edges, and masked entries.

Let G be the inverse covariance of a frame that covered the whole grid, a circulant. Filling the gaps with their most
likely values is a system in G restricted to them (Reeves 2005). On one strip that system splits, by a Fourier transform
along the strip, into small Toeplitz systems across it. Solving each strip exactly leaves only corners to iterate on.
"""

from collections.abc import Callable

import numpy as np
import scipy.fft

from specarm._engines.grid import Grid
from specarm._kernels import ToeplitzInverses
from specarm._space import Space
from specarm._threads import get_threads
from specarm._types import Array


class Gaps:
    """The entries of `grid` outside the frame, then those where the frame's `observed` (m,) is False."""

    def __init__(self, grid: Grid, observed: Array = None) -> None:
        self.basis, shape = grid.basis, grid.basis.dims
        outside = np.ones(shape, bool)
        outside[grid.frame] = False
        self.index = margin = np.flatnonzero(outside)
        self._strips = []
        for axis, (part, n) in enumerate(zip(grid.frame, shape, strict=True)):
            if part.stop < n:
                lines = [np.arange(part.stop, n) if a == axis else np.arange(k) for a, k in enumerate(shape)]
                entries = np.moveaxis(np.ravel_multi_index(np.ix_(*lines), shape), axis, 0)
                self._strips.append((axis, np.searchsorted(margin, entries)))
        self._masked = slice(len(margin), None)
        if observed is not None:
            self.index = np.append(margin, np.flatnonzero(grid.embed(~observed, grid.frame)))
        self.space = Space(len(self.index))
        self.only_strips = observed is None

    def coefficients(self, w: Array) -> Array:
        """Return the Fourier coefficients of the grid that is `w` in the gaps and 0 elsewhere."""
        grid = np.zeros(self.basis.size, w.dtype)
        grid[self.index] = w
        return self.basis.forward(grid)

    def values(self, coefficients: Array) -> Array:
        """Apply the adjoint of `coefficients`, destroying the argument."""
        return self.basis.inverse(coefficients, overwrite=True).take(self.index)

    def _along(self, strip: Array) -> Array:
        if strip.ndim == 1:
            return strip
        transform = scipy.fft.fftn if strip.dtype.kind == "c" else scipy.fft.rfftn
        return transform(strip, axes=range(1, strip.ndim), workers=get_threads())

    def _back(self, waves: Array, like: Array) -> Array:
        if like.ndim == 1:
            return waves if like.dtype.kind == "c" else waves.real
        transform = scipy.fft.ifftn if like.dtype.kind == "c" else scipy.fft.irfftn
        return transform(waves, like.shape[1:], axes=range(1, like.ndim), workers=get_threads())

    def preconditioner(self, symbol: Array) -> Callable[[Array], Array]:
        """Return an approximate inverse of the circulant with this `symbol` (modes,), restricted to the gaps."""
        kernel = self.basis.inverse(symbol.astype(complex), overwrite=True).reshape(self.basis.dims)
        level = self.basis.size**-0.5
        kernel.flat[0] += 1e-13 * symbol.max() / level  # above the transform's rounding, so each system is positive
        centre, inverses = level * float(kernel.flat[0].real), []
        for axis, entries in self._strips:
            lags = self._along(level * np.moveaxis(kernel, axis, 0)[: len(entries)])
            inverses.append(ToeplitzInverses(lags.reshape(len(lags), -1)))

        def apply(r: Array) -> Array:
            z = np.zeros_like(r)
            z[self._masked] = r[self._masked] / centre
            for (_, entries), inverse in zip(self._strips, inverses, strict=True):
                strip = r.take(entries)
                waves = self._along(strip)
                z[entries] += self._back(inverse.apply(waves.reshape(len(waves), -1)).reshape(waves.shape), strip)
            return z

        return apply
