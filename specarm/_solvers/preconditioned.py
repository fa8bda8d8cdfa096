"""Solving with ``B = K* K + eps P`` in working coordinates: by preconditioned conjugate gradients, or by its factor."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import scipy.linalg

from specarm import _policy as policy
from specarm._backend import Array, Map, double, single
from specarm._errors import ConvergenceError
from specarm._krylov import KrylovBasis, Sound, block_conjugate_gradients, conjugate_gradients
from specarm._operators import by_rows, squared, thin_svd
from specarm._solvers.contract import SolverFamily, require_seen
from specarm._solvers.coordinates import Coordinates, locally_averaged
from specarm._solvers.draws import Steps, gaussian
from specarm._solvers.gaps import Gaps
from specarm._solvers.gram import Overspent
from specarm._solvers.iterative import IterativeSolver
from specarm._solvers.precision import ROUNDING, fits_single, suits_single
from specarm.priors import Prior


class PreconditionedSolver(IterativeSolver):
    """A step costs a product each with K and K*, and two transforms."""

    def __init__(self, coordinates: Coordinates, family: SolverFamily, prior: Prior) -> None:
        super().__init__(family, prior)
        self.coordinates = coordinates
        self._is_unique = False
        self.sketch: list[Array] = []  # K* of orthonormal frames that hold nearly all that the data resolve
        self._preconditioned: tuple[tuple[float, bool], Map | None] = ((math.nan, False), None)

    @cached_property
    def precision(self) -> Array:
        """The diagonal of P in the basis `coordinates.frequencies`; exact except for a `Precision`."""
        basis = self.coordinates.frequencies
        if self.prior._on_grid:
            precision = self.prior._precisions(basis, None)
            if not precision.all():
                self._require_seen([self.coordinates.space.unit(0, self.is_complex)])
            return precision
        if not self.prior._penalty:
            return self.operator.domain.xp.ones(basis.modes)
        self._require_seen(self._free_polynomials())
        rng, P = np.random.default_rng(0), self.prior._penalty
        rows = [squared(basis.forward(P._matvec(basis.inverse(P.domain.signs(rng, False))))) for _ in range(2)]
        return locally_averaged(np.sqrt(sum(rows) / 2), basis.dims)

    def _free_polynomials(self) -> list[Array]:
        """Return an orthonormal basis of the quadratics that the penalty leaves free, as those of differences do."""
        space, basis = self.operator.domain, KrylovBasis(self.operator.domain)
        axes = [1.0, *np.indices((space.size,) if space.scattered else self.operator.dims).reshape(-1, space.size)]
        vectors = []
        for a, b in itertools.combinations_with_replacement(axes, 2):
            if (q := basis.include(space.part(np.ones(space.size) * a * b), 1e-10)) is not None:
                vectors.append(q)
        images, noise = [self.penalty(q) for q in vectors], space.signs(np.random.default_rng(0), False)
        values, mixes = np.linalg.eigh([[space.dot(q, image) for image in images] for q in vectors])
        free = values < 10 * np.finfo(float).eps * space.dot(noise, self.penalty(noise)) / space.size
        return [basis.combine(mix) for mix in mixes.T[free]]

    def _require_unique(self, eps: float) -> None:
        """Raise if B has any null space: what a solve cannot recover of a random vector lies there."""
        if self._is_unique or not self.prior._penalty:
            return
        space = self.coordinates.space
        lost = self.coordinates.white(gaussian(np.random.default_rng(0)))
        with suppress(ConvergenceError):  # a slow solve shows nothing either way
            for _ in range(2):
                lost = lost - self.solve(self._normal(lost, eps), eps, self.rtol, sound=lambda *_: True)
                if (left := space.norm(lost)) < 0.01:
                    break
            else:
                self._require_seen([lost / left])
        self._is_unique = True

    def _require_seen(self, free: list[Array]) -> None:
        """Raise unless the data see all combinations of these orthonormal, unpenalised working vectors."""
        images, space = [self.coordinates.forward(c) for c in free], self.whitening.space
        if not images:
            return
        strength = np.linalg.eigvalsh([[space.dot(a, b) for a in images] for b in images])
        largest = max(space.comm.exchange(float(self.coordinates.symbol.max()), "the operator's norm"))
        require_seen(strength, largest, self.operator)

    @cached_property
    def _diagonal(self) -> Array:
        return self.coordinates.spread(self.precision)

    def penalty(self, c: Array) -> Array:
        """Return P times a working vector, or a stack of them."""
        return self.prior._penalty._matvecs(c) if self.prior._penalty else self._diagonal * c

    @property
    def _may_form(self) -> bool:
        """Whether a factorisation may take over. With a sketch, it would save nothing."""
        return self.gram.may_form and self.gram.fits(self.coordinates.space.size) and not self.sketch

    @property
    def is_direct(self) -> bool:
        """Whether a factorisation has taken over."""
        return self.gram.is_due and self._may_form

    @cached_property
    def _surely_seen(self) -> Array:
        """A cautious diagonal of K* K: 0 if there are gaps, where only the prior holds."""
        whitening = self.whitening
        if whitening.observed is not None or self.coordinates.basis.dims != self.operator.dimsd:
            return 0.0
        return self.coordinates.symbol * (0.1 * (1 if whitening.weights is None else whitening.weights.min() ** 2))

    def _may_round(self, rhs: Array, eps: float, rtol: float) -> bool:
        """Say whether products in single precision are good enough for this rough solve."""
        coordinates = self.coordinates
        is_rough = rtol >= policy.SINGLE_ERROR and suits_single(coordinates.space.size, self.settings)
        if not (is_rough and self.prior._on_grid and coordinates.keeps_single):
            return False
        top, size = float(coordinates.symbol.max()), math.sqrt(float(np.mean(squared(rhs))))
        if not (fits_single(top) and fits_single(size, size / top)):
            return False
        condition = top / (self._surely_seen + eps / self._prior_variance).clip(1e-100)
        return ROUNDING * math.sqrt(float(np.mean(condition**2))) < rtol

    def _normal(self, c: Array, eps: float, rounded: bool = False) -> Array:
        image = double(self.coordinates.normal(single(c))) if rounded else self.coordinates.normal(c)
        image = self.coordinates.space.xp.ascontiguousarray(image)
        self.coordinates.space.combine(image.ravel(), 1, eps, self.penalty(c).ravel())
        return image

    def _preconditioner(self, eps: float, trusting: bool) -> Map | None:
        if self._preconditioned[0] != (eps, trusting):
            self._preconditioned = (eps, trusting), self._approximate_inverse(eps, trusting)
        return self._preconditioned[1]

    def _approximate_inverse(self, eps: float, trusting: bool) -> Map | None:
        coordinates = self.coordinates
        if self.sketch:
            return self._deflating(eps)
        in_frequencies = coordinates.frequencies is coordinates.basis
        if not in_frequencies and not self.prior._penalty:
            return None  # K* K + eps I has a cluster at eps, which a rough preconditioner would only spread
        inverse = 1 / (coordinates.symbol + eps * self.precision)
        if coordinates.values is None and not trusting:  # a probed symbol averages over directions that K hardly sees
            penalty = eps * self.precision
            inverse = (coordinates.symbol / 3 + penalty) ** -0.9 * penalty.clip(1e-12 * coordinates.symbol) ** -0.1
        if not in_frequencies:
            basis = coordinates.frequencies
            return lambda r: basis.inverse(inverse * basis.forward(r), overwrite=True)
        diagonal = coordinates.spread(inverse)
        if not (coordinates.grid and self.operator._wraps and coordinates.basis.dims != self.operator.dimsd):
            return lambda r: diagonal * r
        # Woodbury's formula takes the strips past the frame out of the spectral model.
        gaps, phase = self._strips, np.exp(1j * np.angle(coordinates.values))
        colour = 1.0 if coordinates.colour is None else coordinates.colour
        coupling = phase * np.sqrt(coordinates.symbol / colour) * inverse
        fill = gaps.preconditioner(eps * self.precision * inverse / colour)

        def apply(r: Array) -> Array:
            filled = gaps.coefficients(fill(gaps.values(coupling * coordinates.unfold(r))))
            return diagonal * r + coordinates.fold(coupling.conj() * filled)

        return apply

    def _deflating(self, eps: float) -> Callable[[Array], Array]:
        """Return the inverse of B if K* K were what the `sketch` shows of it (Frangella, Tropp and Udell 2023)."""
        scales = self.coordinates.spread(np.sqrt(self._prior_variance))
        _, s, vh = thin_svd(np.stack(self.sketch) * scales)

        def apply(r: Array) -> Array:
            inside = vh.conj() @ (r := scales * r)
            outside = r - inside @ vh
            outside -= (vh.conj() @ outside) @ vh
            return scales * (outside / eps + (inside / (eps + s**2)) @ vh)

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
        r = coordinates.frequencies.forward(r) if self.prior._penalty else r
        return coordinates.space.dot(r, self._prior_variance * r) / eps

    def solve(
        self,
        rhs: Array,
        eps: float,
        rtol: float,
        start: Array = None,
        enough: int | None = None,
        sound: Sound | None = None,
        until: Steps | None = None,
    ) -> Array:
        """Return the working vector B^-1 rhs. By default it is `sound` once its error bound is ``sqrt(rtol)``."""

        def within_prior(x: Array, r: Array, rz: float, steps: int) -> bool:
            return self.error_bound(r, eps) <= rtol * eps * space.dot(x, self.penalty(x))

        def counted(c: Array) -> Array:
            if self.is_direct:
                raise Overspent
            self.gram.spend(2)
            return self._normal(c, eps, rounded)

        space, settings, rounded = self.coordinates.space, self.settings, self._may_round(rhs, eps, rtol)
        if not self.is_direct:
            precondition = self._preconditioner(eps, bool(until and until.trusting))
            with suppress(Overspent):
                tests = rtol, start, enough, sound or within_prior
                return conjugate_gradients(counted, rhs, precondition, space, settings, *tests, until=until)
        direct = partial(scipy.linalg.cho_solve, (self._factor(eps), True), check_finite=False)
        if enough or rtol >= policy.DRAW_RTOL:
            return direct(rhs)
        return conjugate_gradients(partial(self._normal, eps=eps), rhs, direct, space, settings, rtol, sharp=True)

    def solve_together(self, rhs: Array, eps: float, until: Steps) -> Array:
        """Return B^-1 times each row of `rhs`, which is destroyed. `until` sees the first row."""
        if len(rhs) == 1 or self.is_direct:
            return by_rows(lambda row: self.solve(row, eps, policy.DRAW_RTOL, until=until), rhs)

        def counted(rows: Array) -> Array:
            self.gram.spend(2 * len(rows))
            return self._normal(rows, eps)

        precondition = partial(by_rows, self._preconditioner(eps, until.trusting) or np.copy)
        space, settings = self.coordinates.space, self.settings
        return block_conjugate_gradients(counted, rhs, precondition, space, settings, lambda k, x: until(k, x[0]))

    def _factor(self, eps: float) -> Array:
        def add_penalty(matrix: Array) -> None:
            if (unseen := self.coordinates.unseen) is not None:
                matrix[unseen] = matrix[:, unseen] = 0
            if self.prior._penalty:
                matrix += eps * self.prior._penalty.todense()
            else:
                matrix[np.diag_indices(len(matrix))] += eps * self._diagonal

        return self.gram.factor((self.prior, eps), self.coordinates, add_penalty)

    def root(self, eps: float) -> Array:
        if not self.is_direct:
            return None
        self._require_unique(eps)
        lower = self._factor(eps)
        inverse = scipy.linalg.get_lapack_funcs("trtri", [lower])(lower.T, lower=False)[0].T
        return self.coordinates.rows_to_unknown(inverse).T.conj()
