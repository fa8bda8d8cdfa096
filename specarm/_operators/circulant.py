"""Products with a corner of a circulant matrix, by transforms that skip what is padding or will be cropped."""

import numpy as np
import scipy.fft

from specarm._backend import Array, fft, on_gpu, xp_of
from specarm._backend.threads import spread

_SLAB = 1 << 15
"""Complex entries that stay in a core's cache from one transform to the next."""


def along(axis: int, part: slice) -> tuple[slice, ...]:
    """Return the index of this `part` of one axis."""
    return (*[slice(None)] * axis, part)


def circulant_times(
    x: Array, transfer: Array, period: tuple[int, ...], shape: tuple[int, ...], real: bool, adjoint: bool = False
) -> Array:
    """Pad the grids `x` with zeros to `period`, filter them, and return their leading corners of this `shape`.

    If `real`, the grids are real and `transfer` is a half spectrum.
    """
    conjugate, leading = adjoint and transfer.dtype.kind == "c", range(-len(shape), -1)
    in_slabs = x.ndim == len(shape) == 3 and transfer.size > 8 * _SLAB and not on_gpu(x)
    x = fft("rfft" if real else "fft", x, period[-1])
    for axis in reversed(leading[in_slabs:]):
        x = fft("fft", x, period[axis], axis, overwrite_x=True)
    x = _first_axis(x, transfer, shape[0], conjugate) if in_slabs else _multiplied(x, transfer, conjugate)
    for axis in leading[in_slabs:]:
        x = fft("ifft", x, axis=axis, overwrite_x=True)[along(x.ndim + axis, slice(shape[axis]))]
    x = fft("irfft" if real else "ifft", x, period[-1], overwrite_x=True)
    return xp_of(x).ascontiguousarray(x[..., : shape[-1]])


def _multiplied(x: Array, transfer: Array, conjugate: bool) -> Array:
    if conjugate:  # conj(h) x = conj(h conj(x)) needs no second copy of h
        np.conjugate(x, out=x)
    x *= transfer
    return np.conjugate(x, out=x) if conjugate else x


def _first_axis(x: Array, transfer: Array, length: int, conjugate: bool) -> Array:
    """Filter a volume along its first axis, slab by slab, so that the padded volume never exists."""
    result = x[:length] if length <= len(x) else np.empty((length, *x.shape[1:]), x.dtype)
    rows = max(_SLAB // transfer[:, 0].size, 1)

    def work(first: int, stop: int) -> None:
        for slab in (along(1, slice(k * rows, (k + 1) * rows)) for k in range(first, stop)):
            waves = _multiplied(scipy.fft.fft(x[slab], len(transfer), 0), transfer[slab], conjugate)
            result[slab] = scipy.fft.ifft(waves, axis=0, overwrite_x=True)[:length]

    spread(work, -(-x.shape[1] // rows))
    return result
