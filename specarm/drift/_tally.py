"""Sums over the steps of paths, kept on a fixed grid round the circle.

Each step is shared between the two nodes beside its starting point, in proportion to its distance from them. Any sum
of a smooth function over the steps can then be read off afterwards, with a relative error of ``(pi k / NODES)^2 / 3``
at harmonic k. The weights are positive, so Gram matrices stay positive semi-definite.
"""

from dataclasses import dataclass, field

import numpy as np

from specarm._backend import Array, kernel

NODES = 8192
LAGS = (1, 4, 16, 64)
MEMORY = LAGS[-1]
DOUBTFUL_STEP = 0.4
"""A step longer than this share of the period may well have gone the other way round."""

# Columns of Tally.grid, for a step that moves by d in time h and follows a move by w over the last `lag` steps.
COUNT, TIME, MOVE, SQUARE = range(4)  # 1, h, d, d^2/h
PAST = 4  # w h, one column a lag
# Columns of Tally.ends: what the trapezoid rule adds to TIME, and the paths that end less those that start.
TRAPEZOID, NET_ENDS = range(2)
# Entries of Tally.totals.
TIME_SQUARED, DOUBTFUL, WRAPS, WRAP_SQUARE, LONG_STEPS = range(5)  # h^2, a count, a count, their d^2/h, a count
PAST_MOVE = 5  # w d, one entry a lag
PAST_SQUARE = PAST_MOVE + len(LAGS)  # w^2 h, one entry a lag


@dataclass
class Tally:
    """Everything that an estimate needs from the paths, in units of the period. Tallies of separate data add."""

    grid: Array = field(default_factory=lambda: np.zeros((NODES, PAST + len(LAGS))))
    ends: Array = field(default_factory=lambda: np.zeros((NODES, 2)))
    totals: Array = field(default_factory=lambda: np.zeros(PAST_SQUARE + len(LAGS)))

    @property
    def steps(self) -> int:
        return round(self.grid[:, COUNT].sum())

    @property
    def duration(self) -> float:
        return float(self.grid[:, TIME].sum())

    @property
    def typical_step(self) -> float:
        """The mean step, weighted by time, which sets the size of errors from coarse sampling."""
        return float(self.totals[TIME_SQUARED]) / self.duration

    def add(self, turns: Array, steps: Array, longest: float, wrapped: bool, trail: Array) -> None:
        """Add the steps between successive `turns`, which are finite or NaN, and bring `trail` up to date.

        `steps` holds their durations, or one for all. ``trail[-j]`` is the position j steps before ``turns[0]``,
        relative to it; at the start of a path it is zero.
        """
        unwrapped, sums = np.empty(MEMORY + len(turns)), np.zeros_like(self.totals)
        unwrapped[:MEMORY] = trail
        here = _accumulate(turns, steps, longest, wrapped, unwrapped, self.grid, self.ends, sums)
        self.totals += sums
        trail[:] = unwrapped[-MEMORY - 1 : -1] - here

    def merge(self, other: "Tally") -> None:
        self.grid += other.grid
        self.ends += other.ends
        self.totals += other.totals


@kernel
def _accumulate(
    turns: Array, steps: Array, longest: float, wrapped: bool, unwrapped: Array, grid: Array, ends: Array, sums: Array
) -> float:
    last = len(turns) - 1
    stride = 1 if len(steps) > 1 else 0
    unwrapped[MEMORY] = here = before = 0.0
    for i in range(last + 1):
        h = d = 0.0
        if i < last:
            h, d = steps[i * stride], turns[i + 1] - turns[i]
            if np.isnan(d) or h > longest:
                sums[LONG_STEPS] += h > longest
                h = 0.0
                for j in range(i + 1, i + MEMORY + 2):
                    unwrapped[j] = here
        if h == 0 and before == 0:
            continue
        x = turns[i] * NODES
        below = np.floor(x)
        left, right = np.uint64(int(below) & (NODES - 1)), np.uint64((int(below) + 1) & (NODES - 1))
        b = x - below
        a = 1 - b
        if h != before:  # where one block ends and the next begins, these terms cancel
            ends[left, TRAPEZOID] += a * (before - h) / 2
            ends[right, TRAPEZOID] += b * (before - h) / 2
            ends[left, NET_ENDS] += a * (int(h == 0) - int(before == 0))
            ends[right, NET_ENDS] += b * (int(h == 0) - int(before == 0))
            before = h
            if h == 0:
                continue
        if wrapped and abs(d) > DOUBTFUL_STEP:
            laps = np.rint(d)
            d -= laps
            sums[DOUBTFUL] += abs(d) > DOUBTFUL_STEP
            sums[WRAPS] += laps != 0
            sums[WRAP_SQUARE] += (laps != 0) * d * d / h
        sums[TIME_SQUARED] += h * h
        values = (1.0, h, d, d * d / h)
        for column in range(PAST):
            grid[left, column] += a * values[column]
            grid[right, column] += b * values[column]
        for k in range(len(LAGS)):
            w = here - unwrapped[np.uint64(MEMORY + i - LAGS[k])]
            grid[left, PAST + k] += a * (w * h)
            grid[right, PAST + k] += b * (w * h)
            sums[PAST_MOVE + k] += w * d
            sums[PAST_SQUARE + k] += w * (w * h)
        here += d
        unwrapped[np.uint64(MEMORY + i + 1)] = here
    return here
