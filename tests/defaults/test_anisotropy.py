"""A length for each axis, a scale for each quantity, and a real unknown behind complex data."""

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.sparse
from reference_solution import distance, matrix_function, second_difference

import specarm
from specarm import Convolution, Model, NonStationaryARM, as_operator, solve
from specarm.priors import Power, Smoothness

ENGINES = ["spectral", "direct", "matrix-free"]
DIMS = (9, 6)


def along(axis, periodic):
    line = second_difference(DIMS[axis], periodic)
    return np.kron(np.eye(DIMS[0]), line) if axis else np.kron(line, np.eye(DIMS[1]))


def check(A, prior, precision, engine):
    y, matrix = np.random.default_rng(0).normal(size=A.dimsd), A.todense()
    covariance = np.linalg.inv(matrix.T @ matrix / 0.01 + 2 * precision)
    est = solve(A, y, 2.0, noise_std=0.1, prior=prior, engine=engine)
    assert distance(est.mean, covariance @ matrix.T @ y.ravel() / 0.01) < 1e-5
    assert distance(est.std(), np.sqrt(covariance.diagonal())) < 1e-5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("boundary", ["periodic", "reflect", "zero"])
@pytest.mark.parametrize("lengths", [(4, 1), (0, 3)])
def test_a_length_for_each_axis(lengths, boundary, engine):
    laplacian = sum(length**2 * along(axis, boundary == "periodic") for axis, length in enumerate(lengths))
    precision = matrix_function(laplacian, lambda v: ((1 + v) / max(lengths) ** 2) ** 1.5)
    check(Convolution(np.outer([1, 2, 1], [1, 3, 1]) / 20, DIMS, boundary), Smoothness(1.5, lengths), precision, engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_scales_and_further_orders(engine):
    scales, A = np.geomspace(1, 0.01, 6), as_operator(np.random.default_rng(1).normal(size=(40, 54)), DIMS)
    precision = matrix_function(along(0, False), lambda v: (v + 1 / 9) ** 2 * (v + 1e-3) ** 0.5)
    prior = Smoothness(2, (3, 0), scales=scales, axis_orders=(0.5, 0))
    check(A, prior, precision / np.tile(scales, 9) ** 2, engine)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"length": (0, 0)}, "order=0"),
        ({"length": (3, None)}, "all None"),
        ({"length": (1, 2, 3)}, "3 entries"),
        ({"length": (3, 1), "scales": np.ones(6)}, "length is 0"),
        ({"length": (3, 0), "scales": np.ones(5)}, "broadcast"),
        ({"length": (None, 0), "scales": np.ones(6)}, "need the order and the length"),
    ],
)
def test_bad_lengths_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        Model(as_operator(np.eye(54), DIMS), prior=Smoothness(1, **options))


def test_a_checkpoint_knows_the_lengths(tmp_path):
    A = as_operator(np.eye(54), DIMS)
    NonStationaryARM(Model(A, prior=Smoothness(1, (3, 1)))).save(tmp_path / "state")
    with pytest.raises(ValueError, match="prior differs"):
        specarm.load(tmp_path / "state", Model(A, prior=Smoothness(1, (1, 3))))


def sampled(truth, seed):
    rng = np.random.default_rng(seed)
    rows = scipy.sparse.eye_array(truth.size, format="csr")[rng.random(truth.size) < 0.3]
    return as_operator(rows, truth.shape), rows @ truth.ravel() + 0.02 * truth.std() * rng.normal(size=rows.shape[0])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("widths", [(6, 0.7), (0.7, 6)])
def test_layers_are_learned(widths, seed):
    truth = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(70, 60)), widths)
    A, y = sampled(truth, seed)
    est = solve(A, y, prior=Smoothness())
    even = min(distance(solve(A, y, prior=Smoothness(None, length)).mean, truth) for length in (1, 3, 10))
    assert distance(est.mean, truth) < 0.5 * even
    again = solve(A, y, est.alpha, prior=est.prior, noise_std=est.noise_std)
    assert distance(again.mean, est.mean) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_an_even_field_keeps_one_length(seed):
    laplacian = np.add.outer(*(4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2 for n in (70, 60)))
    truth = scipy.fft.idctn(np.random.default_rng(seed).normal(size=(70, 60)) / (laplacian + 0.02), norm="ortho")
    assert np.ndim(solve(*sampled(truth, seed)).prior.length) == 0


@pytest.mark.parametrize("length", [None, (None, 0)])
def test_unlike_quantities_get_their_own_scales(length):
    rng, sizes = np.random.default_rng(0), np.array([1, 0.3, 0.03])
    truth = scipy.ndimage.gaussian_filter(rng.normal(size=(1200, 3)), (4, 0)) * sizes
    A, y = sampled(truth, 0)
    est = solve(A, y, prior=Smoothness(None, length))
    assert est.prior.scales == pytest.approx(sizes, rel=0.5)
    assert distance(est.mean[:, 2], truth[:, 2]) < 0.6


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("phase", [0, 1], ids=["real operator", "complex operator"])
def test_a_real_unknown_behind_complex_data(phase, engine):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(20, 30)) + (1j * rng.normal(size=(20, 30)) if phase else 0)
    y = A @ rng.normal(size=30) + 0.1 * rng.normal(size=(20, 2)).view(complex)[:, 0]
    est = solve(A, y, 3.0, noise_std=0.1, prior=Power(0), real=True, engine=engine)
    stacked = np.vstack([A.real, A.imag]) / 0.1
    inverse = np.linalg.inv(stacked.T @ stacked + 3 * np.eye(30))
    assert est.mean.dtype == float
    assert distance(est.mean, inverse @ stacked.T @ np.r_[y.real, y.imag] / 0.1) < 1e-5
    assert distance(est.std(), np.sqrt(inverse.diagonal() / 2)) < 1e-5


def test_a_real_scene_under_a_real_blur_ignores_the_imaginary_noise():
    blur, rng = specarm.problems.blur(48), np.random.default_rng(0)
    frames = blur.frames(4, 0.02, rng=0)
    est = solve(blur.operator, frames + 0.02j * rng.normal(size=frames.shape), real=True)
    assert blur.error(est.mean) < 1.1 * blur.error(solve(blur.operator, frames).mean)


def test_a_quantity_that_hardly_shows_keeps_its_error_bars():
    rng = np.random.default_rng(0)
    truth = scipy.ndimage.gaussian_filter(rng.normal(size=(1200, 3)), (4, 0)) * [1, 1, 1e-3]
    est = solve(*sampled(truth, 0))
    assert np.mean(np.abs(est.mean - truth)[:, 2] < 1.96 * est.std()[:, 2]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_richer_shape_that_predicts_worse_is_dropped(seed):
    truth = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(16, 16, 16)), 2)
    A, y = sampled(truth, seed)
    est, even = (solve(A, y, noise_std=0.02 * truth.std(), prior=Smoothness(None, length)) for length in (None, 20))
    assert distance(est.mean, truth) < 1.3 * distance(even.mean, truth)


@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
@pytest.mark.parametrize("axis", [0, 1])
def test_layers_are_learned_under_a_blur(axis, boundary):
    rng, A = np.random.default_rng(0), Convolution(np.outer(*[np.hanning(9)] * 2) / 16, (128, 128), boundary)
    laplacians = np.ix_(*(4 * np.sin(np.pi * np.fft.fftfreq(n)) ** 2 for n in A.dims))
    spectrum = 1 / (0.003 + laplacians[axis] + 0.03 * laplacians[1 - axis])
    truth = np.fft.ifft2(np.fft.fft2(rng.normal(size=A.dims)) * spectrum).real
    y = A @ truth + 0.05 * truth.std() * rng.normal(size=A.dimsd)
    est = solve(A, y)
    assert est.prior.length[axis] > 3 * est.prior.length[1 - axis]
    even = min(distance(solve(A, y, prior=Smoothness(None, k)).mean, truth[A.window]) for k in (3, 10, 30))
    assert distance(est.mean, truth[A.window]) < even


@pytest.mark.parametrize("seed", range(3))
def test_the_noise_of_one_undersampled_frame(seed):
    ct = specarm.problems.ct(64, 20)
    sigma = 0.01 * np.std(ct.operator @ ct.truth)
    est = solve(ct.operator, ct.frames(1, sigma, rng=seed))
    assert 1 / 3 < est.noise_std / sigma < 3
    assert not est.diagnostics.warnings
    assert np.mean(np.abs(est.mean - ct.truth) < 1.96 * est.std()) > 0.9
