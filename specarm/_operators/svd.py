"""Singular value decompositions whose factors need not be stored."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from specarm._backend import Array, Movable, frozen, host, on_gpu, raising, xp_of
from specarm._operators.arrays import as_numbers, mismatch, random_vector, tolerance
from specarm._operators.bases import Basis, Columns

_WORTH_GRAM = 128
_EVEN = 8
"""The ratio of singular values over which their squares cost the modes of a Gram matrix about one digit."""


class SVD(Movable):
    """The factors of ``A x = left.inverse(values * right.forward(x))``.

    Attributes
    ----------
    left, right : Basis
        Orthonormal bases for the data and for the unknown, with the same number of modes.
    values : ndarray of shape (modes,)
        The gain of each mode in the bases' own order. It may be signed or complex, like a transfer function.
    """

    def __init__(self, left: Basis, values: Array, right: Basis) -> None:
        self.left, self.right = left, right
        self.values = frozen(values.view())

    @classmethod
    def of_matrix(cls, matrix: Array) -> "SVD":
        """Factorise a dense matrix of shape (m, n) into min(m, n) modes."""
        return cls._of_factors(*thin_svd(matrix))

    @classmethod
    def _of_factors(cls, u: Array, s: Array, vh: Array) -> "SVD":
        return cls(Columns(u), s, Columns(vh.conj().T))

    @cached_property
    def s(self) -> Array:
        """The singular values in descending order, each as often as it occurs."""
        s = np.abs(self.values)
        if self.right.counts is not None:
            s = np.repeat(s, self.right.counts.astype(int))
        return frozen(np.sort(s)[::-1].copy())

    def apply(self, x: Array) -> Array:
        """Return A x along the last axis of `x`, as a fresh array."""
        return self.left.inverse(self.values * self.right.forward(x), overwrite=True)

    def apply_adjoint(self, y: Array) -> Array:
        """Return A* y along the last axis of `y`, as a fresh array."""
        return self.right.inverse(self.values.conj() * self.left.forward(y), overwrite=True)

    def adjoint(self) -> "SVD":
        """Return the decomposition of A*."""
        return SVD(self.right, self.values.conj(), self.left)

    def scaled(self, factor: complex) -> "SVD":
        """Return the decomposition of ``factor * A``."""
        return SVD(self.left, factor * self.values, self.right)

    def probe(self, operator: Any) -> None:
        """Raise a ValueError unless, on seeded random vectors, the bases are orthonormal and give the operator.

        This costs one product with the operator and a few with each basis.
        """
        shape = (self.left.size, self.right.size)
        if shape != operator.shape:
            raise ValueError(f"the SVD's factors multiply to shape {shape}, but the operator has {operator.shape}")
        rng = np.random.default_rng(0)
        is_complex = operator.dtype.kind == "c"
        limit = tolerance(operator.precision)
        for name, basis in (("columns of U", self.left), ("rows of Vh", self.right)):
            if basis.counts is None:
                c = random_vector(rng, basis.modes, is_complex)
            else:  # not every array is the half spectrum of a real vector
                c = basis.forward(rng.standard_normal(basis.size))
            error = mismatch(basis.forward(basis.inverse(c)), c)
            if not error <= limit:
                raise ValueError(
                    f"this is not an SVD: the {name} are not orthonormal (off by {error:.2g} on a random vector); "
                    "normalise them and move their scale into s"
                )
        x = random_vector(rng, self.right.size, is_complex)
        error = mismatch(self.apply(x), operator._matvec(x))
        if not error <= limit:
            raise ValueError(
                f"this is not the operator's SVD: U diag(s) Vh is off by {error:.2g} on a random vector; "
                "check that the third factor is Vh, not V, and that no mode with s > 0 is missing"
            )

    def __repr__(self) -> str:
        return f"SVD({type(self.left).__name__}, {self.values.size} values, {type(self.right).__name__})"


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return U (m, k), s (k,) and Vh (k, n), k = min(m, n). Entries that are not finite, which hang LAPACK, raise."""
    matrix = as_numbers(matrix, "the matrix to factorise", in_place=True)
    if 2 * len(matrix) <= matrix.shape[1] > 0:  # LAPACK is up to twice as quick on the tall one
        v, s, uh = thin_svd(matrix.T)
        return uh.T, s, v.T
    return _even_svd(matrix) or _lapack_svd(matrix)


def _lapack_svd(matrix: Array) -> tuple[Array, Array, Array]:
    try:
        with raising(matrix):
            return np.linalg.svd(matrix, full_matrices=False)  # SciPy's own BLAS threads would compete with NumPy's
    except np.linalg.LinAlgError:  # divide and conquer is faster, but now and then fails to converge
        factors = scipy.linalg.svd(host(matrix), full_matrices=False, check_finite=False, lapack_driver="gesvd")
        return tuple(map(xp_of(matrix).asarray, factors))


def gram_svd(matrix: Array, least: float = 0.0) -> tuple[Array, Array, Array]:
    """Return the modes of `thin_svd` with s^2 above `least` times the greatest, from the smaller Gram matrix.

    That takes half the time, but each s^2 is known only to the rounding error of the greatest.
    """
    if len(matrix) < matrix.shape[1]:
        v, s, uh = gram_svd(matrix.T, least)
        return uh.T, s, v.T
    with raising(matrix):
        squares, v = np.linalg.eigh(matrix.conj().T @ matrix)
    rank = int(np.count_nonzero(squares > least * squares[-1]))
    s, vh = np.sqrt(squares[::-1][:rank]), v[:, ::-1][:, :rank].conj().T.copy()
    u = matrix @ vh.conj().T
    u /= s
    return u, s, vh


def _is_even(matrix: Array) -> bool:
    """Say whether the mean of s^2 is near its greatest, by a few steps of the power method."""
    x, total = np.random.default_rng(0).standard_normal(matrix.shape[1]), np.vdot(matrix, matrix).real
    if not 1e-100 < total < 1e100:
        return False
    for _ in range(4):
        x = ((matrix @ (x / np.linalg.norm(x))).conj() @ matrix).conj()
    return bool(total > min(matrix.shape) * np.linalg.norm(x) / _EVEN)


def _even_svd(matrix: Array) -> tuple[Array, Array, Array] | None:
    """Return `thin_svd` sooner if most singular values are of one size, as in a random design; otherwise None.

    `gram_svd` is exact to rounding for those, and only the few others are factorised as usual.
    """
    if on_gpu(matrix) or min(matrix.shape) < _WORTH_GRAM or not _is_even(matrix):
        return None
    if len(matrix) < matrix.shape[1]:
        factors = _even_svd(matrix.T)
        return factors and (factors[2].T, factors[1], factors[0].T)
    u, s, vh = gram_svd(matrix, 1e-14)
    if len(s) < matrix.shape[1]:
        return None
    if (count := int(np.count_nonzero(s > s[0] / _EVEN))) < len(s):
        strong, weak = u[:, :count], u[:, count:] * s[count:]
        weak, s[count:], turn = _lapack_svd(weak - strong @ (strong.conj().T @ weak))
        u[:, count:], vh[count:] = weak - strong @ (strong.conj().T @ weak), turn @ vh[count:]
    return u, np.minimum.accumulate(s), vh


def low_rank_svd(matrix: Array, tolerance: float = 0.0) -> tuple[Array, Array, Array] | None:
    """Return the first modes of `thin_svd`, far sooner, if all others are rounding error, as for a smooth kernel.

    They are sought on random subspaces (Halko, Martinsson and Tropp 2011), and what these leave is then measured. It
    may also be as large as `tolerance` times the matrix.
    """
    rng, level = np.random.default_rng(0), max(4 * np.finfo(float).eps * np.sqrt(max(matrix.shape)), tolerance)
    for rank in (rank for rank in (64, 192) if 2 * rank < min(matrix.shape)):
        span, r = np.linalg.qr(matrix @ xp_of(matrix).asarray(rng.standard_normal((matrix.shape[1], rank))))
        if not abs(r[-4, -4]) < level ** (1 / 3) * abs(r[0, 0]):  # they fall too slowly for the next rank as well
            break
        u, s, vh = thin_svd(inside := span.conj().T @ matrix)
        left = span @ inside
        left -= matrix
        if np.linalg.norm(left) < level * s[0]:
            return span @ u, s, vh
    return None


def leading_svd(matrix: Array, tolerance: float = 0.0) -> tuple[Array, Array, Array]:
    """Return `thin_svd`, perhaps without the modes that are only rounding error, or below the relative `tolerance`."""
    return low_rank_svd(matrix, tolerance) or thin_svd(matrix)


def without_rounding(s: Array, shape: tuple[int, ...]) -> Array:
    """Return computed singular values with those that are only rounding error set to 0."""
    return np.where(s > np.finfo(float).eps * np.sqrt(max(shape)) * (s.max() if s.size else 0), s, 0.0)
