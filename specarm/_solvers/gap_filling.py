"""Deconvolution with an unknown boundary or a mask: fill the gaps of a periodic grid, and the rest is diagonal."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, double, single
from specarm._krylov import REORTHOGONALISE_BELOW, Settings, conjugate_gradients, trace
from specarm._least_squares import NoiseSpectrum, Whitening
from specarm._solvers.conjugate_gradients import ConjugateGradientFamily, ConjugateGradientSolver
from specarm._solvers.contract import WarmStart
from specarm._solvers.draws import Steps, White
from specarm._solvers.iterative import Work
from specarm._solvers.periodic import Modes, Periodic
from specarm._solvers.precision import fits_single
from specarm.filters import Filter
from specarm.priors import Prior


def fills_gaps(whitening: Whitening, prior: Prior) -> bool:
    """Say whether the problem would be diagonal if a frame covered the whole periodic grid."""
    diagonal = prior._on_grid or prior._power == 0
    stationary = whitening.correlation is None or isinstance(whitening.correlation, NoiseSpectrum)
    return diagonal and stationary and whitening.operator._wraps and whitening.uniform and whitening.baseline is None


class GapFillingSolver(ConjugateGradientSolver):
    """Tikhonov's estimate and its posterior, at one FFT pair a step. Other filters go the general way."""

    def __init__(self, family: "GapFillingFamily", prior: Prior) -> None:
        super().__init__(family.coordinates, family, prior)
        self._periodic, self._grid, self._noise = family.periodic, family.periodic.grid, family.periodic.noise

    def _at(self, eps: float) -> Modes:
        return self._periodic.modes(self.prior, self.precision, eps)

    def _from_frame(self, at: Modes, y: Array, is_small: Callable[[Array], bool], warm: WarmStart) -> Array:
        """Return the coefficients of `y` with its gaps filled, by a solve on the frame; None if that does not serve."""
        if not (self._periodic.by_frame and at.frame):
            return None
        warm["frame"], steps, self._periodic.by_frame = at.frame.solve(y, is_small, self.settings, warm.get("frame"))
        self.gram.spend(2 * steps)
        return at.frame.continued(warm["frame"]) if self._periodic.by_frame else None

    def _weighted(self, at: Modes, w: Array, rounded: bool) -> Array:
        """Return the inverse covariance, restricted to the gaps, times `w` or each row of it."""
        gaps = self._periodic.gaps
        self.gram.spend((2 + (gaps.holes.transforms if gaps.holes else 0)) * (w.size // (gaps.space.size or 1)))
        coefficients = gaps.coefficients(w, rounded)
        coefficients *= at.weights(coefficients)
        return gaps.values(coefficients)

    def _in_gaps(self, at: Modes, rhs: Array, rtol: float, rounded: bool = False, **tests: Any) -> Array:
        """Solve in the gaps. The rows of a stack are solved as one system, so they should be statistically alike."""
        gaps = self._periodic.gaps
        space, fill = gaps.space.whole(rhs.size), at.fill(gaps, rounded)

        def apply(w: Array) -> Array:
            return self._weighted(at, w.reshape(rhs.shape), rounded).ravel()

        def precondition(r: Array) -> Array:
            return fill(r.reshape(rhs.shape)).ravel()

        options = {"sharp": gaps.only_strips, **tests}
        return conjugate_gradients(apply, rhs.ravel(), precondition, space, self.settings, rtol, **options).reshape(
            rhs.shape
        )

    @property
    def _floor(self) -> float:
        """The energy of a harmless error in the gaps under unit noise; 0 unless the preconditioner can measure it."""
        return policy.CLOSE_ENOUGH**2 if self._periodic.suits_single and self._periodic.gaps.only_strips else 0.0

    def _filled(self, at: Modes, y: Array, size: float, rtol: float, floor: float, warm: WarmStart) -> Array:
        """Return the coefficients of the frame `y`, of this norm, with its gaps filled to `rtol` or the energy `floor`.

        Each round solves for a change. It does so in single precision if it can, but unless `rtol` is rough the
        residual that it starts from is found in double.
        """
        gaps, scale, w = self._periodic.gaps, size / at.amplification, warm.get("gaps")
        space, rounding = gaps.space, at.rounding * fits_single(size / math.sqrt(y.size))
        rounded, nothing = rounding > 0, space.zeros(self.is_complex)

        def residual(w: Array) -> tuple[Array, Array]:
            coefficients = gaps.coefficients(w, rounded and rtol >= policy.SINGLE_ERROR, y)
            return coefficients, -gaps.values(at.weights(coefficients) * coefficients)

        is_warm = w is not None and (w.shape, w.dtype) == (nothing.shape, nothing.dtype) and space.norm(w) < 100 * size
        w, aim, reference = (w, rtol, None) if is_warm else (nothing, rtol if floor else max(rtol, rounding), None)
        while True:
            if w is not nothing and reference is None and not gaps.only_strips:
                reference = space.dot(whole := residual(nothing)[1], at.fill(gaps, rounded)(whole))
            coefficients, rhs = residual(w)
            change = self._in_gaps(at, rhs, aim, rounded, scale=scale, reference=reference, floor=floor)
            warm["gaps"] = w = w + change
            length, energy = space.dots((change, change), (change, rhs)) if rounded else (0.0, 0.0)
            if rounding**2 * energy < floor or (aim == rtol and rounding**2 * length <= (rtol * scale) ** 2):
                coefficients += gaps.coefficients(change, rounded)
                return coefficients
            aim = rtol

    def completed(self, data: Work, eps: float, rtol: float) -> Array:
        """Return the coefficients of the frame with its gaps filled, so that the estimate is within `rtol`.

        If a large frame's noise has been fitted, it is enough that no functional errs by more than a small part of
        its error bar, which the energy in the gaps bounds. For a rough `rtol` the result may be in single precision.
        """
        at, norm = self._at(eps), self.operator.codomain.norm
        y = data.y if self.whitening.weights is None else data.y * self.whitening.weights
        limit = rtol * (size := norm(y)) / 2  # what is left on a frame lies in well passed waves, and is not amplified
        if (whole := self._from_frame(at, y, lambda r: norm(r) <= limit, data.warm)) is not None:
            return whole
        return self._filled(at, y, size, rtol, self._floor * data.noise, data.warm)

    def _unknown(self, coefficients: Array) -> Array:
        return double(self._grid.crop(self._grid.basis.inverse(coefficients, overwrite=True), self._grid.inside))

    def _estimate(self, at: Modes, coefficients: Array) -> Array:
        """Return the unknown from the coefficients of a whole grid of data, which are destroyed."""
        coefficients *= at.response
        return self._unknown(coefficients)

    def _mean(self, data: Work, eps: float, method: Filter) -> Array:
        if not method.is_tikhonov:
            return super()._mean(data, eps, method)
        return self._estimate(self._at(eps), self.completed(data, eps, self.rtol))

    rough_mean = ConjugateGradientSolver.mean

    def _tikhonov(self, z: Array, eps: float, rtol: float) -> Array:
        if self._noise is not None:
            return super()._tikhonov(z, eps, rtol)
        return self._estimate(self._at(eps), self.completed(Work(z, {}), eps, rtol))

    def dimension(self, eps: float) -> tuple[float, float]:
        if self._noise is None:
            return super().dimension(eps)

        # The influence of coloured noise is not symmetric on the frame, but it has the same trace.
        def influence(y: Array) -> Array:
            return self.operator._matvec(self._estimate(self._at(eps), self.completed(Work(y, {}), eps, 3e-3)))

        return trace(influence, self.operator.codomain, self.is_complex)

    def covariance(self, w: Array, eps: float) -> Array:
        at, grid = self._at(eps), self._grid
        coefficients = grid.basis.forward(grid.embed(w.astype(complex) if self.is_complex else w, grid.inside))
        filled = self._in_gaps(at, self._periodic.gaps.values(at.response.conj() * coefficients), self.rtol / 10)
        return self._unknown(at.variance * coefficients + at.response * self._periodic.gaps.coefficients(filled))

    def _white(self, white: White, rounded: bool = False) -> Array:
        noise = white(self._grid.space, self._grid.basis.dims, self.is_complex)
        return self._grid.basis.forward(single(noise) if rounded else noise)

    _widest_block = 1  # its draws take only a few steps

    @property
    def _batch(self) -> int:
        """Draws share their passes where each pass is short. Short vectors are reorthogonalised, one by one."""
        grid, is_large = self._grid.space, self.operator.domain.size > policy.TWO_DRAWS_FROM
        if self._periodic.by_frame or self._periodic.gaps.space.size < REORTHOGONALISE_BELOW:
            return 1
        return 1 if grid.size > grid.short else 2 if is_large else 8

    def _sampled_parts(self, eps: float, whites: Sequence[White], steps: Steps) -> list[Array]:
        """Draw the error that not knowing the gaps adds."""
        at, grid = self._at(eps), self._grid
        rounded = at.rounding > 0 and not self._periodic.by_frame
        noises = [self._white(white, rounded) for white in whites]
        if self._periodic.by_frame and at.frame:
            data = noises[0] / np.sqrt(at.inverse_covariance)
            y = grid.crop(grid.basis.inverse(data), grid.frame)
            if (whole := self._from_frame(at, y, lambda r: np.abs(r).max() < policy.DRAW_RESIDUAL, {})) is not None:
                data -= whole
                return [self._estimate(at, data)]
        gaps, stack = self._periodic.gaps, np.stack(noises)
        del noises

        def error(filled: Array) -> Array:
            return self._estimate(at, gaps.coefficients(filled, rounded))

        steps.shown = lambda filled: self.shown(error(filled))
        stack *= np.sqrt(at.weights(stack))
        return list(map(error, self._in_gaps(at, gaps.values(stack), 0, rounded, until=steps, floor=self._floor)))

    def _known_variance(self, eps: float) -> float:
        return float(np.average(self._at(eps).variance, weights=self._grid.basis.counts))

    def _known_part(self, eps: float, white: White) -> Array:
        return self._unknown(np.sqrt(self._at(eps).variance) * self._white(white))


class GapFillingFamily(ConjugateGradientFamily):
    """For blurs with an unknown or periodic boundary."""

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        assert self.coordinates.grid
        self.periodic = Periodic(self.coordinates.grid, whitening, settings)

    def build(self, prior: Prior) -> GapFillingSolver:
        return GapFillingSolver(self, prior)
