"""The error of frames that are rounded more coarsely than their noise. It is the same in every repeat."""

import math

import numpy as np

from specarm import _policy as policy
from specarm._accumulate.patch import Patch
from specarm._backend import Array

_HARMONICS = np.arange(1, 201)


def rounding_step(patch: Patch, variance: Array) -> float:
    """Return the step between the values that the frames take, or 0. `variance` is each entry's, on the patch."""
    varies, (first, last) = variance > 0, patch.ends
    if not varies.any():
        return 0.0
    least = patch.ends[patch.ends > 0].min(initial=np.inf)
    if patch.ends.min() >= 0 and variance.mean() > 0.5 * patch.mean.mean() * least:
        return 0.0  # counts that start from 0 are exact
    # An entry that took two values has its mean a whole number of frames away from either, and its variance tells
    # how far apart they lie. Otherwise the first and last frames show the step, if they are often the same.
    shift = np.maximum(np.abs(patch.mean - first), 1e-9 * np.sqrt(variance))[varies]
    jumps = np.abs(last - first)[varies]
    apart = variance[varies] / shift + shift
    others = patch.count * shift / apart
    steps = apart[(np.abs(others - others.round()) < 1e-6) & (others > 0.5) & (patch.count > 7)]
    steps = steps[: len(steps) * (len(steps) > 0.1 * len(apart))]
    if np.mean(jumps == 0) > 0.25 or (patch.count == 2 and varies.mean() < 0.75):
        steps = np.append(steps, jumps[jumps > 0] if np.count_nonzero(jumps) > 2 else [])
    if steps.size and np.mean(np.abs(steps / np.median(steps) - 1) < 1e-2) > 0.5:
        return float(np.median(steps))
    return 1.0 if (patch.ends == patch.ends.round()).all() else 0.0


def rounding_variance(step: float, variance: float) -> float:
    """Return the squared bias of a mean of rounded values, averaged over the signal (Gray and Stockham 1993).

    `variance` is that of the rounded values. Gaussian noise before the rounding damps each harmonic of the sawtooth.
    """
    if not 0 < variance < policy.DITHERED * step**2:
        return 0.0
    dither = np.geomspace(1e-6, policy.DITHERED, 200)
    bias = np.exp(-4 * math.pi**2 * np.outer(dither, _HARMONICS**2)) @ (0.5 / (math.pi * _HARMONICS) ** 2)
    return step**2 * float(np.interp(variance / step**2, dither + 1 / 12 - bias, bias))


def coherence(mean: Array, step: float) -> float:
    """Return the correlation of neighbours' rounding errors: 1 where the `mean` patch is flat, and 0 if it is steep."""
    slopes = [np.diff(mean, axis=axis) for axis, n in enumerate(mean.shape) if n > 1]
    return max([0.0, *(float(np.mean(np.cos(2 * math.pi * slope / step))) for slope in slopes)])
