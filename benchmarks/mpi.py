"""CT split by angle over the ranks of a real MPI job, each with one thread.

The projection to 64 ranks divides the operator's time by 64, keeps the work that every rank repeats on the broadcast
unknown, and charges each collective 6 hops of 2 microseconds on a network of 10 GB/s.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import specarm
from benchmarks.harness import peak_bytes, show, table
from specarm import problems

SIDE, ANGLES, RANKS = 256, 360, 64
LATENCY, BANDWIDTH = 2e-6, 1e10
"""The network of the projection: seconds for a message, and bytes a second."""
ON_PAGE = ("Measured",)


def rank_main(side, angles):
    import pylops
    import pylops_mpi
    from mpi4py import MPI

    sent = Counter()

    class Counting(MPI.Intracomm):
        def Allreduce(self, own, total, *args, **options):
            sent["long" if np.size(total) >= side**2 else "short"] += 1
            return super().Allreduce(own, total, *args, **options)

        def allgather(self, value):
            sent["short"] += 1
            return super().allgather(value)

    specarm.set_threads(1)
    comm, problem = Counting(MPI.COMM_WORLD), problems.ct(side, angles)
    m, spent = problem.operator.shape[0], Counter()
    rows = np.array_split(np.arange(m).reshape(angles, -1), comm.size)[comm.rank].ravel()
    own = specarm.as_operator(problem.operator.matrix[rows])

    def timed(product):
        def apply(x):
            start, y = MPI.Wtime(), product(x)
            spent.update(seconds=MPI.Wtime() - start, products=1)
            return y

        return apply

    block = pylops.FunctionOperator(timed(own.matvec), timed(own.rmatvec), *own.shape)
    A = specarm.as_operator(pylops_mpi.MPIVStack([block], comm), dims=(side, side))
    y = problem.frames(1, problem.relative_noise_std(0.01), rng=0).ravel()

    def solve():
        comm.Barrier()
        sent.clear(), spent.clear()
        start, mean = MPI.Wtime(), specarm.solve(A, y, prior=specarm.priors.Smoothness()).mean.local_array
        return MPI.Wtime() - start, spent["seconds"], mean

    seconds, inside, mean = min((solve() for _ in range(3)), key=lambda result: result[0])
    steps, matrix = spent["products"] / 2, own.matrix.data.nbytes + own.matrix.indices.nbytes
    row = {"ranks": comm.size, "seconds": seconds, "in the operator": inside, "iterations": steps}
    row |= {
        "sums of an unknown an iteration": sent["long"] / steps,
        "short collectives an iteration": sent["short"] / steps,
    }
    row |= {"operator MB a rank": 2 * matrix / 1e6, "solver's peak MB a rank": peak_bytes(solve) / 1e6}
    if comm.rank == 0:
        print(json.dumps(row | {"error": problem.error(mean)}))


def job(ranks, *sizes):
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.mpi", *map(str, sizes)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))


def projected(one, two, side):
    """Divide the operator's time, keep the rest, and charge each collective log2(ranks) messages, twice if long."""
    hops = np.log2(RANKS)
    long = two["sums of an unknown an iteration"] * 2 * (hops * LATENCY + 8 * side**2 / BANDWIDTH)
    messages = two["iterations"] * (long + two["short collectives an iteration"] * hops * LATENCY)
    parts = {
        "operator": one["in the operator"] / RANKS,
        "repeated on each rank": one["seconds"] - one["in the operator"],
    }
    seconds = sum(parts.values()) + messages
    return {"ranks": RANKS, "seconds": seconds, **parts, "messages": messages, "speed-up": one["seconds"] / seconds}


def run(side=SIDE, angles=ANGLES):
    one, two = (job(ranks, side, angles) for ranks in (1, 2))
    rows = [row | {"speed-up": one["seconds"] / row["seconds"]} for row in (one, two)]
    return [*table("Measured", rows), *table("A projection, not a measurement", [projected(one, two, side)])]


if __name__ == "__main__":
    rank_main(*map(int, sys.argv[1:])) if sys.argv[1:] else show(run())
