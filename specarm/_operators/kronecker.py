"""Separable operators."""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from specarm._backend import Array
from specarm._operators.arrays import kronecker_times
from specarm._operators.base import Operator, affordable, converted
from specarm._operators.bases import Product
from specarm._operators.svd import SVD


class Kronecker(Operator):
    """The Kronecker product, in which each factor acts on its own axes: for two matrices, ``Y = A @ U @ B.T``.

    Parameters
    ----------
    *factors : operator or array_like
        Two or more of whatever `as_operator` takes. `dims` and `dimsd` are theirs, joined in this order.

    Notes
    -----
    The SVD is built from those of the factors. A factor that has none is factorised densely if it is small,
    up to about 2048 x 2048; if it is larger, `svd` is None.
    """

    _batched = True

    def __init__(self, *factors: Any) -> None:
        if len(factors) < 2:
            raise ValueError(f"a Kronecker product has two or more factors, as in Kronecker(A, B); got {len(factors)}")
        self.factors = parts = tuple(converted(factor, True) for factor in factors)
        if any(part.real_domain or part.real_range for part in parts):
            raise ValueError("a real-to-complex operator cannot be a Kronecker factor; use its complex form")
        dims, dimsd = sum((part.dims for part in parts), ()), sum((part.dimsd for part in parts), ())
        super().__init__(dims, dimsd, np.result_type(*(part.dtype for part in parts)))
        self.window = sum((part.window for part in parts), ())
        self.precision = max(part.precision for part in parts)

    def _matvec(self, x: Array) -> Array:
        return kronecker_times([part._matvecs for part in self.factors], [part.shape[1] for part in self.factors], x)

    def _rmatvec(self, y: Array) -> Array:
        return kronecker_times([part._rmatvecs for part in self.factors], [part.shape[0] for part in self.factors], y)

    def _dense(self) -> Array:
        return reduce(np.kron, (part.todense() for part in self.factors))

    @cached_property
    def svd(self) -> SVD | None:
        svds = []
        for part in self.factors:
            svd = (part.as_complex() if self.dtype.kind == "c" else part).svd
            if svd is None or svd.right.counts is not None:  # half spectra do not multiply
                if not affordable(part):
                    return None
                svd = SVD.of_matrix(part.todense())
            svds.append(svd)
        right = Product([svd.right for svd in svds])
        left = right if all(svd.left is svd.right for svd in svds) else Product([svd.left for svd in svds])
        return SVD(left, reduce(np.multiply.outer, (svd.values for svd in svds)).ravel(), right)
