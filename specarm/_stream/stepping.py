"""The stationary filter's state for one alpha, and its step."""

import copy

import numpy as np

from specarm import _kernels
from specarm._engines.contract import System
from specarm._engines.modal import ModalSystem
from specarm._schemes import Share, bounded
from specarm._types import Array


class Track:
    """An estimate that each frame corrects by a fixed gain. This form costs a solve for each step.

    Parameters
    ----------
    weight : float
        eps for a step of length 1.
    origin : ndarray of shape (n,), or None
        Where the estimate starts; None is 0.
    """

    def __init__(self, system: System, share: Share, weight: float, origin: Array) -> None:
        self.system, self.share, self.weight = system, share, weight
        space = system.operator.domain
        self._origin = space.zeros(system.is_complex) + (0 if origin is None else space.xp.asarray(origin))

    def prepare(self, y: Array) -> Array:
        """Do the work on a frame that all tracks of one system share."""
        return y

    def step(self, y: Array, dt: float) -> "Track":
        """Return the track after one prepared frame. If this raises, nothing has changed."""
        system = self.system
        data = system.project(y - system.operator._matvec(self._origin), {})
        return Track(system, self.share, self.weight, self._origin + system.mean(data, self.weight / dt, self.share))

    def copy(self) -> "Track":
        """Return a track that further steps of this one leave alone."""
        return self

    def unknown(self) -> Array:
        """Return the estimate, (n,)."""
        return self._origin.copy()


class ModalTrack(Track):
    """The same, mode by mode: the state is each mode's running average of the data, so a step is one transform."""

    system: ModalSystem

    def __init__(self, system: ModalSystem, share: Share, weight: float, origin: Array) -> None:
        super().__init__(system, share, weight, origin)
        start = system.coefficients(system.operator._matvec(self._origin))
        self._start, self._state = None if origin is None else start, np.zeros_like(start)
        self._shares: tuple[float, Array] = (0.0, None)

    def prepare(self, y: Array) -> Array:
        return self.system.coefficients(y)

    def step(self, y: Array, dt: float) -> "Track":
        if self._shares[0] != dt:
            self._shares = dt, self.share(bounded(self.system.gain * (dt / self.weight))) * (self.system.gain > 0)
        _kernels.relax(self._state, self._shares[1], y if self._start is None else y - self._start)
        return self

    def copy(self) -> "Track":
        other = copy.copy(self)
        other._state = self._state.copy()
        return other

    def unknown(self) -> Array:
        system = self.system
        resolved = system.gain > (1e-90 * self.weight / self._shares[0] if self._shares[0] else np.inf)
        coefficients = self._state * resolved / np.where(resolved, system.values, 1)
        return self._origin + system.right.inverse(coefficients, overwrite=True)


def track(system: System, share: Share, weight: float, origin: Array) -> Track:
    """Return the quickest kind of track that `system` allows."""
    return (
        ModalTrack(system, share, weight, origin)
        if isinstance(system, ModalSystem)
        else Track(system, share, weight, origin)
    )
