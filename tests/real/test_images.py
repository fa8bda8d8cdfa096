"""Two telescopes, a lensless camera and a CT scan."""

import numpy as np
import pylops
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse.linalg
from real_data import galaxy, lensless, projector, sky_std, subaru_score, tooth
from reference_solution import distance

import specarm
from specarm import Convolution, noise, priors

WHITE = priors.Power(0)
HELD_OUT = np.random.default_rng(0).random((300, 400)) <= 0.1
DISC = np.hypot(*(np.indices((192, 192)) - 96)) <= 95
quiet = pytest.mark.filterwarnings("error::specarm.ModelWarning")
tolerant = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")


def hubble(folder, boundary="unknown"):
    image, psf = galaxy(folder, "hubble")
    return image, Convolution(psf, image.shape, boundary, center=(90, 90))


def check_sky(est, image):
    assert sky_std(est.mean) < 1.5 * sky_std(image)
    assert est.mean.sum() == pytest.approx(image.sum(), rel=0.01)


@tolerant
@pytest.mark.parametrize("coloured", [False, True])
def test_hubble_with_a_power_law_prior(data_dir, coloured):
    image, A = hubble(data_dir, "periodic")
    stated = {"noise_std": sky_std(image)}
    if coloured:
        stated = {"noise_cov": noise.Stationary.from_region(image[:60], image[190:])}
    f = np.fft.fftfreq(250)
    kernel = np.fft.ifft2(1 / (f[:, None] ** 2 + f**2 + 0.004**2)).real
    prior = priors.Covariance(Convolution(kernel, image.shape, "periodic", center=(0, 0)))
    est = specarm.solve(A, image, prior=prior, **stated)
    check_sky(est, image)
    assert sky_std(est.mean) / sky_std(image) == pytest.approx(0.39 if coloured else 1.40, rel=0.1)
    assert est.diagnostics.engine == "spectral"


@quiet
@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect", "zero"])
def test_hubble_default_finds_the_correlation(data_dir, boundary):
    image, A = hubble(data_dir, boundary)
    est = specarm.solve(A, image)
    check_sky(est, image)
    assert "correlated" in est.diagnostics.noise
    assert est.noise_std == pytest.approx(sky_std(image), rel=0.2)


@tolerant
@pytest.mark.parametrize("boundary", ["unknown", "periodic"])
def test_hubble_with_noise_from_the_sky(data_dir, boundary):
    image, A = hubble(data_dir, boundary)
    check_sky(specarm.solve(A, image, noise_cov=noise.Stationary.from_region(image[:60], image[190:])), image)


@pytest.mark.parametrize("boundary", ["unknown", "periodic"])
def test_hubble_overrules_white_noise(data_dir, boundary):
    image, A = hubble(data_dir, boundary)
    with pytest.warns(specarm.ModelWarning):
        check_sky(specarm.solve(A, image, noise_std=sky_std(image)), image)


@tolerant
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise_std": 0.168},
        {"noise_std": 0.168, "prior": priors.Smoothness(2, 10)},
        {"noise_std": 0.168, "prior": WHITE, "alpha": "discrepancy"},
    ],
    ids=["default", "sky noise", "second order", "discrepancy"],
)
def test_subaru_approaches_hubble(data_dir, options):
    image, psf = galaxy(data_dir, "subaru")
    assert subaru_score(data_dir, image) == pytest.approx(0.851, abs=0.001)
    assert subaru_score(data_dir, specarm.solve(Convolution(psf, image.shape), image, **options).mean) >= 0.90


@pytest.fixture(scope="module")
def camera(data_dir):
    frame, psf = lensless(data_dir)
    return frame, psf, pylops.signalprocessing.Convolve2D(frame.shape, psf, offset=(150, 200), method="fft")


def held_out_error(u, frame, psf):
    return distance(scipy.signal.fftconvolve(u, psf)[150:450, 200:600][HELD_OUT], frame[HELD_OUT])


@pytest.mark.parametrize(("alpha", "error"), [(1e-3, 0.0344), (1e-4, 0.00971), (1e-5, 0.00429)])
def test_lensless_at_fixed_alpha(camera, alpha, error):
    frame, psf, A = camera
    est = specarm.solve(A, frame, alpha, prior=WHITE, noise_std=1, mask=HELD_OUT, rtol=1e-2)
    assert held_out_error(est.mean, frame, psf) == pytest.approx(error, rel=0.03)


@quiet
def test_lensless_default_shows_five_digits(camera):
    frame, psf, A = camera
    picture = specarm.solve(A, frame, mask=HELD_OUT, rtol=0.1).mean
    assert held_out_error(picture, frame, psf) < 0.01
    angle = np.radians(np.arange(-120, 80))
    around_the_palm = scipy.ndimage.map_coordinates(picture, [158 + 72 * np.sin(angle), 240 + 72 * np.cos(angle)])
    assert len(scipy.signal.find_peaks(around_the_palm, distance=12, prominence=0.12 * np.ptp(around_the_palm))[0]) == 5


@pytest.fixture(scope="module")
def scan(data_dir):
    sinogram, angles = tooth(data_dir)
    lag = np.arange(-319, 320)
    ramp = np.where(lag % 2, -1 / (np.pi * np.abs(lag).clip(1)) ** 2, 0.25 * (lag == 0))
    centred = (sinogram[:, 1:] + sinogram[:, :-1]) / 2  # puts the axis on bin 147
    filtered = scipy.signal.fftconvolve(centred, ramp[None], "same")
    i, j = np.indices((192, 192))
    back_projection = sum(
        np.interp((j - 96) * np.cos(angle) + (96 - i) * np.sin(angle) + 147, np.arange(319), row)
        for angle, row in zip(angles, filtered, strict=True)
    )
    return sinogram, angles, back_projection


def scanner(angles):
    A = pylops.LinearOperator(pylops.aslinearoperator(scipy.sparse.linalg.aslinearoperator(projector(angles))))
    A.dims, A.dimsd = (192, 192), (len(angles), 320)
    return A


def likeness(u, reference):
    return np.corrcoef(u.reshape(192, 192)[DISC], reference[DISC])[0, 1]


@tolerant
@pytest.mark.parametrize("case", ["fixed alpha", "default"])
def test_tooth_predicts_the_other_angles(scan, case):
    sinogram, angles, reference = scan
    options = {"alpha": 40, "prior": WHITE, "noise_std": 1, "rtol": 1e-3} if case == "fixed alpha" else {}
    est = specarm.solve(scanner(angles[::2]), sinogram[::2], **options)
    assert np.sqrt(np.mean((projector(angles[1::2]) @ est.mean.ravel() - sinogram[1::2].ravel()) ** 2)) < 0.0145
    assert likeness(est.mean, reference) > 0.985
    assert 4 * est.mean.sum() == pytest.approx(289.4, rel=0.01)


def test_tooth_from_eighteen_angles(scan):
    sinogram, angles, reference = scan
    angles, frame = angles[:180:10], sinogram[:180:10]
    est = specarm.solve(scanner(angles), frame, 40, prior=WHITE, noise_std=1)
    exact = scipy.sparse.linalg.lsqr(projector(angles), frame.ravel(), damp=40**0.5, atol=1e-13, btol=1e-13)[0]
    assert distance(est.mean, exact) < 1e-6
    assert likeness(est.mean, reference) > 0.96
    assert est.effective_dimension == pytest.approx(3530, rel=0.02)


@pytest.mark.parametrize("boundary", ["reflect", "zero"])
def test_hubble_overrules_a_white_noise_that_was_given(data_dir, boundary):
    image, psf = galaxy(data_dir, "hubble")
    with pytest.warns(specarm.ModelWarning, match="correlated"):
        est = specarm.solve(Convolution(psf, image.shape, boundary, center=(90, 90)), image, noise_std=4.56)
    assert sky_std(est.mean) < 1.5 * sky_std(image)


def test_hubble_with_the_noise_of_its_sky_raises_no_alarm(data_dir):
    image, psf = galaxy(data_dir, "hubble")
    sky = specarm.noise.Stationary.from_region(image[:60], image[190:])
    assert not specarm.solve(Convolution(psf, image.shape, center=(90, 90)), image, noise_cov=sky).diagnostics.warnings


@tolerant
def test_a_widefield_volume_takes_few_transforms_for_its_mean_and_bars(data_dir):
    from tifffile import imread

    frame, psf = (imread(data_dir / "widefield_nucleus" / name) for name in ("dapi_001.tif", "psf_bornwolf.tif"))
    est = specarm.solve(Convolution(psf / psf.sum(dtype=float), frame.shape), frame, prior=priors.Smoothness())
    assert np.isfinite(est.std()).all() and est.std_error < 0.05
    assert est._choice.search.family.gram.total < 200  # as many as 50 steps of Richardson-Lucy
    assert np.std(est.residual) < 0.05 * np.std(frame)
    assert np.std(est.mean) > 1.5 * np.std(frame)


@tolerant
def test_subaru_gains_from_the_adaptive_prior(data_dir):
    image, psf = galaxy(data_dir, "subaru")
    assert subaru_score(data_dir, specarm.solve(Convolution(psf, image.shape), image).mean) >= 0.92


@tolerant
def test_bright_stars_leave_the_sky_quiet_and_the_faint_ones_in_place(data_dir):
    from astropy.io import fits

    parts = (data_dir / f"decam_stars/170316_062107_z_{part}.fits" for part in ("image", "psf"))
    image, psf = (fits.getdata(part).astype(float) for part in parts)
    est = specarm.solve(Convolution(psf, image.shape), image)
    assert est.mean[70:170, 30:220].std() < 0.5 * image[70:170, 30:220].std()
    assert np.abs(scipy.ndimage.uniform_filter(np.nan_to_num(est.residual), 7)).max() < 1.5 * est.noise_std


@tolerant
def test_a_two_photon_burst_predicts_its_other_frames(data_dir):
    from tifffile import imread

    frames, bell = imread(data_dir / "two_photon/example.tif")[:, :, 4:], np.exp(-0.5 * np.arange(-4, 5) ** 2)
    est = specarm.solve(Convolution(np.outer(bell, bell) / bell.sum() ** 2, frames.shape[1:]), frames[::2])
    assert np.sqrt(np.mean((est.predicted - frames[1::2].mean(axis=0)) ** 2)) < 304


@tolerant
def test_a_non_negative_nucleus_has_no_dark_halo(data_dir):
    from tifffile import imread

    frame, psf = (imread(data_dir / "widefield_nucleus" / name) for name in ("dapi_001.tif", "psf_bornwolf.tif"))
    plane = specarm.solve(Convolution(psf / psf.sum(dtype=float), frame.shape), frame, nonnegative=True).mean[20]
    away = scipy.ndimage.distance_transform_edt(~scipy.ndimage.binary_fill_holes(plane > 0.25 * plane.max()))
    assert np.median(plane[(away > 3) & (away < 10)]) > 0.7 * np.median(plane[away > 25]) > 0
