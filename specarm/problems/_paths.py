"""Simulate diffusions whose drift is periodic."""

import math
from collections.abc import Callable

import numpy as np

from specarm._backend import Array, Seed, kernel
from specarm._checks import positive, whole

_NODES = 1 << 14
_BLOCK = 1 << 16
_MAX_SAMPLES = 1e9
_MAX_STEPS = 1e11


def simulate_drift(
    drift: Callable[[Array], Array],
    duration: float,
    dt: float,
    *,
    period: float = 1.0,
    sigma: float = 1.0,
    start: Array = 0.0,
    substeps: int | None = None,
    rng: Seed = None,
) -> Array:
    """Sample paths of ``dY = drift(Y) dt + sigma dW`` at the times ``0, dt, 2 dt, ..., duration``.

    The scheme is Heun's, of weak order 2, and it takes several steps between samples where the drift needs them. So a
    large `dt` gives coarse samples of the diffusion, and not a path of some other process.

    Parameters
    ----------
    drift : callable
        Maps an array of positions in ``[0, period)`` to velocities. It is called once, on 16,384 points, and then
        interpolated linearly and repeated with the period.
    duration, dt : float
        Length of a path, rounded to whole steps, and time between samples.
    period : float
        Period of the drift, in units of position.
    sigma : float
        Noise level, in position per square root of time.
    start : float or array of shape (k,)
        First position. An array gives k independent paths.
    substeps : int, optional
        Steps of the scheme per sample. By default each is at most a fifth of the drift's shortest time scale.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    array of shape (n + 1,) or (k, n + 1)
        Unwrapped positions, with ``n = round(duration / dt)``. More than 1e9 samples or 1e11 steps are refused.
    """
    duration, dt, period = positive(duration, "duration"), positive(dt, "dt"), positive(period, "period")
    sigma = positive(sigma, "sigma")
    start = np.asarray(start, dtype=float)
    if start.ndim > 1 or not np.all(np.abs(start) < 1e12 * period):
        raise ValueError("start must be a position or a 1-D array of positions, finite and within 1e12 periods of 0")
    table = _tabulate(drift, period)
    if substeps is None:
        substeps = max(1, math.ceil(min(5 * dt * _fastest_rate(table, period, sigma), 2 * _MAX_STEPS)))
    substeps = whole(substeps, "substeps", 1)
    samples = max(start.size, 1) * duration / dt
    if samples > _MAX_SAMPLES or samples * substeps > _MAX_STEPS:
        raise ValueError(
            f"{samples:.3g} samples of {substeps} steps each exceed the limits of {_MAX_SAMPLES:.0e} samples and "
            f"{_MAX_STEPS:.0e} steps; simulate in pieces, starting each at the end of the last"
        )
    count = round(duration / dt)
    if count < 1:
        raise ValueError(f"duration={duration:g} is shorter than one step of dt={dt:g}")

    generator = np.random.default_rng(rng)
    h, cell = dt / substeps, period / _NODES
    moves, kick = table * (h / cell), sigma * math.sqrt(h) / cell
    paths = np.empty((start.size, count + 1))
    for path, first in zip(paths, start.ravel(), strict=True):
        position = first / cell
        for done in range(0, count * substeps, _BLOCK):
            noise = generator.standard_normal(min(_BLOCK, count * substeps - done))
            position = _heun(position, moves, kick, noise, done, substeps, path)
        path[1:] *= cell
        path[0] = first
    return paths.reshape(*start.shape, count + 1)


def _tabulate(drift: Callable[[Array], Array], period: float) -> Array:
    """The drift at the nodes, with the first value repeated at the end."""
    if not callable(drift):
        raise TypeError("drift must be a function of position, such as lambda x: np.sin(2 * np.pi * x)")
    values = np.asarray(drift(np.arange(_NODES) * (period / _NODES)))
    if values.shape not in ((), (_NODES,)) or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise ValueError("drift must return one finite real velocity for each position that it is given")
    return np.resize(values.astype(float), _NODES + 1)


def _fastest_rate(table: Array, period: float, sigma: float) -> float:
    """Add the rates of relaxing in the drift, diffusing across its features and being carried across them."""
    slope = np.diff(table[::16]) * (_NODES / 16 / period)
    if not slope.any():
        return 0.0
    wavenumber = slope.std() / table.std()
    return float(np.abs(slope).max() + (sigma * wavenumber) ** 2 / 2 + abs(table.mean()) * wavenumber)


@kernel
def _heun(y: float, moves: Array, kick: float, noise: Array, done: int, substeps: int, path: Array) -> float:
    """Take one step per entry of `noise`, in units of table cells, after `done` earlier steps."""
    sample, phase = done // substeps, done % substeps
    for xi in noise:
        below = np.floor(y)
        j = int(below) & (_NODES - 1)
        move = moves[j] + (y - below) * (moves[j + 1] - moves[j])
        trial = y + kick * xi + move
        below = np.floor(trial)
        j = int(below) & (_NODES - 1)
        y = trial + 0.5 * (moves[j] + (trial - below) * (moves[j + 1] - moves[j]) - move)
        phase += 1
        if phase == substeps:
            sample, phase = sample + 1, 0
            path[sample] = y
    return y
