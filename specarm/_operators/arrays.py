"""Checks and products on plain arrays that the operators and their bases share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from specarm._backend import Array, Map, Space, frozen, host, is_single, on_gpu, one_pass, xp_of

DOUBLE = float(np.finfo(np.float64).eps)
SINGLE = float(np.finfo(np.float32).eps)


def as_numbers(thing: Any, name: str, *, private: bool = False, in_place: bool = False) -> Array:
    """Return finite numbers as float64 or complex128; with `private`, as a read-only copy in C order.

    A CuPy array comes to the host unless it is wanted `in_place`.
    """
    if np.ma.is_masked(thing):
        raise ValueError(f"{name} has masked entries; fill them first")
    try:
        array = thing if in_place and on_gpu(thing) else np.asarray(host(thing))
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers; got {type(thing).__name__} with dtype {array.dtype}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    dtype = np.complex128 if array.dtype.kind == "c" else np.float64
    array = np.array(array, dtype, order="C") if private else array.astype(dtype, copy=False)
    if not np.isfinite(array).all():
        where = tuple(int(i) for i in np.argwhere(~np.isfinite(array))[0])
        raise ValueError(f"{name} must be finite, but holds {array[where]} at index {where}")
    return frozen(array) if private else array


def as_grid(dims: Any, name: str) -> tuple[int, ...]:
    """Return a length or a sequence of lengths as a tuple of positive integers."""
    lengths = np.atleast_1d(dims)
    if lengths.ndim != 1 or lengths.size == 0 or lengths.dtype.kind not in "iu" or lengths.min() < 1:
        raise ValueError(f"{name} must be a shape, such as 100 or (64, 64), of whole numbers above 0; got {dims!r}")
    return tuple(lengths.tolist())


def precision_of(*arrays: Any) -> float:
    """Return the rounding level of the coarsest of these arrays' types."""
    coarse = (np.float16, np.float32, np.complex64)
    return SINGLE if any(np.asarray(array).dtype.type in coarse for array in arrays) else DOUBLE


def tolerance(precision: float) -> float:
    """Return the relative mismatch above which a probe blames something other than rounding."""
    return 1e-4 if precision > DOUBLE else 1e-9


def norm(x: Array, space: Space | None = None) -> float:
    """Return the Euclidean norm of a flat vector on the host, without overflow or underflow."""
    own = float(scipy.linalg.norm(x, check_finite=False))
    return math.hypot(*space.comm.exchange(own, "a norm")) if space and space.scattered else own


def mismatch(a: Array, b: Array, space: Space | None = None) -> float:
    """Return the distance between two flat vectors relative to the longer one; 0 if both vanish."""
    gap = norm(a - b, space)
    return gap / max(norm(a, space), norm(b, space)) if gap else 0.0


def random_vector(rng: np.random.Generator, size: int, is_complex: bool) -> Array:
    """Draw a probe with standard normal real, and if asked imaginary, parts."""
    return rng.standard_normal(2 * size).view(np.complex128) if is_complex else rng.standard_normal(size)


def by_parts(apply: Map, x: Array) -> Array:
    """Apply a real linear map that only takes real arrays to a real or complex one."""
    if x.dtype.kind != "c":
        return apply(x)
    result = apply(xp_of(x).ascontiguousarray(x.real))
    result = result.astype(np.complex64 if is_single(result) else np.complex128)
    result.imag = apply(xp_of(x).ascontiguousarray(x.imag))
    return result


def by_rows(apply: Map, x: Array) -> Array:
    """Apply a map that only takes flat vectors along the last axis."""
    if x.ndim == 1:
        return apply(x)
    return np.stack([apply(row) for row in x.reshape(-1, x.shape[-1])]).reshape(*x.shape[:-1], -1)


def times(matrix: Array, x: Array) -> Array:
    """Apply a dense matrix along the last axis of `x`, without ever casting the matrix."""
    if matrix.dtype.kind == "c":
        return x @ matrix.T
    return by_parts(lambda part: part @ matrix.T, x)


def adjoint_times(matrix: Array, y: Array) -> Array:
    """Apply the conjugate transpose of a dense matrix along the last axis of `y`, without copying the matrix."""
    return (y.conj() @ matrix).conj() if matrix.dtype.kind == "c" else times(matrix.T, y)


def kronecker_times(maps: Sequence[Map], sizes: Sequence[int], x: Array) -> Array:
    """Apply a Kronecker product along the last axis of `x`; factor i takes rows of length ``sizes[i]``."""
    batch = x.shape[:-1]
    x = x.reshape(-1, x.shape[-1]).T
    for apply, size in zip(maps, sizes, strict=True):
        x = apply(x.reshape(size, -1).T)  # each step takes the first axis and leaves its image last
    return x.reshape(*batch, -1)


def on_grid(x: Array, dims: tuple[int, ...]) -> Array:
    """Unfold the last axis into a grid."""
    return x.reshape(*x.shape[:-1], *dims)


@one_pass
def _sum_of_squares(a: Array, b: Array) -> Array:
    return a * a + b * b


def squared(values: Array) -> Array:
    """Return |values|^2."""
    if values.dtype.kind != "c":
        return np.square(values)
    if values.ndim == 1 and not on_gpu(values):
        return _sum_of_squares(values.real, values.imag)
    result = np.square(values.real)
    result += np.square(values.imag)
    return result
