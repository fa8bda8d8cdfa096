"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952), stopped on the error and not just the residual."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from specarm._backend import Array, Map, Space
from specarm._errors import ConvergenceError
from specarm._krylov.basis import KrylovBasis
from specarm._krylov.settings import Settings

Sound = Callable[[Array, Array, float, int], bool]
REORTHOGONALISE_BELOW = 2000
_BREAKDOWN = (
    "conjugate gradients broke down: the system is not positive definite. Check that the operator returns finite "
    "values and has the right adjoint, and that the prior's precision is positive semi-definite."
)


def conjugate_gradients(
    apply: Map,
    rhs: Array,
    precondition: Map | None,
    space: Space,
    settings: Settings,
    rtol: float,
    start: Array = None,
    enough: int | None = None,
    sound: Sound | None = None,
    scale: float | None = None,
    sharp: bool = False,
    until: Callable[[int, Array, float, Array], bool] | None = None,
    reference: float | None = None,
    floor: float = 0.0,
) -> Array:
    """Solve ``apply(x) = rhs`` for a positive definite map, to an error of about ``rtol * scale``.

    A small residual says little when the system is ill-conditioned, so the error is estimated by how far the last
    fifth of the steps moved. Memory is five vectors. Short vectors are also kept and reorthogonalised, which ends the
    iteration within their length. Vectors keep the precision of `rhs`, and sums are in double. A GPU is waited for only
    every few steps. It keeps their iterates and judges them in turn, so the result is the host's.

    Parameters
    ----------
    apply, precondition : callable
        The map and an approximation of its inverse. Both return new arrays.
    rhs, start : ndarray
        The right-hand side, and a guess, used if of its shape and type. That moves the result within `rtol`.
    scale : float, optional
        The size against which the error is measured; by default the norm of x.
    sharp : bool
        Whether the preconditioner is so close that the last step alone measures the error.
    enough : int, optional
        Return after this many steps, converged or not.
    sound : callable, optional
        A further test that must pass, of x, the residual r, ``<r, precondition(r)>`` and the number of steps. Steps can
        stall before they find a direction that `apply` hardly sees, and only an error bound tells that from the end.
    until : callable, optional
        Replaces all these tests. It gets the number of steps, x, by how much the last step cut ``<e, apply(e)>`` for
        the error e, and the residual. If it has a method ``ahead(steps)``, a GPU takes up to that many more before it
        is called for each.
    reference : float, optional
        ``<rhs, precondition(rhs)>`` of the system to whose solution this one gives a correction.
    floor : float
        End once ``<e, apply(e)>`` is below this. It is taken for ``<r, precondition(r)>`` times the condition number
        that the count of steps suggests.
    """
    x, r = rhs * 0, rhs.copy()
    z = precondition(r) if precondition else r
    rz = space.dot(r, z)
    if rz == 0:
        return x
    reference = reference or rz
    if start is not None and (start.shape, start.dtype) == (rhs.shape, rhs.dtype):
        image = apply(start)
        best = space.dot(start, r) / (space.dot(start, image) or 1)  # so that a guess is never worse than none
        x = best * start
        space.combine(r, 1, -best, image)
        z = precondition(r) if precondition else r
        rz = space.dot(r, z)
    kept = (KrylovBasis(space), KrylovBasis(space)) if space.size < REORTHOGONALISE_BELOW else None
    direction, steps, moved, errors, least = z.copy(), 0, [0.0], [1.0], max(1e-31 * reference, floor)
    while rz > least:
        if kept:
            kept[0].append(r / math.sqrt(rz))
            kept[1].append(z / math.sqrt(rz))
        ahead, states, pending, latest = 1, [], list[Any](), rz
        if space.unwatched > 1 and not kept:
            aim = max(rtol, errors[-1] * math.sqrt(least / rz))
            wanted = getattr(until, "ahead", lambda _: 1)(steps) if until else _steps_left(errors, aim)
            ahead = max(min(space.unwatched, wanted, min(settings.maxiter, enough or settings.maxiter) - steps), 1)
        for left in reversed(range(ahead)):
            image = apply(direction)
            curvature = space.pending_dot(direction, image)
            x, r = space.descend(x, r, direction, image, latest, curvature)
            del image
            if kept:
                r -= kept[0].combine(kept[1].coefficients(r))
            z = precondition(r) if precondition else r
            pairs = [(r, z), (direction, direction), *([] if scale else [(x, x)])]
            states.append((x, r))
            if left:
                pending += *(sums := [space.pending_dot(*pair) for pair in pairs]), curvature
                space.turn(direction, z, sums[0], latest)
                latest = sums[0]
        numbers = space.dots(*pairs, pending=(curvature, *pending))  # the only wait for all these steps
        rows = np.roll(np.reshape(numbers, (ahead, -1)), -1, 0).tolist() if pending else [numbers]
        for (x, r), row in zip(states, rows, strict=True):
            previous, (rz, squared_step, *squared_x, curvature) = rz, row
            if not 0 < curvature < math.inf:
                raise ConvergenceError(_BREAKDOWN)
            moved.append(moved[-1] + previous / curvature * math.sqrt(squared_step))
            steps, size = steps + 1, scale or math.sqrt(squared_x[0])
            if sharp:
                errors.append((moved[-1] - moved[-2]) * math.sqrt(min(max(rz / previous, 0), 1)) / size)
            else:
                window = (moved[-1] - moved[max(steps - max(2, steps // 5), 0)]) / size
                errors.append(max(window, math.sqrt(max(rz, 0) / reference)))
            if until:
                done = until(steps, x, previous**2 / curvature, r)
            else:
                done = errors[-1] <= rtol or (enough is not None and steps >= enough and not kept)
                done = done and (sound is None or sound(x, r, rz, steps))
            least = max(1e-31 * reference, floor / max(steps / 5, 1) ** 2)
            if done or rz <= least or (kept and steps == space.size):
                return x
            settings.check("conjugate gradients", steps, errors[-1])
        space.turn(direction, z, rz, previous)
    return x


def _steps_left(errors: list[float], rtol: float) -> int:
    """Return how many more steps are needed even if the error falls twice as fast as it has lately."""
    span = min(len(errors) - 2, 4)
    if span < 1 or not 0 < rtol < errors[-1]:
        return 1
    return int(math.log(errors[-1] / rtol) * span / (2 * math.log(max(errors[-1 - span] / errors[-1], 1.01))))
