"""Turn what users have into operators."""

from math import prod
from typing import Any, cast

import numpy as np

from specarm._backend import is_instance
from specarm._operators.arrays import as_numbers, precision_of
from specarm._operators.base import Operator, Scaled, columns_of, converted
from specarm._operators.matrices import Dense, Factored, Sparse
from specarm._operators.recognition import rebuild
from specarm._operators.subclassed import OwnProducts
from specarm._operators.svd import SVD
from specarm._operators.wrapped import Wrapped


def as_operator(
    thing: Any, dims: Any = None, dimsd: Any = None, *, svd: Any = None, check_adjoint: bool = True
) -> Operator:
    """Return a matrix, or another library's linear operator, as an `Operator`.

    Parameters
    ----------
    thing : Operator, array_like, sparse matrix, or PyLops, pylops-mpi or SciPy operator
        Or any object with `shape`, `matvec` and `rmatvec` on flat vectors. Matrices are copied.
    dims, dimsd : int or tuple of int, optional
        The grids of the unknown and of a frame. The default is the operator's own, or else flat.
    svd : tuple, optional
        Factors ``(U, s, Vh)`` as for `from_svd`. They are checked against the operator on random vectors.
    check_adjoint : bool
        Whether to test on random vectors that the operator is linear and that `rmatvec` is its adjoint.

    Returns
    -------
    Operator
        It has an `svd` if `thing` is a dense matrix, or a PyLops operator whose SVD can be read off.

    Notes
    -----
    Another library's operator is applied three or four times to seeded random vectors, to find out whether it is
    real or complex and how finely it rounds. Its own `dtype` is not trusted.
    """
    operator = _convert(thing, check_adjoint)
    if operator.real_range:
        raise ValueError(
            "the adjoint of a real-to-complex operator has complex unknowns and real data, which is not supported; "
            "write the unknown as its real and imaginary parts"
        )
    operator = operator._on_grids(dims, dimsd)
    return operator if svd is None else _with_svd(operator, svd)


def from_svd(U: Any, s: Any, Vh: Any, dims: Any = None, dimsd: Any = None) -> Operator:
    """Return the operator ``U @ diag(s) @ Vh``, after checking on random vectors that this is an SVD.

    Parameters
    ----------
    U : array_like or operator of shape (m, k)
        Orthonormal columns. Of an array with more than k columns, the first k are used.
    s : array_like of shape (k,)
        The gain of each mode, in any order; it may be zero, signed or complex.
    Vh : array_like or operator of shape (k, n)
        Orthonormal rows. Of an array with more than k rows, the first k are used.
    dims, dimsd : int or tuple of int, optional
        The grids of the unknown and of a frame. The default is the grids of `Vh` and `U`.
    """
    operator = _multiply_out(U, s, Vh)
    operator.svd.probe(operator)
    return operator._on_grids(dims, dimsd)


@converted.register(object)
def _convert(thing: Any, check_adjoint: bool) -> Operator:
    if isinstance(thing, Operator) and thing._is_users:
        operator, factors = _wrap(OwnProducts(thing), check_adjoint), thing.decompose()
        operator.window = thing.window
        return operator if factors is None else _with_svd(operator, factors)
    if isinstance(thing, Operator):
        return thing
    if is_instance(thing, "specarm._operators.pylops_view", "PylopsView"):
        return thing.operator._on_grids(thing.dims, thing.dimsd)
    if is_instance(thing, "scipy.sparse", "sparray") or is_instance(thing, "scipy.sparse", "spmatrix"):
        return Sparse(thing)
    if is_instance(thing, "cupyx.scipy.sparse", "sparray") or is_instance(thing, "cupyx.scipy.sparse", "spmatrix"):
        return Sparse(thing.get())
    if is_instance(thing, "pylops_mpi", "MPILinearOperator") or is_instance(
        thing, "pylops_mpi", "MPIStackedLinearOperator"
    ):
        from specarm._operators.mpi import distributed

        return distributed(thing, check_adjoint)
    if hasattr(thing, "matvec") and hasattr(thing, "shape"):
        return _wrap(thing, check_adjoint)
    if isinstance(thing, list | tuple) or hasattr(thing, "__array__"):
        return Dense(thing)
    raise TypeError(
        f"cannot use {type(thing).__name__} as an operator: pass a matrix, a PyLops or SciPy operator, or an object "
        "with shape, matvec and rmatvec. Two functions go in scipy.sparse.linalg.LinearOperator(shape, matvec, rmatvec)"
    )


def _wrap(thing: Any, check_adjoint: bool) -> Operator:
    operator: Operator
    operator = wrapped = Wrapped(thing)
    products = wrapped.probe(check_adjoint)
    if is_instance(thing, "pylops", "LinearOperator") and not wrapped.real_domain:
        try:
            guess = rebuild(thing)
        except (AttributeError, TypeError, ValueError):  # a class of that name, but not with the parts that we know
            guess = None
        if guess and guess.shape == wrapped.shape and products.match(guess, wrapped.precision):
            operator = guess
    m, n = operator.shape
    dims = None if operator.has_margin else _own_grid(thing, "dims", n)
    return operator._on_grids(dims, _own_grid(thing, "dimsd", m))


def _own_grid(thing: Any, name: str, size: int) -> Any:
    grid = getattr(thing, name, None)
    return grid if isinstance(grid, tuple | list) and prod(grid) == size else size


def _multiply_out(U: Any, s: Any, Vh: Any) -> Factored:
    values = as_numbers(s, "s", private=True)
    if values.ndim != 1:
        raise ValueError(f"s must have one axis; got shape {values.shape}")
    k = len(values)
    left, right = as_operator(U), as_operator(Vh)
    if isinstance(left, Dense) and left.shape[1] > k:
        left = Dense(left.matrix[:, :k])._on_grids(None, left.dimsd)
    if isinstance(right, Dense) and right.shape[0] > k:
        right = Dense(right.matrix[:k])._on_grids(right.dims, None)
    if not left.shape[1] == k == right.shape[0]:
        raise ValueError(f"for {k} values, U must have shape (m, {k}) and Vh ({k}, n); got {left.shape}, {right.shape}")
    if left.real_domain or right.real_domain:
        raise ValueError("a real-to-complex operator cannot be a factor of an SVD; use its complex form")
    dtype = np.result_type(left.dtype, values.dtype, right.dtype)
    operator = Factored(SVD(columns_of(left), values, columns_of(right.H)), dtype)
    stored = precision_of(*(factor for factor in (U, s, Vh) if isinstance(factor, np.ndarray)))
    operator.precision = max(left.precision, right.precision, stored)
    return cast(Factored, operator._on_grids(right.dims, left.dimsd))


def _with_svd(operator: Operator, factors: Any) -> Operator:
    if not isinstance(factors, tuple | list) or len(factors) != 3:
        raise TypeError("an SVD must be the three factors (U, s, Vh), as numpy.linalg.svd returns them")
    product = _multiply_out(*factors)
    if operator.real_domain:
        raise ValueError("a real-to-complex operator cannot be given an SVD; leave svd out")
    if product.dtype.kind == "c" and operator.dtype.kind != "c":
        raise ValueError(
            "the operator is real, but its SVD has complex factors; give real ones, or make the problem complex "
            "with (1 + 0j) * as_operator(A)"
        )
    # The shell keeps the algebra of the operator's own class from dropping the SVD.
    result = operator._copy() if isinstance(operator, Dense | Wrapped) else Scaled(operator, 1.0)
    result.svd, result.explicit = product.svd, False
    result.precision = max(operator.precision, product.precision)
    product.svd.probe(result)
    return result
