"""A map of variances from random draws, smoothed as far as held-out draws bear out, with its remaining error."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from specarm import _policy as policy
from specarm._backend import Array, Space, scipy_for
from specarm._krylov import Settings
from specarm._operators import squared


def _blurred(field: Array, width: int, axis: int | None = None) -> Array:
    """Average over a triangle of this half `width`, along one axis or all."""
    box, size = (
        scipy_for(field, "ndimage").uniform_filter,
        [width if axis in (None, a) else 1 for a in range(field.ndim)],
    )
    return np.maximum(box(box(field, size), size), field.min())


@dataclass(frozen=True)
class Effort:
    """The `share` of an average of variances that one posterior has, and the `seed` of its draws."""

    share: float = 1.0
    seed: int = 0


class Steps:
    """Ends the conjugate gradients of one draw after `most` steps or, unless that number is `fixed`, at their end.

    Each direction of the posterior holds a unit of the energy ``<x, B x>`` on average, however large its variance, so
    the steps have settled once they find no more of it. That may be a stall, so they go on for a while, or until the
    `bound` on the energy that is left, a function of the residual, shows that it is none.
    """

    def __init__(self, most: int, fixed: bool = False) -> None:
        self._most, self._fixed, self._energy, self._since = most, fixed, [0.0], 0
        self.bound: Callable[[Array], float] | None = None
        self.taken, self.cut_short = 0, False

    def __call__(self, steps: int, gain: float, residual: Array) -> bool:
        self._energy.append(self._energy[-1] + gain)
        settled = steps > 2 and self._energy[-1] - self._energy[min(2 * steps // 3, steps - 2)] < policy.DRAW_ENERGY
        self._since = (self._since or steps) * settled
        self.taken, self.cut_short = steps, steps >= self._most and not settled
        if steps >= self._most or self._fixed or not settled:
            return steps >= self._most
        if self.bound is None:
            return steps >= policy.PATIENCE[0] * self._since
        return steps >= max(policy.PATIENCE[1] * self._since, policy.PATIENCE[2]) or self.bound(residual) < 0.1


def shortened(draw: Callable[[Steps], Array], whole: Array, most: int, known: float) -> tuple[int, float]:
    """Return how few steps come near the `whole` draw everywhere, and the factor that restores its mean square."""
    local, steps = _blurred(known + np.abs(whole) ** 2, 7), 2
    local = local.clip(float(local.mean()) or 1)  # a single draw is small by chance in places
    while steps < most / policy.PATIENCE[1]:  # or it would save too little to be worth the risk
        short = draw(Steps(steps, fixed=True))
        error = _blurred(np.abs(short - whole) ** 2, 7) / local
        factor = math.sqrt((known + float(squared(whole).mean())) / (known + float(squared(short).mean()) or 1))
        if np.less([float(error.mean()), float(error.max()), abs(factor - 1)], policy.SHORT_DRAW).all():
            return steps, 1.0 if known else factor
        steps = 3 * steps // 2
    return max(most, 1), 1.0


def sampled_variance(
    draw: Callable[[np.random.Generator], Array],
    space: Space,
    settings: Settings,
    effort: Effort,
    known: float = 0.0,
    is_spent: Callable[[], bool] = lambda: False,
) -> tuple[Array, float]:
    """Return ``known + E |draw|^2`` for each entry, and the rms relative error of its root.

    Draws are added until that error is small enough, or the budget `is_spent`. The two halves of them judge each other:
    the width of smoothing is the one under which one half best predicts the other, so real structure is kept.
    """
    rng, halves, count, sizes = np.random.default_rng(effort.seed), [0.0, 0.0], 0, []
    check = max(effort.share * min(max(8, 8000 / space.size), 32), 4)  # short draws say less each, and cost less
    while True:
        for half in (0, 1):
            halves[half] = halves[half] + (square := squared(draw(rng)))
            sizes.append(known + space.mean(square))
        count += 2
        last = count >= 4 and (count >= policy.MOST_DRAWS * effort.share or is_spent())
        if count >= check or last:
            variance, error = _smoothed(*(known + half * (2 / count) for half in halves))
            error, check = float(space.total(error**2 * variance.size) / space.total(variance.size)) ** 0.5, 1.3 * count
            error = max(error, float(np.std(sizes, ddof=1) / (np.mean(sizes) or 1)) / (2 * count**0.5))  # of the level
            if last or error**2 * effort.share <= policy.BAR_RTOL**2:
                # Smoothing may not move an entry beyond the confidence interval of its own draws.
                low, high = (known + sum(halves) / float(chdtri(count, tail)) for tail in (0.002, 0.998))
                return np.minimum(np.maximum(variance, low), high), error
            settings.report(f"error bars: within {error:.0%} after {count} draws, of {policy.BAR_RTOL:.0%} wanted")
        settings.report(f"error bars: draw {count}")


def _smoothed(first: Array, second: Array) -> tuple[Array, float]:
    """Choose each axis's width for the mean of two independent maps, by an unbiased estimate of the relative risk."""
    mean, noise = (first + second) / 2, (first - second) / 2  # `noise` is distributed as the error of `mean`
    scale = np.maximum(_blurred(mean, 3), mean / 2).clip(1e-300)
    best = mean, noise, float(np.mean((noise / scale) ** 2))
    for axis in sorted(range(mean.ndim), key=lambda axis: -mean.shape[axis]) if best[2] else ():
        start, width, misses = best, 2, 0
        while width < mean.shape[axis] and misses < 2:
            width = 2 * width - 1
            smooth, shrunk = _blurred(start[0], width, axis), _blurred(start[1], width, axis)
            by_chance = np.moveaxis(((shrunk - noise) / scale) ** 2, axis, 0)
            slabs = [float(slab.mean()) for slab in np.array_split(by_chance, min(8, len(by_chance)))]
            # Where few independent patterns make up the draws, that estimate is itself in doubt.
            doubt = 2 * float(np.std(slabs)) / len(slabs) ** 0.5
            bias = float(np.mean(((smooth - mean) / scale) ** 2) - by_chance.mean()) - doubt
            risk = float(np.mean((shrunk / scale) ** 2)) + max(bias, 0)
            best, misses = ((smooth, shrunk, risk), 0) if risk < best[2] else (best, misses + 1)
    return best[0], 0.5 * best[2] ** 0.5
