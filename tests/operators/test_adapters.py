"""Other libraries' operators, the well-behaved and the awkward."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pylops
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from pylops.signalprocessing import DCT, FFT, FFT2D, Convolve2D
from scipy.sparse.linalg import LinearOperator

from specarm import set_threads
from specarm._operators import Convolution, Dense, as_operator
from specarm._operators.bases import Cosine, Fourier

rng = np.random.default_rng(0)
M, N = rng.normal(size=(5, 3)), rng.normal(size=(2, 4))
C = rng.normal(size=(5, 6)).view(complex)
GAINS = rng.normal(size=8)
SINGLE, DOUBLE = np.finfo(np.float32).eps, np.finfo(float).eps
pytestmark = pytest.mark.filterwarnings("ignore:nfft=")


def duck(forward, adjoint, shape=(5, 3), **more):
    return SimpleNamespace(shape=shape, matvec=forward, rmatvec=adjoint, **more)


def columns(op, dtype=float):
    return np.array([op.matvec(unit) for unit in np.eye(op.shape[1], dtype=dtype)]).T


RECOGNISED = {
    "diagonal on a grid": lambda: pylops.Diagonal(GAINS.reshape(2, 4)),
    "diagonal along an axis": lambda: pylops.Diagonal(GAINS[:3], dims=(3, 2), axis=0),
    "complex diagonal labelled real": lambda: pylops.Diagonal(C[0]),
    "identity": lambda: pylops.Identity(4),
    "tall identity": lambda: pylops.Identity(6, 4),
    "dct": lambda: DCT((3, 4)),
    "dct of one axis": lambda: DCT((3, 4), axes=0),
    "fft": lambda: FFT(8),
    "fft none": lambda: FFT(8, norm="none"),
    "fft 1/n": lambda: FFT(8, norm="1/n"),
    "fft padded": lambda: FFT(5, nfft=8, norm="none"),
    "fft cropped": lambda: FFT(8, nfft=5),
    "fft shifted": lambda: FFT2D((3, 4), fftshift_after=True),
    "restriction": lambda: pylops.Restriction((4, 3), [3, 1], axis=0),
    "repeated restriction": lambda: pylops.Restriction(6, [4, 1, 4, 4]),
    "matrix": lambda: pylops.MatrixMult(M),
    "matrix with otherdims": lambda: pylops.MatrixMult(M, otherdims=(2,)),
    "kronecker": lambda: pylops.Kronecker(pylops.MatrixMult(M), pylops.MatrixMult(N)),
    "complex kronecker labelled real": lambda: pylops.Kronecker(FFT(4), pylops.Identity(2), dtype="complex128"),
    "scaled adjoint": lambda: (-0.3 * pylops.MatrixMult(M)).H,
    "transposed": lambda: pylops.Restriction(6, [4, 1]).T,
    "diagonals": lambda: pylops.Diagonal(GAINS) @ pylops.Diagonal(GAINS[::-1]),
    "undersampled fft": lambda: pylops.Restriction(8, [0, 1, 5], dtype=complex) @ FFT(8),
    "filter": lambda: FFT(8).H @ pylops.Diagonal(GAINS, dtype=complex) @ FFT(8),
    "matrix between unitaries": lambda: pylops.Roll(5) @ pylops.MatrixMult(M) @ DCT(3),
    "our own, scaled": lambda: 3 * Convolution([1, 2, 5], 6, "periodic").to_pylops(),
}


@pytest.mark.parametrize("name", RECOGNISED)
def test_svd_is_read_off(name):
    op = RECOGNISED[name]()
    A = as_operator(op)
    matrix = columns(op, A.dtype)
    assert (A.dims, A.dimsd) == (tuple(op.dims), tuple(op.dimsd))
    assert_allclose(A.todense(), matrix, atol=1e-12)
    A.svd.probe(A)
    s = np.linalg.svd(matrix, compute_uv=False)
    assert_allclose(np.pad(A.svd.s, (0, len(s) - len(A.svd.s))), s, atol=1e-12)


def test_filters_keep_their_fast_basis():
    for transform, kind in ((FFT2D((2, 4)), Fourier), (DCT((2, 4)), Cosine)):
        svd = as_operator(transform.H @ pylops.Diagonal(GAINS.reshape(2, 4), dtype=transform.dtype) @ transform).svd
        assert svd.left is svd.right and isinstance(svd.right, kind)


def test_matrices_are_unwrapped():
    assert isinstance(as_operator(2 * pylops.MatrixMult(M).H), Dense)
    assert_array_equal(as_operator(pylops.MatrixMult(scipy.sparse.csr_matrix(M))).matrix.toarray(), M)


class MatrixMult(pylops.MatrixMult):
    def _matvec(self, x):
        return 2 * super()._matvec(x)

    def _rmatvec(self, x):
        return 2 * super()._rmatvec(x)


@pytest.mark.parametrize(
    "op",
    [
        MatrixMult(M),
        pylops.Diagonal(GAINS) @ DCT(8) @ pylops.Diagonal(GAINS),
        pylops.MatrixMult(C, dtype=complex).T,
        pylops.Diagonal(GAINS) + pylops.FirstDerivative(8),
        Convolve2D((4, 5), N),
    ],
)
def test_what_cannot_be_read_off_is_matrix_free(op):
    A = as_operator(op)
    assert A.svd is None and A.dims == op.dims
    assert_allclose(A.todense(), columns(op), atol=1e-12)


def test_dtype_is_found_by_applying():
    assert as_operator(pylops.Diagonal(C[0])).dtype == complex
    assert as_operator(LinearOperator((3, 3), lambda x: 2 * x, lambda x: 2 * x)).dtype == float
    assert as_operator(duck(C.dot, C.conj().T.dot, dtype=float)).dtype == complex
    assert as_operator(duck(M.dot, M.T.dot, dtype=complex)).dtype == float


def test_output_that_takes_the_type_of_its_input():
    def like(matrix):
        return lambda x: matrix @ x if np.iscomplexobj(x) else (matrix @ x).real

    A = as_operator(duck(like(C), like(C.conj().T), dtype=complex))
    assert_allclose(A.todense(), C)


def test_imaginary_rounding_in_a_real_adjoint_is_dropped():
    A = as_operator(duck(M.dot, lambda y: np.fft.ifft(np.fft.fft(M.T @ y)) + 1e-17j))
    assert (A.H @ np.ones(5)).dtype == float
    assert_allclose(A.H.todense(), M.T)


def test_input_is_promoted():
    A = as_operator(pylops.FirstDerivative(4, kind="forward"))
    assert_array_equal(A @ np.array([3, 2, 1, 0], np.uint8), [-1, -1, -1, 0])
    assert_array_equal(A @ (1j * np.arange(4)), [1j, 1j, 1j, 0])


@pytest.mark.parametrize(
    "build",
    [
        lambda: FFT(8, real=True, dtype=float),
        lambda: FFT(8, dtype=float),
        lambda: pylops.Kronecker(FFT(4, real=True, dtype=float), pylops.Identity(2), dtype=complex),
    ],
)
def test_real_to_complex(build):
    op = build()
    for A, matrix in ((as_operator(op), columns(op)), ((2 - 1j) * as_operator(op), (2 - 1j) * columns(op))):
        assert A.real_domain and A.dtype == complex and A.svd is None
        assert_allclose(A.todense(), matrix, atol=1e-12)
        y = np.random.default_rng(1).normal(size=2 * A.shape[0]).view(complex)
        assert (A.H @ y).dtype == float
        assert_allclose(A.H @ y, (matrix.conj().T @ y).real, atol=1e-12)
        assert_allclose((A.H @ A).todense(), (matrix.conj().T @ matrix).real, atol=1e-12)
        assert (A @ Dense(np.eye(8))).real_domain and not A.to_pylops().clinear
        with pytest.raises(ValueError, match="real arrays only"):
            A @ np.full(8, 1j)
    for adjoint in (op.H, A.H):
        with pytest.raises(ValueError, match=r"real and imaginary parts|not linear"):
            as_operator(adjoint)


def test_outputs_never_alias_and_inputs_are_safe():
    buffers = {3: np.empty(3), 5: np.empty(5)}

    def careless(matrix):
        def apply(x):
            result = np.dot(matrix, x, out=buffers[len(matrix)])
            x[:] = np.nan
            return result

        return apply

    x = np.ones(3)
    A = as_operator(duck(careless(M), careless(M.T)))
    first = A @ x
    assert_allclose(A.todense(), M)
    assert_allclose(first, M.sum(axis=1))
    as_operator(duck(lambda u: u, lambda u: u, (3, 3)))._matvec(x)[:] = 0
    assert_array_equal(x, 1)


@pytest.mark.parametrize("scale", [1e-24, 1.0, 1e24])
@pytest.mark.parametrize("returned", [np.float32, np.float64])
def test_single_precision_is_noticed_whatever_is_returned(scale, returned):
    def single(matrix):
        return lambda x: ((scale * matrix).astype(np.float32) @ x.astype(np.float32)).astype(returned)

    A = as_operator(duck(single(M), single(M.T)))
    assert (A.precision, (A @ np.ones(3)).dtype) == (SINGLE, float)
    assert_array_equal((A * 1e-30) @ np.ones(3), 1e-30 * (A @ np.ones(3)))
    assert as_operator(duck(M.dot, M.T.dot, dtype=np.float32)).precision == DOUBLE


@pytest.mark.parametrize("label", ["float32", "float64"])
@pytest.mark.parametrize("n", [50, 128])
def test_single_precision_kernel_passes_the_adjoint_test(label, n):
    kernel = np.random.default_rng(n).random((5, 5), np.float32)
    assert as_operator(Convolve2D((n, n), kernel, method="fft", dtype=label)).precision == SINGLE


@pytest.mark.parametrize("scale", [1e-150, 1e-12, 1.0, 1e12, 1e150])
@pytest.mark.parametrize("ratio", [2, 1.01, 1.00001, -1])
def test_scaled_adjoint_is_reported_with_its_ratio(scale, ratio):
    op = duck((scale * M).dot, (ratio * scale * M.T).dot)
    with pytest.raises(ValueError, match=rf"ratio .* is {ratio},.*check_adjoint=False"):
        as_operator(op)
    assert_allclose(as_operator(op, check_adjoint=False).rmatvec(np.ones(5)), ratio * scale * M.sum(axis=0))


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (duck(C.dot, C.T.dot), ValueError, "not the adjoint"),
        (duck(M.dot, M[::-1].T.dot), ValueError, "not the adjoint"),
        (duck(C.dot, lambda y: np.zeros(3)), ValueError, "not the adjoint"),
        (duck(lambda x: M @ x + 1, M.T.dot), ValueError, "not linear"),
        (duck(lambda x: x, M.T.dot), ValueError, "must return 5 numbers"),
        (duck(lambda x: np.full(5, np.nan), M.T.dot), ValueError, "NaN"),
        (duck(M.dot, None), TypeError, "no adjoint"),
        (LinearOperator((5, 3), M.dot), TypeError, "no adjoint"),
        (pylops.FunctionOperator(M.dot, 5, 3), TypeError, "no adjoint"),
        (pylops.Restriction(8, [0, 1, 5]) @ FFT(8), (TypeError, ValueError), "complex128"),
    ],
)
def test_broken_operators_are_named(op, error, message):
    with pytest.raises(error, match=message):
        as_operator(op)


def test_zero_operator_is_an_ordinary_case():
    assert_array_equal(as_operator(pylops.Zero(3, 4)).todense(), np.zeros((3, 4)))


def test_probing_is_cheap_and_repeatable():
    seen = []

    def recorded(matrix):
        return lambda x: seen.append(x) or matrix @ x

    for _ in range(2):
        as_operator(duck(recorded(M), recorded(M.T)))
    assert len(seen) == 6
    assert_array_equal(np.concatenate(seen[:3]), np.concatenate(seen[3:]))


def test_pylops_is_not_imported_for_other_operators():
    script = (
        "import sys, scipy.sparse.linalg as sla, numpy as np; from specarm._operators import as_operator;"
        "as_operator(np.eye(2)); as_operator(sla.aslinearoperator(np.eye(2))); sys.exit('pylops' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("shape", [(900,), (3, 900)])
def test_a_large_sparse_product_is_the_same_on_any_number_of_threads(shape):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((1000, 900), density=0.6, rng=rng, format="csr")
    x = rng.normal(size=shape)
    try:
        set_threads(3)
        assert (as_operator(matrix) @ x.T == matrix @ x.T).all()
    finally:
        set_threads(None)
