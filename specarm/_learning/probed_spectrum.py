"""Choosing the prior for conjugate gradients, where no spectrum is known.

A solve for the data and one for a random probe give the evidence's exact gradient, band of frequencies by band. A small
diagonal problem with that same gradient is then fitted in full, and its optimum is where the next solves are made.
Where only a few modes are resolved, probes are too noisy and bands too mixed for that, and a `Sketch` takes over.
"""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from specarm._backend.arrays import host
from specarm._learning.averaging import alternatives
from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters, Sieve
from specarm._learning.evidence import Fit
from specarm._learning.lattice import Lattice
from specarm._learning.modal_spectrum import Sketch
from specarm._learning.noise_colour import fit_with_colour, overruling
from specarm._learning.periodogram import tapered_cells
from specarm._learning.whittle_fit import fit
from specarm._operators import Convolution
from specarm._solvers.conjugate_gradients import ConjugateGradientSolver, probe_count
from specarm._solvers.contract import Candidate, SolverFamily, WarmStart
from specarm._solvers.coordinates import Coordinates
from specarm._types import Array
from specarm.priors import Prior, Smoothness

_ROUNDS, _SETTLED, _REACH = 25, 0.15, math.log(1e3)
_DATA_RTOL, _PROBE_RTOL = 3e-3, 5e-2
_QUIETEST = 0.3
"""The most that one round may lower the noise's variance, as a factor."""

_LEAST_NOISE, _LEAST_NOISE_IF_WIDE = 1e-5, 1e-3
"""The least noise that is fitted, over the frame's rms variation.

A probed preconditioner misses the null space of a wide operator, where a solve takes some 10 steps over this number.
"""

_ENOUGH = 60
"""The steps after which a rough solve will do. The next round goes on from where it stopped."""


class ConjugateGradientFamily(SolverFamily):
    """The matrix-free engine for `Smoothness` and `Precision` priors."""

    name = "matrix-free"

    @cached_property
    def coordinates(self) -> Coordinates:
        """The working coordinates, which every shape of prior shares."""
        return Coordinates(self.whitening, self.prior)

    def build(self, prior: Prior) -> ConjugateGradientSolver:
        return ConjugateGradientSolver(self.coordinates, self.whitening, prior, self.settings)

    @cached_property
    def _bands(self) -> tuple[Array, Array, Array]:
        """The band of each working coordinate, and each band's number of modes and Laplacian eigenvalues' spread."""
        coordinates = self.coordinates
        if not isinstance(self.prior, Smoothness):
            return None, np.array([float(self.operator.domain.size)]), 0.0
        laplacian: Array = coordinates.basis.laplacian
        octaves = np.floor(-1.5 * np.log2((laplacian / 16).clip(1e-30)) + 0.37)
        band = np.unique(octaves, return_inverse=True)[1]
        return (
            coordinates.spread(band),
            host(np.bincount(band, coordinates.basis.counts)),
            coordinates.spread(laplacian),
        )

    def _by_band(self, a: Array, b: Array) -> Array:
        if len(self._bands[1]) == 1:
            return np.array([self.coordinates.space.dot(a, b)])
        return host(np.bincount(self._bands[0], (a.conj() * b).real))

    def _first_guess(self, y: Array, noise: float | None) -> Hyperparameters:
        prior, extent = self.prior, max(self.operator.dims)
        order = 0.0 if not isinstance(prior, Smoothness) else 1.5 if prior.order is None else prior.order
        length = (prior.length or max(extent / 8, 1.0)) if isinstance(prior, Smoothness) else 1.0
        shape = Hyperparameters(1.0, order, length, noise or 1.0)
        with np.errstate(divide="ignore"):
            gain = self.coordinates.symbol / self.build(shape.prior(prior)).precision
        gain = gain[np.isfinite(gain) & (gain > 0)]
        # The strongest tenth of the modes is resolved, unless that reaches down to rounding.
        own = max(float(np.quantile(gain, 0.9)), 1e-10 * float(gain.max())) if gain.size else 0.0
        eps = max(self.operator.domain.comm.exchange(own, "the first guess of alpha"))
        if eps == 0:
            raise ValueError("the operator is zero on every observed entry, so no alpha can be chosen")
        return replace(shape, eps=eps)

    def _measure(
        self, solver: ConjugateGradientSolver, y: Array, shape: Hyperparameters, memory: WarmStart, least: float
    ) -> tuple[BinnedSpectrum, Array] | None:
        """Return cells whose evidence has the true one's gradient at `shape`, and each band's weight in it.

        Return None as soon as fewer than `least` modes seem to be resolved.
        """
        coordinates, space, eps = self.coordinates, self.whitening.space, shape.eps
        c = solver.working_mean(solver.project(y, memory), eps, _DATA_RTOL, _ENOUGH)
        residual = self.whitening.apply(y) - coordinates.forward(c)
        misfit, energy = space.dot(residual, residual), eps * self._by_band(c, solver.penalty(c)).clip(0)
        rng, starts = np.random.default_rng(0), memory.setdefault("probes", {})
        taken = spread = where = weight = np.zeros(len(energy))
        count = 0
        while count == 0 or count < probe_count(taken.sum() / count):
            rhs = coordinates.adjoint(space.signs(rng, solver.is_complex))
            start = starts.get(count)
            starts[count] = x = solver.solve(
                rhs,
                eps,
                _PROBE_RTOL,
                start if start is not None and start.dtype == rhs.dtype else None,
                _ENOUGH,
                lambda *_: True,
            )
            penalty = eps * solver.penalty(x)
            taken, spread = taken + self._by_band(rhs, x), spread + self._by_band(x, penalty)
            where, weight = where + self._by_band(x, penalty * self._bands[2]), weight + self._by_band(x, penalty)
            count += 1
            if taken.sum() < least * count:
                return None
        # A band acts as `modes` equal modes that each take in the share f: taken = modes f, spread = modes f (1 - f).
        spread = (spread / count).clip(1e-300)
        taken = np.maximum(taken / count, spread).clip(max=self._bands[1] * (1 - 1e-9))
        share = np.maximum(1 - spread / taken, taken / self._bands[1]).clip(1e-12, 1 - 1e-9)
        dof = self.whitening.dof
        taken *= min(1, (dof - 0.5) / taken.sum())
        for lift in [0, *np.geomspace(1e-9, 1 - 1e-9, 120)]:  # until the bands claim no more than the frame holds
            f = (share + lift * (1 - share)).clip(max=1 - 1e-13)
            rest_count, rest_power = dof - (taken / f).sum(), misfit - (energy * (1 - f) / f).sum()
            if rest_count >= 0 and rest_power >= _QUIETEST * rest_count * misfit / (dof - taken.sum()):
                break
        laplacian = where / weight.clip(1e-300)
        gain = eps * shape.precision(laplacian) * f / (1 - f)
        modes, power = np.append(taken / f, max(rest_count, 0)), np.append(energy / (f * (1 - f)), max(rest_power, 0))
        extent = max(self.operator.dims)
        cells = BinnedSpectrum(np.append(gain, 0), np.append(laplacian, 1), modes, power, self.whitening.parts, extent)
        return cells, np.append(taken * f, 0)

    def _tapered(self, y: Array) -> tuple[BinnedSpectrum, Sieve] | tuple[None, None]:
        """Return a convolution's tapered spectrum, which shows the noise's colour, if that is still open."""
        A = self.operator
        is_open = self.whitening.plain and self.prior.learned
        return tapered_cells(A, y) if is_open and isinstance(A, Convolution) else (None, None)

    def shows_colour(self, y: Array, noise: float, evenness: float) -> bool:
        cells, _ = self._tapered(y)
        shape = cells and overruling(cells, self.prior, noise, True, None, evenness)
        return bool(shape and shape.colour)

    def candidates(self, y: Array, noise: float | None, memory: WarmStart) -> list[Candidate]:
        return self._iterate(y, noise, memory, 0.0) if noise else self._with_free_noise(y, memory, floored=True)

    def louder(self, y: Array, memory: WarmStart) -> list[Candidate]:
        return self._with_free_noise(y, memory, floored=False)

    def _with_free_noise(self, y: Array, memory: WarmStart, floored: bool) -> list[Candidate]:
        variation = self.variation(y) if floored else 0.0
        cells, sieve = self._tapered(y)
        cells = cells and cells.noisier(_LEAST_NOISE**2 * variation)
        shape = cells and fit_with_colour(cells, self.prior, None, True, sieve if self.is_image else None)
        if not (cells and shape and shape.colour):
            return self._iterate(y, None, memory, variation)
        engine = ConjugateGradientFamily(self.whitening.coloured(shape.colour), self.prior, self.settings)
        if not shape.added:
            return engine._iterate(y, None, memory, engine.variation(y) if floored else 0.0)
        # A broad colour overstates the finest modes' noise on purpose, so its level is not fitted again.
        level = shape.noise * cells.tint(shape)[1]
        return [replace(each, noise=level) for each in engine._iterate(y, level, memory, 0.0)]

    @cached_property
    def _sketch(self) -> tuple[Sketch, Lattice]:
        assert isinstance(self.prior, Smoothness)
        lattice = Lattice(self.prior, max(self.operator.dims), self.prior.margin)
        return Sketch(self.coordinates, self.whitening), lattice

    def _sketched(self, y: Array, noise: float | None, memory: WarmStart, variation: float) -> list[Candidate]:
        """Return the candidates of the smallest sketch with thrice as many modes as they resolve, if any."""
        (sketch, lattice), added = self._sketch, _LEAST_NOISE**2 * variation
        for draws in sketch.ranks:
            projected = sketch.project(y, draws)

            def candidate(prior: Smoothness, projected: tuple[Array, float] = projected) -> Candidate:
                solver = self.build(prior)
                spectrum = sketch.spectrum(*projected, prior).noisier(added)
                return Candidate(solver, solver.project(y, memory), spectrum, added=added)

            best = Fit(candidates := lattice.search(candidate, noise, whole=False), noise).best
            if len(projected[0]) < draws or 3 * best.spectrum.dimension(np.array(best.eps)) < draws:
                memory["sketched"] = True
                return candidates
        memory["sketched"] = False
        return []

    def _iterate(self, y: Array, noise: float | None, memory: WarmStart, variation: float) -> list[Candidate]:
        """Return the candidates. The frame's `variation` sets the least noise that is fitted; 0 sets none."""
        if memory.get("sketched") and (candidates := self._sketched(y, noise, memory, variation)):
            return candidates
        least = max(self._sketch[0].ranks, default=0) / 4 if self.prior.learned and "sketched" not in memory else 0
        shape = memory.get("shape") or self._first_guess(y, noise)
        if "shape" in memory and noise:  # the prior's variance carries over; the noise has fallen since
            shape = replace(shape, eps=shape.eps * noise / shape.noise, noise=noise)
        wide = self.coordinates.values is None and self.whitening.dof < 0.8 * self.operator.domain.size
        floor = (_LEAST_NOISE_IF_WIDE if wide else _LEAST_NOISE) ** 2 * variation
        previous, stride = shape, 1.0
        for round_ in range(_ROUNDS):
            self.settings.report(f"choosing the prior: round {round_ + 1}")
            solver = self.build(shape.prior(self.prior))
            while not (measured := self._measure(solver, y, shape, memory, least or -math.inf)):
                if candidates := self._sketched(y, noise, memory, variation):
                    return candidates
                least = 0
            cells, weight = measured
            guess = noise or float(cells.spectrum(shape).evidence(np.array(shape.eps))[1])
            added = max(floor - guess, 0.0)
            cells = cells.noisier(added)
            best = fit(cells, self.prior, noise, start=replace(shape, noise=guess + added))
            change = _log_change(shape, best, cells.laplacian)
            size = math.sqrt(float(np.average(change**2, weights=weight + 1e-300)))
            if np.sum(weight * change * _log_change(previous, shape, cells.laplacian)) < 0:
                stride /= 2  # it turned back
            settled = stride * size < _SETTLED * (1 + round_ / 5) or weight.sum() < 1e-6
            previous, shape = shape, _between(shape, best, min(stride, _REACH / max(size, 1e-9)))
            if settled:
                break
        memory["shape"] = shape
        chosen = replace(self._candidate(y, memory, cells, shape), added=added)
        if not self.prior.learned:
            return [chosen]
        probes = probe_count(float(chosen.spectrum.dimension(np.array(shape.eps))))
        make, fitted = partial(self._candidate, y, {}, cells), replace(shape, score=best.score)
        return [replace(chosen, alternatives=partial(alternatives, make, cells, self.prior, noise, fitted, probes))]

    def _candidate(self, y: Array, memory: WarmStart, cells: BinnedSpectrum, shape: Hyperparameters) -> Candidate:
        solver = self.build(shape.prior(self.prior))
        return Candidate(solver, solver.project(y, memory), cells.spectrum(shape, floor=shape.eps / 30), eps=shape.eps)


def _log_change(a: Hyperparameters, b: Hyperparameters, laplacian: Array) -> Array:
    """Return how the logarithm of each band's penalty changes from `a` to `b`."""
    return np.log((b.eps * b.precision(laplacian)).clip(1e-300) / (a.eps * a.precision(laplacian)).clip(1e-300))


def _between(a: Hyperparameters, b: Hyperparameters, part: float) -> Hyperparameters:
    length = a.length if a.length == b.length else a.length ** (1 - part) * b.length**part
    return Hyperparameters(a.eps ** (1 - part) * b.eps**part, a.order + part * (b.order - a.order), length, b.noise)
