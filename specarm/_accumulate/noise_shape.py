"""The shape of the noise, from the repeats. A departure from white noise is modelled only when beyond doubt."""

import math

import numpy as np
from scipy.special import chdtri

from specarm import _policy as policy
from specarm._accumulate.patch import Patch
from specarm._backend import Array, scipy_for
from specarm._least_squares import Banded, along_axes


def _band_edges(n: int, first: int) -> Array:
    octaves = [first << k for k in range(n.bit_length()) if first << k < 0.6 * n]
    return np.unique([0, *octaves, *([3 * n // 4] if n >= 6 * first else []), n])


def colour(patch: Patch, repeats: float, evenness: float) -> tuple[Banded | None, float]:
    """Return the noise's spectrum, or None if it is white, and the number of entries that vary together.

    Each of the patch's cosine waves counts as `repeats` real numbers.
    The share `evenness` of the entries carries the noise.
    """
    shape = patch.power.shape  # its waves are pooled into octaves along each axis, of at least six numbers each
    first = math.ceil((6 / (patch.count - 1)) ** (1 / max(sum(k > 1 for k in shape), 1)))
    edges = [_band_edges(n, first) for n in shape]
    pools = [1.0 * ((e[:-1, None] <= np.arange(e[-1])) & (np.arange(e[-1]) < e[1:, None])) for e in edges]
    waves = along_axes(pools, np.ones(shape))
    ratio = (along_axes(pools, patch.power) / (waves * patch.power.mean())).clip(1e-8)
    # White noise in one part of the frame misses some long waves, and doubles others along each axis.
    if evenness < 0.5:
        ratio = np.where((waves * evenness < 16) & (ratio < 1.5 * 2 ** len(shape)), 1.0, ratio)
    surprise = repeats * evenness * waves * (ratio - 1 - np.log(ratio))
    matters = ((surprise > 9) & (np.abs(np.log(ratio)) > math.log(policy.COLOUR_MATTERS))).any()
    if waves.size < 2 or not matters or surprise.sum() < chdtri(waves.size - 1, policy.FALSE_ALARM):
        return None, 1.0
    centres = [np.pi / e[-1] * np.sqrt(e[:-1].clip(0.25) * (e[1:] - 1).clip(0.5)) for e in edges]
    return Banded(centres, np.log(ratio)), float((waves * ratio**2).sum() / waves.sum())


def _box(field: Array, width: int) -> Array:
    return scipy_for(field, "ndimage").uniform_filter(field, width) if width > 1 else field


def _with_signal(variance: Array, dof: Array, level: Array, time: Array, together: float, to_weigh: bool) -> Array:
    """Return ``a + b * level`` fitted to `variance`, if it clearly grows with the level; else None."""
    centred, excess = level - np.average(level, weights=dof), dof * (variance - 1)
    # The trend's variance as the terms show it, or, where a few bright entries are all of it, as even noise would give.
    by_chance = min(np.sum((excess * centred) ** 2), 50 * np.vdot(dof * centred, centred))
    if not np.vdot(excess, centred) > policy.SIGMAS * math.sqrt(together * by_chance):
        return None
    # An entry's own noise must not set its weight, or dark entries would pull the estimate down: where its
    # neighbours agree with it, their level stands in for its own.
    width = 9 if level.ndim == 1 else 3
    seen = (dof > 0).astype(float)
    others = _box(seen, width) * width**level.ndim - seen
    around = (_box(level * seen, width) * width**level.ndim - level * seen) / others.clip(1)
    rise = np.vdot(excess, centred) / np.vdot(dof * centred, centred)
    brighter = 1 + rise * (centred + (around - level).clip(0))  # the variance at the higher of the two levels
    allowed = policy.SIGMAS**2 * np.maximum(brighter, policy.LEAST_VARIANCE) / time
    agree = (others > 0.5) & ((level - around) ** 2 < allowed)
    x, fitted = np.where(agree, around, level), np.ones_like(level)
    for round_ in range(6):
        weight = dof / fitted**2
        x = x - np.average(x, weights=weight)
        slope = max(float(np.vdot(weight * x, variance)) / max(float(np.vdot(weight * x, x)), 1e-300), 0.0)
        # Neighbours without a single count do not show that an entry is quieter than one count among them all.
        least = np.maximum(slope**2 / (time * others.clip(1)), policy.LEAST_VARIANCE)
        line = np.maximum(np.average(variance, weights=weight) + slope * x, least)
        fitted = line if round_ == 5 else np.sqrt(fitted * line)
    if to_weigh and np.average(fitted * time * others, weights=dof * variance) < policy.COUNTS_TO_WEIGH * slope**2:
        return None
    return fitted if slope > 0 and fitted[dof > 0].max() > policy.GROWTH_MATTERS * fitted[dof > 0].min() else None


def _by_place(ratio: Array, dof: Array, together: float) -> Array:
    """Return `ratio` averaged over neighbours and shrunk towards 1, if it clearly varies with place; else None."""
    axes = max(sum(n > 1 for n in ratio.shape), 1)
    short = policy.POOLED_REPEATS / dof.mean()
    width = math.ceil((short * together) ** (1 / axes)) if short > 1 else 1
    places = ratio.size / max(width**axes, together)
    if places < 4:
        return None
    pooled = _box(dof, width)
    log_ratio = np.log((_box(ratio * dof, width) / pooled.clip(1e-9)).clip(policy.LEAST_VARIANCE))
    by_chance = 2 * min(together, width**axes) / (dof.mean() * width**axes)
    seen = float(np.average(log_ratio**2, weights=dof))
    if seen < by_chance * 1.2 * chdtri(places, policy.FALSE_ALARM) / places + policy.PLACE_MATTERS:
        return None
    return np.where(pooled > 1e-6, np.exp(log_ratio * (1 - by_chance / seen)), 1.0)


def unevenness(
    variance: Array, dof: Array, level: Array, time: Array, together: float, to_weigh: bool
) -> tuple[Array, Array]:
    """Return the factors by which each entry's variance grows with the signal, and varies with place; None if not.

    Parameters
    ----------
    variance, dof : ndarray on the frame's grid
        Each entry's sample variance over the pooled one, and the real numbers behind it; 0 where not observed.
    level, time : ndarray
        The mean frame in units of the pooled standard deviation, and the time behind it.
    together : float
        The number of entries that vary together.
    to_weigh : bool
        Whether the growth will weight the frame. That needs many counts, or it biases the estimate.
    """
    growing = _with_signal(variance, dof, level, time, together, to_weigh)
    sparse = np.average(variance == 0, weights=dof) > policy.RARE_COUNTS
    ratio = np.where(variance == 0, 1, variance if growing is None else variance / growing)  # stuck is not quiet
    local = None if sparse else _by_place(ratio, dof, together)
    return growing, local
