"""Read-outs against closed forms, at the extremes of floating point too."""

import json

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
from scipy.sparse.linalg import LinearOperator
from stream.recursions import assert_close, fed, normal

import specarm
from specarm import Convolution, Diagonal, Model, NonStationaryARM, StationaryARM, priors

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning", "error::RuntimeWarning")
engines = pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
methods = pytest.mark.parametrize("method", ["tikhonov", "showalter"])


def plain(A, noise_std=1.0, **options):
    return Model(A, noise_std, prior=priors.Power(0), rtol=1e-10, **options)


@pytest.mark.parametrize("psf", [np.eye(3) / 3, np.ones((2, 2)) / 4], ids=["diagonal", "even box"])
def test_a_reflecting_blur_that_no_cosine_transform_fits_is_still_solved(psf):
    frame = np.random.default_rng(0).normal(size=(5, 6))
    A = np.array([scipy.ndimage.convolve(e, psf, mode="reflect").ravel() for e in np.eye(30).reshape(30, 5, 6)]).T
    est = specarm.solve(plain(Convolution(psf, (5, 6), "reflect")), frame, 0.1)
    assert_close(est.mean.ravel(), np.linalg.solve(A.T @ A + 0.1 * np.eye(30), A.T @ frame.ravel()), 1e-9)


@engines
def test_the_effective_dimension_counts_conjugate_pairs_twice(engine):
    est = specarm.solve(plain(Convolution([0.25, 0.5, 0.25], 8, "periodic"), engine=engine), np.arange(8.0), 0.01)
    assert est.effective_dimension == pytest.approx(6.250097, abs=1e-6)


@pytest.mark.parametrize("boundary", ["periodic", "reflect", "unknown"])
@pytest.mark.parametrize("value", [100.0, -3.0])
def test_a_constant_image_is_neither_clipped_nor_rescaled(value, boundary):
    A, frame = Convolution(np.outer([1, 2, 1], [1, 2, 1]) / 16, (6, 7), boundary), np.full((6, 7), value)
    np.testing.assert_allclose(specarm.solve(A, frame, noise_std=0.1).mean, value, rtol=1e-6)
    est = specarm.solve(A, frame, 1e-6, noise_std=0.1, prior=priors.Smoothness(1, 1e3))
    np.testing.assert_allclose(est.mean, value, rtol=1e-4)


@methods
def test_a_mode_that_is_barely_seen_is_not_rounded_to_zero(method):
    est = specarm.solve(plain(Diagonal([1.0])), [1.0], 1e17, method=method)
    assert (est.mean[0], est.std(bias=False)[0]) == pytest.approx((1e-17, 1e-17), rel=1e-9, abs=0)


@pytest.mark.parametrize("step", ["exact", "3dvar", "euler"])
def test_a_thousand_tiny_steps_add_up(step):
    est = fed(StationaryARM(plain(Diagonal([1.0])), 1e17, step), np.ones((1000, 1))).estimate()
    assert (est.mean[0], est.std(bias=False)[0] ** 2) == pytest.approx((1e-14, 1e-31), rel=1e-9, abs=0)


@engines
@methods
def test_a_zero_in_the_spectrum_keeps_the_prior(method, engine):
    wave = np.cos(2 * np.pi * np.arange(9) / 3)
    model = plain(Convolution(np.ones(3) / 3, 9, "periodic"), engine=engine)
    est = specarm.solve(model, 1 + wave, 1e-4, method=method)
    np.testing.assert_allclose(est.mean, 1, rtol=2e-4)
    assert est.functional(wave) == pytest.approx((0, np.sqrt(4.5 / 1e-4)), rel=1e-6, abs=1e-8)


@engines
def test_a_wide_prior_and_tiny_noise_leave_the_noises_variance(engine):
    est = specarm.solve(plain(np.eye(3)[::-1], 1e-5, engine=engine), [1.0, 2, 3], 1e-8)
    np.testing.assert_allclose(est.std() ** 2, 1e-10, rtol=1e-8)
    assert est.functional([1, 1, 0]) == pytest.approx((5, np.sqrt(2e-10)), rel=1e-8)


@engines
def test_the_exact_step_converges_where_eulers_would_blow_up(engine):
    est = fed(StationaryARM(plain(Diagonal([1.0]), engine=engine), 1 / 3), np.ones((10, 1))).estimate()
    assert est.mean[0] == pytest.approx(-np.expm1(-30), abs=1e-14)


@pytest.mark.parametrize("engine", ["spectral", "direct"])
@pytest.mark.parametrize(("alpha", "tolerance"), [(1e-12, 1e-9), (1e-14, 1e-8), (1e-18, 1e-6)])
def test_a_tiny_alpha_does_not_square_the_condition_number(alpha, tolerance, engine):
    rng, s = np.random.default_rng(1), np.logspace(0, -12, 20)
    U, V = (scipy.linalg.qr(rng.normal(size=(20, 20)))[0] for _ in range(2))
    est = specarm.solve(plain(U * s @ V.T, engine=engine), U @ s, alpha)
    assert_close(est.mean, V @ (s**2 / (s**2 + alpha)), tolerance)
    assert_close(est.std() ** 2, V**2 @ (1 / (s**2 + alpha)), tolerance)


def test_a_lopsided_covariance_is_refused():
    lopsided = [[1, 0.5], [0.9, 1]]
    for make in (priors.Covariance, priors.Precision, lambda C: Model(np.eye(2), noise_cov=C)):
        with pytest.raises(ValueError, match="symmetric"):
            make(lopsided)


@pytest.mark.parametrize("is_complex", [False, True])
def test_intervals_cover_truths_drawn_from_the_prior(is_complex):
    rng, scale = np.random.default_rng(2), np.sqrt(2 if is_complex else 1)
    s, truth = np.logspace(-2, 1, 8000), normal(rng, 8000, is_complex) / (2 * scale)
    est = specarm.solve(plain(Diagonal(s), 0.3), s * truth + 0.3 * normal(rng, (3, 8000), is_complex) / scale, 4.0)
    for level in (0.5, 0.95):
        lower, upper = est.interval(level)
        for part in (np.real, np.imag)[: 1 + is_complex]:
            inside = (part(lower) < part(truth)) & (part(truth) < part(upper))
            assert inside.mean() == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / 8000))


@engines
def test_the_time_to_an_error_bar_follows_the_closed_form(engine):
    est = specarm.solve(plain(Diagonal([2.0, 2.0, 0.0]), 0.5, engine=engine), np.ones((3, 3)), 4.0)
    slack = 0.1 if engine == "matrix-free" else 1e-5  # its forecasts rest on random probes
    for time in (0.5, 3.0, 200.0):
        variance = 1 / (4 + 16 * time)
        assert est.time_to(np.sqrt(2 * variance), [1, 1, 0]) == pytest.approx(time, rel=slack)
        assert est.forecast(time) == pytest.approx(np.sqrt((2 * variance + 1 / 4) / 3), rel=slack)
    never = est.time_to((1 - 2 * slack) * np.sqrt(1 / 12))
    assert (never, "null space" in never.reason) == (np.inf, True)


def test_the_prediction_includes_the_fitted_baseline():
    rng = np.random.default_rng(3)
    A, B, frame = rng.normal(size=(9, 4)), np.vander(np.arange(9.0), 2), rng.normal(size=9) + np.arange(9)
    both = np.hstack([A, B])
    fit = np.linalg.solve(both.T @ both + np.diag([2, 2, 2, 2, 0, 0]), both.T @ frame)
    est = specarm.solve(plain(A, baseline=B), frame, 2.0)
    assert_close(est.predicted, both @ fit, 1e-11)
    assert_close(est.residual, frame - both @ fit, 1e-11)


def test_samples_follow_their_seed_and_diagnostics_are_plain_values():
    est = specarm.solve(plain(Diagonal([1.0, 2.0])), np.random.default_rng(4).normal(size=(4, 2)), 1.0)
    np.testing.assert_array_equal(est.sample(3, rng=5), est.sample(3, rng=np.random.default_rng(5)))
    assert not np.isin(est.sample(3, rng=5), est.sample(3, rng=6)).any()
    assert est.sample(0).shape == (0, 2)
    assert json.loads(json.dumps(est.diagnostics.as_dict())) == est.diagnostics.as_dict()


def counted(values):
    """Return a diagonal operator that hides its structure, and the list that grows with each of its products."""
    calls = []

    def apply(x):
        calls.append(None)
        return values * x.ravel()

    return LinearOperator((len(values),) * 2, apply, apply, dtype=float), calls


def test_updates_apply_no_operator_and_the_mean_costs_one_solve():
    values = np.repeat([1.0, 0.5, 0.2], 1000)  # three distinct singular values, so a Krylov solve takes three steps
    A, calls = counted(values)
    stream = NonStationaryARM(plain(A, engine="matrix-free"))
    calls.clear()
    fed(stream, np.ones((3, 3000))).extend(np.ones((2, 3000)))
    assert not calls
    est = stream.estimate(2.0)
    assert_close(est.mean, 5 * values / (5 * values**2 + 2), 1e-9)
    assert len(calls) <= 10
    est.std()
    spent = len(calls)
    assert spent > 50
    est.interval()
    stream.estimate(2.0).std()
    assert len(calls) == spent


@pytest.mark.parametrize("kind", [NonStationaryARM, lambda model: StationaryARM(model, 2.0)], ids=["kalman", "fixed"])
@pytest.mark.parametrize("alpha", ["auto", 2.0])
@engines
def test_reading_the_mean_computes_no_variances(engine, alpha, kind, monkeypatch):
    rng = np.random.default_rng(6)
    stream = fed(kind(plain(rng.normal(size=(9, 6)), engine=engine)), rng.normal(size=(3, 9)))

    def refuse(*args):
        raise LookupError("a variance was asked for")

    for name in ("variance", "mean_variance", "quadratic", "draw"):
        monkeypatch.setattr(type(stream.estimate(alpha)._solver), name, refuse)
    est = fed(stream, rng.normal(size=(1, 9))).estimate(alpha)
    assert np.isfinite([*est.mean, *est.predicted, est.alpha, est.noise_std]).all()
    with pytest.raises(LookupError):
        est.std()
