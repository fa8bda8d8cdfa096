"""Source conditions: the initial error is ``phi(K*K) v`` with ``|v| <= 1``, for an index function phi."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from specarm._backend import Array
from specarm._checks import positive
from specarm.theory._checks import numbers, plain, require


class Source(ABC):
    """A source condition. Calling it on eigenvalues of ``K*K`` gives phi, radius included, with ``phi(0) = 0``."""

    radius: float
    limit = np.inf
    """phi is defined below this."""

    @abstractmethod
    def _shape(self, kappa: Array) -> Array:
        """Return phi at radius 1, for positive `kappa`."""

    @abstractmethod
    def steepest(self, top: float) -> float:
        """Return the least nu for which ``phi(l) / l^nu`` does not increase on (0, top]."""

    @abstractmethod
    def majorant(self, nu: float, top: float) -> float:
        """Return the least c with ``phi(l) <= c l^nu`` on (0, top], or infinity."""

    def __call__(self, kappa: Array) -> Array:
        kappa = numbers("kappa", kappa, zero=True)
        top = kappa.max(initial=0.0)
        require(
            top < self.limit,
            f"a logarithmic source needs every eigenvalue of K*K below 1, and the largest is {top:.4g}; "
            "use IndexFunction(lambda l: np.log(c / l) ** -q) with c above that",
        )
        values = np.zeros(kappa.shape)
        values[kappa > 0] = self.radius * self._shape(kappa[kappa > 0])
        return plain(values)


@dataclass(frozen=True)
class Holder(Source):
    """The Hölder source condition ``phi(l) = radius * l^nu``, usual for polynomially falling singular values."""

    nu: float
    radius: float = 1.0

    def __post_init__(self) -> None:
        positive(self.nu, "nu")
        positive(self.radius, "radius", zero=True)

    def _shape(self, kappa: Array) -> Array:
        return kappa**self.nu

    def steepest(self, top: float) -> float:
        return self.nu

    def majorant(self, nu: float, top: float) -> float:
        return self.radius * top ** (self.nu - nu) if self.nu >= nu else np.inf


@dataclass(frozen=True)
class Logarithmic(Source):
    """The source condition ``phi(l) = radius * (-ln l)^-q``, usual for exponentially falling singular values.

    It needs ``|K| < 1``.
    """

    q: float
    radius: float = 1.0
    limit = 1.0

    def __post_init__(self) -> None:
        positive(self.q, "q")
        positive(self.radius, "radius", zero=True)

    def _shape(self, kappa: Array) -> Array:
        return (-np.log(kappa)) ** -self.q

    def steepest(self, top: float) -> float:
        return self.q / -np.log(top) if top > 0 else 0.0

    def majorant(self, nu: float, top: float) -> float:
        return np.inf


@dataclass(frozen=True)
class IndexFunction(Source):
    """The source condition ``phi(l) = radius * function(l)``.

    Parameters
    ----------
    function : callable
        Maps an array of positive numbers to one of the same shape. It must be continuous and must not decrease.
        That, and each bound's hypothesis, is checked at 4000 points over the spectrum's top 100 decades.
    radius : float
    """

    function: Callable[[Array], Array]
    radius: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable; got {type(self.function).__name__}")
        positive(self.radius, "radius", zero=True)

    def _shape(self, kappa: Array) -> Array:
        values = numbers("the values of an index function", self.function(kappa), zero=True)
        if values.shape != kappa.shape:
            raise ValueError(f"an index function must map shape {kappa.shape} to the same; got {values.shape}")
        return values

    def _slopes(self, top: float) -> tuple[Array, Array]:
        """Return points that rise to `top`, and the slope of log phi against log l between them."""
        points = (top or 1.0) * 10 ** (-100 * np.linspace(1, 0, 4000) ** 2)
        values = self._shape(points)
        require(np.all(np.diff(values) >= -1e-12 * values[1:]), "an index function must not decrease")
        normal = values > np.finfo(float).tiny
        require(normal.sum() > 1, "an index function must be positive")
        points, values = points[normal], values[normal]
        return points, np.round(np.log(values[1:] / values[:-1]) / np.log(points[1:] / points[:-1]), 8)

    def steepest(self, top: float) -> float:
        return float(self._slopes(top)[1].max())

    def majorant(self, nu: float, top: float) -> float:
        points, slopes = self._slopes(top)
        if slopes[0] < round(nu, 8):
            return np.inf
        return self.radius * float(np.exp(np.max(np.log(self._shape(points)) - nu * np.log(points))))


def as_source(source: Source) -> Source:
    """Return `source` if it is a source condition."""
    if not isinstance(source, Source):
        raise TypeError(f"source must be a Holder, a Logarithmic or an IndexFunction; got {type(source).__name__}")
    return source
