"""Spectra that list the modes themselves: from a factorisation, from quadrature, or on a random subspace."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, host
from specarm._krylov import KrylovBasis
from specarm._learning.evidence import Candidate, Fit
from specarm._learning.lattice import Lattice, extended
from specarm._learning.measurement import Measurement, Source
from specarm._least_squares import Spectrum
from specarm._operators import squared
from specarm._solvers import (
    Coordinates,
    DenseFamily,
    GolubKahanFamily,
    ModalSolver,
    Solver,
    SolverFamily,
    WarmStart,
    dense_work,
    gaussian,
)
from specarm.priors import Prior, Smoothness


@dataclass
class Listed(Measurement):
    """The `candidate` of a fixed `prior`, or those of a `lattice`. `finer` stands for `refined`."""

    candidate: Callable[[Prior], Candidate]
    prior: Prior
    lattice: Lattice | None = None
    whole: bool = True
    finer: Callable[[Fit], Measurement | None] = lambda fit: None

    def candidates(self, noise: float | None, added: float) -> list[Candidate]:
        def noisier(prior: Prior) -> Candidate:
            plain = self.candidate(prior)
            return replace(plain, spectrum=plain.spectrum.noisier(added)) if added else plain

        return self.lattice.search(noisier, noise, self.whole) if self.lattice else [noisier(self.prior)]

    def refined(self, fit: Fit) -> Measurement | None:
        return self.finer(fit)


def _of_modes(solver: ModalSolver, y: Array, otherwise: Callable[[], Measurement | None]) -> Measurement:
    """Return the spectrum of the frame `y`. If it calls for an eps that `solver` cannot serve, `otherwise` does."""
    data = solver.project(y, {})
    candidate = Candidate(solver, data, solver.spectrum(data, 1.0))

    def finer(fit: Fit) -> Measurement | None:
        return otherwise() if solver.least_eps and min(fit.best.summit, fit.best.eps) < solver.least_eps else None

    return Listed(lambda _: candidate, solver.prior, finer=finer)


class Factorised(Source):
    """Exact spectra, at the cost of a factorisation for each shape, which is kept. Small problems try `whole`."""

    def __init__(self, family: SolverFamily, modes: int) -> None:
        super().__init__(family)
        self._lattice = Lattice(family.prior, max(family.operator.dims)) if family.prior.learned else None
        self._whole, self._solvers = modes <= policy.WHOLE_LATTICE, dict[Prior, Solver]()

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        exact = partial(self._exactly, y, warm)
        leading = self.family.leading if isinstance(self.family, DenseFamily) else None
        return _of_modes(leading, y, exact) if leading else exact()

    def _exactly(self, y: Array, warm: WarmStart) -> Measurement:
        family, project = self.family, self.family.project(y, warm)

        @cache
        def candidate(prior: Prior) -> Candidate:
            if prior not in self._solvers:
                self._solvers[prior] = family.build(prior) if self._lattice else family.solver
            data = project(solver := self._solvers[prior])
            return Candidate(solver, data, solver.spectrum(data, 1.0))

        return Listed(candidate, family.prior, self._lattice, self._whole)


class Quadrature(Source):
    """Gauss quadrature from Golub-Kahan steps, which are added until it holds at the evidence's peak.

    A stored matrix under a `Power` prior goes over to the eigenvectors of K* K once the steps have cost as much.
    """

    family: GolubKahanFamily

    @cached_property
    def _by_gram(self) -> ModalSolver:
        family = self.family
        return DenseFamily(family.whitening, family.prior, family.settings).by_gram()

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        family, solver = self.family, self.family.solver
        data = solver.project(y, warm)
        may_factorise = family.prior._power is not None and dense_work(family.operator, family.prior) < math.inf

        def listed(spectrum: Spectrum | None, may_factorise: bool) -> Any:
            def finer(fit: Fit) -> Measurement | None:
                refined = partial(solver.refined, data, fit.best.spectrum, fit.best.summit / 3)
                if may_factorise and family.gram.has_paid_for_modes:
                    return _of_modes(self._by_gram, y, lambda: listed(refined() or spectrum, False))
                return listed(refined(), may_factorise)

            return spectrum and Listed(lambda _: Candidate(solver, data, spectrum), solver.prior, None, True, finer)

        return listed(solver.refined(data, None, 0.0), may_factorise)


class Sketch(Source):
    """A random subspace of the frames, on which the evidence of every prior is exact (Halko, Martinsson, Tropp 2011).

    Where the data resolve few modes, it holds all the signal, and the rest of the frame is noise. It grows by a fixed
    sequence of vectors, at a product each with K and K*, and serves any data.
    """

    def __init__(self, family: SolverFamily) -> None:
        super().__init__(family)
        self._prior, space = extended(family.prior, family.operator), family.whitening.space
        self._coordinates = Coordinates(family.whitening, self._prior)
        self._lattice = Lattice(self._prior, max(family.operator.dims))
        self._basis, self._rows = KrylovBasis(space), list[Array]()
        self._rng, self._drawn = np.random.default_rng(0), [0]
        self._factors: dict[tuple[int, Prior], tuple[Spectrum, Array]] = {}
        longest = max(self._coordinates.space.size, space.share)
        self.ranks = [rank for rank in policy.SKETCH_RANKS if rank * longest <= policy.SKETCH_ENTRIES]

    @cached_property
    def _root(self) -> Array:
        """The standard deviations of the mildly smooth prior that the vectors are drawn from."""
        basis = self._coordinates.basis
        return self._coordinates.spread(Smoothness(1, max(basis.dims)).precision(basis.laplacian) ** -0.5)

    def _extend(self, draws: int) -> int:
        """Return the number of independent vectors among the first `draws`."""
        coordinates = self._coordinates
        while len(self._drawn) <= draws and self._drawn[-3:] != [len(self._rows)] * 3:  # until the range is used up
            z = coordinates.forward(self._root * coordinates.white(gaussian(self._rng)))
            if (q := self._basis.include(z, max(1e-10, 100 * self.family.operator.precision))) is not None:
                self._rows.append(coordinates.adjoint(q))
            self._drawn.append(len(self._rows))
        return self._drawn[min(draws, len(self._drawn) - 1)]

    def _modes(self, rank: int, prior: Prior) -> tuple[Spectrum, Array]:
        """Return the spectrum under `prior` without data, and the rotation from the subspace's basis to its modes."""
        if (rank, prior) not in self._factors:
            coordinates, whitening = self._coordinates, self.family.whitening
            precision = prior._precisions(coordinates.basis, None)
            precision = np.maximum(precision, 1e-6 * precision[precision > 0].min())  # a free constant is a loose one
            rows, scales = np.stack(self._rows[:rank]), coordinates.spread(precision**-0.5)
            rows *= scales
            gain, vectors = np.linalg.eigh(host(rows.conj() @ rows.T))
            rows *= scales
            if prior._margin:  # rough modes reach far into it, and that part is not the unknown's
                rows = coordinates.basis.inverse(rows)[:, prior._margin : -prior._margin]
            lengths = np.sum(vectors.conj() * (host(rows.conj() @ rows.T) @ vectors), axis=0).real
            gain, count = np.where(gain > 1e-15 * gain[-1], gain, 0), np.append(np.ones(rank), whitening.dof - rank)
            strength = gain**2 / np.maximum(lengths, 1e-15 * lengths.max())
            spectrum = Spectrum(np.append(gain, 0), np.append(strength, 0), count, count, whitening.parts)
            self._factors[rank, prior] = spectrum, vectors.conj().T
        return self._factors[rank, prior]

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        return self.of_size(0, y, warm, lambda: None)

    def of_size(self, step: int, y: Array, warm: WarmStart, otherwise: Callable[[], Measurement | None]) -> Measurement:
        """Measure on ``ranks[step]`` vectors. If the largest sketch proves too small, `otherwise` takes over."""
        draws, family = self.ranks[step], self.family
        rank, z = self._extend(draws), family.whitening.apply(y)
        if rank == 0:
            raise ValueError("the operator is zero on every observed entry, so no alpha can be chosen")
        coefficients = host(self._basis.coefficients(z))[:rank]
        rest = family.whitening.space.norm(z - self._basis.combine(coefficients)) ** 2

        @cache
        def candidate(prior: Prior) -> Candidate:
            (spectrum, rotation), solver = self._modes(rank, prior), family.build(prior)
            solver.sketch = self._rows[:rank]  # type: ignore[attr-defined]
            power = np.append(squared(rotation @ coefficients), rest)
            return Candidate(solver, solver.project(y, warm), spectrum.with_power(power))

        def finer(fit: Fit) -> Measurement | None:
            spectrum, eps, _ = fit.summary
            if rank < draws or policy.SKETCH_EXCESS * spectrum.dimension(np.array(eps)) < draws:
                return None
            return self.of_size(step + 1, y, warm, otherwise) if step + 1 < len(self.ranks) else otherwise()

        return Listed(candidate, self._prior, self._lattice, False, finer)
