"""Linear operators that know their grids and, where one is to be had, their singular value decomposition."""

from specarm._operators.adapters import as_operator, from_svd
from specarm._operators.arrays import (
    SINGLE,
    as_numbers,
    by_parts,
    by_rows,
    mismatch,
    on_grid,
    squared,
    times,
    tolerance,
)
from specarm._operators.base import MAX_DENSE, Operator, RealDomain
from specarm._operators.bases import Basis, Columns, Cosine, Fourier, Identity, Transform
from specarm._operators.circulant import circulant_times
from specarm._operators.convolution import Convolution
from specarm._operators.grid import Grid
from specarm._operators.kronecker import Kronecker
from specarm._operators.matrices import Dense, Diagonal, SecondAntiderivative, Spectral
from specarm._operators.svd import SVD, leading_svd, thin_svd, without_rounding
from specarm._operators.symmetric import Factor, acting_on, as_symmetric, eigenpairs, semi_definite, square_root
from specarm._operators.wrapped import unprobed
