"""What filters, rules and error bars may ask of a solver.

Everything here is in whitened units: ``B = K* K + eps P`` is the posterior precision when the noise has variance 1, and
the prior mean is 0. Unknowns and frames are flat.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Map
from specarm._krylov import Settings
from specarm._least_squares import Spectrum, Whitened, Whitening
from specarm._operators import Operator
from specarm._solvers.gram import Gram
from specarm.filters import Filter
from specarm.priors import Prior

WarmStart = dict[str, Any]
"""What iterations leave with a filter after one read-out, to start the next from."""


@dataclass(frozen=True)
class Objective:
    """B as a map on a grid that holds the unknown, for solvers with constraints."""

    apply: Callable[[Array], Array]
    centre: Array
    """The unconstrained minimiser on that grid."""
    precondition: Map | None
    """A rough inverse of `apply`."""
    crop: Callable[[Array], Array] = lambda grid: grid
    """Gives the unknown that a grid holds."""
    embed: Callable[[Array], Array] = lambda unknown: unknown
    """Its adjoint."""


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

    def project(self, y: Array, warm: WarmStart) -> Any:
        """Do the work that a frame `y` (m,), not yet whitened, needs once for every eps."""
        raise NotImplementedError

    def mean(self, data: Any, eps: float, method: Filter) -> Array:
        """Return the estimate (n,) from projected `data` by this `method`."""
        raise NotImplementedError

    def rough_mean(self, data: Any, eps: float, method: Filter) -> Array:
        """Return it only so well that its distance from the last one is about right."""
        return self.mean(data, eps, method)

    def spectrum(self, data: Any, eps: float) -> Spectrum:
        """Return the spectrum of projected `data`, accurate for some decades around `eps` at least."""
        raise NotImplementedError

    def dimension(self, eps: float) -> tuple[float, float]:
        """Return the effective dimension, trace(B^-1 K* K), and its standard error."""
        raise NotImplementedError

    def root(self, eps: float) -> Array:
        """Return F with ``B^-1 = F F*`` if that is at hand, and otherwise None."""
        return None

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
        """Return a number that costs no solve, and ranks the solvers of one family by their `mean_variance`."""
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


class SolverFamily:
    """Makes the solvers of one operator and one shape of noise, for each shape of prior. It keeps what they share.

    Attributes
    ----------
    engine : str
        Which of "spectral", "matrix-free" and "direct" it belongs to.
    exact : bool
        Whether its spectra are exact, and further values of eps so cheap that error bars can be averaged over them.
    is_wide : bool
        Whether it iterates on an undersampled problem.
    least_noise : float
        The least noise that its solves can bear, over the frame's rms variation.
    """

    engine, exact, is_wide, least_noise = "matrix-free", False, False, policy.LEAST_NOISE

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        self.whitening, self.prior, self.settings = whitening, prior, settings
        self.operator, self.gram = whitening.operator, Gram(whitening)

    def build(self, prior: Prior) -> Solver:
        """Return the solver for a prior of fixed shape."""
        raise NotImplementedError

    def project(self, y: Array, warm: WarmStart) -> Callable[[Any], Any]:
        """Return the function that projects the frame `y` for any of its solvers, doing their common work once."""
        return lambda solver: solver.project(y, warm)

    @cached_property
    def solver(self) -> Solver:
        """The solver of the model's own prior, which must be of fixed shape."""
        return self.build(self.prior)


def require_seen(strength: Array, largest: float, operator: Operator) -> None:
    """Raise unless the data see every unpenalised direction, of these squared singular values."""
    if not strength.min() > max(policy.UNSEEN, 1e3 * operator.precision**2) * largest:
        raise ValueError(
            "the prior and the operator share a null space: a direction is unpenalised that the data do not see, so "
            "there is no unique estimate. Use a finite length, add a little of the identity to the precision, or drop "
            "a baseline column that hides that direction"
        )
