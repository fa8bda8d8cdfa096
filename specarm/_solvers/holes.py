"""Approximate inverses of a circulant that is restricted to the holes in a frame: masked blocks, and not specks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Map, double, host, raising, scipy_for, single
from specarm._operators import Transform, by_rows, squared

_STILL_NEAR = 30
"""The factor by which the ratio of two symbols may vary, if the factorisation for one is to serve the other."""

Inverse = Callable[[Array, bool], Array]
"""Takes vectors in the holes, and whether it may work in single precision."""


def _with_neighbours(marks: Array, keep: np.ufunc) -> Array:
    """Erode or dilate a boolean grid by one entry."""
    for axis in range(marks.ndim):
        marks = keep(marks, keep(np.roll(marks, 1, axis), np.roll(marks, -1, axis)))
    return marks


class Holes:
    """The entries `inside` holes, on the grid of `basis`.

    Attributes
    ----------
    among : ndarray
        Their places among the `masked` entries.
    transforms : int
        How many a product with the inverse takes.
    """

    transforms = 0

    def __init__(self, inside: Array, masked: Array, basis: Transform) -> None:
        self._basis, self._index = basis, np.flatnonzero(inside)
        self.among = np.flatnonzero(inside.ravel()[masked.ravel()])

    def inverse(self, symbol: Array) -> Inverse:
        """Return that of the circulant with this positive `symbol`, (modes,)."""
        raise NotImplementedError


class _Factorised(Holes):
    """The inverse is exact, or a multiple of the last one if its symbol was near."""

    _last: tuple[Array, Map] | None = None

    def inverse(self, symbol: Array) -> Inverse:
        if self._last:
            ratio, solve = symbol / self._last[0], self._last[1]
            if (high := float(ratio.max())) < _STILL_NEAR * (low := float(ratio.min())):
                return lambda r, rounded: solve(r) / min(max(low, 1), high)
            del solve
        self._last = None
        self._last = symbol, (solve := self._factorise(symbol))
        return lambda r, rounded: solve(r)

    def _factorise(self, symbol: Array) -> Map:
        dims, xp = self._basis.dims, self._basis.xp
        kernel = self._basis.inverse(symbol * (self._basis.size**-0.5 + 0j), overwrite=True).reshape(dims)
        places = np.unravel_index(host(self._index), dims)
        for axis, (place, n) in enumerate(
            zip(places, dims, strict=True)
        ):  # so that a flat difference of places is a lag
            reach = int(np.ptp(place))
            kernel = kernel.take(xp.asarray(np.arange(-reach, reach + 1) % n), axis=axis)
        flat = xp.asarray(np.ravel_multi_index([place - place.min() for place in places], kernel.shape))
        matrix = kernel.ravel().take(np.subtract.outer(flat + kernel.size // 2, flat))
        diagonal = xp.arange(len(matrix))
        matrix[diagonal, diagonal] *= 1 + 1e-12
        with raising(matrix):
            lower = np.linalg.cholesky(matrix)
        solve = partial(scipy_for(kernel, "linalg").solve_triangular, lower, lower=True, check_finite=False)
        return partial(by_rows, lambda r: solve(solve(r).conj(), trans=1).conj())


class _Windowed(Holes):
    """Deep in a hole the inverse is that of the whole circulant. The rim holds it down, as a window does here."""

    transforms = 2

    def __init__(self, inside: Array, masked: Array, basis: Transform, depth: Array) -> None:
        super().__init__(inside, masked, basis)
        self._window = np.sin(np.pi / (2 * policy.HOLE_TAPER) * depth.ravel().take(self._index)) ** 2
        flat = self._window if basis.counts is not None else self._window.astype(complex)
        self._power = squared(self._forward(flat)) * (1 if basis.counts is None else basis.counts)

    def _forward(self, r: Array) -> Array:
        grid = self._basis.xp.zeros((*r.shape[:-1], self._basis.size), r.dtype)
        grid[..., self._index] = r
        return self._basis.forward(grid)

    def inverse(self, symbol: Array) -> Inverse:
        shifted = symbol + policy.HOLE_SHIFT * np.average(symbol, weights=self._power)
        excess, centre = 1 / shifted - 1 / shifted.max(), np.average(symbol, weights=self._basis.counts)

        def apply(r: Array, rounded: bool) -> Array:
            waves = self._forward(single(self._window * r) if rounded else self._window * r)
            waves *= excess
            inner = self._basis.inverse(waves, overwrite=True).take(self._index, axis=-1)
            return r / centre + self._window * double(inner)

        return apply


def holes_in(masked: Array, basis: Transform) -> Holes | None:
    """Return the holes of a `masked` grid, which are at least 3 wide; None if a preconditioner would not pay."""
    inside = _with_neighbours(core := _with_neighbours(masked, np.logical_and), np.logical_or)
    if (count := int(np.count_nonzero(inside))) <= policy.FACTORED_HOLES:
        return _Factorised(inside, masked, basis) if count else None
    depth = inside.astype(float)
    for _ in range(policy.HOLE_TAPER - 1):
        depth += core
        core = _with_neighbours(core, np.logical_and)
    return _Windowed(inside, masked, basis, depth) if depth.max() >= policy.HOLE_TAPER / 2 else None
