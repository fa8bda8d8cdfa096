"""Iterative means where Krylov methods are known to go wrong, and how they report failure."""

import numpy as np
import pylops
import pytest
import scipy.sparse
import scipy.sparse.linalg
from reference_solution import distance, laplacian

import specarm
from specarm import ConvergenceError, Convolution, Model, priors

WHITE = priors.Power(0)


def implicit(matrix, dtype=float):
    """Return an operator that hides its entries, and counts its products in `calls`."""

    def product(entries, x):
        operator.calls += 1
        return entries @ np.ravel(x).astype(dtype)

    matrix = matrix.astype(dtype)
    operator = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda x: product(matrix, x), lambda y: product(matrix.T, y), dtype=dtype
    )
    operator.calls = 0
    return operator


def identity_prior(name, n):
    """The same prior in the forms that select each iteration."""
    identity = scipy.sparse.eye_array(n, format="csr")
    return {"power": WHITE, "covariance": priors.Covariance(identity), "precision": priors.Precision(identity)}[name]


def solve(A, frame, alpha, prior="power", noise_std=1, **options):
    prior = identity_prior(prior, A.shape[1])
    return specarm.solve(A, frame, alpha, prior=prior, noise_std=noise_std, engine="matrix-free", **options)


def stacked(A, frame, alpha):
    n = A.shape[1]
    return np.linalg.lstsq(np.vstack([A, np.sqrt(alpha) * np.eye(n)]), np.append(frame, np.zeros(n)))[0]


every_form = pytest.mark.parametrize("prior", ["power", "covariance", "precision"])


@pytest.mark.parametrize("prior", ["power", "covariance"])
@pytest.mark.parametrize("shape", [(400, 400), (400, 500), (500, 400)])
def test_orthogonality_is_kept_on_a_fast_decay(shape, prior):
    s = np.arange(1, 401) ** -2.0
    A = implicit(scipy.sparse.diags_array(s, shape=shape).tocsr())
    frame = np.random.default_rng(0).normal(size=shape[0])
    est = solve(A, frame, 1e-8, prior, rtol=1e-10)
    assert distance(est.mean[:400], s * frame[:400] / (s**2 + 1e-8)) < 1e-9
    assert A.calls < 2 * 150


def test_copies_of_ritz_values_do_not_inflate_the_dimension():
    s = np.arange(1, 401) ** -2.0
    est = solve(implicit(scipy.sparse.diags_array(s)), np.ones(400), 1e-8)
    assert est.effective_dimension == pytest.approx(np.sum(s**2 / (s**2 + 1e-8)), rel=0.01)


@every_form
@pytest.mark.parametrize(
    ("diagonal", "frame", "mean"),
    [([1] * 4, [1] * 4, [0.5] * 4), ([1] * 5, [1] * 5, [0.5] * 5), ([1, 2], [0, 0], [0, 0]), ([1, 0], [0, 1], [0, 0])],
)
def test_immediate_breakdown_is_convergence(diagonal, frame, mean, prior):
    est = solve(implicit(np.diag(diagonal)), frame, 1, prior)
    np.testing.assert_allclose(est.mean, mean, atol=1e-7)
    np.testing.assert_allclose(est.std(), (1 + np.square(diagonal)) ** -0.5, rtol=1e-6)


@pytest.mark.parametrize("prior", ["power", "covariance"])
def test_low_rank_stops_when_its_range_is_used_up(prior):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 40))
    A, frame = implicit(matrix), matrix @ rng.normal(size=40)
    assert distance(solve(A, frame, 1e-20, prior, rtol=1e-13).mean, np.linalg.lstsq(matrix, frame)[0]) < 1e-10
    assert A.calls < 25


@every_form
@pytest.mark.parametrize(("gain", "unit"), [(1e-12, 1), (1e12, 1), (1, 1e-4), (1, 1e-100)])
def test_tolerances_are_relative(gain, unit, prior):
    est = solve(implicit(gain * np.diag([1, 2, 3])), unit * np.array([1, 2, 3]), gain**2, prior, rtol=1e-11)
    np.testing.assert_allclose(est.mean * gain / unit, [0.5, 0.8, 0.9], rtol=1e-10)


@every_form
@pytest.mark.parametrize("gain", [1e-12, 1, 1e12])
def test_single_precision_converges_to_what_it_can_give(gain, prior):
    rng = np.random.default_rng(0)
    matrix, frame = rng.normal(size=(50, 30)) * 0.85 ** np.arange(30), rng.normal(size=50)
    est = solve(implicit(gain * matrix, np.float32), frame, 1e-3 * gain**2, prior, rtol=1e-12)
    assert est.mean.dtype == float
    assert distance(gain * est.mean, stacked(matrix, frame, 1e-3)) < 1e-4


@every_form
@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-8])
def test_the_tolerance_bounds_the_error_and_not_the_residual(rtol, prior):
    matrix = Convolution(np.exp(-0.1 * np.arange(-8, 9) ** 2), 200, "zero").todense()
    frame = np.random.default_rng(0).normal(size=200)
    assert (
        distance(solve(implicit(matrix), frame, 1e-3, prior, rtol=rtol).mean, stacked(matrix, frame, 1e-3)) < 2 * rtol
    )


@every_form
def test_an_earlier_read_out_does_not_move_the_penalty(prior):
    stream = specarm.NonStationaryARM(
        Model(implicit(np.eye(2)), 1, prior=identity_prior(prior, 2), engine="matrix-free")
    )
    stream.update([12, 12], dt=0.5)
    np.testing.assert_allclose(stream.estimate(1).mean, 4)
    stream.update([-8, -8], dt=0.5)
    np.testing.assert_allclose(stream.estimate(1).mean, 1)


@pytest.mark.parametrize(
    ("prior", "alpha"),
    [
        (None, "auto"),
        (priors.Smoothness(1, 10), 100.0),
        (priors.Precision(scipy.sparse.csr_array(laplacian((24, 24), False))), 100.0),
    ],
    ids=["default", "smoothness", "precision"],
)
def test_a_later_read_out_is_cheaper_and_the_same(prior, alpha):
    problem = specarm.problems.ct(24, 16)
    counted = implicit(scipy.sparse.csr_array(problem.operator.todense()))
    A = specarm.as_operator(counted, dims=(24, 24))
    clean = A.matvec(problem.truth.ravel())
    frames = clean + 0.05 * clean.max() * np.random.default_rng(0).normal(size=(21, len(clean)))
    model = Model(A, 0.05 * clean.max(), prior=prior, engine="matrix-free", rtol=1e-3)
    stream = specarm.NonStationaryARM(model)
    stream.extend(frames[:20])
    stream.estimate(alpha)
    stream.update(frames[20])
    counted.calls = 0
    warm, warm_calls = stream.estimate(alpha), counted.calls
    cold, cold_calls = specarm.solve(model, frames, alpha), counted.calls - warm_calls
    assert warm_calls < 0.8 * cold_calls
    # A learned prior is settled only as far as it matters beside the estimate's own error.
    assert distance(warm.mean, cold.mean) < (0.3 * problem.error(cold.mean) if alpha == "auto" else 3e-3)


PSF = np.exp(-0.1 * np.arange(-8, 9) ** 2)


@pytest.mark.parametrize(
    ("boundary", "prior", "alpha"),
    [
        ("zero", WHITE, 1e-4),
        ("zero", WHITE, "auto"),
        ("zero", priors.Power(0.5), 1e-4),
        ("zero", priors.Smoothness(1, 10), 1e-4),
        ("zero", None, "auto"),
        ("unknown", priors.Smoothness(1, 10), 1e-4),
    ],
)
def test_running_out_of_steps_says_what_to_try(boundary, prior, alpha):
    rng = np.random.default_rng(0)
    A = Convolution(PSF, 300, boundary)
    model = Model(A, 1e-2, prior=prior, mask=rng.random(300) < 0.3, engine="matrix-free", maxiter=3)
    stream = specarm.NonStationaryARM(model)
    stream.update(A.matvec(rng.normal(size=A.shape[1]).cumsum()) + 1e-2 * rng.normal(size=300))
    for _ in range(2):  # a failure is not remembered as a result
        with pytest.raises(ConvergenceError, match=r"did not converge in \d+ steps.*maxiter.*rtol"):
            stream.estimate(alpha)


def test_progress_goes_where_it_is_asked_to(capsys):
    frame, lines = np.random.default_rng(0).normal(size=300), []
    A = Convolution(PSF, 300, "zero")
    solve(A, frame, 1e-2)
    solve(A, frame, 1e-2, progress=lines.append)
    assert "step" in lines[0]
    assert capsys.readouterr() == ("", "")
    solve(A, frame, 1e-2, progress=True)
    assert "step" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("build", "engine", "reason"),
    [
        (lambda: Convolution(PSF, 20_000, "periodic"), "spectral", "share one basis"),
        (lambda: pylops.Diagonal(np.linspace(1, 2, 20_000)), "spectral", "share one basis"),
        (lambda: Convolution(PSF, 100, "zero"), "spectral", "affordable"),
        (lambda: pylops.signalprocessing.Convolve1D(20_000, PSF, offset=8), "matrix-free", "too large"),
    ],
)
def test_the_automatic_engine_gives_its_reason(build, engine, reason):
    A = build()
    est = specarm.solve(A, np.ones(A.shape[0]), 10, prior=WHITE, noise_std=1)
    assert est.diagnostics.engine == engine
    assert reason in est.diagnostics.reason


@pytest.mark.parametrize("engine", ["auto", "direct", "matrix-free"])
@pytest.mark.parametrize("prior", [WHITE, priors.Smoothness(1, 5)], ids=["white", "smooth"])
def test_ct_angles_arrive_one_by_one(prior, engine):
    problem, rng = specarm.problems.ct(10, 6), np.random.default_rng(0)
    A, matrix = problem.operator, problem.operator.todense()
    stream = specarm.NonStationaryARM(Model(A, 0.05, prior=prior, engine=engine))
    precision = 2 * (np.eye(100) if prior is WHITE else laplacian((10, 10), False) + np.eye(100) / 25)
    pull = np.zeros(100)
    for angle, dt in [(0, 1), (3, 2), (1, 0.5), (3, 1), (5, 4)]:
        rows = matrix.reshape(*A.dimsd, -1)[angle]
        frame = np.ma.masked_invalid(np.full(A.dimsd, np.nan))
        frame[angle] = rows @ problem.truth.ravel() + 0.05 / np.sqrt(dt) * rng.normal(size=len(rows))
        stream.update(frame, dt)
        precision += dt * rows.T @ rows / 0.05**2
        pull += dt * rows.T @ frame.data[angle] / 0.05**2
        est = stream.estimate(2)
        assert distance(est.mean, np.linalg.solve(precision, pull)) < 2e-6
    assert est.functional(np.ones(100))[1] == pytest.approx(np.linalg.inv(precision).sum() ** 0.5, rel=1e-4)
    assert np.isnan(est.data[[2, 4]]).all()


@pytest.mark.filterwarnings("error::specarm.ModelWarning")
def test_ct_angles_one_by_one_need_no_settings():
    problem, rng = specarm.problems.ct(32, 24), np.random.default_rng(0)
    A = problem.operator
    clean = A.matvec(problem.truth.ravel()).reshape(A.dimsd)
    sinogram = clean + 0.02 * clean.max() * rng.normal(size=A.dimsd)
    stream, errors = specarm.NonStationaryARM(Model(A, engine="matrix-free")), []
    for angle in rng.permutation(24):
        stream.update(np.ma.array(sinogram, mask=np.indices(A.dimsd)[0] != angle))
        if stream.count in (6, 12, 24):
            errors.append(distance(stream.estimate().mean, problem.truth))
    assert errors[2] < errors[1] < errors[0]
    assert errors[2] == pytest.approx(distance(specarm.solve(stream.model, sinogram).mean, problem.truth), rel=0.05)
    assert stream.estimate().noise_std == pytest.approx(0.02 * clean.max(), rel=0.25)
