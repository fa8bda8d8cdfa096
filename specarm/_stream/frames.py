"""Turning what a user passes as frames into checked blocks that the kernels can take."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from specarm._checks import positive
from specarm._model import Model
from specarm._types import Array

_BLOCK_BYTES = 32 << 20
_MOST_FRAMES = 1024
_NATIVE = frozenset(np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8", "c8", "c16"))


@dataclass(frozen=True)
class Block:
    """Frames (k, m) of a type that the kernels take, their durations (k,), and the place of the first in its stream.

    Entries that the model masks are 0. `hidden` (k, m) marks further entries that are not observed, or is None.
    """

    values: Array
    dt: Array
    first: int
    hidden: Array = None


def bad_frame(index: int, values: Array, grid: tuple[int, ...]) -> ValueError:
    """Return the error for a frame whose squares do not sum to a finite number."""
    entry = int(np.argmax(np.where(np.isfinite(values), np.abs(values), np.inf)))
    where = tuple(int(i) for i in np.unravel_index(entry, grid))
    return ValueError(
        f"frame {index} holds {values[entry]} at index {where if len(where) > 1 else where[0]}; drop the frame, or "
        "mask the entry with numpy.ma.masked_invalid(frame). Nothing was taken in."
    )


def _block(model: Model, frames: Any, dt: Array, first: int) -> Block:
    """Check a stack whose shape is known to be right."""
    hidden = np.ma.getmaskarray(frames).reshape(len(dt), -1) if np.ma.is_masked(frames) else None
    values = np.asarray(frames)
    if values.dtype.kind not in "biufc":
        raise TypeError(f"frame {first} must hold numbers; got {values.dtype}")
    dtype = values.dtype.newbyteorder("=")
    dtype = dtype if dtype in _NATIVE else np.dtype(complex if dtype.kind == "c" else float)
    values = np.ascontiguousarray(values, dtype).reshape(len(dt), -1)
    if model.mask is not None:
        values = np.where(model.mask, dtype.type(0), values)
        hidden = None if hidden is None or not (hidden & ~model.mask).any() else hidden
    if hidden is not None and model.noise_cov is not None:
        raise ValueError(
            f"frame {first} is masked, which correlated noise allows only for all frames: use Model(mask=...)"
        )
    return Block(values if hidden is None else np.where(hidden, dtype.type(0), values), dt, first, hidden)


def _as_array(frame: Any, index: int) -> Array:
    if isinstance(frame, np.ndarray):
        return frame if isinstance(frame, np.ma.MaskedArray) else np.asarray(frame)
    try:
        return np.ma.asarray(frame)
    except ValueError as error:
        raise ValueError(f"frame {index} is not a rectangular array of numbers") from error


def one_frame(model: Model, frame: Any, dt: Any, index: int) -> Block:
    """Return the block of a single frame, the one at `index` in its stream."""
    frame, A = _as_array(frame, index), model.operator
    if frame.shape not in (A.dimsd, A.shape[:1]):
        hint = "; pass a stack to extend()" if frame.shape[1:] == A.dimsd else ""
        raise ValueError(f"frame {index} has shape {frame.shape}, but the operator's frames have shape {A.dimsd}{hint}")
    return _block(model, frame, np.array([positive(dt, f"dt of frame {index}")]), index)


def _shape(frames: Any) -> tuple[int, ...] | None:
    """Return the shape of an array, or the one that a list's first items suggest; None for other iterables."""
    if isinstance(frames, list | tuple):
        inner = _shape(frames[0]) if frames else ()
        return (len(frames), *(inner or ()))
    return tuple(frames.shape) if hasattr(frames, "shape") else None if isinstance(frames, Iterable) else ()


def _durations(dt: Any, first: int) -> Iterator[float]:
    if not isinstance(dt, Iterable) or getattr(dt, "ndim", 1) == 0:
        return itertools.repeat(positive(dt, "dt"))
    return (positive(step, f"dt of frame {index}") for index, step in enumerate(dt, first))


def _take(durations: Iterator[float], count: int) -> Array:
    taken = np.fromiter(itertools.islice(durations, count), float)
    if len(taken) < count:
        raise ValueError("dt has fewer entries than there are frames; give one number, or one for each frame")
    return taken


def blocks(model: Model, frames: Any, dt: Any, first: int) -> Iterator[Block]:
    """Yield one frame, a stack or an iterable of frames in blocks. A block is valid until the next is asked for."""
    if isinstance(frames, str | bytes):
        raise TypeError("frames must be arrays, not a file's name; read the file first, or use the command line")
    A, shape, durations = model.operator, _shape(frames), _durations(dt, first)
    grids = (A.dimsd, A.shape[:1])
    if shape in grids:
        yield one_frame(model, frames, _take(durations, 1)[0], first)
    elif shape is None or (isinstance(frames, list | tuple) and len(shape) != 1):
        for index, frame in enumerate(frames, first):
            yield one_frame(model, frame, _take(durations, 1)[0], index)
    elif shape[1:] in grids:
        # A stack in memory that needs no conversion goes to the kernels in long runs; any other is read piece by piece.
        ready = (
            type(frames) is np.ndarray and frames.dtype in _NATIVE and frames.flags.c_contiguous and model.mask is None
        )
        run = _MOST_FRAMES if ready else min(max(_BLOCK_BYTES // (8 * math.prod(shape[1:])), 1), _MOST_FRAMES)
        for start in range(0, shape[0], run):
            stop = min(start + run, shape[0])
            yield _block(model, frames[start:stop], _take(durations, stop - start), first + start)
    elif shape != (0,):
        raise ValueError(
            f"the frames have shape {shape}, but must be one frame of shape {A.dimsd} or a stack of shape "
            f"(frames, {', '.join(map(str, A.dimsd))}), with the frame index first"
        )
    if not isinstance(durations, itertools.repeat) and next(durations, None) is not None:
        raise ValueError("dt has more entries than there are frames; give one number, or one for each frame")
