"""The constrained minimiser against SciPy's active-set solver."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from reference_solution import distance, laplacian, matrix_function, prior_covariance, shown
from scipy.optimize import nnls

import specarm
from specarm import Convolution, Model, priors

PSF, STD = np.array([1, 4, 6, 3, 1]) / 15, 0.05
PRIORS = {
    "white": lambda n: priors.Power(0),
    "white about a mean": lambda n: priors.Power(0, mean=-0.2),
    "smooth": lambda n: priors.Smoothness(1, 3),
    "covariance": lambda n: priors.Covariance(scipy.linalg.toeplitz(0.5 ** np.arange(n))),
    "precision": lambda n: priors.Precision(scipy.sparse.csr_array(laplacian((n,), False) + 0.2 * np.eye(n))),
}


def spikes(A):
    rng = np.random.default_rng(0)
    return A.matvec(1.0 * (rng.random(A.shape[1]) < 0.1)) + STD * rng.normal(size=A.shape[0])


def by_scipy(model, frame, alpha):
    A = model.operator.todense()
    W = np.eye(len(A))[slice(None) if model.mask is None else ~model.mask] / STD
    if model.baseline is not None:
        W = scipy.linalg.null_space((W @ model.baseline).T).T @ W
    L = np.sqrt(alpha) * matrix_function(prior_covariance(model, W @ A), lambda v: v**-0.5)
    origin = np.zeros(len(L)) if model.prior_mean is None else model.prior_mean
    return shown(model, nnls(np.vstack([W @ A, L]), np.append(W @ frame, L @ origin))[0])


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("case", ["periodic", "unknown", "mask and baseline"])
def test_small_problems_equal_nnls(case, prior, engine):
    A, extras = Convolution(PSF, 50, "zero" if case == "mask and baseline" else case), {}
    if case == "mask and baseline":
        extras = {"mask": np.arange(50) % 7 == 0, "baseline": np.vander(np.linspace(0, 1, 50), 2)}
    model, frame = Model(A, STD, prior=PRIORS[prior](A.shape[1]), engine=engine, **extras), spikes(A)
    est = specarm.solve(model, frame, 3.0)
    assert est.mean.min() < 0
    assert distance(specarm.nonnegative(est), by_scipy(model, frame, 3.0)) < 1e-7


@pytest.mark.parametrize("engine", ["spectral", "matrix-free"])
@pytest.mark.parametrize("prior", ["white", "white about a mean", "smooth"])
def test_large_problems_equal_nnls_on_one_period(prior, engine):
    small, large = (
        Model(Convolution(PSF, n, "periodic"), STD, prior=PRIORS[prior](n), engine=engine) for n in (50, 2000)
    )
    frame = spikes(small.operator)
    u = specarm.nonnegative(specarm.solve(large, np.tile(frame, 40), 3.0))
    assert u.min() == 0
    assert distance(u, np.tile(by_scipy(small, frame, 3.0), 40)) < 1e-3


@pytest.mark.parametrize("form", [priors.Covariance, priors.Precision])
def test_large_problems_with_a_prior_of_ones_own(form):
    block, copies = Convolution(PSF, 50, "zero"), scipy.sparse.eye_array(40)
    matrix, frame = laplacian((50,), False) + np.eye(50), spikes(block)
    A, prior = scipy.sparse.kron(copies, block.todense(), "csr"), form(scipy.sparse.kron(copies, matrix, "csr"))
    est = specarm.solve(A, np.tile(frame, 40), 30.0, noise_std=STD, prior=prior, engine="matrix-free", rtol=1e-5)
    expected = by_scipy(Model(block, STD, prior=form(matrix)), frame, 30.0)
    assert distance(specarm.nonnegative(est), np.tile(expected, 40)) < 5e-3


def test_an_automatic_estimate_lends_its_alpha_and_prior():
    A = Convolution(PSF, 50, "zero")
    est = specarm.solve(A, spikes(A), noise_std=STD)
    expected = by_scipy(Model(A, STD, prior=est.prior), spikes(A), est.alpha)
    assert distance(specarm.nonnegative(est), expected) < 1e-6


def test_a_positive_estimate_is_left_alone():
    est = specarm.solve(np.eye(3), [2, 4, 6], 1.0, prior=priors.Power(0), noise_std=1)
    np.testing.assert_allclose(specarm.nonnegative(est), [1, 2, 3])


def test_what_has_no_sign_is_refused():
    with pytest.raises(ValueError, match="complex"):
        specarm.nonnegative(specarm.solve(np.eye(2), [1, 1j], 1.0, prior=priors.Power(0), noise_std=1))
    with pytest.raises(TypeError, match="Estimate"):
        specarm.nonnegative(np.ones(3))
