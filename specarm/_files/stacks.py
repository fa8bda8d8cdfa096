"""Finding the frames in an array, and reading them in pieces of bounded size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from specarm._files.layout import guess_layout
from specarm._files.source import Contents
from specarm._files.stored import FileError, View, check_size, grid, naming

_READ_BYTES = 2**27  # Large, because a compressed chunk or a Fortran-ordered file is passed over once for each read.
_PIECE_ENTRIES = 2**22


@dataclass(frozen=True)
class Stack:
    """Frames of one shape: all of `view`, or its entries along the first axis."""

    view: View
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        check_size(self.view.label, self.shape)

    def __len__(self) -> int:
        return self.view.shape[0] if len(self.view.shape) > len(self.shape) else 1

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return those frames, with the frame index first."""
        part = self.view[slice(start, stop),] if len(self.view.shape) > len(self.shape) else self.view
        return part.read().reshape(-1, *self.shape)

    def pieces(self, start: int = 0) -> Iterator[np.ndarray]:
        """Yield the frames from `start` on, a few at a time."""
        size = math.prod(self.shape)
        per_read = max(1, _READ_BYTES // (size * self.view.stored.dtype.itemsize))
        per_piece = max(1, _PIECE_ENTRIES // size)
        for first in range(start, len(self), per_read):
            frames = self.read(first, first + per_read)
            for offset in range(0, len(frames), per_piece):
                yield frames[offset : offset + per_piece]


def _squeezed(view: View, ndim: int) -> View:
    """Drop axes of length 1, from the front, until `ndim` are left."""
    while len(view.shape) > ndim and 1 in view.shape:
        view = view[(slice(None),) * view.shape.index(1) + (0,)]
    return view


def with_axes(contents: Contents, ndim: int, layout: str | None = None) -> Stack:
    """Find frames of `ndim` axes, as a PSF of that many axes needs."""
    view = _squeezed(contents.view, ndim)
    shape = view.shape
    if len(shape) not in (ndim, ndim + 1):
        advice = "; pick a part with an index, as in 'FILE[0]'" * (len(shape) > ndim)
        raise FileError(
            f"{view.label}: {grid(shape)} values are neither one {ndim}-D frame nor a stack of such{advice}"
        )
    if ndim == 1 and len(shape) == 2:
        view = _frames_first(contents, view, layout)
    elif len(shape) > ndim and shape[-1] <= 4 < min(shape[:-1]) and not layout:
        raise FileError(
            f"{view.label}: {grid(shape)} values look like a colour image, or a stack with the frames last; "
            "pick one plane, as in 'FILE[..., 1]', or say --layout columns if the last axis counts frames"
        )
    elif len(shape) > ndim and layout == "columns":
        view = view.last_axis_first()
    return Stack(view, view.shape[-ndim:])


def with_size(contents: Contents, size: int, layout: str | None = None) -> Stack:
    """Find frames of `size` entries, as a matrix with that many rows needs."""
    view = _squeezed(contents.view, 1)
    if math.prod(view.shape) == size:
        return Stack(view, view.shape)
    if layout is None and contents.table is not None and view.shape.count(size) == 1:
        layout = "columns" if view.shape[0] == size else "rows"
    turned = _frames_first(contents, view, layout) if size in view.shape or layout else view
    if math.prod(turned.shape[1:]) != size:
        advice = "; if the last axis counts frames, say --layout columns" * (math.prod(view.shape[:-1]) == size)
        raise FileError(f"{view.label}: {grid(view.shape)} values, but the matrix needs frames of {size}{advice}")
    return Stack(turned, turned.shape[1:])


def as_paths(contents: Contents, layout: str | None = None) -> Stack:
    """Find one time series, or several of one length."""
    view = _squeezed(contents.view, 1)
    if len(view.shape) > 2:
        raise FileError(f"{view.label}: {grid(view.shape)} values are neither a path nor a stack of paths")
    if len(view.shape) == 2 and layout is None and view.shape[0] >= view.shape[1]:
        raise FileError(
            f"{view.label}: has {view.shape[1]} columns; pick one, as in 'FILE[:, 1]' or FILE:HEADING, "
            "or say --layout columns if each is a path of the same angle"
        )
    view = view.last_axis_first() if layout == "columns" else view
    return Stack(view, view.shape[-1:])


def _frames_first(contents: Contents, view: View, layout: str | None) -> View:
    if layout is None and contents.table is not None and len(view.shape) == 2:
        with naming(view.label):
            layout = guess_layout(view.read(), bool(contents.table.names))
    return view.last_axis_first() if layout == "columns" else view
