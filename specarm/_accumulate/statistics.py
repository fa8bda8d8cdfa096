"""All that the filters remember of their frames. It is float64 whatever the input, and does not grow."""

import copy
import heapq
import math

import numpy as np

from specarm import _policy as policy
from specarm._accumulate.frame_checks import Loudest, without_echoes
from specarm._accumulate.intake import Block, bad_frame
from specarm._accumulate.patch import DriftMonitor, Patch, patch_of
from specarm._backend import Array, Space, host, kernels

LOUDEST = 16
"""How many of the most surprising frames are remembered."""


class Statistics:
    """Running sums over frames on `grid`, weighted by their durations (West 1979).

    Attributes
    ----------
    count, time : int, float
        The number of frames, and their total duration.
    mean : ndarray of shape (m,)
    scatter : ndarray
        The sum of ``dt (y - mean)^2`` for each real number in `mean`.
    exposure, repeats : ndarray of shape (m,), or None
        Each entry's own total duration and number of frames, once a frame has been masked.
    monitor : DriftMonitor or None
        None if a checkpoint came without it.
    loudest : tuple of (float, int)
        The largest squared departures of a frame from the mean before it, in units of their variance, and its index.
    """

    def __init__(self, grid: tuple[int, ...], space: Space) -> None:
        self.grid, self.space, self.count, self.time = grid, space, 0, 0.0
        self.mean, self.scatter = space.zeros(False), space.zeros(False)
        self.exposure: Array = None
        self.repeats: Array = None
        self.monitor: DriftMonitor | None = DriftMonitor()
        self.loudest: Loudest = ()
        self._lent = False

    def copy(self) -> "Statistics":
        """Return an independent copy."""
        if self.count == 0:
            return Statistics(self.grid, self.space)
        other = copy.copy(self)
        other.mean, other.scatter, other._lent = self.mean.copy(), self.scatter.copy(), False
        if self.exposure is not None:
            other.exposure, other.repeats = self.exposure.copy(), self.repeats.copy()
        return other

    def in_space(self, space: Space) -> "Statistics":
        """Return the statistics with their arrays where the vectors of `space` lie."""
        other = copy.copy(self)
        for name in ("mean", "scatter", "exposure", "repeats"):
            if (own := getattr(self, name)) is not None:
                moved = space.xp.asarray(host(own) if space.xp is np else own) if self.count else None
                setattr(other, name, space.xp.zeros(own.shape, own.dtype) if moved is None else moved)
        other.space = space
        return other

    def lend_mean(self) -> Array:
        """Return the mean for keeps. It is copied only if another frame arrives."""
        self._lent = True
        return self.mean

    def entry_scatter(self) -> Array:
        """Return the sum of ``dt |y - mean|^2`` for each entry, (m,)."""
        return self.scatter if self.scatter.size == self.mean.size else self.scatter[::2] + self.scatter[1::2]

    def _make_complex(self) -> None:
        if self.mean.dtype.kind != "c":
            self.mean, self.scatter = self.mean.astype(complex), self.scatter.astype(complex).view(float)

    def check(self, block: Block) -> float:
        """Raise if `add` would fail on this block, and so leave the statistics spoilt.

        Return the sum of its squares; 0 for integers, which need no look.
        """
        if block.values.dtype.kind not in "fc":
            return 0.0
        with self.space.comm.agreed():
            flat = block.values.ravel()
            if not (energy := float(kernels.dot(flat, flat))) < 1e300:
                for index, values in enumerate(block.values, block.first):
                    if not kernels.dot(values, values) < 1e300:
                        raise bad_frame(index, values, self.grid)
        return energy

    def patches(self, values: Array) -> Array:
        """Return the patch of each frame, on the host. Of a scattered frame, every rank gets the same one."""
        return host(self._patches(values))

    def _patches(self, values: Array) -> Array:
        if not self.space.scattered:
            return values.reshape(-1, *self.grid)[:, *patch_of(self.grid)]
        (middle,), held = patch_of((self.space.size,)), self.space.held
        patches = np.zeros((len(values), middle.stop - middle.start), values.dtype)
        both = np.arange(max(middle.start, held.start), min(middle.stop, held.stop))
        patches[:, both - middle.start] = values[:, both - held.start]
        return self.space.total(patches)

    def add(self, block: Block) -> None:
        """Take a block in, in place. A frame that is not finite raises, and the statistics must then be dropped."""
        values = block.values
        if values.dtype.kind == "c":
            self._make_complex()
        elif self.mean.dtype.kind == "c":
            values = values.astype(complex)
        if self._lent:
            self.mean, self._lent = self.mean.copy(), False
        if block.hidden is None and self.exposure is None:
            self._add_whole(values, block)
            self.monitor = self.monitor and self.monitor.after(self._patches(values), block.dt)
            return
        self.check(block)
        xp, parts = self.space.xp, self.scatter.size // self.mean.size
        if self.exposure is None:
            self.exposure, self.repeats = xp.full(self.mean.size, self.time), xp.full(self.mean.size, self.count)
        for j, dt in enumerate(block.dt.tolist()):
            seen = xp.ones(self.mean.size, bool) if block.hidden is None else ~block.hidden[j]
            is_known = self.repeats > 0
            compared, known = (int(np.count_nonzero(each)) for each in (seen & is_known, seen | is_known))
            shown, exposure = (each if parts == 1 else np.repeat(each, 2) for each in (seen, self.exposure))
            y, mean = kernels.floats(values[j]), kernels.floats(self.mean)
            energy = kernels.welford_where(y, shown, dt, exposure, mean, self.scatter)
            self.exposure = xp.ascontiguousarray(exposure[::parts])
            self.repeats += seen
            energy /= max(compared / max(known, 1), policy.OVERLAP)
            self.loudest = tuple(heapq.nlargest(LOUDEST, (*self.loudest, (energy, self.count))))
            latest = Patch.of_masked(self.patches(values[j : j + 1])[0], self.patches(seen[None])[0] * dt)
            self.monitor = self.monitor and self.monitor.then(DriftMonitor(latest))
            self.count, self.time = self.count + 1, self.time + dt

    @property
    def overlap(self) -> float:
        """The share of the frames in which an entry is observed, on average over those that ever are."""
        repeats = self.repeats
        return 1.0 if repeats is None else self.space.sum(repeats) / (self.count * self.space.sum(repeats > 0))

    def _add_whole(self, values: Array, block: Block) -> None:
        if self.count == 0 and len(values) == 1:  # leaves the pages of `scatter` untouched
            self.check(block)
            self.mean, self.count, self.time = values[0].astype(self.mean.dtype), 1, float(block.dt[0])
            self.loudest = ((0.0, 0),)
            return
        clock = np.concatenate(([self.time], block.dt)).cumsum()
        pull = block.dt / clock[1:]
        weight = pull * clock[:-1]
        energy = kernels.welford(kernels.floats(values), pull, weight, kernels.floats(self.mean), self.scatter)
        energy = self.space.total(energy)
        if not energy.sum() < math.inf:
            self.check(block)
            j = int(np.argmin(np.isfinite(energy)))
            raise bad_frame(block.first + j, values[j], self.grid)
        loud = zip((energy * weight).tolist(), range(self.count, self.count + len(pull)), strict=True)
        self.loudest = tuple(heapq.nlargest(LOUDEST, (*self.loudest, *loud)))
        self.count, self.time = self.count + len(pull), float(clock[-1])

    def without(self, hidden: Array) -> "Statistics":
        """Return the statistics that masking these entries (m,) in every frame would have given."""
        other, seen = copy.copy(self), self.space.xp.asarray(~hidden)
        other.exposure, other.repeats = (each * seen for each in self.per_entry())
        other.mean, other.scatter = self.mean * seen, (self.scatter.reshape(len(seen), -1) * seen[:, None]).ravel()
        return other

    def rescaled(self, mean: Array, gain: complex, weight: float) -> "Statistics":
        """Return those of frames that scatter about `mean` (m,) by `gain` times as much, in `weight` times as long."""
        other, factor = copy.copy(self), float(abs(gain) ** 2 * weight)
        other.mean, other.scatter, other.time = mean, self.scatter * factor, self.time * weight
        other.exposure = None if self.exposure is None else self.exposure * weight
        other.loudest = tuple((energy * factor, index) for energy, index in self.loudest)
        patch = self.monitor and self.monitor.patch()
        other.monitor = DriftMonitor(patch.rescaled(self.patches(mean[None])[0], gain, weight)) if patch else None
        return other

    def per_entry(self) -> tuple[Array, Array]:
        """Return `exposure` and `repeats`, or the numbers that stand for them while no frame is masked."""
        return (self.time, self.count) if self.exposure is None else (self.exposure, self.repeats)

    def _absorb(self, later: "Statistics") -> float:
        """Add the sums of other frames (Chan, Golub and LeVeque 1983); return the scatter between the two means."""
        (own_exposure, own_repeats), (exposure, repeats) = self.per_entry(), later.per_entry()
        total = own_exposure + exposure
        pull, step = exposure / np.where(total > 0, total, 1), later.mean - self.mean
        between = kernels.floats(step * np.sqrt(pull * own_exposure)) ** 2
        self.scatter = self.scatter + later.scatter + between
        self.mean = self.mean + pull * step
        if np.ndim(total):
            self.exposure, self.repeats = total, own_repeats + repeats
        return self.space.sum(between)

    def merged(self, later: "Statistics") -> "Statistics":
        """Return the statistics of these frames followed by those of `later`."""
        both, later = copy.copy(self), copy.copy(later)
        if both.mean.dtype != later.mean.dtype:
            both._make_complex()
            later._make_complex()
        between = both._absorb(later)
        both.count, both.time = self.count + later.count, self.time + later.time
        both.monitor = self.monitor.then(later.monitor) if self.monitor and later.monitor else None
        loud, energies = later.loudest, [energy for energy, _ in (*self.loudest, *later.loudest) if energy > 0]
        if later.count == 1:  # all that it adds to the scatter is its own departure
            loud = ((between, 0),)
        elif self.count and both.monitor and later.monitor and loud and energies:
            run, whole = later.monitor.patch(), both.monitor.patch()
            assert run and whole
            loud = without_echoes(loud, float(np.median(energies)), run, whole, self.space.sum(both.scatter))
        shifted = ((energy, self.count + index) for energy, index in loud)
        both.loudest = tuple(heapq.nlargest(LOUDEST, (*self.loudest, *shifted)))
        return both
