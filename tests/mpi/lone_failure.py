"""Run by mpiexec: the last rank fails, in the way that the argument names, while the others wait for it."""

import contextlib
import sys

import numpy as np
import pylops
import pylops_mpi
from mpi4py import MPI

import specarm

LAST, calls = MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1, []


def product(x):
    calls.append(1)
    if LAST and len(calls) > 12 and sys.argv[1] == "operator":
        raise OSError("the detector's file went away")
    return np.linspace(0.1, 1, 50) * x


A = pylops_mpi.MPIVStack([pylops.FunctionOperator(product, product, 50, 50)])
arm = specarm.NonStationaryARM(specarm.Model(A))
if LAST and sys.argv[1] == "script":
    raise OSError("the detector's file went away")
arm.extend(np.random.default_rng(0).normal(size=(3, A.shape[0])))
with contextlib.suppress(OSError):  # catching the error must not leave the others waiting either
    arm.estimate()
