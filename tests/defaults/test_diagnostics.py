"""What the defaults do and say when the data contradict the model, and their silence when they do not."""

import math

import numpy as np
import pytest

import specarm
from specarm import Model, ModelWarning, priors, problems

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
PHILLIPS = problems.phillips(100)
STD = PHILLIPS.relative_noise_std(0.01)
every_engine = pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
CLEAN = {
    "shaw": (lambda: problems.shaw(64), "auto", 10),
    "phillips": (lambda: PHILLIPS, "auto", 10),
    "heat": (lambda: problems.heat(64), "auto", 10),
    "gravity": (lambda: problems.gravity(40), "direct", 2),
    "periodic image": (lambda: problems.blur(48, 1.5, "periodic"), "auto", 4),
    "cropped image": (lambda: problems.blur(48, 1.5), "auto", 2),
    "ct": (lambda: problems.ct(24, 30), "matrix-free", 1),
}


@pytest.mark.parametrize("given", [False, True], ids=["noise estimated", "noise given"])
@pytest.mark.parametrize(
    ("name", "count"), [(name, count) for name in CLEAN for count in (1, 2, 5, 20 if name == "ct" else 40)]
)
def test_clean_data_raise_no_warning(name, count, given):
    build, engine, seeds = CLEAN[name]
    problem = build()
    std = problem.relative_noise_std(0.03)
    model = Model(problem.operator, std if given else None, engine=engine, rtol=1e-3)
    for seed in range(seeds):
        report = specarm.solve(model, problem.frames(count, std, rng=seed)).diagnostics
        assert (report.warnings, report.outliers, report.model_error) == ((), (), 0)
        assert ";" not in report.noise
        assert 0.4 < report.reduced_chi2 < 2


@every_engine
def test_figures_of_the_fit_follow_their_definitions(engine):
    A, frames = PHILLIPS.operator.todense(), PHILLIPS.frames(4, STD, rng=0)
    est = specarm.solve(A, frames, 50.0, prior=priors.Power(0), noise_std=STD, engine=engine)
    influence = A @ np.linalg.solve(A.T @ A + 50 * STD**2 / 4 * np.eye(100), A.T)
    residual, report = frames.mean(axis=0) - influence @ frames.mean(axis=0), est.diagnostics
    assert report.reduced_chi2 == pytest.approx(4 * residual @ residual / STD**2 / (100 - influence.trace()), rel=1e-3)
    assert report.residual_correlation == pytest.approx(residual[1:] @ residual[:-1] / (residual @ residual), abs=1e-3)
    assert f"reduced chi-square is {report.reduced_chi2:.3g}" in str(report)


def test_too_large_an_alpha_is_pointed_out():
    est = specarm.solve(PHILLIPS.operator, PHILLIPS.frames(1, STD, rng=0), 1e5, prior=priors.Power(0), noise_std=STD)
    assert "alpha is too large" in str(est.diagnostics)


def with_fixed_pattern(count):
    pattern = STD * np.random.default_rng(1).normal(size=100)
    return PHILLIPS.frames(count, STD, rng=0) + pattern


@pytest.mark.parametrize(("given", "engine"), [(False, "spectral"), (True, "spectral"), (False, "matrix-free")])
def test_a_pattern_that_repeats_is_not_chased(given, engine):
    frames = with_fixed_pattern(400)
    model = Model(PHILLIPS.operator, STD if given else None, engine=engine, rtol=1e-4)
    with pytest.warns(ModelWarning, match="does not fit"):
        est = specarm.solve(model, frames)
    told = specarm.solve(PHILLIPS.operator, est.data, noise_std=STD, engine=engine, rtol=1e-4)
    assert PHILLIPS.error(est.mean) < 1.5 * PHILLIPS.error(told.mean)
    assert np.mean(np.abs(est.mean - PHILLIPS.truth) < 1.96 * est.std()) > 0.85
    assert est.diagnostics.model_error == pytest.approx(20, rel=0.3)
    assert est.noise_std == pytest.approx(STD, rel=0.02)
    time = est.time_to(std=0.5 * np.sqrt(np.mean(est.std() ** 2)))
    assert time == math.inf
    assert "model error" in time.reason


@pytest.mark.parametrize("engine", ["spectral", "direct"])
def test_understated_noise_is_overruled(engine):
    frame = PHILLIPS.frames(1, STD, rng=0)
    with pytest.warns(ModelWarning, match="does not fit"):
        est = specarm.solve(PHILLIPS.operator, frame, noise_std=STD / 5, engine=engine, rtol=1e-4)
    told = specarm.solve(PHILLIPS.operator, frame, noise_std=STD, engine=engine, prior=priors.Smoothness())
    assert PHILLIPS.error(est.mean) < 1.5 * PHILLIPS.error(told.mean)
    assert est.diagnostics.reduced_chi2 == pytest.approx(25, rel=0.35)


@pytest.mark.parametrize(("boundary", "count"), [("periodic", 100), ("unknown", 25)])
def test_a_fixed_pattern_on_an_image_is_not_chased(boundary, count):
    problem = problems.blur(48, 2.0, boundary)
    std = problem.relative_noise_std(0.02)
    frames = problem.frames(count, std, rng=0) + std * np.random.default_rng(1).normal(size=(48, 48))
    with pytest.warns(ModelWarning, match="does not fit"):
        est = specarm.solve(problem.operator, frames)
    one = specarm.solve(problem.operator, problem.frames(1, std, rng=0))
    assert problem.error(est.mean) < 1.1 * problem.error(one.mean)
    assert est.diagnostics.model_error == pytest.approx(np.sqrt(count), rel=0.2)


@pytest.mark.parametrize("prior", [None, priors.Power(0)], ids=["default", "white"])
def test_a_missing_baseline_is_reported(prior):
    t = np.linspace(0, 3, 500)
    A = np.exp(-np.outer(t, np.geomspace(0.5, 50, 40)))
    truth = np.exp(-(((np.arange(40) - 15) / 4) ** 2))
    ripple = np.sin(30 * t)
    frames = A @ truth + 0.01 * ripple + 0.01 * np.random.default_rng(0).normal(size=(10, 500))
    est = specarm.solve(A, frames, prior=prior)
    assert "does not fit" in str(est.diagnostics)
    assert np.abs(est.mean).sum() < 3 * abs(est.mean.sum())
    assert not specarm.solve(A, frames, prior=prior, baseline=ripple).diagnostics.warnings


@pytest.mark.parametrize("change", ["gain", "step", "shift"])
def test_an_instrument_that_changes_is_reported(change):
    frames, late = PHILLIPS.frames(60, STD, rng=0), np.linspace(0, 1, 60)[:, None]
    frames += {
        "gain": 0.03 * late * PHILLIPS.data,
        "step": 2 * STD * (late > 0.5),
        "shift": late * np.gradient(PHILLIPS.data),
    }[change]
    report = specarm.solve(PHILLIPS.operator, frames, corrections="auto" if change == "shift" else ()).diagnostics
    assert any("drift" in text or "frame to frame" in text for text in report.warnings)
    assert report.drift > 10


@pytest.mark.parametrize(
    ("fault", "bad"),
    [("loud", (0,)), ("loud", (1,))]
    + [(fault, bad) for fault in ("loud", "blank", "spike") for bad in [(29,), (7, 20)]],
)
def test_outlying_frames_are_named(fault, bad):
    frames = PHILLIPS.frames(30, STD, rng=0)
    for index in bad:
        if fault == "loud":
            frames[index] += 4 * STD * np.random.default_rng(index + 1).normal(size=100)
        elif fault == "blank":
            frames[index] = 0
        else:
            frames[index, 3 * index] += 50 * STD
    assert specarm.solve(PHILLIPS.operator, frames).diagnostics.outliers == (() if fault == "spike" else bad)
    report = specarm.solve(PHILLIPS.operator, frames, corrections=()).diagnostics
    assert report.outliers == bad
    assert f"{', '.join(map(str, bad))} stand" in str(report)


def test_short_frames_are_noisier_without_being_outliers():
    dt = np.where(np.arange(30) % 10 == 3, 0.01, 1.0)
    frames = PHILLIPS.data + STD / np.sqrt(dt)[:, None] * np.random.default_rng(0).normal(size=(30, 100))
    assert specarm.solve(PHILLIPS.operator, frames, dt=dt).diagnostics.outliers == ()


@pytest.mark.parametrize("engine", ["spectral", "matrix-free"])
def test_pure_noise_is_not_taken_for_signal(engine):
    frames = STD * np.random.default_rng(0).normal(size=(4, 100))
    with pytest.warns(ModelWarning, match="no signal"):
        est = specarm.solve(PHILLIPS.operator, frames, prior=priors.Power(0), engine=engine)
    assert np.abs(est.predicted).max() < STD / 2
