"""What filters, rules and error bars may ask of an engine.

Everything here is in whitened units: ``B = K* K + eps P`` is the posterior precision when the noise has variance 1, and
the prior mean is 0. Unknowns and frames are flat.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from specarm._filters import Filter
from specarm._krylov import Settings
from specarm._least_squares.spectrum import Spectrum
from specarm._least_squares.whitening import Whitened, Whitening
from specarm._types import Array
from specarm.priors import Prior

if TYPE_CHECKING:
    from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters

WarmStart = dict[str, Any]
"""What an engine leaves with a filter after one read-out, to start the next from."""


@dataclass(frozen=True)
class Objective:
    """B as a map on a grid that holds the unknown, for solvers with constraints."""

    apply: Callable[[Array], Array]
    centre: Array
    """The unconstrained minimiser on that grid."""
    inside: tuple[slice, ...]
    shape: tuple[int, ...]


class Solver:
    """One operator, one shape of noise and one shape of prior, factorised once."""

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        self.whitening, self.prior, self.settings = whitening, prior, settings
        self.operator = whitening.operator
        self.is_complex = whitening.parts == 2

    @cached_property
    def K(self) -> Whitened:
        """The whitened operator."""
        return Whitened(self.whitening)

    def shown(self, u: Array) -> Array:
        """Return the part of a flat unknown that estimates report, on its grid."""
        return u.reshape(self.operator.dims)[self.operator.window]

    def project(self, y: Array, memory: WarmStart) -> Any:
        """Do the work that a frame `y` (m,), not yet whitened, needs once for every eps."""
        raise NotImplementedError

    def mean(self, data: Any, eps: float, method: Filter) -> Array:
        """Return the estimate (n,) from projected `data` by this `method`."""
        raise NotImplementedError

    def spectrum(self, data: Any, eps: float) -> Spectrum:
        """Return the spectrum of projected `data`, accurate for some decades around `eps` at least."""
        raise NotImplementedError

    def dimension(self, eps: float) -> tuple[float, float]:
        """Return the effective dimension, trace(B^-1 K* K), and its standard error."""
        raise NotImplementedError

    def covariance(self, w: Array, eps: float) -> Array:
        """Return B^-1 w."""
        raise NotImplementedError

    def quadratic(self, w: Array, eps: float, method: Filter, bias: bool) -> float:
        """Return the expected squared error of ``<w, estimate>``."""
        raise NotImplementedError

    def variance(self, eps: float, method: Filter, bias: bool) -> tuple[Array, float]:
        """Return the expected squared error of each `shown` entry, and the relative sampling error of its root."""
        raise NotImplementedError

    def mean_variance(self, eps: float, method: Filter) -> float:
        """Return the average of `variance`, as a smooth function of eps."""
        return float(np.mean(self.variance(eps, method, True)[0]))

    def rough_variance(self, eps: float) -> float:
        """Return a number that costs no solve, and ranks the systems of one engine by their `mean_variance`."""
        return 1 / eps

    def draw(self, eps: float, method: Filter, bias: bool, rng: np.random.Generator) -> Array:
        """Draw one error of the estimate, (n,)."""
        raise NotImplementedError

    def largest_gain(self) -> float:
        """Return the largest eigenvalue of ``P^-1 K* K``; inf if P is singular."""
        raise NotImplementedError

    def objective(self, data: Any, eps: float) -> Objective | None:
        """Return the quadratic form that the mean minimises; None if the prior has no cheap precision."""
        return None


@dataclass(frozen=True)
class Candidate:
    """One shape of prior that the data may favour, with the data projected for it."""

    solver: Solver
    data: Any
    spectrum: Spectrum
    cells: "BinnedSpectrum | None" = None
    """The same data by spatial frequency, if the engine has them."""
    shape: "Hyperparameters | None" = None
    """What was fitted to them."""
    eps: float | None = None
    """The evidence's choice, if the engine has already had to make it."""
    noise: float | None = None
    """The variance of a mode's noise that goes with that eps, if it is neither the stated nor the likeliest one."""
    added: float = 0.0
    """The variance that was added to each mode before its noise was fitted, since iterations stall without noise."""
    log_prior: float = 0.0
    """How plausible this shape was before the data."""
    inflation: float = 1.0
    """The factor on the prior's variance in error bars, for a learned shape that the data follow only roughly."""
    alternatives: "Callable[[], list[tuple[Candidate, float]]] | None" = None
    """For a shape that was fitted and not picked from a list: those that error bars allow for, with log evidences."""


class SolverFamily:
    """Makes the systems of one model under one shape of noise.

    Attributes
    ----------
    name, reason : str
        Which of "spectral", "matrix-free" and "direct" this is, and why it was chosen.
    averages : bool
        Whether further values of eps are so cheap that error bars can be averaged over them.
    """

    name = reason = ""
    averages = False

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        self.whitening, self.prior, self.settings = whitening, prior, settings
        self.operator = whitening.operator
        self.is_image = sum(n > 1 for n in self.operator.dimsd) > 1

    def build(self, prior: Prior) -> Solver:
        """Factorise the problem for a prior of fixed shape."""
        raise NotImplementedError

    @cached_property
    def solver(self) -> Solver:
        """The solver of the model's own prior, which must be of fixed shape."""
        return self.build(self.prior)

    def variation(self, y: Array) -> float:
        """Return the mean squared mode of the frame `y`, whitened and less its constant part."""
        whitening, dot = self.whitening, self.whitening.space.dot
        z, level = whitening.apply(y), whitening.apply(np.ones_like(y))
        z = z - level * (dot(level, z) / (dot(level, level) or 1))
        return dot(z, z) / whitening.dof

    def shows_colour(self, y: Array, noise: float, evenness: float) -> bool:
        """Say whether the frame `y` contradicts white noise of this variance in a way that `candidates` cannot show."""
        return False

    def candidates(self, y: Array, noise: float | None, memory: WarmStart) -> list[Candidate]:
        """Return the shapes of prior that explain the frame `y` well, if one mode's noise variance is `noise`."""
        data = self.solver.project(y, memory)
        return [Candidate(self.solver, data, self.solver.spectrum(data, 1.0))]

    def louder(self, y: Array, memory: WarmStart) -> list[Candidate]:
        """Return the `candidates` with the noise fitted, for a frame that holds more of it than was stated."""
        return self.candidates(y, None, memory)
