"""The identities that define each Krylov method, against dense algebra."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from reference_solution import distance

from specarm import ConvergenceError, as_operator
from specarm._backend import Space
from specarm._krylov import GolubKahan, Lanczos, Settings, conjugate_gradients, trace, trace_nodes


def random(shape, rng, is_complex):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


@st.composite
def systems(draw):
    """K (m, n), a positive definite C (n, n) and a vector of data (m,)."""
    m, n, is_complex = draw(st.integers(6, 30)), draw(st.integers(6, 30)), draw(st.booleans())
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    root = random((n, n), rng, is_complex)
    return random((m, n), rng, is_complex), root @ root.conj().T / n + np.eye(n), random(m, rng, is_complex)


def columns(basis):
    return np.column_stack([basis.combine(e) for e in np.eye(basis.count)])


def bidiagonalised(K, C, y, steps):
    process = GolubKahan(K.dot, K.conj().T.dot, y, Space(K.shape[1]), Space(len(K)), covariance=C.dot)
    process.extend(steps)
    return process


@given(systems(), st.booleans(), st.booleans())
def test_conjugate_gradients_solve_the_system(system, preconditioned, warm):
    K, C, y = system
    B, rhs = K.conj().T @ K + 0.01 * C, K.conj().T @ y
    precondition, start = (lambda r: r / B.diagonal().real) if preconditioned else None, rhs if warm else None
    x = conjugate_gradients(B.dot, rhs, precondition, Space(len(B)), Settings(), rtol=1e-10, start=start)
    assert distance(x, np.linalg.solve(B, rhs)) < 1e-8


def test_conjugate_gradients_take_one_step_for_each_distinct_eigenvalue():
    values, rhs = np.repeat([1.0, 30, 900], 1000), np.random.default_rng(0).normal(size=3000)
    x = conjugate_gradients(values.__mul__, rhs, None, Space(3000), Settings(), rtol=0, enough=3)
    assert distance(x, rhs / values) < 1e-9


def test_conjugate_gradients_refuse_an_indefinite_map():
    with pytest.raises(ConvergenceError, match="not positive definite"):
        conjugate_gradients(np.array([1.0, -2]).__mul__, np.ones(2), None, Space(2), Settings(), rtol=1e-6)


@given(systems())
def test_lanczos_tridiagonalises_and_matches_moments(system):
    K, C, y = system
    start = K.conj().T @ y
    process = Lanczos(C.dot, start, Space(len(C)))
    process.extend(4)
    Q, off = columns(process.basis), np.diag(process.off_diagonal[:-1], 1)
    assert distance(Q.conj().T @ Q, np.eye(4)) < 1e-12
    assert distance(Q.conj().T @ C @ Q, np.diag(process.diagonal) + off + off.T) < 1e-12
    nodes, weights = process.quadrature()
    moments = [np.vdot(start, np.linalg.matrix_power(C, k) @ start).real for k in range(8)]
    assert [weights @ nodes**k for k in range(8)] == pytest.approx(moments, rel=1e-9)
    root = Lanczos(C.dot, start, Space(len(C))).function(np.sqrt, 1e-10, Settings())
    assert distance(root, scipy.linalg.sqrtm(C) @ start) < 1e-8


@given(systems())
def test_golub_kahan_projects_onto_its_bidiagonal_matrix(system):
    K, C, y = system
    process = bidiagonalised(K, C, y, 4)
    V, B = columns(process.basis), process.matrix()
    image = K @ C @ V
    assert distance(V.conj().T @ C @ V, np.eye(4)) < 1e-12
    assert distance(image.conj().T @ image, B.T @ B) < 1e-11
    assert distance(image.conj().T @ y, np.linalg.norm(y) * B[0]) < 1e-11


@given(systems(), st.floats(1, 100))
def test_golub_kahan_brackets_the_misfit_and_ends_at_tikhonov(system, eps):
    K, C, y = system
    weighted = np.linalg.solve(K @ C @ K.conj().T + eps * np.eye(len(K)), y)
    process = bidiagonalised(K, C, y, 3)
    lower, upper = (weights @ (1 / (eps + nodes)) for nodes, weights in map(process.quadrature, (False, True)))
    assert lower < np.vdot(y, weighted).real < upper
    process.extend(100)
    u = process.combine(process.solution(lambda gain: gain / (gain + eps), len(process.alphas)))
    assert distance(u, C @ K.conj().T @ weighted) < 1e-6


@pytest.mark.parametrize(("size", "rank"), [(50, 20), (400, 10), (400, 300)], ids=["exact", "deflated", "probed"])
def test_a_trace_is_within_its_error(size, rank):
    rng = np.random.default_rng(0)
    vectors, values = np.linalg.qr(rng.normal(size=(size, rank)))[0], rng.random(rank)
    total, error = trace(((vectors * values) @ vectors.T).dot, Space(size), False)
    assert abs(total - values.sum()) < 4 * error + 1e-9
    assert error < 0.01 * total


@pytest.mark.parametrize("shape", [(300, 200), (200, 300)])
def test_quadrature_nodes_give_a_log_determinant(shape):
    K = np.random.default_rng(0).normal(size=shape) / 10
    estimate = np.mean([np.log1p(nodes) @ weights for nodes, weights in trace_nodes(as_operator(K), np.log1p)])
    assert estimate == pytest.approx(np.linalg.slogdet(np.eye(shape[0]) + K @ K.T)[1], rel=0.02)
