"""Classical integral equations of the first kind, discretised by the midpoint rule.

The kernels and solutions are those of Hansen's Regularization Tools. That package uses a Galerkin method for
`phillips` and `baart`, so its vectors differ from these by a factor and by the error of the quadrature.
"""

from collections.abc import Callable

import numpy as np

from specarm._backend import Array
from specarm._checks import positive, whole
from specarm._operators import as_operator
from specarm.problems._problem import MAX_DENSE, Problem

Interval = tuple[float, float]


def midpoints(n: int, interval: Interval = (0.0, 1.0)) -> Array:
    """Return the centres of `n` equal cells."""
    return interval[0] + (interval[1] - interval[0]) * (np.arange(n) + 0.5) / n


def _integral_equation(
    name: str,
    n: int,
    kernel: Callable[[Array, Array], Array],
    solution: Callable[[Array], Array],
    domain: Interval = (0.0, 1.0),
    observed: Interval | None = None,
) -> Problem:
    """Discretise ``g(s) = integral over domain of kernel(s, t) solution(t) dt`` for `s` in `observed`."""
    n = whole(n, "n", least=2, most=MAX_DENSE)
    observed = observed or domain
    s, t = midpoints(n, observed), midpoints(n, domain)
    matrix = kernel(s[:, None], t) * ((domain[1] - domain[0]) / n)
    return Problem(name, as_operator(matrix), solution(t), cell=(observed[1] - observed[0]) / n)


def shaw(n: int = 64) -> Problem:
    """Light through a slit (Shaw, 1972), on `n` points of [-pi/2, pi/2]. Severely ill-posed; two smooth peaks.

    The kernel is ``(cos s + cos t)^2 sinc(sin s + sin t)^2``, with ``sinc(x) = sin(pi x) / (pi x)``.
    """
    return _integral_equation(
        "shaw",
        n,
        lambda s, t: ((np.cos(s) + np.cos(t)) * np.sinc(np.sin(s) + np.sin(t))) ** 2,
        lambda t: 2 * np.exp(-6 * (t - 0.8) ** 2) + np.exp(-2 * (t + 0.5) ** 2),
        (-np.pi / 2, np.pi / 2),
    )


def phillips(n: int = 64) -> Problem:
    """A convolution (Phillips, 1962), on `n` points of [-6, 6]. Mildly ill-posed.

    Both the kernel and the solution are the bump ``1 + cos(pi x / 3)`` for ``|x| < 3``.
    """

    def bump(x: Array) -> Array:
        return np.where(np.abs(x) < 3, 1 + np.cos(np.pi * x / 3), 0.0)

    return _integral_equation("phillips", n, lambda s, t: bump(s - t), bump, (-6.0, 6.0))


def gravity(n: int = 64, depth: float = 0.25) -> Problem:
    """A mass density at `depth` from its vertical field, on `n` points of [0, 1]. Deeper is more ill-posed.

    The kernel is ``depth (depth^2 + (s - t)^2)^(-3/2)``, and the solution ``sin(pi t) + sin(2 pi t) / 2``.
    """
    depth = positive(depth, "depth")
    return _integral_equation(
        "gravity",
        n,
        lambda s, t: depth / (depth**2 + (s - t) ** 2) ** 1.5,
        lambda t: np.sin(np.pi * t) + 0.5 * np.sin(2 * np.pi * t),
    )


def baart(n: int = 64) -> Problem:
    """The kernel ``exp(s cos t)`` (Baart, 1982), on `n` points of [0, pi/2] x [0, pi]. Severely ill-posed.

    The solution is ``sin t``.
    """
    return _integral_equation("baart", n, lambda s, t: np.exp(s * np.cos(t)), np.sin, (0.0, np.pi), (0.0, np.pi / 2))


def foxgood(n: int = 64) -> Problem:
    """The kernel ``sqrt(s^2 + t^2)`` (Fox and Goodwin, 1953), on `n` points of [0, 1]. Severely ill-posed.

    The solution is ``t``.
    """
    return _integral_equation("foxgood", n, np.hypot, lambda t: t)


def heat(n: int = 64, kappa: float = 1.0) -> Problem:
    """The past temperature of a wall's far side, on `n` times in [0, 1]. A smaller `kappa` is more ill-posed.

    A Volterra equation with the kernel ``k(s - t)``, where
    ``k(x) = x^(-3/2) exp(-1 / (4 kappa^2 x)) / (2 kappa sqrt(pi))``. The solution is one pulse in the first half.
    Each reading is taken at the end of its cell.
    """
    kappa = positive(kappa, "kappa")

    def kernel(s: Array, t: Array) -> Array:
        lag = np.abs(s - t) + 0.5 / n
        return (s >= t) * lag**-1.5 * np.exp(-0.25 / (kappa**2 * lag)) / (2 * kappa * np.sqrt(np.pi))

    def pulse(t: Array) -> Array:
        x = 20 * t
        pieces = [0.75 * x**2 / 4, 0.75 + (x - 2) * (3 - x), 0.75 * np.exp(-2 * (x - 3))]
        return np.select([x < 2, x < 3, x <= 10], pieces)

    return _integral_equation("heat", n, kernel, pulse)
