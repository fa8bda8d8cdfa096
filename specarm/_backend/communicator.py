"""The processes that solve one problem together. This is a single one; `mpi_communicator` has several."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np


class Communicator:
    """Every member must make the same calls in the same order.

    Attributes
    ----------
    rank, size : int
        This process's place, and the number of processes.
    """

    rank, size = 0, 1

    def exchange(self, value: Any, topic: str) -> list[Any]:
        """Return each member's small `value`. Raise on all if one of them is at another `topic`."""
        return [value]

    def require_same(self, value: Any, topic: str) -> None:
        """Raise on all members unless they have the same `value`."""
        first, *others = self.exchange(value, topic)
        for rank, other in enumerate(others, 1):
            if other != first:
                raise ValueError(f"all ranks must agree on {topic}, but rank 0 has {first} and rank {rank} has {other}")

    def common(self, rng: np.random.Generator) -> np.random.Generator:
        """Return a generator in the state of the first member's `rng`."""
        first = self.exchange(rng, "a random draw")[0]
        return rng if self.rank == 0 else first

    def agreed(self) -> AbstractContextManager[None]:
        """Guard work that involves no other member: an error on one is raised on all."""
        return nullcontext()

    def guarded(self) -> AbstractContextManager[None]:
        """Guard work in which others may be waiting for this member: an error that is not on all ends the job."""
        return nullcontext()
