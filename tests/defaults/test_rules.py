"""Each named rule, on each engine, against its textbook definition."""

from functools import cache

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from reference_solution import distance, laplacian, matrix_function, posterior, prior_covariance

import specarm
from specarm import RULES, Convolution, Model, ModelWarning, priors

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")
N, STD, TIME = 96, 0.04, 4.0
X = np.arange(N) / N
PSF = 0.7 ** np.abs(np.arange(-20, 21)) * 0.18
PSF = np.convolve(PSF, [0.22, 0.56, 0.22])
BLUR = Convolution(PSF, N, "periodic")
MATRIX = Convolution(PSF, N, "zero").todense()
TRUTH = np.sin(2 * np.pi * X) + 1.0 * (np.abs(X - 0.4) < 0.1)
WHITE, SMOOTH = priors.Power(0), priors.Smoothness(1, 20)
MARKOV = priors.Covariance(np.exp(-np.abs(np.subtract.outer(X, X)) * 5))
SLOPES = priors.Precision(scipy.sparse.csr_array(laplacian((N,), False) + 0.01 * np.eye(N)))
SETUPS = {
    "dense": (MATRIX, SMOOTH, "spectral"),
    "dense power": (MATRIX, priors.Power(0.5), "spectral"),
    "fft": (BLUR, SMOOTH, "spectral"),
    "fft white": (BLUR, WHITE, "spectral"),
    "direct": (MATRIX, MARKOV, "direct"),
    "free white": (MATRIX, WHITE, "matrix-free"),
    "free power": (MATRIX, priors.Power(0.5), "matrix-free"),
    "free covariance": (MATRIX, MARKOV, "matrix-free"),
    "free smoothness": (MATRIX, SMOOTH, "matrix-free"),
    "free precision": (MATRIX, SLOPES, "matrix-free"),
    "free fft": (BLUR, SMOOTH, "matrix-free"),
}


class Textbook:
    def __init__(self, model, frame, method):
        K = model.operator.todense() / STD
        self.K = np.sqrt(TIME) * K @ matrix_function(prior_covariance(model, K), np.sqrt)
        self.z, self.method = np.sqrt(TIME) * frame / STD, method
        self.left, self.s, self.right = np.linalg.svd(self.K)
        self.grid = np.geomspace(self.s[-1] ** 2, self.s[0] ** 2, 300)

    def factors(self, alpha):
        x = self.s**2 / alpha
        return x / (1 + x) if self.method == "tikhonov" else -np.expm1(-x)

    def solution(self, alpha):
        return (self.factors(alpha) / self.s * (self.z @ self.left)) @ self.right

    def residual(self, alpha):
        return np.sum((self.K @ self.solution(alpha) - self.z) ** 2)

    def value(self, rule, alpha):
        f = self.factors(alpha)
        if rule == "evidence":
            covariance = np.eye(N) + self.K @ self.K.T / alpha
            return (np.linalg.slogdet(covariance)[1] + self.z @ np.linalg.solve(covariance, self.z)) / 2
        if rule in ("gcv", "robust-gcv"):
            return N * self.residual(alpha) / (N - f.sum()) ** 2 * (1 if rule == "gcv" else 0.1 + 0.9 * np.mean(f**2))
        if rule == "upre":
            return (self.residual(alpha) + 2 * f.sum()) / N
        if rule == "discrepancy":
            return self.residual(alpha) / N
        if rule == "lepskii":
            smaller = alpha * np.exp(-0.5 * np.arange(1, 28))
            gaps = [np.linalg.norm(self.solution(a) - self.solution(alpha)) for a in smaller]
            return max(gaps / np.array([2 * np.linalg.norm(self.factors(a) / self.s) for a in smaller]))
        h = 1e-2
        near = alpha * np.exp([-h, 0, h])
        if rule == "quasi-optimality":
            return np.linalg.norm(self.solution(near[2]) - self.solution(near[0])) / (2 * h)
        points = np.log([[np.sqrt(self.residual(a)), np.linalg.norm(self.solution(a))] for a in near])
        slope, bend = (points[2] - points[0]) / (2 * h), np.diff(points, 2, axis=0)[0] / h**2
        return -np.linalg.det([slope, bend]) / np.linalg.norm(slope) ** 3

    def best(self, rule):
        def value(log_alpha):
            return self.value(rule, np.exp(log_alpha))

        grid = np.log(self.grid)
        if rule in ("discrepancy", "lepskii"):
            return np.exp(scipy.optimize.brentq(lambda x: value(x) - 1, grid[0], grid[-1], xtol=1e-6))
        best = np.argmin([value(x) for x in grid[::5]]) * 5
        return np.exp(scipy.optimize.minimize_scalar(value, bounds=grid[best] + np.array([-1, 1]), method="bounded").x)


@cache
def setup(name):
    A, prior, engine = SETUPS[name]
    model = Model(A, noise_std=STD, prior=prior, engine=engine)
    return model, model.operator.matvec(TRUTH) + STD / np.sqrt(TIME) * np.random.default_rng(1).normal(size=N)


CASES = [(name, rule, "tikhonov") for name in SETUPS if name != "free precision" for rule in RULES]
CASES += [("free precision", rule, "tikhonov") for rule in ("evidence", "discrepancy")]
CASES += [(name, rule, "showalter") for name in ("fft", "direct", "free white") for rule in RULES]


@pytest.mark.parametrize(("name", "rule", "method"), CASES)
def test_rule_meets_its_definition(name, rule, method):
    model, frame = setup(name)
    book, sampled = Textbook(model, frame, method), model.engine == "matrix-free"
    est = specarm.solve(model, frame, rule, TIME, method)
    assert est.diagnostics.rule == rule
    assert distance(est.mean, posterior(model, frame, est.alpha, TIME, STD, method)[0]) < 1e-5
    assert est.alpha / book.best(rule) == pytest.approx(1, abs=0.3 if sampled else 0.05)
    curve = est.curve()
    assert curve.rule == rule
    assert curve.best == pytest.approx(est.alpha, rel=0.3 if sampled else 1e-9)
    near = np.abs(np.log(curve.alpha / est.alpha)) < 1.5
    expected = np.array([book.value(rule, alpha) for alpha in curve.alpha[near]])
    if rule == "evidence":  # up to a constant
        expected += np.mean(curve.value[near] - expected)
        assert np.abs(curve.value[near] - expected).max() < (0.2 if sampled else 1e-6) * np.ptp(expected)
    else:
        if rule in ("gcv", "robust-gcv", "quasi-optimality"):  # up to their units
            expected *= curve.value[near].sum() / expected.sum()
        assert distance(curve.value[near], expected) < (0.1 if sampled else 0.01)


@pytest.mark.parametrize("name", ["dense", "fft", "direct", "free white", "free smoothness"])
def test_curve_of_another_rule_shows_that_rules_choice(name):
    model, frame = setup(name)
    est = specarm.solve(model, frame, Textbook(model, frame, "tikhonov").best("evidence"), TIME)
    for rule in ("evidence", "upre", "discrepancy"):
        curve = est.curve(rule)
        assert (np.diff(curve.alpha) > 0).all()
        assert curve.best == pytest.approx(Textbook(model, frame, "tikhonov").best(rule), rel=0.3)


@pytest.mark.parametrize("given", [True, False], ids=["noise given", "noise fitted"])
@pytest.mark.parametrize(
    ("name", "rule"),
    [(name, rule) for name in ("dense power", "fft") for rule in RULES]
    + [(name, "evidence") for name in ("direct", "free white", "free covariance", "free smoothness")],
)
def test_units_do_not_matter(name, given, rule):
    (A, prior, engine), frame = SETUPS[name], setup(name)[1]

    def solve(data_unit, operator_unit):
        std = 0.02 * data_unit if given else None
        est = specarm.solve(A * operator_unit, frame * data_unit, rule, prior=prior, engine=engine, noise_std=std)
        return np.append(est.mean, est.functional(X)[1]) * operator_unit / data_unit

    plain = solve(1, 1)
    for units in [(1e8, 1e-12), (1e-8, 1e12)]:
        scaled = solve(*units)
        assert distance(scaled[:-1], plain[:-1]) < (1e-3 if engine == "matrix-free" else 1e-6)
        assert scaled[-1] == pytest.approx(plain[-1], rel=1e-3 if engine == "matrix-free" else 1e-6)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    ("boundary", "engine"),
    [("periodic", "spectral"), ("zero", "spectral"), ("zero", "direct"), ("zero", "matrix-free"),
     ("unknown", "matrix-free")],
)  # fmt: skip
def test_units_do_not_matter_to_the_learned_prior(boundary, engine, count):
    frames = MATRIX @ TRUTH + STD * np.random.default_rng(0).normal(size=(count, N))

    def solve(data_unit, operator_unit):
        est = specarm.solve(Convolution(PSF * operator_unit, N, boundary), frames * data_unit, engine=engine)
        return est.mean * operator_unit / data_unit, est.functional(X)[1] * operator_unit / data_unit

    mean, std = solve(1, 1)
    for units in [(1e8, 1e-12), (1e-8, 1e12)]:
        scaled = solve(*units)
        assert distance(scaled[0], mean) < (1e-3 if engine == "matrix-free" else 1e-6)
        assert scaled[1] == pytest.approx(std, rel=1e-3 if engine == "matrix-free" else 1e-6)


def test_unknown_rule_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"robust-gcv.*got 'aic'"):
        specarm.solve(MATRIX, TRUTH, "aic")


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
def test_flat_gcv_says_so(engine):
    frame = 3 * np.random.default_rng(0).normal(size=30)
    with pytest.warns(ModelWarning, match="flat"):
        est = specarm.solve(np.eye(30), frame, "gcv", prior=WHITE, noise_std=1, engine=engine)
    np.testing.assert_allclose(est.curve().value, np.mean(frame**2))


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
@pytest.mark.parametrize("signal", [0, 1])
def test_discrepancy_without_a_root_is_flagged(engine, signal):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(200, 20)) @ rng.normal(size=(20, 40))
    model, flagged = Model(A, noise_std=1, prior=WHITE, engine=engine), 0
    for _ in range(16):
        frame = signal * A @ rng.normal(size=40) + rng.normal(size=200)
        least = np.sum((A @ np.linalg.lstsq(A, frame)[0] - frame) ** 2)
        if abs(least - 200) < 0.5:  # too close to call at the matrix-free engine's tolerance
            continue
        est = specarm.solve(model, frame, "discrepancy")
        residual, has_root = np.sum(est.residual**2), least < 200 < frame @ frame
        assert has_root != any("unsure" in text for text in est.diagnostics.warnings)
        assert residual == pytest.approx(200, rel=1e-3) if has_root else least <= residual <= frame @ frame
        flagged += not has_root
    assert flagged


def error_ratios(s, truth, std, rule, seeds):
    model = Model(specarm.Diagonal(s), noise_std=std, prior=WHITE)
    gains = s / (s**2 + np.geomspace(1e-24, 1, 200)[:, None])
    for frame in s * truth + std * np.random.default_rng(0).normal(size=(seeds, len(s))):
        best = np.linalg.norm(gains * frame - truth, axis=1).min()
        yield np.linalg.norm(specarm.solve(model, frame, rule).mean - truth) / best


@pytest.mark.parametrize("rule", ["auto", "robust-gcv"])
def test_tail_of_errors_on_a_severe_problem(rule):
    j = np.arange(1, 65)
    ratios = np.fromiter(error_ratios(np.exp(-0.4 * j), j**-1.5, 1e-3, rule, 400), float)
    assert np.mean(ratios > 10) <= 0.005
    assert ratios.max() < 20


def test_gcv_finds_the_lowest_of_several_minima():
    j, several = np.arange(1, 33), 0
    model, alphas = Model(specarm.Diagonal(j**-2.0), noise_std=1e-3, prior=WHITE), np.geomspace(1e-3, 1e8, 1000)
    for frame in j**-3.5 + 1e-3 * np.random.default_rng(0).normal(size=(100, 32)):
        est = specarm.solve(model, frame, "gcv")
        left = 1 / (1 + 1e6 * j**-4.0 / np.append(alphas, est.alpha)[:, None])
        values = left**2 @ frame**2 / left.sum(axis=1) ** 2
        assert values[-1] < 1.005 * values[:-1].min()
        assert bool(est.curve().flag) == (est.alpha <= est.curve().alpha[0] * 1.0001)
        several += np.count_nonzero(np.diff(np.sign(np.diff(values[:-1])))) > 1
    assert several > 10


def test_a_rule_that_goes_astray_is_checked_by_another():
    j, rng = np.arange(1, 201), np.random.default_rng(0)
    frame = np.exp(-0.05 * j) * rng.normal(size=200) + 1e-4 * rng.normal(size=200)
    A = specarm.Diagonal(np.exp(-0.05 * j))
    assert not specarm.solve(A, frame, prior=WHITE, noise_std=1e-4).diagnostics.warnings
    with pytest.warns(ModelWarning, match="disagree"):
        est = specarm.solve(A, frame, "quasi-optimality", prior=WHITE, noise_std=1e-4)
    assert est.diagnostics.rule_disagreement > 3
