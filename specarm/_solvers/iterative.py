"""What the matrix-free solvers share: every error bar follows from solves."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._errors import ConvergenceError
from specarm._krylov import Lanczos, Settings, trace
from specarm._least_squares import Spectrum
from specarm._operators import squared
from specarm._solvers.contract import Solver, SolverFamily, WarmStart
from specarm._solvers.dense import DenseFamily, dense_work
from specarm._solvers.draws import White, gaussian, stratified
from specarm._solvers.variance import sampled_variance
from specarm.filters import Filter, tikhonov
from specarm.priors import Prior

Rule = tuple[Array, Array]
"""The gains and weights of a quadrature rule."""

RATIOS = np.geomspace(1e-6, 1e6, 250)
"""The x at which the polynomial for a filter with a jump or a kink is compared with it."""


@dataclass
class Work:
    """A frame, and what iterations have found out about it so far."""

    y: Array
    warm: WarmStart
    process: Any = None
    noise: float = 0.0
    """The least variance of a mode that has been fitted to it, if any. Errors far below that are harmless."""
    is_read_out: bool = False
    """Whether its estimate has been found, so that a later spectrum serves only for a plot."""


class IterativeSolver(Solver):
    """Subclasses give `_mean`, `filtered`, `covariance`, `posterior_draw`, `wide_draw` and `prior_product`."""

    def __init__(self, family: SolverFamily, prior: Prior) -> None:
        super().__init__(family.whitening, prior, family.settings)
        self.gram, self._stalled = family.gram, list[tuple[float, Filter, bool]]()

    @property
    def rtol(self) -> float:
        """The tolerance asked for, or the best that the operator's precision allows."""
        return max(self.settings.rtol, 10 * self.operator.precision)

    def project(self, y: Array, warm: WarmStart) -> Work:
        return Work(y, warm)

    @cached_property
    def _dense(self) -> Solver:
        return DenseFamily(self.whitening, self.prior, self.settings).solver

    def _factorises(self, method: Filter) -> bool:
        """Say whether "auto" leaves this filter to a dense SVD, since iterating might not reach it."""
        small = not method.is_smooth and dense_work(self.operator, self.prior) <= policy.DENSE_STORED**3
        return small and self.gram.is_auto

    @cached_property
    def _top(self) -> float:
        return self.largest_gain()

    def _at_eps(self, method: Filter, eps: float) -> Filter:
        return method.up_to(lambda: self._top / eps)

    def _settings_for(self, method: Filter) -> Settings:
        """Return the limits on the Krylov process that applies `method`."""
        large, few = policy.ROUGH_IF_LARGE
        most = few if self.operator.domain.size > large else policy.ROUGH_FILTER_STEPS
        return self.settings if method.is_smooth else replace(self.settings, maxiter=min(self.settings.maxiter, most))

    def mean(self, data: Work, eps: float, method: Filter) -> Array:
        data.is_read_out = True
        if self._factorises(method):
            return self._dense.mean(self._dense.project(data.y, {}), eps, method)
        try:
            return self._mean(data, eps, self._at_eps(method, eps))
        except ConvergenceError as error:
            if method.is_smooth:
                raise
            raise ConvergenceError(
                f"{method!r} has a jump or a kink, and the matrix-free engine did not get within rtol = {self.rtol:g} "
                "of it: too many singular values lie near there. Use a smooth filter, such as "
                "Filter(lambda x: x**4 / (1 + x**4)) for a cut-off, or engine='spectral' up to 8192 unknowns. For a "
                "kink, a looser rtol may do."
            ) from error

    def _mean(self, data: Work, eps: float, method: Filter) -> Array:
        raise NotImplementedError

    def filtered(self, z: Array, eps: float, method: Filter, rtol: float) -> Array:
        """Return the estimate from a whitened frame `z`. `method` may be any function that is 0 at 0."""
        raise NotImplementedError

    def posterior_draw(self, eps: float, white: White) -> Array:
        """Draw from N(0, B^-1)."""
        raise NotImplementedError

    def wide_draw(self, eps: float, white: White, steps: int) -> Array:
        """Draw the error of an estimate that stops after so many `steps`. None is smaller than the posterior's."""
        raise NotImplementedError

    @property
    def most_steps(self) -> int:
        """The steps that one draw may take."""
        return min(max(self.gram.budget // 6, 200), self.settings.maxiter)

    def frame_noise(self, white: White) -> Array:
        """Return a whitened frame of noise."""
        return white(self.whitening.space, self.K.dimsd, self.is_complex)

    def prior_product(self, w: Array) -> Array:
        """Return P^-1 w."""
        raise NotImplementedError

    def influence(self, z: Array, eps: float, rtol: float) -> Array:
        """Return ``K B^-1 K* z``."""
        return self.K._matvec(self.filtered(z, eps, tikhonov, rtol))

    def dimension(self, eps: float) -> tuple[float, float]:
        space = self.whitening.space
        rtol = self.rtol if space.size <= policy.EXACT_UP_TO else 3e-3
        return trace(lambda z: self.influence(z, eps, rtol), space, self.is_complex)

    def quadratic(self, w: Array, eps: float, method: Filter, bias: bool) -> float:
        if self._factorises(method):
            return self._dense.quadratic(w, eps, method, bias)
        space, z, method = self.operator.domain, self.covariance(w, eps), self._at_eps(method, eps)
        total = space.dot(w, z) if bias else 0.0
        if not method.is_posterior(bias):
            excess = method.derived(lambda x: method.error(x, bias) - bias)
            rtol = max(self.rtol, 1e-5 if method.is_smooth else policy.DRAW_RTOL)
            total += space.dot(w, self.filtered(self.K._matvec(z), eps, excess, rtol))
        return max(total, 0.0)

    def _error(self, eps: float, method: Filter, bias: bool, white: White) -> Array:
        """Draw one error of the estimate. Raise a `ConvergenceError` if that takes a quarter of the budget."""
        if (key := (eps, method, bias)) in self._stalled:
            raise ConvergenceError("a draw did not converge")
        self._stalled.append(key)
        method = self._at_eps(method, eps)
        with self.gram.limited(max(self.gram.budget // 4, 2 * self.most_steps + 500)):
            if not bias:
                scatter = method if method.is_tikhonov else method.derived(lambda x: np.sqrt(method.moments(x)[1]))
                u = self.filtered(self.frame_noise(white), eps, scatter, policy.DRAW_RTOL)
            else:
                u = self.posterior_draw(eps, white)
            if bias and not method.is_tikhonov:
                excess = method.derived(lambda x: np.sqrt(method.error(x, bias)) - 1)
                u = u + self.filtered(self.K._matvec(u), eps, excess, policy.DRAW_RTOL)
        self._stalled.pop()
        return u

    def draw(self, eps: float, method: Filter, bias: bool, rng: np.random.Generator) -> Array:
        if self._factorises(method):
            return self._dense.draw(eps, method, bias, rng)
        try:
            return self._error(eps, method, bias, gaussian(rng))
        except ConvergenceError:
            most = self._at_eps(method, eps).most_error(bias)
            return math.sqrt(most) * self.wide_draw(eps, gaussian(rng), self.most_steps)

    def variance(self, eps: float, method: Filter, bias: bool) -> tuple[Array, float]:
        if self._factorises(method):
            return self._dense.variance(eps, method, bias)
        try:
            if self.operator.domain.size <= policy.EXACT_UP_TO:
                return self._entry_by_entry(eps, method, bias), 0.0
            return self.sampled(self._error(eps, method, bias, stratified(k)) for k in itertools.count())
        except ConvergenceError:
            (variance, error), most = self.wide_variance(eps), self._at_eps(method, eps).most_error(bias)
            return most * variance, math.hypot(error, math.sqrt(most) - 1)

    def _entry_by_entry(self, eps: float, method: Filter, bias: bool) -> Array:
        space = self.operator.domain
        entries = np.arange(space.size) if space.scattered else self.shown(np.arange(space.size)).ravel()
        exact = np.zeros(space.size)
        exact[entries] = [self.quadratic(space.unit(i, self.is_complex), eps, method, bias) for i in entries.tolist()]
        return self.shown(space.part(exact))

    def sampled(self, draws: Iterable[Array]) -> tuple[Array, float]:
        """Return the variance of as many `draws` as are needed and the budget allows."""
        end, space = self.gram.total + self.gram.budget, self.operator.domain
        return sampled_variance(map(self.shown, draws), space, self.settings, 0, lambda _: self.gram.total >= end)

    def wide_variance(self, eps: float) -> tuple[Array, float]:
        """Return at least the posterior's variance, and about how far above it the root may be. It never fails."""
        space, steps = self.operator.domain, self.most_steps
        variance, error = self.sampled(self.wide_draw(eps, stratified(k), steps) for k in itertools.count())
        half, whole = (squared(self.shown(self.wide_draw(eps, stratified(0), k))) for k in (-(-steps // 2), steps))
        return variance, max(error, space.mean(half) / (space.mean(whole) or 1) - 1)

    def mean_variance(self, eps: float, method: Filter) -> float:
        rng = np.random.default_rng(0)  # the same draws at every eps
        space = self.operator.domain
        draws = (self.shown(self.draw(eps, method, True, rng)) for _ in range(np.clip(20_000 // space.size, 2, 16)))
        return float(np.mean([space.mean(np.abs(draw) ** 2) for draw in draws]))

    def largest_gain(self) -> float:
        space = self.whitening.space
        start = space.normal(np.random.default_rng(0), self.is_complex)
        process = Lanczos(lambda z: self.K._matvec(self.prior_product(self.K._rmatvec(z))), start, space)
        process.extend(60)
        values, vectors = process.ritz()
        return float(values[-1] + abs(process.off_diagonal[-1] * vectors[-1, -1]))  # errs on the safe side


def probe_count(dimension: float) -> int:
    """Return how many random probes give an effective dimension of this size well enough."""
    return int(np.clip(policy.PROBED_MODES / max(dimension, 1), 1, policy.MOST_PROBES))


def from_nodes(data: Rule, probes: list[Rule], solver: Solver, least_eps: float) -> Spectrum:
    """Make a spectrum from the quadrature rules of the data and of random probes."""
    gain, count = (np.concatenate(part) for part in zip(*probes, strict=True))
    count, dof = count / len(probes), solver.whitening.dof
    # Probes also fall on masked entries, or on the smaller side only: the modes of no gain make up the difference.
    order = np.argsort(-gain)
    gain, count = np.append(gain[order], 0), np.diff(np.minimum(np.cumsum(count[order]), dof), prepend=0)
    count, power = np.r_[count, max(dof - count.sum(), 0), data[0] * 0], np.append(gain * 0, data[1])
    gain = np.append(gain, data[0])
    p = solver.prior._power
    strength = gain ** (1 / (2 if p is None else 1 + p))  # another prior is taken to damp as much as the operator
    return Spectrum(gain, strength, count, power, solver.whitening.parts, 0, least_eps)
