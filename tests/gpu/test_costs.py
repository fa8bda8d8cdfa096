"""What a solve asks of the device, counted on the stand-in: launches, memory traffic, transfers and waits."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import stand_in_cupy
from reference_solution import distance

import specarm
from specarm import Convolution, Model, NonStationaryARM, priors, problems
from specarm._backend.boxes import box_mean
from specarm._backend.toeplitz import toeplitz_inverses
from specarm._solvers.gap_filling import GapFillingSolver

LOGS = stand_in_cupy.launches, stand_in_cupy.uploads, stand_in_cupy.downloads


@dataclass
class Cost:
    result: object
    launches: int
    traffic: float
    waits: int
    greatest_transfer: int


def cost(work):
    for log in LOGS:
        log.clear()
    result, (launches, uploads, downloads) = work(), LOGS
    return Cost(
        result, len(launches), sum(size for _, size in launches), len(downloads), max([0, *uploads, *downloads])
    )


def read_out(cupy, A, frame, **options):
    arm = NonStationaryARM(Model(A, prior=priors.Smoothness(), corrections=(), **options))
    arm.update(cupy.asarray(frame, dtype="float32"))
    return cost(arm.estimate)


def blur(side, boundary):
    problem = problems.blur(side, 1.5, boundary)
    return problem.operator, problem.frames(1, 0.01, rng=0)[0]


@pytest.mark.parametrize(
    ("boundary", "of_mean", "of_bars"),
    [("periodic", (120, 45, 32), (25, 15, 2)), ("unknown", (1450, 520, 62), (1650, 540, 45))],
)
def test_an_image_keeps_to_its_counts(stand_in, boundary, of_mean, of_bars):
    A, frame = blur(640, boundary)
    mean = read_out(stand_in, A, frame)
    for spent, (launches, frames, waits) in ((mean, of_mean), (cost(mean.result.std), of_bars)):
        assert spent.launches <= launches
        assert spent.traffic <= frames * frame.nbytes
        assert spent.waits <= waits
        assert spent.greatest_transfer < frame.size / 40
    host = specarm.solve(A, frame.astype("float32"), prior=priors.Smoothness(), corrections=())
    assert np.abs((mean.result.mean.get() - host.mean) / host.std()).max() < 0.01
    assert distance(mean.result.std().get(), host.std()) < 0.03


def test_a_volume_keeps_to_its_counts(stand_in):
    rng, line = np.random.default_rng(0), np.array([1, 4, 6, 4, 1]) / 16
    A = Convolution(line[:, None, None] * line[:, None] * line, (24, 80, 80))
    frame = A @ scipy.ndimage.gaussian_filter(rng.normal(size=A.dims), 1.5) + 0.003 * rng.normal(size=A.dimsd)
    spent = read_out(stand_in, A, frame)
    assert spent.launches <= 2200
    assert spent.waits <= 180
    assert spent.greatest_transfer < frame.size / 10
    host = specarm.solve(A, frame.astype("float32"), prior=priors.Smoothness(), corrections=())
    assert np.abs((spent.result.mean.get() - host.mean) / host.std()).max() < 0.01


def test_a_coloured_noises_spectrum_is_built_on_the_device(stand_in):
    problem = problems.blur(400, 3, "periodic")
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 0.7, mode="wrap")
    spent = read_out(stand_in, problem.operator, problem.data + 0.05 * noise)
    assert "correlated" in spent.result.diagnostics.noise
    assert spent.greatest_transfer < noise.size / 10


def test_conjugate_gradients_wait_once_in_four_steps(stand_in):
    A, frame = blur(64, "zero")

    def steps(count):
        with pytest.raises(specarm.ConvergenceError, match=f"in {count} steps"):
            specarm.solve(A, stand_in.asarray(frame), 1.0, noise_std=1e-3, prior=priors.Smoothness(1, 5), maxiter=count)

    steps(1)
    few, many = cost(lambda: steps(10)), cost(lambda: steps(30))
    assert many.waits - few.waits == 5
    assert many.launches - few.launches <= 20 * 25


def test_later_draws_are_solved_as_a_batch(stand_in, monkeypatch):
    A, frame = blur(200, "unknown")
    together = cost(read_out(stand_in, A, frame).result.std)
    monkeypatch.setattr(GapFillingSolver, "_batch", 1)
    singly = cost(read_out(stand_in, A, frame).result.std)
    assert together.launches < 0.8 * singly.launches
    assert distance(together.result.get(), singly.result.get()) < 0.01


@pytest.mark.parametrize("order", [1, 2, 40])
@pytest.mark.parametrize("is_even", [True, False])
def test_toeplitz_inverses_of_a_wide_spectrum(cupy, order, is_even):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 256, endpoint=False)[:, None]
    lags = np.fft.ifft(np.sin((angles - (not is_even)) / 2) ** 6 + np.array([1e-9, 1e-4, 1]), axis=0)[:order]
    lags, x = lags.real if is_even else lags, rng.normal(size=(2, order, 3)) + 1j * rng.normal(size=(2, order, 3))
    solved = toeplitz_inverses(cupy.asarray(lags)).apply(cupy.asarray(x)).get()
    for k in range(3):
        assert distance(solved[..., k].T, np.linalg.solve(scipy.linalg.toeplitz(lags[:, k]), x[..., k].T)) < 1e-6


@pytest.mark.parametrize("width", [5, 33, 129])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_means_are_scipys(cupy, axis, width):
    field = np.random.default_rng(0).random((70, 50, 40), np.float32)
    want = scipy.ndimage.uniform_filter1d(field, width, axis)
    assert distance(box_mean(cupy.asarray(field), width, axis).get(), want) < 1e-6
    assert distance(box_mean(field, width, axis), want) < 1e-6


def test_the_benchmark_runs(cupy, monkeypatch):
    gpu = pytest.importorskip("benchmarks.gpu")
    monkeypatch.setattr(gpu, "race", lambda work: (work(), [0.0])[1])
    rows = gpu.run(32)
    assert len(rows) == 6
    assert all(row.get("distance", 0) < 0.05 for row in rows)
