"""The calculators against values computed apart from them, and the counterexamples to the printed constants."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

from specarm import problems, theory

FOLDER = Path(__file__).parents[1] / "reference"
CASES = {case["name"]: case for case in json.loads((FOLDER / "bounds.json").read_text())["cases"]}
SECTION4 = json.loads((FOLDER / "section4.json").read_text())
METHODS = ("nonstationary", "stationary")


def close(value, rel=1e-11):
    return pytest.approx(value, rel=rel, abs=0)


def unpack(name):
    case = CASES[name]
    family = {"holder": theory.Holder, "log": theory.Logarithmic}[case["source"]["family"]]
    source = family(case["source"]["exponent"], case["source"]["radius"])
    return case, case["singular_values"], source, {key: case[key] for key in ("alpha", "t", "p")}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_risks(name, method):
    case, s, source, at = unpack(name)
    expected = case[method]
    risk = theory.risk(s, case["initial_error"], method=method, **at)
    assert (risk.bias2, risk.variance) == close((expected["bias2"], expected["variance"]))
    worst = theory.worst_case_risk(s, source, method=method, **at)
    assert (worst.bias2, worst.variance) == close((expected["worst_bias2"], expected["variance"]))
    if method == "nonstationary":
        assert risk.trace == close(expected["posterior_trace"])
        assert theory.effective_dimension(s, at["alpha"] / at["t"], at["p"]) == close(case["effective_dimension"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_each_bound_has_its_value_or_is_refused(name, method):
    case, s, source, at = unpack(name)
    for key, function, arguments in (
        ("bias2_bounds", theory.bias_bound, (s, source)),
        ("variance_bounds", theory.variance_bound, (s,)),
    ):
        for label, value in case[method][key].items():
            bound = {"trace_half": "prop_3_6"}.get(label, label)
            if value is None:
                with pytest.raises(theory.HypothesisError, match="must"):
                    function(*arguments, method=method, bound=bound, **at)
            else:
                assert function(*arguments, method=method, bound=bound, **at) == close(value)
                assert function(*arguments, method=method, **at) <= value * (1 + 1e-11)


@pytest.mark.parametrize("name", CASES)
def test_theorems_add_the_propositions(name):
    case, s, source, at = unpack(name)
    for method, theorem, bias, variance in (
        ("nonstationary", "theorem_3_3_1", "prop_3_1_1", "dimension"),
        ("nonstationary", "theorem_3_3_2", "prop_3_1_2", "dimension"),
        ("stationary", "theorem_3_7", "prop_3_5", "trace_half"),
    ):
        if case[method]["bias2_bounds"][bias] is not None:
            expected = case[method]["bias2_bounds"][bias] + case[method]["variance_bounds"][variance]
            assert theory.mse_bound(s, source, method=method, bound=theorem, **at) == close(expected)
    parts = case["nonstationary"]["variance_bounds"]
    assert theory.variance_bound(s, bound="prop_3_2", **at) == close(
        min(4 * parts["trace_quarter"], parts["dimension"])
    )


@pytest.mark.parametrize("name", CASES)
def test_a_priori_rules(name):
    case, s, source, at = unpack(name)
    del at["alpha"]
    assert theory.a_priori_alpha(s, source, rule="3.9", **at) == close(case["alpha_theta"])
    assert theory.a_priori_alpha(s, source, method="stationary", **at) == close(case["alpha_psi"])
    if case["nonstationary"]["bias2_bounds"]["prop_3_1_1"] is not None:
        assert theory.a_priori_alpha(s, source, **at) == close(case["alpha_theta"])


@pytest.mark.parametrize(
    ("name", "method", "bound"),
    [("printed_3_1_2_fails", "nonstationary", "prop_3_1_2"), ("printed_3_5_fails", "stationary", "prop_3_5")],
)
def test_a_printed_bias_bound_fails_where_the_corrected_one_holds(name, method, bound):
    case, s, source, at = unpack(name)
    exact = theory.worst_case_risk(s, source, method=method, **at).bias2
    corrected = theory.bias_bound(s, source, method=method, bound=bound, **at)
    assert case["as_printed"][bound] < exact <= corrected * (1 + 1e-12)


def test_the_printed_constants_of_equation_3_12_fail():
    case, s, source, at = unpack("printed_3_12_fails")
    exact = theory.worst_case_risk(s, source, method="stationary", **at).variance
    assert case["as_printed"]["eq_3_12"] < exact < theory.variance_bound(s, method="stationary", bound="eq_3_12", **at)


def test_a_logarithmic_source_near_one_breaks_proposition_3_1():
    _, s, source, at = unpack("log_outside_domain")
    assert theory.worst_case_risk(s, source, **at).bias2 > 5 * source(0.01) ** 2
    with pytest.raises(theory.HypothesisError, match=r"max kappa <= exp\(-q / \(p\+1\)\)"):
        theory.bias_bound(s, source, **at)


def modes(example):
    """The singular values and the coefficients of an example, in the discrete L2 norm."""
    problem = problems.second_antiderivative(512, example)
    return problem.operator.svd.s, scipy.fft.dst(problem.truth, norm="ortho") / np.sqrt(512)


def label(run):
    return "-".join(f"{run[key]}"[:13] for key in ("example", "method", "p", "noise", "scheme") if key in run)


@pytest.mark.parametrize("run", SECTION4["runs"], ids=label)
def test_section_4_on_the_grid_of_alphas(run):
    s, truth = modes(run["example"])
    scale = {"l2_white": 1, "unit_per_point": 1 / 512}[run["noise"]]
    best = []
    for t, index in zip(SECTION4["T"], run["alpha_index"], strict=True):
        nearby = np.arange(max(index - 1, 0), index + 2)
        steps = {"dt": t / 100, "step": "euler"} if run["scheme"] == "euler" else {}
        risk = theory.risk(s, truth, alpha=0.1 * 2.0**nearby, t=t, p=run["p"], method=run["method"], **steps)
        mse = risk.bias2 + scale * risk.variance
        assert nearby[np.argmin(mse)] == index
        best.append(np.sqrt(mse.min()))
    assert best == close(run["rmse"], 1e-9)
    assert np.polyfit(-np.log(SECTION4["T"]) / 2, np.log(best), 1)[0] == pytest.approx(run["slope"], abs=1e-4)
    nu = {"4.1": 3 / 8, "4.2": 7 / 8, "4.3": 11 / 8}[run["example"]]
    assert theory.convergence_rate(nu, 2, run["p"], run["method"]) == pytest.approx(run["asymptotic_slope"], abs=1e-4)


@pytest.mark.parametrize("run", SECTION4["free_alpha"], ids=label)
def test_section_4_with_the_best_of_all_alphas(run):
    alpha = np.outer([0.97, 1, 1.03], run["alpha"])
    mse = theory.risk(*modes(run["example"]), alpha=alpha, t=SECTION4["T_long"], p=run["p"], method=run["method"]).mse
    np.testing.assert_allclose(np.sqrt(mse[1]), run["rmse"], rtol=1e-6)
    assert np.all(mse.argmin(axis=0) == 1)


@pytest.mark.parametrize(("method", "diverging"), [("nonstationary", 6), ("stationary", 5)])
def test_the_papers_euler_step_diverges_for_its_lowest_alphas(method, diverging):
    s, truth = modes("4.1")
    risk = theory.risk(s, truth, alpha=0.1 * 2.0 ** np.arange(9), t=51200, dt=512, step="euler", method=method)
    assert list(risk.bias2 > truth @ truth) == [True] * diverging + [False] * (9 - diverging)


def test_the_factor_printed_in_the_proof_of_proposition_3_2_is_too_small():
    _, s, _, at = unpack("quarter_is_sharp")
    alpha, t, b, trace = at["alpha"], at["t"], s[0] ** 4, s[0] ** 2
    rest = theory.residual_function(b, alpha / t) ** 2 * b * trace
    assert rest / (alpha**2 * t) < theory.risk(s, 0.0, **at).variance == close(rest * t / alpha**2)
