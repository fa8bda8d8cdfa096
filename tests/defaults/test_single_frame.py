"""What one frame must tell apart unaided: smoothed noise from the scene's detail, and no noise from some."""

import warnings

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
from reference_solution import distance

import specarm
from specarm import Convolution, ModelWarning, priors, problems

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")


def blur(width, shape, boundary):
    offsets = np.indices((2 * int(4 * width) + 1,) * len(shape)) - int(4 * width)
    psf = np.exp(-0.5 * (offsets**2).sum(axis=0) / width**2)
    return Convolution(psf / psf.sum(), shape, boundary)


def smooth(shape, width, seed):
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width, mode="wrap")
    return field / field.std()


def patches(shape):
    return scipy.ndimage.gaussian_filter(1.0 * (smooth(shape, 6, 0) > 0), 0.5)


def coverage(est, truth):
    return np.mean(np.abs(est.mean - truth) < 1.96 * est.std())


@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect", "zero"])
@pytest.mark.parametrize(("width", "grain", "levels"), [(2, 1.4, None), (3, 1.5, None), (4, 2, 255)])
def test_noise_half_as_wide_as_the_blur_is_not_amplified(boundary, width, grain, levels):
    A = blur(width, (96, 96), boundary)
    scene = patches(A.dims)
    frame, truth = A @ scene + 0.02 * smooth(A.dimsd, grain, 1), scene[A.window]
    est = specarm.solve(A, np.round(frame * levels) / levels if levels else frame, rtol=1e-3)
    assert est.noise_std == pytest.approx(0.02, rel=0.4)
    assert distance(est.mean, truth) < 0.9 * distance(frame, truth)
    if boundary == "periodic":
        lags = scipy.ndimage.gaussian_filter(np.pad([[1.0]], 20), grain * 2**0.5, truncate=7)
        lags = 0.02**2 * (lags / lags.max() + np.pad([[1e-3]], 20))
        told = specarm.solve(A, frame, noise_cov=specarm.noise.Stationary(lags))
        assert distance(est.mean, truth) < 1.03 * distance(told.mean, truth)
        assert est.std().mean() == pytest.approx(told.std().mean(), rel=0.15)


def test_noise_as_wide_as_a_streak_shows_in_its_dips():
    A = Convolution(np.eye(9) / 9, (128, 128))
    scene = 0.2 * patches(A.dims)
    frame, truth = np.round(255 * (A @ scene + 0.03 * smooth(A.dimsd, 2, 1))) / 255, scene[A.window]
    est = specarm.solve(A, frame)
    assert est.noise_std == pytest.approx(0.03, rel=0.4)
    assert distance(est.mean, truth) < distance(frame, truth)


@pytest.mark.parametrize("detail", ["gratings", "rings", "lines"])
def test_detail_whose_spectrum_rises_is_not_taken_for_noise(detail):
    shape, rng = (1500,) if detail == "lines" else (160, 160), np.random.default_rng(0)
    if detail == "gratings":
        rows, columns = np.indices(shape)
        fine = 0.1 * sum(np.sin(a * rows + b * columns) for a, b in [(0.42, 0.53), (0.41, 0.62), (0.57, 0.43)])
    else:
        spots = np.zeros(shape)
        spots[tuple(rng.integers(10, n - 10, 12) for n in shape)] = 10 ** len(shape) * 4
        fine = scipy.ndimage.gaussian_laplace(spots, 1.0)
    A, scene = blur(3, shape, "reflect"), smooth(shape, 12 if len(shape) > 1 else 100, 1) + fine
    est = specarm.solve(A, A @ scene + 0.02 * rng.normal(size=shape))
    assert est.noise_std == pytest.approx(0.02, rel=0.25 if detail == "lines" else 0.1)


@pytest.mark.parametrize(("side", "width"), [(32, 2), (64, 2), (64, 4)])
def test_a_small_frames_edges_are_not_taken_for_coloured_noise(side, width):
    A = blur(width, (side, side), "zero")
    frame = A @ patches(A.dims) + 3e-4 * np.random.default_rng(1).normal(size=A.dimsd)
    est = specarm.solve(A, frame, rtol=1e-2)
    assert "correlated" not in est.diagnostics.noise
    assert not est.diagnostics.warnings
    assert est.noise_std == pytest.approx(3e-4, rel=0.2)


@pytest.mark.parametrize("prior", [None, priors.Smoothness(2, 10)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_simulated_blur_without_noise(prior, dtype):
    A = blur(2, (64, 64), "unknown")
    scene = patches(A.dims)
    frame, truth = A @ scene, scene[A.window]
    with pytest.warns(ModelWarning, match="so little noise"):
        est = specarm.solve(A, frame.astype(dtype), prior=prior, maxiter=1000)
    noisy = specarm.solve(A, frame + 1e-4 * np.random.default_rng(1).normal(size=A.dimsd), prior=prior)
    assert distance(est.mean, truth) < distance(noisy.mean, truth)
    assert coverage(est, truth) > 0.9


@pytest.mark.parametrize("problem", [problems.heat(1200), problems.ct(48, 20)], ids=["square", "wide"])
def test_a_large_problem_without_noise(problem):
    options = {"engine": "matrix-free", "rtol": 1e-3, "maxiter": 4000}
    with warnings.catch_warnings(action="ignore"):
        est = specarm.solve(problem.operator, problem.data, **options)
    assert any("so little noise" in text for text in est.diagnostics.warnings) == (problem.name == "heat")
    noisy = specarm.solve(problem.operator, problem.frames(1, problem.relative_noise_std(0.01), rng=0), **options)
    assert problem.error(est.mean) < problem.error(noisy.mean)


def test_a_background_under_a_band_pass_blur_is_not_taken_for_noise():
    psf = np.pad(blur(1.5, (64, 64), "zero").psf, 6) - blur(3, (64, 64), "zero").psf
    A = Convolution(psf, (256, 256), "reflect")
    scene = (0.1 * smooth((400, 400), 1, 0) + 0.3 * smooth((400, 400), 15, 1))[30:286, 30:286]
    scene -= scene.mean()
    est = specarm.solve(A, A @ scene + 1e-3 * np.random.default_rng(1).normal(size=A.dimsd))
    assert est.noise_std == pytest.approx(1e-3, rel=0.1)
    assert distance(est.mean, scene) < 0.2


def test_a_small_misfit_is_not_raised_to_the_least_noise():
    twice = scipy.sparse.eye_array(900, format="csr")[np.repeat(np.arange(0, 900, 3), 2)]
    A = specarm.as_operator(twice, dims=(30, 30))
    frame = A @ smooth((30, 30), 1, 0) + 1e-4 * np.random.default_rng(0).normal(size=600)
    est = specarm.solve(A, frame, noise_std=5e-5, engine="matrix-free", rtol=1e-2)
    assert est.diagnostics.model_error == pytest.approx(3**0.5, rel=0.3)


def test_smoothed_noise_over_a_regular_texture_is_not_amplified():
    truth = pytest.importorskip("skimage.data").brick()[:200, :200] / 255
    A = specarm.Convolution(np.eye(9) / 9, (192, 192))
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(A.dimsd), 1.5)
    frame = np.round(255 * (A @ truth + 0.03 * noise / noise.std())) / 255
    inner = truth[4:-4, 4:-4]
    assert np.linalg.norm(specarm.solve(A, frame).mean - inner) < np.linalg.norm(frame - inner)
