"""The posterior of a periodic drift, and what follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.special

from specarm._backend import Array, Seed
from specarm._checks import positive, whole
from specarm.drift import _basis
from specarm.drift._fit import Fit
from specarm.drift._plot import draw
from specarm.drift._tally import NODES, TIME, Tally

_FINE = 4 * NODES
_POINTS_AT_ONCE = 2048


@dataclass(frozen=True)
class Diagnostics:
    """What went into an estimate, and how the paths fared in the checks of the model."""

    steps: int
    """Number of steps used."""
    duration: float
    """Their total time."""
    lag_scores: dict[int, float]
    """For each lag, in steps, the z-score of past motion as a predictor of the next step."""
    noise_variation: float
    """Rms relative variation of sigma^2 round the circle; 0 if chance explains it."""
    warnings: tuple[str, ...]
    """The text of each warning that was raised."""


class Estimate:
    """The Gaussian posterior of a drift, as `estimate` returns it.

    Methods take positions `x` of any shape, in the units of the paths and on any lap, and return that shape.

    Attributes
    ----------
    period, order : float
        As given.
    sigma : float
        Noise level, given or estimated, in position per square root of time.
    alpha : float
        Strength of the prior, given or chosen.
    form : str
        "local-time" or "ito".
    harmonics : int
        Size of the basis.
    effective_dimension : float
        Number of coefficients that the data determine.
    diagnostics : Diagnostics
    """

    def __init__(
        self, fit: Fit, tally: Tally, period: float, origin: float, order: float, form: str, diagnostics: Diagnostics
    ) -> None:
        self.period, self.order, self.form, self.diagnostics = period, order, form, diagnostics
        self.sigma = period * float(np.sqrt(fit.variance))
        self.alpha = float(fit.alpha) / period**2
        self.harmonics = fit.harmonics
        self.effective_dimension = float(fit.effective_dimension)
        self._fit, self._origin = fit, origin
        self._time = tally.grid[:, TIME].copy()

    def __repr__(self) -> str:
        return (
            f"<drift.Estimate from {self.diagnostics.steps} steps: sigma={self.sigma:.4g}, {self.form} form, "
            f"{self.harmonics} harmonics, {len(self.diagnostics.warnings)} warnings>"
        )

    def grid(self, count: int = 720) -> Array:
        """Return `count` even positions round the circle: from -period/2 if the paths are wrapped so, else from 0."""
        return self.period * (self._origin + np.arange(whole(count, "count", 1)) / count)

    def mean(self, x: Array) -> Array:
        """Return the posterior mean of the drift, in position per time."""
        return self.period * self._evaluate(x, _basis.functions, lambda rows: rows @ self._fit.mean)

    def std(self, x: Array) -> Array:
        """Return the posterior standard deviation of the drift. It is largest where the paths never went."""
        return self.period * self._evaluate(x, _basis.functions, self._spread)

    def interval(self, x: Array, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of the pointwise credible interval of the drift."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")
        mean, half = self.mean(x), scipy.special.ndtri((1 + level) / 2) * self.std(x)
        return mean - half, mean + half

    def sample(self, x: Array, count: int = 1, rng: Seed = None) -> Array:
        """Return `count` drifts drawn from the posterior, in shape ``(count, *x.shape)``.

        The same seed gives the same functions at any `x`.
        """
        noise = np.random.default_rng(rng).standard_normal((whole(count, "count", 0), self._fit.factor.shape[1]))
        draws = self._fit.mean + noise @ self._fit.factor.T
        return self.period * np.moveaxis(self._evaluate(x, _basis.functions, lambda rows: rows @ draws.T), -1, 0)

    def potential(self, x: Array) -> Array:
        """Return V, with ``V' = -mean`` and ``V(0) = 0``. Times ``2 / sigma^2`` it is the energy in units of kT.

        With a net force V is tilted: it falls by ``period * net_drift[0]`` each lap.
        """
        return -(self.period**2) * self._evaluate(x, _basis.integrals, lambda rows: rows @ self._fit.mean)

    def potential_std(self, x: Array, reference: float = 0.0) -> Array:
        """Return the posterior standard deviation of ``V(x) - V(reference)``, such as the height of a barrier."""
        start = _basis.integrals(self._turns(reference).reshape(1), len(self._fit.mean))
        return self.period**2 * self._evaluate(x, _basis.integrals, lambda rows: self._spread(rows - start))

    @property
    def net_drift(self) -> tuple[float, float]:
        """The drift averaged round the circle, which is 0 at equilibrium, and its standard deviation."""
        return self.period * float(self._fit.mean[0]), self.period * float(np.linalg.norm(self._fit.factor[0]))

    def density(self, x: Array) -> Array:
        """Return the stationary density of the fitted diffusion, per unit of position, with or without a current."""
        return np.exp(self._interpolate(x, self._stationary[0])) / self.period

    @property
    def current(self) -> float:
        """Net laps per unit of time that the fitted diffusion makes in the long run."""
        return self._stationary[1]

    def local_time(self, x: Array, width: float | None = None) -> Array:
        """Return the time that the paths spent per unit of position. Its integral is their duration.

        It is smoothed by a Gaussian of standard deviation `width`: by default a quarter of a step's noise, within
        1/1000 to 1/200 of the period.
        """
        if width is None:
            step = np.sqrt(self._fit.variance * self.diagnostics.duration / self.diagnostics.steps)
            width = self.period * float(np.clip(step / 4, 0.001, 0.005))
        time = _basis.smooth(self._time, positive(width, "width") / self.period)
        return self._interpolate(x, time) * NODES / self.period

    def wells(self) -> Array:
        """Return the stable zeros of the mean drift, in order along `grid`.

        A zero counts if the drift points towards it by over two standard deviations somewhere on each side. Of
        several zeros between two such places, the one with the lowest potential stands for all.
        """
        u = _basis.on_grid(self._fit.mean, NODES)
        sure = np.flatnonzero(u**2 > 4 * self._fit.pointwise_variance())
        following = np.append(sure[1:], sure[:1] + NODES)
        inward = (u[sure] > 0) & (u[following % NODES] < 0)
        found = []
        for first, last in zip(sure[inward], following[inward], strict=True):
            between = u.take(np.arange(first, last + 1), mode="wrap")
            j = np.argmax(np.cumsum(between))
            found.append((first + j + between[j] / (between[j] - between[j + 1])) / NODES)
        return self.period * (self._origin + np.sort((np.array(found) - self._origin) % 1))

    def plot(self, axes: Any = None, *, label: str = "position") -> Any:
        """Draw the drift, the potential and the density, and return the matplotlib figure. Needs ``specarm[plot]``.

        Parameters
        ----------
        axes : three matplotlib axes, optional
            By default a new figure is made.
        label : str
            Name of the horizontal axis, shown as plain text.
        """
        return draw(self, axes, label)

    def _turns(self, x: Array) -> Array:
        if np.iscomplexobj(x):
            raise TypeError("positions must be real")
        turns = np.ma.filled(np.ma.asarray(x, dtype=float), np.nan) / self.period
        return np.where(np.isfinite(turns), turns, np.nan)

    def _evaluate(self, x: Array, basis: Callable[[Array, int], Array], reduce: Callable[[Array], Array]) -> Array:
        turns = self._turns(x)
        pieces = np.array_split(turns.ravel(), turns.size // _POINTS_AT_ONCE + 1)
        values = np.concatenate([reduce(basis(piece, len(self._fit.mean))) for piece in pieces])
        return values.reshape(turns.shape + values.shape[1:])

    def _spread(self, rows: Array) -> Array:
        return np.linalg.norm(rows @ self._fit.factor, axis=1)

    def _interpolate(self, x: Array, values: Array) -> Array:
        return np.interp(self._turns(x) % 1, np.linspace(0, 1, len(values) + 1), np.append(values, values[0]))

    @cached_property
    def _stationary(self) -> tuple[Array, float]:
        """The log density on a fine grid, and the current J, from ``rho u = sigma^2 rho' / 2 + J``.

        With E = 2 V / sigma^2, rho(x) is proportional to the integral of exp(E(y) - E(x)) over y from x to x + 1.
        All is summed in logarithms, and exactly for an E that is linear in each cell, so weak noise does no harm.
        """
        mean, scale = self._fit.mean, 2 / self._fit.variance
        tilt = scale * mean[0]
        waves = _basis.on_grid(_basis.differentiate(mean, power=-1), _FINE)
        energy = -scale * np.append(waves, waves[0]) - tilt * np.linspace(0, 1, _FINE + 1)
        cells = _log_integral(energy)
        ahead = np.logaddexp.accumulate(cells[::-1])[::-1]
        behind = np.append(-np.inf, np.logaddexp.accumulate(cells[:-1]))
        weight = np.logaddexp(ahead, behind - tilt) - energy[:-1]
        total = scipy.special.logsumexp(_log_integral(np.append(weight, weight[0])))
        current = np.sign(tilt) * -np.expm1(-abs(tilt)) * np.exp(max(-tilt, 0) - total) / scale
        return weight - total, float(current)


def _log_integral(exponent: Array) -> Array:
    """The logarithm of the integral of exp(exponent) over each cell of a grid on [0, 1], for a linear exponent."""
    top = np.maximum(exponent[:-1], exponent[1:])
    return top + np.log(scipy.special.exprel(-np.abs(np.diff(exponent))) / len(top))
