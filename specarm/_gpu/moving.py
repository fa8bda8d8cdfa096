"""Copies of operators and priors whose arrays lie on the GPU."""

import copy
from types import MethodType
from typing import Any

import cupy
import numpy as np

from specarm._arrays import is_instance, scipy_for
from specarm._gpu.space import GpuSpace
from specarm._operators.base import Operator
from specarm._operators.bases import Basis
from specarm._operators.svd import SVD
from specarm.priors import Prior


def moved(thing: Any, done: dict[int, Any] | None = None) -> Any:
    """Return `thing` with all that it holds on the GPU. Parts that were one object still are, and a PSF stays."""
    done = {} if done is None else done
    if id(thing) in done:
        return done[id(thing)]
    if isinstance(thing, Operator | Basis | SVD | Prior):
        other = done[id(thing)] = copy.copy(thing)
        vars(other).update({name: moved(value, done) for name, value in vars(thing).items() if name != "psf"})
        if isinstance(other, Basis):
            other.gpu = True
        elif isinstance(other, Operator):
            other.codomain, other.domain = map(GpuSpace, other.shape)
        return other
    if isinstance(thing, np.ndarray):
        done[id(thing)] = cupy.asarray(thing)
    elif is_instance(thing, "scipy.sparse", "sparray"):
        done[id(thing)] = scipy_for(cupy.empty(0), "sparse").csr_matrix(thing)
    elif isinstance(thing, tuple | list):
        return type(thing)(moved(item, done) for item in thing)
    elif isinstance(thing, MethodType):
        return MethodType(thing.__func__, moved(thing.__self__, done))
    return done.get(id(thing), thing)
