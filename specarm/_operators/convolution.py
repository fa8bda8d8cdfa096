"""Convolution with a point spread function, under four assumptions about what lies past the frame."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.fft

from specarm import _policy as policy
from specarm._backend import Array, fft, host, is_single, on_gpu, single, xp_of
from specarm._operators.arrays import DOUBLE, as_grid, as_numbers, by_parts, on_grid
from specarm._operators.base import Operator, Scaled
from specarm._operators.bases import Cosine, Fourier
from specarm._operators.circulant import along, circulant_times
from specarm._operators.svd import SVD

BOUNDARIES = ("unknown", "periodic", "reflect", "zero")
_SHORT = 64
"""The length of a PSF up to which summing its waves is quicker than a fast transform across the rows of a grid."""


class Convolution(Operator):
    """Blur in one to three dimensions: ``y[i] = sum(psf[a] * u[i - a + center] for every a)``.

    Parameters
    ----------
    psf : array_like
        The point spread function, real or complex, with one axis for each of `dims`. It is not normalised.
    dims : int or tuple of int
        The shape of a frame.
    boundary : {"unknown", "periodic", "reflect", "zero"}
        What lies past the frame. With "unknown" the scene goes on, and the margin that reaches the frame is
        estimated too: the operator's `dims` is larger than the frame by ``psf.shape - 1``, and `window` is the part
        under the frame. "reflect" repeats the edge, as in `scipy.ndimage`: 1 2 3 goes on as 2 1 | 1 2 3 | 3 2.
    center : int or tuple of int, optional
        The index in `psf` of zero shift. The default is ``k // 2`` along an axis of length k.

    Notes
    -----
    A product takes O(n log n) time. There is an SVD for "periodic", by the FFT, and for "reflect" if the PSF is
    even about `center` along each axis, by the DCT-II.
    """

    _batched = _keeps_single = True

    def __init__(self, psf: Any, dims: Any, boundary: str = "unknown", center: Any = None) -> None:
        self.psf = psf = as_numbers(psf, "the PSF", private=True)
        frame = as_grid(dims, "dims")
        if not 1 <= psf.ndim <= 3:
            raise ValueError(f"the PSF must have one to three axes; got shape {psf.shape}")
        if psf.ndim != len(frame):
            raise ValueError(
                f"the PSF has shape {psf.shape}, but dims={frame}: they need the same number of axes. "
                "Give the PSF an axis of length 1 wherever it does not blur"
            )
        if not isinstance(boundary, str) or boundary not in BOUNDARIES:
            raise ValueError(f"boundary must be one of {', '.join(map(repr, BOUNDARIES))}; got {boundary!r}")
        self.boundary = self._boundary = boundary
        self._wraps = boundary in ("periodic", "unknown")
        self._flat_gain = psf.sum() if abs(psf.sum()) >= policy.PASSES_A_LEVEL * np.abs(psf).sum() else None
        self.center = _as_center(center, psf.shape)
        self._warnings = _off_centre(psf) if center is None else ()
        # How far the frame reaches past its two ends, along each axis.
        self._margins = [(k - 1 - c, c) for k, c in zip(psf.shape, self.center, strict=True)]
        self._scene = tuple(n + k - 1 for n, k in zip(frame, psf.shape, strict=True))
        self._real = psf.dtype.kind != "c"
        super().__init__(self._scene if boundary == "unknown" else frame, frame, psf.dtype)
        if boundary == "unknown":
            self.window = tuple(slice(lead, lead + n) for (lead, _), n in zip(self._margins, frame, strict=True))

    @cached_property
    def even(self) -> bool:
        """Whether the PSF is, to rounding, its own mirror image about `center` along each axis."""
        centred = np.pad(self.psf, [(max(after - c, 0), max(c - after, 0)) for after, c in self._margins])
        limit = 64 * DOUBLE * np.abs(centred).max()
        return all(np.abs(centred - np.flip(centred, axis)).max() <= limit for axis in range(centred.ndim))

    def reach(self, share: float) -> list[tuple[int, int]]:
        """Return how far a frame sees past its two ends along each axis, but for this `share` of the PSF's weight.

        @private
        """
        weight, reach = np.abs(host(self.psf)), []
        for axis, margins in enumerate(self._margins):
            line = np.moveaxis(weight, axis, 0).reshape(weight.shape[axis], -1).sum(axis=1)
            idle = [int((np.cumsum(side) < share * line.sum()).sum()) for side in (line[::-1], line)]
            reach.append((max(margins[0] - idle[0], 0), max(margins[1] - idle[1], 0)))
        return reach

    @cached_property
    def svd(self) -> SVD | None:
        if self.boundary == "periodic":
            fourier = Fourier(self.dims, self._real, self.domain.xp)
            return SVD(fourier, self._transfer.ravel(), fourier)
        if self.boundary == "reflect" and self.even:
            values = self.domain.xp.asarray(self.psf)
            for axis, n in enumerate(self.dims):  # the reflected scene has period 2n
                values = _transform_axis(values, axis, 2 * n, self.center[axis], self._real)[along(axis, slice(n))]
                values = values.real if self._real else values
            cosine = Cosine(self.dims, self.domain.xp)
            return SVD(cosine, values.ravel(), cosine)
        return None

    @cached_property
    def _period(self) -> tuple[int, ...]:
        """The grid of a periodic convolution whose leading corner is this one."""
        if self.boundary == "periodic":
            return self.dims
        least = self._scene
        if self.boundary == "zero":
            least = tuple(n + max(margins) for n, margins in zip(self.dims, self.reach(DOUBLE), strict=True))
        leading = [scipy.fft.next_fast_len(n) for n in least[:-1]]
        return (*leading, scipy.fft.next_fast_len(least[-1], real=self._real))

    @cached_property
    def _transfer(self) -> Array:
        """The transfer function on `_period`, taken one axis at a time so that only the last step is full-size."""
        centred = self.boundary in ("periodic", "zero")
        transfer, is_even = self.domain.xp.asarray(self.psf), centred and self._real and self.even
        for axis, period in reversed(list(enumerate(self._period))):
            origin = self.center[axis] if centred else self.psf.shape[axis] - 1
            if axis == 0 and transfer.ndim > 1 and not on_gpu(transfer) and len(transfer) <= min(period / 4, _SHORT):
                return _summed_waves(transfer, period, origin, is_even)
            transfer = _transform_axis(transfer, axis, period, origin, transfer.dtype.kind != "c")
            if is_even:  # so is its transform, which is real
                mirror = slice((period - 1) // 2 * (axis < self.psf.ndim - 1), 0, -1)
                transfer = np.concatenate([transfer.real, transfer.real[along(axis, mirror)]], axis)
        return self.domain.xp.ascontiguousarray(transfer)

    @cached_property
    def _rounded_transfer(self) -> Array:
        return single(self._transfer)

    def _filter(self, x: Array, shape: tuple[int, ...], adjoint: bool) -> Array:
        transfer = self._rounded_transfer if is_single(x) else self._transfer
        return circulant_times(x, transfer, self._period, shape, self._real, adjoint)

    def _blur(self, x: Array) -> Array:
        u = on_grid(x, self.dims)
        if self.boundary == "reflect":
            u = np.pad(u, [(0, 0)] * (x.ndim - 1) + self._margins, mode="symmetric")
        return self._filter(u, self.dimsd, adjoint=False).reshape(*x.shape[:-1], -1)

    def _correlate(self, y: Array) -> Array:
        u = self._filter(on_grid(y, self.dimsd), self._scene if self.boundary == "reflect" else self.dims, adjoint=True)
        if self.boundary == "reflect":
            for axis, (n, (lead, _)) in enumerate(zip(self.dims, self._margins, strict=True), start=y.ndim - 1):
                u = _fold(u, axis, lead, n)
        return self.domain.xp.ascontiguousarray(u).reshape(*y.shape[:-1], -1)

    def _matvec(self, x: Array) -> Array:
        return by_parts(self._blur, x) if self._real else self._blur(x)

    def _rmatvec(self, y: Array) -> Array:
        return by_parts(self._correlate, y) if self._real else self._correlate(y)

    def _scaled(self, factor: complex) -> Operator:
        other = Convolution(factor * self.psf, self.dimsd, self.boundary, self.center)
        other._warnings = self._warnings
        return other._in(self.domain.xp)

    def as_complex(self) -> Operator:
        return self._scaled(1 + 0j) if self._real and self.boundary == "periodic" else self

    def _copy(self) -> Operator:
        return Scaled(self, 1.0)  # on other grids, it is no longer a convolution

    def _shape_hint(self, shape: tuple[int, ...]) -> str:
        if shape not in (self.dimsd, self.shape[:1]):
            return ""
        return (
            '. That is the size of a frame, but with boundary="unknown" the scene includes a margin past the frame: '
            f'pass a wider scene, such as numpy.pad(u, {self._margins}, mode="edge"), or choose another boundary'
        )

    def __repr__(self) -> str:
        return f"Convolution(psf of shape {self.psf.shape}, {self.dimsd}, boundary={self.boundary!r})"


def _as_center(center: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    if center is None:
        return tuple(k // 2 for k in shape)
    index = np.full(len(shape), center) if np.ndim(center) == 0 else np.asarray(center)
    if index.shape != (len(shape),) or index.dtype.kind not in "iu" or np.any((index < 0) | (index >= shape)):
        raise ValueError(f"center must be an index, counted from 0, into the PSF of shape {shape}; got {center!r}")
    return tuple(index.tolist())


def _off_centre(psf: Array) -> tuple[str, ...]:
    """Return a warning if the PSF's weight lies far closer round its peak than round the middle of its array."""
    weight, peak = np.abs(psf / (np.abs(psf).max() or 1)) ** 2, np.unravel_index(np.abs(psf).argmax(), psf.shape)
    for axis, k in enumerate(psf.shape):
        line, index = np.moveaxis(weight, axis, 0).reshape(k, -1).sum(axis=1), np.arange(k)
        wrapped = (index - peak[axis] + k // 2) % k - k // 2
        if line @ (index - k // 2) ** 2 > policy.OFF_CENTRE**2 * (line @ (wrapped**2 + 0.5)):
            return (
                f"The PSF's weight lies round index {tuple(map(int, peak))}, far from the middle of its array, which "
                "was taken as its centre. If the result is shifted or split, give center=; a PSF that wraps round its "
                "corners needs numpy.fft.fftshift first.",
            )
    return ()


def _transform_axis(kernel: Array, axis: int, period: int, origin: int, half: bool) -> Array:
    """Wrap one axis round a circle with index `origin` at 0, and return its Fourier transform or half of it."""
    wrapped = xp_of(kernel).zeros((*kernel.shape[:axis], period, *kernel.shape[axis + 1 :]), kernel.dtype)
    length = kernel.shape[axis]
    for start in range(origin % period - period, length, period):  # one turn of the circle at a time
        first, stop = max(start, 0), min(start + period, length)
        wrapped[along(axis, slice(first - start, stop - start))] += kernel[along(axis, slice(first, stop))]
    return fft("rfft" if half else "fft", wrapped, axis=axis, overwrite_x=True)


def _summed_waves(kernel: Array, period: int, origin: int, is_even: bool) -> Array:
    """Return the whole of `_transform_axis` along the first axis, by a matrix product. It is real if `is_even`."""
    roots = scipy.fft.fft(np.eye(1, period, 1)[0])
    waves = roots[np.outer(np.arange(period), np.arange(len(kernel)) - origin) % period]
    return np.tensordot(np.ascontiguousarray(waves.real) if is_even else waves, kernel, 1)


def _fold(scene: Array, axis: int, lead: int, n: int) -> Array:
    """Apply the adjoint of reflection along one axis, in place: add the margins to the n entries that they mirror."""
    scene = np.moveaxis(scene, axis, 0)
    frame = scene[lead : lead + n]
    for margin, target in ((scene[:lead][::-1], frame), (scene[lead + n :], frame[::-1])):
        for start in range(0, len(margin), n):  # a margin longer than the frame bounces between its ends
            piece = margin[start : start + n]
            target[: len(piece)] += piece
            target = target[::-1]
    return np.moveaxis(frame, 0, axis)
