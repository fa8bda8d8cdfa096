"""The part of a periodic grid that a frame does not cover: strips past its edges, and masked entries.

Let G be the inverse covariance of a frame that covered the whole grid, a circulant. Filling the gaps with their most
likely values is a system in G restricted to them (Reeves 2005). On one strip that system splits, by a Fourier transform
along the strip, into small Toeplitz systems across it. Solving each strip exactly leaves only corners to iterate on.
Holes in the frame are as ill-conditioned as strips, and have a preconditioner of their own.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from specarm._backend import Array, Map, double, fft, single
from specarm._backend.toeplitz import toeplitz_inverses
from specarm._operators import Grid, on_grid
from specarm._solvers.holes import Holes, holes_in

_RIDGE = 1e-13
"""Of the greatest eigenvalue. It is above the transforms' rounding, so each system is positive."""

Preconditioner = Callable[..., Array]
"""Takes vectors in the gaps, and the keyword `rounded`."""


class _Box(NamedTuple):
    """The entries past the frame along one `axis`, and within it along all earlier ones."""

    axis: int
    place: tuple[slice, ...]
    shape: tuple[int, ...]
    entries: slice

    def of(self, w: Array) -> Array:
        """Return its part of vectors in the gaps, on its own grid."""
        return on_grid(w[..., self.entries], self.shape)


class Gaps:
    """The entries of `grid` outside the frame, then those where the frame's `observed` (m,) is False.

    Vectors in the gaps are in double precision, and may be stacked. Methods that take `rounded` do their own work in
    single precision.
    """

    def __init__(self, grid: Grid, observed: Array = None) -> None:
        self.basis, self._frame, dims, size = grid.basis, grid.frame, grid.basis.dims, 0
        self._boxes = list[_Box]()
        for axis, (part, n) in enumerate(zip(grid.frame, dims, strict=True)):
            if part.stop < n:
                place = *grid.frame[:axis], slice(part.stop, n), *(slice(0, k) for k in dims[axis + 1 :])
                shape = tuple(side.stop - side.start for side in place)
                self._boxes.append(_Box(axis, place, shape, slice(size, size := size + prod(shape))))
        self._masked, self.only_strips = slice(size, None), observed is None
        self._index: Array = None
        self.holes: Holes | None = None
        if observed is not None:
            masked = grid.embed(~observed, grid.frame)
            self._index = np.flatnonzero(masked)
            self.holes = holes_in(masked.reshape(dims), self.basis)
        self.space = grid.space.whole(size + (0 if observed is None else len(self._index)))

    def coefficients(self, w: Array, rounded: bool = False, frame: Array = None) -> Array:
        """Return the Fourier coefficients of the grid that is `w` in the gaps, and elsewhere 0 or this flat `frame`."""
        dtype = (np.complex64 if w.dtype.kind == "c" else np.float32) if rounded else w.dtype
        flat = self.basis.xp.zeros((*w.shape[:-1], self.basis.size), dtype)
        grid = on_grid(flat, self.basis.dims)
        if frame is not None:
            grid[self._frame] = frame.reshape([part.stop for part in self._frame])
        for box in self._boxes:
            grid[..., *box.place] = box.of(w)
        if self._index is not None:
            flat[..., self._index] = w[..., self._masked].astype(dtype, copy=False)
        return self.basis.forward(flat)

    def values(self, coefficients: Array) -> Array:
        """Apply the adjoint of `coefficients`, destroying the argument."""
        flat = self.basis.inverse(coefficients, overwrite=True)
        parts = [on_grid(flat, self.basis.dims)[..., *box.place] for box in self._boxes]
        return self._joined(parts, None if self._index is None else flat.take(self._index, axis=-1), flat)

    def _joined(self, boxes: list[Array], masked: Array, like: Array) -> Array:
        parts = [box.reshape(*like.shape[:-1], -1) for box in boxes] + ([] if masked is None else [masked])
        return double(np.concatenate(parts or [like[..., :0]], axis=-1))

    def _lags(self, symbol: Array, box: _Box) -> Array:
        """Return the first column of the system across a strip, for each wave along it: (width, waves)."""
        field, axis, xp = symbol.reshape(self.basis.spectrum), box.axis, self.basis.xp
        period, width = self.basis.dims[axis], box.shape[axis]
        if field.shape[axis] < period:  # the half that is stored must be that of another axis
            mirror = field[..., (period - 1) // 2 : 0 : -1]
            for other, n in reversed(list(enumerate(field.shape[:-1]))):
                kept = n // 2 + 1 if other == axis - 1 else n
                field = field[..., :kept, :] if kept < n else field
                mirror = mirror.take(xp.asarray(-np.arange(kept) % n), axis=other)
            field = np.concatenate([field, mirror], axis=-1)
        waves = fft("rfft" if 2 * width <= period else "fft", field, axis=axis)
        lags = np.moveaxis(waves, axis, 0)[:width].reshape(width, -1).conj() / period
        lags[0] += (ridge := _RIDGE * symbol.max())
        return xp.ascontiguousarray(lags.real if np.abs(lags.imag).max() < ridge / 10 else lags)

    def _inverses(self, symbol: Array) -> list[Any]:
        """Return the inverses of each strip's systems. Those of a square frame under a round PSF are the same."""
        inverses, last = list[Any](), None
        for lags in (self._lags(symbol, box) for box in self._boxes):
            is_same = (
                last is not None and last.shape == lags.shape and np.abs(last - lags).max() < _RIDGE / 10 * symbol.max()
            )
            inverses.append(inverses[-1] if is_same else toeplitz_inverses(last := lags))
        return inverses

    def _on_strip(self, inverse: Any, box: _Box) -> Map:
        """Return the inverse of the circulant, restricted to the whole strip that holds `box`, on grids like that."""
        d = len(box.shape)
        along, (forward, back) = (
            tuple(range(1 - d, 0)),
            ("fftn", "ifftn") if self.basis.counts is None else ("rfftn", "irfftn"),
        )

        def apply(strip: Array) -> Array:
            strip = np.moveaxis(strip, box.axis - d, -d)
            if not along:
                z = inverse.apply(strip[..., None])[..., 0]
                return z if strip.dtype.kind == "c" else z.real
            waves = fft(forward, strip, axes=along)
            waves = inverse.apply(waves.reshape(*waves.shape[: 1 - d], -1)).reshape(waves.shape)
            return np.moveaxis(fft(back, waves, strip.shape[1 - d :], along, overwrite_x=True), -d, box.axis - d)

        return apply

    def _overlaps(self, box: _Box) -> list[tuple[int, tuple[slice, ...], tuple[slice, ...]]]:
        """Return each box that reaches into the strip of `box`: its number, that part of it, and its place there."""

        def but(place: tuple[slice, ...], side: slice) -> tuple[slice, ...]:
            return *place[: box.axis], side, *place[box.axis + 1 :]

        every = (slice(None),) * len(box.shape)
        return [
            (k, every if other is box else but(every, box.place[box.axis]), but(other.place, slice(None)))
            for k, other in enumerate(self._boxes)
            if other.axis <= box.axis
        ]

    def preconditioner(self, symbol: Array) -> Preconditioner:
        """Return an approximate inverse of the circulant with this `symbol` (modes,), restricted to the gaps."""
        pairs = zip(self._inverses(symbol), self._boxes, strict=True)
        strips = [(box, self._overlaps(box), self._on_strip(inverse, box)) for inverse, box in pairs]
        on_holes = self.holes and self.holes.inverse(symbol + _RIDGE * symbol.max())
        centre = self.only_strips or np.average(symbol, weights=self.basis.counts) + _RIDGE * symbol.max()

        def apply(r: Array, rounded: bool = False) -> Array:
            given, sums, masked = single(r) if rounded else r, list[Array](), None
            for box, overlaps, solve in strips:
                shape = (n if axis != box.axis else box.shape[axis] for axis, n in enumerate(self.basis.dims))
                strip = self.basis.xp.empty((*r.shape[:-1], *shape), given.dtype)
                for k, part, place in overlaps:
                    strip[..., *place] = self._boxes[k].of(given)[..., *part]
                strip = solve(strip)
                for k, part, place in overlaps[:-1]:
                    shared = sums[k][..., *part]
                    shared += strip[..., *place]
                sums.append(strip[..., *overlaps[-1][2]])
            if not self.only_strips:
                masked = r[..., self._masked] / centre
                if self.holes and on_holes:
                    masked[..., self.holes.among] = on_holes(r[..., self._masked][..., self.holes.among], rounded)
            return self._joined(sums, masked, r)

        return apply
