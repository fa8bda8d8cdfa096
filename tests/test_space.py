"""Real and complex vectors may meet in a space, whose kernels see only floats."""

import numpy as np
import pytest
import scipy.sparse.linalg

import specarm
from specarm._backend.space import Space

REAL, COMPLEX = np.arange(1.0, 7), np.arange(6) + 1j * np.arange(6, 0, -1)


@pytest.mark.parametrize(("a", "b"), [(REAL, COMPLEX), (COMPLEX, REAL)])
def test_inner_product_of_mixed_types(a, b):
    expected = np.vdot(a, b).real
    assert Space(6).dot(a, b) == expected
    assert Space(6).dots((a, b)) == [expected]


def test_a_complex_vector_is_not_added_to_a_real_one():
    with pytest.raises(TypeError):
        Space(6).combine(REAL.copy(), 1, 1, COMPLEX)


def test_noise_level_of_a_complex_covariance_operator():
    covariance = scipy.sparse.linalg.aslinearoperator(4 * np.eye(50, dtype=complex))
    assert specarm.Model(np.eye(50), noise_cov=specarm.as_operator(covariance) * (1 + 0j)).noise_std == pytest.approx(2)
