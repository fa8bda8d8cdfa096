"""Learning a smoothness prior, and the noise's colour, from cells of modes."""

import math
from functools import cached_property

import numpy as np

from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._least_squares.noise_spectrum import Diffused
from specarm._types import Array
from specarm.priors import Prior, Smoothness

MAX_ORDER = 4.0
_MAX_BETA, _MAX_BETA_WITH_FLOOR = 5.0, 60.0
"""Without a floor, a steeper colour would leave the finest modes no noise at all."""


class _Likelihood:
    """Whittle's likelihood over (log signal scale, order, log length^-2, log noise, beta, log floor)."""

    def __init__(self, cells: BinnedSpectrum, prior: Prior, noise: float | None, colour: int) -> None:
        order, length = (prior.order, prior.length) if isinstance(prior, Smoothness) else (0.0, 1.0)
        paid = (cells.laplacian > 0) | (length != math.inf)
        self.cells, self.length = cells, length
        self.lam, self.count, self.power = cells.laplacian[paid], cells.count[paid], cells.power[paid]
        self.log_gain = np.log(cells.gain[paid].clip(1e-300))
        self.free = np.array([True, order is None, length is None, noise is None, colour > 0, colour > 1])
        self.given = np.array([0, order or 0, -2 * math.log(min(length or 1, 1e100)), math.log(noise or 1), 0, -14])
        quietest = math.log(max(self.power.sum() / self.count.sum(), 1e-300)) - 70
        self.low = np.array([-np.inf, 0, -2 * math.log(2 * cells.extent), quietest, 0, -14])
        beta = _MAX_BETA_WITH_FLOOR if colour > 1 else _MAX_BETA
        self.high = np.array([np.inf, MAX_ORDER, 2 * math.log(2), np.inf, beta, -0.5])

    def admit(self, theta: Array) -> Array:
        return np.where(self.free, np.clip(theta, self.low, self.high), self.given)

    def variances(self, theta: Array) -> tuple[Array, Array, Array]:
        log_lam = np.log(self.lam + math.exp(theta[2]))
        signal = np.exp((theta[0] + self.log_gain - theta[1] * log_lam).clip(-600, 600))
        tint = Diffused(theta[4], math.exp(theta[5])).at(self.lam) if theta[4] else np.ones_like(signal)
        return signal, math.exp(min(max(theta[3], -650), 650)) * tint, log_lam

    def score(self, total: Array) -> Array:
        return -0.5 * self.cells.parts * (np.log(total) @ self.count + (1 / total) @ self.power)

    @cached_property
    def noise_guess(self) -> float:
        """The mean power of the tenth of the modes that the operator damps most."""
        weakest = np.argsort(self.log_gain - 1e-3 * self.lam)
        weakest = weakest[: int(np.searchsorted(np.cumsum(self.count[weakest]), 0.1 * self.count.sum())) + 1]
        return math.log(max(self.power[weakest].sum() / self.count[weakest].sum(), 1e-300))

    def start(self, order: float) -> tuple[float, Array]:
        """Scan the signal's scale at one order; return the best score and where it is."""
        theta = self.admit(np.array([0, order, -2 * math.log(max(self.cells.extent / 16, 1)), self.noise_guess, 0, 0]))
        signal, noise, _ = self.variances(theta)
        scales = np.exp(np.arange(-4.0, 100, 4)) * noise[0] / signal.max()
        scores = self.score(scales[:, None] * signal + noise)
        theta[0] = math.log(scales[np.argmax(scores)])
        return float(scores.max()), theta

    def _colour_slopes(self, theta: Array, noise: Array, left: Array) -> tuple[Array, Array]:
        """Return the slopes of the log variance along beta and the log floor, where the noise has the share `left`."""
        if not self.free[4]:
            return left, left  # never used
        floor = math.exp(theta[5])
        white = left * math.exp(theta[3] + theta[5]) / noise
        return (white - left) * Diffused.rate(self.lam), (white - floor * left) / (1 - floor)

    def climb(self, theta: Array, steps: int) -> tuple[float, Array]:
        """Fisher scoring within the bounds, damped as by Levenberg and Marquardt.

        An unknown noise is nudged upwards, by about as many modes as the frame's edges leave in doubt. Where the
        evidence cannot tell small noise from none, that stops it at the largest that the data allow.
        """
        signal, noise, log_lam = self.variances(theta)
        score, damping = float(self.score(signal + noise)), 1e-6
        lift = self.free[3] * (1 + 0.2 * math.sqrt(self.count.sum()))
        for _ in range(steps):
            total = signal + noise
            taken, left = signal / total, noise / total
            bend = -theta[1] * taken / (1 + self.lam * math.exp(-theta[2]))
            slopes = np.array([taken, -taken * log_lam, bend, left, *self._colour_slopes(theta, noise, left)])
            gradient, fisher = slopes @ (self.power / total - self.count), (slopes * self.count) @ slopes.T
            gradient[3] += lift
            held = ((theta <= self.low) & (gradient < 0)) | ((theta >= self.high) & (gradient > 0))
            moving = np.flatnonzero(self.free & ~held)
            gradient, fisher = gradient[moving], fisher[np.ix_(moving, moving)]
            while damping < 1e6:
                step = np.zeros_like(theta)
                step[moving] = np.linalg.solve(fisher + np.diag(damping * fisher.diagonal() + 1e-6), gradient)
                trial = self.admit(theta + step / max(1.0, float(np.abs(step).max()) / 6))
                signal, noise, log_lam = self.variances(trial)
                reached = float(self.score(signal + noise))
                gained = reached - score + 0.5 * self.cells.parts * lift * (trial[3] - theta[3])
                if gained >= 0:
                    break
                damping *= 20
            else:
                break
            theta, score, damping = trial, reached, max(damping / 10, 1e-8)
            if gained < 1e-3:
                break
        return score, theta


def fit(
    cells: BinnedSpectrum, prior: Prior, noise: float | None, *, colour: int = 0, start: Hyperparameters | None = None
) -> Hyperparameters:
    """Return the likeliest shape, keeping what `prior` and `noise` give. `colour` 1 frees beta, and 2 the floor."""
    likelihood = _Likelihood(cells, prior, noise, colour)
    if start is None:
        orders = (0.5, 1.5, 3.0) if likelihood.free[1] else (0.0,)
        theta = max(map(likelihood.start, orders), key=lambda pair: pair[0])[1]
    else:
        theta = _parameters(start)
    score, (scale, order, bend, log_noise, beta, floor) = likelihood.climb(likelihood.admit(theta), 60)
    length = likelihood.length or math.exp(-bend / 2)
    eps = math.exp(log_noise - scale)
    return Hyperparameters(eps, float(order), length, math.exp(log_noise), float(beta), math.exp(floor), score)


def likelihood_of(cells: BinnedSpectrum, prior: Prior, shape: Hyperparameters) -> float:
    """Return the log evidence of `shape`, on the scale of the scores that `fit` gives."""
    likelihood = _Likelihood(cells, prior, None, 2)
    signal, noise, _ = likelihood.variances(_parameters(shape))
    return float(likelihood.score(signal + noise))


def best_possible(cells: BinnedSpectrum, prior: Prior) -> float:
    """Return the score that the cells' true variances would reach on average."""
    likelihood = _Likelihood(cells, prior, None, 0)
    own = (likelihood.power / likelihood.count.clip(1e-300)).clip(1e-300)
    return float(likelihood.score(own)) - 0.5 * len(own)


def _parameters(shape: Hyperparameters) -> Array:
    log_noise = math.log(shape.noise)
    bend = -2 * math.log(min(shape.length, 1e100))
    return np.array([log_noise - math.log(shape.eps), shape.order, bend, log_noise, shape.beta, math.log(shape.floor)])
