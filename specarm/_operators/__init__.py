"""Linear operators that know their grids and, where one is to be had, their singular value decomposition."""

from specarm._operators.adapters import as_operator, from_svd
from specarm._operators.base import Operator
from specarm._operators.convolution import Convolution
from specarm._operators.kronecker import Kronecker
from specarm._operators.matrices import Dense, Diagonal, SecondAntiderivative
from specarm._operators.svd import SVD

__all__ = [
    "SVD",
    "Convolution",
    "Dense",
    "Diagonal",
    "Kronecker",
    "Operator",
    "SecondAntiderivative",
    "as_operator",
    "from_svd",
]
