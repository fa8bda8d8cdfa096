"""The ranks of a communicator, and the rule that an error on one of them never leaves the others waiting."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from mpi4py import MPI

from specarm._backend.communicator import Communicator

GRACE = 5.0
"""Seconds for which a rank that has failed waits to see whether all the others fail too."""

_KEY = MPI.Comm.Create_keyval()


def _abort() -> None:
    sys.stderr.flush()
    time.sleep(0.2)  # the launcher drops output that it has not passed on yet
    MPI.COMM_WORLD.Abort(1)


@cache
def _end_all_on_uncaught_errors() -> None:
    """A rank that dies of an error would wait in MPI_Finalize for ranks that in turn wait for it."""
    report = sys.excepthook

    def hook(*error: Any) -> None:
        report(*error)
        _abort()

    sys.excepthook = hook


class MpiCommunicator(Communicator):
    """The members of `comm`. Get one from `of`, since each takes up a further communicator."""

    def __init__(self, comm: Any) -> None:
        self.mpi, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self._alarm = comm.Dup()  # the others may be stuck in a call on `comm`
        if self.size > 1:
            _end_all_on_uncaught_errors()

    @classmethod
    def of(cls, comm: Any) -> "MpiCommunicator":
        """Return ours for one of mpi4py's."""
        if comm.Get_attr(_KEY) is None:
            comm.Set_attr(_KEY, cls(comm))
        return comm.Get_attr(_KEY)

    def exchange(self, value: Any, topic: str) -> list[Any]:
        topics, values = zip(*self.mpi.allgather((topic, value)), strict=True)
        for rank, other in enumerate(topics):
            if other != topics[0]:
                raise ValueError(
                    f"the ranks are out of step: rank 0 is at {topics[0]} and rank {rank} at {other}. Every rank must "
                    "make the same calls, with the same number of frames."
                )
        return list(values)

    @contextmanager
    def agreed(self) -> Iterator[None]:
        own = None
        try:
            yield
        except Exception as error:
            own = error
        kind = next((kind for kind in (ValueError, TypeError, OSError) if isinstance(own, kind)), RuntimeError)
        for rank, failure in enumerate(self.exchange(own and (kind, str(own)), "a check of the input")):
            if failure:
                raise failure[0](f"on rank {rank}: {failure[1]}") from own

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            everyone, deadline = self._alarm.Ibarrier(), time.monotonic() + GRACE
            while not everyone.Test():
                if time.monotonic() > deadline:
                    print(f"{traceback.format_exc()}Rank {self.rank} failed alone, which ends all.", file=sys.stderr)
                    _abort()
                time.sleep(1e-3)
            raise
