"""Factorising a stored matrix."""

import numpy as np
import pytest
from reference_solution import distance

from specarm._operators import leading_svd, thin_svd


@pytest.mark.parametrize("phase", [0, 1j], ids=["real", "complex"])
@pytest.mark.parametrize(("shape", "width"), [((500, 400), 0.2), ((150, 450), 0.2), ((500, 400), 0.004)])
def test_only_rounding_error_is_left_out(shape, width, phase):
    lags = np.subtract.outer(*(np.linspace(0, 1, n) for n in shape))
    matrix = np.exp(phase * lags - (lags / width) ** 2)
    u, s, vh = leading_svd(matrix)
    exact = np.linalg.svd(matrix, compute_uv=False)
    assert (len(s) < min(shape)) == (width > 0.1)
    assert np.abs(s - exact[: len(s)]).max() < 1e-13 * exact[0]
    assert distance(u * s @ vh, matrix) < 1e-13


def with_values(s, shape, is_complex, seed=0):
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(rng.normal(size=(n, len(s), 2)) @ [1, 1j * is_complex])[0] for n in shape)
    matrix = u * s @ v.conj().T
    return matrix if is_complex else matrix.real


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("shape", [(200, 200), (450, 200), (200, 260), (200, 450)])
@pytest.mark.parametrize("least", [0.5, 1e-3, 1e-6, 1e-12, 0])
def test_mostly_even_values_keep_the_digits_of_the_few_small_ones(least, shape, is_complex):
    exact = np.r_[np.linspace(1, 0.5, 180), np.geomspace(0.5, least or 1, 20) * (least > 0)]
    u, s, vh = thin_svd(matrix := with_values(exact, shape, is_complex))
    assert np.abs(s - exact).max() < 1e-14
    assert distance(u * s @ vh, matrix) < 1e-14
    for factor in (u.conj().T, vh):
        assert np.abs(factor @ factor.conj().T - np.eye(200)).max() < 1e-13


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_a_matrix_that_cannot_be_squared(scale):
    exact = np.linspace(1, 0.5, 150)
    assert thin_svd(scale * with_values(exact, (150, 150), False))[1] == pytest.approx(scale * exact, rel=1e-13, abs=0)
