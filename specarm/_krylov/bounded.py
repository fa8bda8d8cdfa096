"""The minimum of a quadratic above a bound, by projected conjugate gradients with two metrics (Bertsekas 1982)."""

from collections.abc import Callable

import numpy as np

from specarm._backend import Array, Map, Space
from specarm._krylov.settings import Settings


def bounded_minimum(
    apply: Map,
    rhs: Array,
    precondition: Map,
    diagonal: Array,
    lowest: Array,
    start: Array,
    space: Space,
    settings: Settings,
    rtol: float,
    until: Callable[[int, Array, float, Array], bool] | None = None,
    watched: Map = lambda x: x,
) -> Array:
    """Minimise ``x apply(x) / 2 - x rhs`` for ``x >= lowest``. A step costs two products, and never goes uphill.

    Parameters
    ----------
    apply, precondition : callable
        A positive definite map on real flat vectors, and an approximation of its inverse.
    diagonal : float or ndarray
        The map's diagonal, roughly.
    rtol : float
        It ends once the last sixth of the steps, and at least ten, have moved the `watched` part of x by less than
        this share.
    until : callable, optional
        Ends it sooner, as in `conjugate_gradients`.
    """
    x = np.maximum(start, lowest)
    downhill, count, marked, mark = rhs - apply(x), 0, 0, watched(x)
    direction, last, previous = 0 * x, 0 * x, 0.0
    while True:
        free = (x - lowest) * diagonal > -downhill  # the others would reach the bound by their own gradient
        r = downhill * free
        z = precondition(r) * free
        rz, overlap = space.dots((r, z), (last, z))
        direction = z + max((rz - overlap) / previous if previous else 0, 0) * direction * free
        slope, curvature = space.dots((direction, r), (direction, apply(direction)))
        move = np.where(free, np.maximum(direction * (slope / (curvature or 1)), lowest - x), lowest - x)
        last, previous = r, rz
        if not space.dot(move, downhill) > 0:
            move, previous = np.maximum(downhill / diagonal, lowest - x), 0.0
        image = apply(move)
        slope, curvature = space.dots((move, downhill), (move, image))
        if not (slope > 0 and curvature > 0):
            break
        length, count = min(slope / curvature, 1.0), count + 1
        x = x + length * move
        space.combine(downhill, 1, -length, image)
        if until and until(count, x, length * (2 * slope - length * curvature), downhill):
            break
        if count >= marked + max(10, marked // 5):
            now = watched(x)
            if (error := space.norm(now - mark) / (space.norm(now) or 1)) <= rtol:
                break
            settings.check("the non-negative solve", count, error)
            mark, marked = now, count
    return np.maximum(x, lowest)
