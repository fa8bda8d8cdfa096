"""The statistics of a Dask array of frames, taken where its chunks are. Only statistics move, and never the model."""

from functools import reduce
from typing import Any

import dask

from specarm._accumulate.intake import Intake
from specarm._accumulate.statistics import Statistics
from specarm._backend import Array

_FAN_IN = 4


def _of_chunk(intake: Intake, frames: Array, dt: Array, first: int) -> Statistics:
    statistics = Statistics(intake.grid, intake.space)
    for block in intake.blocks(frames, dt, first):
        statistics.add(block)
    return statistics


def _merged(*parts: Statistics) -> Statistics:
    return reduce(Statistics.merged, parts)


def reduced(intake: Intake, frames: Any, dt: Any, first: int) -> Statistics:
    """Return the statistics of a stack whose frames have the right shape, from the user's scheduler.

    Chunks merge in their order and in a fixed tree, so the result does not depend on which worker had which.
    """
    durations, shared = intake.durations(dt, first, len(frames)), dask.delayed(intake, traverse=False)
    if frames.npartitions > frames.numblocks[0]:  # a chunk holds whole frames, and no more bytes than Dask would choose
        frames = frames.rechunk(("auto", *frames.shape[1:]))
    parts, start = [], 0
    for chunk, count in zip(frames.to_delayed().ravel(), frames.chunks[0], strict=True):
        parts.append(dask.delayed(_of_chunk)(shared, chunk, durations[start : start + count], first + start))
        start += count
    while len(parts) > 1:
        parts = [dask.delayed(_merged)(*parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
    return parts[0].compute()
