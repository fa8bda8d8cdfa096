"""Read the structure of PyLops operators, to rebuild them from parts that know their SVD.

Many of the classes are private, so they are told by name, and whatever is built here is only a guess:
`as_operator` compares it with the original before using it.
"""

from typing import Any

import numpy as np
import scipy.sparse

from specarm._backend import is_instance
from specarm._operators.arrays import mismatch, norm, random_vector, tolerance
from specarm._operators.base import Composed, Operator, columns_of
from specarm._operators.bases import Cosine, Fourier, Identity, Selection
from specarm._operators.kronecker import Kronecker
from specarm._operators.matrices import Dense, Diagonal, Factored, Sparse
from specarm._operators.svd import SVD
from specarm._operators.wrapped import Wrapped

_ISOMETRIES = ("_FFT", "DCT", "DWT", "Identity", "Flip", "Roll", "Transpose", "Pad")  # how their names begin


def rebuild(op: Any) -> Operator | None:
    """Return what a PyLops operator seems to be, or None if any part of it is not known."""
    if is_instance(op, "specarm._operators.pylops_view", "PylopsView"):
        return None if op.operator.real_domain or op.operator.real_range else op.operator
    name = type(op).__name__
    if name == "LinearOperator":  # a plain shell around another operator
        return rebuild(op.Op) if hasattr(op, "Op") else None
    if name == "_ScaledLinearOperator":
        inner = rebuild(op.args[0])
        return inner and inner * op.args[1]
    if name in ("_AdjointLinearOperator", "_TransposedLinearOperator"):
        inner = rebuild(op.args[0])
        return inner and inner.H
    if name == "_ProductLinearOperator":
        outer, inner = map(rebuild, op.args)
        return outer and inner and Composed(outer, inner)
    if name == "Kronecker":
        first, second = rebuild(op.Op1), rebuild(op.Op2)
        return first and second and Kronecker(first, second)
    if name == "MatrixMult":
        block = Sparse(op.A) if scipy.sparse.issparse(op.A) else Dense(op.A)
        copies = op.shape[1] // block.shape[1]
        return block if copies == 1 else Kronecker(block, Diagonal(np.ones(copies)))
    if name == "Diagonal":
        return Diagonal(op.matvec(np.ones(op.shape[1])))
    if name == "Restriction":
        return _restriction(op)
    return _isometry(op) if name.startswith(_ISOMETRIES) else None


def _restriction(op: Any) -> Operator:
    m, n = op.shape
    index = np.real(op.matvec(np.arange(n, dtype=np.float64))).astype(np.intp)
    distinct, column, counts = np.unique(index, return_inverse=True, return_counts=True)
    if len(distinct) == m:
        return Factored(SVD(Identity(m), np.ones(m), Selection(n, index)), np.float64)
    gains = np.sqrt(counts)
    groups = Sparse(scipy.sparse.coo_array((1 / gains[column], (np.arange(m), column))))
    return Factored(SVD(columns_of(groups), gains, Selection(n, distinct)), np.float64)


def _isometry(op: Any) -> Operator | None:
    """Rebuild an operator whose columns, or whose rows if it is wide, are orthogonal and equally long."""
    wrapped = Wrapped(op)
    products = wrapped.probe(check_adjoint=False)
    if wrapped.real_domain or not products.y.any():
        return None
    m, n = op.shape
    limit = tolerance(wrapped.precision)
    if m == n:
        gain = norm(products.y) / norm(products.x)
        grid = tuple(map(int, op.dims))
        for basis in (Identity(n), Fourier(grid, real=False) if wrapped.dtype.kind == "c" else Cosine(grid)):
            if mismatch(gain * basis.forward(products.x), products.y) <= limit:
                return Factored(SVD(Identity(n), np.full(n, _exact(gain, n, limit)), basis), wrapped.dtype)
    tall = wrapped if m >= n else wrapped.H
    c = random_vector(np.random.default_rng(0), min(m, n), wrapped.dtype.kind == "c")
    image = tall._matvec(c)
    gain = norm(image) / norm(c)
    if mismatch(tall._rmatvec(image), gain**2 * c) > limit:
        return None
    gain = _exact(gain, max(m, n), limit)
    svd = SVD(columns_of(tall / gain), np.full(len(c), gain), Identity(len(c)))
    rebuilt = Factored(svd if m >= n else svd.adjoint(), wrapped.dtype)
    rebuilt.precision = wrapped.precision
    return rebuilt


def _exact(gain: float, n: int, limit: float) -> float:
    """Replace a measured gain by the usual normalisation of a transform of length n that it matches, if any."""
    return next((usual for usual in (1.0, n**0.5, n**-0.5) if abs(gain - usual) <= limit * usual), gain)
