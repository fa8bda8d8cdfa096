"""Every operator, prior, engine and kind of noise against a dense textbook answer."""

import numpy as np
import pylops
import pytest
import scipy.sparse
import scipy.sparse.linalg
from reference_solution import distance, laplacian, posterior, shown

import specarm
from specarm import Convolution, Model, priors

RNG = np.random.default_rng(0)
SKEW = np.array([[0.1, 0.3, 0.05], [0.02, 0.4, 0.13]])
EVEN = np.outer([1, 2, 1], [1, 3, 1]) / 20


def normal(*shape, is_complex=False):
    return RNG.normal(size=shape) + (1j * RNG.normal(size=shape) if is_complex else 0)


OPERATORS = {
    "square": normal(12, 12),
    "tall": normal(20, 9),
    "wide": normal(8, 15),
    "rank-deficient": normal(14, 4) @ normal(4, 12),
    "complex": normal(10, 12, is_complex=True),
    "diagonal": specarm.Diagonal([2, -1, 0.5, 0, 0.1, 3, 1, 1e-3]),
    "kronecker": specarm.Kronecker(normal(4, 3), normal(3, 4)),
    "given svd": specarm.from_svd(np.linalg.qr(normal(11, 5))[0], [3, 2, 1, 0.1, 0], np.linalg.qr(normal(9, 5))[0].T),
    "antiderivative": 50 * specarm.SecondAntiderivative(12),
    "adjoint": Convolution([1, 2, 0.5], 11, "periodic").H,
    "periodic": Convolution(SKEW, (4, 6), "periodic"),
    "periodic 3-d": Convolution(RNG.random((2, 2, 3)), (2, 3, 3), "periodic"),
    "periodic complex": Convolution(normal(3, is_complex=True), 10, "periodic"),
    "reflect even": Convolution(EVEN, (4, 5), "reflect"),
    "reflect skew": Convolution(SKEW, (4, 5), "reflect"),
    "zero": Convolution(SKEW, (4, 5), "zero"),
    "unknown": Convolution([0.2, 0.5, 0.25, 0.05], 14),
    "unknown 2-d": Convolution(SKEW, (3, 4)),
    "unknown complex": Convolution(normal(3, is_complex=True), 10),
    "sparse": scipy.sparse.random_array((16, 12), density=0.4, rng=1) + scipy.sparse.eye_array(16, 12),
    "scipy": scipy.sparse.linalg.aslinearoperator(normal(10, 13)),
    "pylops": pylops.CausalIntegration((3, 5)),
    "pylops restriction": pylops.Restriction(14, [0, 2, 3, 6, 7, 9, 13]),
    "real to complex": pylops.signalprocessing.FFT(12, real=True) @ pylops.Diagonal(np.linspace(0.2, 1, 12)),
}


def correlated(n):
    return np.exp(-np.abs(np.subtract.outer(np.arange(n), np.arange(n))) / 3)


PRIORS = {
    "white": lambda A: priors.Power(0),
    "power": lambda A: priors.Power(1, mean=0.3),
    "fractional": lambda A: priors.Power(0.5),
    "smooth": lambda A: priors.Smoothness(1.5, 3, mean=np.linspace(0, 1, A.shape[1]).reshape(A.dims)),
    "covariance": lambda A: priors.Covariance(correlated(A.shape[1])),
    "precision": lambda A: priors.Precision(
        scipy.sparse.csr_array(laplacian(A.dims, False) + 0.1 * np.eye(A.shape[1]))
    ),
}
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
    m, whiten = A.shape[0], None
    options = {"noise_std": 0.4}
    if extra == "per entry":
        options = {"noise_std": np.linspace(0.2, 1, m).reshape(A.dimsd)}
    elif extra == "mask":
        options["mask"] = (np.arange(m) % 4 == 1).reshape(A.dimsd)
    elif extra == "baseline":
        options["baseline"] = np.vander(np.linspace(0, 1, m), 2)
    elif extra == "covariance":
        options, whiten = {"noise_cov": 0.2 * correlated(m)}, np.linalg.inv(np.linalg.cholesky(0.2 * correlated(m)))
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
