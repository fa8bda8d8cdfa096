"""Every operator, prior, engine and kind of noise against a dense textbook answer."""

import numpy as np
import pytest
from reference_solution import distance, posterior, shown
from table import OPERATORS, PRIORS, noise_options

import specarm
from specarm import Model

ENGINES = {"spectral": 1e-8, "direct": 1e-8, "matrix-free": 1e-6}


def check(model, tolerance, method="tikhonov", is_complex=False, whiten=None):
    A, rng = model.operator, np.random.default_rng(1)
    frames = rng.normal(size=(3, *A.dimsd)) + (
        1j * rng.normal(size=(3, *A.dimsd)) if is_complex or model.is_complex else 0
    )
    dt = np.array([0.5, 2.0, 1.0])
    est = specarm.solve(model, frames, alpha=0.7, dt=dt, method=method)
    frame = np.average(frames, axis=0, weights=dt)
    mean, covariance, dimension = posterior(
        model, frame, 0.7, 3.5, model.noise_std if whiten is None else whiten, method
    )
    assert distance(est.mean, shown(model, mean)) < tolerance
    weights = np.zeros(A.dims)
    weights[A.window] = rng.normal(size=est.mean.shape)
    value, std = est.functional(weights[A.window])
    assert value == pytest.approx(np.sum(weights[A.window] * est.mean))
    assert std == pytest.approx(np.sqrt(weights.ravel() @ covariance @ weights.ravel()).real, rel=100 * tolerance)
    if method == "tikhonov" or model.engine != "matrix-free":
        assert distance(est.std(), np.sqrt(shown(model, covariance.diagonal().real))) < 100 * tolerance
    assert est.effective_dimension == pytest.approx(dimension, rel=100 * tolerance)
    assert est.diagnostics.engine == model.engine
    return est, covariance


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("name", OPERATORS)
def test_operator_prior_engine(name, prior, engine):
    A = specarm.as_operator(OPERATORS[name])
    model = Model(A, noise_std=0.4, prior=PRIORS[prior](A), engine=engine)
    check(model, ENGINES[engine])
    check(model, ENGINES[engine], "showalter")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("prior", ["white", "power", "smooth", "precision"])
@pytest.mark.parametrize(
    "name", ["tall", "complex", "diagonal", "periodic", "reflect even", "unknown 2-d", "real to complex"]
)
@pytest.mark.parametrize("extra", ["per entry", "mask", "baseline", "covariance", "complex frames"])
def test_noise_mask_and_baseline(extra, name, prior, engine):
    A = specarm.as_operator(OPERATORS[name])
    options = noise_options(A, extra)
    whiten = np.linalg.inv(np.linalg.cholesky(options["noise_cov"])) if extra == "covariance" else None
    model = Model(A, prior=PRIORS[prior](A), engine=engine, **options)
    check(model, ENGINES[engine], is_complex=extra == "complex frames", whiten=whiten)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["tikhonov", "showalter"])
@pytest.mark.parametrize(
    ("name", "prior"),
    [("wide", "white"), ("wide", "fractional"), ("wide", "covariance"), ("wide", "precision"), ("complex", "smooth"),
     ("periodic complex", "white"), ("adjoint", "smooth"), ("unknown", "smooth")],
)  # fmt: skip
def test_samples_have_the_stated_covariance(name, prior, method, engine):
    A = specarm.as_operator(OPERATORS[name])
    model = Model(A, noise_std=0.4, prior=PRIORS[prior](A), engine=engine)
    est, covariance = check(model, ENGINES[engine], method)
    count = 60 if engine == "matrix-free" else 600
    entries = shown(model, np.arange(A.shape[1])).ravel()
    values, vectors = np.linalg.eigh(covariance[np.ix_(entries, entries)])
    kept = values > 1e-9 * values[-1]
    white = (est.sample(count, rng=0) - est.mean).reshape(count, -1) @ vectors[:, kept].conj() / np.sqrt(values[kept])
    assert np.mean(np.abs(white) ** 2) == pytest.approx(1, abs=4 * np.sqrt(2 / white.size))
    assert np.abs(white.conj().T @ white / count - np.eye(kept.sum())).max() < 5 * np.sqrt(2 / count)
