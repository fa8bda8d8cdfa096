"""How error bars fall with further measuring time, and how sure that is."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from specarm import _policy as policy
from specarm._backend import Array
from specarm._checks import positive
from specarm._errors import ConvergenceError
from specarm._learning import Choice
from specarm._least_squares import LeastSquares
from specarm.filters import Filter


class Time(float):
    """A total measuring time, in the units of `dt`. If it is inf, `reason` says what sets the floor."""

    reason = ""


def never(reason: str) -> Time:
    """Return an infinite time with its reason."""
    time = Time(math.inf)
    time.reason = reason
    return time


class Forecast:
    """An error bar against the total time over the present one.

    Parameters
    ----------
    now : float
        The present error bar.
    w : ndarray of shape (n,), or None
        The functional that it belongs to; None for the rms over all entries.
    """

    def __init__(self, problem: LeastSquares, choice: Choice, method: Filter, now: float, w: Array) -> None:
        self._problem, self._choice, self._method, self._now, self._w = problem, choice, method, now, w
        self._known: dict[float, tuple[float, float, float]] = {}

    def _pooled(self, factor: float) -> tuple[float, float, float]:
        if factor not in self._known:
            self._known[factor] = self._pool(factor)
        return self._known[factor]

    def _pool(self, factor: float) -> tuple[float, float, float]:
        """Return the variance, the spread of its logarithm among today's priors, and how far the choice has settled."""
        choice, w = self._choice, self._w
        stuck = choice.misfit / choice.best.noise
        fall, method, variances = stuck + (1 - stuck) / factor, self._method.later(factor), []
        for part in choice.posteriors:
            solver, eps = part.solver, part.eps * fall
            unit = solver.mean_variance(eps, method) if w is None else solver.quadratic(w, eps, method, True)
            variances.append(max(part.noise * fall * unit, 1e-300))
        # More data settle which prior holds, so the average over them tends to their typical, geometric one.
        open_, weights = min(fall, 1.0) ** policy.SETTLING, [part.weight for part in choice.posteriors]
        logs = np.log(variances) - np.average(np.log(variances), weights=weights)
        variance = float(np.average(np.power(variances, open_), weights=weights)) ** (1 / open_)
        return variance, math.sqrt(np.average(logs**2, weights=weights)), 1 - open_

    def _doubt(self, factor: float, fall: float) -> float:
        """Return the standard deviation of the future variance's logarithm, which is expected to change by `fall`."""
        choice, problem = self._choice, self._problem
        _, spread, settled = self._pooled(factor)
        of_noise = min(max(-math.log(fall) / math.log(factor), 0), 1)  # the rest of the variance is the prior's
        prior = 0.0 if choice.rule == "given" else policy.PRIOR_DRIFT
        noise = 0.0 if problem.noise.is_given else math.sqrt(2 / (max(problem.count - 1, 1) * problem.whitening.dof))
        return math.hypot(math.sqrt(settled) * max(spread, (1 - of_noise) * prior), of_noise * noise)

    def std(self, factor: float, probability: float) -> float:
        """Return what the error bar will not exceed, with this `probability`, after `factor` times as long."""
        if not positive(probability, "probability") < 1:
            raise ValueError(f"probability must lie between 0 and 1, such as 0.9; got {probability!r}")
        if factor == 1:
            return self._now
        fall = self._pooled(factor)[0] / self._pooled(1.0)[0]
        if (power := self._choice.sharpening) != 1:  # no error falls faster than the noise
            fall = sorted((fall, fall**power, 1 / factor))[1]
        margin = ndtri(probability) * self._doubt(factor, fall) if factor > 1 else 0.0
        return self._now * math.sqrt(fall * math.exp(margin))

    def time_to(self, target: float, probability: float) -> Time:
        """Return the total time at which `std` meets `target`."""
        cause = "the data do not see part of the unknown (a null space), so the prior alone bounds the error there"
        if self._choice.misfit:
            cause = "the model does not fit the data, and model error does not average out"
        elif self._method.fixed_gain:
            cause = "the filter's fixed gain forgets old frames, which keeps its variance from falling"
        reach = 1e12 if self._choice.search.family.exact else 1e6
        return _crossing(lambda factor: self.std(factor, probability), self._problem.time, target, reach, cause)


def _crossing(std_at: Callable[[float], float], now: float, target: float, reach: float, floor_cause: str) -> Time:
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
    xtol = 100 / reach + 1e-7 if reach > 1e6 else 0.02
    root = brentq(lambda x: math.log((known.get(x) or std_at(math.exp(x)) or 1e-300) / target), *known, xtol=xtol)
    return Time(now * math.exp(root))
