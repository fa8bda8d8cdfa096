"""The Whittle fit, against the Gaussian density that it stands for and a general optimiser."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._learning.whittle_fit import log_likelihood, whittle_fit
from specarm.priors import Smoothness

N = 128
LAPLACIAN = 4 * np.sin(np.pi * np.arange(N) / N) ** 2
STRENGTH = np.exp(-8 * LAPLACIAN)
points = st.builds(Hyperparameters, st.floats(1e-3, 0.1), st.floats(0.5, 3), st.floats(2, 20), st.floats(0.01, 100))


def variances(p):
    return p.noise * (1 + STRENGTH / (p.eps * (LAPLACIAN + p.length**-2) ** p.order))


def binned(mean_power, count=1.0):
    return BinnedSpectrum(STRENGTH, LAPLACIAN, np.full(N, count), count * mean_power, 1, N)


@given(points)
def test_the_score_is_the_density_of_a_periodic_frame(point):
    y = math.sqrt(point.noise) * np.random.default_rng(0).normal(size=N)
    factor = np.linalg.cholesky(scipy.linalg.circulant(np.fft.ifft(variances(point)).real))
    density = scipy.stats.multivariate_normal(cov=scipy.stats.Covariance.from_cholesky(factor)).logpdf(y)
    score = log_likelihood(binned(np.abs(np.fft.fft(y, norm="ortho")) ** 2), Smoothness(), point)
    assert score - N / 2 * math.log(2 * math.pi) == pytest.approx(density, abs=0.01)


@given(points, st.booleans())
def test_the_expected_spectrum_gives_back_its_parameters(point, noise_given):
    fit = whittle_fit(binned(variances(point), 1e6), Smoothness(), point.noise if noise_given else None)
    expected = pytest.approx([point.eps, point.order, point.length, point.noise], rel=0.01)
    assert [fit.eps, fit.order, fit.length, fit.noise] == expected


def test_a_colour_is_recovered_too():
    point = Hyperparameters(0.01, 1.5, 8, 2.0, beta=1.0, white=0.05)
    power = variances(point) + point.noise * 0.95 * np.expm1(-4 * (LAPLACIAN / 4) ** 1.2)
    fit = whittle_fit(binned(power, 1e6), Smoothness(), None, colour=2, start=replace(point, beta=0.3, white=0.2))
    assert [fit.beta, fit.white, fit.noise] == pytest.approx([1.0, 0.05, 2.0], rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_no_optimiser_finds_a_likelier_point(seed):
    power = variances(Hyperparameters(0.01, 1.5, 8, 1.0)) * np.random.default_rng(seed).chisquare(20, N) / 20

    def cost(x):
        total = variances(Hyperparameters(math.exp(x[0]), x[1], math.exp(x[2]), 1.0))
        return 10 * np.sum(np.log(total) + power / total)

    best = scipy.optimize.minimize(cost, [-4, 1.5, 2], method="Nelder-Mead", options={"fatol": 1e-8})
    assert whittle_fit(binned(power, 20), Smoothness(), 1.0).score == pytest.approx(-best.fun, abs=0.01)


@given(points, st.sampled_from([1e-60, 1e60]))
def test_units_scale_only_the_noise_and_what_is_given_stays(point, unit):
    a, b = (whittle_fit(binned(k * variances(point), 100), Smoothness(order=2), None) for k in (1, unit))
    assert [b.eps, b.order, b.length, b.noise / unit] == pytest.approx([a.eps, 2, a.length, a.noise], rel=1e-3)
