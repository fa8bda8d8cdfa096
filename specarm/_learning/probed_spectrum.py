"""A spectrum for conjugate gradients, where none is known.

A solve for the data and one for a random probe give the evidence's exact gradient, band of frequencies by band. A small
diagonal problem with that same gradient is then fitted in full, and its optimum is where the next solves are made.
Where only a few modes are resolved, probes are too noisy and bands too mixed for that, and a `Sketch` takes over.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, host
from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._learning.evidence import Candidate, Fit
from specarm._learning.measurement import Binned, Measurement, Source
from specarm._learning.modal_spectrum import Sketch
from specarm._learning.whittle_fit import whittle_fit
from specarm._least_squares import Spectrum, merged
from specarm._operators import squared
from specarm._solvers import ConjugateGradientFamily, ConjugateGradientSolver, Solver, WarmStart, probe_count


class Probed(Source):
    """For `Smoothness` and `Precision` priors on any operator."""

    family: ConjugateGradientFamily

    @cached_property
    def _sketch(self) -> Sketch:
        return Sketch(self.family)

    @cached_property
    def _bands(self) -> tuple[Array, Array, Array]:
        """The band of each working coordinate, each band's number of modes, and each coordinate's Laplacian."""
        coordinates = self.family.coordinates
        if not self.family.prior._on_grid:
            return None, np.array([float(self.family.operator.domain.size)]), 0.0
        laplacian: Array = coordinates.basis.laplacian
        band = np.unique(np.floor(-1.5 * np.log2((laplacian / 16).clip(1e-30)) + 0.37), return_inverse=True)[1]
        modes = host(np.bincount(band, coordinates.basis.counts))
        return coordinates.spread(band), modes, coordinates.spread(laplacian)

    def _by_band(self, a: Array, b: Array) -> Array:
        if len(self._bands[1]) == 1:
            return np.array([self.family.coordinates.space.dot(a, b)])
        return host(np.bincount(self._bands[0], (a.conj() * b).real))

    def _first_guess(self, noise: float | None) -> Hyperparameters:
        family, (order, length) = self.family, self.family.prior._shape()
        order, length = 1.5 if order is None else order, length or max(max(family.operator.dims) / 8, 1.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = family.coordinates.symbol / family.build(family.prior._with_shape(order, length)).precision
        gain = gain[np.isfinite(gain) & (gain > 0)]
        # The strongest tenth of the modes is resolved, unless that reaches down to rounding.
        own = max(float(np.quantile(gain, 0.9)), 1e-10 * float(gain.max())) if gain.size else 0.0
        eps = max(family.operator.domain.comm.exchange(own, "the first guess of alpha"))
        if eps == 0:
            raise ValueError("the operator is zero on every observed entry, so no alpha can be chosen")
        return Hyperparameters(eps, order, length, noise or 1.0)

    def _by_mode(self, solver: ConjugateGradientSolver, eps: float, c: Array, other: Any) -> Spectrum:
        """Return the spectrum, under an `other` solver's prior, that gives the estimate `c` if K* K is its symbol."""
        coordinates, strength, basis = solver.coordinates, solver.coordinates.symbol, solver.coordinates.frequencies
        c = coordinates.unfold(c) if basis is coordinates.basis else basis.forward(c)
        count = np.ones_like(strength) * (1 if basis.counts is None else basis.counts)
        seen = strength * other.precision > 0
        power = (count * squared(c * (strength + eps * solver.precision)))[seen] / strength[seen]
        columns = merged(strength[seen] / other.precision[seen], strength[seen], count[seen], power)
        return Spectrum(*columns, solver.whitening.parts)

    def measure(self, y: Array, noise: float | None, warm: WarmStart) -> Measurement:
        if "point" not in warm:
            return self.at(self._first_guess(noise), y, warm)
        point = warm["point"]  # the prior's variance carries over; the noise has fallen since
        return self.at(replace(point, eps=point.eps * noise / point.noise, noise=noise) if noise else point, y, warm)

    def at(self, point: Hyperparameters, y: Array, warm: WarmStart) -> Measurement:
        """Measure a spectrum whose evidence has the true one's gradient at `point`, or else take the sketch."""

        def without_sketch() -> Measurement:
            warm["sketch"] = False
            return self.at(point, y, warm)

        if warm.get("sketch"):
            return self._sketch.of_size(0, y, warm, without_sketch)
        family, eps, dof = self.family, point.eps, self.family.whitening.dof
        solver = family.build(family.prior._with_shape(point.order, point.length))
        few = max(self._sketch.ranks, default=0) / 4 if family.prior.learned and "sketch" not in warm else 0
        coordinates, space, bands = family.coordinates, family.whitening.space, self._bands[1]
        rng, starts = np.random.default_rng(0), warm.setdefault("probes", {})
        taken = spread = where = np.zeros(len(bands))
        count = 0
        while count == 0 or count < probe_count(taken.sum() / count):
            rhs, start = coordinates.adjoint(space.signs(rng, solver.is_complex)), starts.get(count)
            starts[count] = x = solver.solve(rhs, eps, policy.PROBE_RTOL, start, policy.ROUGH_STEPS, lambda *_: True)
            penalty, count = eps * solver.penalty(x), count + 1
            taken, spread = taken + self._by_band(rhs, x), spread + self._by_band(x, penalty)
            where = where + self._by_band(x, penalty * self._bands[2])
            if few and taken.sum() < few * count:
                warm["sketch"] = True
                return self.at(point, y, warm)
        c = solver.working_mean(solver.project(y, warm), eps, policy.DATA_RTOL, policy.ROUGH_STEPS)
        residual = family.whitening.apply(y) - coordinates.forward(c)
        misfit, energy = space.dot(residual, residual), eps * self._by_band(c, solver.penalty(c)).clip(0)
        # A band acts as `modes` equal modes that each take in the share f: taken = modes f, spread = modes f (1 - f).
        laplacian, spread = where / spread.clip(1e-300), (spread / count).clip(1e-300)
        taken = np.maximum(taken / count, spread).clip(max=bands * (1 - 1e-9))
        share = np.maximum(1 - spread / taken, taken / bands).clip(1e-12, 1 - 1e-9)
        taken *= min(1, (dof - 0.5) / taken.sum())
        for lift in [0, *np.geomspace(1e-9, 1 - 1e-9, 120)]:  # until the bands claim no more than the frame holds
            f = (share + lift * (1 - share)).clip(max=1 - 1e-13)
            rest_count, rest_power = dof - (taken / f).sum(), misfit - (energy * (1 - f) / f).sum()
            if rest_count >= 0 and rest_power >= 0:
                break
        strength = np.append(eps * point.precision(laplacian) * f / (1 - f), 0)
        modes, power = np.append(taken / f, max(rest_count, 0)), np.append(energy / (f * (1 - f)), max(rest_power, 0))
        parts, extent = family.whitening.parts, max(family.operator.dims)
        bins = BinnedSpectrum(strength, np.append(laplacian, 1), modes, power, parts, extent)
        by_mode = None if family.operator.domain.scattered else partial(self._by_mode, solver, eps, c)
        again = partial(self.at, y=y, warm=warm)
        weight, project = np.append(taken * f, 0), family.project(y, warm)
        return _Gradient(family, project, bins, point, None, count, weight=weight, by_mode=by_mode, warm=warm, at=again)


@dataclass(kw_only=True)
class _Gradient(Binned):
    """It holds only near `start`, so steps are limited, and halved whenever they turn back."""

    at: Callable[[Hyperparameters], Measurement]
    warm: WarmStart
    by_mode: Callable[[Solver], Spectrum] | None
    weight: Array  # of each band in the evidence's gradient
    previous: Hyperparameters | None = None
    stride: float = 1.0
    rounds: int = 0
    is_local = True

    def _change(self, to: Hyperparameters | None) -> Array:
        """Return how the logarithm of each band's penalty changes from `start`, scaled so that its norm is an rms."""
        assert self.start
        old, new = ((p.eps * p.precision(self.bins.laplacian)).clip(1e-300) for p in (self.start, to or self.start))
        return np.log(new / old) * np.sqrt(self.weight / self.weight.sum().clip(1e-300))

    def fitted(self, bins: BinnedSpectrum, noise: float | None) -> Hyperparameters:
        assert self.start
        guess = noise or float(bins.spectrum(self.start).evidence(np.array(self.start.eps))[1])
        return whittle_fit(bins, self.family.prior, noise, start=replace(self.start, noise=guess))

    def candidate(self, bins: BinnedSpectrum, point: Hyperparameters) -> Candidate:
        spectrum = bins.spectrum(point, least_eps=point.eps / policy.SPECTRUM_REACH)
        plain = super().candidate(bins, point)
        return replace(plain, spectrum=spectrum, by_mode=self.by_mode and partial(self.by_mode, plain.solver))

    def after(self, fit: Fit) -> Measurement | None:
        a, b = self.start, fit.candidates[0].point
        assert a and b
        size = float(np.linalg.norm(self._change(b)))
        stride = self.stride / 2 if self._change(b) @ self._change(self.previous) > 0 else self.stride
        part = min(stride, policy.LONGEST_STEP / max(size, 1e-9))
        eps, order = a.eps * (b.eps / a.eps) ** part, a.order + part * (b.order - a.order)
        length = a.length if a.length == b.length else a.length * (b.length / a.length) ** part
        self.warm["point"] = point = Hyperparameters(eps, order, length, b.noise)
        settled = stride * size < policy.PROBING_SETTLED * (1 + self.rounds / 5) or self.weight.sum() < 1e-6
        if self.rounds == policy.PROBING_ROUNDS or settled:
            return None
        following = self.at(point)
        if isinstance(following, _Gradient):
            following.previous, following.stride, following.rounds = a, stride, self.rounds + 1
        return following
