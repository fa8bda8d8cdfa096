"""Taking frames in on a GPU: NumPy's statistics, for a number of launches, transfers and waits that does not grow."""

from types import SimpleNamespace

import numpy as np
import pytest
import stand_in_cupy
import stand_in_kernels
from numpy.testing import assert_allclose
from reference_solution import distance

from specarm import Convolution, Model, NonStationaryARM, SecondOrderARM, StationaryARM, priors
from specarm._backend import kernels

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
PSF = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
SHAPE = (384, 400)
SIZE = SHAPE[0] * SHAPE[1]


@pytest.fixture
def spent(stand_in, monkeypatch):
    """Return a function that runs some work, and lists what that has cost on the device.

    `made` has the type of each new array of half a frame or more, and `calls` counts views as well as launches.
    """

    def count(work):
        cost, outside, upload = SimpleNamespace(calls=0, made=[], uploads=[]), stand_in_cupy._outside, stand_in.asarray

        def result(thing):
            if isinstance(thing, np.ndarray | np.generic):
                cost.calls += 1
                cost.made += [thing.dtype.name] * (thing.base is None and thing.size >= SIZE / 2)
            return outside(thing)

        def asarray(thing, *args, **options):
            cost.uploads += [] if isinstance(thing, stand_in.ndarray) else [np.size(thing)]
            return upload(thing, *args, **options)

        launched, fetched = len(stand_in_kernels.launches), len(stand_in_cupy.downloads)
        with monkeypatch.context() as patch:
            patch.setattr(stand_in_cupy, "_outside", result)
            patch.setattr(stand_in, "asarray", asarray)
            work()
        cost.kernels, cost.waits = stand_in_kernels.launches[launched:], stand_in_cupy.downloads[fetched:]
        return cost

    return count


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "u4", "f4", "f8"])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (1, 50), (5, 16), (7, 1001)])
def test_a_block_is_reduced_as_by_numpy(cupy, dtype, count, size):
    rng = np.random.default_rng(0)
    frames, dt = (200 * rng.random((count + 1, size))).astype(dtype), rng.uniform(0.5, 2, count + 1)
    clock, mean, scatter = dt.cumsum(), cupy.asarray(frames[0].astype(float)), cupy.zeros(size)
    pull = dt[1:] / clock[1:]
    energy = kernels.welford(cupy.asarray(frames[1:]), pull, pull * clock[:-1], mean, scatter)
    means = (dt[:, None] * frames).cumsum(axis=0) / clock[:, None]
    assert_allclose(mean.get(), means[-1], rtol=1e-13)
    assert_allclose(scatter.get(), dt @ (frames - means[-1]) ** 2, rtol=1e-11, atol=1e-20)
    assert_allclose(energy, ((frames[1:] - means[:-1]) ** 2).sum(axis=1), rtol=1e-11)


def test_single_precision_is_summed_in_double(cupy):
    a, b = np.random.default_rng(0).random((2, 40_001), np.float32) * np.float32(1e30)
    assert float(kernels.dot(cupy.asarray(a), cupy.asarray(b))) == pytest.approx(a.astype(float) @ b, rel=1e-12)


@pytest.mark.parametrize("dtype", ["u2", "f4", "c8"])
def test_a_long_stack_shows_what_it_does_on_the_host(cupy, dtype):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(101, 30, 40))
    frames = 1000 + 20 * (noise[1:] + 0.5 * noise[:-1]) * (1j if dtype == "c8" else 1) + np.arange(100)[:, None, None]
    frames[40] += 300 * rng.random((30, 40))
    model = Model(Convolution(PSF, (30, 40), "periodic"), prior=priors.Smoothness(1, 5))
    found = []
    for stack in (cupy.asarray(frames.astype(dtype)), frames.astype(dtype)):
        (stream := NonStationaryARM(model)).extend(stack, np.linspace(1, 2, 100))
        found.append(stream.estimate())
    assert distance(found[0].mean.get(), found[1].mean) < 1e-8
    assert found[0].diagnostics.warnings == found[1].diagnostics.warnings != ()


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_stack_is_read_by_one_launch(stand_in, spent, dtype):
    model, costs = Model(Convolution(PSF, SHAPE, "periodic"), corrections=()).on_gpu, []
    for count in (32, 64):
        frames = stand_in.asarray(np.random.default_rng(0).integers(900, 1100, (count, *SHAPE)).astype(dtype))
        costs.append(spent(lambda frames=frames: NonStationaryARM(model).extend(frames)))
    assert costs[0].kernels == costs[1].kernels == ["specarm_welford"]
    assert costs[0].calls == costs[1].calls < 60
    assert len(costs[1].waits) == len(costs[1].uploads) == 2
    assert max(costs[1].waits + costs[1].uploads) < SIZE / 10


def noisy(level, count=4):
    scene = 1 + np.sin(np.arange(SHAPE[0]) / 9)[:, None] * np.cos(np.arange(SHAPE[1]) / 5)
    model = Model(Convolution(PSF, SHAPE, "periodic"), level, prior=priors.Smoothness(1, 10))
    return model, (scene + level * np.random.default_rng(0).normal(size=(count, *SHAPE))).astype("f4")


def test_a_stationary_step_makes_no_copy_in_double_precision(stand_in, spent):
    model, frames = noisy(0.01)
    stream, frames = StationaryARM(model, 1.0), stand_in.asarray(frames)
    stream.extend(frames[:3])
    cost = spent(lambda: stream.update(frames[3]))
    assert cost.kernels == ["specarm_dot", "specarm_welford"]
    assert cost.made[0] == "complex64"
    assert "float64" not in cost.made
    assert (cost.waits, cost.uploads) == ([1, 1, 48 * 48], [2])


@pytest.mark.parametrize(("level", "is_single"), [(0.01, True), (0.002, True), (1e-5, False)])
@pytest.mark.parametrize("make", [StationaryARM, lambda *args: SecondOrderARM(*args, damping=1)], ids=["1st", "2nd"])
def test_single_precision_is_used_only_far_within_the_error_bars(cupy, make, level, is_single):
    model, frames = noisy(level)
    ours, theirs = make(model, 1.0), make(model, 1.0)
    ours.extend(cupy.asarray(frames))
    theirs.extend(frames)
    moved = np.max(np.abs(ours.estimate().mean.get() - theirs.estimate().mean) / theirs.estimate().std())
    assert moved < (1e-3 if is_single else 1e-6)
