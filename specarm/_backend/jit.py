"""Compile serial numba kernels at their first call, so that importing specarm does not import numba."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

Index: Any = np.uint64
"""The type of a kernel's inner counter. It cannot count from the end, so the loop is vectorised without a slice."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` a serial kernel that releases the GIL and is cached on disk where that is possible.

    A kernel must not call another kernel: numba would keep the caller's cache when the callee changes. Kernels check
    no bounds, and take native-endian arrays. Sums may be reassociated; NaN and inf keep their meaning.

    The first solve after installing waits for its kernels, so they keep to loops over numbers, which compile in a
    tenth of a second each. An array expression or a new array takes several tenths, and assigning to a slice seconds.
    """
    compiled: Any = None

    def build(cache: bool) -> Any:
        import numba

        return numba.njit(cache=cache, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        try:
            compiled = compiled or build(cache=True)
            return compiled(*args)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # no writable cache, or a damaged one
            compiled = build(cache=False)
            return compiled(*args)

    return call


class Deferred:
    """Puts off compiling a kernel while its NumPy form has done less than so many `entries` in this process.

    A first solve then does not wait for a kernel that it calls only once or twice. No result may show which form ran.
    """

    def __init__(self, entries: int) -> None:
        self._left, self._least = entries, entries >> 9

    def is_due(self, entries: int) -> bool:
        """Count a call on so many `entries`, and say whether the kernel should take it."""
        self._left -= max(entries, self._least)
        return self._left < 0
