"""Vectors that every rank holds whole, and vectors of which each holds one stretch."""

from typing import Any

import numpy as np
from pylops_mpi import DistributedArray, Partition

from specarm._backend.arrays import Array
from specarm._backend.mpi_communicator import MpiCommunicator
from specarm._backend.space import Space


def _is_scattered(thing: Any) -> bool:
    return isinstance(thing, DistributedArray) and thing.partition is Partition.SCATTER


def space_of(vector: DistributedArray) -> Space:
    """Return the space of flat arrays that are laid out like `vector`."""
    comm = MpiCommunicator.of(vector.base_comm)
    if vector.engine != "numpy" or vector.mask is not None:
        raise ValueError("specarm takes a DistributedArray only with engine='numpy' and without a mask of ranks")
    if not _is_scattered(vector):
        return Broadcast(vector.local_array.size, comm)
    return Scattered(comm.exchange(vector.local_array.size, "the layout of a vector"), comm)


class Broadcast(Space):
    """Every rank holds all entries and repeats the work on them, so sums need no message."""

    comm: MpiCommunicator
    distributed = True

    def __init__(self, size: int, comm: MpiCommunicator) -> None:
        super().__init__(size)
        self.comm = comm

    def take(self, thing: Any, name: str, columns: bool = False) -> Any:
        if _is_scattered(thing):
            raise ValueError(
                f"{name} is scattered, but the operator has it whole on every rank; use partition=Partition.BROADCAST"
            )
        return thing.local_array if isinstance(thing, DistributedArray) else thing

    def give(self, x: Array) -> DistributedArray:
        return DistributedArray(x.shape, self.comm.mpi, partition=Partition.BROADCAST, local_array=x)


class Scattered(Space):
    """Rank r holds the next ``counts[r]`` entries."""

    comm: MpiCommunicator
    distributed = scattered = True

    def __init__(self, counts: list[int], comm: MpiCommunicator) -> None:
        if not all(counts):
            raise ValueError(f"rank {counts.index(0)} holds no entry of a scattered vector; use fewer ranks")
        super().__init__(sum(counts))
        self.comm, self.counts, self._edges = comm, counts, np.cumsum([0, *counts])
        self.held = slice(*self._edges[comm.rank : comm.rank + 2].tolist())
        self._even = counts == sorted(counts, reverse=True) and counts[0] - counts[-1] <= 1

    def doubled(self) -> Space:
        return Scattered([2 * count for count in self.counts], self.comm)

    def total(self, partial: Any) -> Any:
        own = np.array(partial, np.result_type(partial, float), order="C")
        total = np.empty_like(own)
        self.comm.mpi.Allreduce(own, total)
        return total[()]

    def qr(self, columns: Array) -> tuple[Array, Array]:
        """Factorise each rank's rows, and then their stacked R (Demmel, Grigori, Hoemmen and Langou 2012)."""
        own, r = np.linalg.qr(columns)
        stacked = self.comm.exchange(r, "the baseline")
        q, r = np.linalg.qr(np.vstack(stacked))
        return own @ np.split(q, np.cumsum([len(each) for each in stacked]))[self.comm.rank], r

    def give(self, x: Array) -> DistributedArray:
        lead = x.shape[:-1]
        shapes = None if self._even else [(*lead, count) for count in self.counts]  # given ones cost a collective
        return DistributedArray((*lead, self.size), self.comm.mpi, axis=len(lead), local_array=x, local_shapes=shapes)

    def take(self, thing: Any, name: str, columns: bool = False) -> Any:
        """The axes from the scattered one on, or else the last, must hold one vector. Other axes make a stack."""
        if _is_scattered(thing):
            shape, axis = tuple(thing.global_shape), thing.axis
            if columns and (axis, shape[0]) == (0, self.size):
                return self._realigned(thing.local_array.T).T
            if np.prod(shape[axis:]) == self.size:
                return self._realigned(thing.local_array.reshape(*shape[:axis], -1))
            raise ValueError(
                f"{name} has shape {shape} and is scattered along axis {axis}, but the axes from that one on must hold "
                f"the operator's {self.size} entries; scatter a stack of frames along axis=1"
            )
        whole = thing.local_array if isinstance(thing, DistributedArray) else np.asanyarray(thing)
        if whole.ndim and whole.shape[0 if columns else -1] != self.size:
            raise ValueError(
                f"{name} has shape {whole.shape}; pass a DistributedArray, or all {self.size} entries on every rank"
            )
        return thing if whole.ndim == 0 else whole[self.held] if columns else whole[..., self.held]

    def _realigned(self, local: Array) -> Array:
        """Pass entries on to the ranks that the operator wants them on, if they lie elsewhere."""
        counts = self.comm.exchange(local.shape[-1], "the layout of an array")
        if counts == self.counts:
            return local
        start = sum(counts[: self.comm.rank])
        pieces = np.split(local, (self._edges[1:-1] - start).clip(0), axis=-1)
        join = np.ma.concatenate if np.ma.isMA(local) else np.concatenate
        return join(self.comm.mpi.alltoall(pieces), axis=-1)
