"""The GPU's kernels keep to the array API standard, and give what the host's give."""

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_allclose

from specarm._backend import gpu_kernels as kernels
from specarm._backend import kernels as _kernels

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["relax", "combine", "dot"])
def test_against_the_host(name, dtype):
    a, b, frames = RNG.normal(size=50), RNG.random(50), RNG.normal(size=(5, 50)).astype(dtype)
    arguments = {
        "relax": (a, b, frames[0]),
        "combine": (a, 0.3, -2.0, frames[0]),
        "dot": (frames[0], frames[1]),
    }[name]
    theirs = [strict.asarray(x, copy=True) if np.shape(x)[-1:] == (50,) else x for x in arguments]
    result, expected = getattr(kernels, name)(*theirs), getattr(_kernels, name)(*arguments)
    if expected is not None:
        assert_allclose(np.from_dlpack(result), expected, rtol=1e-12)
    for ours, host in zip(theirs, arguments, strict=True):
        assert_allclose(np.asarray(ours), host, rtol=1e-12)
