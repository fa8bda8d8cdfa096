"""How error bars fall with further measuring time."""

import math
from collections.abc import Callable

from specarm._errors import ConvergenceError


class Time(float):
    """A total measuring time, in the units of `dt`. If it is inf, `reason` says what sets the floor."""

    reason = ""


def never(reason: str) -> Time:
    """Return an infinite time with its reason."""
    time = Time(math.inf)
    time.reason = reason
    return time


def time_to(std_at: Callable[[float], float], now: float, target: float, reach: float, floor_cause: str) -> Time:
    """Return the time at which the falling function ``std_at(time / now)`` meets `target`.

    Times from ``now / reach`` to ``now * reach`` are searched. An error bar falls no faster than ``time^(-1/2)``, so
    each step can go at least that far without overshooting.
    """
    factor, std = 1.0, std_at(1.0)
    if std == target:
        return Time(now)
    later = std > target
    while (std > target) == later:
        previous = factor, std
        if not 1 / reach < factor < reach:
            if not later:
                return Time(0.0)
            return never(f"the error bar is still {std:.3g} after {reach:.0e} times as long: {floor_cause}")
        leap = max((std / target) ** 2, 3 * factor**0.5) if later else min((std / target) ** 2, factor**0.5 / 3)
        factor = min(max(factor * leap, 1 / reach), reach)
        try:
            std = std_at(factor)
        except ConvergenceError:
            return never(f"the error bar is still {previous[1]:.3g} where the solves stop converging: {floor_cause}")
    from scipy.optimize import brentq

    known = {math.log(previous[0]): previous[1], math.log(factor): std}
    root = brentq(
        lambda x: math.log((known.get(x) or std_at(math.exp(x)) or 1e-300) / target),
        *known,
        xtol=100 / reach + 1e-7 if reach > 1e6 else 0.02,
    )
    return Time(now * math.exp(root))
