"""Turning what a user passes as frames into checked blocks that the kernels can take."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from specarm._backend import Array, Space, host, is_distributed, is_instance, is_lazy, on_gpu
from specarm._checks import positive

_BLOCK_BYTES, _DEVICE_BYTES = 32 << 20, 2 << 30
_MOST_FRAMES = 1024
_NATIVE = frozenset(np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8", "c8", "c16"))


@dataclass(frozen=True)
class Block:
    """Frames (k, m) of a type that the kernels take, their durations (k,), and the place of the first in its stream.

    Entries that the model masks are 0. `hidden` (k, m) marks further entries, whose finite values are ignored.
    """

    values: Array
    dt: Array
    first: int
    hidden: Array = None

    def scaled(self, factor: float) -> "Block":
        """Return it with durations that are `factor` times as long."""
        return self if factor == 1 else Block(self.values, factor * self.dt, self.first, self.hidden)

    def part(self, start: int, stop: int) -> "Block":
        """Return some of its frames."""
        hidden = None if self.hidden is None or not self.hidden[start:stop].any() else self.hidden[start:stop]
        return Block(self.values[start:stop], self.dt[start:stop], self.first + start, hidden)


def bad_frame(index: int, values: Array, grid: tuple[int, ...]) -> ValueError:
    """Return the error for a frame whose squares do not sum to a finite number."""
    values = host(values)
    entry = int(np.argmax(np.where(np.isfinite(values), np.abs(values), np.inf)))
    where = tuple(int(i) for i in np.unravel_index(entry, grid))
    return ValueError(
        f"frame {index} holds {values[entry]} at index {where if len(where) > 1 else where[0]}; drop the frame, or "
        "mask the entry with numpy.ma.masked_invalid(frame). Nothing was taken in."
    )


def _with_numpy_mask(frames: Any) -> Any:
    is_astropy = is_instance(frames, "astropy.utils.masked", "Masked")
    return np.ma.array(np.asarray(frames.unmasked), mask=frames.mask) if is_astropy else frames


def _as_array(frame: Any, index: int) -> Array:
    if on_gpu(frame) or is_lazy(frame):
        return frame
    frame = _with_numpy_mask(frame)
    if isinstance(frame, np.ndarray):
        return frame if isinstance(frame, np.ma.MaskedArray) else np.asarray(frame)
    try:
        return np.ma.asarray(frame)
    except ValueError as error:
        raise ValueError(f"frame {index} is not a rectangular array of numbers") from error


def _shape(frames: Any) -> tuple[int, ...] | None:
    """Return the shape of an array, or the one that a list's first items suggest; None for other iterables."""
    if isinstance(frames, list | tuple):
        inner = _shape(frames[0]) if frames else ()
        return (len(frames), *(inner or ()))
    if is_distributed(frames):
        return tuple(frames.global_shape)
    if is_lazy(frames) and math.isnan(frames.size):
        raise ValueError("the Dask array's chunks have unknown sizes; call its compute_chunk_sizes() first")
    return tuple(frames.shape) if hasattr(frames, "shape") else None if isinstance(frames, Iterable) else ()


def _durations(dt: Any, first: int) -> Iterator[float]:
    dt = np.asarray(host(dt)) if on_gpu(dt) or hasattr(dt, "__array__") else dt
    if not isinstance(dt, Iterable) or getattr(dt, "ndim", 1) == 0:
        return itertools.repeat(positive(dt, "dt"))
    return (positive(step, f"dt of frame {index}") for index, step in enumerate(dt, first))


def _take(durations: Iterator[float], count: int) -> Array:
    taken = np.fromiter(itertools.islice(durations, count), float)
    if len(taken) < count:
        raise ValueError("dt has fewer entries than there are frames; give one number, or one for each frame")
    return taken


def _require_spent(durations: Iterator[float]) -> None:
    if not isinstance(durations, itertools.repeat) and next(durations, None) is not None:
        raise ValueError("dt has more entries than there are frames; give one number, or one for each frame")


@dataclass(frozen=True, eq=False)
class Intake:
    """All that checking frames needs to know of a model. `correlated` says whether it has a `noise_cov`."""

    grid: tuple[int, ...]
    space: Space
    mask: Array
    correlated: bool

    def is_frame(self, shape: tuple[int, ...]) -> bool:
        """Say whether `shape` is that of one frame."""
        return shape in (self.grid, (math.prod(self.grid),))

    def _is_ready(self, frames: Any) -> bool:
        """Say whether the kernels can take this array on the host as it is."""
        is_native = type(frames) is np.ndarray and frames.dtype in _NATIVE and frames.flags.c_contiguous
        return is_native and self.mask is None and self.space.plain

    def _run(self, frames: Any) -> int:
        """Return the frames in a block of this stack. One that needs no conversion goes to the kernels in long runs."""
        if self._is_ready(frames):
            return _MOST_FRAMES
        is_native_on_gpu = on_gpu(frames) and frames.dtype in _NATIVE and self.mask is None
        entries = _DEVICE_BYTES // frames.itemsize if is_native_on_gpu else _BLOCK_BYTES // 8
        return min(max(entries // self.space.share, 1), _MOST_FRAMES)

    def _block(self, frames: Any, dt: Array, first: int) -> Block:
        """Check a stack whose shape is known to be right."""
        if self._is_ready(frames):
            return Block(frames.reshape(len(dt), -1), dt, first)
        frames, xp = frames.compute() if is_lazy(frames) else _with_numpy_mask(frames), self.space.xp
        frames = frames if self.space.distributed else self.space.take(frames, f"frame {first}")
        hidden = np.ma.getmaskarray(frames).reshape(len(dt), -1) if np.ma.is_masked(frames) else None
        values = xp.asarray(frames)
        if values.dtype.kind not in "biufc":
            raise TypeError(f"frame {first} must hold numbers; got {values.dtype}")
        dtype = values.dtype.newbyteorder("=")
        dtype = dtype if dtype in _NATIVE else np.dtype(complex if dtype.kind == "c" else float)
        if self.space.distributed:
            layout = dt.tolist(), dtype.kind == "c"
            self.space.comm.require_same(layout, "the frames' durations and whether they are complex")
            if any(self.space.comm.exchange(hidden is not None, "the frames' masks")):
                raise ValueError(f"frame {first} is masked, which MPI allows only for all frames: use Model(mask=...)")
        values = xp.ascontiguousarray(values, dtype).reshape(len(dt), -1)
        if self.mask is not None:
            values = np.where(self.mask, dtype.type(0), values)
            hidden = None if hidden is None or not (hidden & ~self.mask).any() else hidden
        if hidden is not None and self.correlated:
            raise ValueError(
                f"frame {first} is masked, which correlated noise allows only for all frames: use Model(mask=...)"
            )
        return Block(values if hidden is None else np.where(hidden, dtype.type(0), values), dt, first, hidden)

    def _own_part(self, frames: Any) -> Any:
        shared = self.space.distributed or (type(frames) is not np.ndarray and is_distributed(frames))
        return self.space.take(frames, "the frame or stack") if shared else frames

    def _one(self, frame: Any, dt: Any, index: int) -> Block:
        frame = frame if type(frame) is np.ndarray else _as_array(frame, index)
        if not self.is_frame(frame.shape):
            hint = "; pass a stack to extend()" if frame.shape[1:] == self.grid else ""
            raise ValueError(
                f"frame {index} has shape {frame.shape}, but the operator's frames have shape {self.grid}{hint}"
            )
        return self._block(frame, np.array([positive(dt, f"dt of frame {index}")]), index)

    def one_frame(self, frame: Any, dt: Any, index: int) -> Block:
        """Return the block of a single frame, the one at `index` in its stream."""
        with self.space.comm.guarded():
            return self._one(self._own_part(frame), dt, index)

    @staticmethod
    def durations(dt: Any, first: int, count: int) -> Array:
        """Return the checked durations of `count` frames, (count,)."""
        durations = _durations(dt, first)
        taken = _take(durations, count)
        _require_spent(durations)
        return taken

    def blocks(self, frames: Any, dt: Any, first: int) -> Iterator[Block]:
        """Yield one frame, a stack or an iterable of frames in blocks. A block is valid until the next is asked for."""
        if isinstance(frames, str | bytes):
            raise TypeError("frames must be arrays, not a file's name; read the file first, or use the command line")
        with self.space.comm.guarded():
            durations = _durations(dt, first)
            yield from self._blocks(frames, durations, first)
            _require_spent(durations)
            self.space.comm.exchange(None, "the end of the frames")

    def _blocks(self, frames: Any, durations: Iterator[float], first: int) -> Iterator[Block]:
        shape = _shape(frames)
        several = shape is None or (isinstance(frames, list | tuple) and len(shape) != 1)
        if not several:
            frames = self._own_part(frames)
            shape = _shape(frames)
        if shape is not None and self.is_frame(shape) and not (several and self.space.scattered):
            yield self._one(frames, _take(durations, 1)[0], first)
        elif several or shape is None:
            for index, frame in enumerate(frames, first):
                yield self._one(self._own_part(frame), _take(durations, 1)[0], index)
        elif self.is_frame(shape[1:]):
            run = self._run(frames)
            for start in range(0, shape[0], run):
                stop = min(start + run, shape[0])
                yield self._block(frames[start:stop], _take(durations, stop - start), first + start)
        elif shape != (0,):
            raise ValueError(
                f"the frames have shape {shape}, but must be one frame of shape {self.grid} or a stack of shape "
                f"(frames, {', '.join(map(str, self.grid))}), with the frame index first"
            )
