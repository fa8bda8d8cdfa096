"""Each check of the model speaks when it should. The other tests turn warnings into errors, so it is quiet there."""

import numpy as np
import pytest
import scipy.signal

from specarm import ModelWarning, drift
from specarm.problems import simulate_drift

pytestmark = pytest.mark.filterwarnings("error")
DT = 0.001


def sine(x):
    return 3 * np.sin(2 * np.pi * x)


@pytest.fixture(scope="module")
def path():
    return simulate_drift(sine, 200, DT, rng=0)


@pytest.mark.parametrize("cause", ["measurement noise", "inertia", "slow hidden force"])
def test_memory_is_reported_and_the_ito_form_used(path, cause):
    noise = np.random.default_rng(1).standard_normal(len(path))
    y = {
        "measurement noise": path + 0.01 * noise,
        "inertia": scipy.signal.lfilter([0.5], [1, -0.5], path),
        "slow hidden force": path + np.cumsum(scipy.signal.lfilter([4e-4], [1, -0.99], noise)),
    }[cause]
    with pytest.warns(ModelWarning, match="does not describe these paths: at lag") as caught:
        d = drift.estimate(y, DT)
    assert d.form == "ito"
    assert d.diagnostics.warnings == (str(caught[0].message),)
    assert caught[0].filename == __file__


def test_lag_scores_of_a_diffusion_are_standard_normal_even_on_coarse_samples():
    paths = simulate_drift(sine, 40, 0.02, start=np.zeros(60), rng=2)
    scores = [list(drift.estimate(y, 0.02, wrapped=False).diagnostics.lag_scores.values()) for y in paths]
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.15)


def test_noise_that_depends_on_position(path):
    with pytest.warns(ModelWarning, match="noise depends on position"):
        d = drift.estimate(path + 0.03 * np.sin(2 * np.pi * path), DT)
    local = (1 + 0.06 * np.pi * np.cos(2 * np.pi * path)) ** 2
    assert d.diagnostics.noise_variation == pytest.approx(local.std() / local.mean(), rel=0.1)


def test_a_given_sigma_is_kept_but_questioned(path):
    with pytest.warns(ModelWarning, match="sigma=2 was given, but the steps show (1|0.99)"):
        assert drift.estimate(path, DT, sigma=2).sigma == 2


def test_samples_slower_than_the_relaxation():
    with pytest.warns(ModelWarning, match="too far apart"):
        drift.estimate(simulate_drift(sine, 500, 0.2, sigma=0.1, start=0.5, rng=3), 0.2)


def test_steps_too_large_to_unwrap(path):
    with pytest.raises(ValueError, match="too large to unwrap"):
        drift.estimate(path[::80] % 1, 80 * DT)
    with pytest.raises(ValueError, match="too large to unwrap"):
        drift.estimate(path % 1 * 360, DT)
    with pytest.warns(ModelWarning, match="direction is in doubt"):
        drift.estimate(path[::22] % 1, 22 * DT)
    assert drift.estimate(path[::80], 80 * DT, wrapped=False).sigma == pytest.approx(1, abs=0.06)


def test_radians_without_their_period_are_caught_by_their_jumps():
    y = simulate_drift(lambda x: 5, 4, 1e-4, period=2 * np.pi, sigma=0.3, rng=4)
    with pytest.raises(ValueError, match="Pass the period"):
        drift.estimate(y % (2 * np.pi), 1e-4)


def test_lost_data_are_reported(path):
    with pytest.warns(ModelWarning, match="left out as gaps"):
        drift.estimate(path[:1001], np.repeat([DT, 30 * DT], 500))
    with pytest.warns(ModelWarning, match="resolution"):
        drift.estimate(simulate_drift(sine, 10, DT, sigma=1e-4, start=0.5, rng=5), DT)
