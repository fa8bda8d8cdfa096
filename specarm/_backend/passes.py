"""Formulas that take one pass over their arrays, and the two precisions in which passes are made."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from specarm._backend.arrays import Array, on_gpu, xp_of
from specarm._backend.threads import spread

_PIECE = 1 << 15
"""Entries whose temporaries stay in a core's cache, and outweigh the cost of a call."""


def single(x: Array) -> Array:
    """Return `x` as float32 or complex64."""
    return x.astype(np.complex64 if x.dtype.kind == "c" else np.float32, copy=False)


def double(x: Array) -> Array:
    """Return `x` as float64 or complex128."""
    return x.astype(complex if x.dtype.kind == "c" else float, copy=False)


def is_single(x: Array) -> bool:
    """Say whether `x` is float32 or complex64."""
    return x.dtype in (np.float32, np.complex64)


def fused(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `formula` of plain arithmetic one kernel where its first argument lies on a GPU."""
    compiled = functools.cache(lambda xp: xp.fuse(formula))
    return lambda first, *rest: (compiled(xp_of(first)) if on_gpu(first) else formula)(first, *rest)


def one_pass(formula: Callable[..., Array]) -> Callable[..., Array]:
    """Make a `formula` of plain arithmetic, on numbers and flat arrays of one length, take no long temporaries.

    On a GPU it is one kernel. On the host it goes piece by piece, on all threads. The first argument is an array, and
    the keyword `rounded` asks for the result in single precision.
    """
    whole = fused(formula)

    def call(*args: Any, rounded: bool = False) -> Array:
        size = args[0].size
        if on_gpu(args[0]) or size <= 2 * _PIECE:
            return single(whole(*args)) if rounded else whole(*args)

        def on(part: slice) -> Array:
            return formula(*(each[part] if isinstance(each, np.ndarray) else each for each in args))

        def fill(first: int, stop: int) -> None:
            with np.errstate(**errors):  # type: ignore[arg-type]
                for start in range(first * _PIECE, stop * _PIECE, _PIECE):
                    result[start : start + _PIECE] = on(slice(start, start + _PIECE))

        empty, errors = on(slice(0)), np.geterr()
        result = np.empty(size, (single(empty) if rounded else empty).dtype)
        spread(fill, -(-size // _PIECE))
        return result

    return call
