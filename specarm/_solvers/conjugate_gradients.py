"""The matrix-free solver for priors given by their precision: preconditioned conjugate gradients on K* K + eps P."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from specarm._errors import ConvergenceError
from specarm._filters import Filter, tikhonov
from specarm._krylov import Lanczos, Settings, conjugate_gradients
from specarm._krylov.basis import KrylovBasis
from specarm._krylov.cg import Sound
from specarm._least_squares.spectrum import Spectrum
from specarm._least_squares.whitening import Whitening
from specarm._solvers.contract import Objective
from specarm._solvers.coordinates import Coordinates, locally_averaged
from specarm._solvers.gaps import Gaps
from specarm._solvers.iterative import DRAW_RTOL, IterativeSolver, Work
from specarm._solvers.modal import require_seen, squared
from specarm._types import Array
from specarm.priors import Precision, Prior, Smoothness

_SHIFT = 8.0
"""Other filters are polynomials in Tikhonov's at this multiple of eps, where they converge fastest."""

_QUADRATURE_STEPS = 24

_DRAW_ERROR = 0.1
"""A draw has variance 1 in every direction under B, and its squared error in all of them together stays below this."""


class ConjugateGradientSolver(IterativeSolver):
    """For `Smoothness`, `Precision` and ``Power(0)``. A step costs a product each with K and K*, and two transforms."""

    def __init__(self, coordinates: Coordinates, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        self.coordinates = coordinates
        self._preconditioned: tuple[float, Callable[[Array], Array] | None] = (math.nan, None)

    @cached_property
    def precision(self) -> Array:
        """The diagonal of P in the basis `coordinates.frequencies`; exact except for a `Precision`."""
        basis = self.coordinates.frequencies
        if isinstance(self.prior, Smoothness):
            precision = self.prior.precision(basis.laplacian)
            if not precision.all():
                require_seen(np.array([self._constant_gain()]), float(self.coordinates.symbol.max()))
            return precision
        if not isinstance(self.prior, Precision):
            return self.operator.domain.xp.ones(basis.modes)
        rng, P = np.random.default_rng(0), self.prior.operator
        rows = [squared(basis.forward(P._matvec(basis.inverse(P.domain.signs(rng, False))))) for _ in range(2)]
        return locally_averaged(np.sqrt(sum(rows) / 2), basis.dims)

    def _constant_gain(self) -> float:
        image = self.coordinates.forward(self.coordinates.space.unit(0, self.is_complex))
        return self.whitening.space.dot(image, image)

    @cached_property
    def _diagonal(self) -> Array:
        return self.coordinates.spread(self.precision)

    def penalty(self, c: Array) -> Array:
        """Return P times a working vector."""
        return self.prior.operator._matvec(c) if isinstance(self.prior, Precision) else self._diagonal * c

    def _normal(self, c: Array, eps: float) -> Array:
        image = self.coordinates.adjoint(self.coordinates.forward(c))
        self.coordinates.space.combine(image, 1, eps, self.penalty(c))
        return image

    def _preconditioner(self, eps: float) -> Callable[[Array], Array] | None:
        coordinates = self.coordinates
        in_frequencies = coordinates.frequencies is coordinates.basis
        if not in_frequencies and not isinstance(self.prior, Precision):
            return None  # K* K + eps I has a cluster at eps, which a rough preconditioner would only spread
        inverse = 1 / (coordinates.symbol + eps * self.precision)
        if coordinates.values is None:  # a probed symbol averages over directions that K hardly sees: trust it less
            inverse = (coordinates.symbol / 3 + eps * self.precision) ** -0.9 * (eps * self.precision).clip(
                1e-12 * coordinates.symbol
            ) ** -0.1
        if not in_frequencies:
            basis = coordinates.frequencies
            return lambda r: basis.inverse(inverse * basis.forward(r), overwrite=True)
        diagonal = coordinates.spread(inverse)
        if not (coordinates.grid and self.operator._wraps and coordinates.basis.dims != self.operator.dimsd):
            return lambda r: diagonal * r
        # Woodbury's formula takes the strips past the frame out of the spectral model.
        gaps, phase = self._strips, np.exp(1j * np.angle(coordinates.values))
        coupling = phase * np.sqrt(coordinates.symbol) * inverse
        fill = gaps.preconditioner(eps * self.precision * inverse)

        def apply(r: Array) -> Array:
            filled = gaps.coefficients(fill(gaps.values(coupling * coordinates.unfold(r))))
            return diagonal * r + coordinates.fold(coupling.conj() * filled)

        return apply

    @cached_property
    def _strips(self) -> Gaps:
        assert self.coordinates.grid
        return Gaps(self.coordinates.grid)

    @cached_property
    def _prior_variance(self) -> Array:
        """One over `precision`. The data see a free direction, so it counts as the loosest other."""
        return 1 / np.maximum(self.precision, self.precision[self.precision > 0].min() if self.precision.any() else 1)

    def error_bound(self, r: Array, eps: float) -> float:
        """Return ``<r, (eps P)^-1 r>``, which is at least ``<e, B e>`` for the error e that leaves the residual r."""
        coordinates = self.coordinates
        if coordinates.frequencies is coordinates.basis:
            return coordinates.space.dot(r, coordinates.spread(self._prior_variance) * r) / eps
        r = coordinates.frequencies.forward(r) if isinstance(self.prior, Precision) else r
        return coordinates.space.dot(r, self._prior_variance * r) / eps

    def solve(
        self,
        rhs: Array,
        eps: float,
        rtol: float,
        start: Array = None,
        enough: int | None = None,
        sound: Sound | None = None,
    ) -> Array:
        """Return the working vector B^-1 rhs. By default it is `sound` once its error bound is ``sqrt(rtol)``."""

        def within_prior(x: Array, r: Array, rz: float, steps: int) -> bool:
            return self.error_bound(r, eps) <= rtol * eps * space.dot(x, self.penalty(x))

        known, precondition = self._preconditioned
        if known != eps:
            self._preconditioned = known, precondition = eps, self._preconditioner(eps)
        space = self.coordinates.space
        return conjugate_gradients(
            lambda c: self._normal(c, eps),
            rhs,
            precondition,
            space,
            self.settings,
            rtol=rtol,
            start=start,
            enough=enough,
            sound=sound or within_prior,
        )

    def working_mean(self, data: Work, eps: float, rtol: float, enough: int | None = None) -> Array:
        """Return Tikhonov's estimate as a working vector, starting from the last one.

        With `enough`, it is only so good that its objective is near the least, which is what the evidence needs.
        """
        z, space = self.whitening.apply(data.y), self.coordinates.space
        rhs, start = self.coordinates.adjoint(z), data.memory.get("solution")
        power = self.whitening.space.dot(z, z) if enough else 0.0

        def near_least(x: Array, r: Array, rz: float, steps: int) -> bool:
            objective = max(power - space.dot(x, rhs + r), 1e-14 * power)
            early = steps < (enough or 0)  # an early end may be a stall
            return rz <= 0.003 * objective and (not early or self.error_bound(r, eps) <= 0.5 * objective)

        fits = start is not None and (start.shape, start.dtype) == (rhs.shape, rhs.dtype)
        data.memory["solution"] = self.solve(
            rhs, eps, rtol, start if fits else None, enough, near_least if enough else None
        )
        return data.memory["solution"]

    def mean(self, data: Work, eps: float, method: Filter) -> Array:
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
        return process.function(factor, rtol, self.settings, estimates)

    def spectrum(self, data: Work, eps: float) -> Spectrum:
        """Quadrature on Tikhonov's influence at `eps`, which resolves the gains within three decades of it."""
        space, rng = self.whitening.space, np.random.default_rng(0)

        def nodes(start: Array, rtol: float, steps: int = _QUADRATURE_STEPS) -> tuple[Array, Array]:
            process = Lanczos(lambda z: self.influence(z, eps, rtol), start, space, self.operator.precision)
            process.extend(steps)
            taken, weights = process.quadrature()
            taken = taken.clip(0, 1 - 1e-12)
            return eps * taken / (1 - taken), weights

        data_gain, power = nodes(
            self.whitening.apply(data.y), max(1e-8, 10 * self.operator.precision), 2 * _QUADRATURE_STEPS
        )
        probes = [nodes(space.signs(rng, self.is_complex), 1e-4)]
        probes += [
            nodes(space.signs(rng, self.is_complex), 1e-4)
            for _ in range(probe_count(tikhonov(probes[0][0] / eps) @ probes[0][1]) - 1)
        ]
        return from_nodes((data_gain, power), probes, self.whitening, eps / 1e3)

    def covariance(self, w: Array, eps: float) -> Array:
        return self.coordinates.to_unknown(self.solve(self.coordinates.from_unknown(w), eps, self.rtol))

    def rough_variance(self, eps: float) -> float:
        if not isinstance(self.prior, Smoothness):
            return super().rough_variance(eps)
        coordinates = self.coordinates
        return float(np.average(1 / (coordinates.symbol + eps * self.precision), weights=coordinates.basis.counts))

    def posterior_draw(self, eps: float, rng: np.random.Generator) -> Array:
        coordinates = self.coordinates
        rhs, white = coordinates.adjoint(self.whitening.space.normal(rng, self.is_complex)), coordinates.white(rng)
        if isinstance(self.prior, Precision):
            white = Lanczos(self.penalty, white, coordinates.space).function(square_root, DRAW_RTOL / 10, self.settings)
        else:
            white = np.sqrt(self._diagonal) * white
        coordinates.space.combine(rhs, 1, math.sqrt(eps), white)
        c = self.solve(rhs, eps, DRAW_RTOL, sound=lambda x, r, *_: self.error_bound(r, eps) <= _DRAW_ERROR)
        return coordinates.to_unknown(c)

    def prior_product(self, w: Array) -> Array:
        coordinates, c = self.coordinates, self.coordinates.from_unknown(w)
        if isinstance(self.prior, Precision):
            return conjugate_gradients(self.penalty, c, None, coordinates.space, self.settings, rtol=self.rtol / 10)
        return coordinates.to_unknown(c / self._diagonal)

    def largest_gain(self) -> float:
        try:
            return math.inf if self.operator.domain.total(not self.precision.all()) else super().largest_gain()
        except ConvergenceError:  # P is singular
            return math.inf

    def objective(self, data: Work, eps: float) -> Objective:
        coordinates, basis = self.coordinates, self.coordinates.basis

        def apply(u: Array) -> Array:
            return basis.inverse(coordinates.unfold(self._normal(coordinates.fold(basis.forward(u)), eps)))

        centre = basis.inverse(coordinates.unfold(self.working_mean(data, eps, self.rtol)))
        if coordinates.grid:
            return Objective(apply, centre, coordinates.grid.inside, basis.dims)
        return Objective(apply, centre, (slice(None),), centre.shape)


def square_root(values: Array) -> Array:
    """Return the root of eigenvalues that are not negative, up to rounding."""
    if values.min() < -1e-6 * values.max():
        raise ValueError("the prior has negative eigenvalues; it must be positive semi-definite")
    return np.sqrt(values.clip(0))


def probe_count(dimension: float) -> int:
    """Return how many random probes give an effective dimension of this size to about 5%, and alpha well enough."""
    return int(np.clip(800 / max(dimension, 1), 1, 16))


def from_nodes(
    data: tuple[Array, Array], probes: list[tuple[Array, Array]], whitening: Whitening, floor: float
) -> Spectrum:
    """Make a spectrum from the quadrature rules (gains, weights) of the data and of random probes."""
    gain, count = (np.concatenate(part) for part in zip(*probes, strict=True))
    count = count / len(probes)
    # Probes also fall on masked entries, or on the smaller side only: the modes of no gain make up the difference.
    order = np.argsort(-gain)
    gain, count = gain[order], np.diff(np.minimum(np.cumsum(count[order]), whitening.dof), prepend=0)
    gain, count = np.append(gain, 0), np.append(count, max(whitening.dof - count.sum(), 0))
    return Spectrum(
        np.append(gain, data[0]), np.append(count, data[0] * 0), np.append(gain * 0, data[1]), whitening.parts, 0, floor
    )
