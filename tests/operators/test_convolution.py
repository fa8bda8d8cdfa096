import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from specarm._operators import Convolution
from specarm._operators.bases import Cosine, Fourier

PADDING = {"periodic": "wrap", "reflect": "symmetric", "zero": "constant"}
BOUNDARIES = ["unknown", *PADDING]


@st.composite
def blurs(draw):
    """Frames and PSFs of any proportions, the PSF up to several times longer than the frame."""
    ndim = draw(st.integers(1, 3))
    dims = tuple(draw(st.integers(1, 7)) for _ in range(ndim))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    psf = rng.normal(size=[draw(st.integers(1, 12 // ndim)) for _ in range(ndim)])
    if draw(st.booleans()):
        psf = psf + 1j * rng.normal(size=psf.shape)
    if draw(st.booleans()):
        return np.pad(psf, [(k - 1, 0) for k in psf.shape], mode="reflect"), dims, tuple(k - 1 for k in psf.shape)
    return psf, dims, tuple(draw(st.integers(0, k - 1)) for k in psf.shape)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@settings(max_examples=100)
@given(blur=blurs(), is_complex=st.booleans())
def test_equals_direct_convolution_and_has_the_adjoint(boundary, blur, is_complex):
    psf, dims, center = blur
    A = Convolution(psf, dims, boundary, center)
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=A.dims), rng.normal(size=dims)
    if is_complex:
        u, y = u + 1j * rng.normal(size=A.dims), y + 1j * rng.normal(size=dims)
    margins = [(k - 1 - c, c) for k, c in zip(psf.shape, center, strict=True)]
    scene = u if boundary == "unknown" else np.pad(u, margins, PADDING[boundary])
    assert_allclose(A @ u, scipy.signal.convolve(scene, psf, "valid", "direct"), atol=1e-11)
    assert_allclose(np.vdot(A.rmatvec(y), u), np.vdot(y, A @ u), atol=1e-10)
    if A.svd:
        A.svd.probe(A)
        assert_allclose(A.as_complex().svd.apply(u.ravel()), A @ u.ravel(), atol=1e-11)


@pytest.mark.parametrize("psf", [np.eye(3) / 3, np.ones((2, 2)) / 4, np.array([[1.0, 2, 5]])])
def test_uneven_psf_has_no_dct(psf):
    u = np.random.default_rng(0).normal(size=(6, 7))
    A = Convolution(psf, u.shape, "reflect")
    assert A.svd is None
    assert_allclose(A @ u, scipy.ndimage.convolve(u, psf, mode="reflect"), atol=1e-12)
    assert_allclose(A.H.todense(), A.todense().T, atol=1e-12)


def test_evenness_is_about_the_center_and_forgives_rounding():
    assert Convolution([0, 1, 2, 1], 8, "reflect").svd
    assert Convolution([1, 2, 1], 8, "reflect", center=0).svd is None
    assert Convolution(np.exp(-(np.linspace(-3.3, 3.3, 31) ** 2)), 40, "reflect").svd
    assert Convolution([1, 2, 1 + 1e-9], 8, "reflect").svd is None


def test_both_sides_share_one_fast_basis():
    for boundary, kind in (("periodic", Fourier), ("reflect", Cosine)):
        svd = Convolution([1, 2, 1], 8, boundary).svd
        assert svd.left is svd.right and isinstance(svd.right, kind)


def test_reflect_repeats_the_edge():
    assert_allclose(Convolution([0, 0, 0, 0, 1], 3, "reflect") @ [1, 2, 3], [2, 1, 1])
    assert_allclose(Convolution([1, 0, 0, 0, 0], 3, "reflect") @ [1, 2, 3], [3, 3, 2])


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_even_length_psf_has_one_center(boundary):
    A = Convolution([1, 2, 3, 4], 9, boundary)
    impulse = np.zeros(A.dims)
    impulse[A.window][4] = 1
    assert_allclose(A @ impulse, [0, 0, 1, 2, 3, 4, 0, 0, 0], atol=1e-14)


def test_psf_longer_than_the_frame_wraps():
    assert_allclose(Convolution(np.ones(7) / 7, 4, "periodic") @ np.full(4, 100), 100)


def test_singular_values_count_conjugate_pairs():
    s = Convolution([0.25, 0.5, 0.25], 8, "periodic").svd.s
    assert np.sum(s**2 / (s**2 + 0.01)) == pytest.approx(6.250097, abs=1e-6)


def test_unknown_boundary_grids():
    A = Convolution(np.ones((3, 4)), (10, 20), center=(0, 2))
    assert (A.dims, A.dimsd, A.window) == ((12, 23), (10, 20), (slice(2, 12), slice(1, 21)))
    for frame in (np.ones((10, 20)), np.ones(200)):
        with pytest.raises(ValueError, match=r"size of a frame.*pad\(u, \[\(2, 0\), \(1, 2\)\]"):
            A @ frame


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan], 4), "PSF must be finite"),
        (([1, 2], (4, 4)), "same number of axes"),
        ((np.ones((1,) * 4), (2,) * 4), "one to three"),
        (([1, 2], -4), "above 0"),
        (([1, 2], 4, "wrap"), "'periodic'"),
        (([1, 2], 4, "zero", 2), "center"),
        (([1, 2], 4, "zero", 0.5), "center"),
        (([1, 2], 4, "zero", (0, 0)), "center"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Convolution(*arguments)
