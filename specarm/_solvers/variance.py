"""A map of variances from random draws, smoothed as far as held-out draws bear out, with its remaining error."""

from collections.abc import Callable

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Space, scipy_for
from specarm._krylov import Settings


def _blurred(field: Array, width: int) -> Array:
    box = scipy_for(field, "ndimage").uniform_filter
    return field if width == 1 else np.maximum(box(box(field, width), width), field.min())


def sampled_variance(
    draw: Callable[[np.random.Generator], Array], space: Space, settings: Settings, known: float = 0.0
) -> tuple[Array, float]:
    """Return ``known + E |draw|^2`` for each entry, and the rms relative error of its root.

    Draws are added until that error is small enough. The two halves of them judge each other: the width of
    smoothing is the one under which one half best predicts the other, so real structure is not smoothed away.
    """
    rng, halves, count = np.random.default_rng(0), [0.0, 0.0], 0
    while True:
        for _ in range(8):
            halves[count % 2] = halves[count % 2] + np.abs(draw(rng)) ** 2
            count += 1
            settings.report(f"error bars: sample {count}")
        variance, error = _smoothed(*(known + half * (2 / count) for half in halves))
        error = float(space.total(error**2 * variance.size) / space.total(variance.size)) ** 0.5
        if error <= policy.BAR_RTOL or count >= policy.MOST_DRAWS:
            return variance, error


def _smoothed(first: Array, second: Array) -> tuple[Array, float]:
    """Choose the width for the mean of two independent maps, by Stein's unbiased estimate of the relative risk."""
    mean, noise = (first + second) / 2, (first - second) / 2  # `noise` is distributed as the error of `mean`
    scale = np.maximum(_blurred(mean, 3), mean / 2).clip(1e-300)
    raw = float(np.mean((noise / scale) ** 2))
    best, least, width = mean, raw, 2
    while width < max(mean.shape) and raw > 0:
        width = 2 * width - 1
        smooth, shrunk = _blurred(mean, width), _blurred(noise, width)
        left = float(np.mean((shrunk / scale) ** 2))
        bias = float(np.mean(((smooth - mean) / scale) ** 2) - np.mean(((shrunk - noise) / scale) ** 2))
        risk = left + max(bias, 0)
        if risk > least:
            break
        best, least = smooth, risk
    return best, 0.5 * least**0.5
