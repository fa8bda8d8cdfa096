"""Where an array lies: on the host, or on a GPU.

CuPy's arrays answer NumPy's functions themselves. Only making a new array, and SciPy's functions, need to ask here.
"""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import scipy.fft

from specarm._backend.threads import free_threads

Array: TypeAlias = Any
"""A NumPy array, or an array of another library that behaves like one."""

Map: TypeAlias = Callable[[Array], Array]
Seed: TypeAlias = int | np.random.Generator | None
"""Whatever `numpy.random.default_rng` takes."""


def is_instance(thing: Any, module: str, name: str) -> bool:
    """Test for a class without importing its module, which must be loaded already if the answer is yes."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def on_gpu(thing: Any) -> bool:
    """Say whether `thing` is a CuPy array."""
    return type(thing) is not np.ndarray and is_instance(thing, "cupy", "ndarray")


def is_distributed(thing: Any) -> bool:
    """Say whether `thing` is pylops-mpi's `DistributedArray`."""
    return is_instance(thing, "pylops_mpi", "DistributedArray")


def is_lazy(thing: Any) -> bool:
    """Say whether `thing` is a Dask array."""
    return is_instance(thing, "dask.array", "Array")


def xp_of(x: Array) -> Any:
    """Return the module that makes arrays like `x`."""
    return sys.modules["cupy"] if on_gpu(x) else np


def host(x: Array) -> Array:
    """Return a CuPy array as a NumPy array, and anything else as it is."""
    return x.get() if on_gpu(x) else x


def frozen(x: Array) -> Array:
    """Return `x`, which is from now on read-only where its library can enforce that."""
    if not on_gpu(x):
        x.flags.writeable = False
    return x


def scipy_for(x: Array, name: str) -> Any:
    """Return the subpackage `name` of SciPy, or its counterpart for the GPU that `x` lies on."""
    return importlib.import_module(f"cupyx.scipy.{name}" if on_gpu(x) else f"scipy.{name}")


def raising(x: Array) -> AbstractContextManager[Any]:
    """Return a context in which a failed factorisation of `x` raises `LinAlgError`. By default, CuPy's does not."""
    return importlib.import_module("cupyx").errstate(linalg="raise") if on_gpu(x) else nullcontext()


def fft(name: str, x: Array, *args: Any, **options: Any) -> Array:
    """Call the function `name` of `scipy.fft` on all threads, or on the GPU that `x` lies on."""
    if on_gpu(x):
        return getattr(scipy_for(x, "fft"), name)(x, *args, **options)
    return getattr(scipy.fft, name)(x, *args, workers=free_threads(), **options)
