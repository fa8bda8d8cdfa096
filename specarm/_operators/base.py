"""What every operator offers, and the scaled, adjoint and composed operators that its algebra gives."""

import copy
from functools import cached_property, singledispatch
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from specarm._backend import Array, Movable, Space, xp_of
from specarm._operators.arrays import DOUBLE, as_grid, as_numbers, by_rows
from specarm._operators.bases import Basis, Callables, Columns, Identity, nest
from specarm._operators.svd import SVD

MAX_DENSE = 2**27
"""The most entries that `Operator.todense` writes out: 1 GiB of float64."""


class Operator(Movable):
    """A linear map from an unknown on the grid `dims` to a frame on the grid `dimsd`.

    Get one from `as_operator`, or from a class such as `Convolution`. ``A @ x`` applies it; ``A.H``, ``2 * A`` and
    ``A @ B`` are operators too, and keep the SVD where it follows from those of their parts.

    For an operator of your own, subclass it: call ``super().__init__(dims, dimsd)``, and define `matvec` and `rmatvec`,
    which get arrays on those grids. Define `decompose` too if you know the SVD. All three are checked on first use.

    Parameters
    ----------
    dims, dimsd : int or tuple of int
        The grids of the unknown and of a frame. By default they are the same.
    dtype : dtype
        complex for a complex operator.

    Attributes
    ----------
    shape : tuple of int
        (m, n), the sizes of a frame and of the unknown.
    dims, dimsd : tuple of int
        The grids of the unknown and of a frame.
    dtype : numpy.dtype
        float64 or complex128: what the operator returns for real input.
    real_domain : bool
        Whether it takes a real unknown to complex data, so that its adjoint returns real arrays.
    real_range : bool
        Whether it is the adjoint of such an operator.
    precision : float
        The rounding level of its products: the epsilon of float64, or of float32 if it computes in single precision.
    window : tuple of slice
        The part of the `dims` grid that estimates report.
    explicit : bool
        Whether it is a stored dense matrix, whose SVD costs a factorisation.
    """

    real_domain = False
    real_range = False
    precision = DOUBLE
    explicit = False
    _boundary: str | None = None  # that of a convolution
    _warnings: tuple[str, ...] = ()  # what looks wrong in how it was stated
    _wraps = False  # whether it is a periodic convolution, or a window on one
    _flat_gain: complex | None = None  # of a blur: the factor by which it passes a constant
    _batched = False  # whether _matvec and _rmatvec take leading axes
    _keeps_single = False  # whether they also take vectors in single precision, and work in that
    _is_users = False  # whether its products come from a user's subclass
    __array_ufunc__ = None  # makes NumPy's scalars hand `2.0 * A` over to us

    def __init_subclass__(cls) -> None:
        own = {"matvec", "rmatvec", "_matvec", "_rmatvec", "decompose"} & set(vars(cls)) or Operator in cls.__bases__
        cls._is_users |= bool(own) and not cls.__module__.startswith("specarm.")

    def __init__(self, dims: Any, dimsd: Any = None, dtype: Any = float) -> None:
        if self._is_users or type(self) is Operator:
            dims, dimsd = as_grid(dims, "dims"), as_grid(dims if dimsd is None else dimsd, "dimsd")
        self.dims, self.dimsd = dims, dimsd
        self.shape = (prod(dimsd), prod(dims))
        self.dtype = np.result_type(dtype, np.float64)
        self.window = _whole(dims)

    @cached_property
    def _probed(self) -> "Operator":
        if not self._is_users:
            raise TypeError("Operator itself has no products; subclass it with matvec and rmatvec, or use as_operator")
        return converted(self, True)

    @property
    def _trusted(self) -> "Operator":
        """The same map, with products that keep the promises of `_matvec`."""
        return self._probed if self._is_users else self

    def _matvec(self, x: Array) -> Array:
        """Return A x for a flat float64 or complex128 vector, unchecked, as a fresh array."""
        return self._probed._matvec(x)

    def _rmatvec(self, y: Array) -> Array:
        """Return A* y for a flat float64 or complex128 vector, unchecked, as a fresh array."""
        return self._probed._rmatvec(y)

    def _matvecs(self, x: Array) -> Array:
        """Apply `_matvec` along the last axis of a stack."""
        return self._matvec(x) if self._batched else by_rows(self._matvec, x)

    def _rmatvecs(self, y: Array) -> Array:
        """Apply `_rmatvec` along the last axis of a stack."""
        return self._rmatvec(y) if self._batched else by_rows(self._rmatvec, y)

    @cached_property
    def svd(self) -> SVD | None:
        """The singular value decomposition, found on first use; None where none is known."""
        return self._probed.svd if self._is_users else None

    def decompose(self) -> tuple[Any, Any, Any] | None:
        """For a subclass to define: return ``(U, s, Vh)`` as for `from_svd`. To read any operator's SVD, use `svd`."""
        return None

    @cached_property
    def _low_rank_svd(self) -> SVD | None:
        """The modes of a stored matrix that are more than rounding error, if they are few and so quick to find."""
        return None

    @cached_property
    def domain(self) -> Space:
        """The space of flat unknowns."""
        return Space(self.shape[1])

    @cached_property
    def codomain(self) -> Space:
        """The space of flat frames."""
        return Space(self.shape[0])

    @cached_property
    def _on_gpu(self) -> "Operator":
        from specarm._backend.gpu_space import moved

        return moved(self)

    def _settle(self, space: type[Space]) -> None:
        self.codomain, self.domain = map(space, self.shape)

    def _in(self, xp: Any) -> "Operator":
        """Return the same map for the arrays that the module `xp` makes."""
        return self if xp is self.domain.xp else self._on_gpu

    @property
    def has_margin(self) -> bool:
        """Whether `window` leaves out part of the unknown."""
        return self.window != _whole(self.dims)

    def matvec(self, x: Any) -> Array:
        """Return A x: of shape (m,) for `x` of shape (n,), and of shape `dimsd` for `x` of shape `dims`."""
        x = self._checked(x, "matvec", self.dims, self.real_domain)
        y = self._in(xp_of(x))._matvec(x.ravel())
        return y if x.ndim == 1 else y.reshape(self.dimsd)

    def rmatvec(self, y: Any) -> Array:
        """Return A* y: of shape (n,) for `y` of shape (m,), and of shape `dims` for `y` of shape `dimsd`."""
        y = self._checked(y, "rmatvec", self.dimsd, self.real_range)
        x = self._in(xp_of(y))._rmatvec(y.ravel())
        return x if y.ndim == 1 else x.reshape(self.dims)

    def _checked(self, x: Any, method: str, grid: tuple[int, ...], real: bool) -> Array:
        x = as_numbers(x, f"the argument of {method}", in_place=True)
        if x.shape not in (grid, (prod(grid),)):
            wanted = f"{grid}" if len(grid) == 1 else f"{grid} or ({prod(grid)},)"
            raise ValueError(f"{method} takes an array of shape {wanted}; got {x.shape}{self._shape_hint(x.shape)}")
        if real and x.dtype.kind == "c":
            raise ValueError(f"{method} of this operator is defined on real arrays only; got a complex one")
        return x

    def _shape_hint(self, shape: tuple[int, ...]) -> str:
        return ""

    def __matmul__(self, other: Any) -> Any:
        """Apply the operator to a vector, a grid or the columns of an (n, k) array, or compose it with another."""
        if self._is_users:
            return self._probed @ other
        if isinstance(other, Operator) or hasattr(other, "matvec"):
            return _compose(self, converted(other, True))
        if np.ndim(other) == 2 and np.shape(other) != self.dims and len(other) == self.shape[1]:
            return self._in(xp_of(other))._matvecs(self._checked(other, "@", np.shape(other), self.real_domain).T).T
        return self.matvec(other)

    def __mul__(self, factor: Any) -> "Operator":
        if np.ndim(factor) != 0 or np.asarray(factor).dtype.kind not in "biufc":
            raise TypeError("* and / scale an operator by a number; use @ to apply it or to compose two")
        return self._trusted._scaled(as_numbers(factor, "an operator's scale").item())

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Operator":
        return self * (1 / as_numbers(divisor, "an operator's divisor").item())

    def __neg__(self) -> "Operator":
        return self._trusted._scaled(-1.0)

    def _scaled(self, factor: complex) -> "Operator":
        return Scaled(self, factor)

    @property
    def H(self) -> "Operator":
        """The adjoint, or conjugate transpose."""
        return Adjoint(self._trusted)

    @property
    def T(self) -> "Operator":
        """The transpose of a real operator."""
        if self._trusted.dtype.kind == "c":
            raise TypeError("the transpose of a complex operator is not its adjoint; use .H")
        return self.H

    def as_complex(self) -> "Operator":
        """Return the same map with an SVD whose bases take complex vectors: itself, unless it uses a real FFT."""
        return self

    def todense(self) -> Array:
        """Return a fresh (m, n) matrix of the action on real vectors. More than 2**27 entries are refused."""
        if prod(self.shape) > MAX_DENSE:
            raise ValueError(
                f"a dense {self.shape[0]} x {self.shape[1]} matrix has more than {MAX_DENSE} entries; "
                "use the operator's products instead"
            )
        return self._trusted._dense()

    def _dense(self) -> Array:
        m, n = self.shape
        xp = self.domain.xp
        matrix = xp.empty((m, n), self.dtype)
        step = max(1, 2**18 // max(m, n))
        by_adjoint = m < n and not (self.real_domain or self.real_range)
        for first in range(0, m if by_adjoint else n, step):
            if by_adjoint:
                matrix[first : first + step] = self._rmatvecs(xp.eye(min(step, m - first), m, first)).conj()
            else:
                matrix[:, first : first + step] = self._matvecs(xp.eye(min(step, n - first), n, first)).T
        return matrix

    def to_pylops(self) -> Any:
        """Return a PyLops operator with the same grids. `as_operator` turns it back into this one."""
        from specarm._operators.pylops_view import PylopsView

        return PylopsView(self._trusted)

    def _on_grids(self, dims: Any, dimsd: Any) -> "Operator":
        """Return the same map between other grids of the same sizes; None keeps a grid."""
        dims = self.dims if dims is None else as_grid(dims, "dims")
        dimsd = self.dimsd if dimsd is None else as_grid(dimsd, "dimsd")
        m, n = self.shape
        for name, grid, size, side in (("dims", dims, n, "columns"), ("dimsd", dimsd, m, "rows")):
            if prod(grid) != size:
                raise ValueError(f"{name}={grid} has {prod(grid)} entries, but the operator has {size} {side}")
        if (dims, dimsd) == (self.dims, self.dimsd):
            return self
        if dims != self.dims and self.has_margin:
            raise ValueError(f"dims cannot change from {self.dims}: this operator's unknown has a margin on that grid")
        other = self._copy()
        other.dims, other.dimsd = dims, dimsd
        other.window = self.window if dims == self.dims else _whole(dims)
        return other

    def _copy(self) -> "Operator":
        """Return the same map as a new object whose grids and SVD may be replaced."""
        other = copy.copy(self)
        vars(other).pop("_on_gpu", None)
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dims} -> {self.dimsd}, {self.dtype})"


def _whole(dims: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(0, n) for n in dims)


@singledispatch
def converted(thing: Any, check_adjoint: bool) -> Operator:
    """Return `thing` as an operator. The module `adapters` registers how, since it needs the subclasses."""
    raise NotImplementedError


def _compose(outer: Operator, inner: Operator) -> Operator:
    product = Composed(outer, inner)
    if not any(part.real_domain or part.real_range for part in (outer, inner)):
        return product
    # Whether the product is real, complex or neither is found by probing it as a foreign operator.
    foreign = SimpleNamespace(shape=product.shape, matvec=product._matvec, rmatvec=product._rmatvec)
    operator = converted(foreign, True)._on_grids(product.dims, product.dimsd)
    operator.precision, operator.window = product.precision, product.window
    return operator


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


class RealDomain(Operator):
    """An operator with complex data, restricted to real unknowns."""

    _batched = real_domain = True

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.dims, operator.dimsd, complex)
        self.operator, self.domain, self.codomain = operator, operator.domain, operator.codomain
        self.window, self.precision, self._warnings = operator.window, operator.precision, operator._warnings

    def _matvec(self, x: Array) -> Array:
        return self.operator._matvecs(x.astype(self.operator.dtype, copy=False)).astype(complex, copy=False)

    def _rmatvec(self, y: Array) -> Array:
        return self.domain.xp.ascontiguousarray(self.operator._rmatvecs(y).real)

    def _dense(self) -> Array:
        return self.operator._dense().astype(complex, copy=False)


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
