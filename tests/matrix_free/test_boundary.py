"""Frames cut from a wider scene. Repeats cannot see a wrong boundary, so it gets worse with more data."""

import numpy as np
import pytest
import scipy.ndimage
from reference_solution import distance
from skimage import data, restoration

import specarm
from specarm import Convolution, ModelWarning, priors

SCENE = data.camera().reshape(256, 2, 256, 2).mean(axis=(1, 3)) / 255
CUT = np.s_[50:130, 70:150]


def gaussian(width, axes=2):
    line = np.exp(-0.5 * (np.arange(-int(4 * width), int(4 * width) + 1) / width) ** 2)
    return line / line.sum() if axes == 1 else np.outer(line, line) / line.sum() ** 2


def photograph(psf, std):
    return scipy.ndimage.convolve(SCENE, psf)[CUT] + std * np.random.default_rng(0).normal(size=(80, 80))


@pytest.mark.filterwarnings("ignore:One frame hardly tells the noise")
@pytest.mark.filterwarnings("error:The model does not fit")
@pytest.mark.parametrize("psf", [gaussian(1.5), np.eye(7) / 7], ids=["gaussian", "motion"])
def test_the_error_keeps_falling_with_the_noise(psf):
    A = Convolution(psf, (80, 80))
    frames = [photograph(psf, std) for std in (1e-2, 1e-3, 1e-4, 1e-5)]
    errors, adapted = (
        np.array([distance(specarm.solve(A, frame, prior=prior).mean, SCENE[CUT]) for frame in frames])
        for prior in (priors.Smoothness(), None)
    )
    assert (np.diff(errors) < 0).all() and (adapted <= errors).all()
    assert errors[-1] < 0.7 * errors[0]


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize(("psf", "std"), [(gaussian(1), 0.03), (gaussian(2), 3e-3), (np.ones((5, 5)) / 25, 0.01)])
def test_defaults_beat_unsupervised_wiener_with_honest_bars(psf, std):
    frame = photograph(psf, std)
    est = specarm.solve(Convolution(psf, frame.shape), frame)
    peer = restoration.unsupervised_wiener(np.pad(frame, 20, "symmetric"), psf, clip=False, rng=0)[0][20:-20, 20:-20]
    assert distance(est.mean, SCENE[CUT]) < distance(peer, SCENE[CUT])
    assert np.mean(np.abs(est.mean - SCENE[CUT]) < 1.96 * est.std()) > 0.9


def long_run(count):
    """Return the truth, and two frames that amount to `count` with noise 0.05."""
    x = np.arange(-40, 168) / 128
    scene = 1 + np.sin(5 * x) + 2 * x + np.exp(-(((x - 0.4) / 0.06) ** 2))
    clean = scipy.ndimage.convolve(scene, gaussian(3, 1))[40:-40]
    return scene[40:-40], clean + 0.05 / np.sqrt(count / 2) * np.random.default_rng(0).normal(size=(2, 128))


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
@pytest.mark.parametrize("engine", ["auto", "matrix-free"])
def test_a_million_frames_do_no_harm_with_the_default_boundary(engine):
    errors = []
    for count in (1e2, 1e4, 1e6):
        truth, frames = long_run(count)
        est = specarm.solve(Convolution(gaussian(3, 1), 128), frames, dt=count / 2, engine=engine)
        errors.append(distance(est.mean, truth))
    assert errors[2] < errors[1] < errors[0] < 0.05


@pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
@pytest.mark.parametrize("count", [1e4, 1e6])
@pytest.mark.parametrize("engine", ["auto", "matrix-free"])
@pytest.mark.parametrize("boundary", ["reflect", "periodic", "zero"])
def test_a_wrong_boundary_is_harmless_or_reported(boundary, engine, count):
    truth, frames = long_run(count)
    est = specarm.solve(Convolution(gaussian(3, 1), 128, boundary), frames, dt=count / 2, engine=engine)
    assert distance(est.mean, truth) < 0.05 or est.diagnostics.warnings


@pytest.mark.parametrize("boundary", ["reflect", "periodic"])
def test_a_wrong_boundary_on_a_photograph_is_reported(boundary):
    psf = gaussian(1.5)
    with pytest.warns(ModelWarning, match="does not fit"):
        specarm.solve(Convolution(psf, (80, 80), boundary), photograph(psf, 3e-5), noise_std=3e-5)


@pytest.mark.parametrize("phase", [1, np.exp(0.4j)], ids=["real", "complex"])
def test_a_hole_that_is_too_large_to_factorise_takes_few_steps(monkeypatch, phase):
    psf, hole = gaussian(1.5), np.pad(np.ones((40, 36), bool), [(15, 25), (30, 14)])

    def solved():
        A, prior = Convolution(phase * psf, (80, 80)), specarm.priors.Smoothness(1.5, 30)
        est = specarm.solve(A, phase * photograph(psf, 0.01), 3e3, noise_std=0.01, prior=prior, mask=hole)
        return est.mean, est._choice.search.family.gram.total

    factorised, _ = solved()
    monkeypatch.setattr("specarm._policy.FACTORED_HOLES", 0)
    windowed, products = solved()
    monkeypatch.setattr("specarm._solvers.gaps.holes_in", lambda *_: None)
    assert distance(windowed, factorised) < 1e-5
    assert products < solved()[1] / 2
