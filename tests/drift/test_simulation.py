"""The simulator against closed forms, and the rates that it is used to measure."""

import numpy as np
import pytest
import scipy.stats

from specarm._reproduce.drift import figure, squared_errors
from specarm.problems import simulate_drift


def test_constant_drift_is_brownian_motion_with_the_generators_numbers():
    y = simulate_drift(lambda x: -2, 700, 0.01, period=360, sigma=3, start=10, rng=0)
    steps = -0.02 + 0.3 * np.random.default_rng(0).standard_normal(70_000)
    np.testing.assert_allclose(y, 10 + np.r_[0, np.cumsum(steps)], atol=1e-8)


def test_weak_noise_follows_the_differential_equation():
    y = simulate_drift(np.sin, 5, 0.5, period=2 * np.pi, sigma=1e-9, start=[0.1, -0.2], substeps=200, rng=0)
    exact = 2 * np.arctan(np.outer(np.tan([0.05, -0.1]), np.exp(np.arange(11) / 2)))
    np.testing.assert_allclose(y, exact, atol=1e-5)


def test_coarse_samples_have_the_von_mises_distribution():
    y = simulate_drift(lambda x: -np.sin(x), 100_000, 5, period=2 * np.pi, rng=1)
    assert scipy.stats.kstest((y + np.pi) % (2 * np.pi) - np.pi, scipy.stats.vonmises(2).cdf).statistic < 0.012


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"duration": 1e12}, "exceed the limits"),
        ({"drift": lambda x: 1e12 * np.sin(2 * np.pi * x)}, "exceed the limits"),
        ({"duration": 0.001}, "shorter than one step"),
        ({"drift": lambda x: x * np.nan}, "finite real velocity"),
        ({"start": np.inf}, "start"),
        ({"substeps": 0}, "substeps"),
    ],
)
def test_bad_requests_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        simulate_drift(**({"drift": np.cos, "duration": 1, "dt": 0.1} | change))


@pytest.mark.parametrize("current", [0, 2])
@pytest.mark.parametrize(("gamma", "exponent"), [(2, 4 / 5), (3, 6 / 7)])
def test_squared_error_falls_at_the_theorems_rate(gamma, exponent, current):
    durations = 25 * 4.0 ** np.arange(4)
    errors = squared_errors(gamma, current, durations, runs=20, seed=gamma).mean(axis=1)
    assert -np.polyfit(np.log(durations), np.log(errors), 1)[0] == pytest.approx(exponent, abs=0.05)


def test_figure_is_written_with_its_rows(tmp_path):
    pytest.importorskip("matplotlib")
    rows = figure(tmp_path, quick=True)
    assert (tmp_path / "drift.png").read_bytes().startswith(b"\x89PNG")
    assert [row["measured"] for row in rows] == pytest.approx([4 / 5, 6 / 7] * 2, abs=0.1)
