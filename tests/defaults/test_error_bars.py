"""Error bars cover the truth."""

import copy

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
from reference_solution import laplacian, matrix_function, prior_covariance, shown

import specarm
from specarm import Convolution, Model, priors, problems

N = 200
PSF = np.convolve([1, 3, 4, 2], [1, 2, 3, 2, 1]) / 90
LAG = np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
WHITE, SMOOTH = priors.Power(0), priors.Smoothness(1, 4)
SLOPES = priors.Precision(scipy.sparse.csr_array(laplacian((N,), False) + 0.1 * np.eye(N)))
SETUPS = {
    "fft": ("periodic", SMOOTH, "spectral"),
    "dense": ("zero", priors.Covariance(np.exp(-LAG / 3)), "spectral"),
    "direct": ("zero", SLOPES, "direct"),
    "free white": ("zero", WHITE, "matrix-free"),
    "free covariance": ("zero", priors.Covariance(np.exp(-LAG / 3)), "matrix-free"),
    "free precision": ("zero", SLOPES, "matrix-free"),
    "free unknown boundary": ("unknown", SMOOTH, "matrix-free"),
}


def drawn_from_the_prior(name, count):
    """Yield truths, and three frames of each with noise 0.2."""
    boundary, prior, engine = SETUPS[name]
    A, rng = Convolution(PSF, N, boundary), np.random.default_rng(0)
    model = Model(A, 0.2, prior=prior, engine=engine)
    root = matrix_function(prior_covariance(model, A.todense()), np.sqrt)
    for _ in range(count):
        scene = root @ rng.normal(size=len(root))
        yield model, shown(model, scene), A.matvec(scene) + 0.2 * rng.normal(size=(3, N))


def covered(est, truth):
    low, high = est.interval(0.95)
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("name", SETUPS)
def test_coverage_at_the_true_alpha(name):
    errors = []
    for model, truth, frames in drawn_from_the_prior(name, 30):
        est = specarm.solve(model, frames, 1.0)
        errors.append(est.mean - truth)
    low, high = est.interval(0.95)  # their width does not depend on the data
    assert np.mean(np.abs(errors) < (high - low) / 2) == pytest.approx(0.95, abs=0.02)


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize(("name", "count"), [("fft", 20), ("dense", 20), ("direct", 10), ("free white", 5)])
def test_coverage_with_alpha_and_noise_estimated(name, count):
    shares, unknown = [], None
    for model, truth, frames in drawn_from_the_prior(name, count):
        unknown = unknown or Model(model.operator, prior=model.prior, engine=model.engine)
        shares.append(covered(specarm.solve(unknown, frames), truth))
    assert np.mean(shares) == pytest.approx(0.95, abs=0.02)


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
def test_coverage_of_an_image_with_everything_learned(boundary):
    rng, wave = np.random.default_rng(0), 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(128))
    psf, cut = np.outer(PSF, PSF), np.s_[:, :] if boundary == "periodic" else np.s_[10:110, 10:110]
    found = []
    for _ in range(30):  # one image covers 95% +- 2%, as its learned order scatters
        scene = np.fft.ifft2(np.fft.fft2(rng.normal(size=(128, 128))) / (wave[:, None] + wave + 0.04)).real
        frame = Convolution(psf, scene.shape, "periodic").matvec(scene) + 0.2 * rng.normal(size=scene.shape)
        est = specarm.solve(Convolution(psf, frame[cut].shape, boundary), frame[cut])
        found.append([covered(est, scene[cut]), est.prior.order, est.prior.length, est.noise_std])
    coverage, order, length, noise_std = np.mean(found, axis=0)
    assert coverage == pytest.approx(0.95, abs=0.02)
    assert order == pytest.approx(2, abs=0.2)
    assert length == pytest.approx(5, rel=0.3)
    assert noise_std == pytest.approx(0.2, rel=0.02)


@pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
@pytest.mark.parametrize("name", ["shaw", "phillips", "gravity", "baart", "foxgood", "heat"])
def test_bars_cover_where_the_evidence_is_flat(name):
    problem = getattr(problems, name)(64)
    model = Model(problem.operator)
    for level in (1e-1, 1e-3):
        frames = problem.frames(10, problem.relative_noise_std(level), rng=0)
        assert np.mean([covered(specarm.solve(model, frame), problem.truth) for frame in frames]) >= 0.85


def test_samples_and_functionals_share_the_average_over_priors():
    problem = problems.baart(32)
    est = specarm.solve(problem.operator, problem.frames(2, problem.relative_noise_std(0.01), rng=0))
    single = specarm.solve(problem.operator, est.data, est.alpha, 2, prior=est.prior, noise_std=est.noise_std)
    assert np.linalg.norm(est.std()) > 1.2 * np.linalg.norm(single.std())
    np.testing.assert_allclose([est.functional(unit)[1] for unit in np.eye(32)[::8]], est.std()[::8], rtol=1e-6)
    np.testing.assert_allclose(est.sample(3000, rng=0).std(axis=0), est.std(), rtol=0.2)


def brick_wall(psf, std, boundary="unknown"):
    """Return an estimate and the truth of a texture whose spectrum has peaks, and differs with direction."""
    scene = pytest.importorskip("skimage.data").brick() / 255
    cut = np.s_[128:288, 128:288]
    A = Convolution(psf / psf.sum(), scene[cut].shape, boundary)
    frame = scipy.signal.fftconvolve(scene, A.psf, "same")[cut] if boundary == "unknown" else A.matvec(scene[cut])
    frame = frame + std * np.random.default_rng(0).normal(size=frame.shape)
    return specarm.solve(A, frame, prior=priors.Smoothness(), rtol=1e-3), scene[cut]


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize(
    ("psf", "std", "boundary"),
    [
        (np.eye(9), 3e-2, "unknown"),
        (np.eye(9), 3e-2, "periodic"),
        (np.exp(-0.5 * (np.hypot(*np.mgrid[-8:9, -8:9]) / 2) ** 2), 3e-4, "unknown"),
    ],
)
def test_bars_widen_for_a_texture_that_the_prior_does_not_describe(psf, std, boundary):
    est, truth = brick_wall(psf, std, boundary)
    exact = specarm.solve(
        est.model.operator, est.data - est.data.mean(), est.alpha, prior=est.prior, noise_std=est.noise_std
    )
    np.testing.assert_allclose(exact.mean + est.data.mean(), est.mean, atol=2e-3)
    assert np.mean(np.abs(est.mean - truth) < 1.96 * exact.std()) < 0.9 <= covered(est, truth) < 0.99


@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
def test_bars_do_not_widen_for_a_truth_from_the_prior(boundary):
    rng, wave = np.random.default_rng(0), 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(128))
    scene = np.fft.ifft2(np.fft.fft2(rng.normal(size=(128, 128))) / (wave[:, None] + wave + 0.04)).real
    A = Convolution(np.outer(PSF, PSF), scene.shape, boundary)
    est = specarm.solve(A, Convolution(A.psf, scene.shape, "periodic").matvec(scene) + rng.normal(size=scene.shape) / 5)
    exact = specarm.solve(A, est.data, est.alpha, prior=est.prior, noise_std=est.noise_std)
    np.testing.assert_allclose(est.std(), exact.std(), rtol=0.02)


@pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
@pytest.mark.parametrize(("name", "width", "std"), [("moon", 0.4, 3e-3), ("moon", 0.6, 4e-4), ("coins", 0.4, 1e-2)])
def test_bars_allow_for_noise_that_one_sharp_frame_hides(name, width, std):
    scene = getattr(pytest.importorskip("skimage.data"), name)()[:200, :200] / 255
    psf = np.exp(-0.5 * (np.hypot(*np.mgrid[-4:5, -4:5]) / width) ** 2)
    A = Convolution(psf / psf.sum(), scene.shape, "reflect")
    assert covered(specarm.solve(A, A @ scene + std * np.random.default_rng(0).normal(size=scene.shape)), scene) > 0.85


def from_the_prior(A, rng):
    """Return a truth of order 2 and length 5 that is not periodic on the grid of `A`."""
    rows, columns = (2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(2 * n)) for n in A.dims)
    field = np.fft.ifft2(np.fft.fft2(rng.normal(size=(len(rows), len(columns)))) / (rows[:, None] + columns + 0.04))
    return field.real[: A.dims[0], : A.dims[1]]


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize("case", ["small frame", "ct"])
def test_the_matrix_free_engine_learns_the_order_without_bias(case):
    A, count = (problems.ct(32, 30).operator, 8) if case == "ct" else (Convolution(np.outer(PSF, PSF), (48, 48)), 30)
    model, found, rng = Model(A, engine="matrix-free", rtol=1e-3), [], np.random.default_rng(0)
    for _ in range(count):
        truth = from_the_prior(A, rng)
        est = specarm.solve(model, A @ truth + 0.05 * (A @ truth).std() * rng.normal(size=(2, *A.dimsd)))
        found.append([covered(est, truth[A.window]), est.prior.order])
    coverage, order = np.mean(found, axis=0)
    assert coverage == pytest.approx(0.95, abs=0.02)
    assert order == pytest.approx(2, abs=0.15)


def test_sampled_bars_reach_the_null_space_of_a_streak():
    A, rng, errors = Convolution(np.eye(9) / 9, (96, 96)), np.random.default_rng(0), []
    model = Model(A, 0.003, prior=priors.Smoothness(2, 5), rtol=1e-4)
    for _ in range(16):
        truth = from_the_prior(A, rng)
        est = specarm.solve(model, A @ truth + 0.003 * rng.normal(size=A.dimsd), 1.0)
        errors.append(est.mean - truth[A.window])
    assert np.mean(est.std() ** 2) == pytest.approx(np.mean(np.square(errors)), rel=0.12)


def test_a_copied_estimate_has_the_same_bars():
    problem = problems.blur(32, 1.0)
    est = specarm.solve(problem.operator, problem.frames(2, 0.01, rng=0), engine="matrix-free")
    np.testing.assert_array_equal(copy.deepcopy(est).std(), est.std())
