"""Every operator against a dense matrix that was built without it."""

import pickle

import numpy as np
import pylops
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import aslinearoperator

from specarm._operators import Convolution, Dense, Diagonal, Kronecker, SecondAntiderivative, as_operator, from_svd

rng = np.random.default_rng(0)
TALL, WIDE = rng.normal(size=(7, 4)), rng.normal(size=(3, 5))
COMPLEX = rng.normal(size=(4, 6)) + 1j * rng.normal(size=(4, 6))
LOW_RANK = rng.normal(size=(6, 2)) @ rng.normal(size=(2, 5))
GAINS = np.array([[2.0, -1.0, 0.0], [0.5, 3.0, 1.0]])
PHASES = np.exp(1j * np.arange(6))
RING = scipy.linalg.circulant([2.0, 5, 0, 0, 0, 1])
MIRROR = scipy.ndimage.convolve1d(np.eye(5), [1.0, 3, 1], axis=0, mode="reflect")
BAND = scipy.linalg.convolution_matrix([1.0, 2, 5], 4, "same")
VALID = scipy.linalg.convolution_matrix([1.0, 2, 5], 6, "valid")
GRID = (np.arange(9) + 0.5) / 9
GREEN = np.minimum(np.outer(GRID, 1 - GRID), np.outer(1 - GRID, GRID)) / 9
DCT = scipy.fft.dct(np.eye(6), axis=0, norm="ortho")
DFT = scipy.linalg.dft(6, scale="sqrtn")


def ring():
    return Convolution([1, 2, 5], 6, "periodic")


def mirror():
    return Convolution([1, 3, 1], 5, "reflect")


def fft():
    return pylops.signalprocessing.FFT(6)


# name: (operator, its matrix, whether it has an SVD)
CASES = {
    "tall": (lambda: Dense(TALL), TALL, True),
    "wide list": (lambda: as_operator(WIDE.tolist()), WIDE, True),
    "complex": (lambda: Dense(COMPLEX), COMPLEX, True),
    "low rank": (lambda: Dense(LOW_RANK), LOW_RANK, True),
    "sparse": (lambda: as_operator(scipy.sparse.coo_matrix(TALL)), TALL, False),
    "complex sparse": (lambda: as_operator(scipy.sparse.csc_array(COMPLEX)), COMPLEX, False),
    "diagonal": (lambda: Diagonal(GAINS), np.diag(GAINS.ravel()), True),
    "phases": (lambda: Diagonal(PHASES), np.diag(PHASES), True),
    "antiderivative": (lambda: SecondAntiderivative(9), GREEN, True),
    "periodic": (ring, RING, True),
    "reflect": (mirror, MIRROR, True),
    "zero": (lambda: Convolution([1, 2, 5], 4, "zero"), BAND, False),
    "unknown": (lambda: Convolution([1, 2, 5], 4), VALID, False),
    "kronecker": (lambda: Kronecker(TALL, WIDE), np.kron(TALL, WIDE), True),
    "three factors": (lambda: Kronecker(WIDE, mirror(), ring()), np.kron(np.kron(WIDE, MIRROR), RING), True),
    "complex kronecker": (lambda: Kronecker(ring(), COMPLEX), np.kron(RING, COMPLEX), True),
    "kronecker of foreign": (lambda: Kronecker(aslinearoperator(TALL), WIDE), np.kron(TALL, WIDE), True),
    "full factors": (lambda: from_svd(*np.linalg.svd(COMPLEX)), COMPLEX, True),
    "operator factors": (lambda: from_svd(fft().H, PHASES, fft()), DFT.conj().T * PHASES @ DFT, True),
    "foreign factors": (lambda: from_svd(np.eye(6), RING[0], aslinearoperator(DCT)), RING[0][:, None] * DCT, True),
    "attached": (lambda: as_operator(aslinearoperator(TALL), svd=np.linalg.svd(TALL)), TALL, True),
    "attached to dense": (lambda: as_operator(WIDE, svd=np.linalg.svd(WIDE)), WIDE, True),
    "scipy": (lambda: as_operator(aslinearoperator(WIDE)), WIDE, False),
    "complex scipy": (lambda: as_operator(aslinearoperator(COMPLEX)), COMPLEX, False),
    "other grids": (lambda: as_operator(ring(), (2, 3), (3, 2)), RING, True),
    "two blurs": (lambda: ring() @ ring().H, RING @ RING.T, True),
    "blur then phases": (lambda: Diagonal(PHASES) @ ring(), PHASES[:, None] * RING, True),
    "transform then matrix": (lambda: Dense(COMPLEX) @ fft(), COMPLEX @ DFT, True),
    "blur then transform": (lambda: as_operator(pylops.signalprocessing.DCT(6)) @ ring(), DCT @ RING, True),
    "gains then blur": (lambda: ring() @ Diagonal(GAINS), RING * GAINS.ravel(), False),
}
FORMS = {
    "plain": lambda A: A,
    "adjoint": lambda A: A.conj().T if isinstance(A, np.ndarray) else A.H,
    "scaled": lambda A: -(np.float64(3) * A) / 7,
    "complex scale": lambda A: A * (2 - 1j),
}


@pytest.fixture(params=[(case, form) for case in CASES for form in FORMS], ids=", ".join)
def case(request):
    build, matrix, has_svd = CASES[request.param[0]]
    form = FORMS[request.param[1]]
    return form(build()), form(matrix), has_svd


def vectors(size):
    real, imaginary = np.random.default_rng(1).normal(size=(2, size))
    return real, real + 1j * imaginary


def test_products_equal_the_matrix_and_are_fresh(case):
    A, matrix, _ = case
    assert (A.shape, A.dtype) == (matrix.shape, matrix.dtype)
    assert_allclose(A.todense(), matrix, atol=1e-12)
    for apply, dense in ((A._matvec, matrix), (A._rmatvec, matrix.conj().T)):
        for x in vectors(dense.shape[1]):
            x.flags.writeable = False
            first, second = apply(x), apply(x)
            assert_allclose(first, dense @ x, atol=1e-11)
            assert first.dtype == (dense @ x).dtype
            assert first.flags.writeable and first.flags.c_contiguous
            assert not np.shares_memory(first, x) and not np.shares_memory(first, second)


def test_svd_is_one(case):
    A, matrix, has_svd = case
    assert (A.svd is not None) == has_svd
    if not has_svd:
        return
    A.svd.probe(A)
    s = np.linalg.svd(matrix, compute_uv=False)
    assert_allclose(np.pad(A.svd.s, (0, len(s) - len(A.svd.s))), s, atol=1e-11)
    x = vectors(A.shape[1])[1]
    assert_allclose(A.as_complex().svd.apply(x), matrix @ x, atol=1e-11)
    right = A.svd.right
    if (diagonal := right.diagonal(np.abs(A.svd.values) ** 2)) is not None:
        assert_allclose(diagonal, np.sum(np.abs(matrix) ** 2, axis=0), atol=1e-10)


def test_pylops_view_composes_and_comes_back(case):
    A, matrix, _ = case
    view = A.to_pylops()
    assert (view.dims, view.dimsd) == (A.dims, A.dimsd)
    assert as_operator(view) is A
    stacked = pylops.VStack([view.H @ view, 2 * pylops.Identity(A.shape[1], dtype=A.dtype)])
    expected = np.vstack([matrix.conj().T @ matrix, 2 * np.eye(A.shape[1])])
    x = vectors(A.shape[1])[A.dtype.kind == "c"]
    assert_allclose(stacked.matvec(x), expected @ x, atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_operators_survive_pickling_after_use(name):
    A = CASES[name][0]()
    assert (A.svd is not None) == CASES[name][2]
    assert_allclose(pickle.loads(pickle.dumps(A)).todense(), CASES[name][1], atol=1e-12)


def test_grids_in_and_out():
    A = Kronecker(TALL, WIDE)
    u = np.arange(20, dtype=np.uint8).reshape(4, 5)
    assert (A.dims, A.dimsd) == ((4, 5), (7, 3))
    assert_allclose(A @ u, TALL @ u @ WIDE.T)
    assert_array_equal(A.matvec(u.ravel()), (A @ np.asfortranarray(u).astype(">f4")).ravel())
    assert A.rmatvec(np.ones((7, 3))).shape == (4, 5)
    assert_allclose(A @ np.eye(20, 2), np.kron(TALL, WIDE)[:, :2])
    assert_allclose(A.T.todense(), np.kron(TALL, WIDE).T)


def test_classes_survive_algebra_and_a_dense_svd_is_not_repeated(monkeypatch):
    assert isinstance(ring() / 2, Convolution)
    A = Dense(TALL)
    s = A.svd.s
    monkeypatch.delattr(scipy.linalg, "svd")
    B = (-2 * A).H
    assert isinstance(B, Dense) and B.explicit
    assert_allclose(B.svd.s, 2 * s)


def test_margin_survives_algebra():
    A = Convolution([1, 2, 5], 4)
    for B in (1j * A, Diagonal(np.arange(4)) @ A, as_operator(pylops.Restriction(4, [0, 2]) @ A.to_pylops())):
        assert B.window == (slice(1, 5),)
    assert Kronecker(A, WIDE).window == (slice(1, 5), slice(0, 5))


def test_matrices_are_private_copies():
    for matrix in (TALL.copy(), scipy.sparse.csr_array(TALL)):
        A = as_operator(matrix)
        matrix[0, 0] = 99
        A.todense()[:] = 0
        assert_array_equal(A.todense(), TALL)


def test_svd_is_retried_with_the_other_driver(monkeypatch):
    svd = scipy.linalg.svd

    def fragile(matrix, lapack_driver="gesdd", **options):
        if lapack_driver == "gesdd":
            raise np.linalg.LinAlgError
        return svd(matrix, lapack_driver=lapack_driver, **options)

    monkeypatch.setattr(scipy.linalg, "svd", fragile)
    assert_allclose(Dense(TALL).svd.s, np.linalg.svd(TALL, compute_uv=False))


def test_single_precision_factors_are_accepted_as_such():
    A = from_svd(*np.linalg.svd(TALL.astype(np.float32), full_matrices=False))
    assert A.precision == np.finfo(np.float32).eps
    assert_allclose(A.todense(), TALL, atol=1e-5)


U, S, VH = np.linalg.svd(LOW_RANK, full_matrices=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dense([[1, 0, 0], [0, np.inf, 0], [0, 0, 1]]), ValueError, r"finite.*inf at index \(1, 1\)"),
        (lambda: as_operator(scipy.sparse.eye_array(3) * np.nan), ValueError, "finite"),
        (lambda: Dense(np.ma.masked_equal([[1, 99]], 99)), ValueError, "masked"),
        (lambda: as_operator([1, 2, 1]), ValueError, "Convolution"),
        (lambda: as_operator([[1, 2], [3]]), ValueError, "rectangular"),
        (lambda: as_operator(np.empty((0, 3))), ValueError, "empty"),
        (lambda: as_operator([["a"]]), TypeError, "numbers"),
        (lambda: as_operator(np.sin), TypeError, "matvec and rmatvec"),
        (lambda: as_operator(TALL, dims=(2, 3)), ValueError, "6 entries, but the operator has 4 columns"),
        (lambda: as_operator(TALL, dimsd=7.0), ValueError, "whole numbers"),
        (lambda: as_operator(Convolution([1, 2, 5], 4), dims=(2, 3)), ValueError, "margin"),
        (lambda: Dense(TALL).matvec(np.ones((4, 1))), ValueError, r"shape \(4,\); got \(4, 1\)"),
        (lambda: Dense(TALL).rmatvec(np.full(7, np.nan)), ValueError, "finite"),
        (lambda: Dense(TALL) * np.ones(4), TypeError, "use @"),
        (lambda: Dense(TALL) * np.inf, ValueError, "finite"),
        (lambda: Dense(TALL) @ Dense(TALL), ValueError, "cannot be multiplied"),
        (lambda: Dense(COMPLEX).T, TypeError, r"\.H"),
        (lambda: Convolution(np.ones((3, 3)), (4096, 4096)).todense(), ValueError, "more than"),
        (lambda: Kronecker(TALL), ValueError, "two or more"),
        (lambda: SecondAntiderivative(0), ValueError, "above 0"),
        (lambda: from_svd(2 * U, S / 2, VH), ValueError, "columns of U are not orthonormal"),
        (lambda: from_svd(U, S, np.ones((5, 5))), ValueError, "rows of Vh are not orthonormal"),
        (lambda: from_svd(U[:, :2], S, VH), ValueError, "U must have shape"),
        (lambda: as_operator(LOW_RANK, svd=(U, S, VH.T)), ValueError, "Vh, not V"),
        (lambda: as_operator(1e-20 * LOW_RANK, svd=(U, 1.001e-20 * S, VH)), ValueError, "off by 0.001"),
        (lambda: as_operator(TALL, svd=(U, S, VH)), ValueError, "multiply to shape"),
        (lambda: as_operator(LOW_RANK, svd=(1j * U, S, -1j * VH)), ValueError, "complex factors"),
        (lambda: as_operator(LOW_RANK, svd=S), TypeError, "three factors"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
