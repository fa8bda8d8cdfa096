"""The few things that iterative methods do to long vectors."""

import math
from typing import Any

import numpy as np

from specarm import _kernels
from specarm._types import Array


class Space:
    """Flat contiguous vectors of one length, under the real inner product ``Re <a, b>``.

    Parameters
    ----------
    size : int
        The number of entries.
    """

    def __init__(self, size: int) -> None:
        self.size = size

    def dot(self, a: Array, b: Array) -> float:
        """Return ``Re <a, b>``."""
        return _kernels.dot(a, b) if a.dtype == b.dtype else float(np.vdot(a, b).real)

    def norm(self, a: Array) -> float:
        """Return the Euclidean norm."""
        return math.sqrt(self.dot(a, a))

    def combine(self, target: Array, keep: float, scale: float, other: Array) -> None:
        """Set ``target = keep * target + scale * other`` in place."""
        _kernels.combine(target, keep, scale, other.astype(target.dtype, casting="safe", copy=False))

    def total(self, partial: Any) -> Any:
        """Complete a sum that was taken over the entries that this process holds."""
        return partial

    def normal(self, rng: np.random.Generator, is_complex: bool) -> Array:
        """Draw white Gaussian noise with ``E |entry|^2 = 1``."""
        if is_complex:
            return rng.standard_normal(2 * self.size).view(complex) * math.sqrt(0.5)
        return rng.standard_normal(self.size)

    def signs(self, rng: np.random.Generator, is_complex: bool) -> Array:
        """Draw random signs: the probe of least variance for a trace."""
        return (1.0 - 2.0 * rng.integers(0, 2, self.size, dtype=np.int8)).astype(complex if is_complex else float)

    def unit(self, index: int, is_complex: bool) -> Array:
        """Return the vector that is 1 at `index` and 0 elsewhere."""
        vector = np.zeros(self.size, complex if is_complex else float)
        vector[index] = 1
        return vector
