"""What each method does to one mode: the residual that it leaves, and the variance that it lets in.

These are solutions in closed form. The filters use none of them, so that comparing the two is a test of both.
A mode enters through its `rate`, ``kappa omega / alpha``; variances are in units of its prior's, ``omega / alpha``.
"""

from collections.abc import Sequence

import numpy as np

from specarm._backend import Array
from specarm._checks import one_of, positive
from specarm.theory._checks import numbers, plain

Steps = Sequence[tuple[float, int]]
"""Runs of equal time steps, each as (length, count)."""


def method_name(method: str) -> str:
    """Check the name of a method. Tikhonov's is the non-stationary one."""
    one_of(method, ("nonstationary", "stationary", "showalter", "tikhonov"), "method")
    return "nonstationary" if method == "tikhonov" else method


def _mean_decay(x: Array) -> Array:
    """Return ``(1 - exp(-x)) / x``, which is 1 at zero."""
    return np.divide(-np.expm1(-x), x, out=np.ones(np.shape(x)), where=x > 0)


def continuous(x: Array, method: str) -> tuple[Array, Array, Array]:
    """Return the residual r, the gain ``(1 - r) / x`` and the variance, at ``x = rate * t``."""
    if method == "nonstationary":
        residual = 1 / (1 + x)
        return residual, residual, x * residual * residual
    gain = _mean_decay(x)
    return np.exp(-x), gain, -np.expm1(-2 * x) / 2 if method == "stationary" else x * gain * gain


def _equal_steps(x: Array, count: int, step: str) -> tuple[Array, Array, Array]:
    """Return the residual, the gain per ``x = rate * h`` and the variance after `count` steps of a fixed gain."""
    flips = (x > 1) & (step == "euler")  # where rho, the residual of one step, is negative
    if step == "exact":
        log_rho, gain = -x, _mean_decay(x)
    elif step == "3dvar":
        log_rho, gain = -np.log1p(x), 1 / (1 + x)
    else:
        log_rho, gain = np.log1p(np.where(flips, x - 2, -x)), np.ones_like(x)

    def series(log_ratio: Array) -> Array:
        return np.where(log_ratio == 0, count, np.expm1(count * log_ratio) / np.expm1(log_ratio))

    residual = np.where(flips, (-1) ** count, 1) * np.exp(count * log_rho)
    return residual, np.where(flips, (1 - residual) / x, gain * series(log_rho)), x * gain**2 * series(2 * log_rho)


def discrete(rate: Array, steps: Steps, method: str, step: str) -> tuple[Array, Array, Array]:
    """Return what `continuous` does, after the given time steps. An unstable scheme may give inf or NaN."""
    t = sum(h * count for h, count in steps)
    if method != "stationary" and step == "exact":  # these two see the frames only through their sum
        return continuous(rate * t, method)
    residual, gain, variance = np.ones_like(rate), np.zeros_like(rate), np.zeros_like(rate)
    with np.errstate(all="ignore"):
        if method == "stationary":
            for h, count in steps:
                rho, gained, added = _equal_steps(rate * h, count, step)
                residual, gain, variance = rho * residual, rho * gain + gained * h / t, rho**2 * variance + added
        else:  # Euler's method on the mean and the covariance, whose ratio to the prior's is again the residual
            for h, count in steps:
                for _ in range(count):
                    rho = 1 - rate * h * residual
                    gain, variance = rho * gain + residual * h / t, rho**2 * variance + rate * h * residual**2
                    residual = rho * residual
    return residual, gain, variance


def residual_function(b: Array, eps: Array, method: str = "nonstationary") -> Array:
    """Return the share r of the initial error that a mode keeps: ``eps / (eps + b)``, or ``exp(-b / eps)``.

    Parameters
    ----------
    b : array_like
        Eigenvalues of ``(K*K)^(p+1)``.
    eps : array_like
        ``alpha / t``. Broadcasts against `b`.
    method : {"nonstationary", "stationary", "showalter"}
        The last two have the same residual.
    """
    return plain(continuous(numbers("b", b, zero=True) / numbers("eps", eps), method_name(method))[0])


def filter_function(b: Array, eps: Array, method: str = "nonstationary") -> Array:
    """Return ``q = (1 - r) / b`` for the r of `residual_function`, without cancellation; ``1 / eps`` at ``b = 0``."""
    eps = numbers("eps", eps)
    return plain(continuous(numbers("b", b, zero=True) / eps, method_name(method))[1] / eps)


def qualification(method: str = "nonstationary", p: float = 0.0) -> float:
    """Return the largest Hölder exponent that a method can use: ``p + 1`` if non-stationary, and else infinity."""
    p = positive(p, "p", zero=True)
    return p + 1 if method_name(method) == "nonstationary" else np.inf
