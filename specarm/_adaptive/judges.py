"""Two ways to tell which prior suits the data, each with a `score` for a fit and the `lead` of one over another."""

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.likelihood import Likelihood
from specarm._adaptive.system import System
from specarm._backend import Array
from specarm._operators import squared
from specarm._policy import Kind


class Split:
    """Two independent views of the data: `seen` to fit, and the other to judge by.

    Where few modes are resolved, noise is added to one view and taken from the other (Leiner et al. 2023). Where most
    entries are fitted, that would say nothing of the operator's null space, so some are held out instead.
    """

    def __init__(self, data: Likelihood, holds_out: bool) -> None:
        self._data, self._held, rng, tau = data, 1.0, np.random.default_rng(1000), policy.SPLIT_NOISE
        if holds_out:
            self._held = squared(data.space.normal(rng, False)) > policy.HELD_ABOVE
            self.seen, self._other = data.with_data(data.z, (~self._held).astype(data.real_type)), data.z
        else:
            xi = data.noise(rng)
            self.seen, self._other = data.with_data(data.z + tau * xi, (1 + tau**2) ** -0.5), data.z - xi / tau

    def score(self, system: System, mean: Array, kind: Kind | None = None, ground: Array = 0.0) -> Array:
        """Return minus how badly the grid `mean` predicts each entry of the other view."""
        return -squared(self._data.forward(mean) - self._other) * self._held

    def lead(self, score: Array, rival: Array) -> float:
        """Return by how many standard errors a `score` lies above its `rival`."""
        gain, space = (score - rival).astype(float), self._data.space
        for _ in range(3 * np.ndim(self._held)):  # one held-out entry, such as the mean level, must not decide alone
            limit = policy.SIGMAS * space.norm(gain) / space.sum(self._held) ** 0.5
            gain = gain.clip(-limit, limit)
        return space.sum(gain) / (space.norm(gain) or 1)

    def prefers(self, kind: Kind, score: Array, leader: Array, first: Array) -> bool:
        """Say whether a `score` of this `kind` is well above the `first` kind's, and enough beside the `leader`."""
        decisive, rival = (
            policy.DECISIVE_LEAD[2 if len(self._data.dims) == 1 or np.ndim(self._held) else 0 in kind.shares],
            leader,
        )
        if not np.ndim(self._held):
            rival = first + kind.share * (leader - first)
        return self.lead(score, rival) > kind.lead and self.lead(score, first) > decisive

    def is_catching_up(self, score: Array, before: Array, leader: Array) -> bool:
        """Say whether three more rises like that from `before` would take a `score` well past the `leader`."""
        rise, gap = (self._data.space.sum((score - other).astype(float)) for other in (before, leader))
        return 3 * rise > abs(gap)


class Evidence:
    """The judge on a small grid, whose data are too few to split: the exact evidence, less what chance would gain."""

    def __init__(self, data: Likelihood, resolved: float) -> None:
        self.seen, self._resolved = data, resolved

    def score(self, system: System, mean: Array, kind: Kind | None = None, ground: Array = 0.0) -> float:
        """Return the log evidence of a `system` of this `kind`, or of the stationary one."""
        if kind is None:
            return system.evidence(0.0)
        each = policy.OVERFIT_EACH[(kind.mean.passes < 1) + (0 in kind.shares)]
        chance = policy.OVERFIT + self._resolved * each
        return system.times(1 / kind.mean.caution).evidence(ground * (0 in kind.shares)) - chance

    def lead(self, score: float, rival: float) -> float:
        """Return by how much a `score` lies above its `rival`."""
        return score - rival

    def prefers(self, kind: Kind, score: float, leader: float, first: float) -> bool:
        """Say whether the lead is decisive."""
        return score > leader + policy.DECISIVE_EVIDENCE[kind is policy.SPARSE[-1]]
