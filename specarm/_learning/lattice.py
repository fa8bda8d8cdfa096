"""Learning a smoothness prior on a small problem: try a lattice of orders and lengths."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from specarm._solvers.contract import Candidate
from specarm.priors import Smoothness

ORDERS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_LENGTH_RATIO = 2.5
WORTH_A_LOOK = 4.0
"""Neighbours are tried while the log evidence is within this of the best."""

Point = tuple[int, int]


@lru_cache(256)
def plausibility(order: float, length: float) -> float:
    """Return the log prior weight of a shape: a grid is usually fine enough that neighbours are alike.

    It falls with the rms step between neighbours, to -10 for white noise, so informative data overrule it.
    """
    laplacian = 4 * np.sin(np.pi * (np.arange(512) + 0.5) / 1024) ** 2
    return -10 * math.sqrt(np.average(laplacian, weights=(laplacian + length**-2) ** -order) / 2)


class Lattice:
    """The shapes that `prior` leaves open, on a grid whose longest side is `extent`."""

    def __init__(self, prior: Smoothness, extent: int, margin: int) -> None:
        orders = ORDERS if prior.order is None else (prior.order,)
        count = max(2, round(math.log(extent) / math.log(_LENGTH_RATIO)) + 1)
        lengths = (
            [max(extent, 2) ** (k / (count - 1)) for k in range(count)] if prior.length is None else [prior.length]
        )
        self._size = len(orders), len(lengths)
        self.priors = {
            (i, j): Smoothness(order, length, margin=margin)
            for i, order in enumerate(orders)
            for j, length in enumerate(lengths)
            if order > 0 or j == 0  # white has no length
        }

    def _candidate(self, make: Callable[[Smoothness], Candidate], point: Point) -> Candidate:
        return replace(
            make(self.priors[point]), log_prior=plausibility(self.priors[point].order, self.priors[point].length)
        )

    def search(self, candidate: Callable[[Smoothness], Candidate], noise: float | None, whole: bool) -> list[Candidate]:
        """Return every point's candidate if `whole`; else spread out from the middle while the evidence is high."""
        if whole:
            return [self._candidate(candidate, point) for point in self.priors]
        found: dict[Point, tuple[float, Candidate]] = {}
        waiting = {(self._size[0] // 2, self._size[1] // 2)}
        while waiting:
            for point in sorted(waiting):
                tried = self._candidate(candidate, point)
                found[point] = float(tried.spectrum.evidence(noise=noise)[0].max()), tried
            best = max(score for score, _ in found.values())
            good = [point for point, (score, _) in found.items() if score > best - WORTH_A_LOOK]
            near = {(i + a, j + b) for i, j in good for a, b in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))}
            waiting = (near & self.priors.keys()) - found.keys()
        return [tried for _, tried in found.values()]
