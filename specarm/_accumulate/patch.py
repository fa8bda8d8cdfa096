"""Statistics that show how noise is correlated, in space and in time, kept on a small patch of the frame.

The patch makes their cost independent of the frame's size. Like the mean, they merge exactly.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from specarm._backend import Array, host, on_gpu, scipy_for, xp_of

_IN_A_LINE, _IN_A_BLOCK, _RUN = 4096, 2304, 32


@cache
def patch_of(grid: tuple[int, ...]) -> tuple[slice, ...]:
    """Return the middle block of `grid`: at most 4096 entries in a line, or else 2304 as near a cube as can be."""
    sides, room = [0] * len(grid), _IN_A_LINE if max(grid) == math.prod(grid) else _IN_A_BLOCK
    for done, axis in enumerate(sorted(range(len(grid)), key=grid.__getitem__)):
        sides[axis] = min(grid[axis], math.floor(room ** (1 / (len(grid) - done)) + 1e-9))
        room //= sides[axis]
    return tuple(slice((n - side) // 2, (n - side) // 2 + side) for n, side in zip(grid, sides, strict=True))


def _squared(x: Array) -> Array:
    """Return the squared size of each entry of `x`, which is destroyed."""
    return np.abs(x) ** 2 if x.dtype.kind == "c" else np.square(x, out=x)


def wave_power(patches: Array, axes: int) -> Array:
    """Return the squared cosine transform over the last `axes` axes."""
    return _squared(scipy_for(patches, "fft").dctn(patches, axes=tuple(range(-axes, 0)), norm="ortho"))


def _energy(x: Array) -> float:
    return float(np.vdot(x, x).real)


@dataclass(frozen=True)
class Patch:
    """Sums over a run of frames, weighted by their durations. Arrays have the patch's shape.

    Once a frame has been masked, each entry has its own `time`, `end_dt`, `middle` and `spread`.

    Attributes
    ----------
    mean, power : ndarray
        The mean patch, and each cosine wave's sum of squares about it.
    jumps : float
        The sum of squared steps from frame to frame, each over its variance in units of the noise's.
    ends, end_dt : ndarray
        The first and last patch, and their durations.
    middle, spread, trend : float, float, ndarray
        The mean frame index, its sum of squares, and its sum of products with the patch.
    """

    count: int
    time: Array
    mean: Array
    power: Array
    jumps: float
    ends: Array
    end_dt: Array
    middle: Array
    spread: Array
    trend: Array

    @classmethod
    def of(cls, patches: Array, dt: Array) -> "Patch":
        """Sum up patches (k, ...) of durations `dt` (k,), where they lie. The sums are on the host."""
        xp, shape, time = xp_of(patches), patches.shape[1:], float(dt.sum())
        middle = float(dt @ np.arange(len(dt))) / time
        index, steps = np.arange(len(dt)) - middle, np.append(1 / (1 / dt[1:] + 1 / dt[:-1]), 0)
        rows = patches.astype(np.result_type(patches.dtype, float)).reshape(len(dt), -1)
        weights, ends = xp.asarray(np.array([dt, dt * index, steps])), np.stack([rows[0], rows[-1]])
        jumps = weights[2, :-1] @ _squared(rows[1:] - rows[:-1])
        rows -= ends[0]
        rows -= (offset := weights[0] @ rows / time)
        trend, power = (
            weights[1] @ rows,
            weights[0] @ wave_power(rows.reshape(patches.shape), len(shape)).reshape(rows.shape),
        )
        sums = host(np.stack([ends[0] + offset, power, trend, jumps, *ends])).reshape(-1, *shape)
        mean, power, trend, jumps, ends = sums[0], sums[1].real, sums[2], float(sums[3].real.sum()), sums[4:]
        return cls(len(dt), time, mean, power, jumps, ends, dt[[0, -1]], middle, float(dt @ index**2), trend)

    @classmethod
    def of_masked(cls, patch: Array, dt: Array) -> "Patch":
        """Sum up one patch whose entries have their own durations `dt`, which are 0 where it is hidden."""
        ends, zeros = np.array([patch, patch], np.result_type(patch, float)), 0.0 * dt
        return cls(1, dt, ends[0], zeros, 0.0, ends, np.array([dt, dt]), zeros, zeros, zeros)

    def rescaled(self, mean: Array, gain: complex, weight: float) -> "Patch":
        """Return the sums of patches that scatter about `mean` by `gain` times as much, in `weight` times as long."""
        factor, ends = abs(gain) ** 2 * weight, mean + gain * (self.ends - self.mean)
        sums = self.count, weight * self.time, mean, factor * self.power, factor * self.jumps, ends
        return Patch(*sums, weight * self.end_dt, self.middle, weight * self.spread, weight * gain * self.trend)

    def then(self, later: "Patch") -> "Patch":
        """Return the sums over this run followed by `later` (Chan, Golub and LeVeque 1983)."""
        time, (first, last), (next_, final) = self.time + later.time, self.end_dt, later.end_dt
        pull = later.time / np.maximum(time, 1e-300)
        weight, step, shift = self.time * pull, later.mean - self.mean, self.count + later.middle - self.middle
        seam = _energy((later.ends[0] - self.ends[1]) * np.sqrt(last * (next_ / np.maximum(last + next_, 1e-300))))
        power = self.power + later.power + wave_power(np.sqrt(weight) * step, step.ndim)
        ends = [np.where(first > 0, self.ends[0], later.ends[0]), np.where(final > 0, later.ends[1], self.ends[1])]
        end_dt = [np.where(first > 0, first, next_), np.where(final > 0, final, last)]
        count, mean, jumps = self.count + later.count, self.mean + pull * step, self.jumps + later.jumps + seam
        middle, spread = self.middle + pull * shift, self.spread + later.spread + weight * shift**2
        trend = self.trend + later.trend + weight * shift * step
        return Patch(count, time, mean, power, jumps, np.array(ends), np.array(end_dt), middle, spread, trend)


@dataclass(frozen=True)
class DriftMonitor:
    """A `Patch` that is brought up to date only now and then, so that a single frame costs just a copy."""

    settled: Patch | None = None
    waiting: tuple[tuple[Array, Array], ...] = ()

    def after(self, patches: Array, dt: Array) -> "DriftMonitor":
        """Return the monitor with these patches (k, ...) added."""
        if len(dt) * (1 + len(self.waiting)) < _RUN:
            return DriftMonitor(self.settled, (*self.waiting, (np.array(host(patches)), dt)))
        if len(dt) < _RUN:  # it fills the run that waits
            return DriftMonitor(DriftMonitor(self.settled, (*self.waiting, (host(patches), dt))).patch())
        monitor = DriftMonitor(self.patch())
        run = len(dt) if on_gpu(patches) else _RUN * (_IN_A_LINE // patches[0].size)
        for start in range(0, len(dt), run):  # short runs stay in the cache
            monitor = monitor.then(DriftMonitor(Patch.of(patches[start : start + run], dt[start : start + run])))
        return monitor

    def patch(self) -> Patch | None:
        """Return the sums over all frames so far; None if there are none."""
        if not self.waiting:
            return self.settled
        latest = Patch.of(*(np.concatenate(part) for part in zip(*self.waiting, strict=True)))
        return self.settled.then(latest) if self.settled else latest

    def then(self, later: "DriftMonitor") -> "DriftMonitor":
        """Return the monitor over these frames followed by those of `later`."""
        first, second = self.patch(), later.patch()
        return DriftMonitor(first.then(second) if first and second else first or second)
