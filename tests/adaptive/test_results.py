"""All of an adaptive estimate, against dense algebra on its own weights and against simulation."""

import numpy as np
import pytest
import scipy.optimize
from reference_solution import distance

import specarm
from specarm import Convolution, Model, NonStationaryARM, priors, problems
from specarm._adaptive.differences import differences
from specarm._krylov import Settings, bounded_minimum
from specarm._operators import Fourier

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")


@pytest.fixture(scope="module", params=[14, 36], ids=["exact", "iterated"])
def solved(request):
    camera = problems.blur(request.param, 1.0, "reflect")
    est = specarm.solve(camera.operator, camera.frames(4, 0.04, rng=0), prior=priors.Adaptive())
    return camera, est


def dense_covariance(est, system):
    """Return the posterior's covariance and K* K, from explicit matrices of the differences."""
    data, n = system.data, est.mean.size
    K = est.model.operator.todense() * est.time**0.5 / est.noise_std
    precision, units = system._ridge * np.eye(n), np.arange(n).reshape(est.mean.shape)
    for each, weight in system.terms:
        rows = np.eye(n)[units]
        for _ in range(each.order):
            rows = np.roll(rows, np.negative(each.step), (0, 1)) - rows
        reach = np.indices(units.shape) + each.order * np.reshape(each.step, (2, 1, 1))
        rows = rows[((reach >= 0) & (reach < len(units))).all(axis=0)]
        precision += rows.T @ (weight.reshape(-1, 1) * rows)
    return np.linalg.inv(K.T @ K + precision / data.unit**2), K.T @ K


def test_bars_functionals_and_samples_are_those_of_one_gaussian(solved):
    est = solved[1]
    covariance, _ = dense_covariance(est, est._solver._wide)
    exact = np.sqrt(np.diag(covariance)).reshape(est.mean.shape)
    assert distance(est.std(), exact) < (0.15 if est.std_error else 1e-6)
    weights = 1.0 * (np.indices(exact.shape).sum(axis=0) < 12)
    assert est.functional(weights)[1] ** 2 == pytest.approx(weights.ravel() @ covariance @ weights.ravel(), rel=0.02)
    samples = est.sample(200, rng=0)
    assert distance(samples.std(axis=0), exact) < 0.12
    assert np.sum(samples * weights, axis=(1, 2)).std() == pytest.approx(est.functional(weights)[1], rel=0.2)


def test_scatter_and_dimension_are_those_of_the_mean(solved):
    est = solved[1]
    covariance, gram = dense_covariance(est, est._adapted.learned.system)
    assert distance(est.std(bias=False).ravel(), np.sqrt(np.diag(covariance @ gram @ covariance))) < 0.2
    assert est.effective_dimension == pytest.approx(np.trace(covariance @ gram), rel=0.25)


def test_bars_are_wide_on_edges_and_narrow_on_flat_ground():
    camera = problems.blur(64, 1.5)
    est = specarm.solve(camera.operator, camera.frames(4, 0.02, rng=0))
    slope = np.hypot(*np.gradient(camera.truth))
    assert np.median(est.std()[slope > 0.1]) > 2.5 * np.median(est.std()[slope < 0.01])


def test_forecasts_come_true():
    camera = problems.blur(64, 1.5)
    arm, frames = NonStationaryARM(Model(camera.operator)), camera.frames(64, 0.1, rng=0)
    arm.extend(frames[:16])
    early, region = arm.estimate(), 1.0 * (np.indices((64, 64)).max(axis=0) < 30)
    arm.extend(frames[16:])
    late = arm.estimate()
    assert early.forecast(64) == pytest.approx(np.sqrt(np.mean(late.std() ** 2)), rel=0.25)
    assert early.time_to(late.functional(region)[1], region) == pytest.approx(64, rel=0.3)


def test_a_stream_goes_on_from_its_last_weights():
    camera = problems.blur(64, 1.5)
    arm, frames = NonStationaryARM(Model(camera.operator)), camera.frames(12, 0.05, rng=0)
    arm.extend(frames[:10])
    early = arm.estimate()
    mean, bars = early.mean.copy(), early._solver._learned.mean.copy()
    arm.extend(frames[10:])
    late, whole = arm.estimate(), specarm.solve(camera.operator, frames)
    assert 0 < late._adapted.learned.done - early._adapted.learned.done < whole._adapted.learned.done
    assert np.linalg.norm(late.mean - whole.mean) < 0.3 * np.linalg.norm(whole.std())
    assert np.array_equal(early.mean, mean) and np.array_equal(early._solver._learned.mean, bars)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_units_do_not_matter(unit):
    camera = problems.blur(48, 1.5)
    frames = camera.frames(2, 0.02, rng=0)
    one, other = (specarm.solve(camera.operator, factor * frames) for factor in (1, unit))
    assert distance(other.mean / unit, one.mean) < 1e-3 and distance(other.std() / unit, one.std()) < 0.05


def test_named_rules_and_other_methods_stay_linear(solved):
    camera, est = solved
    for options in ({"alpha": "evidence"}, {"alpha": "gcv"}, {"method": "showalter"}):
        assert specarm.solve(camera.operator, est.data, **options).diagnostics.prior.startswith("Smoothness")
        with pytest.raises(ValueError, match="Smoothness"):
            specarm.solve(camera.operator, est.data, prior=priors.Adaptive(), **options)


def test_linear_filters_refuse_the_bound():
    model = Model(np.eye(3), 1.0, prior=priors.Power(0), nonnegative=True)
    for make in (lambda: specarm.StationaryARM(model, 1.0), lambda: NonStationaryARM(model, process_noise=1.0)):
        with pytest.raises(ValueError, match="is linear"):
            make()
    with pytest.raises(ValueError, match="method"):
        specarm.solve(model, [1, 2, 3], 1.0, method="showalter")


def test_a_fixed_prior_with_the_bound_is_nnls():
    rng = np.random.default_rng(0)
    A, y = rng.normal(size=(30, 20)), rng.normal(size=30)
    est = specarm.solve(A, y, 2.0, noise_std=1, prior=priors.Power(0), nonnegative=True)
    want = scipy.optimize.nnls(np.vstack([A, 2**0.5 * np.eye(20)]), np.append(y, np.zeros(20)))[0]
    assert distance(est.mean, want) < 1e-8 and distance(est.predicted, A @ want) < 1e-8
    assert est.interval()[0].min() == 0 and est.sample(5, rng=0).min() == 0


def test_a_relaxation_spectrum_is_non_negative_with_bars():
    rates, times = np.geomspace(0.1, 100, 80), np.geomspace(0.005, 20, 200)
    truth = sum(h * np.exp(-0.5 * (np.log(rates / r) / 0.25) ** 2) for h, r in ((1, 1), (0.6, 15)))
    A = np.exp(-np.outer(times, rates))
    frames = A @ truth + 0.01 * np.random.default_rng(0).normal(size=(8, 200))
    est, free = (specarm.solve(A, frames, nonnegative=bound) for bound in (True, False))
    assert est.mean.min() >= 0 and distance(est.mean, truth) < distance(free.mean, truth)
    assert np.mean(abs(est.mean - truth) < 1.96 * est.std()) > 0.9


def test_the_bound_afterwards_lowers_the_error_of_an_adaptive_estimate():
    scan = problems.ct(48, angles=12)
    est = specarm.solve(scan.operator, scan.frames(1, scan.relative_noise_std(0.05), rng=0), prior=priors.Adaptive())
    bounded = specarm.nonnegative(est)
    assert est.mean.min() < 0 == bounded.min() and scan.error(bounded) < scan.error(est.mean)


def test_projected_conjugate_gradients_equal_nnls():
    rng = np.random.default_rng(0)
    root, y = rng.normal(size=(80, 60)) * np.geomspace(1, 0.05, 60), rng.normal(size=80)
    B, space = root.T @ root, specarm._backend.Space(60)
    arguments = B.__matmul__, root.T @ y, lambda r: np.linalg.solve(B, r), np.diag(B), 0.0, np.zeros(60), space
    assert distance(bounded_minimum(*arguments, Settings(), 1e-9), scipy.optimize.nnls(root, y)[0]) < 1e-6


@pytest.mark.parametrize("each", differences((9, 8), (0, 1, 2, 4), True), ids=str)
def test_differences_have_their_adjoint_and_gain(each):
    rng = np.random.default_rng(0)
    u, back = rng.normal(size=(9, 8)), np.zeros((9, 8))
    each.spread(d := rng.normal(size=each.of(u).shape), back)
    assert np.vdot(each.of(u), d) == pytest.approx(np.vdot(u, back))
    wave = np.exp(2j * np.pi * np.add.outer(2 * np.arange(9) / 9, 3 * np.arange(8) / 8))
    gain = np.broadcast_to(each.gain(Fourier((9, 8), True)), (9, 5))
    np.testing.assert_allclose(np.abs(each.of(wave)) ** 2, gain[2, 3])


def test_frames_with_blurs_of_their_own_are_adapted_too():
    truth, rng = problems.blur(64, 1.5, "periodic").truth, np.random.default_rng(0)
    blurs = [Convolution(problems.blur(64, width).operator.psf, truth.shape, "periodic") for width in (1.2, 2)]
    frames = [A @ truth + 0.02 * rng.normal(size=truth.shape) for A in blurs]
    est, linear = (specarm.solve(blurs, frames, prior=prior, nonnegative=True) for prior in (None, priors.Smoothness()))
    assert distance(est.mean, truth) < 0.8 * distance(linear.mean, truth) and est.mean.min() >= 0 <= linear.mean.min()
