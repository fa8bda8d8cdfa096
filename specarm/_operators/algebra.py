"""Scaled, adjoint and composed operators, with the SVD that follows from those of their parts."""

from functools import cached_property
from math import prod

import numpy as np

from specarm._operators.arrays import DOUBLE
from specarm._operators.base import Operator
from specarm._operators.bases import Basis, Callables, Columns, Identity, nest
from specarm._operators.svd import SVD
from specarm._types import Array

_AFFORDABLE = 2048**3  # the most m n min(m, n) for which a part of an operator is factorised unasked


def affordable(operator: Operator) -> bool:
    """Say whether a dense SVD of the operator takes no more than seconds."""
    return prod(operator.shape) * min(operator.shape) <= _AFFORDABLE and prod(operator.shape) <= 2**24


class Scaled(Operator):
    """A number times an operator."""

    _batched = True

    def __init__(self, operator: Operator, factor: complex) -> None:
        if isinstance(factor, complex):
            if operator.real_range:
                raise TypeError("an operator that returns real parts can only be scaled by a real number")
            operator = operator.as_complex()
        super().__init__(operator.dims, operator.dimsd, np.result_type(operator.dtype, factor))
        self.operator, self.factor = operator, factor
        self.domain, self.codomain = operator.domain, operator.codomain
        self.window, self.precision = operator.window, operator.precision
        self.real_domain, self.real_range = operator.real_domain, operator.real_range

    def _matvec(self, x: Array) -> Array:
        return self.factor * self.operator._matvecs(x)

    def _rmatvec(self, y: Array) -> Array:
        if self.real_domain:  # the real part is taken last
            return self.operator._rmatvecs(self.factor.conjugate() * y)
        return self.factor.conjugate() * self.operator._rmatvecs(y)

    @cached_property
    def svd(self) -> SVD | None:
        return None if self.operator.svd is None else self.operator.svd.scaled(self.factor)

    def as_complex(self) -> Operator:
        inner = self.operator.as_complex()
        return self if inner is self.operator else Scaled(inner, self.factor)._on_grids(self.dims, self.dimsd)


class Adjoint(Operator):
    """The conjugate transpose of an operator."""

    _batched = True

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.dimsd, operator.dims, np.float64 if operator.real_domain else operator.dtype)
        self.operator, self.domain, self.codomain = operator, operator.codomain, operator.domain
        self.precision, self.real_range = operator.precision, operator.real_domain

    def _matvec(self, x: Array) -> Array:
        return self.operator._rmatvecs(x)

    def _rmatvec(self, y: Array) -> Array:
        return self.operator._matvecs(y)

    @cached_property
    def svd(self) -> SVD | None:
        return None if self.operator.svd is None else self.operator.svd.adjoint()

    @property
    def H(self) -> Operator:
        return self.operator._on_grids(self.dimsd, self.dims)

    def as_complex(self) -> Operator:
        inner = self.operator.as_complex()
        return self if inner is self.operator else Adjoint(inner)._on_grids(self.dims, self.dimsd)


class Composed(Operator):
    """The product ``outer @ inner``. It has an SVD if the two share a basis, or if one is a multiple of a unitary."""

    _batched = True

    def __init__(self, outer: Operator, inner: Operator) -> None:
        if outer.shape[1] != inner.shape[0]:
            raise ValueError(f"operators of shapes {outer.shape} and {inner.shape} cannot be multiplied")
        super().__init__(inner.dims, outer.dimsd, np.result_type(outer.dtype, inner.dtype))
        if self.dtype.kind == "c":
            outer, inner = outer.as_complex(), inner.as_complex()
        self.outer, self.inner, self.domain, self.codomain = outer, inner, inner.domain, outer.codomain
        self.window, self.precision = inner.window, max(outer.precision, inner.precision)

    def _matvec(self, x: Array) -> Array:
        return self.outer._matvecs(self.inner._matvecs(x))

    def _rmatvec(self, y: Array) -> Array:
        return self.inner._rmatvecs(self.outer._rmatvecs(y))

    @cached_property
    def svd(self) -> SVD | None:
        outer, inner = self.outer, self.inner
        if any(part.explicit and not affordable(part) for part in (outer, inner)):
            return None
        if not (outer.explicit or inner.explicit) and outer.svd and inner.svd:
            first, second = outer.svd, inner.svd
            if first.right.same_as(second.left):
                right = first.left if first.left.same_as(second.right) else second.right
                return SVD(first.left, first.values * second.values, right)
        if (gain := _isometry_gain(outer)) and inner.svd:
            return SVD(nest(columns_of(outer / gain), inner.svd.left), gain * inner.svd.values, inner.svd.right)
        if (gain := _isometry_gain(inner.H)) and outer.svd:
            return SVD(outer.svd.left, gain * outer.svd.values, nest(columns_of(inner.H / gain), outer.svd.right))
        return None

    def as_complex(self) -> Operator:
        outer, inner = self.outer.as_complex(), self.inner.as_complex()
        if outer is self.outer and inner is self.inner:
            return self
        return Composed(outer, inner)._on_grids(self.dims, self.dimsd)


def _isometry_gain(operator: Operator) -> float:
    """Return g if the operator is known to stretch every vector by g, and 0 otherwise."""
    if operator.explicit or operator.svd is None or not operator.svd.right.complete:
        return 0.0
    gains = np.abs(operator.svd.values)
    return float(gains[0]) if np.ptp(gains) <= 8 * DOUBLE * gains[0] else 0.0


def columns_of(operator: Operator) -> Basis:
    """Return an operator's columns, taken to be orthonormal, as a basis: a fast transform if that is what they are."""
    if operator.explicit:
        return Columns(operator.todense())
    svd = operator.svd
    if svd and isinstance(svd.right, Identity) and np.abs(svd.values - 1).max() <= 16 * DOUBLE:
        return svd.left
    return Callables(*operator.shape, operator._rmatvec, operator._matvec)
