"""A kernel whose compiling is put off gives what its NumPy form does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from specarm._backend import kernels
from specarm._backend.jit import Deferred

RNG = np.random.default_rng(0)


@pytest.fixture
def both_forms(monkeypatch):
    def run(function, *arguments):
        for entries in (1 << 60, 0):
            monkeypatch.setattr(kernels, f"_{function.__name__.upper()}", Deferred(entries))
            yield function(*arguments)

    return run


@pytest.mark.parametrize("dtype", ["i1", "u2", "f4"])
@pytest.mark.parametrize(("count", "size"), [(1, 5), (2, 64), (6, 40_001), (9, 1 << 14)])
def test_spans(both_forms, dtype, count, size):
    frames = RNG.uniform(-120 * (dtype != "u2"), 120, (count, size)).astype(dtype)
    runs = np.split(np.ptp(frames.astype(float), axis=0), range(kernels.RUN, size, kernels.RUN))
    for found in both_forms(kernels.spans, frames):
        assert_allclose(found, [list(map(np.max, runs)), list(map(np.mean, runs))], rtol=1e-14)


@pytest.mark.parametrize(("size", "stride"), [(50, 1), (40_001, 1), (40_000, 200)])
def test_jumps(both_forms, size, stride):
    y = 0.01 * RNG.normal(size=size)
    y[size // 2] = 1
    plain, compiled = both_forms(kernels.jumps, y, stride, 1.0, 0.5)
    assert plain[0] == size // 2
    assert_equal(plain, compiled)


def test_group(both_forms):
    gain, laplacian = 10 ** RNG.uniform(-60, 3, 30_000), np.append(0, 8 * RNG.random(29_999) ** 4)
    assert_equal(*both_forms(kernels.group, gain, laplacian, RNG.integers(1, 3, 30_000).astype(float)))
