"""A problem that has been diagonalised: every quantity is a sum over independent modes."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, host, xp_of
from specarm._least_squares import BANDS, Spectrum, band_of
from specarm._operators import Basis, squared
from specarm._solvers.contract import Solver, require_seen
from specarm._solvers.variance import sampled_variance
from specarm.filters import Filter


@dataclass(frozen=True)
class Projection:
    """A whitened frame's coefficient on each mode, and the squared norm of what no mode reaches."""

    coefficients: Array
    rest: float = 0.0


def onto(basis: Basis, data: Projection) -> Projection:
    """Project once more. The rest is the norm of a difference, since a difference of norms would cancel."""
    coefficients = basis.forward(data.coefficients)
    lost = 0.0 if basis.complete else float(squared(data.coefficients - basis.inverse(coefficients)).sum())
    return Projection(coefficients, data.rest + lost)


class ModalSolver(Solver):
    """``K right[:, j] = values[j] left[:, j]``, with independent priors of the given `precision` on the coefficients.

    Subclasses give the attributes below, `coefficients`, and the prior in the directions that no mode covers.

    Attributes
    ----------
    values : ndarray of shape (modes,)
    precision : ndarray of shape (modes,), or float
        0 leaves a mode unpenalised, and inf holds it at the prior mean.
    counts : ndarray of shape (modes,), or None
        How many entries of the data each mode stands for.
    right : Basis
        Its columns need not be orthonormal.
    least_eps : float
        The least eps for which the modes stand in for the problem, if the weakest were left out to save time.
    """

    values: Array
    precision: Array
    counts: Array = None
    right: Basis
    least_eps = 0.0
    _uncovered_variance: Array

    def coefficients(self, y: Array) -> Array:
        """Return the coefficients, (modes,), of a frame that is not yet whitened."""
        raise NotImplementedError

    def _passed(self) -> Array:
        """Return ``|K v|^2 / |v|^2`` for each mode's vector v."""
        return self.strength

    def _uncovered(self, w: Array) -> Array:
        """Return the prior covariance in the directions that no mode covers, times `w`."""
        raise NotImplementedError

    def _draw_white(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw white coefficients, and a sample of the prior in the directions that no mode covers."""
        raise NotImplementedError

    @cached_property
    def strength(self) -> Array:
        """The squared singular values, (modes,)."""
        strength = squared(self.values)
        if np.ndim(self.precision) and not self.precision.all():
            require_seen(strength[self.precision == 0], float(strength.max()), self.operator)
        return strength

    @cached_property
    def gain(self) -> Array:
        """Each mode's x at eps = 1."""
        with np.errstate(divide="ignore"):
            return self.strength / self.precision

    def response(self, eps: float, method: Filter) -> Array:
        """Return what each coefficient of the data is multiplied by."""
        response = self._posterior(eps)
        if not method.is_tikhonov:
            response *= method.over_tikhonov(self.gain / eps)
        is_complex = self.values.dtype.kind == "c"
        return response * self.values.conj() if is_complex else np.multiply(response, self.values, out=response)

    def _posterior(self, eps: float) -> Array:
        total = eps * self.precision
        total += self.strength
        return np.reciprocal(total, out=total)

    def _errors(self, eps: float, method: Filter, bias: bool) -> Array:
        if method.is_posterior(bias):
            return self._posterior(eps)
        return self._posterior(eps) * method.error(self.gain / eps, bias)

    def mean(self, data: Projection, eps: float, method: Filter) -> Array:
        return self.right.inverse(self.response(eps, method) * data.coefficients, overwrite=True)

    @cached_property
    def _counts(self) -> Array:
        return xp_of(self.values).ones(len(self.values)) if self.counts is None else self.counts

    @cached_property
    def _unreached(self) -> float:
        return max(self.whitening.dof - float(self._counts.sum()), 0.0)

    @cached_property
    def _paid(self) -> Array:
        return np.flatnonzero(np.isfinite(self.gain) & (self._counts > 0))

    @cached_property
    def _bands(self) -> Array:
        """The group of each mode; the last group is for those that the spectrum leaves out."""
        bands = xp_of(self.values).full(len(self.values), BANDS, np.uint16)
        bands[self._paid] = band_of(self.gain[self._paid])
        return bands

    def _listed(self, amounts: Array, rest: float) -> Array:
        if len(self._paid) <= policy.LISTED_MODES:
            return np.append(host(amounts[self._paid]), rest)
        return np.append(host(np.bincount(self._bands, amounts, BANDS + 1))[:BANDS], rest)

    @cached_property
    def _without_data(self) -> Spectrum:
        count, free = self._listed(self._counts, self._unreached), np.isinf(self.gain)
        gain = self._listed(np.where(free, 0, self.gain) * self._counts, 0) / count.clip(1)
        strength = self._listed(self._passed() * self._counts, 0) / count.clip(1)
        return Spectrum(gain, strength, count, count, self.whitening.parts, float(self._counts[free].sum()))

    def spectrum(self, data: Projection, eps: float = 1.0) -> Spectrum:
        return self._without_data.with_power(self._listed(squared(data.coefficients) * self._counts, data.rest))

    def dimension(self, eps: float) -> tuple[float, float]:
        return float((self.strength * self._posterior(eps)) @ self._counts), 0.0

    def covariance(self, w: Array, eps: float) -> Array:
        return self.right.inverse(self._posterior(eps) * self.right.forward(w)) + self._uncovered(w) / eps

    def quadratic(self, w: Array, eps: float, method: Filter, bias: bool) -> float:
        weights = squared(self.right.forward(w)) * (1 if self.right.counts is None else self.right.counts)
        uncovered = max(float(np.sum(w.conj() * self._uncovered(w)).real), 0.0) / eps if bias else 0.0
        return float(self._errors(eps, method, bias) @ weights) + uncovered

    def variance(self, eps: float, method: Filter, bias: bool) -> tuple[Array, float]:
        covered = self.right.diagonal(self._errors(eps, method, bias))
        if covered is None:
            draws = (self.shown(self.draw(eps, method, bias, np.random.default_rng(k))) for k in itertools.count())
            return sampled_variance(draws, self.operator.domain, self.settings)
        return self.shown(covered + self._uncovered_variance / eps if bias else covered), 0.0

    def draw(self, eps: float, method: Filter, bias: bool, rng: np.random.Generator) -> Array:
        white, uncovered = self._draw_white(rng)
        covered = self.right.inverse(np.sqrt(self._errors(eps, method, bias)) * white, overwrite=True)
        return covered + uncovered / np.sqrt(eps) if bias else covered

    def largest_gain(self) -> float:
        return float(self.gain.max())
