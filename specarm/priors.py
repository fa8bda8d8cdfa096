"""Gaussian priors ``N(mean, Omega / alpha)`` for the unknown. Each class gives the shape Omega; alpha is its scale.

Every prior takes `mean`: a number, or an array on the unknown's grid, in the unknown's units.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Map, Movable, is_distributed, xp_of
from specarm._backend.kernels import shifted_power
from specarm._checks import positive, whole
from specarm._operators import (
    Basis,
    Cosine,
    Factor,
    Fourier,
    Grid,
    Operator,
    Spectral,
    acting_on,
    as_numbers,
    as_symmetric,
    eigenpairs,
    semi_definite,
    thin_svd,
    without_rounding,
)

__all__ = ["Adaptive", "Covariance", "Power", "Precision", "Prior", "Smoothness"]

_WAYS = ("variances", "covariance_matrix", "precision_matrix")


class Prior(Movable):
    """What all priors share. For one of your own, subclass it and define one of these methods:

    - ``variances(self, laplacian)`` for a stationary field on the unknown's grid. It maps the eigenvalues of minus the
      Laplacian, from 0 to 4 for each axis, to those of Omega. inf leaves a wave unpenalised.
    - ``covariance_matrix(self, A)`` returns Omega for the operator A, as anything that `Covariance` takes.
    - ``precision_matrix(self, A)`` returns its inverse, as anything that `Precision` takes.

    A `Model` calls that method once, and holds the resulting `Covariance` or `Precision` as its ``prior``.

    Attributes
    ----------
    mean : ndarray or None
        The prior mean, if one was given.
    learned : bool
        Whether the data still have to choose part of the shape.
    """

    learned = False
    mean: Array = None
    _code: int  # stands for the class in checkpoints, so it must never change
    _margin, _adaptive = 0, False
    _aspect: tuple[float, ...] = ()  # the weight of each axis in the Laplacian, if they differ
    _kept: tuple[int, ...] = ()  # axes that list quantities with scales of their own
    _on_grid = False  # whether it is a function of the Laplacian on a `Grid`
    _power: float | None = None  # the p, if Omega is (K* K)^p
    _penalty: Operator | None = None  # Omega^-1, if that is how it is given
    _covariance: Operator | None = None  # Omega, likewise

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_code") and (defined := [way for way in _WAYS if hasattr(cls, way)]):
            raise TypeError(f"{cls.__name__} defines {defined[0]}, so it must subclass Prior itself, not another prior")

    def __init__(self, mean: Any = None) -> None:
        self.mean = mean
        if mean is not None and not is_distributed(mean):
            self.mean = as_numbers(mean, "the prior's mean", private=True)

    def _for(self, A: Operator) -> "Prior":
        """Return this prior, or one that stands for it in the solvers. Raise if it does not suit `A`."""
        if hasattr(self, "_code"):
            return self
        name, defined = type(self).__name__, [way for way in _WAYS if callable(getattr(self, way, None))]
        if len(defined) != 1:
            raise TypeError(
                "a subclass of Prior defines exactly one of the methods variances(laplacian), covariance_matrix(A) and "
                f"precision_matrix(A); {name} has {' and '.join(defined) or 'none of them'}"
            )
        method = getattr(self, defined[0])
        if defined == ["variances"]:
            prior: _Given = _Stationary(method, A, self.mean, f"{name}.variances")
        elif (given := method(A)) is None:
            raise TypeError(f"{name}.{defined[0]} must return a matrix, a diagonal or an operator; got None")
        else:
            prior = (Covariance if defined == ["covariance_matrix"] else Precision)(given, self.mean)
        prior._name = name
        return prior._for(A)

    def _grid(self, A: Operator, is_complex: bool) -> Grid | None:
        """Return the grid on which it lies, if any."""
        return Grid(A, is_complex, self._margin, self._kept) if self._on_grid else None

    def _is_diagonal(self, basis: Basis, A: Operator, is_complex: bool) -> bool:
        """Say whether it is diagonal in `basis`, the right singular vectors of `A`."""
        return True

    def _precisions(self, basis: Basis, strength: Array) -> Array:
        """Return the eigenvalues of Omega^-1 in that basis, where those of K* K are `strength`."""
        raise NotImplementedError

    def _factor(self, grid: Grid | None, K: Array) -> Factor:
        """Return its dense factor. The whitened matrix `K` may be None unless it has a `_power`."""
        raise NotImplementedError

    def _parameters(self) -> Any:
        """Return the numbers or the operator by which a checkpoint knows it."""
        raise NotImplementedError

    def _eps_per_alpha(self, level: Array, time: float) -> Array:
        """Return its weight against the mean frame after `time`, at alpha = 1 and this `level` of noise."""
        return level ** (2 + 2 * (self._power or 0)) / time

    def _shape(self) -> tuple[float | None, float | None]:
        """Return the order and the length that a fit to a spectrum must keep; None for one that it may choose."""
        return 0.0, 1.0

    def _with_shape(self, order: float, length: float, aspect: tuple[float, ...] = (), **more: Any) -> "Prior":
        """Return it with what was left open filled in. `length` is the longest, and `aspect` by default its own."""
        return self


class Smoothness(Prior):
    """``Omega = (length^-2 - Laplacian)^-order`` on the unknown's grid: a Matern field, the same everywhere.

    Parameters
    ----------
    order : float, optional
        At least 0. Order 0 is white, 1 penalises slopes and 2 curvatures. None lets the evidence choose.
    length : float or sequence of float, optional
        The correlation length in grid steps, or one for each axis. 0 means no smoothing along an axis, and `math.inf`
        leaves a constant unpenalised. None lets the evidence choose, also for each axis that is not given as 0.
    mean : float or array_like, optional
        The default is 0; with a `Convolution` and a shape still to be learned, it is the frame's mean level.
    margin : int
        Grid steps by which the field goes on past each edge, so that it need not be flat there.

    scales : array_like, optional
        Factors on the standard deviation along an axis of length 0 that lists unlike quantities, shaped to broadcast
        against the grid.
    axis_orders : sequence of float, optional
        Further smoothness along each axis alone, as from trace to trace of a seismic gather: Omega is divided by
        ``(0.001 - second difference along that axis)`` to this power. A negative one takes out the longest waves, as in
        a seismic trace.

    Notes
    -----
    The Laplacian has unit spacing and reflecting edges. With a periodic `Convolution` it is periodic, and with an
    unknown boundary the field goes on past the scene. With a length for each axis, the greatest stands for `length`
    above, and each axis's second difference is weighted by its squared length over the greatest's.
    """

    _code, _on_grid = 0, True

    def __init__(
        self,
        order: float | None = None,
        length: Any = None,
        mean: Any = None,
        *,
        margin: int = 0,
        scales: Any = None,
        axis_orders: Sequence[float] = (),
    ) -> None:
        super().__init__(mean)
        self.order = None if order is None else positive(order, "order", zero=True)
        if self.order is not None and self.order > 8:
            raise ValueError(f"order must be at most 8, beyond which double precision fails; got {order!r}")
        self.margin = self._margin = whole(margin, "margin", 0)
        self.length: Any = 1.0 if self.order == 0 else None
        self._longest = self.length
        if np.ndim(length):
            self.length = tuple(k if k is None else positive(k, "length", zero=True, infinite=True) for k in length)
            self._longest, self._aspect = _longest_and_aspect(self.length)
        elif length is not None:
            self._longest = self.length = positive(length, "length", infinite=True)
        self.learned = self.order is None or self._longest is None
        self.axis_orders = tuple(map(float, axis_orders))
        if not all(abs(each) <= 8 for each in self.axis_orders):
            raise ValueError(f"each of axis_orders must lie between -8 and 8; got {axis_orders!r}")
        self.scales: Array = None
        if self.learned and (self.axis_orders or scales is not None):
            raise ValueError("scales and axis_orders need the order and the length too; or leave all to be learned")
        if scales is not None:
            self.scales = scales = as_numbers(scales, "scales", private=True)
            self._kept = tuple(a for a, n in enumerate(scales.shape, len(self._aspect) - scales.ndim) if n > 1)
            fits = 0 < scales.ndim <= len(self._aspect) and not any(self._aspect[axis] for axis in self._kept)
            if not (fits and scales.dtype.kind == "f" and scales.min() > 0):
                raise ValueError("scales must be positive, and may differ only along an axis whose length is 0")

    def precision(self, laplacian: Array) -> Array:
        """Return the eigenvalues of Omega^-1 from those of minus the (weighted) Laplacian, without `scales`."""
        if self.order is None or self._longest is None:
            raise ValueError("this prior's order or length is still to be learned; give both")
        return shifted_power(laplacian, self._longest**-2, self.order)

    def _for(self, A: Operator) -> Prior:
        if A.domain.scattered:
            raise ValueError(
                "a smoothness prior, which is the default, needs the whole unknown on each rank, and this operator "
                "scatters it. Pass prior=priors.Power(0), or a Precision or Covariance of an MPILinearOperator."
            )
        for name, given in (("length", self._aspect), ("axis_orders", self.axis_orders)):
            if given and len(given) != len(A.dims):
                raise ValueError(f"{name} has {len(given)} entries, but the unknown has the grid {A.dims}")
        if self._kept and (A._wraps or any(self.scales.shape[k - len(A.dims)] != A.dims[k] for k in self._kept)):
            raise ValueError(
                f"scales must broadcast against the grid {A.dims}, and cannot go with a periodic or unknown boundary; "
                "there, solve for each quantity alone"
            )
        return self

    def _is_diagonal(self, basis: Basis, A: Operator, is_complex: bool) -> bool:
        return Grid(A, is_complex, self.margin, self._kept).basis.same_as(basis)

    def _precisions(self, basis: Basis, strength: Array) -> Array:
        precision = self.precision(basis.weighted_laplacian(self._aspect))
        if self.scales is None and not any(self.axis_orders):
            return precision
        axes: Any = np.ix_(*basis.axis_laplacians or ())
        precision = precision.reshape([axis.size for axis in axes])
        for axis, order in zip(axes, self.axis_orders, strict=False):
            precision *= (axis + policy.AXIS_SHIFT) ** order
        return (precision if self.scales is None else precision / basis.xp.asarray(self.scales) ** 2).ravel()

    def _factor(self, grid: Grid | None, K: Array) -> Factor:
        assert grid
        vectors, precision = grid.columns, self._precisions(grid.whole, None)
        if len(precision) > 1 and precision[0] < 1e-14 * precision[1:].min():  # unpenalised, up to rounding
            precision[0] = 0
        return Factor.of_precisions(vectors, precision)

    def _parameters(self) -> Any:
        shape = [-1 if self.order is None else self.order, -1 if self._longest is None else 1 / self._longest]
        return [
            *shape,
            self.margin,
            *self._aspect,
            *self.axis_orders,
            *(() if self.scales is None else self.scales.flat),
        ]

    def _shape(self) -> tuple[float | None, float | None]:
        return self.order, self._longest

    def _with_shape(self, order: Any, length: Any, aspect: tuple[float, ...] = (), **more: Any) -> Prior:
        if not self.learned:
            return self
        aspect = aspect or self._aspect
        lengths = [weight and length and length * math.sqrt(weight) for weight in aspect] or length
        prior = Smoothness(order, lengths, margin=more.pop("margin", 0) or self.margin, **more)
        prior._aspect = aspect  # which lengths of None do not show
        return prior

    def __repr__(self) -> str:
        def short(value: Any) -> Any:
            return tuple(map(short, value)) if np.ndim(value) else value and float(f"{value:.4g}")

        extras = f", margin={self.margin}" * bool(self.margin)
        extras += f", axis_orders={short(self.axis_orders)}" * any(self.axis_orders)
        extras += "" if self.scales is None else f", scales={short(self.scales)}"
        return f"Smoothness(order={short(self.order)}, length={short(self.length)}{extras})"


class Adaptive(Smoothness):
    """A Gaussian prior whose variance follows the scene: high at edges and points, and low on flat ground.

    It starts from the fit of ``Smoothness()``, and learns the variance of each difference between neighbours by
    reweighting. With no prior given, it is used wherever that fit says that it will pay; naming it uses it always.

    Parameters
    ----------
    mean : float or array_like, optional
        As for `Smoothness`. The variance follows the departure from it.
    """

    _adaptive = True

    def __init__(self, mean: Any = None) -> None:
        super().__init__(mean=mean)

    def __repr__(self) -> str:
        return "Adaptive()"


def _longest_and_aspect(lengths: tuple[Any, ...]) -> tuple[float | None, tuple[float, ...]]:
    """Return the greatest of the lengths, or None if they are to be learned, and each one's squared share of it."""
    smoothed = {length for length in lengths if length != 0}
    if not smoothed or (len(smoothed) > 1 and smoothed & {None, math.inf}):
        raise ValueError(
            f"the lengths that are not 0 must exist, and be all finite, all inf or all None; got {lengths}. "
            "For no smoothing at all, use order=0"
        )
    longest = max(smoothed)
    return longest, tuple(1.0 if length == longest else length and (length / longest) ** 2 for length in lengths)


class Power(Prior):
    """``Omega = (K* K)^p`` with ``K = Sigma^(-1/2) A``, as in Lu, Niu and Werner (2020). ``Power(0)`` is Tikhonov's.

    Parameters
    ----------
    p : float
        At least 0; it may be fractional.
    mean : float or array_like, optional
        The default is 0.
    """

    _code = 1

    def __init__(self, p: float = 0.0, mean: Any = None) -> None:
        super().__init__(mean)
        self.p = self._power = positive(p, "p", zero=True)

    def _precisions(self, basis: Basis, strength: Array) -> Array:
        return strength**-self.p if self.p else 1.0

    def _factor(self, grid: Grid | None, K: Array) -> Factor:
        if not self.p:
            return Factor.of_variances(xp_of(K).eye(K.shape[1]), xp_of(K).ones(K.shape[1]))
        _, s, vh = thin_svd(K)
        return Factor.of_variances(vh.conj().T, without_rounding(s, K.shape) ** (2 * self.p))

    def _parameters(self) -> Any:
        return self.p

    def __repr__(self) -> str:
        return f"Power({self.p:g})"


class _Given(Prior):
    """A prior that is given by a symmetric `operator`."""

    operator: Operator
    _name = ""  # of the user's class that it stands for

    def _for(self, A: Operator) -> Prior:
        operator = acting_on(A.domain, self.operator, "the prior", f"the unknown has the grid {A.dims}")
        other = self if operator is self.operator else copy.copy(self)
        other.operator = operator
        return other

    def _is_diagonal(self, basis: Basis, A: Operator, is_complex: bool) -> bool:
        own = None if self.operator.explicit else self.operator.svd
        return own is not None and own.right.complete and own.left is own.right and own.right.same_as(basis)

    def _precisions(self, basis: Basis, strength: Array) -> Array:
        assert self.operator.svd
        eigenvalues = semi_definite(self.operator.svd.values.real)
        return eigenvalues if self._penalty else 1 / eigenvalues

    def _factor(self, grid: Grid | None, K: Array) -> Factor:
        values, vectors = eigenpairs(self.operator, f"the prior {type(self).__name__.lower()}")
        return (Factor.of_precisions if self._penalty else Factor.of_variances)(vectors, values)

    def _parameters(self) -> Any:
        return self.operator

    def __repr__(self) -> str:
        return f"{self._name or type(self).__name__}({self.operator.domain.size} x {self.operator.domain.size})"


class Covariance(_Given):
    """``Omega = C``.

    Parameters
    ----------
    C : array_like, sparse matrix or operator, shape (n, n)
        Symmetric and positive semi-definite. An array of shape (n,) is a diagonal.
    mean : float or array_like, optional
        The default is 0.
    """

    _code, _covariance = 2, property(lambda self: self.operator)  # type: ignore[assignment]

    def __init__(self, C: Any, mean: Any = None) -> None:
        super().__init__(mean)
        self.operator = as_symmetric(C, "the prior covariance")


class Precision(_Given):
    """``Omega^-1 = P``: the penalty is ``alpha (u - mean)* P (u - mean)``.

    Parameters
    ----------
    P : array_like, sparse matrix or operator, shape (n, n)
        Symmetric and positive semi-definite. It may be singular, if the data see its null space. An array of shape
        (n,) is a diagonal.
    mean : float or array_like, optional
        The default is 0.
    """

    _code, _penalty = 3, property(lambda self: self.operator)  # type: ignore[assignment]

    def __init__(self, P: Any, mean: Any = None) -> None:
        super().__init__(mean)
        self.operator = as_symmetric(P, "the prior precision")


class _Stationary(Precision):
    """The prior whose `variances` are a function of the Laplacian's eigenvalues.

    Its edges are periodic under a periodic `Convolution`, and otherwise reflecting.
    """

    def __init__(self, variances: Map, A: Operator, mean: Any, name: str) -> None:
        if A.domain.scattered:
            raise ValueError(f"{name} needs the whole unknown on each rank; define precision_matrix instead")
        basis = Fourier(A.dims, real=False) if A._boundary == "periodic" else Cosine(A.dims)
        with np.errstate(divide="ignore"):
            values = np.asarray(variances(np.array(basis.laplacian)))
        if values.shape != (basis.size,) or values.dtype.kind not in "iuf" or not (values >= 0).all():
            raise ValueError(f"{name} must return a real number for each eigenvalue, and none negative or NaN")
        if not (top := values[np.isfinite(values)].max(initial=0)) > 0:
            raise ValueError(f"{name} must be positive and finite for some eigenvalue")
        self._whole, self._values = basis, 1 / np.maximum(values, policy.LEAST_PRIOR_VARIANCE * top)
        super().__init__(Spectral(basis, self._values), mean)

    def _is_diagonal(self, basis: Basis, A: Operator, is_complex: bool) -> bool:
        return any(basis.same_as(own.svd.right) for own in (self.operator, self.operator.as_complex()) if own.svd)

    def _precisions(self, basis: Basis, strength: Array) -> Array:
        svd = (self.operator.as_complex() if basis.counts is None else self.operator).svd
        assert svd
        return svd.values

    def _factor(self, grid: Grid | None, K: Array) -> Factor:
        vectors = self._whole.forward(self._whole.xp.eye(self._whole.size))
        return Factor.of_precisions(vectors.real - vectors.imag, self._values)  # Hartley's basis, if it is Fourier's

    def _parameters(self) -> Any:
        return np.log(self._values.clip(1e-300))  # a product with P would show only its greatest eigenvalues
