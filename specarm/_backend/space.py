"""The few things that iterative methods do to long vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from specarm._backend import kernels
from specarm._backend.arrays import Array, host, is_distributed
from specarm._backend.communicator import Communicator
from specarm._backend.threads import spread

RUN = 1 << 17
"""A longer random vector is drawn in runs of this length, each from its own seed, so any part can be drawn alone."""

Draw = Callable[[Any, int], Array]


class Space:
    """Flat contiguous vectors of one length, under the real inner product ``Re <a, b>``.

    These lie on the host, whole. Subclasses put them on a GPU, or give each of several processes a part.

    Attributes
    ----------
    size : int
        The number of entries.
    held : slice
        Those that this process holds.
    xp : module
        Makes such vectors.
    distributed, scattered : bool
        Whether users' vectors are pylops-mpi's, and whether other members of `comm` hold the other entries.
    unwatched : int
        The most steps that an iteration takes between two looks at its sums.
    short : int
        The length up to which starting a pass costs about as much as making it.
    """

    xp: Any = np
    comm = Communicator()
    distributed = scattered = False
    unwatched, short = 1, 1 << 14

    def __init__(self, size: int) -> None:
        self.size, self.held = size, slice(0, size)

    @property
    def plain(self) -> bool:
        """Whether vectors are NumPy arrays of a single process."""
        return type(self) is Space

    @property
    def share(self) -> int:
        """The average number of entries that a process holds, which unlike its own number is the same on all."""
        return self.size // self.comm.size if self.scattered else self.size

    def whole(self, size: int) -> "Space":
        """Return the space of `size` entries in the same memory, all of which each process holds."""
        return Space(size)

    def doubled(self) -> "Space":
        """Return the space of the real and imaginary parts."""
        return self.whole(2 * self.size)

    def take(self, thing: Any, name: str, columns: bool = False) -> Any:
        """Return this process's part of a user's array, or of a stack of them: its rows, or else its `columns`."""
        if is_distributed(thing):
            raise TypeError(f"{name} is a DistributedArray, which needs an MPILinearOperator as the operator")
        return host(thing)

    def give(self, x: Array) -> Any:
        """Return a result, or a stack of them, as the user's kind of array."""
        return x

    def part(self, x: Array) -> Array:
        """Return the vector with the entries `x` (size,), which all processes have on the host."""
        return self.xp.asarray(x[self.held])

    def total(self, partial: Any) -> Any:
        """Complete a sum that was taken over the entries that this process holds."""
        return partial

    def sum(self, x: Array) -> float:
        """Return the sum of real numbers that lie where the entries do."""
        return float(self.total(x.sum()))

    def mean(self, x: Array) -> float:
        """Return their average."""
        return self.sum(x) / float(self.total(x.size))

    @staticmethod
    def _own_dot(a: Array, b: Array) -> Any:
        dtype = np.result_type(a.dtype, b.dtype)  # the kernel takes one type, and checks no bounds
        return kernels.dot(a.astype(dtype, copy=False), b.astype(dtype, copy=False))

    def pending_dot(self, a: Array, b: Array) -> Any:
        """Return ``Re <a, b>`` as a number that `combine` takes. On a GPU, the host does not wait for it."""
        return self.total(self._own_dot(a, b))

    def dots(self, *pairs: tuple[Array, Array], pending: tuple[Any, ...] = ()) -> list[float]:
        """Return several inner products and then the `pending` numbers, for one wait or one message."""
        return [*map(float, self.total(np.array([self._own_dot(a, b) for a, b in pairs]))), *pending]

    def dot(self, a: Array, b: Array) -> float:
        """Return ``Re <a, b>``."""
        return float(self.pending_dot(a, b))

    def norm(self, a: Array) -> float:
        """Return the Euclidean norm."""
        return math.sqrt(self.dot(a, a))

    def combine(self, target: Array, keep: float, scale: Any, other: Array) -> None:
        """Set ``target = keep * target + scale * other`` in place."""
        if not np.can_cast(other.dtype, target.dtype):
            raise TypeError(f"a vector of {other.dtype} cannot be added in place to one of {target.dtype}")
        kernels.combine(target, keep, scale, other.astype(target.dtype, copy=False))

    def descend(self, x: Array, r: Array, direction: Array, image: Array, top: Any, bottom: Any) -> tuple[Array, Array]:
        """Return `x` plus ``top / bottom`` times `direction`, and `r` less as much of `image`. Both may be pending.

        The old vectors are overwritten, unless steps may go `unwatched`.
        """
        step = top / (bottom + (bottom == 0))
        self.combine(x, 1, step, direction)
        self.combine(r, 1, -step, image)
        return x, r

    def turn(self, direction: Array, z: Array, top: Any, bottom: Any) -> None:
        """Set ``direction = top / bottom * direction + z`` in place. Both numbers may be pending."""
        self.combine(direction, top / bottom, 1, z)

    def qr(self, columns: Array) -> tuple[Array, Array]:
        """Return orthonormal vectors Q, as columns, and a small matrix R on the host with ``Q R = columns``."""
        q, r = np.linalg.qr(columns)
        return q, host(r)

    def zeros(self, is_complex: bool) -> Array:
        """Return a new vector of zeros."""
        return self.xp.zeros(self.held.stop - self.held.start, complex if is_complex else float)

    def unit(self, index: int, is_complex: bool) -> Array:
        """Return the vector that is 1 at `index` and 0 elsewhere."""
        vector = self.zeros(is_complex)
        if self.held.start <= index < self.held.stop:
            vector[index - self.held.start] = 1
        return vector

    def _random(self, rng: np.random.Generator, draw: Draw, is_complex: bool) -> Array:
        """Draw a vector that is the same however it is split among processes or threads."""
        if self.size <= RUN:
            return self.part(draw(rng, self.size))
        seed, vector = int(rng.integers(1 << 62)), self.zeros(is_complex)
        start, stop = self.held.start, self.held.stop

        def fill(first: int, last: int) -> None:
            for run in range(start // RUN + first, start // RUN + last):
                low, high = max(run * RUN, start), min((run + 1) * RUN, stop)
                drawn = draw(np.random.default_rng([seed, run]), min(RUN, self.size - run * RUN))
                vector[low - start : high - start] = drawn[low - run * RUN : high - run * RUN]

        spread(fill, -(-stop // RUN) - start // RUN)
        return vector

    def normal(self, rng: np.random.Generator, is_complex: bool) -> Array:
        """Draw white Gaussian noise with ``E |entry|^2 = 1``."""
        if is_complex:
            return self._random(rng, lambda rng, k: rng.standard_normal(2 * k).view(complex) * math.sqrt(0.5), True)
        return self._random(rng, lambda rng, k: rng.standard_normal(k), False)

    def signs(self, rng: np.random.Generator, is_complex: bool) -> Array:
        """Draw random signs: the probe of least variance for a trace."""
        signs = self._random(rng, lambda rng, k: 1.0 - 2.0 * rng.integers(0, 2, k, dtype=np.int8), False)
        return signs.astype(complex) if is_complex else signs


class Movable:
    """An object that can be copied to the GPU with all the arrays that it holds."""

    def _settle(self, space: type[Space]) -> None:
        """Finish such a copy, whose vectors now lie in this kind of `space`."""
