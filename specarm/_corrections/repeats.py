"""The frames of one operator: a few wait to be compared with each other, and all others are running sums."""

import copy
import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtri

from specarm import _policy as policy
from specarm._accumulate import Block, Statistics
from specarm._backend import Array, Space, host
from specarm._corrections.alignment import filled, moved, translated
from specarm._corrections.bad_entries import bad_entries
from specarm._corrections.batch import Batch
from specarm._corrections.instrument import Instrument
from specarm._corrections.record import Corrections, Pose, Record
from specarm._corrections.screen import entry_variance, is_clean, were_blank
from specarm._corrections.transients import quantum
from specarm._corrections.waiting import Waiting

_BATCH_BYTES, _LARGE = 32 << 20, 1 << 16


@dataclass(frozen=True)
class Settled:
    """The `statistics` of all frames at their mean position and gain, and the `record` of what was done to them."""

    statistics: Statistics
    record: Record

    @property
    def corrections(self) -> Corrections:
        """The same for users."""
        return self.record.published(self.statistics.grid, self.statistics.mean.dtype.kind == "c")


def posed(statistics: Statistics, pose: Pose, weight: float, instrument: Instrument) -> Statistics:
    """Return the statistics that the frames would have had in this `pose`, with this `weight` on their durations."""
    if pose.is_neutral and weight == 1:
        return statistics
    other, grid, wraps = statistics.in_space(Space(instrument.size)), instrument.grid, instrument.wraps
    mean, steps = other.mean.reshape(grid), np.round(pose.shift).astype(int)
    if pose.shift.any():
        exposure, repeats = (np.broadcast_to(each, instrument.size) for each in other.per_entry())
        exposure = exposure if instrument.mask is None else exposure * ~instrument.mask
        mean = translated(filled(mean, exposure.reshape(grid) > 0), pose.shift, wraps)
        other.scatter = moved(other.scatter.reshape(*grid, -1), [*steps, 0], wraps).ravel()
        if other.exposure is not None or (steps.any() and not wraps):
            other.exposure, other.repeats = (
                moved(each.reshape(grid), steps, wraps).flatten() for each in (exposure, repeats)
            )
    mean = (pose.gain * mean + pose.offset).ravel()
    mean = mean if other.exposure is None else mean * (other.exposure > 0)
    return other.rescaled(mean if instrument.mask is None else mean * ~instrument.mask, pose.gain, weight).in_space(
        statistics.space
    )


def _evened(statistics: Statistics) -> Statistics:
    """Give the entries one exposure, and mask those with far less, unless these are many. Solvers are then quicker."""
    exposure = statistics.exposure
    is_whole = exposure >= policy.WHOLE_ENOUGH[0] * exposure.max()
    if float(((exposure > 0) & ~is_whole).mean()) > policy.WHOLE_ENOUGH[1]:
        return statistics
    other = statistics.without(host(~is_whole))
    other.exposure = is_whole / (1 / exposure[is_whole]).mean()
    return other


class Repeats:
    """Frames are corrected in batches that depend only on their index, so streaming them changes nothing.

    Attributes
    ----------
    statistics : Statistics
        Of the frames that no longer wait, corrected towards a reference near their mean position.
    record : Record
        Of the same frames.
    """

    def __init__(self, instrument: Instrument, space: Space) -> None:
        self.instrument, self.statistics = instrument, Statistics(instrument.grid, space)
        self.record = Record.of_plain(len(instrument.grid))
        self._waiting = Waiting()

    @property
    def count(self) -> int:
        """The number of frames taken in."""
        return self.record.count + len(self._waiting.dt)

    @property
    def time(self) -> float:
        """Their total duration."""
        return sum(self._waiting.dt, self.record.time)

    @property
    def waiting(self) -> Block | None:
        """The frames that are not yet in `statistics`."""
        return self._waiting.block(self.record.count)

    def copy(self) -> "Repeats":
        """Return an independent copy."""
        other = copy.copy(self)
        other.statistics, other._waiting = self.statistics.copy(), self._waiting.copy()
        return other

    def in_space(self, space: Space) -> "Repeats":
        """Return a copy whose arrays lie where the vectors of `space` do."""
        other = copy.copy(self)
        other.statistics, other._waiting = self.statistics.copy().in_space(space), self._waiting.copy(space.xp)
        return other

    @property
    def _corrects(self) -> bool:
        return bool(self.instrument.kinds) and self.instrument.size >= policy.LEAST_ENTRIES

    @property
    def _is_large(self) -> bool:
        """Whether a pass over a frame on the host costs more than the calls around it."""
        return self.instrument.size >= _LARGE and self.statistics.space.plain

    def _batch(self, values: Array) -> int:
        """Return how many frames like these are taken in together."""
        least, most = policy.BATCH
        if not self._corrects:  # narrow frames wait only so that the float64 sums are read and written less often
            return least if self._is_large and values.itemsize <= 4 else 1
        fitting = max(_BATCH_BYTES // (values.itemsize * self.instrument.size), least)
        return min(1 << fitting.bit_length() - 1, most)

    def add(self, block: Block) -> None:
        """Take a block in, in place. If one of several frames is not finite, this raises and must be dropped."""
        batch, count = self._batch(block.values), len(block.dt)
        if count > 1 and not self._corrects and not self._waiting.dt:
            return self._add_plain(block)
        self.statistics.check(block)
        room = batch - self.count % batch
        if count < room:
            return self._hold(block, batch)
        start, stop = room * bool(self._waiting.dt), count - (count - room) % batch
        if start:
            self._hold(block.part(0, start), batch)
            self.flush()
        edges = sorted({start, *range(room, stop + 1, batch)})
        if not (len(edges) > 2 and self._add_if_clean(block.part(start, stop))):
            for begin, end in itertools.pairwise(edges):
                self._fold(block.part(begin, end))
        if stop < count:
            self._hold(block.part(stop, count), batch)
        return None

    def _hold(self, block: Block, batch: int) -> None:
        is_brief = self.count + len(block.dt) <= 2  # a stream of one or two frames needs no room for more
        self._waiting.hold(block, 0 if is_brief else batch)

    def flush(self) -> None:
        """Pass on the frames that wait."""
        if block := self.waiting:
            self._fold(block)
            self._waiting.clear()

    def _passes(self, block: Block, scatter: Array = None) -> bool:
        """Say whether the frames can be taken as they are."""
        if not self._corrects or len(block.dt) + self.statistics.count < 2:
            return True
        if block.hidden is not None and block.hidden.mean() > 1 - policy.OVERLAP:
            return True
        return not self.record.applied & {"shift", "gain", "offset"} and is_clean(
            block, self.statistics, self.instrument, scatter
        )

    def _add_if_clean(self, block: Block) -> bool:
        """Take several batches as they are, if they can be. Return whether they were."""
        past, is_long = self.statistics, len(block.dt) >= 2 * policy.BATCH[1] and self._is_large
        is_real = "c" not in (block.values.dtype.kind, past.mean.dtype.kind)
        if is_long and is_real and block.hidden is None and not self.record.applied:
            summed = past.copy()  # the scatter that they add stands in for a second read of them
            summed.add(block)
            if is_taken := self._passes(block, summed.scatter - past.scatter if past.count else summed.scatter):
                self.statistics = summed
                self._record_plain(block)
        elif is_taken := self._passes(block):
            self._add_plain(block)
        return is_taken

    def _add_plain(self, block: Block) -> None:
        self.statistics.add(block)
        self._record_plain(block)

    def _record_plain(self, block: Block) -> None:
        axes, is_masked = len(self.instrument.grid), block.hidden is not None
        self.record = self.record.then(Record.of_plain(axes, len(block.dt), float(block.dt.sum()), is_masked))

    def _fold(self, block: Block) -> None:
        if self._passes(block):
            return self._add_plain(block)
        if self.statistics.count and not self.record.applied & {"shift", "gain"}:
            latest = Statistics(self.instrument.grid, self.statistics.space)
            latest.add(block.part(max(len(block.dt) - policy.LEAST_TO_COMPARE, 0), len(block.dt)))
            self._drop_if_blank(latest)
        batch = Batch(block, self.statistics, self.record.applied, self.instrument)
        if not (record := batch.record()).applied:
            return self._add_plain(block)
        xp = self.statistics.space.xp
        for each in batch.blocks():
            self.statistics.add(
                replace(
                    each,
                    values=xp.asarray(each.values),
                    hidden=None if each.hidden is None else xp.asarray(each.hidden),
                )
            )
        self.record = self.record.then(record)
        if np.abs(drift := self.record.mean_pose(False).shift).max() > 1:  # or the sums would lose sight of the scene
            self._turn(Pose(np.round(drift)))
        return None

    def _drop_if_blank(self, others: Statistics) -> None:
        """Leave out all frames so far, if they are blank beside the `others`."""
        if "outliers" in self.instrument.kinds and self.statistics.count and were_blank(self.statistics, others):
            left_out = self.record.towards(Pose(np.zeros(len(self.instrument.grid))), 0)
            self.record = replace(left_out, sums=0 * left_out.sums, applied=frozenset({"outliers"}), rejected=None)
            self.statistics = Statistics(self.instrument.grid, self.statistics.space)

    def _turn(self, pose: Pose, weight: float = 1.0) -> None:
        """Make the reference what a frame in this `pose` shows."""
        if not pose.is_neutral or weight != 1:
            self.statistics = posed(self.statistics, pose, weight, self.instrument)
            self.record = self.record.towards(pose.inverse(), weight)

    def flushed(self, only_if_clean: bool = False) -> "Repeats":
        """Return this, or a copy in which no frame waits."""
        block = self.waiting
        if not block or (
            only_if_clean and self.instrument.kinds and (self.count < policy.BATCH[0] or not self._passes(block))
        ):
            return self
        other = copy.copy(self)
        other.statistics, other._waiting = self.statistics.copy(), Waiting()
        other._fold(block)
        return other

    def merged(self, later: "Repeats") -> "Repeats":
        """Return the frames of this followed by those of `later`, which is corrected as a whole towards this."""
        both = self.copy()
        if later.record.count:
            both.flush()
            part = later.copy()
            part._drop_if_blank(both.statistics)
            both._drop_if_blank(part.statistics)
            if both.statistics.count and part.statistics.count:
                part._match(both)
            both.statistics, both.record = both.statistics.merged(part.statistics), both.record.then(part.record)
        if block := later.waiting:
            both.add(replace(block, first=both.count))
        return both

    def _match(self, earlier: "Repeats") -> None:
        """Turn to the reference of the `earlier` frames, and weigh these against them."""
        own, past, instrument = self.statistics, earlier.statistics, self.instrument
        if not self._corrects or min(own.overlap, past.overlap) < policy.OVERLAP:
            return
        hidden = None if own.exposure is None else host(own.exposure == 0)[None]
        block, applied = (
            Block(own.mean[None], np.array([own.time]), 0, hidden),
            self.record.applied | earlier.record.applied,
        )
        fitted = replace(
            instrument, kinds=tuple(kind for kind in instrument.kinds if kind not in ("weight", "outliers"))
        )
        batch, weight = Batch(block, past, applied, fitted), 1.0
        pose = batch.frames[0].pose
        if "weight" in instrument.kinds and min(own.count, past.count) > 1:
            ratio = float(entry_variance(past).mean() * abs(pose.gain) ** 2 / (entry_variance(own).mean() or np.inf))
            dof = (max(each.count - 1, 1) * max(instrument.size / policy.POOLED_REPEATS, 1) for each in (own, past))
            least = max(policy.OUTLIER, float(fdtri(*[min(dof)] * 2, 1 - policy.FALSE_CORRECTION)))
            weight = ratio if ratio and max(ratio, 1 / ratio) > least else 1.0
        self._turn(pose.inverse(), weight)
        self.record = replace(
            self.record, applied=self.record.applied | batch.kinds | ({"weight"} if weight != 1 else set())
        )

    def settled(self) -> Settled:
        """Return all frames for a read-out. Flaws that every frame shares are looked for only now."""
        whole = copy.copy(self.flushed())
        if whole.statistics.count == 0 or not (self.instrument.kinds or whole.record.applied):
            return Settled(whole.statistics, whole.record)
        whole._turn(whole.record.mean_pose(whole.statistics.mean.dtype.kind == "c"))
        statistics, record = whole.statistics, whole.record
        may_reject = "outliers" in self.instrument.kinds and self._corrects
        if may_reject and (bad := whole._bad_entries()) is not None:
            rejected = bad * np.int32(statistics.count) + (0 if record.rejected is None else record.rejected * ~bad)
            statistics, record = (
                statistics.without(bad),
                replace(record, rejected=rejected, applied=record.applied | {"outliers"}),
            )
        return Settled(statistics if record.is_masked or statistics.exposure is None else _evened(statistics), record)

    def _bad_entries(self) -> Array:
        statistics, instrument, grid = self.statistics, self.instrument, self.instrument.grid
        hidden = None if statistics.exposure is None else host(statistics.exposure == 0)
        hidden = hidden if instrument.mask is None else instrument.mask | (False if hidden is None else hidden)
        patch, std, step = (
            statistics.count >= policy.LEAST_TO_COMPARE and statistics.monitor and statistics.monitor.patch(),
            None,
            0.0,
        )
        if patch and statistics.overlap > policy.OVERLAP:
            std = np.sqrt(entry_variance(statistics, fetch=lambda x: x) * (statistics.count / statistics.time)).reshape(
                grid
            )
            step = quantum(patch.ends)
        hidden = None if hidden is None or not hidden.any() else hidden.reshape(grid)
        bad = bad_entries(statistics.mean.reshape(grid), hidden, instrument, std, statistics.count, step)
        return None if bad is None else bad.ravel()
