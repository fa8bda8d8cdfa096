"""Data on which a plain use of the evidence, or of a Krylov method, goes wrong."""

import pickle

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse.linalg
from reference_solution import distance

import specarm
from specarm import priors, problems, solve

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
WHITE, P = priors.Power(0), problems.phillips(100)
STD = P.relative_noise_std(0.01)


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
def test_residual_outside_the_range_survives_a_huge_signal(engine):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    A, noise = basis[:, :20] * np.linspace(1, 2, 20), rng.normal(size=100)
    est = specarm.solve(A, 1e9 * A @ rng.normal(size=20) + noise, prior=WHITE, engine=engine, rtol=1e-13)
    assert est.noise_std == pytest.approx(np.sqrt(np.mean((noise @ basis[:, 20:]) ** 2)), rel=0.02)


def test_fixed_pattern_far_above_the_noise_of_the_mean():
    p = problems.blur(48, 2.0)
    s = p.relative_noise_std(0.02)
    frames = p.frames(100, s, rng=0) + s * np.random.default_rng(1).normal(size=(48, 48))
    assert p.error(solve(p.operator, frames, maxiter=1000).mean) < 0.23


@pytest.mark.parametrize("index", range(4))
def test_gross_outlier_among_the_first_frames(index):
    f = P.frames(30, STD, rng=0)
    f[index] = 0
    assert solve(P.operator, f).diagnostics.outliers == (index,)


def test_clean_ct_raises_no_alarm():
    p = problems.ct(24, 30)
    assert not solve(
        p.operator, p.frames(40, p.relative_noise_std(0.03), rng=0), engine="matrix-free"
    ).diagnostics.warnings


def test_ripple_that_only_huge_amplitudes_can_fit():
    t = np.linspace(0, 3, 500)
    A, u = np.exp(-np.outer(t, np.geomspace(0.5, 50, 40))), np.exp(-(((np.arange(40) - 15) / 4) ** 2))
    est = solve(A, A @ u + 0.01 * np.sin(9 * t) + 0.01 * np.random.default_rng(0).normal(size=(10, 500)))
    assert np.abs(est.mean).sum() < 3 * abs(est.mean.sum())
    assert est.diagnostics.warnings


def test_understated_noise_without_a_factorisation():
    frame, options = P.frames(1, STD, rng=0), {"engine": "matrix-free"}
    low = solve(P.operator, frame, noise_std=STD / 5, **options)
    told = solve(P.operator, frame, noise_std=STD, prior=priors.Smoothness(), **options)
    assert P.error(low.mean) < 1.5 * P.error(told.mean)


def test_low_rank_at_a_vanishing_alpha():
    rng = np.random.default_rng(0)
    M, y = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 40)), rng.normal(size=60)
    est = solve(scipy.sparse.linalg.aslinearoperator(M), y, 1e-20, prior=WHITE, noise_std=1, engine="matrix-free")
    np.testing.assert_allclose(est.mean, np.linalg.lstsq(M, y)[0], atol=1e-10)


def test_loud_last_frame_is_not_taken_for_correlation():
    frames = P.frames(30, STD, rng=0)
    frames[-1] += 4 * STD * np.random.default_rng(1).normal(size=100)
    (warning,) = solve(P.operator, frames, corrections=()).diagnostics.warnings
    assert warning.startswith("Frame 29 stands")


def test_steady_shift_is_called_a_drift():
    frames = P.frames(60, STD, rng=0) + np.linspace(0, 1, 60)[:, None] * np.gradient(P.data)
    assert any("The frames drift" in warning for warning in solve(P.operator, frames).diagnostics.warnings)


@pytest.mark.parametrize("noise_given", [True, False])
@pytest.mark.parametrize("name", ["gravity", "shaw", "baart", "foxgood"])
def test_severely_ill_posed_without_a_factorisation(name, noise_given):
    problem = getattr(problems, name)(529)
    std = problem.relative_noise_std(0.01)
    y, options = problem.frames(1, std, rng=0), {"noise_std": std if noise_given else None}
    free = solve(problem.operator, y, engine="matrix-free", **options)
    assert (
        problem.error(free.mean) < problem.error(solve(problem.operator, y, engine="spectral", **options).mean) + 0.06
    )


def test_estimates_can_be_sent_to_another_process():
    problem = problems.blur(16, 1.0, "periodic")
    est = solve(problem.operator, problem.frames(3, 0.01, rng=0))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(est)).std(), est.std(), rtol=1e-12)


def smooth_field(shape):
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(1).normal(size=shape), 3)
    return field / field.std()


def noisy(frame, std, count):
    return frame + std * np.random.default_rng(0).normal(size=(count, *frame.shape))


PSF = np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256
SAMPLES = specarm.as_operator(np.eye(400)[np.random.default_rng(0).choice(400, 60, replace=False)], (20, 20))


@pytest.mark.parametrize("rate", [0.02, 0.3, 1])
def test_rare_counts_on_a_dark_ground_keep_their_flux(rate):
    A = specarm.Convolution(PSF, (48, 48))
    truth = rate * scipy.ndimage.gaussian_filter(np.pad(np.ones((16, 16)), 18), 2)
    est = solve(A, np.random.default_rng(0).poisson((A @ truth).clip(0), (5, 48, 48)))
    flux, error = est.functional(np.ones((48, 48)))
    assert abs(flux - truth.sum()) < 3 * error < truth.sum()


@pytest.mark.parametrize("case", ["null space", "baseline", "hole"])
def test_conjugate_gradients_find_what_the_data_hardly_see(case):
    A = SAMPLES if case == "null space" else specarm.Convolution(PSF, (16, 18))
    options = {
        "null space": {"noise_std": 1e-5},
        "baseline": {"noise_std": 0.02, "baseline": np.ones(16 * 18)},
        "hole": {"noise_std": 1e-4, "mask": np.pad(np.ones((8, 10), bool), 4)},
    }[case]
    y = noisy(A @ smooth_field(A.dims), options["noise_std"], 1)
    free, exact = (
        solve(A, y, 1.0, prior=priors.Smoothness(3, 6), engine=engine, **options)
        for engine in ("matrix-free", "spectral")
    )
    assert distance(free.mean, exact.mean) < 1e-4
    assert distance(free.std(), exact.std()) < 0.2


@pytest.mark.parametrize(("offset", "std"), [(1000, 0.02), (0, 1e-5)])
def test_a_rough_solve_is_not_taken_for_model_error(offset, std):
    A = specarm.as_operator(specarm.Convolution(PSF, (24, 24), "zero").todense(), (24, 24), (24, 24))
    truth = offset + smooth_field(A.dims)
    free, exact = (solve(A, noisy(A @ truth, std, 4), engine=engine) for engine in ("matrix-free", "spectral"))
    assert not free.diagnostics.warnings
    assert distance(free.mean, truth) < 1.5 * distance(exact.mean, truth)
