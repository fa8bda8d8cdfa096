"""An array that stays in its file until a part of it is asked for."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import IO, Any, TypeAlias

import numpy as np

MAX_ENTRIES = 2**27
"""The most entries in one frame, PSF, matrix or path: 1 GiB as float64."""

_SPAN_BYTES = 2**25

Index: TypeAlias = tuple[int | slice | EllipsisType, ...]
Box: TypeAlias = tuple[slice, ...]
"""One slice an axis, none of them empty, with start, stop and a positive step filled in."""


class FileError(ValueError):
    """A file cannot be used. The message starts with its name."""


class Unusable(Exception):
    """The cause of a FileError, raised where the file's name is not at hand."""


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Turn whatever goes wrong while a file is read into a FileError."""
    try:
        yield
    except (FileError, ImportError, MemoryError):
        raise
    except Unusable as error:
        raise FileError(f"{label}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise FileError(f"{label}: {error.strerror or error}") from error
    except Exception as error:  # Each library has its own exceptions for damaged bytes.
        raise FileError(f"{label}: cut, damaged or not what its extension says ({error})") from error


def grid(shape: Sequence[int]) -> str:
    """Write a shape as people do: 50 x 60."""
    return " x ".join(map(str, shape or (1,)))


def choose(names: Sequence[str], name: str | None, noun: str) -> str:
    """Return `name`, or the only one of `names` if none is given."""
    if not names:
        raise Unusable(f"holds no {noun}")
    if name is None and len(names) == 1:
        return names[0]
    if name is not None and name in names:
        return name
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    problem = f"holds more than one {noun}" if name is None else f"holds no {noun} named {name!r}"
    raise Unusable(f"{problem}; add one of these to the file's name, as in FILE:{names[0]} ({listed})")


@dataclass(frozen=True)
class Stored:
    """What a format's reader offers: `read(box)` returns that part, with every axis kept."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Box], np.ndarray]
    colour_axis: int | None = None
    header: Any = None
    """The header of a FITS image."""

    @classmethod
    def of(cls, array: np.ndarray, colour_axis: int | None = None) -> "Stored":
        """Wrap an array that is already in memory."""
        return cls(array.shape, array.dtype, array.__getitem__, colour_axis)

    @classmethod
    def raw(cls, stream: IO[bytes], offset: int, end: int, shape: tuple[int, ...], dtype: np.dtype) -> "Stored":
        """Wrap a C-ordered array that starts at byte `offset` of a stream of `end` bytes."""
        needed = offset + math.prod(shape) * dtype.itemsize
        if needed > end:
            raise Unusable(f"is cut short: {grid(shape)} values need {needed} bytes, and it has {end}")
        strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]

        # Plain reads of bounded spans: a memory map would leave every page it touched in the resident set.
        def fill(out: np.ndarray, start: int, steps: list[int]) -> None:
            span = sum((size - 1) * step for size, step in zip(out.shape, steps, strict=True)) + dtype.itemsize
            if span <= _SPAN_BYTES:
                stream.seek(start)
                out[...] = np.ndarray(out.shape, dtype, stream.read(span), strides=steps)
                return
            axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
            half = out.shape[axis] // 2
            first, second = np.split(out, [half], axis)
            fill(first, start, steps)
            fill(second, start + half * steps[axis], steps)

        def read(box: Box) -> np.ndarray:
            out = np.empty(box_shape(box), dtype)
            start = offset + sum(part.start * stride for part, stride in zip(box, strides, strict=True))
            fill(out, start, [part.step * stride for part, stride in zip(box, strides, strict=True)])
            return out

        return cls(shape, dtype, read)

    def transposed(self, order: Sequence[int]) -> "Stored":
        """Return the same array with its axes in that order."""

        def read(box: Box) -> np.ndarray:
            return self.read(tuple(box[place] for place in np.argsort(order))).transpose(order)

        return Stored(tuple(self.shape[axis] for axis in order), self.dtype, read)


def box_shape(box: Box) -> tuple[int, ...]:
    """Return the shape of the part that `box` picks."""
    return tuple(len(range(part.start, part.stop, part.step)) for part in box)


def addressed_axes(index: Index, ndim: int) -> dict[int, int | slice]:
    """Map each axis that `index` mentions to its part of the index."""
    parts = [part for part in index if part is not Ellipsis]
    if len(parts) > ndim:
        raise Unusable(f"the index has {len(parts)} parts, and the array has only {ndim}")
    before = index.index(...) if ... in index else len(parts)
    return dict(zip([*range(before), *range(ndim - len(parts) + before, ndim)], parts, strict=True))


@dataclass(frozen=True)
class View:
    """A part of a stored array. Indexing narrows it without reading."""

    label: str
    stored: Stored
    picks: tuple[int | range, ...]

    @classmethod
    def whole(cls, label: str, stored: Stored) -> "View":
        """Return a view of all of `stored`, which must hold numbers."""
        if stored.dtype.kind not in "biufc":
            raise Unusable(f"holds values of type {stored.dtype}, not numbers")
        if not stored.shape or 0 in stored.shape:
            raise Unusable(f"holds no array of numbers (its shape is {stored.shape})")
        return cls(label, stored, tuple(map(range, stored.shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that `read` returns."""
        return tuple(len(pick) for pick in self.picks if isinstance(pick, range))

    def __getitem__(self, index: Index) -> "View":
        picks = list(self.picks)
        kept = [(axis, pick) for axis, pick in enumerate(picks) if isinstance(pick, range)]
        with naming(self.label):
            for position, part in addressed_axes(index, len(kept)).items():
                axis, pick = kept[position]
                if not (pick[part] if isinstance(part, slice) else -len(pick) <= part < len(pick)):
                    raise Unusable(f"the index picks nothing along axis {position} of {grid(self.shape)} values")
                picks[axis] = pick[part]
        return replace(self, picks=tuple(picks))

    def last_axis_first(self) -> "View":
        """Return the same view with its last axis moved to the front."""
        last = max(axis for axis, pick in enumerate(self.picks) if isinstance(pick, range))
        order = sorted(range(len(self.picks)), key=lambda axis: axis != last)
        return View(self.label, self.stored.transposed(order), tuple(self.picks[axis] for axis in order))

    def read(self) -> np.ndarray:
        """Return the values, in the type in which they are stored."""
        check_size(self.label, self.shape)
        ranges = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in self.picks]
        with naming(self.label):
            return self.stored.read(tuple(slice(r[0], r[-1] + 1, r.step) for r in ranges)).reshape(self.shape)


def check_size(label: str, shape: Sequence[int]) -> None:
    """Refuse an array that is too large to be held in one piece."""
    if math.prod(shape) > MAX_ENTRIES:
        raise FileError(
            f"{label}: too large: {grid(shape)} values in one piece, and the limit is {MAX_ENTRIES:,}; "
            "pick a part with an index, as in 'FILE[..., :4096]'"
        )
