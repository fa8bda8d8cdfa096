"""Figures that come from random vectors: they match the exact ones to within the error that they report."""

import numpy as np
import pytest
import scipy.sparse
from reference_solution import distance

import specarm
from specarm import Convolution, Diagonal, Model, priors

WHITE, SMOOTH = priors.Power(0), priors.Smoothness(1, 8)
LINE = np.exp(-(np.arange(-4, 5) ** 2) / 4)
PSF = np.outer(LINE, LINE) / LINE.sum() ** 2


def solve(A, frame, alpha, engine="matrix-free", prior=WHITE, **options):
    return specarm.solve(A, frame, alpha, prior=prior, noise_std=1, engine=engine, **options)


@pytest.mark.parametrize("half", [50, 500])
def test_variances_do_not_come_from_the_datas_krylov_space(half):
    s = np.repeat([1, 0.5], half)  # that space has two vectors
    est = solve(Diagonal(s), np.ones(2 * half), 0.01)
    assert est.effective_dimension == pytest.approx(97.58 * half / 50, rel=0.005)
    assert np.mean(est.std() ** 2) * 0.01 == pytest.approx(0.0242, rel=0.05)
    assert np.var(est.sample(4000 // half, rng=0) - est.mean) * 0.01 == pytest.approx(0.0242, rel=0.08)
    assert (est.std_error > 0) == (half == 500)


@pytest.mark.parametrize("prior", [WHITE, SMOOTH], ids=["white", "smooth"])
@pytest.mark.parametrize("alpha", [3, 1e-2, 1e-4, 1e-6])
def test_effective_dimension_is_within_its_error(alpha, prior):
    A, frame = Convolution(PSF, (40, 40), "periodic"), np.eye(40)
    gain = np.abs(np.fft.fft2(PSF, (40, 40))) ** 2
    if prior is SMOOTH:
        wave = 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(40))
        gain /= wave[:, None] + wave + 1 / 64
    exact = np.sum(gain / (gain + alpha))
    est = solve(A, frame, alpha, prior=prior, rtol=1e-2)
    assert abs(est.effective_dimension - exact) <= 4 * est.effective_dimension_error + 3e-3 * exact
    assert est.effective_dimension_error < 0.01 * exact


def test_the_dimensions_error_is_its_scatter():
    rng, scores = np.random.default_rng(0), []
    for _ in range(12):
        s = rng.random(300)
        est = solve(np.linalg.qr(rng.normal(size=(300, 300)))[0] * s, np.ones(300), 0.2)
        scores.append((est.effective_dimension - np.sum(s**2 / (s**2 + 0.2))) / est.effective_dimension_error)
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.7


def test_a_small_dimension_is_found_by_deflation():
    A = Convolution(np.exp(-((np.arange(-1500, 1501) / 400) ** 2)), 6000, "periodic")
    gain = np.abs(np.fft.fft(A.psf, 6000)) ** 2
    exact = np.sum(gain / (gain + 1e4))
    assert exact < 15
    assert solve(A, np.ones(6000), 1e4).effective_dimension == pytest.approx(exact, rel=0.005)


@pytest.mark.parametrize("shape", [(100, 10_000), (10_000, 100)], ids=["wide", "tall"])
def test_gcv_is_probed_on_the_smaller_side(shape):
    rng = np.random.default_rng(0)
    A = scipy.sparse.random_array(shape, density=0.01, rng=rng, data_sampler=rng.standard_normal).tocsr()
    frame = A @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])
    curve = solve(A, frame, "evidence").curve("gcv")
    left, s, _ = np.linalg.svd(A.toarray(), full_matrices=False)
    z, outside = frame @ left, np.sum((frame - left @ (frame @ left)) ** 2)
    unfitted = curve.alpha[:, None] / (s**2 + curve.alpha[:, None])
    exact = shape[0] * (unfitted**2 @ z**2 + outside) / (unfitted.sum(axis=1) + shape[0] - 100) ** 2
    np.testing.assert_allclose(curve.value, exact, rtol=0.05)


@pytest.mark.parametrize("prior", [WHITE, SMOOTH], ids=["white", "smooth"])
@pytest.mark.parametrize("case", ["hole", "scattered", "unknown boundary", "ct"])
def test_a_map_of_error_bars_is_within_its_error(case, prior):
    A, mask = Convolution(PSF[2:-2, 2:-2], (20, 20), "unknown" if case == "unknown boundary" else "periodic"), None
    if case == "hole":
        mask = np.hypot(*(np.indices((20, 20)) - 8)) < 5
    elif case == "scattered":
        mask = np.random.default_rng(0).random((20, 20)) < 0.4
    elif case == "ct":
        A = specarm.problems.ct(20, 8).operator
    frame = np.random.default_rng(1).normal(size=A.dimsd)
    est, exact = (solve(A, frame, 0.01, engine, prior, mask=mask) for engine in ("matrix-free", "spectral"))
    assert exact.std_error == exact.effective_dimension_error == 0
    assert est.std().min() > 0
    assert np.sqrt(np.mean((est.std() / exact.std() - 1) ** 2)) < 2 * est.std_error + 0.01
    assert est.std_error < 0.08  # 96 plain samples leave 7%


def test_the_same_input_gives_the_same_output():
    problem = specarm.problems.ct(12, 12)
    A, rng = problem.operator, np.random.default_rng(0)
    frame = A.matvec(problem.truth.ravel())
    frame += 0.1 * frame.max() * rng.normal(size=frame.shape)
    first, second = (specarm.solve(Model(A, engine="matrix-free", rtol=1e-3), frame) for _ in range(2))
    dimension = second.effective_dimension  # asked for in the other order
    assert distance(first.std(), second.std()) == 0
    assert (first.alpha, first.effective_dimension) == (second.alpha, dimension)
