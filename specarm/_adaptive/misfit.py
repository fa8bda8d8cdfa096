"""Flaws of the frame, which a variance that follows the scene would sharpen far more than a stationary one does."""

import numpy as np
from scipy.special import chdtri

from specarm import _policy as policy
from specarm._adaptive.differences import locally
from specarm._adaptive.likelihood import Likelihood
from specarm._adaptive.scene import kurtosis
from specarm._backend import Array
from specarm._learning import Choice
from specarm._least_squares import neighbour_correlation
from specarm._operators import squared
from specarm.filters import tikhonov


def is_blur_like(data: Likelihood) -> bool:
    """Say whether the frame lies on the grid of the reported unknown."""
    A = data.whitening.operator
    return data.shown_dims == A.dimsd and not A.real_domain and A.codomain.size == data.z.size


def local_misfit(data: Likelihood, start: Array) -> Array:
    """Return the factor on each entry's variance (m,) that makes noise of what no scene could give; None if all fits.

    That is the stationary estimate's residual in the waves that the operator hardly passes.
    """
    if not is_blur_like(data):
        return None
    predicted, gain = data.forward(start), data.symbol / data.symbol.max()

    def power(frame: Array, gains: Array, beyond: str) -> Array:
        frame = data.around(frame.reshape(data.shown_dims), beyond)
        return locally(squared(data.shown(data.filtered(frame, gains))), 1)

    unpassed = power(data.z - predicted, 1 / (1 + gain / policy.UNPASSED**2), "constant")
    numbers = (8 / 3) ** sum(n > 1 for n in unpassed.shape)  # that such an average holds
    excess = (unpassed - float(chdtri(numbers, policy.FALSE_ALARM / unpassed.size) / numbers)).clip(0)
    if not excess.any():
        return None
    # A flaw is about as strong in the passed waves, and must hardly count. Beside a far stronger feature, it is noise.
    share = excess / (excess + power(predicted, 1 - np.sqrt(gain), "edge") + 1)
    return 1 + locally(excess * (1 + policy.MISFIT_AS_NOISE * share**2), 1).ravel().astype(float)


def correlation(data: Likelihood, mean: Array) -> float:
    """Return that of neighbours in the residual of the grid `mean`."""
    residual = data.whitening.on_grid((data.z - data.forward(mean)).astype(complex if data.is_complex else float))
    return neighbour_correlation(residual, data.whitening.operator.codomain)


def is_amplified(data: Likelihood, start: Array, mean: Array, choice: Choice) -> bool:
    """Say whether the grid `mean` lies farther from that of the stationary `choice` than its error can explain.

    Less is allowed if that choice found model error, or its residual is far from Gaussian.
    """
    if not is_blur_like(data):
        return False
    moved, best, (most, if_doubted) = float(squared(data.shown(mean - start)).mean()), choice.best, policy.MOST_MOVED
    inner = float(np.average((1 / (data.symbol + data.stationary)).ravel(), weights=data.basis.counts))
    if moved < if_doubted * inner:  # the variance is no less than this, which leaves out the edges and costs no solve
        return False
    is_doubted = choice.is_doubted or kurtosis(data.z - data.forward(start)) > policy.PATTERN_KURTOSIS
    if is_doubted or moved < most * inner:
        return is_doubted
    return moved * data.unit**2 > most * best.noise * best.solver.mean_variance(best.eps, tikhonov)
