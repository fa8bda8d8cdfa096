"""Whether the frames are independent repeats of one thing: correlation in time, drift, and outlying frames."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from specarm import _policy as policy
from specarm._accumulate.patch import Patch

Loudest = tuple[tuple[float, int], ...]
"""Squared departures of frames from the mean before them, each with the frame's index."""


@dataclass(frozen=True)
class FrameChecks:
    """What the order of the frames shows.

    Attributes
    ----------
    correlation : float or None
        The correlation of the noise from one frame to the next.
    drift : float or None
        The size of a linear trend over the frames, in units of what independent noise would give.
    inflation : float
        How much larger the mean frame's variance is than that of independent frames; 1 unless that is certain.
    outliers : tuple of int
        Frames that are far noisier than the others.
    """

    correlation: float | None = None
    drift: float | None = None
    inflation: float = 1.0
    outliers: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()


def independent_entries(patch: Patch) -> float:
    """Return how many independent numbers the noise on the patch amounts to, erring on the low side."""
    power = patch.power / patch.power.max()
    return float(power.sum() ** 2 / (power**2).sum())


def _echo(found: list[tuple[float, int]], index: int) -> float:
    """Return twice the energy that a frame owes to the outliers before it, which shifted the mean."""
    return 2 * sum(e * (i + 1) / (max(i, 1) * index * (index + 1)) for e, i in found)


def _first_is_odd(run: Patch, whole: Patch, share: float) -> bool:
    """Say whether the second frame of `run`, with this `share` of all scatter, only looked odd beside the first."""
    return bool(np.sum(np.abs(run.ends[0] - whole.mean) ** 2 * run.end_dt[0]) > 0.5 * share * whole.power.sum())


def without_echoes(loudest: Loudest, typical: float, run: Patch, whole: Patch, total: float) -> Loudest:
    """Correct the departures of a `run` of frames for its own young mean, before it joins a longer stream."""
    found: list[tuple[float, int]] = []
    corrected = []
    for energy, index in sorted(loudest, key=lambda pair: pair[1]):
        energy = max(energy - _echo(found, index), min(energy, typical)) if index else energy
        odd = energy > policy.OUTLIER * typical
        found += [(energy, index)] * odd
        corrected.append((energy, 0 if odd and index == 1 and _first_is_odd(run, whole, energy / total) else index))
    return tuple(corrected)


def _outliers(patch: Patch, loudest: Loudest, total: float, entries: float) -> tuple[int, ...]:
    energies, others = [energy for energy, _ in loudest if energy > 0], patch.count - 1 - len(loudest)
    if len(energies) < 4:
        return ()
    typical, top = float(np.median(energies)), max(loudest)
    if others >= len(loudest):
        typical = (total - sum(energies)) / others
    elif top[0] > policy.OUTLIER * typical:  # its echoes may be most of the list
        typical = float(np.median([abs(e - (_echo([top], i) / 2 if i > top[1] else 0)) for e, i in loudest if e > 0]))
    chance = policy.FALSE_ALARM / patch.count
    limit = typical * max(policy.OUTLIER, float(fdtri(entries, entries * (patch.count - 1) / 2, 1 - chance)))
    found: list[tuple[float, int]] = []
    for energy, index in sorted(loudest, key=lambda pair: pair[1]):
        if energy - _echo(found, index) > limit:
            found.append((energy, index))
    indices = [index for _, index in found]
    if indices[:1] == [1] and _first_is_odd(patch, patch, found[0][0] / total):
        indices[0] = 0
    return tuple(indices)


def _inflation(correlation: float, entries: float, n: float) -> float:
    """Return how many of n frames count as one if their noise is autoregressive; 1 unless it surely is."""
    certain = correlation > max(policy.SIGMAS / math.sqrt(entries * n), policy.CORRELATION_MATTERS)
    return min((1 + correlation) / max(1 - correlation, 1 / n), n) if certain else 1.0


def check_frames(patch: Patch | None, loudest: Loudest, total: float, evenness: float, overlap: float) -> FrameChecks:
    """Judge the frames by their `patch`, their `loudest` departures and their `total` scatter.

    `evenness` is the share of the entries that carry the noise, and `overlap` the share of frames that observe one.
    """
    if patch is None or patch.count * overlap < 3 or not patch.power.any():
        return FrameChecks()
    entries = max(independent_entries(patch) * evenness, 1.0)
    scatter, n = float(patch.power.sum()), patch.count * overlap
    outliers, warnings = _outliers(patch, loudest, total / overlap, entries * overlap), []
    jumps = patch.jumps
    for end, dt, index in zip(patch.ends, patch.end_dt, (0, patch.count - 1), strict=True):
        if index in outliers:  # it has one neighbour where the others have two, which would pass for correlation
            jumps += 0.5 * float(np.sum(dt * np.abs(end - patch.mean) ** 2))
    linear = float(np.sum(np.abs(patch.trend) ** 2 / np.maximum(patch.spread, 1e-300)))
    rest = max(scatter - linear, 1e-15 * scatter * (n - 2))
    correlation, drift = 1 - jumps / scatter, linear * (n - 2) / rest
    inflation, about_trend = (_inflation(each, entries, n) for each in (correlation, 1 - jumps / rest + 3 / n))
    about_trend = min(inflation, about_trend)
    by_chance = about_trend * float(fdtri(entries, entries * (n - 2) / about_trend, 1 - policy.FALSE_ALARM))
    if drift > policy.DRIFT_MATTERS * by_chance or inflation > n / 3 > 3:
        warnings.append(
            f"The frames drift: their trend is {math.sqrt(drift):.3g} times what noise would give, so the estimate is "
            "of their average. Correct the drift, or solve shorter runs of frames."
        )
    if inflation > 1:
        warnings.append(
            f"The noise is correlated from frame to frame ({correlation:.2f}), so the {patch.count} frames count as "
            f"about {n / inflation:.3g} independent ones."
        )
    if independent_entries(patch) < min(policy.FEW_PATTERNS / (n - 1), patch.power.size / 8):
        warnings.append(
            "The frames differ by a few smooth patterns, as when the instrument or the sample changes between them. "
            f"{patch.count} frames say little about such noise, so the error bars are themselves uncertain."
        )
    if outliers:
        listed = ", ".join(map(str, outliers))
        subject = f"Frames {listed} stand" if len(outliers) > 1 else f"Frame {listed} stands"
        warnings.append(f"{subject} far out from the rest (counting from 0); consider leaving such frames out.")
    return FrameChecks(correlation, drift, inflation, outliers, tuple(warnings))
