"""Our operators in PyLops' clothing. Importing this module imports PyLops, which is slow."""

from typing import Any

import numpy as np
import pylops

from specarm._backend import Array


class PylopsView(pylops.LinearOperator):
    """A PyLops operator that applies `operator`, one of ours."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        clinear = not (operator.real_domain or operator.real_range)
        super().__init__(dtype=operator.dtype, dims=operator.dims, dimsd=operator.dimsd, clinear=clinear, name="A")

    def _matvec(self, x: Array) -> Array:
        return self.operator._matvec(_promoted(x))

    def _rmatvec(self, y: Array) -> Array:
        return self.operator._rmatvec(_promoted(y))


def _promoted(x: Array) -> Array:
    return np.asarray(x, np.complex128 if np.iscomplexobj(x) else np.float64).ravel()
