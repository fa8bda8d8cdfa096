"""Copies of the latest frames, which wait to be taken in together."""

import numpy as np

from specarm._accumulate import Block
from specarm._backend import Array, xp_of


class Waiting:
    """Up to a batch of frames, in one buffer that the next batch uses again.

    Attributes
    ----------
    dt : list of float
        Their durations.
    """

    def __init__(self) -> None:
        self.dt: list[float] = []
        self._frames: Array = None
        self._hidden: dict[int, Array] = {}

    def block(self, first: int) -> Block | None:
        """Return them as the frames from the index `first` on; None if there are none."""
        if not self.dt:
            return None
        frames, hidden = self._frames[: len(self.dt)], None
        if self._hidden:
            hidden = np.array([self._hidden.get(j, np.zeros(frames.shape[1], bool)) for j in range(len(frames))])
        return Block(frames, np.array(self.dt), first, hidden)

    def copy(self, xp: Array = None) -> "Waiting":
        """Return an independent copy, in the memory of the array module `xp` if that is given."""
        other = Waiting()
        if self.dt:
            other.dt, other._hidden, frames = list(self.dt), dict(self._hidden), self._frames[: len(self.dt)].copy()
            other._frames = frames if xp is None else xp.asarray(frames)
        return other

    def hold(self, block: Block, rows: int) -> None:
        """Add copies of these frames. A new buffer gets at least so many `rows`."""
        values, before, held = block.values, self._frames, len(self.dt)
        total = held + len(values)
        dtype = np.promote_types(before.dtype, values.dtype) if held else values.dtype
        if before is None or len(before) < total or before.dtype != dtype:
            self._frames = xp_of(values).empty((max(rows, total), values.shape[1]), dtype)
            if held:
                self._frames[:held] = before[:held]
        self._frames[held:total] = values
        if block.hidden is not None:
            self._hidden |= dict(enumerate(block.hidden.copy(), held))
        self.dt += block.dt.tolist()

    def clear(self) -> None:
        """Forget the frames."""
        self.dt, self._hidden = [], {}
