"""Orthonormal bases, known by how they are applied."""

import sys
from collections.abc import Sequence
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np

from specarm._backend import Array, Map, Movable, Space, fft, xp_of
from specarm._operators.arrays import adjoint_times, by_rows, kronecker_times, on_grid, times

_SMALL = 2**22  # entries up to which a basis of callables is written out to get its diagonal


class Basis(Movable):
    """Orthonormal vectors, the columns of a matrix B. Every method acts along the last axis of its argument.

    Attributes
    ----------
    dims : tuple of int
        The grid on which the vectors lie.
    size : int
        The length of the vectors.
    modes : int
        The number of stored coefficients.
    complete : bool
        Whether the vectors span the whole space.
    counts : ndarray of shape (modes,), or None
        For a half spectrum, 2 where a coefficient also stands for its conjugate and 1 elsewhere.
    """

    gpu = False

    def __init__(self, dims: tuple[int, ...], modes: int | None = None) -> None:
        self.dims = dims
        self.size = prod(dims)
        self.modes = self.size if modes is None else modes
        self.complete = self.modes == self.size

    def _settle(self, space: type[Space]) -> None:
        self.gpu = True

    @property
    def xp(self) -> Any:
        """The module that makes this basis's arrays."""
        return sys.modules["cupy"] if self.gpu else np

    @cached_property
    def counts(self) -> Array | None:
        return None

    def forward(self, x: Array) -> Array:
        """Return the coefficients B* x, of shape (..., modes). The result may be `x` itself."""
        raise NotImplementedError

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        """Return the vector B c, of shape (..., size). Only with `overwrite` may `c` be destroyed or returned."""
        raise NotImplementedError

    def diagonal(self, v: Array) -> Array | None:
        """Return the diagonal of B diag(v) B* for real v >= 0, or None if it cannot be had cheaply."""
        raise NotImplementedError

    @cached_property
    def axis_laplacians(self) -> list[Array] | None:
        """For each axis, the eigenvalues of minus the second difference; None if this basis does not diagonalise it."""
        return None

    @cached_property
    def laplacian(self) -> Array | None:
        """The eigenvalues, of shape (modes,), of minus the unit-spacing Laplacian on `dims`; or None."""
        return None if self.axis_laplacians is None else reduce(np.add.outer, self.axis_laplacians).ravel()

    def weighted_laplacian(self, weights: Sequence[float]) -> Array:
        """Return `laplacian` with each axis's part times its weight; with no weights, as it is."""
        if not weights:
            return self.laplacian
        return reduce(np.add.outer, map(np.multiply, self.axis_laplacians or (), weights)).ravel()

    def same_as(self, other: "Basis") -> bool:
        """Say whether the two are known to be the same vectors in the same order."""
        return self is other


class Identity(Basis):
    """The unit vectors."""

    def __init__(self, size: int) -> None:
        super().__init__((size,))

    def forward(self, x: Array) -> Array:
        return x

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        return c if overwrite else c.copy()

    def diagonal(self, v: Array) -> Array:
        return v.copy()

    def same_as(self, other: Basis) -> bool:
        return isinstance(other, Identity) and other.size == self.size


class Columns(Basis):
    """The orthonormal columns of a dense matrix of shape (size, modes), which is kept and not copied."""

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix.shape[:1], matrix.shape[1])
        self.matrix = matrix

    def forward(self, x: Array) -> Array:
        return adjoint_times(self.matrix, x)

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        return times(self.matrix, c)

    def diagonal(self, v: Array) -> Array:
        return v @ self._squares.T

    @cached_property
    def _squares(self) -> Array:
        return np.abs(self.matrix) ** 2


class Selection(Basis):
    """The unit vectors of length `size` at the distinct positions `index`, in that order."""

    def __init__(self, size: int, index: Array) -> None:
        super().__init__((size,), len(index))
        self.index = index

    def forward(self, x: Array) -> Array:
        return x.take(self.index, axis=-1)

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        x = xp_of(c).zeros((*c.shape[:-1], self.size), c.dtype)
        x[..., self.index] = c
        return x

    def diagonal(self, v: Array) -> Array:
        return self.inverse(v)


class Callables(Basis):
    """A basis given by its two maps, which take flat vectors, leave them alone and return fresh arrays."""

    def __init__(self, size: int, modes: int, forward: Map, inverse: Map) -> None:
        super().__init__((size,), modes)
        self._forward, self._inverse = forward, inverse
        self._columns: Columns | None = None

    def forward(self, x: Array) -> Array:
        return by_rows(self._forward, x)

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        return by_rows(self._inverse, c)

    def diagonal(self, v: Array) -> Array | None:
        if self.size * self.modes > _SMALL:
            return None
        self._columns = self._columns or Columns(self.inverse(xp_of(v).eye(self.modes)).T)
        return self._columns.diagonal(v)


class Nested(Basis):
    """The matrix product of two bases: `inner` is a basis for the coefficients of `outer`."""

    def __init__(self, outer: Basis, inner: Basis) -> None:
        super().__init__(outer.dims, inner.modes)
        self.outer, self.inner = outer, inner
        self.complete = outer.complete and inner.complete

    @cached_property
    def counts(self) -> Array | None:
        return self.inner.counts

    def forward(self, x: Array) -> Array:
        return self.inner.forward(self.outer.forward(x))

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        return self.outer.inverse(self.inner.inverse(c, overwrite), overwrite=True)

    def diagonal(self, v: Array) -> Array | None:
        if isinstance(self.inner, Selection):
            return self.outer.diagonal(self.inner.diagonal(v))
        if isinstance(self.outer, Selection):
            entries = self.inner.diagonal(v)
            return None if entries is None else self.outer.diagonal(entries)
        return self._plain.diagonal(v) if self.counts is None else None

    @cached_property
    def _plain(self) -> Callables:
        return Callables(self.size, self.modes, self.forward, self.inverse)


def nest(outer: Basis, inner: Basis) -> Basis:
    """Return the matrix product of two bases, leaving out an identity."""
    if isinstance(inner, Identity):
        return outer
    return inner if isinstance(outer, Identity) else Nested(outer, inner)


class Product(Basis):
    """The Kronecker product of bases, none of which is a half spectrum."""

    def __init__(self, bases: Sequence[Basis]) -> None:
        self.bases = tuple(bases)
        self._modes = [basis.modes for basis in bases]
        super().__init__(sum((basis.dims for basis in bases), ()), prod(self._modes))

    def forward(self, x: Array) -> Array:
        return kronecker_times([basis.forward for basis in self.bases], [basis.size for basis in self.bases], x)

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        return kronecker_times([basis.inverse for basis in self.bases], self._modes, c)

    def diagonal(self, v: Array) -> Array | None:
        if any(basis.diagonal(xp_of(v).ones(basis.modes)) is None for basis in self.bases):
            return None
        return kronecker_times([basis.diagonal for basis in self.bases], self._modes, v)

    @cached_property
    def axis_laplacians(self) -> list[Array] | None:
        axes = [axis for basis in self.bases for axis in basis.axis_laplacians or ()]
        return axes if len(axes) == len(self.dims) else None


class Transform(Basis):
    """A fast transform over every axis of a grid, with coefficients in C order on a grid of shape `spectrum`."""

    _is_half = False

    def __init__(self, dims: Sequence[int], xp: Any = np, spectrum: tuple[int, ...] | None = None) -> None:
        self.gpu, self.spectrum = xp is not np, spectrum or tuple(dims)
        super().__init__(tuple(dims), prod(self.spectrum))
        self.complete = True
        self.axes = tuple(range(-len(dims), 0))

    def same_as(self, other: Basis) -> bool:
        alike = isinstance(other, type(self)) and (other.dims, other.axes) == (self.dims, self.axes)
        return alike and other._is_half == self._is_half  # type: ignore[attr-defined]

    def _flat(self, x: Array) -> Array:
        return x.reshape(*x.shape[: -len(self.dims)], -1)


class Fourier(Transform):
    """The unitary discrete Fourier transform. With `real`, vectors are real and half of the last axis is stored."""

    def __init__(self, dims: Sequence[int], real: bool, xp: Any = np) -> None:
        super().__init__(dims, xp, (*dims[:-1], dims[-1] // 2 + 1) if real else None)
        self.real = self._is_half = real

    @cached_property
    def counts(self) -> Array | None:
        if not self.real:
            return None
        counts = self.xp.full(self.spectrum, 2.0)
        counts[..., 0] = counts[..., (self.dims[-1] + 1) // 2 :] = 1
        return counts.ravel()

    def forward(self, x: Array) -> Array:
        return self._flat(fft("rfftn" if self.real else "fftn", on_grid(x, self.dims), axes=self.axes, norm="ortho"))

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        x = on_grid(c, self.spectrum)
        axes = self.axes[:-1] if self.real else self.axes
        if axes:  # in two steps, since irfftn makes a hidden copy and takes twice as long
            x = fft("ifftn", x, axes=axes, norm="ortho", overwrite_x=overwrite)
        if self.real:
            x = fft("irfft", x, self.dims[-1], norm="ortho")
        return self._flat(x)

    def diagonal(self, v: Array) -> Array:
        total = v.sum(axis=-1) if self.counts is None else v @ self.counts
        return np.repeat(total[..., None] / self.size, self.size, axis=-1)

    @cached_property
    def axis_laplacians(self) -> list[Array]:
        sides = zip(self.dims, self.spectrum, strict=True)
        return [4 * np.sin(np.pi * self.xp.fft.fftfreq(n)[:k]) ** 2 for n, k in sides]


class _Trigonometric(Transform):
    """An orthonormal cosine or sine transform of type II."""

    _sine: bool

    def forward(self, x: Array) -> Array:
        return self._flat(fft("dstn" if self._sine else "dctn", on_grid(x, self.dims), axes=self.axes, norm="ortho"))

    def inverse(self, c: Array, overwrite: bool = False) -> Array:
        name = "idstn" if self._sine else "idctn"
        return self._flat(fft(name, on_grid(c, self.dims), axes=self.axes, norm="ortho", overwrite_x=overwrite))

    def diagonal(self, v: Array) -> Array:
        v = on_grid(v, self.dims)
        for axis, n in ((axis, self.dims[axis]) for axis in self.axes):
            # The square of the wave with frequency 0 < k < n is (1 +- the cosine with frequency 2k)/n, and on
            # the grid frequency 2(n - k) is minus frequency 2k. The one remaining wave has the square 1/n.
            doubled = xp_of(v).zeros(v.shape)
            source, target = np.moveaxis(v, axis, 0), np.moveaxis(doubled, axis, 0)
            inner = source[:-1] if self._sine else source[1:]
            low, high = inner[: (n - 1) // 2], inner[::-1][: (n - 1) // 2]
            target[0] = source.mean(axis=0)
            target[2::2] = (high - low if self._sine else low - high) / (2 * n)
            v = fft("dct", doubled, type=3, axis=axis, overwrite_x=True)
        return self._flat(np.maximum(v, 0, out=v))


class Cosine(_Trigonometric):
    """The orthonormal DCT-II, which diagonalises the Laplacian with reflecting (Neumann) edges.

    The axes in `kept`, counted from 0, are not transformed, and have no part in that Laplacian.
    """

    _sine = False

    def __init__(self, dims: Sequence[int], xp: Any = np, kept: tuple[int, ...] = ()) -> None:
        super().__init__(dims, xp)
        self.axes = tuple(axis for axis in self.axes if axis % len(dims) not in kept)

    @cached_property
    def axis_laplacians(self) -> list[Array]:
        sides = enumerate(self.dims, -len(self.dims))
        return [4 * (axis in self.axes) * np.sin(np.pi * self.xp.arange(n) / (2 * n)) ** 2 for axis, n in sides]


class Sine(_Trigonometric):
    """The orthonormal DST-II."""

    _sine = True
