"""Bases against their matrices, written out from closed forms."""

from functools import reduce

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
from numpy.testing import assert_allclose

from specarm._operators.bases import Callables, Columns, Cosine, Fourier, Identity, Nested, Product, Selection, Sine

GRIDS = [(1,), (2,), (7,), (8,), (4, 5), (3, 1), (3, 2, 6)]


def waves(wave, frequencies):
    n = len(frequencies)
    columns = wave(np.pi * np.outer(np.arange(n) + 0.5, frequencies) / n)
    return columns / np.linalg.norm(columns, axis=0)


def cosines(n):
    return waves(np.cos, np.arange(n))


def sines(n):
    return waves(np.sin, np.arange(1, n + 1))


def exponentials(n):
    return scipy.linalg.dft(n, scale="sqrtn").conj()


Q = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 8)).view(complex))[0]
CASES = [
    (Identity(4), np.eye(4)),
    (Columns(Q), Q),
    (Selection(5, np.array([3, 0])), np.eye(5)[:, [3, 0]]),
    (Callables(6, 4, Q.conj().T.dot, Q.dot), Q),
    (Product([Columns(Q), Cosine((3,)), Identity(2)]), np.kron(np.kron(Q, cosines(3)), np.eye(2))),
    (Nested(Cosine((6,)), Columns(Q)), cosines(6) @ Q),
    (Nested(Sine((6,)), Selection(6, np.array([4, 1]))), sines(6)[:, [4, 1]]),
    (Nested(Selection(5, np.array([4, 1, 2])), Sine((3,))), np.eye(5)[:, [4, 1, 2]] @ sines(3)),
    *((Cosine(dims), reduce(np.kron, map(cosines, dims))) for dims in GRIDS),
    *((Sine(dims), reduce(np.kron, map(sines, dims))) for dims in GRIDS),
    *((Fourier(dims, real=False), reduce(np.kron, map(exponentials, dims))) for dims in GRIDS),
]


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(("basis", "matrix"), CASES)
def test_basis_equals_its_matrix(basis, matrix, batch):
    rng = np.random.default_rng(1)
    assert (basis.size, basis.modes, basis.complete) == (*matrix.shape, matrix.shape[0] == matrix.shape[1])
    x, c = (rng.normal(size=(*batch, 2 * size)).view(complex) for size in matrix.shape)
    v = rng.random((*batch, basis.modes))
    for array in (x, c, v):
        array.flags.writeable = False
    assert_allclose(basis.forward(x), x @ matrix.conj(), atol=1e-12)
    assert_allclose(basis.inverse(c), c @ matrix.T, atol=1e-12)
    assert_allclose(basis.inverse(c.copy(), overwrite=True), c @ matrix.T, atol=1e-12)
    assert_allclose(basis.diagonal(v), v @ np.abs(matrix.T) ** 2, atol=1e-12)


@pytest.mark.parametrize("dims", GRIDS)
def test_half_spectrum_counts_conjugates(dims):
    half, whole = Fourier(dims, real=True), Fourier(dims, real=False)
    x = np.random.default_rng(2).normal(size=half.size)
    c = half.forward(x)
    assert_allclose(half.counts @ np.abs(c) ** 2, x @ x)
    assert_allclose(half.inverse(c), x, atol=1e-12)
    assert_allclose(half.inverse(c, overwrite=True), x, atol=1e-12)
    assert_allclose(half.diagonal(1 / (1 + half.laplacian)), whole.diagonal(1 / (1 + whole.laplacian)))


@pytest.mark.parametrize("dims", GRIDS)
def test_laplacian_eigenvalues(dims):
    u = np.random.default_rng(3).normal(size=dims)
    for basis, mode in (
        (Fourier(dims, real=True), "wrap"),
        (Fourier(dims, real=False), "wrap"),
        (Cosine(dims), "reflect"),
        (Product([Cosine((n,)) for n in dims]), "reflect"),
    ):
        result = basis.inverse(basis.laplacian * basis.forward(u.ravel()))
        assert_allclose(result, -scipy.ndimage.laplace(u, mode=mode).ravel(), atol=1e-12)
    assert Sine(dims).laplacian is None
    assert Product([Cosine(dims), Identity(2)]).laplacian is None


def test_diagonal_is_not_negative_at_the_nodes_of_a_wave():
    for basis in (Cosine((45,)), Sine((45,))):
        assert basis.diagonal(np.eye(45)).min() >= 0


def test_large_basis_of_callables_has_no_diagonal():
    large = Callables(5000, 5000, np.copy, np.copy)
    assert large.diagonal(np.ones(5000)) is None
    assert Product([large, Identity(2)]).diagonal(np.ones(10000)) is None
