"""The matrix-free solver for priors given by their precision: means and spectra from solves with B."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Map
from specarm._errors import ConvergenceError
from specarm._krylov import KrylovBasis, Lanczos, Settings, conjugate_gradients, error_bound
from specarm._least_squares import Spectrum, Whitening
from specarm._solvers.contract import Objective, SolverFamily
from specarm._solvers.coordinates import Coordinates
from specarm._solvers.gram import product_seconds
from specarm._solvers.iterative import RATIOS, Work, from_nodes, probe_count
from specarm._solvers.perturbed import PerturbedSolver
from specarm.filters import Filter, tikhonov
from specarm.priors import Prior

_SHIFT = 8.0
"""Other filters are polynomials in Tikhonov's at this multiple of eps, where they converge fastest."""


def _in_prior(taken: Array) -> Array:
    """Return the size, in the prior's norm, of Tikhonov's estimate of a mode of which it takes in this share."""
    return np.sqrt(np.abs(taken * (1 - taken)))


class ConjugateGradientSolver(PerturbedSolver):
    """For `Smoothness`, `Precision` and ``Power(0)``."""

    def working_mean(self, data: Work, eps: float, rtol: float, enough: int | None = None) -> Array:
        """Return Tikhonov's estimate as a working vector, starting from the last one.

        With `enough`, it is only so good that its objective is near the least, which is what the evidence needs.
        """
        z, space = self.whitening.apply(data.y), self.coordinates.space
        rhs, start = self.coordinates.adjoint(z), data.warm.get("solution")
        power = self.whitening.space.dot(z, z) if enough else 0.0

        def near_least(x: Array, r: Array, rz: float, steps: int) -> bool:
            objective = max(power - space.dot(x, rhs + r), 1e-14 * power)
            early = steps < (enough or 0)  # an early end may be a stall
            return rz <= 0.003 * objective and (not early or self.error_bound(r, eps) <= 0.5 * objective)

        data.warm["solution"] = self.solve(rhs, eps, rtol, start, enough, near_least if enough else None)
        return data.warm["solution"]

    def _mean(self, data: Work, eps: float, method: Filter) -> Array:
        if method.is_tikhonov:
            return self.coordinates.to_unknown(self.working_mean(data, eps, self.rtol))
        return self.filtered(self.whitening.apply(data.y), eps, method, self.rtol)

    def _tikhonov(self, z: Array, eps: float, rtol: float) -> Array:
        return self.coordinates.to_unknown(self.solve(self.coordinates.adjoint(z), eps, rtol))

    def filtered(self, z: Array, eps: float, method: Filter, rtol: float) -> Array:
        if method.is_tikhonov:
            return self._tikhonov(z, eps, rtol)
        if method.is_linear:
            return self.prior_product(self.K._rmatvec(z)) / eps
        if self.whitening.space.norm(z) == 0:
            return self.K._rmatvec(z)
        estimates, inner = KrylovBasis(self.operator.domain), max(rtol / 100, 10 * self.operator.precision)

        def influence(v: Array) -> Array:
            u = self._tikhonov(v, _SHIFT * eps, inner)
            estimates.append(u)
            return self.K._matvec(u)

        def factor(taken: Array) -> Array:
            taken = taken.clip(1e-10, 1 - 1e-15)
            return method(_SHIFT * taken / (1 - taken)) / taken

        process = Lanczos(influence, z, self.whitening.space, self.operator.precision)
        bound = None if method.is_smooth else partial(error_bound, factor, points=tikhonov(RATIOS), norm=_in_prior)
        return process.function(factor, rtol, self._settings_for(method), estimates, bound=bound)

    def spectrum(self, data: Work, eps: float) -> Spectrum:
        """Quadrature on Tikhonov's influence at `eps`, which resolves the gains within three decades of it.

        Each node costs a solve. After the read-out, as for a plot, a large problem gets fewer and a shorter reach.
        """
        space, rng, full = self.whitening.space, np.random.default_rng(0), policy.QUADRATURE_STEPS
        least, rough, tight = policy.BRIEF_QUADRATURE
        is_brief = data.is_read_out and self.operator.domain.size > policy.SEPARATE_UP_TO and not self.is_direct
        later, exact = rough if is_brief else 0.0, max(1e-8, 10 * self.operator.precision)

        def begun(start: Array, tolerances: Iterator[float]) -> Lanczos:
            return Lanczos(lambda z: self.influence(z, eps, next(tolerances)), start, space, self.operator.precision)

        def probe() -> Lanczos:
            return begun(space.signs(rng, self.is_complex), itertools.repeat(later or 1e-4))

        def nodes(process: Lanczos, steps: int) -> tuple[Array, Array]:
            process.extend(steps)
            taken, weights = process.quadrature()
            taken = taken.clip(0, 1 - 1e-12)
            return eps * taken / (1 - taken), weights

        before, first = self.gram.total, probe()
        gain, weights = nodes(first, least if is_brief else full)
        count, steps = probe_count(tikhonov(gain / eps) @ weights), full
        if is_brief:
            solves = policy.CURVE_SECONDS / product_seconds(self.whitening) * least / max(self.gram.total - before, 1)
            steps = int(np.clip(solves / (2 + count), least, full))
        probes = [nodes(first, steps), *(nodes(probe(), steps) for _ in range(count - 1))]
        # The signal's great weight lies on the first few vectors, so only those need many digits.
        tolerances = itertools.chain([exact] * tight, itertools.repeat(later or exact))
        of_data = nodes(begun(self.whitening.apply(data.y), tolerances), 2 * steps)
        return from_nodes(of_data, probes, self, eps / 1e3 * (full / steps) ** 2)

    def covariance(self, w: Array, eps: float) -> Array:
        self._require_unique(eps)
        return self.coordinates.to_unknown(self.solve(self.coordinates.from_unknown(w), eps, self.rtol))

    def rough_variance(self, eps: float) -> float:
        if not self.prior._on_grid:
            return super().rough_variance(eps)
        coordinates = self.coordinates
        return float(np.average(1 / (coordinates.symbol + eps * self.precision), weights=coordinates.basis.counts))

    def rough_mean(self, data: Work, eps: float, method: Filter) -> Array:
        rhs, last = self.coordinates.adjoint(self.whitening.apply(data.y)), data.warm.get("solution")
        if not method.is_tikhonov or last is None or last.shape != rhs.shape:
            return self.mean(data, eps, method)
        change = self.solve(rhs - self._normal(last, eps), eps, 0.1, None, 2 * policy.ROUGH_STEPS, lambda *_: True)
        return self.coordinates.to_unknown(last + change)

    def prior_product(self, w: Array) -> Array:
        coordinates, c = self.coordinates, self.coordinates.from_unknown(w)
        if self.prior._penalty:
            return conjugate_gradients(self.penalty, c, None, coordinates.space, self.settings, rtol=self.rtol / 10)
        return coordinates.to_unknown(c / self._diagonal)

    def largest_gain(self) -> float:
        try:
            return math.inf if self.operator.domain.total(not self.precision.all()) else super().largest_gain()
        except ConvergenceError:  # P is singular
            return math.inf

    def objective(self, data: Work, eps: float) -> Objective:
        coordinates, basis = self.coordinates, self.coordinates.basis

        def on_grid(map_: Map) -> Map:
            return lambda u: basis.inverse(coordinates.unfold(map_(coordinates.fold(basis.forward(u)))))

        centre = basis.inverse(coordinates.unfold(self.working_mean(data, eps, self.rtol)))
        grid, inverse = coordinates.grid, self._preconditioner(eps, False)
        ends = [partial(way, part=grid.inside) for way in (grid.crop, grid.embed)] if grid else []
        return Objective(on_grid(lambda c: self._normal(c, eps)), centre, inverse and on_grid(inverse), *ends)


class ConjugateGradientFamily(SolverFamily):
    """For `Smoothness` and `Precision` priors."""

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        self.coordinates = Coordinates(whitening, prior)
        self._coordinates = {(prior._margin, prior._kept): self.coordinates}
        if self.coordinates.values is None and whitening.dof < policy.WIDE * self.operator.domain.size:
            self.is_wide, self.least_noise = True, policy.LEAST_NOISE_IF_WIDE

    def build(self, prior: Prior) -> ConjugateGradientSolver:
        if (key := (prior._margin, prior._kept)) not in self._coordinates:
            self._coordinates[key] = Coordinates(self.whitening, prior)
        return ConjugateGradientSolver(self._coordinates[key], self, prior)
