"""Operators given by stored numbers: dense, sparse and diagonal matrices, and the factors of an SVD."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from specarm._backend import Array, on_gpu
from specarm._backend.threads import free_threads, spread
from specarm._operators.arrays import adjoint_times, as_grid, as_numbers, by_parts, times
from specarm._operators.base import Operator
from specarm._operators.bases import Fourier, Identity, Sine, Transform
from specarm._operators.svd import SVD, low_rank_svd


class Dense(Operator):
    """A dense matrix. Its SVD is computed when first asked for, in O(m n min(m, n)) time.

    Parameters
    ----------
    matrix : array_like of shape (m, n)
        Finite real or complex entries. A read-only copy in double precision is kept as `matrix`.
    """

    explicit = True
    _batched = True

    def __init__(self, matrix: Any) -> None:
        self.matrix = as_numbers(matrix, "the matrix", private=True)
        if self.matrix.ndim != 2:
            raise ValueError(
                f"a matrix has two axes; got shape {self.matrix.shape}. "
                "For a blur kernel use Convolution(psf, dims), and for one gain an entry Diagonal(values)"
            )
        super().__init__(self.matrix.shape[1:], self.matrix.shape[:1], self.matrix.dtype)

    def _matvec(self, x: Array) -> Array:
        return times(self.matrix, x)

    def _rmatvec(self, y: Array) -> Array:
        return adjoint_times(self.matrix, y)

    @cached_property
    def svd(self) -> SVD:
        return SVD.of_matrix(self.matrix)

    @cached_property
    def _low_rank_svd(self) -> SVD | None:
        factors = None if "svd" in vars(self) else low_rank_svd(self.matrix)
        return factors and SVD._of_factors(*factors)

    def _dense(self) -> Array:
        return self.matrix.copy()

    def _derived(self, matrix: Array, dims: Any, dimsd: Any, svd: Callable[[SVD], SVD]) -> Operator:
        other = Dense(matrix)._on_grids(dims, dimsd)
        other.explicit, other.precision = self.explicit, self.precision
        if "svd" in vars(self):
            other.svd = svd(self.svd)
        return other._in(self.domain.xp)

    def _scaled(self, factor: complex) -> Operator:
        return self._derived(factor * self.matrix, self.dims, self.dimsd, lambda svd: svd.scaled(factor))

    @property
    def H(self) -> Operator:
        return self._derived(self.matrix.conj().T, self.dimsd, self.dims, SVD.adjoint)


def _sparse_times(matrix: Any, x: Array) -> Array:
    """Apply a matrix in compressed rows along the last axis of `x`, with a run of its rows for each thread."""
    if on_gpu(x) or matrix.nnz < 1 << 19 or (threads := free_threads()) == 1:
        return (matrix @ x.T).T
    columns, starts = np.ascontiguousarray(x.T), matrix.indptr
    edges = [*np.searchsorted(starts, np.arange(threads) * matrix.nnz // threads), matrix.shape[0]]
    result = np.empty((matrix.shape[0], *columns.shape[1:]), np.result_type(matrix.dtype, x.dtype))

    def work(first: int, stop: int) -> None:
        low, high = edges[first], edges[stop]
        rows, entries = type(matrix)((high - low, matrix.shape[1]), dtype=matrix.dtype), slice(*starts[[low, high]])
        # The constructor would copy views that are so much smaller than their arrays.
        rows.data, rows.indices = matrix.data[entries], matrix.indices[entries]
        rows.indptr = starts[low : high + 1] - starts[low]
        result[low:high] = rows @ columns

    spread(work, threads)
    return result.T


class Sparse(Operator):
    """A SciPy sparse matrix, copied by rows; its adjoint is stored by rows too, from its first use."""

    _batched = True

    def __init__(self, matrix: Any) -> None:
        import scipy.sparse

        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ValueError(f"a matrix has two axes, neither of them empty; got shape {matrix.shape}")
        dtype = np.complex128 if matrix.dtype.kind == "c" else np.float64
        super().__init__((int(matrix.shape[1]),), (int(matrix.shape[0]),), dtype)
        self.matrix = scipy.sparse.csr_array(matrix.astype(dtype, copy=True))
        if not np.isfinite(self.matrix.data).all():
            raise ValueError("the sparse matrix must be finite, but holds NaN or inf")

    @cached_property
    def _adjoint_matrix(self) -> Any:
        return self.matrix.T.conj(copy=False).tocsr()

    def _times(self, matrix: Any, x: Array) -> Array:
        apply = partial(_sparse_times, matrix)
        return apply(x) if self.dtype.kind == "c" else by_parts(apply, x)

    def _matvec(self, x: Array) -> Array:
        return self._times(self.matrix, x)

    def _rmatvec(self, y: Array) -> Array:
        return self._times(self._adjoint_matrix, y)

    def _dense(self) -> Array:
        return self.matrix.toarray()


class Factored(Operator):
    """The operator that an SVD multiplies out to. `dtype` must be complex if any factor is."""

    _batched = True
    svd: SVD

    def __init__(self, svd: SVD, dtype: Any) -> None:
        super().__init__(svd.right.dims, svd.left.dims, dtype)
        self.svd = svd

    def _matvec(self, x: Array) -> Array:
        return self.svd.apply(x).astype(np.result_type(self.dtype, x.dtype), copy=False)

    def _rmatvec(self, y: Array) -> Array:
        return self.svd.apply_adjoint(y).astype(np.result_type(self.dtype, y.dtype), copy=False)


class Diagonal(Factored):
    """Multiplication entry by entry: ``y = values * u``.

    Parameters
    ----------
    values : array_like
        Finite real or complex gains. Their shape is the grid of the unknown and of a frame.
    """

    def __init__(self, values: Any) -> None:
        self.values = np.atleast_1d(as_numbers(values, "the diagonal", private=True))
        basis = Identity(self.values.size)
        Operator.__init__(self, self.values.shape, self.values.shape, self.values.dtype)
        self.svd = SVD(basis, self.values.ravel(), basis)


class Spectral(Factored):
    """A real symmetric operator with these eigenvalues, (n,), in a cosine or a complex Fourier `basis`."""

    def __init__(self, basis: Transform, values: Array) -> None:
        self._whole = SVD(basis, values, basis)
        if isinstance(basis, Fourier):
            basis = Fourier(basis.dims, real=True)
            values = values.reshape(basis.dims)[..., : basis.spectrum[-1]].ravel()
        super().__init__(SVD(basis, values, basis), np.float64)

    def _matvec(self, x: Array) -> Array:
        return (self._whole if x.dtype.kind == "c" else self.svd).apply(x)

    def _rmatvec(self, y: Array) -> Array:
        return self._matvec(y)

    def as_complex(self) -> Operator:
        return Factored(self._whole, np.complex128)


class SecondAntiderivative(Factored):
    """The solution of ``-y'' = u`` on (0, 1) with ``y(0) = y(1) = 0``, by the midpoint rule.

    Parameters
    ----------
    n : int
        The number of points, which lie at ``x[i] = (i + 1/2) / n``.

    Notes
    -----
    The entries are ``min(x[i] (1 - x[j]), x[j] (1 - x[i])) / n``, as in section 4 of Lu, Niu and Werner (2020).
    The DST-II diagonalises this matrix, with ``s[k] = (2 n sin(k pi / (2 n)))**-2`` for k = 1, ..., n.
    """

    def __init__(self, n: int) -> None:
        if np.ndim(n) != 0:
            raise ValueError(f"n must be one whole number; got {n!r}")
        basis = Sine(as_grid(n, "n"))
        n = basis.size
        values = (2 * n * np.sin(np.arange(1, n + 1) * np.pi / (2 * n))) ** -2.0
        super().__init__(SVD(basis, values, basis), np.float64)
