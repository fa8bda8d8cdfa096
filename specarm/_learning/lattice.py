"""The lattice of orders and lengths that is tried where the evidence may be too flat for a continuous fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from specarm import _policy as policy
from specarm._learning.evidence import Candidate
from specarm._operators import Operator
from specarm.priors import Prior, Smoothness


@lru_cache(256)
def plausibility(order: float, length: float) -> float:
    """Return the log prior weight of a shape. It falls with the rms step between neighbours."""
    laplacian = 4 * np.sin(np.pi * (np.arange(512) + 0.5) / 1024) ** 2
    return -policy.ROUGHNESS_COST * math.sqrt(np.average(laplacian, weights=(laplacian + length**-2) ** -order) / 2)


def extended(prior: Prior, A: Operator) -> Prior:
    """Let a learned prior in one dimension go on past the unknown, unless the operator says what lies there."""
    open_ended = prior.learned and len(A.dims) == 1 and not A._boundary and not prior._margin
    return Smoothness(*prior._shape(), margin=int(policy.MARGIN * A.shape[1])) if open_ended else prior


class Lattice:
    """The shapes that `prior` leaves open, on a grid whose longest side is `extent`."""

    def __init__(self, prior: Prior, extent: int) -> None:
        order, length = prior._shape()
        orders = policy.ORDERS if order is None else (order,)
        count = max(2, round(math.log(extent) / math.log(policy.LENGTH_RATIO)) + 1)
        lengths = [max(extent, 2) ** (k / (count - 1)) for k in range(count)] if length is None else [length]
        self._middle = len(orders) // 2, len(lengths) // 2
        points = [(i, j) for i, j in np.ndindex(len(orders), len(lengths)) if orders[i] or not j]  # white has no length
        self._priors = {(i, j): prior._with_shape(orders[i], lengths[j]) for i, j in points}

    def search(self, candidate: Callable[[Prior], Candidate], noise: float | None, whole: bool) -> list[Candidate]:
        """Return every point's candidate if `whole`; else spread out from the middle while the evidence is high."""
        found: dict[tuple[int, int], Candidate] = {}
        scores, waiting = {}, set(self._priors) if whole else {self._middle}
        while waiting:
            for point in sorted(waiting):
                prior = self._priors[point]
                found[point] = replace(candidate(prior), log_prior=plausibility(*prior._shape()))
                scores[point] = 0.0 if whole else float(found[point].spectrum.evidence(noise=noise)[0].max())
            best = max(scores.values())
            good = [point for point, score in scores.items() if score > best - policy.STILL_OPEN]
            near = {(i + a, j + b) for i, j in good for a, b in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))}
            waiting = (near & self._priors.keys()) - found.keys()
        return list(found.values())
