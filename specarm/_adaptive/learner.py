"""From a stationary fit to an adaptive one: weigh the counts, choose the kind of prior, and learn its weights."""

import math
from dataclasses import dataclass

import numpy as np

from specarm import _policy as policy
from specarm._adaptive import scene
from specarm._adaptive.likelihood import Likelihood, is_small
from specarm._adaptive.misfit import is_amplified
from specarm._adaptive.reweighting import Reweighting
from specarm._adaptive.selection import Trial
from specarm._adaptive.system import Until
from specarm._adaptive.weighing import Weighing
from specarm._backend import Array
from specarm._learning import Choice
from specarm._least_squares import LeastSquares
from specarm._operators import Grid, squared
from specarm._solvers import WarmStart


@dataclass(frozen=True)
class Adapted:
    """What was `learned`, and each entry's noise `variance` (m,) over the average if it grows with the signal.

    Its kind was chosen after this `time`, and its grids hold the unknown less `origin`.
    """

    learned: Reweighting
    variance: Array
    time: float
    origin: Array

    def above(self, lowest: Array) -> Array:
        """Return the likeliest unknown (n,) under the learned weights that is nowhere below `lowest`."""
        learned, data = self.learned, self.learned.system.data
        until = Until(*policy.BOUNDED_STEPS, policy.RIVAL_GAIN * learned.resolved)
        return data.to_unknown(learned.system.mean(learned.ground.level, until, learned.mean, data.bound(lowest)))


class Learner:
    """Goes on from the stationary `choice` for a `problem`, whose estimate less the prior's mean is `unknown` (n,)."""

    def __init__(self, problem: LeastSquares, choice: Choice, unknown: Array, nonnegative: bool) -> None:
        self._problem, self._choice, self._unknown, self._nonnegative = problem, choice, unknown, nonnegative
        self._solver = choice.best.solver
        self._operator, self._shown = self._solver.operator, self._solver.shown(unknown)
        self._resolved = float(choice.rough_spectrum.dimension(np.array(choice.best.eps)))  # type: ignore[union-attr]
        self._origin = 0.0 if problem.origin is None else problem.origin

    def _may_pay(self) -> bool:
        """Say whether the stationary fit passes the cheap test, which is milder where the trial is cheap too."""
        A, solver = self._operator, self._solver
        if self._resolved < policy.FEWEST_RESOLVED[0] or solver.prior._kept:
            return False
        is_cheap = is_small(Grid(A, solver.whitening.is_complex, solver.prior._margin), A)
        is_open = is_cheap and self._resolved < policy.FEWEST_RESOLVED[1]
        is_uneven = is_open or scene.is_uneven(self._shown, self._resolved, policy.UNEVEN_SIGMAS[is_cheap])
        return is_uneven and scene.sees_long_waves(A)

    def _lowest(self, data: Likelihood) -> Array:
        """Return the bound on the grid, or None."""
        if not self._nonnegative:
            return None
        A, whitening, least = self._operator, self._solver.whitening, 0.0
        if A._flat_gain and whitening.baseline is None and whitening.observed is None and not np.ndim(self._origin):
            least = scene.darkest(self._problem.frame.reshape(A.dimsd) / A._flat_gain, self._shown + self._origin)
        return data.bound(least - self._origin)

    def adapted(self, must: bool, warm: WarmStart) -> Adapted | None:
        """Return the adaptive fit, or None if it does not pay and it `must` not be made. `warm` keeps it."""
        problem, A, before = self._problem, self._operator, warm.pop("adaptive", None)
        may_pay, noise = must or self._may_pay(), Weighing(problem, self._choice)
        if may_pay or A._flat_gain:
            noise.look_at(self._unknown)
        unit = math.sqrt(float(squared(self._shown - self._shown.mean()).mean()))
        if not ((may_pay or noise.growth) and unit > 0 and max(A.dims) > 3):
            return None
        self._solver.settings.report("adapting the prior to the scene")
        data = Likelihood.of(self._choice, problem.centred, unit)
        trial = noise.begun(Trial(data, start := data.from_unknown(self._unknown), self._resolved))
        if before and problem.time < policy.CHOSEN_AGAIN * before.time and before.learned.fits(data):
            move = 0.0 if np.ndim(self._origin) else (self._origin - before.origin) / unit
            learned, time = before.learned.restated(data, move), before.time
        else:
            order, time = self._solver.prior._shape()[0], problem.time
            if not (learned := trial.chosen(order or 0, must or noise.growth is not None)):
                return None
        learned.lowest = self._lowest(data)
        learned.mean = noise.with_all_counts(learned.settle(start, noise.at).mean)
        is_points = learned.kind is policy.SPARSE[-1]  # points cannot ring
        if not (must or is_points) and is_amplified(learned.system.data, start, learned.mean, self._choice):
            return None
        warm["adaptive"] = Adapted(learned, noise.variance, time, self._origin)
        return warm["adaptive"]
