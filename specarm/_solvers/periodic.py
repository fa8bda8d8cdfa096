"""A blur on the periodic grid round its frame, where it would be diagonal if no entry were missing."""

import math
from functools import cached_property, partial

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Map, host, is_single, one_pass, single
from specarm._krylov import Settings
from specarm._least_squares import NoiseSpectrum, Whitening
from specarm._operators import Grid, squared
from specarm._solvers.frame_covariance import FrameCovariance
from specarm._solvers.gaps import Gaps, Preconditioner
from specarm._solvers.precision import ROUNDING, fits_single, suits_single


@one_pass
def _inverse_covariance(strength: Array, precision: Array, noise: Array, eps: float) -> Array:
    return eps * precision / (strength + noise * (eps * precision))


@one_pass
def _over_total(top: Array, strength: Array, precision: Array, noise: Array, eps: float) -> Array:
    return top / (strength + noise * (eps * precision))


@one_pass
def _squared_response(strength: Array, precision: Array, noise: Array, eps: float) -> Array:
    total = strength + noise * (eps * precision)
    return strength / total / total


class Modes:
    """The problem on the whole grid under the penalty ``eps * precision``; each array is (modes,).

    Attributes
    ----------
    inverse_covariance : ndarray
        That of a frame which covered the grid.
    """

    def __init__(self, periodic: "Periodic", precision: Array, eps: float) -> None:
        self._grid, self._suits_single, self._fill = periodic.grid, periodic.suits_single, list[Preconditioner]()
        self._top, self._noise = periodic.top, 1.0 if periodic.noise is None else periodic.noise
        self._terms = periodic.strength, precision, self._noise, eps
        self.inverse_covariance = _inverse_covariance(*self._terms)

    @cached_property
    def variance(self) -> Array:
        """The posterior's, if a frame covered the grid."""
        return _over_total(np.ones_like(self.inverse_covariance) * self._noise, *self._terms)

    @cached_property
    def response(self) -> Array:
        """What gives the estimate from a whole grid of data."""
        return np.conj(response := _over_total(self._grid.transfer, *self._terms), out=response)

    @cached_property
    def amplification(self) -> float:
        """The most by which that enlarges an error of the data, beside the best passed wave."""
        return math.sqrt(self._top * float(_squared_response(*self._terms).max())) or 1

    @cached_property
    def rounding(self) -> float:
        """The relative error that single precision leaves in the gaps; 0 if it is too much, so that double is used.

        Rounding is white noise on the frame, and its effect grows with the signal over the true noise.
        """
        if not self._suits_single:
            return 0.0
        with np.errstate(divide="ignore", over="ignore"):
            least, mean = host(np.stack([(variances := 1 / self._rounded).min(), variances.mean()])).tolist()
        rounding = ROUNDING * math.sqrt(mean / least)
        return rounding if rounding < policy.SINGLE_ERROR and fits_single(least) else 0.0

    @cached_property
    def _rounded(self) -> Array:
        return single(self.inverse_covariance)

    def weights(self, like: Array) -> Array:
        """Return `inverse_covariance` in the precision of another array."""
        return self._rounded if is_single(like) else self.inverse_covariance

    def fill(self, gaps: Gaps, rounded: bool) -> Map:
        """Return the preconditioner in the `gaps`."""
        self._fill = self._fill or [gaps.preconditioner(self.inverse_covariance)]
        return partial(self._fill[0], rounded=rounded)

    @cached_property
    def frame(self) -> FrameCovariance | None:
        """The covariance of the frame, unless it is so wide that its products would round the noise away."""
        is_sound = self.inverse_covariance.min() > 1e-13 * self.inverse_covariance.max()
        return FrameCovariance(self._grid, 1 / self.inverse_covariance, self._suits_single) if is_sound else None


class Periodic:
    """What the solvers of all priors share: the `grid`, and each mode's `strength` and `noise` (None if white).

    A volume is solved `by_frame`, until that once proves slow, as under a slanted PSF.
    """

    def __init__(self, grid: Grid, whitening: Whitening, settings: Settings) -> None:
        frame, colour = whitening.operator.dimsd, whitening.correlation
        self.grid, self.strength, self._observed = grid, squared(grid.transfer), whitening.observed
        self.noise = colour.power(grid.basis) if isinstance(colour, NoiseSpectrum) else None
        self.top = float(self.strength.max())
        self.suits_single = suits_single(grid.basis.size, settings) and fits_single(math.sqrt(self.top))
        is_volume = sum(n > 1 for n in frame) == 3 and whitening.observed is None and grid.basis.dims != frame
        self.by_frame = is_volume and (grid.basis.size > 2 * math.prod(frame) or max(frame) <= policy.FRAME_SIDE)
        self._latest: tuple[object, Modes] | None = None

    @cached_property
    def gaps(self) -> Gaps:
        """The entries of the grid that were not observed."""
        return Gaps(self.grid, self._observed)

    def modes(self, prior: object, precision: Array, eps: float) -> Modes:
        """Return the modes under a `prior` of this `precision`. Only the latest are kept."""
        if not (self._latest and self._latest[0] == (prior, eps)):
            self._latest = None
            self._latest = (prior, eps), Modes(self, precision, eps)
        return self._latest[1]
