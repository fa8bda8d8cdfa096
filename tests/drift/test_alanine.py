"""Backbone angles of alanine dipeptide, simulated by the MSMBuilder authors: doi:10.6084/m9.figshare.1026131."""

import numpy as np
import pytest

from specarm import ModelWarning, drift

EDGES = np.linspace(-np.pi, np.pi, 73)
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2


@pytest.fixture(scope="module")
def angles(data_dir):
    with np.load(data_dir / "alanine_angles" / "dihedrals.npz") as file:
        return dict(file)


def fit(paths):
    with pytest.warns(ModelWarning, match="at lag"):
        return drift.estimate(paths, 1.0, 2 * np.pi)


def shares(paths):
    return np.histogram(paths, EDGES)[0] / paths.size


def test_psi_has_two_wells_and_no_current(angles):
    d = fit(angles["psi"])
    u = d.mean(d.grid())
    assert np.sum((u > 0) & (np.roll(u, -1) <= 0)) == 2
    assert np.degrees(d.wells()) == pytest.approx([-12.5, 155], abs=5)
    assert 0.075 < d.sigma**2 < 0.1
    assert abs(d.net_drift[0]) < 2 * d.net_drift[1]
    assert np.abs(d.density(CENTRES) * np.diff(EDGES) - shares(angles["psi"])).sum() / 2 < 0.25


def test_half_the_runs_predict_the_other_half(angles):
    psi = angles["psi"]
    first, second = fit(psi[:5]), fit(psi[5:])
    steps = np.diff(np.unwrap(psi[5:]))
    assert 1 - np.mean((steps - first.mean(psi[5:, :-1])) ** 2) / np.mean(steps**2) > 0.17
    x = CENTRES[shares(psi) > 0.002]
    z = (first.mean(x) - second.mean(x)) / np.hypot(first.std(x), second.std(x))
    assert np.sqrt(np.mean(z**2)) < 1.5


def test_phi_is_uncertain_where_it_never_went(angles):
    std, share = fit(angles["phi"]).std(CENTRES), shares(angles["phi"])
    assert np.median(std[share == 0]) > 20 * np.median(std[share > 0.002])
