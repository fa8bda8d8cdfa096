"""Noise that is not white: given, measured from a region, or found by the defaults."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse.linalg
from reference_solution import distance, posterior

import specarm
from specarm import Convolution, Model, priors, problems
from specarm.noise import Stationary

pytestmark = pytest.mark.filterwarnings("error::specarm.ModelWarning")
PSF, SMOOTH = np.array([1, 4, 6, 3, 1]) / 15, priors.Smoothness(1, 5)
LAGS = np.array([0.1, 0.4, 1, 0.4, 0.1])
RING = scipy.linalg.circulant(np.roll(np.pad(LAGS, (0, 35)), -2))
every_engine = pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])


def check(model, covariance):
    frame = np.random.default_rng(0).normal(size=model.operator.dimsd)
    est = specarm.solve(model, frame, 0.3, dt=2)
    mean, error, _ = posterior(model, frame, 0.3, 2, np.linalg.inv(np.linalg.cholesky(covariance)))
    assert distance(est.mean, mean) < 2e-6
    assert distance(est.std(), np.sqrt(error.diagonal())) < 1e-4
    return est


@every_engine
@pytest.mark.parametrize(
    "stated",
    [
        Stationary(LAGS),
        Stationary.from_spectrum(np.fft.fft(RING[0]).real),
        scipy.sparse.csr_array(RING),
        scipy.sparse.linalg.aslinearoperator(RING),
        Convolution(LAGS, 40, "periodic"),
    ],
    ids=["autocovariance", "spectrum", "sparse", "operator", "convolution"],
)
def test_every_form_of_one_covariance(stated, engine):
    est = check(Model(Convolution(PSF, 40, "periodic"), noise_cov=stated, prior=SMOOTH, engine=engine), RING)
    assert est.diagnostics.noise == "given"


@every_engine
def test_stationary_noise_reflects_beside_other_operators(engine):
    covariance = scipy.ndimage.convolve1d(np.eye(40), LAGS, mode="reflect")
    covariance /= covariance.diagonal().mean()  # the stated variance is the average over the frame
    check(Model(Convolution(PSF, 40, "zero"), noise_cov=Stationary(LAGS), prior=SMOOTH, engine=engine), covariance)


@every_engine
def test_noise_that_is_correlated_along_a_diagonal(engine):
    lags = np.diag([0.4, 1, 0.4])
    covariance = [scipy.ndimage.convolve(unit, lags, mode="wrap").ravel() for unit in np.eye(42).reshape(42, 6, 7)]
    A = Convolution([[1, 2], [3, 1]], (6, 7), "periodic")
    check(Model(A, noise_cov=Stationary(lags), prior=SMOOTH, engine=engine), np.array(covariance))


@every_engine
def test_a_diagonal_covariance_is_noise_per_entry(engine):
    variance = np.geomspace(0.01, 4, 40)
    model = Model(Convolution(PSF, 40, "zero"), noise_cov=specarm.Diagonal(variance), prior=SMOOTH, engine=engine)
    np.testing.assert_allclose(check(model, np.diag(variance)).noise_std, np.sqrt(variance))


def test_a_large_stationary_problem_is_wieners_filter():
    n = 50_000
    frame = np.random.default_rng(0).normal(size=n)
    est = specarm.solve(Convolution(PSF, n, "periodic"), frame, 2, noise_cov=Stationary(LAGS), prior=SMOOTH)
    gain, power = (np.fft.fft(np.roll(np.pad(taps, (0, n - 5)), -2)) for taps in (PSF, LAGS))
    penalty = 2 * (2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(n)) + 1 / 25)
    assert distance(est.mean, np.fft.ifft(gain.conj() * np.fft.fft(frame) / (abs(gain) ** 2 + penalty * power))) < 1e-10
    assert est.diagnostics.engine == "spectral"


def test_a_region_gives_the_autocovariance():
    taps = np.array([[1, 0.5], [0, -0.7]])
    sky = 100 + scipy.ndimage.convolve(np.random.default_rng(0).normal(size=(300, 300)), taps)
    measured = Stationary.from_region(sky[:100], 5 + sky[150:], lags=2).autocovariance
    expected = scipy.ndimage.correlate(np.pad(taps, (1, 2)), taps, origin=-1)
    np.testing.assert_allclose(measured, np.roll(expected, (1, 1), (0, 1)), atol=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stationary([1, 0.5]), "odd length"),
        (lambda: Stationary([0.1, 1, 0.5]), "opposite lags"),
        (lambda: Stationary([2, 1, 2]), "peak"),
        (lambda: Stationary.from_spectrum([1, 0, 1]), "positive"),
        (lambda: Stationary.from_region(np.ones(50)), "constant"),
        (lambda: Stationary.from_region(np.arange(5)), "longer than"),
        (lambda: Model(Convolution(np.eye(2), (5, 5)), noise_cov=Stationary(LAGS)), "one axis for each"),
        (lambda: Model(np.eye(3), noise_cov=np.eye(4)), "3 entries"),
        (lambda: Model(np.eye(3), noise_std=[1, 0, 1]), "mask="),
        (lambda: Model(np.eye(3), noise_std=1, noise_cov=np.eye(3)), "not both"),
    ],
)
def test_bad_noise_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def smooth_noise(shape, axes, width):
    white = np.random.default_rng(0).normal(size=shape)
    noise = scipy.ndimage.gaussian_filter(white, width, mode="wrap", axes=axes) + 0.03 * white
    return noise / noise.std()


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
def test_correlated_noise_in_an_image_is_found(boundary, count):
    problem = problems.blur(64, 1.5, boundary)
    std = problem.relative_noise_std(0.1)
    frames = problem.data + std * smooth_noise((count, 64, 64), (1, 2), 0.7)
    est = specarm.solve(problem.operator, frames)
    assert "correlated" in est.diagnostics.noise
    assert est.noise_std == pytest.approx(std, rel=0.25)
    assert problem.error(est.mean) < problem.error(frames.mean(axis=0))
    assert np.mean(np.abs(est.mean - problem.truth) < 1.96 * est.std()) > 0.88


@every_engine
def test_correlated_repeats_widen_the_bar_of_a_sum(engine):
    problem, weights = problems.phillips(100), np.ones(100)
    noise = 0.05 * smooth_noise((20, 100), (1,), 2)
    est = specarm.solve(problem.operator, problem.data + noise, engine=engine, rtol=1e-4)
    root = scipy.ndimage.gaussian_filter1d(np.eye(100), 2, mode="wrap") + 0.03 * np.eye(100)
    covariance = root @ root.T * 0.05**2 / (root[0] @ root[0])
    told = specarm.solve(problem.operator, problem.data + noise, noise_cov=covariance)
    assert "correlated" in est.diagnostics.noise
    assert est.functional(weights)[1] == pytest.approx(told.functional(weights)[1], rel=0.35)


@pytest.mark.parametrize("case", ["line", "image"])
def test_photon_noise_is_found(case):
    problem = problems.phillips(200) if case == "line" else problems.blur(48, 1.0)
    rate = 20 + 400 * problem.data / problem.data.max()
    counts = np.random.default_rng(0).poisson(rate, (8, *rate.shape))
    est = specarm.solve(problem.operator, counts - 20, rtol=1e-3)
    assert "grows with the signal" in est.diagnostics.noise
    assert np.sqrt(np.mean((est.noise_std / np.sqrt(rate) - 1) ** 2)) < 0.1
    assert est.diagnostics.reduced_chi2 == pytest.approx(1, abs=0.3)


def spots(rate, boundary, seed=0):
    """Return a blur, bright spots on a dark ground, and ten frames of their photon counts."""
    truth = np.zeros((64, 64))
    truth[tuple(np.random.default_rng(1).integers(10, 54, (2, 12)))] = np.linspace(5, 20, 12) * rate
    truth, psf = scipy.ndimage.gaussian_filter(truth, 1.5), np.outer(*[[1, 6, 15, 20, 15, 6, 1]] * 2) / 64**2
    A = specarm.Convolution(psf, truth.shape, boundary)
    return A, truth, np.random.default_rng(seed).poisson(scipy.ndimage.convolve(truth, psf), (10, 64, 64))


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize("boundary", ["unknown", "reflect", "zero"])
@pytest.mark.parametrize("rate", [1, 30, 1000])
def test_bright_spots_on_a_dark_ground_keep_their_height_and_get_wide_bars(rate, boundary):
    A, truth, counts = spots(rate, boundary)
    est, bright = specarm.solve(A, counts, rtol=1e-3), truth > truth.max() / 4
    assert "grows with the signal" in est.diagnostics.noise
    assert est.mean[bright].sum() == pytest.approx(truth[bright].sum(), rel={1: 0.2, 30: 0.07, 1000: 0.03}[rate])
    covered = np.abs(est.mean - truth) < 1.96 * est.std()
    assert covered[bright].mean() > 0.8 and covered.mean() > 0.85
    assert est.std()[bright].mean() > 4 * est.std()[truth == 0].mean()


def test_dark_spots_in_a_bright_field_get_wide_bars_too():
    A, spotted, _ = spots(1, "reflect")
    truth = 100 * np.exp(-4 * spotted)
    est = specarm.solve(A, np.random.default_rng(0).poisson(A @ truth, (10, 64, 64)))
    assert np.mean((np.abs(est.mean - truth) < 1.96 * est.std())[truth < 30]) > 0.85
    assert est.std()[truth < 30].mean() > 2 * est.std()[truth > 99].mean()


def test_an_offset_hidden_by_a_baseline_does_not_follow_the_counts():
    x = np.arange(200)
    A, truth = specarm.Convolution([0.25, 0.5, 0.25], 200, "reflect"), 4 + 200 * np.exp(-((x - 80) ** 2) / 100)
    est = specarm.solve(A, np.random.default_rng(0).poisson(A @ truth, (8, 200)), baseline=np.ones(200))
    height = 1.0 * (x == 80) - (x == 0)
    assert (est.sample(300, rng=0) @ height).std() == pytest.approx(est.functional(height)[1], rel=0.2)


@pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
@pytest.mark.parametrize("widths", [(0.8, 0.8), (0.5, 1.0)])
def test_fine_texture_under_a_mild_blur_is_not_taken_for_noise(widths):
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:96, :96]
    scene = np.exp(-((rows - 40) ** 2 + (columns - 50) ** 2) / 100) + 0.01 * rng.normal(size=rows.shape)
    psf = np.outer(*(np.exp(-0.5 * (np.arange(-4, 5) / width) ** 2) for width in widths))
    A = specarm.Convolution(psf / psf.sum(), scene.shape, "reflect")
    est = specarm.solve(A, A @ scene + 1e-4 * rng.normal(size=scene.shape))
    assert np.std(est.mean - scene) < 0.005


def test_a_faint_test_chart_is_not_taken_for_noise():
    psf = np.exp(-0.5 * (np.hypot(*np.mgrid[-6:7, -6:7]) / 1.5) ** 2)
    A, chart = specarm.Convolution(psf / psf.sum(), (128, 128)), 1.0 * ((np.mgrid[:140, :140] // 4).sum(axis=0) % 2)
    est = specarm.solve(A, A @ chart + 0.1 * np.random.default_rng(0).normal(size=A.dimsd))
    assert est.noise_std == pytest.approx(0.1, rel=0.05)
    assert np.std(est.mean - chart[A.window]) < 0.7 * chart.std()


def test_sums_and_samples_of_counts_scatter_as_poisson_says():
    A, _, counts = spots(30, "reflect")
    est = specarm.solve(A, counts)
    total, error = est.functional(np.ones((64, 64)))
    assert error == pytest.approx(np.sqrt(total / 10), rel=0.05)
    samples = est.sample(200, rng=0)
    assert samples.sum(axis=(1, 2)).std() == pytest.approx(error, rel=0.2)
    assert np.median(samples.std(axis=0) / est.std()) == pytest.approx(1, abs=0.15)
    peak = 1.0 * (est.mean == est.mean.max())
    assert est.functional(peak)[1] == pytest.approx(np.sum(peak * est.std()), rel=0.25)


@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
@pytest.mark.parametrize("white", [0, 0.05])
def test_strongly_smoothed_noise_is_not_taken_for_the_scene(white, boundary):
    rng, disc = np.random.default_rng(0), 1.0 * (np.hypot(*np.mgrid[-4:5, -4:5]) <= 3.5)
    scene = scipy.ndimage.gaussian_filter(
        1.0 * (scipy.ndimage.gaussian_filter(rng.normal(size=(128, 128)), 6) > 0), 0.5
    )
    noise = scipy.ndimage.gaussian_filter(rng.normal(size=scene.shape), 1, mode="wrap")
    noise += white * rng.normal(size=scene.shape)
    frame = scipy.ndimage.convolve(scene, disc / disc.sum(), mode="wrap") + 0.02 * noise / noise.std()
    est = specarm.solve(specarm.Convolution(disc / disc.sum(), scene.shape, boundary), frame, rtol=1e-3)
    assert est.noise_std == pytest.approx(0.02, rel=0.4)
    assert np.linalg.norm(est.mean - scene) < 0.8 * np.linalg.norm(frame - scene)
    assert np.mean(np.abs(est.mean - scene) < 1.96 * est.std()) > 0.9


def test_a_noisy_stretch_of_the_detector_is_found():
    problem, std = problems.phillips(200), np.where(np.arange(200) < 40, 0.3, 0.05)
    est = specarm.solve(problem.operator, problem.frames(60, std, rng=0))
    assert "varies over the frame" in est.diagnostics.noise
    assert np.sqrt(np.mean(np.log(est.noise_std / std) ** 2)) < 0.15
