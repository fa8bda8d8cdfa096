"""Single precision is taken where the noise allows it, and moves no answer by 1% of its error bar."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse.linalg
from reference_solution import distance
from skimage import data

from specarm import Convolution, priors, solve
from specarm._backend import Space
from specarm._backend.toeplitz import toeplitz_inverses
from specarm._krylov import Settings, conjugate_gradients
from specarm._operators import Cosine, Fourier, Grid, circulant_times

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")

LINE = np.exp(-(np.arange(-5, 6) ** 2) / 4.5) / np.exp(-(np.arange(-5, 6) ** 2) / 4.5).sum()
PSFS = {"round": np.outer(LINE, LINE), "slanted": np.eye(7) / 7, "complex": np.outer(LINE, LINE * np.exp(5j * LINE))}
IN_DOUBLE = {"prior": priors.Smoothness(), "rtol": 1e-8}


def blurred(boundary, std, psf="round", scene="photograph"):
    rng, A = np.random.default_rng(0), Convolution(PSFS[psf], (190, 200), boundary)
    u = data.camera()[100:, 150:][tuple(map(slice, A.dims))] / 255
    if scene == "stars":
        u = u + 10 ** rng.uniform(0, 4, A.dims) * (rng.random(A.dims) < 5e-4)
    return A, A @ u + std * rng.normal(size=A.dimsd)


def volume(side=(30, 36, 40)):
    rng = np.random.default_rng(0)
    A = Convolution(LINE[2:-2, None, None] * LINE[2:-2, None] * LINE[2:-2], side)
    return A, A @ scipy.ndimage.gaussian_filter(rng.normal(size=A.dims), 1.5) + 0.002 * rng.normal(size=side)


@pytest.fixture
def single_share(monkeypatch):
    """Gives the share of the entries transformed since the last call that were in single precision."""
    counts = [0, 0]

    def counted(function):
        def call(x, *args, **options):
            counts[np.finfo(x.dtype).bits == 32] += x.size
            return function(x, *args, **options)

        return call

    for name in ("rfft", "irfft", "fft", "ifft", "rfftn", "fftn", "ifftn", "dctn", "idctn"):
        monkeypatch.setattr(scipy.fft, name, counted(getattr(scipy.fft, name)))

    def share():
        found, counts[:] = counts[1] / sum(counts), (0, 0)
        return found

    return share


def assert_same_answer(est, exact):
    assert est.mean.dtype == exact.mean.dtype
    assert np.finfo(est.mean.dtype).bits == np.finfo(est.std().dtype).bits == 64
    assert np.abs((est.mean - exact.mean) / exact.std()).max() < 0.01
    assert distance(est.std(), exact.std()) < 0.01
    corner = np.zeros(est.mean.shape)
    corner[(slice(12),) * corner.ndim] = 1
    value, bar = exact.functional(corner)
    assert abs(est.functional(corner)[0] - value) < 0.01 * bar


@pytest.mark.parametrize(
    ("boundary", "psf", "std"),
    [("periodic", "round", 1e-2), ("periodic", "slanted", 1e-3), ("periodic", "complex", 1e-2),
     ("unknown", "round", 1e-2), ("unknown", "round", 3e-4), ("unknown", "slanted", 3e-3), ("unknown", "complex", 1e-2),
     ("reflect", "round", 1e-2), ("zero", "round", 1e-2)],
)  # fmt: skip
def test_an_image_moves_by_under_a_hundredth_of_its_bar(single_share, boundary, psf, std):
    A, y = blurred(boundary, std, psf)
    single_share()
    est = solve(A, y, prior=priors.Smoothness())
    assert single_share() > 0.3
    exact = solve(A, y, **IN_DOUBLE)
    assert single_share() == 0
    assert_same_answer(est, exact)


@pytest.mark.parametrize("case", ["volume", "mask", "stars", "line"])
def test_so_do_others(single_share, case):
    A, y = volume() if case == "volume" else blurred("unknown", 1e-2, scene=case)
    if case == "line":
        A, y = Convolution(LINE, y.size), y.ravel() + 0.01 * np.random.default_rng(1).normal(size=y.size)
    mask = np.random.default_rng(1).random(y.shape) < 0.2 if case == "mask" else None
    single_share()
    est = solve(A, y, prior=priors.Smoothness(), mask=mask)
    assert single_share() > 0.2
    assert_same_answer(est, solve(A, y, mask=mask, **IN_DOUBLE))


@pytest.mark.parametrize(("std", "scene"), [(1e-7, "photograph"), (1e-3, "stars")])
def test_little_noise_or_a_bright_star_keeps_double_precision(std, scene):
    A, y = blurred("periodic", std, scene=scene)
    assert (solve(A, y, prior=priors.Smoothness()).mean == solve(A, y, **IN_DOUBLE).mean).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("unit", "gain"), [(1e-60, 1), (1e60, 1), (1e-10, 1), (1e11, 1), (1, 1e-40), (1e10, 1e-10)])
@pytest.mark.parametrize("boundary", ["periodic", "unknown", "zero"])
def test_units_do_not_matter(boundary, unit, gain):
    A, y = blurred(boundary, 1e-2)
    usual, est = (solve(a * A, b * y, prior=priors.Smoothness()) for a, b in ((1, 1), (gain, unit)))
    assert np.abs((est.mean * gain / unit - usual.mean) / usual.std()).max() < 0.01
    assert distance(est.std() * gain / unit, usual.std()) < 0.01


@pytest.mark.parametrize("case", ["image", "level", "volume"])
def test_a_given_alpha_still_meets_rtol(single_share, case):
    """The reference solves with the frame's covariance under the prior, by SciPy alone."""
    A, y = volume() if case == "volume" else blurred("unknown", 1e-2)
    y, period, shape = y + 1e3 * (case == "level"), Grid(A, False).basis.dims, A.dimsd
    single_share()
    est = solve(A, y, 30.0, noise_std=0.02, prior=priors.Smoothness(1, 5))
    assert single_share() > 0.3
    laplacian = sum(np.ix_(*(4 * np.sin(np.pi * np.arange(n) / n) ** 2 for n in period)))
    prior, transfer = 1 / (30 * 0.02**2 * (1 / 25 + laplacian)), np.fft.fftn(A.psf, period, range(y.ndim))

    def filtered(x, by):
        return np.fft.ifftn(by * np.fft.fftn(x.reshape(shape), period, range(y.ndim))).real

    def on_frame(by):
        return scipy.sparse.linalg.LinearOperator((y.size,) * 2, lambda x: filtered(x, by)[tuple(map(slice, shape))])

    spectrum = 1 + prior * np.abs(transfer) ** 2
    x, failed = scipy.sparse.linalg.cg(on_frame(spectrum), y.ravel(), rtol=1e-11, M=on_frame(1 / spectrum))
    want = np.roll(filtered(x, prior * transfer.conj()), A.center, range(y.ndim))[tuple(map(slice, shape))]
    assert not failed
    assert distance(est.mean, want) < 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_building_blocks_keep_single_precision(dtype):
    x, real = np.random.default_rng(0).normal(size=(6, 5, 8)).astype(dtype), dtype == np.float32
    for basis in (Fourier(x.shape, real), Cosine(x.shape)):
        back = basis.inverse(basis.forward(x.ravel()))
        assert back.dtype == dtype
        assert distance(back, x.ravel()) < 1e-6
    assert circulant_times(x, np.ones(Fourier((8, 8, 8), real).spectrum), (8, 8, 8), x.shape, real).dtype == dtype
    A = Convolution(np.ones((2, 2, 2)), (5, 4, 7))
    grid, y = Grid(A, not real), A._matvec(x.ravel())
    assert y.dtype == grid.crop(grid.embed(y, grid.frame), grid.frame).dtype == dtype
    assert distance(y, scipy.signal.convolve(x, A.psf, "valid").ravel()) < 1e-6
    values = np.linspace(1, 9, x.size, dtype=np.float32)
    solution = conjugate_gradients(values.__mul__, x.ravel(), None, Space(x.size), Settings(), 1e-5)
    assert solution.dtype == dtype
    assert distance(solution, x.ravel() / values) < 1e-5


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(("count", "is_even"), [(1, True), (70, True), (70, False)])
def test_toeplitz_inverses_in_either_precision(count, is_even, dtype):
    rng = np.random.default_rng(0)
    lags = np.fft.ifft(rng.random((32, count)) + 0.1, axis=0)[:9]
    lags, x = lags.real if is_even else lags, rng.normal(size=(2, 9, 2 * count)).view(complex)
    x = (x.real if dtype == np.float64 else x).astype(dtype)
    solved = toeplitz_inverses(lags).apply(x.copy())
    assert np.finfo(solved.dtype) == np.finfo(dtype)
    assert distance(solved[..., -1] @ scipy.linalg.toeplitz(lags[:, -1]).T, x[..., -1]) < 100 * np.finfo(dtype).eps
