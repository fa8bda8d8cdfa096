"""Gaussian priors ``N(mean, Omega / alpha)`` for the unknown. Each class gives the shape Omega; alpha is its scale.

Every prior takes `mean`: a number, or an array on the unknown's grid, in the unknown's units.
"""

from typing import Any

from specarm._backend.arrays import is_distributed
from specarm._backend.kernels import shifted_power
from specarm._backend.space import Movable
from specarm._checks import positive, whole
from specarm._operators.arrays import as_numbers
from specarm._operators.symmetric import as_symmetric
from specarm._types import Array

__all__ = ["Covariance", "Power", "Precision", "Prior", "Smoothness"]


class Prior(Movable):
    """What the four priors share.

    Attributes
    ----------
    mean : ndarray or None
        The prior mean, if one was given.
    learned : bool
        Whether the data still have to choose part of the shape.
    """

    learned = False
    _code: int  # stands for the class in checkpoints, so it must never change

    def __init__(self, mean: Any = None) -> None:
        self.mean: Array = mean
        if mean is not None and not is_distributed(mean):
            self.mean = as_numbers(mean, "the prior's mean", private=True)


class Smoothness(Prior):
    """``Omega = (length^-2 - Laplacian)^-order`` on the unknown's grid: a Matern field. This is the default prior.

    Parameters
    ----------
    order : float, optional
        At least 0. Order 0 is white, 1 penalises slopes and 2 curvatures. None lets the evidence choose.
    length : float, optional
        The correlation length, in grid steps; `math.inf` leaves a constant unpenalised. None lets the evidence choose.
    mean : float or array_like, optional
        The default is 0; with a `Convolution` and a shape still to be learned, it is the frame's mean level.
    margin : int
        Grid steps by which the field goes on past each edge, so that it need not be flat there.

    Notes
    -----
    The Laplacian has unit spacing and reflecting edges. With a periodic `Convolution` it is periodic, and with an
    unknown boundary the field goes on past the scene.
    """

    _code = 0

    def __init__(
        self, order: float | None = None, length: float | None = None, mean: Any = None, *, margin: int = 0
    ) -> None:
        super().__init__(mean)
        self.order = None if order is None else positive(order, "order", zero=True)
        self.length = None if length is None else positive(length, "length", infinite=True)
        if self.order is not None and self.order > 8:
            raise ValueError(f"order must be at most 8, beyond which double precision fails; got {order!r}")
        self.margin: int = whole(margin, "margin", 0)
        if self.order == 0 and self.length is None:
            self.length = 1.0
        self.learned = self.order is None or self.length is None

    def precision(self, laplacian: Array) -> Array:
        """Return the eigenvalues of Omega^-1 from those of minus the Laplacian."""
        if self.order is None or self.length is None:
            raise ValueError("this prior's order or length is still to be learned; give both")
        return shifted_power(laplacian, self.length**-2, self.order)

    def __repr__(self) -> str:
        order, length = (None if value is None else float(f"{value:.4g}") for value in (self.order, self.length))
        return f"Smoothness(order={order}, length={length}{f', margin={self.margin}' if self.margin else ''})"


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
        self.p = positive(p, "p", zero=True)

    def __repr__(self) -> str:
        return f"Power({self.p:g})"


class Covariance(Prior):
    """``Omega = C``.

    Parameters
    ----------
    C : array_like, sparse matrix or operator, shape (n, n)
        Symmetric and positive semi-definite. An array of shape (n,) is a diagonal.
    mean : float or array_like, optional
        The default is 0.
    """

    _code = 2

    def __init__(self, C: Any, mean: Any = None) -> None:
        super().__init__(mean)
        self.operator = as_symmetric(C, "the prior covariance")

    def __repr__(self) -> str:
        return "Covariance({} x {})".format(*[self.operator.domain.size] * 2)


class Precision(Prior):
    """``Omega^-1 = P``: the penalty is ``alpha (u - mean)* P (u - mean)``.

    Parameters
    ----------
    P : array_like, sparse matrix or operator, shape (n, n)
        Symmetric and positive semi-definite. It may be singular, if the data see its null space. An array of shape
        (n,) is a diagonal.
    mean : float or array_like, optional
        The default is 0.
    """

    _code = 3

    def __init__(self, P: Any, mean: Any = None) -> None:
        super().__init__(mean)
        self.operator = as_symmetric(P, "the prior precision")

    def __repr__(self) -> str:
        return "Precision({} x {})".format(*[self.operator.domain.size] * 2)
