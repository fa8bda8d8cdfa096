"""The noise that drives a draw, and the rules that end its conjugate gradients."""

import math
from collections.abc import Callable

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Space, single
from specarm._backend.boxes import box_mean
from specarm._operators import squared

White = Callable[[Space, tuple[int, ...], bool], Array]
"""Gives uncorrelated entries of mean square 1, in a space, on a grid, and complex or not. Each call gives new ones."""


def gaussian(rng: np.random.Generator) -> White:
    """Return the noise of a true draw."""
    return lambda space, dims, is_complex: space.normal(rng, is_complex)


def stratified(index: int) -> White:
    """Return the noise of a draw that serves only for its variance.

    Even and odd draws are two independent series. All of one series have the same random signs, each times its own
    Walsh function. Over 2^k of them, the chance products of entries within a tile of 2^k cancel exactly. So a local
    posterior needs far fewer draws, and any other no more.
    """
    rng = np.random.default_rng([0, index % 2])

    def white(space: Space, dims: tuple[int, ...], is_complex: bool) -> Array:
        dims = (space.size,) if space.scattered else dims
        bits = [(axis, bit) for bit in range(8) for axis in reversed(range(len(dims))) if dims[axis] > 1 << bit]
        lines, signs = [np.ones(n) for n in dims], space.signs(rng, is_complex)
        for axis, bit in (pair for k, pair in enumerate(bits) if index // 2 >> k & 1):
            lines[axis] *= 1 - 2 * (np.arange(dims[axis]) >> bit & 1)
        if space.scattered:
            return signs * space.part(lines[0])
        grid = signs.reshape(dims)
        for line in (line for line in np.ix_(*lines) if line.min() < 0):
            grid *= space.xp.asarray(line)
        return signs

    return white


def blurred(field: Array, width: int, axis: int | None = None) -> Array:
    """Average over a triangle of this half `width`, along one axis or all."""
    least = field.min()
    for along in [*range(field.ndim)] * 2 if axis is None else (axis, axis):
        field = box_mean(field, width, along)
    return np.maximum(field, least)


class Steps:
    """Ends a solve after `most` steps.

    The solver sets `bound`, a function of the residual that bounds the energy left, and `shown`, which turns an iterate
    into the reported draw. `trusting` asks for the preconditioner that takes a probed diagonal at its word.
    """

    bound: Callable[[Array], float] | None = None
    shown: Callable[[Array], Array]

    def __init__(self, most: int, trusting: bool = False) -> None:
        self.most, self.trusting, self.taken, self._met = most, trusting, 0, False

    def __call__(self, steps: int, x: Array, gain: float = 0.0, residual: Array = None) -> bool:
        self.taken = steps
        return self._ends(x, gain, residual) or steps >= self.most

    def ahead(self, steps: int) -> int:
        """Return how many more steps it will probably want."""
        return self.most - steps

    def _ends(self, x: Array, gain: float, residual: Array) -> bool:
        return False

    @property
    def is_done(self) -> bool:
        """Whether the solve had reached its aim when it ended."""
        return self._met or self.taken < self.most


class Settled(Steps):
    """Ends a draw once it has converged.

    Each direction of the posterior holds a unit of the energy ``<x, B x>`` on average, however large its variance, so
    the steps have settled once they find no more of it. That may be a stall, so they go on for a while, or until the
    `bound` shows that it is none.
    """

    def __init__(self, most: int) -> None:
        super().__init__(most)
        self._energy, self._since = [0.0], 0

    def ahead(self, steps: int) -> int:
        return min(max(steps // 4, 3 - steps, 2), self.most - steps)

    def _ends(self, x: Array, gain: float, residual: Array) -> bool:
        steps, energy = self.taken, self._energy
        energy.append(energy[-1] + gain)
        self._met = steps > 2 and energy[-1] - energy[min(2 * steps // 3, steps - 2)] < policy.DRAW_ENERGY
        self._since = (self._since or steps) * self._met
        if not self._met or self.bound is None:
            return self._met and steps >= policy.PATIENCE[0] * self._since
        return steps >= max(policy.PATIENCE[1] * self._since, policy.PATIENCE[2]) or self.bound(residual) < 0.1


class Near(Steps):
    """Ends a draw once it is everywhere near the `whole` one of the same noise. `factor` restores its size."""

    def __init__(self, most: int, whole: Array, known: float, trusting: bool = False) -> None:
        super().__init__(most, trusting)
        self._size = known + float((power := squared(whole)).mean())
        local = blurred(single((known + power) / (self._size or 1)), 7)
        self._local = local.clip(1)  # a single draw is small by chance in places
        self._whole, self.known, self._next, self.factor = whole, known, 2, 1.0

    def ahead(self, steps: int) -> int:
        return min(self._next, self.most) - steps

    def _ends(self, x: Array, gain: float, residual: Array) -> bool:
        if self.taken < min(self._next, self.most):
            return False
        self._next, short, known = self.taken + 1 + self.taken // 6, self.shown(x), self.known
        error = single(squared(short - self._whole) / (self._size or 1)) / self._local
        factor = math.sqrt(self._size / (known + float(squared(short).mean()) or 1))
        average, worst, shortfall = policy.SHORT_DRAW
        self._met = bool(abs(factor - 1) < shortfall and error.mean() < average and blurred(error, 7).max() < worst)
        self.factor = factor if self._met and not known else 1.0
        return self._met
