"""Differences between neighbours on a grid. None reaches past an edge, so each has a smaller grid of its own."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from specarm._backend import Array
from specarm._operators import Fourier, Transform


@dataclass(frozen=True)
class Difference:
    """The difference of this `order` along `step`, whose entries are 0, 1 or -1. Order 0 is the value itself.

    It acts on the last axes, so stacks of grids pass through.
    """

    order: int
    step: tuple[int, ...]

    @staticmethod
    def part(step: tuple[int, ...], before: int, after: int) -> tuple[object, ...]:
        """Return the index of the entries that have so many steps `before` and `after` them."""
        ends = [(0, 0) if not s else (before, after) if s > 0 else (after, before) for s in step]
        return (..., *(slice(low, -high or None) for low, high in ends))

    def of(self, u: Array) -> Array:
        """Return the differences of the grids `u`; at order 0, `u` itself."""
        for _ in range(self.order):
            u = u[self.part(self.step, 1, 0)] - u[self.part(self.step, 0, 1)]
        return u

    def centres(self, u: Array) -> Array:
        """Return the entries of `u` nearest to where the differences lie."""
        return u[self.part(self.step, self.order // 2, (self.order + 1) // 2)]

    def spread(self, d: Array, onto: Array, power: int = 1) -> None:
        """Add the adjoint's product with `d` to `onto`. With `power` 2, its coefficients are squared."""
        for k in range(self.order + 1):
            target, size = onto[self.part(self.step, k, self.order - k)], math.comb(self.order, k) ** power
            change = np.subtract if power * (self.order - k) % 2 else np.add
            change(target, d if size == 1 else size * d, out=target)

    @property
    def noise_gain(self) -> int:
        """The variance of the difference of white noise."""
        return math.comb(2 * self.order, self.order)

    def gain(self, basis: Transform) -> Array:
        """Return its squared gain on the modes of `basis`, shaped to broadcast against them."""
        xp, periodic = basis.xp, isinstance(basis, Fourier)
        sides = zip(basis.dims, basis.spectrum, strict=True)
        lines = np.ix_(*(np.pi * (2 * xp.fft.fftfreq(n)[:k] if periodic else xp.arange(n) / n) for n, k in sides))
        angles = [s * line for s, line in zip(self.step, lines, strict=True) if s]
        gain = (2 * np.sin(reduce(np.add, angles) / 2)) ** (2 * self.order)
        if periodic or len(angles) == 1:
            return gain
        return (gain + (2 * np.sin(reduce(np.subtract, angles) / 2)) ** (2 * self.order)) / 2  # a cosine has both


def differences(dims: tuple[int, ...], orders: tuple[int, ...], diagonals: bool) -> list[Difference]:
    """Return those of these `orders` along each axis that is long enough, and along an image's `diagonals`."""
    found = []
    for order in orders:
        steps = [step for step, n in zip(np.eye(len(dims), dtype=int), dims, strict=True) if n > order]
        if diagonals and len(steps) == 2:
            steps += [steps[0] + steps[1], steps[0] - steps[1]]
        found += [Difference(order, tuple(step.tolist())) for step in steps[: None if order else 1]]
    return found


def locally(a: Array, passes: float) -> Array:
    """Average a grid with its neighbours by the weights 1, 2, 1 along each axis, so many times or part of once."""
    if 0 < passes < 1:
        return (1 - passes) * a + passes * locally(a, 1)
    for axis in [axis for axis, n in enumerate(a.shape) if n > 1] * int(passes):
        line, a = np.moveaxis(a, axis, 0), a + a
        total = np.moveaxis(a, axis, 0)
        total[1:] += line[:-1]
        total[:-1] += line[1:]
        total[:1] += line[:1]
        total[-1:] += line[-1:]
        a *= 0.25
    return a
