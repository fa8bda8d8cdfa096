"""The estimate against dense formulas, closed forms and known truths."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special

from specarm import ModelWarning, drift
from specarm.problems import simulate_drift

pytestmark = pytest.mark.filterwarnings("error")
X = np.arange(200) / 200


def sine(x, mean=0.0):
    return mean + 3 * np.sin(2 * np.pi * x)


def waves(x, harmonics):
    angles = 2 * np.pi * np.outer(x, np.arange(1, harmonics + 1))
    return np.column_stack([np.ones(len(x)), 2**0.5 * np.cos(angles), 2**0.5 * np.sin(angles)])


def precision(harmonics, order=2):
    return np.r_[1, np.tile((2 * np.pi * np.arange(1, harmonics + 1)) ** (2 * order) + 1, 2)]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def path():
    return simulate_drift(lambda x: sine(x, 1), 100, 0.001, rng=0)


@pytest.fixture(scope="module")
def fitted(path):
    return drift.estimate(path % 1, 0.001)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_ito_form_is_the_dense_regression_with_uneven_steps(path, order):
    kept = np.flatnonzero(np.random.default_rng(0).random(40_000) < 0.7)
    y, h, sigma, alpha = path[kept], np.diff(kept) * 0.001, 1.02, 1e-3
    rows = waves(y[:-1], 12)
    covariance = np.linalg.inv(rows.T @ (h[:, None] * rows) / sigma**2 + alpha * np.diag(precision(12, order)))
    mean, at = covariance @ rows.T @ np.diff(y) / sigma**2, waves(X, 12)

    d = drift.estimate(y % 1, h, 1.0, sigma, order, alpha, form="ito", harmonics=12)
    np.testing.assert_allclose(d.mean(X), at @ mean, atol=1e-4)
    np.testing.assert_allclose(d.std(X) ** 2, np.diag(at @ covariance @ at.T), rtol=1e-4)
    assert d.net_drift == pytest.approx((mean[0], covariance[0, 0] ** 0.5), rel=1e-4)


def test_local_time_form_is_itos_formula_on_a_fine_path():
    y, h, k = simulate_drift(lambda x: sine(x, 2), 10, 1e-4, rng=1), 1e-4, 2 * np.pi * np.arange(1, 5)
    rows, angles = waves(y[:-1], 4), np.outer(y, k)
    primitives = np.column_stack([y, 2**0.5 * np.sin(angles) / k, -(2**0.5) * np.cos(angles) / k])
    slopes = np.column_stack([0 * y, -(2**0.5) * np.sin(angles) * k, 2**0.5 * np.cos(angles) * k])
    r = primitives[-1] - primitives[0] - np.trapezoid(slopes, dx=h, axis=0) / 2
    mean = np.linalg.solve(h * rows.T @ rows + 1e-4 * np.diag(precision(4)), r)

    d = drift.estimate(y, h, sigma=1, alpha=1e-4, form="local-time", harmonics=4)
    np.testing.assert_allclose(d.mean(X), waves(X, 4) @ mean, atol=5e-3)


def test_alpha_maximises_the_evidence(path):
    rows = waves(path[:-1], 10)
    G, r, P = 0.001 * rows.T @ rows, rows.T @ np.diff(path), precision(10)

    def loss(log_alpha):
        B = G + np.diag(np.exp(log_alpha) * P)
        return np.linalg.slogdet(B)[1] - len(P) * log_alpha - r @ np.linalg.solve(B, r)

    best = np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-20, 5)).x)
    assert drift.estimate(path, 0.001, sigma=1, form="ito", harmonics=10).alpha == pytest.approx(best, rel=0.03)


@pytest.mark.parametrize("dt", [0.001, 0.01])
@pytest.mark.parametrize("current", [0, 2])
def test_bands_cover_95_percent_of_drifts_as_rough_as_the_prior(current, dt):
    rng, covered = np.random.default_rng(current), []
    for _ in range(40):
        coefficients = 60 * rng.standard_normal(65) / np.sqrt(precision(32))
        coefficients[0] = current
        truth = waves(X, 32) @ coefficients
        y = simulate_drift(lambda x, truth=truth: np.interp(x, X, truth, period=1), 100, dt, rng=rng)
        low, high = drift.estimate(y % 1, dt).interval(X)
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("current", [0, 2])
def test_default_beats_the_ito_form_on_coarse_samples(current):
    y = simulate_drift(lambda x: sine(x, current), 2000, 0.015, rng=2)
    d = drift.estimate(y, 0.015, wrapped=False)
    with pytest.warns(ModelWarning, match="too far apart"):
        ito = drift.estimate(y, 0.015, wrapped=False, form="ito")
    assert d.form == "local-time"
    assert rms(d.mean(X) - sine(X, current)) < min(0.13, rms(ito.mean(X) - sine(X, current)) / 3)


def test_sigma_is_corrected_for_relaxation_within_a_step():
    y = simulate_drift(sine, 2000, 0.03, sigma=0.1, start=0.5, rng=3)
    assert rms(np.diff(y)) / 0.03**0.5 < 0.09
    assert drift.estimate(y, 0.03).sigma == pytest.approx(0.1, rel=0.015)


def test_short_coarse_paths_give_sane_estimates():
    for seed in range(15):
        d = drift.estimate(simulate_drift(sine, 6, 0.02, start=0.5, rng=seed), 0.02, wrapped=False)
        assert rms(d.mean(X) - sine(X)) < 3


@pytest.mark.parametrize(("length", "time"), [(360, 1e-12), (1e-9, 1e6)])
def test_units_do_not_matter(path, fitted, length, time):
    d = drift.estimate(path % 1 * length, 0.001 * time, length)
    x = X * length
    np.testing.assert_allclose(d.mean(x) * time / length, fitted.mean(X), atol=1e-4)
    np.testing.assert_allclose(d.std(x) * time / length, fitted.std(X), rtol=1e-4)
    np.testing.assert_allclose(d.potential(x) * time / length**2, fitted.potential(X), atol=1e-4)
    np.testing.assert_allclose(d.density(x) * length, fitted.density(X), rtol=1e-4)
    np.testing.assert_allclose(d.local_time(x) * length / time, fitted.local_time(X), rtol=1e-4)
    assert d.sigma * time**0.5 / length == pytest.approx(fitted.sigma)
    assert d.current * time == pytest.approx(fitted.current, rel=1e-4)
    again = drift.estimate(path % 1 * length, 0.001 * time, length, d.sigma, alpha=d.alpha, harmonics=d.harmonics)
    np.testing.assert_allclose(again.mean(x) * time / length, fitted.mean(X), atol=1e-4)


def test_basis_grows_past_silent_harmonics_to_a_motors_steps():
    y = simulate_drift(lambda x: 2 + 20 * np.sin(2 * np.pi * 26 * x), 30, 5e-5, sigma=0.7, rng=4)
    assert len(drift.estimate(y, 5e-5).wells()) == 26


def test_bars_widen_where_the_path_never_went():
    y = simulate_drift(sine, 100, 0.002, sigma=0.2, start=0.5, rng=5)
    d = drift.estimate(y, 0.002)
    assert np.abs(y - 0.5).max() < 0.25
    assert d.std(0.0) > 20 * d.std(0.5)
    assert d.local_time(0.0) < 1e-9
    assert d.wells() == pytest.approx([0.5], abs=0.005)


def test_no_drift_leaves_bars_as_wide_as_the_noise():
    for seed in range(4):
        d = drift.estimate(simulate_drift(lambda x: 0, 25, 0.001, rng=seed), 0.001)
        assert 1 < d.std(X).min() * 25**0.5 < 3


def test_potential_integrates_the_drift_over_several_laps(fitted):
    x = np.linspace(0, -2.5, 5001)
    expected = -scipy.integrate.cumulative_trapezoid(fitted.mean(x), x, initial=0)
    np.testing.assert_allclose(fitted.potential(x), expected, atol=1e-5)


def test_samples_have_the_stated_mean_and_spread(fitted):
    x = np.linspace(0.2, 0.7, 101)
    draws = fitted.sample(x, 4000, rng=0)
    assert np.abs((draws.mean(axis=0) - fitted.mean(x)) / fitted.std(x)).max() < 0.06
    np.testing.assert_allclose(draws.std(axis=0), fitted.std(x), rtol=0.05)
    assert np.trapezoid(draws, x).std() == pytest.approx(fitted.potential_std(0.7, reference=0.2), rel=0.05)
    np.testing.assert_allclose(fitted.sample(x[:3], 4000, rng=0), draws[:, :3])


@pytest.mark.parametrize(("mean", "sigma"), [(0, 1), (2, 1), (-2, 0.7), (5, 0.05), (-5, 0.05)])
def test_density_solves_the_stationary_equation_and_matches_the_path(mean, sigma):
    y = simulate_drift(lambda x: sine(x, mean), 300, 0.001, sigma=sigma, rng=6)
    d = drift.estimate(y, 0.001)
    slope = (d.density(X + 1e-4) - d.density(X - 1e-4)) / 2e-4
    flux = d.density(X) * d.mean(X) - d.sigma**2 / 2 * slope
    np.testing.assert_allclose(flux, d.current, atol=5e-3)
    assert d.density(X).mean() == pytest.approx(1, abs=1e-5)
    assert d.current == pytest.approx((y[-1] - y[0]) / 300, abs=0.02)
    histogram = np.histogram((y + 0.01) % 1, 50, (0, 1), density=True)[0]
    assert np.abs(d.density(X[::4]) - histogram).mean() < 0.03
    assert np.abs(d.local_time(X[::4]) / 300 - histogram).mean() < 0.03
    assert d.local_time(np.arange(5000) / 5000).mean() == pytest.approx(300, rel=1e-4)


def test_density_of_a_deep_well_does_not_overflow():
    d = drift.estimate(simulate_drift(sine, 200, 0.002, sigma=0.02, start=0.5, rng=7), 0.002)
    x, concentration = np.linspace(0.49, 0.51, 21), 3 / (np.pi * 0.02**2)
    von_mises = np.exp(concentration * (-np.cos(2 * np.pi * x) - 1)) / scipy.special.i0e(concentration)
    np.testing.assert_allclose(d.density(x), von_mises, atol=0.05 * von_mises.max())


@pytest.mark.parametrize("name", ["mean", "std", "potential", "potential_std", "density", "local_time"])
def test_outputs_take_the_shape_of_x(fitted, name):
    method = getattr(fitted, name)
    assert np.ndim(method(0.3)) == 0
    assert method([]).shape == (0,)
    np.testing.assert_allclose(method(X.reshape(20, 10)), method(X).reshape(20, 10))
    assert np.isnan(method([np.nan, np.inf, 0.3])).tolist() == [True, True, False]


def test_plot_shows_the_estimate_and_keeps_the_label_as_text(fitted, tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes = figure.subplots(3)
    assert fitted.plot(axes, label=r"$\nonsense{$") is figure
    figure.savefig(tmp_path / "drift.png")
    x, y = axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, fitted.mean(x))
