"""pylops-mpi's operators and arrays. Imported only when one of them appears.

The engines see each rank's own part of a vector as a plain array, and a `Space` that completes sums over the ranks.
"""

from specarm._mpi.operator import distributed, distributed_diagonal

__all__ = ["distributed", "distributed_diagonal"]
