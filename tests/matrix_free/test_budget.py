"""Error bars always finish, and "auto" factorises once iterating has cost as much."""

import numpy as np
import pytest
import scipy.ndimage
from reference_solution import distance
from scipy.sparse.linalg import LinearOperator

from specarm import Convolution, Model, NonStationaryARM, as_operator, priors, problems, solve

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")


def counted(A):
    """Return the operator behind its products, and a list that grows with each."""
    products = []

    def hidden(product):
        return lambda x: products.append(0) or product(x.ravel())

    opaque = LinearOperator(A.shape, hidden(A.matvec), hidden(A.rmatvec), dtype=A.dtype)
    return as_operator(opaque, A.dims, A.dimsd), products


def posterior(A, y, std, precision):
    stacked = np.vstack([A.todense() / std, np.linalg.cholesky(precision).T])
    triangle = np.linalg.qr(np.c_[stacked, np.r_[y.ravel() / std, np.zeros(len(precision))]], mode="r")[:-1]
    inverse = np.linalg.inv(triangle[:, :-1])
    return inverse @ triangle[:, -1], np.linalg.norm(inverse, axis=1)


def curvature(side):
    step = np.diff(np.eye(side), axis=0)
    line = step.T @ step
    return np.linalg.matrix_power(np.kron(line, np.eye(side)) + np.kron(np.eye(side), line) + np.eye(side**2) / 25, 2)


@pytest.mark.parametrize("gain", [1, np.exp(0.3j)], ids=["real", "complex"])
@pytest.mark.parametrize("given", [False, True], ids=["smoothness", "precision"])
def test_a_middling_problem_gets_exact_bars_for_a_few_products_an_unknown(given, gain):
    ct, P = problems.ct(40, 30), curvature(40)
    (A, products), y = counted(gain * ct.operator), gain * ct.frames(1, 1e-3, rng=0)[0]
    est = solve(A, y, 1.0, noise_std=1e-3, prior=priors.Precision(P) if given else priors.Smoothness(2, 5))
    mean, std = posterior(gain * ct.operator, y, 1e-3, P)
    assert est.diagnostics.engine == "matrix-free"
    assert distance(est.mean, mean) < 1e-5
    assert distance(est.std(), std) < 1e-3
    assert est.std_error == 0
    assert len(products) < 3.2 * 1600


def test_the_matrix_is_formed_once_for_all_read_outs():
    ct = problems.ct(40, 30)
    A, products = counted(ct.operator)
    arm = NonStationaryARM(Model(A, 1e-3, prior=priors.Smoothness(2, 5)))
    for frame in ct.frames(3, 1e-3, rng=0):
        arm.update(frame)
        before = len(products)
        arm.estimate(1.0).std()
    assert len(products) - before < 1600 / 4


def test_many_read_outs_of_a_white_prior_move_to_an_svd():
    blur = problems.blur(36, 1.0, "zero")
    arm, engines = NonStationaryARM(Model(counted(blur.operator)[0], 1e-3, prior=priors.Power(0))), []
    for frame in blur.frames(6, 1e-3, rng=0):
        arm.update(frame)
        engines.append(arm.estimate())
    assert [engines[k].diagnostics.engine for k in (0, -1)] == ["matrix-free", "spectral"]
    exact = solve(blur.operator, blur.frames(6, 1e-3, rng=0), noise_std=1e-3, prior=priors.Power(0), engine="direct")
    assert distance(engines[-1].mean, exact.mean) < 1e-6


@pytest.mark.parametrize("case", ["CT", "hole", "samples"])
def test_sampled_bars_are_near_the_exact_ones(case):
    rng = np.random.default_rng(0)
    kept = np.pad(np.zeros((12, 12), bool), 14, constant_values=True) if case == "hole" else rng.random((40, 40)) < 0.4
    blur = problems.blur(40, 1.0, "zero").operator.todense() if case == "hole" else np.eye(1600)
    A = problems.ct(40, 20).operator if case == "CT" else as_operator(blur[kept.ravel()], (40, 40))
    y = A @ scipy.ndimage.gaussian_filter(rng.normal(size=(40, 40)), 2)
    est = solve(counted(A)[0], y, 10.0, noise_std=0.02, prior=priors.Smoothness(2, 5), engine="matrix-free")
    error = np.sqrt(np.mean((est.std().ravel() / posterior(A, y, 0.02, 10 * curvature(40))[1] - 1) ** 2))
    assert error < min(0.15 if case == "CT" else 0.1, 3 * est.std_error)  # a few directions dominate those of CT


@pytest.mark.parametrize("boundary", ["zero", "unknown"])
def test_bars_that_run_out_of_steps_err_wide_and_say_so(boundary):
    A = Convolution(np.outer(*[np.hanning(7)] * 2) / 9, (32, 32), boundary)
    mask = np.random.default_rng(0).random((32, 32)) < 0.5
    options = {"noise_std": 1e-3, "prior": priors.Smoothness(2, 5), "mask": mask}
    est = solve(A, np.zeros((32, 32)), 1.0, engine="matrix-free", maxiter=6, **options)
    ratio = est.std() / solve(A, np.zeros((32, 32)), 1.0, engine="spectral", **options).std()
    assert np.quantile(ratio, 0.02) > 0.9
    assert np.median(ratio) - 1 < 1.5 * est.std_error
    assert np.isfinite(est.sample(2, rng=0)).all()


@pytest.mark.parametrize("method", ["tikhonov", "showalter"])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", ["Smoothness", "Precision", "Covariance", "Power(0)", "Power(1)"])
def test_no_prior_or_filter_raises_once_the_mean_is_found(kind, bias, method):
    prior = {
        "Smoothness": priors.Smoothness(2, 5),
        "Precision": priors.Precision(curvature(16)),
        "Covariance": priors.Covariance(np.linalg.inv(curvature(16))),
        "Power(0)": priors.Power(0),
        "Power(1)": priors.Power(1),
    }[kind]
    A = counted(problems.ct(16, 10).operator)[0]
    est, exact = (
        solve(A, np.zeros(A.dimsd), 1.0, method=method, noise_std=1e-2, prior=prior, **options)
        for options in ({"engine": "matrix-free", "maxiter": 5}, {"engine": "spectral"})
    )
    assert np.quantile(est.std(bias) / exact.std(bias), 0.05) > 0.85
    assert est.std_error > 0.1
    assert np.isfinite(est.sample(2, rng=0)).all()
    assert np.isfinite(est.interval()).all()


@pytest.mark.parametrize("seed", range(2))
def test_one_pooled_posterior_stands_for_all_alternative_priors(seed, monkeypatch):
    blur = problems.blur(48, 3.0, "zero")
    A, y = counted(blur.operator)[0], blur.frames(1, 0.3, rng=seed)[0]
    pooled = solve(A, y, engine="matrix-free")
    assert pooled._choice.is_pooled
    std = pooled.std()
    monkeypatch.setattr("specarm._policy.SEPARATE_UP_TO", 10**6)
    assert 0.9 < np.median(std / solve(A, y, engine="matrix-free").std()) < 1.3


def test_the_matrix_is_formed_through_matmat():
    ct, calls = problems.ct(40, 30), []
    matrix = ct.operator.matrix

    def noted(product):
        return lambda x: calls.append(x.ndim) or product(x)

    forward, backward = noted(matrix.dot), noted(matrix.T.dot)
    A = as_operator(LinearOperator(matrix.shape, forward, backward, forward, float, backward), (40, 40))
    calls.clear()
    assert distance(A.todense(), matrix.toarray()) == 0
    assert calls == [2] * len(calls) and len(calls) < 20


def test_progress_shows_how_far_the_bars_are(monkeypatch):
    monkeypatch.setattr("specarm._krylov.settings.Settings.report", lambda self, text: lines.append(text))
    ct, lines = problems.ct(40, 20), []
    solve(counted(ct.operator)[0], ct.frames(1, 0.02, rng=0), engine="matrix-free").std()
    assert any(line.startswith("error bars: draw") for line in lines)


def test_a_plot_of_a_large_problem_keeps_to_its_budget_and_finds_the_same_alpha():
    """The even PSF gives the spectral engine the exact curve."""
    problem, prior = problems.blur(200, 1.5, "reflect"), priors.Smoothness(1.5, 20)
    y = problem.frames(1, 0.01, rng=0)[0]
    exact = solve(problem.operator, y, prior=prior)
    est = solve(Convolution(problem.operator.psf, y.shape, "reflect"), y, prior=prior, engine="matrix-free")
    gram = est._choice.search.family.gram
    before = gram.total
    for rule in ("evidence", "gcv"):
        assert est.curve(rule).best == pytest.approx(exact.curve(rule).best, rel=0.1)
    assert gram.total - before < 3500
