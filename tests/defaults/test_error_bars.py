"""Error bars cover the truth, and forecasts of them come true."""

import math

import numpy as np
import pytest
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


def streams():
    walk = problems.Problem("walk", Convolution(PSF, 100, "zero"), np.random.default_rng(1).normal(size=100).cumsum())
    return {
        "walk": (walk, None, "spectral"),
        "walk, fixed prior": (walk, priors.Smoothness(1, 50), "direct"),
        "image": (problems.blur(48, 1.0, "periodic"), None, "auto"),
        "cropped image": (problems.blur(32, 1.0), None, "matrix-free"),
        "ct": (problems.ct(12, 20), None, "matrix-free"),
    }


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize("of", ["rms", "functional"])
@pytest.mark.parametrize("name", streams())
def test_the_first_tenth_foretells_the_time_needed(name, of):
    problem, prior, engine = streams()[name]
    frames = problem.frames(200, problem.relative_noise_std(0.05), rng=0)
    model = Model(problem.operator, prior=prior, engine=engine, rtol=1e-3)
    early, late = specarm.solve(model, frames[:20]), specarm.solve(model, frames)
    if of == "rms":
        needed = early.time_to(std=np.sqrt(np.mean(late.std() ** 2)))
    else:
        weights = problem.truth > problem.truth.mean()
        needed = early.time_to(late.functional(weights)[1], weights)
    assert 100 < needed < 400


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
def test_a_null_space_sets_a_floor_for_what_touches_it(engine):
    A = np.diag([1.0, 1, 1, 0])
    est = specarm.solve(A, np.ones(4), 1.0, prior=WHITE, noise_std=1, engine=engine)
    for time in (est.time_to(std=0.2), est.time_to(0.9, [0, 0, 0, 1])):  # the floors are 0.5 and 1
        assert time == math.inf
        assert "null space" in time.reason
    assert est.time_to(0.1, [1, 0, 0, 0]) == pytest.approx(99, rel=0.03)
