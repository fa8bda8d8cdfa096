"""The Monte Carlo against the paper's dense recursion and the reference risks, and the files of `reproduce`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

from specarm import problems
from specarm._reproduce import reproduce, section4
from specarm._reproduce.monte_carlo import simulate

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "section4.json").read_text())


@pytest.mark.parametrize(
    ("method", "scheme"), [("nonstationary", "euler"), ("stationary", "euler"), ("nonstationary", "exact")]
)
def test_every_run_is_the_dense_recursion_on_the_same_noise(method, scheme):
    problem, alpha, h, std = problems.second_antiderivative(80, "4.2"), 0.5, 20.0, 0.3
    A, noise = problem.operator.todense(), np.random.default_rng(0).standard_normal((10, 80, 100))
    mean, C = np.zeros((80, 100)), A @ A / alpha
    for step in scipy.fft.idst(noise, norm="ortho", axis=1):
        gain = h * C @ A.T if scheme == "euler" else C @ A.T @ np.linalg.inv(A @ C @ A.T + np.eye(80) / h)
        mean += gain @ (problem.data[:, None] + std * step / np.sqrt(h) - A @ mean)
        C = C - gain @ A @ C if method == "nonstationary" else C
    truths = scipy.fft.dst(problem.truth, norm="ortho")[None]
    runs = simulate(
        problem.operator.svd.s, truths, noise, alphas=np.array([alpha]), t=10 * h, p=1, method=method, scheme=scheme
    )
    errors = np.sum((mean - problem.truth[:, None]) ** 2, axis=0)
    np.testing.assert_allclose(np.ravel(runs.mse(std)), [errors.mean(), errors.std(ddof=1) / 10], rtol=1e-9)


def test_the_monte_carlo_agrees_with_the_reference_within_its_sampling_error():
    chosen = [0, 5, 9]
    curves = section4.measure(section4.TIMES[chosen], section4.RUNS)
    reference = {tuple(run[key] for key in section4.Curve._fields): run for run in REFERENCE["runs"]}
    assert len(curves) == 28
    for curve, points in curves.items():
        for index, point in zip(chosen, points, strict=True):
            expected = reference[curve]["rmse"][index]
            assert point["stderr"] < 0.1 * expected
            assert point["rmse"] == pytest.approx(expected, abs=3.5 * point["stderr"]), curve
            # The reference is in continuous time, and 100 exact steps fall a little short of its variance.
            assert point["exact_rmse"] == pytest.approx(expected, rel=1e-9 if curve.scheme == "euler" else 0.01)


def test_reproduce_writes_figures_and_rates_near_the_theorems(tmp_path):
    pytest.importorskip("matplotlib")
    output = tmp_path / "new" / "folder"
    reproduce(output, quick=True)
    for name in ("figure1", "figure2", "figure3", "contraction", "severe"):
        assert (output / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    with (output / "rates.csv").open() as file:
        rows = list(csv.DictReader(file))
    compared = [row for row in rows if row["exact"] and row["measured"]]
    assert len(compared) >= 28 + 15 + 2
    for row in compared:
        assert float(row["measured"]) == pytest.approx(float(row["exact"]), abs=5 * float(row["stderr"]) + 0.002), row
    commuting = [row for row in rows if row["case"].startswith("commuting")]
    assert len(commuting) == 5
    for row in commuting:
        assert float(row["measured"]) == pytest.approx(
            float(row["claimed"]), abs=0.02
        )  # gamma = 3 has a logarithmic factor
