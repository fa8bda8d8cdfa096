"""A glance at a block of frames, which costs one read of it, to let clean ones pass untouched."""

import math
from functools import partial

import numpy as np
from scipy.special import ndtri

from specarm import _policy as policy
from specarm._accumulate import Block, Statistics, patch_of
from specarm._backend import Array, Map, host, kernels, xp_of
from specarm._corrections.instrument import Instrument
from specarm._corrections.regression import View, needed, real_rows
from specarm._corrections.transients import margin
from specarm._corrections.weights import blank, noise_ratios, outlying

_SUSPECTS = 128


def window_at(activity: Array, grid: tuple[int, ...]) -> tuple[slice, ...]:
    """Return a small part of the frame round the run of `kernels.RUN` entries whose `activity` is greatest."""
    centre = np.unravel_index(min(int(activity.argmax()) * kernels.RUN + kernels.RUN // 2, math.prod(grid) - 1), grid)
    sides = [part.stop - part.start for part in patch_of(grid)]
    starts = [int(np.clip(at - side // 2, 0, n - side)) for at, side, n in zip(centre, sides, grid, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def entry_variance(past: Statistics, entries: Array = ..., fetch: Map = host) -> Array:
    """Return the variance at ``dt = 1`` that earlier frames show at some flat `entries`, summed over complex parts."""
    scatter = past.scatter.reshape(past.mean.size, -1)[entries]
    scatter = scatter[:, 0] if scatter.shape[1] == 1 else scatter.sum(axis=1)
    return fetch(scatter / (max(past.count - 1, 1) if past.repeats is None else (past.repeats[entries] - 1).clip(1)))


def were_blank(past: Statistics, others: Statistics) -> bool:
    """Say whether the `past` frames show nothing but noise, where the `others` show a scene far above it."""
    if past.exposure is not None or others.count < policy.LEAST_TO_COMPARE:
        return False
    entries = slice(None, None, past.mean.size >> 15 | 1)
    (before, noise), (scene, own) = (
        (np.var(host(each.mean[entries])), entry_variance(each, entries).mean() * each.count / each.time)
        for each in (past, others)
    )
    return bool(before <= policy.OUTLIER * noise / past.count and scene > max(policy.OTHER_SCENE * noise, 2 * own))


def _mean_range(count: int) -> float:
    """Return the expected range of so many standard normal numbers (Blom 1958)."""
    return 2 * float(ndtri((max(count, 2) - 0.375) / (max(count, 2) + 0.25)))


def _ranges(rows: Array, entries: Array) -> Array:
    """Return the range over the `rows` (k, m) at some `entries`."""
    picked = rows.take(xp_of(rows).asarray(entries), axis=1)
    return host(picked.max(axis=0).astype(float) - picked.min(axis=0))


def _spans(rows: Array, dt: Array, scatter: Array) -> tuple[Map, Array, Array]:
    """Return what gives the range of `rows` at some entries, and their `kernels.spans`.

    Given their `scatter`, they are not read, and the ranges are those of Gaussian frames.
    """
    if scatter is None:
        return partial(_ranges, rows), *kernels.spans(rows)
    span = np.abs(scatter)
    np.sqrt(span, out=span)
    span *= _mean_range(len(dt)) / math.sqrt(dt.sum())
    starts = np.arange(0, span.size, kernels.RUN)
    usual = np.add.reduceat(span, starts) / np.diff(starts, append=span.size)
    return span.take, np.maximum.reduceat(span, starts), usual


def _has_spikes(values: Array, dt: Array, span: Map, widest: Array, usual: Array, past: Statistics) -> bool:
    """Say whether one frame stands out at any of the entries whose `span` over the frames is widest."""
    parts, xp = values.shape[1] // past.mean.size, xp_of(values)
    count = min(_SUSPECTS, len(usual))
    runs = np.unique([np.argpartition(-score, count - 1)[:count] for score in (widest, widest / (usual + 1e-300))])
    near = (runs[:, None] * kernels.RUN + np.arange(kernels.RUN)).clip(max=values.shape[1] - 1)
    entries = near[np.arange(len(runs)), (spans := span(near)).argmax(axis=1)]
    columns, k = host(values[:, xp.asarray(entries)]).astype(float), len(values)
    step = float(spans[spans > 0].min(initial=np.inf)) / k
    rows = 3 * (max(parts * past.grid[-1] // kernels.RUN, 1) if len(past.grid) > 1 else 1)  # a streak fills its run
    beside = np.maximum(*(usual[(runs + side) % len(usual)] for side in (-rows, rows)))
    std = np.minimum(usual[runs], beside) / _mean_range(k)
    if past.count >= policy.BATCH[0]:
        centre = host(kernels.floats(past.mean)[xp.asarray(entries)])
        std = np.maximum(std, np.sqrt(entry_variance(past, xp.asarray(entries // parts)) / (parts * dt.min())))
    else:
        centre = np.median(columns, axis=0)
    strays = np.abs(columns - centre)
    worst = strays.max(axis=0)
    std = np.maximum(std, 1.25 * (strays.sum(axis=0) - worst) / max(k - 1.5, 1))
    return bool(
        (worst > -ndtri(100 * policy.FALSE_CORRECTION / values.size) * margin(k + past.count - 2) * std + step).any()
    )


def is_clean(block: Block, past: Statistics, instrument: Instrument, scatter: Array = None) -> bool:
    """Say whether these frames are plain repeats of each other and of the `past` ones. A false "no" only costs time.

    The `scatter` that they add to the past ones saves reading them. It hides spikes that barely move their mean.
    """
    values, dt, kinds, grid = block.values, block.dt, instrument.kinds, instrument.grid
    if block.hidden is not None or (past.count and values.dtype.kind == "c") != (past.mean.dtype.kind == "c"):
        return False
    is_few = past.count > 0 and len(values) < policy.BATCH[0] // 2
    rows = kernels.floats(np.vstack([values, past.mean]) if is_few else values)
    span, widest, usual = _spans(rows, dt, scatter)
    can_compare = len(values) + past.count >= policy.LEAST_TO_COMPARE
    if "outliers" in kinds and can_compare and _has_spikes(rows[: len(values)], dt, span, widest, usual, past):
        return False
    parts = rows.shape[1] // instrument.size
    window = window_at(usual[::parts], grid)
    entries = np.ravel_multi_index(np.ix_(*(np.arange(part.start, part.stop) for part in window)), grid)
    frames, at = host(values.reshape(-1, *grid)[:, *window]), xp_of(values).asarray(entries)
    if "outliers" in kinds and 0 < blank(frames.reshape(len(dt), -1)).sum() < len(dt) + past.count:
        return False
    used = None if instrument.mask is None else ~instrument.mask[entries]
    reference = host(past.mean[at]) if past.count else np.tensordot(dt / dt.sum(), frames, 1)
    unit = float(usual.max() + np.abs(frames[0] - reference).max()) or 1.0  # single precision has a narrow range
    residuals, reference = (
        np.multiply(
            frames - reference,
            1 / unit,
            np.empty(frames.shape, np.complex64 if parts == 2 else np.float32),
            casting="same_kind",
        ),
        reference / unit,
    )
    if needed(
        [View(residuals, reference, used, instrument.within(window), past.count or len(dt))],
        frozenset(),
        past.count > 0,
    ):
        return False
    rows = real_rows(residuals)
    spread, fine = np.var(some := rows[-4:]), np.var(np.diff(some, axis=1))
    if "shift" in kinds and spread > max(fine, 0.1 * np.var(reference)):  # too far apart for a linear fit to show it
        return False
    if not can_compare:
        return True
    typical = (
        np.repeat(entry_variance(past, at.ravel()) / (parts * unit**2), parts)
        if past.count >= policy.BATCH[0]
        else None
    )
    ratios = noise_ratios(rows, dt, dt / dt.sum() * (not past.count), typical)
    return not (("weight" in kinds and (ratios != 1).any()) or ("outliers" in kinds and outlying(rows, dt).any()))
