"""Operators of other libraries, known only by their products, and the probe that finds out what they are."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from specarm._backend import Array, host, on_gpu, xp_of
from specarm._operators.arrays import SINGLE, as_grid, by_parts, by_rows, mismatch, norm, precision_of, tolerance
from specarm._operators.base import Operator
from specarm._operators.subclassed import OwnProducts

_OPT_OUT = "To go on regardless, pass as_operator(A, check_adjoint=False)"
_NO_ADJOINT = "the operator has no adjoint: give it an rmatvec, which applies its conjugate transpose"


@dataclass(frozen=True)
class Products:
    """Random vectors and their images, ``y = A x`` and ``z = A* w``."""

    x: Array
    y: Array
    w: Array
    z: Array

    def match(self, operator: Operator, precision: float) -> bool:
        """Say whether another operator gives the same two products."""
        errors = mismatch(operator._matvec(self.x), self.y), mismatch(operator._rmatvec(self.w), self.z)
        return all(error <= tolerance(precision) for error in errors)


class Wrapped(Operator):
    """Anything with `shape`, `matvec` and `rmatvec`. Call `probe` before use: it sets the type and the precision.

    The foreign code gets a flat copy of each input, and its output is copied, so it may overwrite the one and
    reuse the other. A real operator only ever sees real vectors. Its own `matmat` and `rmatmat` serve stacks.
    """

    _batched, _gpu_only = True, False

    def __init__(self, source: Any) -> None:
        shape = as_grid(source.shape, "the operator's shape")
        if len(shape) != 2:
            raise ValueError(f"an operator's shape is (m, n); got {shape}")
        if not callable(getattr(source, "rmatvec", None)):
            raise TypeError(_NO_ADJOINT)
        super().__init__(shape[1:], shape[:1], np.float64)
        self.source = source

    def _product(self, method: str, x: Array, dtype: Any) -> Any:
        """Call the foreign code, with a CuPy array if it takes no other.

        That can change at any time: PyLops' operators move their own arrays to the GPU with their first CuPy vector.
        """
        product = getattr(self.source, method)
        try:
            return product((sys.modules["cupy"] if self._gpu_only else xp_of(x)).array(x, dtype))
        except TypeError as error:
            if on_gpu(x):
                raise TypeError(
                    "the operator does not take CuPy arrays; build it from CuPy arrays, or pass the frames' .get()"
                ) from error
            if "cupy" in sys.modules and not self._gpu_only:
                with suppress(TypeError, RuntimeError):  # the second is CuPy's if there is no device
                    result, self._gpu_only = product(sys.modules["cupy"].array(x, dtype)), True
                    return result
            raise

    def _call(self, method: str, x: Array, dtype: Any) -> Array:
        result = self._product(method, x, dtype)
        result = xp_of(x).asarray(result if on_gpu(x) else host(result))
        size = self.shape[method[0] == "r"] * (x.size // len(x))
        if result.size != size or result.dtype.kind not in "biufc":
            raise ValueError(
                f"{method} of an operator of shape {self.shape} must return {size} numbers; "
                f"got shape {result.shape} with dtype {result.dtype}"
            )
        return result

    def _apply(self, method: str, x: Array, real_in: bool, real_out: bool) -> Array:
        if real_in and real_out and x.dtype.kind == "c":
            return by_parts(lambda part: self._apply(method, part, True, True), x)
        if x.ndim > 1 and not _has_own(self.source, method.replace("vec", "mat")):
            return by_rows(lambda row: self._apply(method, row, real_in, real_out), x)
        method, given = (method.replace("vec", "mat"), x.reshape(-1, x.shape[-1]).T) if x.ndim > 1 else (method, x)
        result = self._call(method, given.real, np.float64) if real_in else self._call(method, given, np.complex128)
        result, dtype = (result.real, np.float64) if real_out else (result, np.complex128)
        return xp_of(x).array(result.T if x.ndim > 1 else result, dtype, order="C").reshape(*x.shape[:-1], -1)

    def _matvec(self, x: Array) -> Array:
        real_data = self.dtype.kind != "c"
        return self._apply("matvec", x, real_data or self.real_domain, real_data)

    def _rmatvec(self, y: Array) -> Array:
        real_data = self.dtype.kind != "c"
        return self._apply("rmatvec", y, real_data, real_data or self.real_domain)

    def _sample(self, method: str, x: Array) -> Array:
        """Return a product in whichever of float64 and complex128 it calls for, and note a coarser type."""
        try:
            result = self._call(method, x, x.dtype)
        except (NotImplementedError, AttributeError) as error:  # how SciPy and PyLops say that one is missing
            if method == "rmatvec" and (isinstance(error, NotImplementedError) or error.name in ("Op", "_rmatvec")):
                raise TypeError(_NO_ADJOINT) from error
            raise
        except TypeError as error:
            if x.dtype.kind == "c":
                raise TypeError(
                    f"the operator is complex, but its {method} fails on a complex vector; "
                    "in PyLops, give every factor dtype='complex128'"
                ) from error
            raise
        with self.domain.comm.agreed():
            if not np.isfinite(result).all():
                raise ValueError(f"the operator's {method} returned NaN or inf for a finite random vector")
        self.precision = max(self.precision, precision_of(result))
        return np.array(result, np.complex128 if result.dtype.kind == "c" else np.float64, order="C").ravel()

    def probe(self, check_adjoint: bool) -> Products:
        """Find the operator's type and precision, and test its adjoint, with three or four seeded products."""
        rng, domain, codomain = np.random.default_rng(0), self.domain, self.codomain
        x = domain.normal(rng, False)
        y = self._sample("matvec", x)
        if y.dtype.kind != "c" and np.dtype(getattr(self.source, "dtype", None)).kind == "c":
            again = self._sample("matvec", x.astype(np.complex128))  # its output may take the type of its input
            y = again if codomain.total(again.imag.any()) else y
        self.dtype = y.dtype
        # Leaning w towards y keeps <w, y> well away from zero, so that the ratio in the adjoint test means something.
        w = codomain.normal(rng, y.dtype.kind == "c")
        if length := norm(y, codomain):
            w += y / length * (2 * norm(w, codomain))
        z = self._sample("rmatvec", w)
        self.precision = max(domain.comm.exchange(self.precision, "the operator's precision"))
        if y.dtype.kind != "c" and mismatch(z, z.real, domain) > tolerance(self.precision):
            raise ValueError(
                "the operator returns real data, but its adjoint returns complex unknowns. If it takes a real part, "
                "write the unknown as its real and imaginary parts; if it is complex, give it a complex dtype"
            )
        self.real_domain = y.dtype.kind == "c" and bool(domain.total(z.real.any())) and not domain.total(z.imag.any())
        complex_linear = y.dtype.kind == "c" and not self.real_domain

        # A multiple of x shows how finely the operator rounds, whatever type it returns.
        factor = 0.7 + 0.6j if complex_linear else -0.7
        rounding = mismatch(self._sample("matvec", factor * x), factor * y, codomain)
        ratio = _adjoint_ratio(codomain.total(np.vdot(w, y)), domain.total(np.vdot(z, x)), complex_linear)
        # A kernel that is transformed in single precision leaves each direction linear, but the two slightly apart.
        if rounding > 1e-10 or 1e-11 < abs(ratio - 1) < 8 * SINGLE:
            self.precision = SINGLE
        if check_adjoint:
            _check_linear(rounding, complex_linear)
            _check_adjoint(ratio, self.precision)
        return Products(x, y, w, z)

    def __repr__(self) -> str:
        name = self.source.name if isinstance(self.source, OwnProducts) else type(self.source).__name__
        return f"Operator({name}, {self.dims} -> {self.dimsd}, {self.dtype})"


def unprobed(source: Any, dtype: Any) -> Operator:
    """Return products whose `dtype` is known, and which are too costly to probe, as an operator."""
    operator = Wrapped(source)
    operator.dtype = np.dtype(dtype)
    return operator


def _has_own(source: Any, name: str) -> bool:
    """Say whether `source` was given this product with a matrix. SciPy's and PyLops' own are loops over columns."""
    owner = next((kind.__name__ for kind in type(source).__mro__ if {name, f"_{name}"} & set(vars(kind))), "_")
    given = getattr(source, f"_CustomLinearOperator__{name}_impl", None)
    return given is not None or not (owner.startswith("_") or owner.endswith("LinearOperator"))


def _check_linear(error: float, complex_linear: bool) -> None:
    if error > tolerance(SINGLE):
        cause = "conjugation, a real part or a real dtype" if complex_linear else "an offset, clipping or rounding"
        raise ValueError(
            f"the operator is not linear: A(c x) differs from c A(x) by {error:.2g} of its size. "
            f"Look for {cause} inside it. {_OPT_OUT}"
        )


def _adjoint_ratio(forward: Any, backward: Any, complex_linear: bool) -> complex:
    if not complex_linear:
        forward, backward = forward.real, backward.real
    if forward == 0:
        return 1.0 if backward == 0 else np.inf
    return (backward / forward).item()


def _check_adjoint(ratio: complex, precision: float) -> None:
    if not abs(ratio - 1) <= tolerance(precision):
        raise ValueError(
            f"rmatvec is not the adjoint of matvec: on random vectors the ratio <A* y, x> / <y, A x> is {ratio:.7g}, "
            f"which is {abs(ratio - 1):.2g} away from 1. If the adjoint is only scaled, divide it by this ratio. "
            f"{_OPT_OUT}"
        )
