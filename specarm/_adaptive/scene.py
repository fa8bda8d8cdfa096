"""What a first estimate says of the scene: whether its detail is uneven, and whether it has a ground."""

import math
from dataclasses import dataclass

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import differences, locally
from specarm._backend import Array, Map, host
from specarm._least_squares import along_axes
from specarm._operators import Operator, squared


@dataclass(frozen=True)
class Ground:
    """The `level` of most of a scene, a number or a grid, and the `side` that the rest is on: 1, -1, or 0."""

    level: Array = 0.0
    side: int = 0


def sample(grid: Array) -> Array:
    """Return a flat part of a grid's entries that is enough for its statistics, on the host."""
    return host(grid.ravel()[:: 1 + grid.size // policy.SAMPLED_ENTRIES | 1])


def kurtosis(grid: Array) -> float:
    """Return how far the fourth moment of its entries exceeds a Gaussian's, in squared variances."""
    power = squared(grid - grid.mean())
    power /= float(power.mean()) or 1
    return float(np.vdot(power, power)) / power.size * (1.5 if grid.dtype.kind == "c" else 1) - 3


def is_uneven(mean: Array, resolved: float, sigmas: float) -> bool:
    """Say whether a stationary `mean` has its detail in fewer places than a Gaussian field with `resolved` modes."""
    least = max(sigmas * math.sqrt(24 / resolved), policy.UNEVEN)
    orders = (differences(mean.shape, (order,), False) for order in (1, 2, 0))
    return any(along and np.mean([kurtosis(each.of(mean)) for each in along]) > least for along in orders)


def is_peaked(mean: Array) -> bool:
    """Say whether the fine detail of `mean` is that of peaks, which unlike that of edges is lopsided."""
    detail = (mean - locally(mean, 4)).real
    detail = detail / (float(np.abs(detail).max()) or 1)
    return float(abs((detail**3).mean())) > policy.PEAKED * float((detail**2).mean()) ** 1.5


def sees_long_waves(A: Operator) -> bool:
    """Say whether `A` passes a constant about as well as it does noise."""
    if A._boundary:
        return A._flat_gain is not None
    signs = A.domain.signs(np.random.default_rng(0), A.dtype.kind == "c" and not A.real_domain)
    return A.codomain.norm(A._matvec(signs * signs)) > policy.LEVEL_PASSED * A.codomain.norm(A._matvec(signs))


def ground_of(mean: Array, shown: Map) -> Ground | None:
    """Return the smooth ground that much of the `shown` part of the grid `mean` lies near, if there is one."""
    if mean.dtype.kind == "c":
        size = np.abs(sample(shown(mean)))
        return Ground() if np.median(size) < policy.GROUNDED / 2 * (size**2).mean() ** 0.5 else None
    smooth = locally(mean, 1)
    trend = float(np.median(sample(shown(smooth))))
    for _ in range(4):  # features are cut down, so that they hardly pull on it
        limit = 2 * float(np.median(np.abs(sample(shown(rest := smooth - trend)))))
        trend = trend + broadly(rest.clip(-limit, limit))
    values = sample(shown(smooth - trend))
    least, low, middle, high, most = np.quantile(values, [0.002, 0.25, 0.5, 0.75, 0.998]).tolist()
    side = 1 if most - middle > 2 * (middle - least) else -1 if middle - least > 2 * (most - middle) else 0
    spread = {1: 2 * (middle - low), -1: 2 * (high - middle), 0: high - low}[side]
    return (
        Ground(trend + {1: low, -1: high, 0: middle}[side], side) if spread < policy.GROUNDED * values.std() else None
    )


def broadly(grid: Array) -> Array:
    """Return a grid's projection on the polynomials of low degree along each axis, which a ground may follow."""
    powers = (np.vander(np.linspace(-1, 1, n), min(policy.GROUND_DEGREE + 1, n)) for n in grid.shape)
    bases = [np.linalg.qr(each)[0].astype(grid.dtype) for each in powers]
    return along_axes(bases, along_axes([basis.T for basis in bases], grid))


def darkest(frame: Array, estimate: Array) -> float:
    """Return the level of a blurred `frame`'s dark background if its `estimate` swings far below it, and otherwise 0.

    That swing comes from a PSF that is wider than the true one. A bound at 0 would leave it as a dark halo.
    """
    least, low, most = np.quantile(sample(locally(frame, 1)), [0.001, 0.1, 0.99]).tolist()
    is_plateau, (share, depth) = low - least < policy.PLATEAU * (most - low), policy.UNDERSHOOT
    return max(least, 0.0) if is_plateau and np.quantile(sample(locally(estimate, 2)), share) < -depth * least else 0.0
