"""Memory, threads, forks and the kernels' cache."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from stream.recursions import assert_close, fed

import specarm
from specarm import Convolution, Diagonal, Model, NonStationaryARM, StationaryARM, priors

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
FILTERS = {"kalman": NonStationaryARM, "fixed": lambda model: StationaryARM(model, 2.0)}
both_filters = pytest.mark.parametrize("kind", FILTERS.values(), ids=FILTERS)
PSF = np.outer([1, 2, 1], [1, 3, 1]) / 20
PATIENCE = 300
"""Seconds after which work that takes a fraction of one is taken to hang."""


@pytest.fixture
def traced():
    """Return a function that gives the bytes held now, and the most held since it was last called."""

    def read():
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()  # it holds up to 4096 names
        held = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return held

    fed(StationaryARM(Model(Diagonal([1.0]), prior=priors.Power(0)), 1.0), [[1.0], [2.0]])  # numba loads untraced
    gc.freeze()
    tracemalloc.start()
    yield read
    tracemalloc.stop()
    gc.unfreeze()


@both_filters
def test_memory_does_not_grow_with_the_frames(kind, traced):
    rng, stream = np.random.default_rng(0), kind(Model(Diagonal(np.ones(50)), prior=priors.Power(0)))

    def held_after(count):
        for _ in range(count):
            stream.update(rng.normal(size=50), rng.uniform(1, 2))
        return traced()[0]

    early = held_after(128)
    assert held_after(640) - early < 8 * 640  # less than one number a frame


@pytest.mark.parametrize("engine", ["spectral", "matrix-free"])
def test_memory_does_not_grow_with_the_read_outs(engine, traced):
    rng, A = np.random.default_rng(1), Diagonal(np.repeat([1.0, 0.1], 2000))
    stream = NonStationaryARM(Model(A, 1.0, prior=priors.Power(0), engine=engine))

    def held_after(count):
        for _ in range(count):
            fed(stream, [rng.normal(size=4000)]).estimate(2.0)
        return traced()[0]

    early = held_after(32)
    assert held_after(32) - early < 8 * 4000  # less than one frame


@both_filters
def test_an_iterator_is_never_gathered_into_a_stack(kind, traced):
    rng, stream = np.random.default_rng(2), kind(Model(Diagonal(np.ones((200, 200))), 1.0, prior=priors.Power(0)))
    before = traced()[0]
    stream.extend(rng.random((200, 200)) for _ in range(150))
    assert stream.count == 150
    assert traced()[1] - before < 40 * 8 * 200**2


@pytest.fixture
def threads():
    yield specarm.set_threads
    specarm.set_threads(None)


def large(seed):
    """Return frames that are large enough for every kernel to be spread over threads, and their model."""
    rng, shape = np.random.default_rng(seed), (520, 540)
    frames = (1000 + 300 * np.sin(np.arange(540) / 9) + 20 * rng.normal(size=(5, *shape))).astype("u2")
    return frames, Model(Convolution(PSF, shape, "periodic"), prior=priors.Smoothness(1, 5))


def work(seed):
    frames, model = large(seed)
    stream = NonStationaryARM(model)
    fed(stream, frames[:2]).extend(frames[2:])
    est = stream.estimate()
    return [est.data, est.mean, est.alpha, est.noise_std, fed(StationaryARM(model, 0.1), frames[:2]).estimate().mean]


@pytest.fixture(scope="module")
def serial():
    specarm.set_threads(1)
    try:
        return work(0)
    finally:
        specarm.set_threads(None)


def test_one_thread_gives_numpys_statistics(serial):
    frames = large(0)[0]
    assert_close(serial[0], frames.mean(axis=0), 1e-14)
    assert serial[3] == pytest.approx(np.sqrt(frames.var(axis=0, ddof=1).mean()), rel=1e-12)


@pytest.mark.parametrize("count", [2, 7])
def test_results_do_not_depend_on_the_thread_count_to_the_last_bit(count, serial, threads):
    threads(count)
    assert specarm.get_threads() == count
    np.testing.assert_equal(work(0), serial)


def test_an_iterative_solve_does_not_depend_on_the_thread_count(threads):
    frame, found = large(1)[0][0, :90, :100], []
    for count in (1, 3):
        threads(count)
        est = specarm.solve(Convolution(PSF, frame.shape), frame, 1e-3, noise_std=20, prior=priors.Smoothness(1, 5))
        found.append(est.mean)
    assert est.diagnostics.engine == "matrix-free"
    np.testing.assert_array_equal(*found)


def together(*jobs):
    """Run the jobs at once, each in a thread of its own, and return their results."""
    results, start = {}, threading.Barrier(len(jobs))

    def run(index):
        start.wait()
        results[index] = jobs[index]()

    runners = [threading.Thread(target=run, args=(index,), daemon=True) for index in range(len(jobs))]
    for runner in runners:
        runner.start()
    for runner in runners:
        runner.join(PATIENCE)
    return [results[index] for index in range(len(jobs))]


def test_two_python_threads_share_the_kernels(serial, threads):
    threads(3)
    first, second = together(lambda: work(0), lambda: work(1))
    np.testing.assert_equal(first, serial)
    assert_close(second[0], large(1)[0].mean(axis=0), 1e-14)


@pytest.mark.parametrize("engine", ["spectral", "matrix-free"])
def test_two_python_threads_share_a_model(engine):
    frames = np.random.default_rng(3).normal(size=(2, 3, 24, 20))

    def model():
        return Model(Convolution(PSF, (24, 20), "reflect"), 1.0, prior=priors.Smoothness(1, 5), engine=engine)

    def means(model, stack):
        return [specarm.solve(model, stack, alpha).mean for alpha in np.logspace(-2, 2, 10)]

    shared = model()
    found = together(*(lambda stack=stack: means(shared, stack) for stack in frames))
    assert_close(np.array(found), np.array([means(model(), stack) for stack in frames]), 1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="forking a process with threads is unsupported elsewhere")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_works_after_its_parent_has_started_threads(serial, threads):
    threads(3)
    work(0)
    assert any(thread.name.startswith("specarm") for thread in threading.enumerate())
    child = multiprocessing.get_context("fork").Process(target=lambda: np.testing.assert_equal(work(0), serial))
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


SCRIPT = """
import sys, specarm
assert "numba" not in sys.modules
stream = specarm.NonStationaryARM(specarm.Model([[1.0]], 1.0, prior=specarm.priors.Power(0)))
stream.update([4.0])
print(stream.estimate(1.0).mean[0])
"""


def test_a_damaged_kernel_cache_is_survived(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return float(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, timeout=PATIENCE))

    assert run() == pytest.approx(2)
    indices = list(tmp_path.rglob("*.nbi"))
    assert indices
    for index in indices:
        index.write_bytes(index.read_bytes()[:40])
    assert run() == pytest.approx(2)


def test_kernels_run_where_no_cache_can_be_kept(monkeypatch):
    import numba.core.caching

    from specarm._backend.jit import kernel

    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(double)
    assert kernel(double)(21) == 42
