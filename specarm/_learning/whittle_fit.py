"""Learning a smoothness prior, and the noise's colour, from bins of modes."""

import math
from functools import cached_property

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._least_squares import Diffused
from specarm.priors import Prior


class Likelihood:
    """Whittle's likelihood over (log signal scale, order, log length^-2, log noise, beta, log white)."""

    def __init__(self, bins: BinnedSpectrum, prior: Prior, noise: float | None, colour: int) -> None:
        order, length = prior._shape()
        paid = (bins.laplacian > 0) | (length != math.inf)
        self.bins, self.length, self.paid = bins, length, paid
        self.lam, self.count, self.power = bins.laplacian[paid], bins.count[paid], bins.power[paid]
        self.log_strength = np.log(bins.strength[paid].clip(1e-300))
        self.free = np.array([True, order is None, length is None, noise is None, colour > 0, colour > 1])
        self.given = np.array([0, order or 0, -2 * math.log(min(length or 1, 1e100)), math.log(noise or 1), 0, -14])
        typical = math.log(max(self.power.sum() / self.count.sum(), noise or 1e-270))
        scale = typical - self.log_strength.max()
        self.low = np.array([scale - 150, 0, -2 * math.log(2 * bins.extent), typical - 70, 0, -14])
        beta = policy.SMOOTHEST_NOISE[colour > 1]
        self.high = np.array([scale + 150, policy.ORDERS[-1], 2 * math.log(2), typical + 70, beta, -0.5])
        self.lift = np.eye(6)[3] * (1 + policy.NOISE_LIFT * math.sqrt(self.count.sum()))

    @cached_property
    def _rate(self) -> Array:
        return Diffused.rate(self.lam)

    def admit(self, theta: Array) -> Array:
        return np.where(self.free, np.minimum(np.maximum(theta, self.low), self.high), self.given)

    def modes(self, theta: Array) -> tuple[Array, Array]:
        """Return each bin's Laplacian, and the logarithm of its signal's scale."""
        return self.lam, theta[0]

    def further_slopes(self, theta: Array, taken: Array, along: Array) -> list[Array]:
        """Return the log variance's slopes in further parameters, from those along the log scale and the Laplacian."""
        return []

    def variances(self, theta: Array) -> tuple[Array, Array, Array]:
        lam, scale = self.modes(theta)
        log_lam = np.log(lam + math.exp(theta[2]))
        signal = np.exp(np.minimum(np.maximum(scale + self.log_strength - theta[1] * log_lam, -600), 600))
        colour = Diffused(theta[4], math.exp(theta[5])).at_rate(self._rate) if theta[4] else 1.0
        return signal, math.exp(min(max(theta[3], -650), 650)) * colour, log_lam

    def score(self, total: Array) -> Array:
        return -0.5 * self.bins.parts * (np.log(total) @ self.count + (1 / total) @ self.power)

    def start(self, order: float, noise_guess: float) -> tuple[float, Array]:
        """Scan the signal's scale at one order; return the best score and where it is."""
        theta = self.admit(np.array([0, order, -2 * math.log(max(self.bins.extent / 16, 1)), noise_guess, 0, 0]))
        signal, noise, _ = self.variances(theta)
        scales = np.exp(np.arange(-4.0, 100, 4)) * np.ravel(noise)[0] / signal.max()
        scores = self.score(scales[:, None] * signal + noise)
        theta[0] += math.log(scales[np.argmax(scores)])
        return float(scores.max()), theta

    def _colour_slopes(self, theta: Array, noise: Array, left: Array) -> tuple[Array, Array]:
        """Return the slopes of the log variance along beta and log `white`, where the noise has the share `left`."""
        if not self.free[4]:
            return left, left  # never used
        share, white = math.exp(theta[5]), left * math.exp(theta[3] + theta[5]) / noise
        return (white - left) * self._rate, (white - share * left) / (1 - share)

    def climb(self, theta: Array, steps: int) -> tuple[float, Array]:
        """Fisher scoring within the bounds, damped as by Levenberg and Marquardt.

        An unknown noise is nudged upwards, by about as many modes as the frame's edges leave in doubt. Where the
        evidence cannot tell small noise from none, that stops it at the largest that the data allow.
        """
        signal, noise, log_lam = self.variances(theta)
        score, damping = float(self.score(signal + noise)), 1e-6
        for _ in range(steps):
            total = signal + noise
            taken, left = signal / total, noise / total
            along = -theta[1] * taken * np.exp(-log_lam)
            rows = [taken, -taken * log_lam, along * math.exp(theta[2]), left, *self._colour_slopes(theta, noise, left)]
            slopes = np.array(rows + self.further_slopes(theta, taken, along))
            gradient, fisher = slopes @ (self.power / total - self.count), (slopes * self.count) @ slopes.T
            gradient += self.lift
            held = ((theta <= self.low) & (gradient < 0)) | ((theta >= self.high) & (gradient > 0))
            (moving,) = (self.free & ~held).nonzero()
            gradient, fisher = gradient[moving], fisher[moving][:, moving]
            while damping < 1e6:
                step = np.zeros(len(theta))
                step[moving] = np.linalg.solve(fisher + np.diag(damping * fisher.diagonal() + 1e-6), gradient)
                trial = self.admit(theta + step / max(1.0, float(np.abs(step).max()) / 6))
                signal, noise, log_lam = self.variances(trial)
                reached = float(self.score(signal + noise))
                gained = reached - score + 0.5 * self.bins.parts * self.lift @ (trial - theta)
                if gained >= 0:
                    break
                damping *= 20
            else:
                break
            theta, score, damping = trial, reached, max(damping / 10, 1e-8)
            if gained < 1e-3:
                break
        return score, theta


def whittle_fit(
    bins: BinnedSpectrum, prior: Prior, noise: float | None, *, colour: int = 0, start: Hyperparameters | None = None
) -> Hyperparameters:
    """Return the likeliest point, keeping what `prior` and `noise` give. `colour` 1 frees beta, and 2 `white`."""
    if start is None and (key := (prior._shape(), noise, colour)) in bins.known:
        return bins.known[key]
    likelihood = Likelihood(bins, prior, noise, colour)
    if start is None:
        orders = (0.5, 1.5, 3.0) if likelihood.free[1] else (0.0,)
        weakest = bins.weakest(bins.strength * (1 - 1e-3 * bins.laplacian), 0.1 * bins.count.sum())
        starts = [likelihood.start(order, math.log(weakest or 1e-300)) for order in orders]
        theta = max(starts, key=lambda pair: pair[0])[1]
    else:
        theta = parameters(start)
    point = point_at(*likelihood.climb(likelihood.admit(theta), 60), likelihood.length)
    return point if start else bins.known.setdefault(key, point)


def point_at(score: float, theta: Array, length: float | None) -> Hyperparameters:
    """Invert `parameters`. A given `length` is kept exactly."""
    scale, order, bend, log_noise, beta, white = theta[:6].tolist()
    eps, length = math.exp(log_noise - scale), length or math.exp(-bend / 2)
    return Hyperparameters(eps, order, length, math.exp(log_noise), beta, math.exp(white), score)


def log_likelihood(bins: BinnedSpectrum, prior: Prior, point: Hyperparameters | None) -> float:
    """Return the log evidence of `point` under white noise. None stands for the bins' true variances, on average."""
    likelihood = Likelihood(bins, prior, None, 0)
    if point:
        return float(likelihood.score(sum(likelihood.variances(parameters(point))[:2])))
    own = (likelihood.power / likelihood.count.clip(1e-300)).clip(1e-300)
    return float(likelihood.score(own)) - 0.5 * len(own)


def parameters(point: Hyperparameters) -> Array:
    """Return the arguments of `Likelihood` at `point`."""
    log_noise = math.log(point.noise)
    bend = -2 * math.log(min(point.length, 1e100))
    return np.array([log_noise - math.log(point.eps), point.order, bend, log_noise, point.beta, math.log(point.white)])
