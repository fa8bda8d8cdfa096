"""The default beside peers that were tuned with the truth in hand, and on the kinds of data that it must serve."""

import numpy as np
import pytest
import scipy.ndimage
from reference_solution import distance

import specarm
from benchmarks.accuracy import LEVELS, line_problems
from benchmarks.scenes import contest, kernel, richardson_lucy, scene, threads
from specarm import Convolution, priors, problems

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
LINEAR = priors.Smoothness()


def bell(width, radius):
    line = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
    return line / line.sum()


def coverage(est, truth, where=...):
    return np.mean((abs(est.mean - truth) < 1.96 * est.std())[where])


@pytest.mark.parametrize(
    ("name", "blur", "std", "most"),
    [
        ("astronaut", "Gaussian", 3e-2, 1.0),
        ("coffee", "disc", 3e-3, 1.0),
        ("shepp_logan_phantom", "Gaussian", 3e-2, 1.0),
        ("shapes", "Gaussian", 3e-3, 0.6),
        ("stars", "Gaussian", 3e-3, 0.6),
        ("threads", "Gaussian", 3e-2, 1.1),
    ],
)
def test_the_default_beats_tuned_peers_with_honest_bars(name, blur, std, most):
    variation, lucy, linear, everywhere, features, width = contest(scene(name, 128), blur, std)
    assert max(variation, lucy) < most and linear < 0.95
    assert everywhere > 0.9 and features > 0.8 and width < 2.5


def test_photon_counts_in_a_volume():
    rng = np.random.default_rng(0)
    truth = 2000 * threads(rng, (32, 64, 64), 6) + 2
    A = Convolution(np.einsum("i,j,k", bell(3, 9), bell(1.3, 4), bell(1.3, 4)), truth.shape, "periodic")
    counts = rng.poisson(A @ truth)
    est = specarm.solve(A, counts, nonnegative=True)
    assert distance(est.mean, truth) < 1.05 * min(distance(u, truth) for u in richardson_lucy(A, counts, 300))
    assert est.mean.min() >= 0 and coverage(est, truth, truth > 0.2 * truth.max()) > 0.8
    assert np.median(est.noise_std**2 / (A @ truth)) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("frames", [1, 10])
def test_under_one_count_a_pixel(frames):
    truth = 0.1 + 2 * scene("shepp_logan_phantom", 128)
    A, rng = Convolution(kernel("Gaussian"), truth.shape, "periodic"), np.random.default_rng(0)
    counts = rng.poisson(A @ truth / frames, (frames, *truth.shape)) * frames
    est, linear = (specarm.solve(A, counts, prior=prior) for prior in (None, LINEAR))
    assert counts.mean() < 0.5 and "grows with the signal" in est.diagnostics.noise
    assert distance(est.mean, truth) < distance(linear.mean, truth) and coverage(est, truth) > 0.9
    total, error = est.functional(np.ones(truth.shape))
    assert abs(total - truth.sum()) < 3 * error and error == pytest.approx(truth.sum() ** 0.5, rel=0.2)


def test_gaussian_noise_on_stars_is_not_taken_for_counts():
    truth, A = scene("stars", 96), Convolution(np.outer(bell(0.7, 3), bell(0.7, 3)), (96, 96), "periodic")
    est = specarm.solve(A, A @ truth + 0.01 * np.random.default_rng(0).normal(size=truth.shape))
    assert "Adaptive" in est.diagnostics.prior and "grows" not in est.diagnostics.noise


def test_ct_from_few_angles():
    scan = problems.ct(96, angles=24)
    est = specarm.solve(scan.operator, scan.frames(1, scan.relative_noise_std(0.01), rng=0))
    assert scan.error(est.mean) < 0.08 and coverage(est, scan.truth) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_flux_of_a_clipped_star(seed):
    sky = np.full((108, 108), 100.0)
    sky[54, 54] = 2e5
    A, aperture = Convolution(np.outer(bell(1.5, 6), bell(1.5, 6)), (96, 96)), np.hypot(*np.mgrid[-48:48, -48:48]) < 9
    frames = np.random.default_rng(seed).poisson(A @ sky, (20, 96, 96)).clip(0, 4095).astype("u2")
    flux, error = specarm.solve(A, frames).functional(1.0 * aperture)
    assert abs(flux - sky[6:-6, 6:-6][aperture].sum()) < 3 * error < 0.02 * flux


def test_steps_and_spikes_on_a_line_gain_and_smooth_truths_lose_nothing():
    ratios = {True: [], False: []}
    for problem in line_problems():
        for std in map(problem.relative_noise_std, LEVELS):
            models = [specarm.Model(problem.operator, std, prior=prior) for prior in (None, LINEAR)]
            errors = [
                [problem.error(specarm.solve(m, problem.frames(1, std, rng=k)).mean) for m in models] for k in range(3)
            ]
            ratios["steps" in problem.name or "spikes" in problem.name].append(np.divide(*np.median(errors, axis=0)))
    assert np.median(ratios[True]) < 0.7 and max(ratios[False]) < 1.03


@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect", "zero"])
@pytest.mark.parametrize("shape", [(200,), (1500,), (48, 48), (14, 18, 18)])
@pytest.mark.parametrize("phase", [1, np.exp(0.7j)], ids=["real", "complex"])
def test_every_boundary_and_dimension(boundary, shape, phase):
    psf = np.ones([1] * len(shape))
    for axis in range(len(shape)):
        psf = psf * bell(1.2, 3).reshape([-1 if other == axis else 1 for other in range(len(shape))])
    A, rng = Convolution(psf, shape, boundary), np.random.default_rng(0)
    blocks = phase * (scipy.ndimage.gaussian_filter(rng.normal(size=A.dims), 5) > 0)
    frame = A @ blocks + 0.01 * rng.normal(size=(*shape, 2)) @ [1, 0 if phase == 1 else 1j]
    est, linear = (specarm.solve(A, frame, prior=prior) for prior in (None, LINEAR))
    truth = blocks[A.window]
    assert distance(est.mean, truth) < 0.9 * distance(linear.mean, truth) and coverage(est, truth) > 0.9
    assert est.mean.dtype == frame.dtype


@pytest.mark.parametrize("seed", range(3))
def test_a_gaussian_field_keeps_the_stationary_prior(seed):
    rng, A = np.random.default_rng(seed), Convolution(kernel("Gaussian"), (80, 80))
    frame = A @ scipy.ndimage.gaussian_filter(rng.normal(size=A.dims), 2) + 0.01 * rng.normal(size=A.dimsd)
    est = specarm.solve(A, frame)
    assert est.diagnostics.prior.startswith("Smoothness")
    np.testing.assert_array_equal(est.mean, specarm.solve(A, frame, prior=LINEAR).mean)
    assert specarm.solve(A, frame, prior=priors.Adaptive()).diagnostics.prior.startswith("Adaptive")


def test_a_patch_of_points_does_not_decide_for_a_whole_photograph():
    truth = 0.3 * scene("cell", 448)
    truth[:224, :224] = scene("stars", 224)
    A = Convolution(kernel("Gaussian"), truth.shape, "periodic")
    frame = A @ truth + 0.003 * np.random.default_rng(0).normal(size=truth.shape)
    est, linear = (specarm.solve(A, frame, prior=prior) for prior in (None, LINEAR))
    assert distance(est.mean[240:], truth[240:]) < distance(linear.mean[240:], truth[240:])


@pytest.mark.parametrize("seed", range(4))
def test_the_shot_noise_of_one_bright_star_is_no_flaw(seed):
    sky, rng = np.zeros((56, 56)), np.random.default_rng(seed)
    sky[tuple(rng.integers(0, 56, (2, 20)))] = 30
    sky[28, 28], A = 500, Convolution(np.outer(bell(1.5, 5), bell(1.5, 5)), sky.shape, "periodic")
    aperture = 1.0 * (np.hypot(*np.mgrid[-28:28, -28:28]) < 6)
    flux, _ = specarm.solve(A, rng.poisson((A @ sky).clip(0))).functional(aperture)
    assert flux == pytest.approx(np.sum(aperture * sky), rel=0.2)


def test_the_bars_of_a_long_spectrum_of_counts():
    x, rng = np.arange(3000), np.random.default_rng(0)
    truth = 0.1 + sum(5 / (1 + ((x - centre) / 25) ** 2) for centre in rng.uniform(0, 3000, 6))
    A = Convolution(bell(3, 10), 3000, "reflect")
    est = specarm.solve(A, rng.poisson(A @ truth, (6, 3000)))
    assert coverage(est, truth) > 0.9
    assert est.functional(np.ones(3000))[1] == pytest.approx((truth.sum() / 6) ** 0.5, rel=0.15)


def test_stars_on_a_sloping_sky_stay_points():
    truth = scene("stars", 96) + np.linspace(0, 0.3, 96)
    A = Convolution(kernel("Gaussian"), truth.shape, "reflect")
    est = specarm.solve(A, A @ truth + 0.003 * np.random.default_rng(0).normal(size=truth.shape))
    assert distance(est.mean, truth) < 0.15
