"""Learning each difference's variance from the estimate itself, round by round."""

import copy
from collections.abc import Callable

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import differences, locally
from specarm._adaptive.likelihood import Likelihood
from specarm._adaptive.scene import Ground, broadly
from specarm._adaptive.system import System, Terms, Until
from specarm._backend import Array
from specarm._operators import squared
from specarm._policy import Kind, Weights


def _mean(values: Array, blind: Array) -> Array:
    """Average a stack of grids over the places that the data see."""
    if blind is None:
        return values.mean()
    return values.mean() if (hidden := blind.mean()) > 0.999 else (values - values * blind).mean() / (1 - hidden)


class Reweighting:
    """One kind of prior as it is learned. A round takes the variances from the last estimate, and solves again.

    A difference's variance is its local mean square in the estimate, plus a multiple of its scatter, below which
    detail cannot be told from none. Their common scale is MacKay's (1992) fixed point of the evidence.

    Parameters
    ----------
    kind : Kind
    mean : ndarray
        The grid to start from.
    ground : Ground
    probes : int
        How many frames of pure noise measure the effective dimension, and the estimate's scatter.

    Attributes
    ----------
    mean : ndarray
    lowest : float, ndarray or None
        The bound on it in the rounds to come.
    patience : int
        The factor by which a round may exceed its usual steps.
    system : System
        Holds the latest weights.
    resolved : float
        The effective dimension under them.
    """

    def __init__(self, kind: Kind, data: Likelihood, mean: Array, ground: Ground, probes: int) -> None:
        self.kind, self.mean, self.ground, self.done = kind, mean, ground, 0
        self.lowest: Array = None
        self.patience = 1 if data.is_mostly_margin else policy.STEP_PATIENCE
        self.differences = differences(data.dims, tuple(kind.shares), kind.is_scaled)
        self._blind = [None if data.blind is None else each.centres(data.blind) for each in self.differences]
        pairs = zip(self._details(), self._blind, strict=True)
        even = [(_mean(squared(d), blind) + policy.LEAST_ENERGY, d.shape) for d, blind in pairs]
        terms = self._terms([energy for energy, _ in even], 1)
        terms = [(d, np.broadcast_to(w, shape)) for (d, w), (_, shape) in zip(terms, even, strict=True)]
        self.system = System(data, terms, False)
        self._responses: list[Array] = [None] * (0 if data.is_small else probes)
        self.resolved, self.variances = 0.0, list[Array]()

    @property
    def resolved_error(self) -> float:
        """The standard error of `resolved`, at most."""
        return (2 * self.resolved / len(self._responses)) ** 0.5 if self._responses else 0.0

    def fits(self, data: Likelihood) -> bool:
        """Say whether it can go on with these `data`."""
        own = self.system.data
        return (own.dims, own.dtype, own.basis.xp) == (data.dims, data.dtype, data.basis.xp)

    def restated(self, data: Likelihood, move: float) -> "Reweighting":
        """Return a copy in the units of later `data`, whose prior mean is higher by `move` in them."""
        other, ratio = copy.copy(self), self.system.data.unit / data.unit
        other.mean = ratio * self.mean - move
        other.ground = Ground(ratio * self.ground.level - move, self.ground.side)
        other.system = self.system.times(ratio**-2)
        return other

    def _details(self) -> list[Array]:
        return [each.of(self.mean) if each.order else self.mean - self.ground.level for each in self.differences]

    def _terms(self, energies: list[Array], power: float) -> Terms:
        """Return weights that fall with this `power` of the `energies`, with each order's share of the precision."""
        terms = []
        for order, share in self.kind.shares.items():
            own = [(d, e) for d, e in zip(self.differences, energies, strict=True) if d.order == order]
            total = len(own) if power == 1 else sum((e ** (1 - power)).mean() for _, e in own)
            terms += [(d, share / total / (e if power == 1 else e**power)) for d, e in own]
        return terms

    def weighted(self, rule: Weights) -> System:
        """Return the system whose weights follow the present estimate by this `rule`."""
        data, details = self.system.data, self._details()
        terms = self._terms(self._energies(details, rule), rule.power)
        spent = float(sum(np.vdot(d, w * d).real for (_, w), d in zip(terms, details, strict=True)))
        scale = rule.caution * max(self.resolved, 1) / max(spent, policy.LEAST_ENERGY)
        for _, weight in terms:
            weight *= scale
            weight.clip(None, data.stiffest, out=weight)
        return System(data, terms, self.kind.is_scaled)

    def _energies(self, details: list[Array], rule: Weights) -> list[Array]:
        """Return each difference's local mean square, plus a multiple of its variance from the noise."""
        found, side = [], self.ground.side
        for each, d, variance, blind in zip(self.differences, details, self.variances, self._blind, strict=True):
            energy = locally(squared((side * d).clip(0) if side and not each.order else d), rule.passes)
            if blind is not None:  # what the data do not see is as rough as the rest
                energy += blind * _mean(energy, blind)
            energy += rule.floor * variance + policy.LEAST_ENERGY
            found.append(energy)
        return found

    def _measure(self) -> None:
        """Find the effective dimension, and each difference's mean variance from the noise."""
        system, data = self.system, self.system.data
        if data.is_small:
            responses = system.solve(data.root, Until(1))
            self.resolved, errors = float(np.vdot(data.root, responses).real), responses * len(responses) ** 0.5
        else:
            found = [system.response(data.probe(k), policy.PROBE_STEPS, x) for k, x in enumerate(self._responses)]
            self._responses = [response for response, _ in found]
            self.resolved, errors = float(np.mean([resolved for _, resolved in found])), np.stack(self._responses)
        pairs = zip(self.differences, self._blind, strict=True)
        self.variances = [_mean(squared(each.of(errors)), blind) for each, blind in pairs]

    def _follow_ground(self) -> None:
        """Move the ground, and the scene on it, by the slow part of the residual."""
        data, (level, side) = self.system.data, (self.ground.level, self.ground.side)
        if not side:
            return
        seen = data.ground_strength
        if float(seen.mean()) > data.strength[0]:
            move = broadly(data.pull - data.normal(self.mean)) / seen.clip(0.1 * float(seen.mean()))
            move = move if self.lowest is None else np.maximum(move, self.lowest - level)
            self.mean, self.ground = self.mean + move, Ground(level + move, side)

    def run(self, rounds: int) -> "Reweighting":
        """Take so many more rounds, and return itself."""
        kind = self.kind
        for _ in range(rounds):
            self._measure()
            if 0 in kind.shares and self.done:
                self._follow_ground()
            self.system = self.weighted(kind.mean)
            until = Until(kind.steps, self.patience * kind.steps, policy.STEP_GAIN * self.resolved)
            self.mean, self.done = self.system.mean(self.ground.level, until, self.mean, self.lowest), self.done + 1
        return self

    def settle(self, origin: Array, renewed: Callable[[Array], Likelihood]) -> "Reweighting":
        """Take further rounds, until one changes little beside the whole way from the grid `origin`.

        Before every other round, the data are `renewed` for the present mean.
        """
        norm = self.system.data.grid.space.norm
        for done in range(policy.FEW_ROUNDS if self.system.data.is_mostly_margin else self.kind.rounds):
            if not done % 2 and (data := renewed(self.mean)) is not self.system.data:
                self.system = System(data, self.system.terms, self.kind.is_scaled)
            mean, resolved = self.mean, self.resolved
            self.run(1)
            is_still = norm((self.mean - mean).ravel()) < self.kind.settled * norm((self.mean - origin).ravel())
            if is_still and not self.system.data.is_small and self.resolved > policy.SETTLED_DIMENSION * resolved:
                break
        return self
