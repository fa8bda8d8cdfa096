"""What the matrix-free solvers share: every error bar follows from solves."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._filters import Filter, tikhonov
from specarm._krylov import Lanczos, trace
from specarm._least_squares import Spectrum
from specarm._solvers.contract import Solver, SolverFamily, WarmStart
from specarm._solvers.variance import Effort, sampled_variance
from specarm.priors import Prior

Rule = tuple[Array, Array]
"""The gains and weights of a quadrature rule."""


@dataclass
class Work:
    """A frame, and what iterations have found out about it so far."""

    y: Array
    warm: WarmStart
    process: Any = None


class IterativeSolver(Solver):
    """Subclasses give `filtered`, `covariance`, `posterior_draw` and `prior_product`."""

    def __init__(self, family: SolverFamily, prior: Prior) -> None:
        super().__init__(family.whitening, prior, family.settings)
        self.gram = family.gram

    @property
    def rtol(self) -> float:
        """The tolerance asked for, or the best that the operator's precision allows."""
        return max(self.settings.rtol, 10 * self.operator.precision)

    def project(self, y: Array, warm: WarmStart) -> Work:
        return Work(y, warm)

    def filtered(self, z: Array, eps: float, method: Filter, rtol: float) -> Array:
        """Return the estimate from a whitened frame `z`. `method` may be any smooth function that is 0 at 0."""
        raise NotImplementedError

    def posterior_draw(self, eps: float, rng: np.random.Generator) -> Array:
        """Draw from N(0, B^-1)."""
        raise NotImplementedError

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
        space, z = self.operator.domain, self.covariance(w, eps)
        total = space.dot(w, z) if bias else 0.0
        if not method.is_posterior(bias):
            excess = Filter(lambda x: method.error(x, bias) - bias)
            total += space.dot(w, self.filtered(self.K._matvec(z), eps, excess, max(self.rtol, 1e-5)))
        return max(total, 0.0)

    def draw(self, eps: float, method: Filter, bias: bool, rng: np.random.Generator) -> Array:
        if not bias:
            noise = self.whitening.space.normal(rng, self.is_complex)
            return self.filtered(noise, eps, Filter(lambda x: np.sqrt(method.moments(x)[1])), policy.DRAW_RTOL)
        u = self.posterior_draw(eps, rng)
        if method.is_posterior(bias):
            return u
        excess = Filter(lambda x: np.sqrt(method.error(x, bias)) - 1)
        return u + self.filtered(self.K._matvec(u), eps, excess, policy.DRAW_RTOL)

    def variance(self, eps: float, method: Filter, bias: bool, effort: Effort) -> tuple[Array, float]:
        space = self.operator.domain
        if space.size > policy.EXACT_UP_TO:
            draw, is_spent = partial(self.draw, eps, method, bias), self.gram.budget(effort.share)[1]
            return sampled_variance(lambda rng: self.shown(draw(rng)), space, self.settings, effort, 0, is_spent)
        entries = np.arange(space.size) if space.scattered else self.shown(np.arange(space.size)).ravel()
        exact = np.zeros(space.size)
        exact[entries] = [self.quadratic(space.unit(i, self.is_complex), eps, method, bias) for i in entries.tolist()]
        return self.shown(space.part(exact)), 0.0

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
