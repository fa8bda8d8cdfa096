"""A map of variances from random draws, smoothed as far as held-out draws bear out, with its remaining error."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from specarm import _policy as policy
from specarm._backend import Array, Space, host, xp_of
from specarm._krylov import Settings
from specarm._operators import Cosine, squared
from specarm._solvers.draws import blurred

_TINY = 1e-30
"""Maps are kept in single precision, in units of the first draw's mean square, and never below this."""


def sampled_variance(
    draws: Iterable[Array],
    space: Space,
    settings: Settings,
    known: float = 0.0,
    is_spent: Callable[[int], bool] = lambda count: False,
) -> tuple[Array, float]:
    """Return ``known + E |draw|^2`` for each entry, and the rms relative error of its root.

    Draws are added until that error is small enough, or the budget `is_spent` after so many. The even and the odd ones
    are summed apart, so that they can judge each other. A map that is left rough is raised by about its error.
    """
    halves, waves, sizes = [0.0, 0.0], [0.0, 0.0], list[float]()
    check = 2 if known and space.size > policy.TWO_DRAWS_FROM else 8 if space.size > 4000 else 32
    for count, draw in enumerate(draws, 1):
        sizes.append(known + space.mean(power := squared(draw)))
        unit, basis = sizes[0] or 1, Cosine(draw.shape, xp_of(draw))
        halves[count % 2] += (power / unit).astype(np.float32)
        del power
        if not known:
            waves[count % 2] += (squared(basis.forward(draw.ravel())) / unit).astype(np.float32)
        last = count % 2 == 0 and count >= 4 and (count >= policy.MOST_DRAWS or is_spent(count))
        if count == check or last:
            maps = [known / unit + _TINY + half * (2 / count) for half in halves]
            best = _smoothed(maps, [1.0, 1.0])
            if not known:  # if the cosine waves are nearly independent, their variances give the map's shape
                shapes = [basis.diagonal(each).reshape(draw.shape).astype(np.float32) + _TINY for each in waves]
                best = min(best, _smoothed(maps, shapes), key=lambda smoothed: smoothed.loss)
            variance, error = _mean_and_error(maps, best)
            error = float(space.total(error**2 * variance.size) / space.total(variance.size)) ** 0.5
            error = max(error, float(np.std(sizes, ddof=1) / (np.mean(sizes) or 1)) / (2 * count**0.5))  # of the level
            if last or error <= policy.BAR_RTOL:
                break
            settings.report(f"error bars: within {error:.0%} after {count} draws, of {policy.BAR_RTOL:.0%} wanted")
            check += min(check, 32)
            del maps, best, variance
        settings.report(f"error bars: draw {count}")
    # Smoothing may not move an entry beyond the confidence interval of its own draws.
    tail = min(max(4 / space.size, 1e-5), 0.002)
    low, high = (known / unit + sum(halves) / float(chdtri(count, chance)) for chance in (tail, 1 - tail))
    excess = math.sqrt(max(error**2 - (2 * policy.BAR_RTOL) ** 2, 0))
    variance = np.minimum(np.maximum(variance, low), high).astype(float) * (unit * (1 + excess) ** 2)
    return variance, math.hypot(error, excess)


class _Smoothed(NamedTuple):
    """Two independent maps, their `loss` as forecasts, and the relative variance of their mean."""

    maps: list[Array]
    loss: float
    scatter: float


def _scored(raw: list[Array], maps: list[Array], weights: Array = None) -> _Smoothed:
    """Score each map by the likelihood of the other's draws, less the part of that loss which averaging removes.

    `weights` of mean 1 say how much each entry counts.
    """
    middle = (maps[0] + maps[1]) / 2
    scatter, loss = ((maps[0] - middle) / middle) ** 2, 0.0
    for forecast, seen in zip(maps, raw[::-1], strict=True):
        forecast = np.maximum(forecast, middle / 4)
        loss += seen / forecast + np.log(forecast)
    means = [np.mean(each if weights is None else each * weights, dtype=float) for each in (scatter, loss)]
    scatter, loss = host(np.stack(means)).tolist()
    return _Smoothed(maps, (loss - scatter) / 2, scatter)


class _Lines:
    """Lines along one axis that stand for a large map. They lie closer near its edges, where most is happening."""

    def __init__(self, dims: tuple[int, ...], axis: int, xp: Any) -> None:
        others = [other for other, n in enumerate(dims) if other != axis and n > 1]
        wanted = max(policy.JUDGED_ENTRIES / dims[axis], policy.JUDGED_LINES) ** (1 / (len(others) or 1))
        self._picks, self.weights = {}, None
        for other in (other for other in others if dims[other] > 2 * wanted):
            places = (1 - np.cos(np.linspace(0, np.pi, round(wanted)))) / 2
            picks = np.unique(np.round(places * (dims[other] - 1)).astype(int))
            shares = np.diff(np.r_[-0.5, (picks[1:] + picks[:-1]) / 2, dims[other] - 0.5]).astype(np.float32)
            shares = xp.asarray((shares / shares.mean()).reshape(-1, *[1] * (len(dims) - 1 - other)))
            self._picks[other], self.weights = xp.asarray(picks), shares * (1 if self.weights is None else self.weights)

    def of(self, maps: list[Array]) -> list[Array]:
        """Return these lines of each map. A number stays as it is."""
        for axis, picks in self._picks.items():
            maps = [each.take(picks, axis=axis) if np.ndim(each) else each for each in maps]
        return maps


def _smoothed(raw: list[Array], shapes: list[Array]) -> _Smoothed:
    """Smooth two maps over their `shapes`, along each axis as widely as they then predict each other best."""

    def shaped(maps: list[Array], shapes: list[Array], width: int) -> list[Array]:
        maps = [blurred(each, width, axis) for each in maps] if width > 1 else maps
        return [shape * each if np.ndim(shape) else each for each, shape in zip(maps, shapes, strict=True)]

    best, dims = _scored(raw, raw), raw[0].shape
    widths, flat = (
        [1] * len(dims),
        [each / shape if np.ndim(shape) else each for each, shape in zip(raw, shapes, strict=True)],
    )
    axes = sorted(range(len(dims)), key=lambda axis: -dims[axis]) if best.scatter else []
    # An axis that is smoothed before the others sees more scatter than will be left, so it is judged again after them.
    for axis in itertools.chain(axes, (axis for axis in axes[:-1] if widths[axis] > 1)):
        start, width, misses, least = flat, 1, 0, None
        for other in (other for other in axes if other != axis and widths[other] > 1):
            start = [blurred(each, widths[other], other) for each in start]
        lines = _Lines(dims, axis, xp_of(raw[0]))
        seen, rough, own_shapes = lines.of(raw), lines.of(start), lines.of(shapes)
        while misses < 2:
            trial, misses = _scored(seen, shaped(rough, own_shapes, width), lines.weights), misses + 1
            if least is None or trial.loss < least.loss:
                least, chosen, misses = trial, width, 0
            if width >= dims[axis]:
                break
            width = max(2 * width - 1, 3)
        assert least
        if (least := least if lines.weights is None else _scored(raw, shaped(start, shapes, chosen))).loss < best.loss:
            best, widths[axis] = least, chosen
    return best


def _mean_and_error(raw: list[Array], smoothed: _Smoothed) -> tuple[Array, float]:
    """Return the mean map and the relative error of its root. What both halves lost alike in smoothing is bias."""
    mean = sum(smoothed.maps) / 2
    scale = np.maximum(mean, sum(raw) / 4)
    first, second = ((rough - smooth) / scale for rough, smooth in zip(raw, smoothed.maps, strict=True))
    return mean, math.sqrt(smoothed.scatter + max(float(np.mean(first * second, dtype=float)), 0)) / 2
