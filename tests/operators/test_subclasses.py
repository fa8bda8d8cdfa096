"""A user's own Operator and Prior, by subclassing, against the same thing given as a matrix."""

import pickle

import numpy as np
import pytest
import scipy.fft
from numpy.testing import assert_allclose
from reference_solution import distance, laplacian

import specarm
from specarm import Model, priors, testing, theory

DIMS = (5, 4)
ENGINES = ["spectral", "direct", "matrix-free"]


class Cumulative(specarm.Operator):
    """It works in place, and on grids alone."""

    def __init__(self, gain=1.0):
        super().__init__(DIMS, dtype=type(gain))
        self.gain = gain

    def matvec(self, u):
        return self.gain * np.cumsum(u, axis=0, out=u)

    def rmatvec(self, y):
        return np.conj(self.gain) * np.cumsum(y[::-1], axis=0)[::-1]


class Cosines(specarm.Operator):
    def matvec(self, u):
        return scipy.fft.dctn(u, norm="ortho")

    def rmatvec(self, y):
        return scipy.fft.idctn(y, norm="ortho")


class Heat(specarm.Operator):
    def __init__(self, dims):
        super().__init__(dims)
        self.decay = np.exp(-3 * np.sum(np.indices(self.dims).T ** 2 / np.square(self.dims), axis=-1).T)

    def matvec(self, u):
        return scipy.fft.idctn(self.decay * scipy.fft.dctn(u))

    rmatvec = matvec

    def decompose(self):
        return Cosines(self.dims).H, self.decay.ravel(), Cosines(self.dims)


class InPylopsManner(specarm.Operator):
    def _matvec(self, x):
        return x[:12]  # a view

    def _rmatvec(self, y):
        return np.pad(y, (0, 8))


SUMS = np.kron(np.tri(5), np.eye(4))
DCT = np.kron(*(scipy.fft.dct(np.eye(n), axis=0, norm="ortho") for n in DIMS))
OPERATORS = {
    "products": (Cumulative, SUMS),
    "complex": (lambda: Cumulative(1 + 2j), (1 + 2j) * SUMS),
    "with an SVD": (lambda: Heat(DIMS), DCT.T * Heat(DIMS).decay.ravel() @ DCT),
    "private methods": (lambda: InPylopsManner(DIMS, (3, 4)), np.eye(12, 20)),
}


@pytest.fixture(params=OPERATORS)
def pair(request):
    make, matrix = OPERATORS[request.param]
    return make(), matrix


def test_an_operator_has_the_whole_algebra(pair):
    A, matrix = pair
    u = np.arange(20.0)
    assert_allclose(A @ u, matrix @ u)
    assert_allclose(A @ u.reshape(DIMS), (matrix @ u).reshape(A.dimsd))
    assert u[-1] == 19
    for B, expected in (
        (A, matrix),
        (-A / 2, -matrix / 2),
        (A.H @ A, matrix.conj().T @ matrix),
        (specarm.Kronecker(A, np.ones((1, 2))), np.kron(matrix, np.ones((1, 2)))),
        (pickle.loads(pickle.dumps(A)), matrix),
        (A.to_pylops(), matrix),
    ):
        assert_allclose(B.todense(), expected, atol=1e-12)
    assert (A.svd is not None) == isinstance(A, Heat) == ("svd" in testing.check_operator(A))


def test_an_operator_works_as_its_matrix_does(pair):
    A, matrix = pair
    same, rng = specarm.as_operator(matrix, A.dims, A.dimsd), np.random.default_rng(0)
    frames = same @ np.linspace(1, 2, 20).reshape(DIMS) + 0.05 * rng.normal(size=(4, *A.dimsd))
    ours, theirs = specarm.solve(A, frames), specarm.solve(same, frames)
    assert distance(ours.mean, theirs.mean) < 1e-6 and distance(ours.std(), theirs.std()) < 1e-5
    ours, theirs = (theory.effective_dimension(Model(B, 0.1, prior=priors.Power(1)), 3.0) for B in (A, same))
    assert ours == pytest.approx(theirs)
    assert type(A).__name__ in repr(Model(A))


def test_a_supplied_svd_serves_at_any_size():
    A, options = Heat((200, 200)), {"noise_std": 0.1, "prior": priors.Power(0)}
    est = specarm.solve(A, np.ones(A.dimsd), 1.0, **options)
    assert est.diagnostics.engine == "spectral"
    assert est.effective_dimension == pytest.approx(np.sum(A.decay**2 / (A.decay**2 + 0.01)))


class Exponential(priors.Prior):
    def __init__(self, length, mean=None):
        super().__init__(mean)
        self.length = length

    def covariance_matrix(self, A):
        i = np.arange(A.shape[1])
        return np.exp(-np.abs(i - i[:, None]) / self.length)


class Slopes(Exponential):
    covariance_matrix = None

    def precision_matrix(self, A):
        return laplacian(A.dims, False) + np.eye(A.shape[1]) / self.length


class Diffused(Exponential):
    covariance_matrix = None

    def variances(self, laplacian):
        return np.exp(-self.length * laplacian / 4)


def covariance_of(prior, A):
    if isinstance(prior, Diffused):
        return scipy.linalg.expm(-prior.length / 4 * laplacian(A.dims, getattr(A, "boundary", "") == "periodic"))
    return np.linalg.inv(prior.precision_matrix(A)) if isinstance(prior, Slopes) else prior.covariance_matrix(A)


PSF = np.outer([1, 2, 1], [1, 3, 1]) / 20


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", [Exponential, Slopes, Diffused])
@pytest.mark.parametrize("boundary", ["periodic", "reflect", "unknown", "complex"])
def test_a_prior_gives_the_textbook_posterior(boundary, kind, engine):
    A = specarm.Convolution(PSF, DIMS, "periodic" if boundary == "complex" else boundary)
    prior, rng = kind(2.0, mean=0.5), np.random.default_rng(0)
    y = rng.normal(size=DIMS) * (1 + 1j * rng.normal(size=DIMS) if boundary == "complex" else 1)
    est = specarm.solve(A, y, 3.0, noise_std=0.2, prior=prior, engine=engine)
    M, C = A.todense(), covariance_of(prior, A) / 3
    gain = C @ M.T @ np.linalg.inv(M @ C @ M.T + 0.04 * np.eye(20))
    mean, variance = 0.5 + gain @ (y.ravel() - 0.5), np.diag(C - gain @ M @ C)
    assert distance(est.mean, mean.reshape(A.dims)[A.window]) < 1e-5
    assert distance(est.std() ** 2, variance.reshape(A.dims)[A.window]) < 1e-5
    assert kind.__name__ in est.diagnostics.prior
    if engine == "spectral":
        risk = theory.risk(est.model, np.ones(A.dims), alpha=3.0, t=1.0)
        assert risk.trace == pytest.approx(variance.reshape(A.dims)[A.window].sum())


class Matern(priors.Prior):
    def __init__(self):
        pass  # no mean, so no call of the base class's

    def variances(self, laplacian):
        return laplacian**-2.0


@pytest.mark.parametrize("boundary", ["periodic", "reflect", "zero"])
def test_a_stationary_prior_keeps_the_fast_basis_and_gets_its_alpha(boundary):
    problem = specarm.problems.blur(48, 1.0, boundary)
    frame = problem.frames(1, 0.02, rng=0)
    ours, theirs = (
        specarm.solve(problem.operator, frame, noise_std=0.02, prior=prior)
        for prior in (Matern(), priors.Smoothness(2, np.inf))
    )
    assert ours.diagnostics.engine == theirs.diagnostics.engine
    assert ours.alpha == pytest.approx(theirs.alpha, rel=0.2)
    assert distance(ours.mean, theirs.mean) < 0.01
    assert distance(ours.std(), theirs.std()) < 0.1


@pytest.mark.parametrize("kind", [Exponential, Slopes, Diffused])
@pytest.mark.parametrize("make", [specarm.NonStationaryARM, lambda model: specarm.StationaryARM(model, 2.0)])
def test_checkpoints_know_ones_own_operator_and_prior(make, kind, tmp_path):
    def model(gain=1.0, length=2.0):
        return Model(Cumulative(gain), noise_std=0.3, prior=kind(length))

    frames, first, whole = np.random.default_rng(0).normal(size=(4, *DIMS)), make(model()), make(model())
    first.extend(frames[:2])
    first.save(file := tmp_path / "run.state")
    resumed = specarm.load(file, model())
    resumed.extend(frames[2:])
    whole.extend(frames)
    assert distance(resumed.estimate(2.0).mean, whole.estimate(2.0).mean) < 1e-10
    for other, part in ((model(gain=1.01), "operator"), (model(length=2.01), "prior")):
        with pytest.raises(ValueError, match=f"its {part} differs"):
            specarm.load(file, other)


def operator_with(**methods):
    return type("Mine", (specarm.Operator,), {"__module__": __name__, **methods})(DIMS)


def prior_with(**methods):
    return Model(np.eye(4), prior=type("Mine", (priors.Prior,), methods)())


def same(self, x):
    return x


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Model(operator_with()), TypeError, "Mine has no matvec"),
        (lambda: Model(operator_with(matvec=same)), TypeError, "Mine has no rmatvec"),
        (lambda: operator_with(matvec=same).H, TypeError, "Mine has no rmatvec"),
        (lambda: Model(operator_with(__init__=lambda *_: None, matvec=same)), TypeError, r"super\(\).__init__\(dims"),
        (lambda: Model(operator_with(matvec=same, rmatvec=lambda _, y: 2 * y)), ValueError, "not the adjoint"),
        (lambda: Model(operator_with(matvec=lambda _, u: u.T, rmatvec=same)), ValueError, r"Mine.matvec.*\(4, 5\)"),
        (lambda: Model(operator_with(matvec=lambda *_: None, rmatvec=same)), ValueError, "got None"),
        (lambda: Model(operator_with(matvec=same, rmatvec=same, svd=same)), TypeError, r"decompose\(\)"),
        (
            lambda: Model(operator_with(matvec=same, rmatvec=same, decompose=lambda _: np.linalg.svd(SUMS))),
            ValueError,
            "not the operator's SVD",
        ),
        (lambda: Cosines(2.5), ValueError, "dims must be a shape"),
        (lambda: specarm.Operator(2, 3) @ np.ones(2), TypeError, "subclass it"),
        (lambda: type("Mine", (priors.Smoothness,), {"variances": same}), TypeError, "subclass Prior itself"),
        (lambda: prior_with(), TypeError, r"covariance_matrix\(A\).*Mine has none"),
        (lambda: prior_with(variances=same, precision_matrix=same), TypeError, "variances and precision_matrix"),
        (lambda: prior_with(covariance_matrix=lambda *_: None), TypeError, "got None"),
        (lambda: prior_with(covariance_matrix=lambda *_: np.eye(3)), ValueError, r"shape \(3, 3\)"),
        (lambda: prior_with(precision_matrix=lambda *_: np.tri(4)), ValueError, "not symmetric"),
        (lambda: prior_with(variances=lambda _, x: 1 - x), ValueError, "Mine.variances.*negative"),
        (lambda: prior_with(variances=lambda _, x: 0 * x), ValueError, "positive and finite"),
    ],
)
def test_what_is_missing_or_wrong_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
