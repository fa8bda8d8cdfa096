"""The short cuts for a large stored matrix give the answers of plain linear algebra."""

import numpy as np
import pytest
import scipy.fft
from reference_solution import distance

import specarm
from specarm import priors, problems, theory
from specarm.theory import _factors

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")


def smoothness_root(n, order, length):
    """Return R with the precision R' R, from the cosine transform."""
    laplacian = 4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2
    return np.sqrt(priors.Smoothness(order, length).precision(laplacian))[:, None] * scipy.fft.dct(
        np.eye(n), norm="ortho", axis=0
    )


@pytest.mark.parametrize(("level", "is_truncated"), [(1e-2, True), (1e-8, False)])
def test_weak_modes_are_left_out_only_where_the_noise_hides_them(level, is_truncated):
    problem = problems.phillips(500)
    A, noise = problem.operator.todense(), problem.relative_noise_std(level)
    y = problem.frames(1, noise, rng=0)[0]
    est = specarm.solve(A, y, noise_std=noise, prior=priors.Smoothness(2, 500))
    assert bool(est._solver.least_eps) == is_truncated
    q, r = np.linalg.qr(np.r_[A / noise, np.sqrt(est.alpha) * smoothness_root(500, 2, 500)])
    exact, std = np.linalg.solve(r, q[:500].T @ y / noise), np.linalg.norm(np.linalg.inv(r), axis=1)
    assert np.abs((est.mean - exact) / std).max() < 1e-4
    assert distance(est.std(), std) < 0.1  # they are averaged over alpha


@pytest.mark.parametrize("power", [0, 1])
@pytest.mark.parametrize("shape", [(150, 150), (190, 150), (150, 190)])
def test_a_long_search_goes_over_to_the_gram_matrix(monkeypatch, shape, power):
    monkeypatch.setattr(specarm._policy, "DENSE_STORED", 10)
    rng = np.random.default_rng(0)
    A = np.exp(-np.abs(np.subtract.outer(*(np.linspace(0, 30, n) for n in shape))))
    y = A @ (A.T @ rng.normal(size=shape[0])) + 0.1 * rng.normal(size=shape[0])
    ours, exact = (
        specarm.solve(A, y, noise_std=0.1, prior=priors.Power(power), engine=engine) for engine in ("auto", "spectral")
    )
    assert (ours.diagnostics.engine, ours.std_error) == ("matrix-free", 0)
    assert ours.alpha == pytest.approx(exact.alpha, rel=1e-5)
    assert distance(ours.mean, exact.mean) < 1e-6
    assert distance(ours.std(), exact.std()) < 1e-5


def test_the_gram_matrix_is_not_trusted_with_very_little_noise(monkeypatch):
    monkeypatch.setattr(specarm._policy, "DENSE_STORED", 10)
    problem = problems.shaw(100)
    A, y = problem.operator.todense(), problem.frames(1, 1e-9, rng=0)[0]
    ours, exact = (
        specarm.solve(A, y, noise_std=1e-9, prior=priors.Power(0), engine=engine) for engine in ("auto", "spectral")
    )
    assert np.abs((ours.mean - exact.mean) / exact.std()).max() < 0.1


@pytest.mark.parametrize("shape", [(90, 70), (50, 70)])
def test_the_calculators_keep_weak_modes_without_an_svd(monkeypatch, shape):
    monkeypatch.setattr(_factors, "CHEAP", 20**3)
    A = np.exp(-(np.subtract.outer(*(np.linspace(0, 18, n) for n in shape)) ** 2))
    b, eps = np.linalg.svd(A @ np.linalg.inv(smoothness_root(70, 1, 5)))[1] ** 2, np.geomspace(1e-16, 1, 5)
    found = theory.effective_dimension(specarm.Model(A, 1.0, prior=priors.Smoothness(1, 5)), eps)
    assert found == pytest.approx((b / (b + eps[:, None])).sum(axis=1), rel=1e-6)
