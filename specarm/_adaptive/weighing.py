"""How much each entry of the frame counts: less where many photons are predicted, and where the model does not fit."""

import math
from dataclasses import replace

from specarm import _policy as policy
from specarm._adaptive.likelihood import Likelihood
from specarm._adaptive.misfit import local_misfit
from specarm._adaptive.photons import Growth
from specarm._adaptive.scene import kurtosis
from specarm._adaptive.selection import Trial
from specarm._backend import Array
from specarm._learning import Choice
from specarm._least_squares import LeastSquares


class Weighing:
    """The noise of a `problem`, beyond what its stationary `choice` took it to be.

    Attributes
    ----------
    growth : Growth or None
    variance : ndarray of shape (m,), or None
        Each entry's latest variance over the average, if that grows with the signal.
    """

    def __init__(self, problem: LeastSquares, choice: Choice) -> None:
        self._problem, self._choice, self._whitening = problem, choice, choice.best.solver.whitening
        self._operator, self._noise = self._whitening.operator, math.sqrt(choice.best.noise)
        self.growth = None if problem.noise.growth is None else Growth(*problem.noise.growth)
        self.variance: Array = None
        self._misfit: Array = None
        self._is_point_like = False

    def _from_residual(self, predicted: Array) -> None:
        whitening, residual = self._whitening, self._problem.centred / self._noise - predicted
        residual = residual - whitening.fitted_baseline(residual)
        growth = Growth.of_residual(residual.reshape(self._operator.dimsd), whitening.observed)
        self.growth = growth if growth.is_shown(predicted) else None

    def look_at(self, unknown: Array) -> None:
        """Look for a growth in the residual of the stationary `unknown` (n,), if there are no repeats to show it."""
        whitening = self._whitening
        if whitening.uniform and not (self._problem.noise.level or whitening.is_complex or whitening.space.distributed):
            self._from_residual(predicted := self._operator._matvec(unknown) / self._noise)
            self._is_point_like = self.growth is not None and kurtosis(predicted) > policy.POINT_LIKE

    def begun(self, even: Trial) -> Trial:
        """Return the trial under this noise, from that under `even` noise."""
        self._even = data = even.data
        if self._is_point_like:  # points that the stationary prior cannot fit leave the same sign in its residual
            self._from_residual(data.predicted(even.begun(policy.DETAIL, data, even.start).run(2).mean))
        self._misfit = local_misfit(self.at(even.start), even.start)
        return replace(even, data=self.at(even.start))

    def at(self, mean: Array) -> Likelihood:
        """Return the likelihood with the noise that the grid `mean` predicts."""
        if self.growth:
            own = 1 - self._choice.misfit / self._choice.best.noise  # model error may lie anywhere
            self.variance = 1 - own + own * self.growth.variance(self._even.predicted(mean))
        factors = [each for each in (self.variance, self._misfit) if each is not None]
        return self._even.with_variance(math.prod(factors)) if factors else self._even

    def with_all_counts(self, mean: Array) -> Array:
        """Return the grid `mean` with the flux that a weighted fit loses: about a count for each resolved mode."""
        data, A, whitening = self._even, self._operator, self._whitening
        if self.variance is None or not A._flat_gain or whitening.baseline is not None:
            return mean
        shape = data.around(self.variance.reshape(A.dimsd)).astype(data.real_type)
        seen = 1 if whitening.observed is None else whitening.observed
        lost = (self._problem.centred / self._noise - data.predicted(mean)) * seen
        return mean + max(float(lost.sum() / (data.predicted(shape) * seen).sum()), 0) * shape
