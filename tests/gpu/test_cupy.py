"""CuPy frames give the host's answers, as CuPy arrays."""

import importlib
import warnings
from types import SimpleNamespace

import numpy as np
import pylops
import pytest
import scipy.ndimage
import scipy.sparse
import stand_in_cupy
from reference_solution import distance
from table import OPERATORS, PRIORS, correlated, noise_options

import specarm
from specarm import Convolution, Model, NonStationaryARM, StationaryARM, priors, problems
from specarm._operators import Grid, thin_svd
from specarm._solvers.gaps import Gaps

FOREIGN = ("scipy", "pylops", "real to complex")
ENGINES = {"spectral": 1e-8, "matrix-free": 1e-5}


def fetched(cupy, array):
    assert isinstance(array, cupy.ndarray)
    return array.get()


def on_device_only(cupy, matrix):
    """An operator of another library that holds CuPy arrays."""
    stored = cupy.asarray(matrix)
    return SimpleNamespace(shape=matrix.shape, matvec=lambda x: stored @ x, rmatvec=lambda y: stored.conj().T @ y)


def compare(cupy, model, frames, tolerance, std_tolerance=None, **options):
    ours, theirs = specarm.solve(model, cupy.asarray(frames), **options), specarm.solve(model, frames, **options)
    assert distance(fetched(cupy, ours.mean), theirs.mean) < tolerance
    assert ours.alpha == pytest.approx(theirs.alpha, rel=100 * tolerance)
    if options.get("method") != "showalter":
        assert distance(fetched(cupy, ours.std()), theirs.std()) < (std_tolerance or 100 * tolerance)
    weights = np.random.default_rng(2).random(theirs.mean.shape)
    assert ours.functional(cupy.asarray(weights)) == pytest.approx(theirs.functional(weights), rel=100 * tolerance)
    assert ours.diagnostics.engine == theirs.diagnostics.engine
    assert ours.diagnostics.noise == theirs.diagnostics.noise
    assert ours.diagnostics.reduced_chi2 == pytest.approx(theirs.diagnostics.reduced_chi2, rel=1e3 * tolerance)
    assert fetched(cupy, ours.sample(1, rng=0)).shape == (1, *theirs.mean.shape)
    return ours, theirs


def random_frames(A, is_complex=False):
    frames = np.random.default_rng(1).normal(size=(2, 3, *A.dimsd))
    return frames[0] + 1j * frames[1] if is_complex else frames[0]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("name", [name for name in OPERATORS if name not in FOREIGN])
def test_operator_prior_engine(cupy, name, prior, engine):
    A = specarm.as_operator(OPERATORS[name])
    model = Model(A, noise_std=0.4, prior=PRIORS[prior](A), engine=engine)
    compare(cupy, model, random_frames(A), ENGINES[engine], alpha=0.7, dt=[0.5, 2, 1])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("prior", ["power", "smooth"])
@pytest.mark.parametrize("name", ["tall", "diagonal", "periodic", "unknown 2-d"])
@pytest.mark.parametrize("extra", ["per entry", "mask", "baseline", "covariance", "complex frames"])
def test_noise_mask_and_baseline(cupy, extra, name, prior, engine):
    A = specarm.as_operator(OPERATORS[name])
    options = {key: cupy.asarray(value) for key, value in noise_options(A, extra).items()}
    model = Model(A, prior=PRIORS[prior](A), engine=engine, **options)
    frames = random_frames(A, extra == "complex frames")
    compare(cupy, model, frames, ENGINES[engine], alpha=0.7, method="showalter")


@pytest.mark.parametrize("prior", ["white", "smooth"])
@pytest.mark.parametrize("name", FOREIGN[1:])
def test_pylops_on_a_device(device, name, prior):
    A = specarm.as_operator(OPERATORS[name])
    compare(device, Model(A, 0.4, prior=PRIORS[prior](A), engine="matrix-free"), random_frames(A), 1e-5, alpha=0.7)


def test_pylops_operator_of_cupy_arrays(device):
    A = specarm.as_operator(pylops.signalprocessing.Convolve1D(40, device.asarray([0.2, 0.5, 0.3]), offset=1))
    compare(device, Model(A, 0.4, prior=priors.Power(0), engine="matrix-free"), random_frames(A), 1e-5, alpha=0.7)


class MovesItsArrays:
    """As PyLops' `Diagonal` does, it keeps its array on the device from the first CuPy vector on."""

    def __init__(self, cupy, matrix):
        self.cupy, self.matrix, self.shape = cupy, matrix, matrix.shape

    def _for(self, x):
        self.matrix = self.cupy.asarray(self.matrix) if isinstance(x, self.cupy.ndarray) else self.matrix
        return self.matrix

    def matvec(self, x):
        return self._for(x) @ x

    def rmatvec(self, y):
        return (self._for(y).conj().T @ y).real


def test_an_operator_that_moves_to_the_device_still_serves_the_host(cupy):
    matrix = np.fft.rfft(np.diag(np.linspace(0.2, 1, 12)), axis=0, norm="ortho")
    A = specarm.as_operator(MovesItsArrays(cupy, matrix))
    compare(cupy, Model(A, 0.4, prior=priors.Power(0), engine="matrix-free"), random_frames(A), 1e-5, alpha=0.7)


def test_a_sparse_array_of_cupy_is_a_matrix(cupy):
    sparse, matrix = importlib.import_module("cupyx.scipy.sparse"), np.eye(5, 7, 1) + 2 * np.eye(5, 7)
    if not hasattr(sparse, "csr_array"):
        pytest.skip("this CuPy has only sparse matrices")
    assert (specarm.as_operator(sparse.csr_array(scipy.sparse.csr_array(matrix))).todense() == matrix).all()


def test_a_failed_factorisation_raises(cupy):
    A, observed = Convolution(np.ones((1, 1)), (12, 12), "periodic")._in(cupy), np.ones((12, 12), bool)
    observed[4:8, 4:8] = False
    gaps = Gaps(Grid(A, False), cupy.asarray(observed.ravel()))
    with pytest.raises(np.linalg.LinAlgError):
        gaps.preconditioner(-cupy.ones(gaps.basis.modes))


def test_the_host_takes_over_an_svd_that_fails(stand_in, monkeypatch):
    def failing(matrix, **options):
        if stand_in_cupy.raises():
            raise np.linalg.LinAlgError
        return matrix, matrix[0], matrix

    monkeypatch.setattr(np.linalg, "svd", failing)
    u, s, vh = thin_svd(stand_in.asarray(matrix := correlated(6)))
    assert distance(fetched(stand_in, (u * s) @ vh), matrix) < 1e-14


def blurred(boundary, count, side=40, noise="white"):
    rng = np.random.default_rng(0)
    A = Convolution(np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256, (side, side), boundary)
    clean = A @ (1 + 5 * scipy.ndimage.gaussian_filter(rng.normal(size=A.dims), 2, mode="wrap")) ** 2
    draws = 0.05 * rng.normal(size=(count, side, side))
    if noise == "coloured":
        draws = scipy.ndimage.gaussian_filter(draws, (0, 0.6, 0.6), mode="wrap")
    return A, clean + draws * (np.sqrt(clean + 0.1) if noise == "photons" else 1)


@pytest.mark.parametrize(
    ("boundary", "count", "noise", "dtype"),
    [("periodic", 1, "white", "f4"), ("periodic", 1, "coloured", "f8"), ("periodic", 12, "coloured", "f4"),
     ("reflect", 12, "photons", "f8"), ("unknown", 1, "white", "f4"), ("unknown", 12, "coloured", "f8"),
     ("zero", 1, "white", "f8")],
)  # fmt: skip
def test_defaults_on_images(cupy, boundary, count, noise, dtype):
    A, frames = blurred(boundary, count, noise=noise)
    ours, theirs = compare(cupy, Model(A), frames.astype(dtype), 1e-4, std_tolerance=0.02)
    assert distance(fetched(cupy, ours.residual), theirs.residual) < 1e-2
    assert ours.effective_dimension == pytest.approx(theirs.effective_dimension, rel=1e-2)


@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
def test_broadly_smoothed_noise(cupy, boundary):
    problem = problems.blur(64, 3, boundary)
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 1.5, mode="wrap")
    ours, _ = compare(cupy, Model(problem.operator), (problem.data + 0.2 * noise)[None], 1e-3, std_tolerance=0.05)
    assert ours.noise_std == pytest.approx(0.2 * noise.std(), rel=0.3)


@pytest.mark.parametrize("prior", [None, priors.Power(0)])
@pytest.mark.parametrize("engine", ENGINES)
def test_everything_that_an_estimate_offers(cupy, engine, prior):
    problem = problems.phillips(24)
    frames = np.array(list(problem.stream(6, 0.05, rng=0)))
    model = Model(on_device_only(cupy, problem.operator.todense()), prior=prior, engine=engine)
    ours, theirs = compare(cupy, model, frames, 1e-4)
    assert distance(fetched(cupy, specarm.nonnegative(ours)), specarm.nonnegative(theirs)) < 1e-2
    assert distance(fetched(cupy, ours.interval()[1]), theirs.interval()[1]) < 1e-3
    assert ours.forecast(60) == pytest.approx(theirs.forecast(60), rel=1e-2)
    assert ours.curve("gcv").best == pytest.approx(theirs.curve("gcv").best, rel=0.1)
    assert repr(ours).startswith("Estimate(shape=(24,), frames=6")


@pytest.mark.parametrize("step", ["exact", "3dvar", "euler", "averaged", "second order"])
@pytest.mark.parametrize(("boundary", "engine"), [("periodic", "spectral"), ("zero", "matrix-free")])
def test_stationary_filter_moves_in_mid_stream(cupy, boundary, engine, step, tmp_path):
    A, frames = blurred(boundary, 6, side=8)
    model = Model(A, noise_std=0.5, prior=priors.Power(0), engine=engine)
    others = {"averaged": (StationaryARM, {"average": True}), "second order": (specarm.SecondOrderARM, {"damping": 1})}
    kind, options = others.get(step, (StationaryARM, {"step": step}))
    ours, theirs = (kind(model, [5.0, 50.0], **options) for _ in range(2))
    theirs.extend(frames)
    ours.extend(frames[:2])
    ours.update(cupy.asarray(frames[2]))
    ours.save(tmp_path / "state")
    ours = specarm.load(tmp_path / "state", model)
    ours.extend(cupy.asarray(frame) for frame in frames[3:])
    with warnings.catch_warnings(action="ignore", category=specarm.ModelWarning):
        ours, theirs = ours.estimate(), theirs.estimate()
    assert distance(fetched(cupy, ours.mean), theirs.mean) < 1e-5
    assert ours.functional(np.ones((8, 8))) == pytest.approx(theirs.functional(np.ones((8, 8))), rel=1e-4)


def test_merging_and_a_bad_frame(cupy):
    A, frames = blurred("periodic", 6)
    frames, model = (1000 * frames.clip(0)).astype(np.uint16), Model(A)
    here, there = NonStationaryARM(model), NonStationaryARM(model)
    here.extend(frames[:3])
    there.extend([cupy.asarray(frame) for frame in frames[3:]])
    with pytest.raises(ValueError, match="frame 4 holds nan"):
        there.extend(cupy.asarray([frames[0], frames[0] * np.nan]))
    assert distance(fetched(cupy, here.merge(there).estimate().mean), specarm.solve(model, frames).mean) < 1e-6


@pytest.mark.parametrize("factorised", [4096, 0])
def test_a_hole_in_the_frame(cupy, monkeypatch, factorised):
    monkeypatch.setattr("specarm._policy.FACTORED_HOLES", factorised)
    A, frames = blurred("unknown", 2)
    compare(cupy, Model(A, mask=np.pad(np.ones((8, 8), bool), 16)), frames, 1e-4, std_tolerance=0.02)


def test_products_follow_their_argument(cupy):
    A, frames = blurred("reflect", 1)
    assert distance(fetched(cupy, A @ cupy.asarray(frames[0])), A @ frames[0]) < 1e-12
    assert distance(fetched(cupy, A.H @ cupy.asarray(frames[0])), A.H @ frames[0]) < 1e-12


def test_refusals(cupy):
    frames = cupy.ones((2, 10))
    with pytest.raises(TypeError, match="does not take CuPy arrays"):
        specarm.solve(OPERATORS["scipy"], frames, 1.0, noise_std=1, prior=priors.Power(0))
    with pytest.raises(ValueError, match="reference on the host"):
        specarm.solve(correlated(10), frames, noise_std=1, engine="direct")


@pytest.mark.parametrize(("boundary", "count"), [("periodic", 1), ("unknown", 3), ("zero", 3)])
def test_no_long_vector_comes_to_the_host(stand_in, boundary, count):
    A, frames = blurred(boundary, count, side=368)
    frames = stand_in.asarray(frames)
    stand_in_cupy.downloads.clear()
    est = specarm.solve(A, frames)
    assert est.diagnostics.reduced_chi2 == pytest.approx(1, abs=0.1)
    assert float(np.abs(est.sample(1, rng=0) - est.mean).max()) > 0
    assert max(stand_in_cupy.downloads) < 368**2 / 5


@pytest.mark.parametrize("boundary", ["reflect", "unknown"])
def test_photon_counts(cupy, boundary):
    rate = 2 + 300 * np.exp(-(np.hypot(*np.mgrid[-20:20, -20:20]) ** 2) / 30)
    A = specarm.Convolution(np.outer([1, 2, 1], [1, 2, 1]) / 16, rate.shape, boundary)
    counts = np.random.default_rng(0).poisson(rate, (6, *rate.shape)).astype(float)
    ours, _ = compare(cupy, Model(A), counts, 1e-4, 0.1)
    assert "grows with the signal" in ours.diagnostics.noise


@pytest.mark.parametrize("stationary", [False, True])
def test_a_refused_frame_leaves_the_filter_on_the_host(cupy, stationary):
    model = Model(np.eye(3), 1.0, prior=specarm.priors.Power(0))
    arm = specarm.StationaryARM(model, 1.0) if stationary else specarm.NonStationaryARM(model)
    arm.update(np.ones(3))
    for take in (arm.update, arm.extend):
        with pytest.raises(ValueError, match="holds nan"):
            take(cupy.asarray([1.0, np.nan, 1.0]))
    assert arm.model is model
    assert type(arm.estimate(1.0).mean) is np.ndarray


@pytest.mark.parametrize("engine", ENGINES)
def test_a_wandering_unknown_moves_to_the_device_midway(cupy, engine):
    A = OPERATORS["periodic"]
    model, frames = Model(A, 1.0, prior=PRIORS["smooth"](A), engine=engine), np.tile(random_frames(A), (20, 1, 1))
    ours, theirs = (NonStationaryARM(model, process_noise=0.1) for _ in range(2))
    theirs.extend(frames)
    ours.extend(frames[:2])
    ours.extend(cupy.asarray(frames[2:]))
    got, want = ours.estimate(), theirs.estimate()
    assert distance(fetched(cupy, got.mean), want.mean) < 1e-5
    assert got.functional(cupy.ones(A.dims)) == pytest.approx(want.functional(np.ones(A.dims)), rel=1e-4)


def test_flawed_frames_are_corrected_as_on_the_host(cupy):
    rng, blur = np.random.default_rng(0), problems.blur(48)
    frames = np.array([np.roll(frame, k % 3, 0) for k, frame in enumerate(blur.frames(70, 0.01, rng=0))])
    frames += 3 * (rng.random(frames.shape) < 1e-4) + 5 * (rng.random((48, 48)) < 2e-3)
    for stack in (frames, frames[:1]):
        got, want = (specarm.solve(blur.operator, each) for each in (cupy.asarray(stack), stack))
        assert got.corrections.applied == want.corrections.applied != ()
        assert distance(fetched(cupy, got.mean), want.mean) < 1e-4


class OwnPrior(priors.Prior):
    def variances(self, laplacian):
        return 1 / (0.3 + laplacian)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["truncated_svd", "landweber", specarm.filters.Filter(np.tanh)], ids=str)
def test_ones_own_filter_and_prior(cupy, method, engine):
    A = Convolution([0.2, 0.5, 0.3], 6, "periodic")
    model = Model(A, noise_std=0.4, prior=OwnPrior(), engine=engine)
    compare(cupy, model, random_frames(A), ENGINES[engine], alpha=0.7, method=method)


@pytest.mark.parametrize("side", [12, 48])
def test_points_above_zero(cupy, side):
    sky, rng = np.full((side, side), 0.1), np.random.default_rng(0)
    sky[tuple(rng.integers(0, side, (2, side // 3)))] = 10
    A = specarm.Convolution(np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256, sky.shape, "reflect")
    frames = A @ sky + 0.02 * rng.normal(size=(3, *sky.shape))
    ours, _ = compare(cupy, Model(A, nonnegative=True), frames, 1e-3, 0.1)
    assert "Adaptive" in ours.diagnostics.prior and distance(fetched(cupy, ours.mean), sky) < 0.2
