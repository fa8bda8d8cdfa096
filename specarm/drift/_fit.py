"""From a tally to the posterior of the drift's Fourier coefficients, in units of the period."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.fft
import scipy.linalg

from specarm._backend import Array
from specarm._learning import posterior
from specarm.drift import _basis
from specarm.drift._tally import COUNT, MOVE, NET_ENDS, NODES, SQUARE, TIME, TRAPEZOID, Tally

Form: TypeAlias = Literal["ito", "local-time"]

MIN_HARMONICS = 8
MAX_HARMONICS = 512


@dataclass(frozen=True)
class Prior:
    """Precision ``alpha ((2 pi k)^(2 order) + 1)`` on harmonic k; None leaves `alpha` or the basis to the data."""

    order: float
    alpha: float | None
    harmonics: int | None


@dataclass(frozen=True)
class Fit:
    """The posterior N(mean, factor factor^T), found with the noise `variance`, which is sigma^2."""

    mean: Array
    factor: Array
    variance: float
    alpha: float
    effective_dimension: float

    @property
    def harmonics(self) -> int:
        return len(self.mean) // 2

    def pointwise_variance(self) -> Array:
        """The posterior variance at the nodes, by way of a grid just fine enough to hold its square terms."""
        coarse = (_basis.on_grid(self.factor, 4 * self.harmonics + 2) ** 2).sum(axis=1)
        fine = scipy.fft.irfft(scipy.fft.rfft(coarse, norm="forward"), NODES, norm="forward")
        return np.maximum(fine, 1e-15 * coarse.max())  # anything less is round-off


def fit(tally: Tally, form: Form, prior: Prior, variance: float | None, least: int = MIN_HARMONICS) -> tuple[Fit, bool]:
    """Double the basis from `least` harmonics until the answer settles, and say whether it did.

    A `variance` of None, for the Ito form only, is taken from the residuals.
    """
    if prior.harmonics is not None:
        return _fit_basis(tally, form, prior, variance, prior.harmonics), True
    current, change = _fit_basis(tally, form, prior, variance, least), np.inf
    while current.harmonics < MAX_HARMONICS:
        previous, current = current, _fit_basis(tally, form, prior, variance, 2 * current.harmonics, current.variance)
        change = _change(tally, previous, current)
        if change < 1 and not (form == "ito" and _misses_a_harmonic(tally, current)):
            break
    return current, change < 4  # the next doubling would change several times less than the last


def residual_squares(tally: Tally, mean: Array) -> Array:
    """Return the sum of ``(d - u h)^2 / h`` at each node."""
    u = _basis.on_grid(mean, NODES)
    return tally.grid[:, SQUARE] - u * (2 * tally.grid[:, MOVE] - u * tally.grid[:, TIME])


def step_shrinkage(tally: Tally, ito: Fit) -> Array:
    """Return at each node the variance of a step over ``sigma^2 h``: a well holds the noise back within the step.

    With s the slope of the mean step, this is 1 + s + s^2/6. Averaged over a stationary path it is right to second
    order in h, also for a nonlinear drift.
    """
    s = _basis.on_grid(_basis.differentiate(ito.mean), NODES) * (tally.duration / tally.steps)
    s = np.maximum(s, -1)
    return 1 + s + s**2 / 6


def instantaneous_variance(tally: Tally, ito: Fit) -> float:
    """Return sigma^2 in the limit of short steps, from an Ito fit that estimated its own noise."""
    return ito.variance / float(np.average(step_shrinkage(tally, ito), weights=tally.grid[:, COUNT]))


def _fit_basis(
    tally: Tally, form: Form, prior: Prior, variance: float | None, harmonics: int, guess: float | None = None
) -> Fit:
    size = 2 * harmonics + 1
    if form == "local-time":
        assert variance is not None
        return _solve(*_local_time_system(tally, size, variance), prior, variance)
    Q, b = _basis.gram(tally.grid[:, TIME], size), _basis.project(tally.grid[:, MOVE], size)
    if variance is not None:
        return _solve(Q, b, prior, variance)

    total = float(tally.grid[:, SQUARE].sum())
    variance = guess or total / tally.steps
    for _ in range(30):
        result = _solve(Q, b, prior, variance)
        residual = max(residual_squares(tally, result.mean).sum(), 1e-12 * total)  # round-off, if the fit is perfect
        variance = residual / max(tally.steps - result.effective_dimension, 1)
        if abs(variance - result.variance) < 1e-3 * variance:
            break
    return result


def _solve(Q: Array, b: Array, prior: Prior, variance: float) -> Fit:
    precision = _basis.wavenumbers(len(b)) ** (2 * prior.order) + 1
    result = posterior(Q, precision, b, "auto" if prior.alpha is None else prior.alpha * variance, variance)
    # Where little drift is seen the evidence shrinks the prior to a point, and the error bars with it. But no data rule
    # out a drift that they could not detect, so the first harmonic keeps 5 times the variance of its own noise.
    information = (Q[1, 1] + Q[2, 2] - (Q[0, 1] ** 2 + Q[0, 2] ** 2) / Q[0, 0]) / 2  # with the constant left free
    ceiling = max(information, 1e-9 * Q[0, 0]) / (5 * precision[1])
    if prior.alpha is None and result.eps > ceiling:
        result = posterior(Q, precision, b, ceiling, variance)
    return Fit(result.mean, result.factor, float(variance), result.eps / variance, result.effective_dimension)


def _local_time_system(tally: Tally, size: int, variance: float) -> tuple[Array, Array]:
    """Return Q and b for the equations ``G u = r``, in which Ito's formula has replaced the stochastic integral.

    From a continuous record the noise in r has covariance ``sigma^2 G``. Sampling adds to it: a mode that relaxes at
    the rate 2 z / h has its variance multiplied by z coth z. The equations are weighted accordingly, or the evidence
    would take the graininess of the histogram for fine structure. As h -> 0, Q is G and b is r.
    """
    time = tally.grid[:, TIME] + tally.ends[:, TRAPEZOID]
    G = _basis.gram(time, size)
    r = variance / 2 * _basis.differentiate(_basis.project(time, size))
    r -= _basis.differentiate(_basis.project(tally.ends[:, NET_ENDS], size), power=-1)
    r[0] = tally.grid[:, MOVE].sum()

    # The relaxation modes solve H v = z S v. S is G smoothed, or they would cling to single samples where those are
    # sparse. It is singular if part of the circle is unvisited, so whiten by S + H.
    step_variance = variance * tally.typical_step
    S = _basis.gram(_basis.smooth(time, np.sqrt(step_variance) / 3), size)
    H = step_variance / 4 * _basis.differentiate(_basis.differentiate(S).T)
    scales, vectors = scipy.linalg.eigh(S + H, driver="evd")
    seen = scales > 1e-12 * scales[-1]
    whiten = vectors[:, seen] / np.sqrt(scales[seen])
    g, rotation = scipy.linalg.eigh(whiten.T @ S @ whiten, driver="evd")
    g = np.clip(g, 1e-12, 1 - 1e-12)
    z = (1 - g) / g
    modes = whiten @ rotation / np.sqrt(g * z / np.tanh(z))
    design = modes.T @ G
    return design.T @ design, design.T @ (modes.T @ r)


def _change(tally: Tally, small: Fit, large: Fit) -> float:
    """The rms change along the paths: of the mean, in tenths of its error bar, or of the bar, in units of 3%."""
    variance = large.pointwise_variance()
    shift = (_basis.on_grid(large.mean, NODES) - _basis.on_grid(small.mean, NODES)) ** 2 / variance
    growth = (np.sqrt(small.pointwise_variance() / variance) - 1) ** 2
    time = tally.grid[:, TIME]
    return float(max(np.average(shift, weights=time) / 0.1**2, np.average(growth, weights=time) / 0.03**2) ** 0.5)


def _misses_a_harmonic(tally: Tally, ito: Fit) -> bool:
    """Whether the residuals hold a wave beyond the basis, as they do for a motor with many equal steps a turn."""
    residual = tally.grid[:, MOVE] - tally.grid[:, TIME] * _basis.on_grid(ito.mean, NODES)
    power = np.abs(scipy.fft.rfft(residual)[ito.harmonics + 1 : MAX_HARMONICS + 1]) ** 2
    return bool((power > 25 * ito.variance * tally.duration).any())
