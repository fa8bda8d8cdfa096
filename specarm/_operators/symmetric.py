"""Covariances and precisions: symmetric positive semi-definite matrices or operators that a user hands over."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from specarm._backend import Array, Space, is_distributed, is_instance, raising
from specarm._operators.adapters import as_operator
from specarm._operators.arrays import as_numbers
from specarm._operators.base import Operator
from specarm._operators.matrices import Diagonal


def as_symmetric(thing: Any, name: str) -> Operator:
    """Return `thing` as an operator, after probing that it is symmetric and positive. A 1-D array is a diagonal."""
    if is_distributed(thing):
        from specarm._operators.mpi import distributed_diagonal

        thing = distributed_diagonal(thing)
    elif is_instance(thing, "pylops_mpi", "MPILinearOperator") or is_instance(
        thing, "pylops_mpi", "MPIStackedLinearOperator"
    ):
        thing = as_operator(thing, check_adjoint=False)
    elif hasattr(thing, "matvec") and not isinstance(thing, Operator):  # it need not have an adjoint: it is its own
        _require_square(thing.shape, name)
        itself = SimpleNamespace(shape=thing.shape, matvec=thing.matvec, rmatvec=thing.matvec)
        thing = as_operator(itself, check_adjoint=False)
    elif not isinstance(thing, Operator) and np.ndim(thing) == 1:
        thing = Diagonal(as_numbers(thing, name))
    operator = as_operator(thing)
    _require_square((operator.codomain.size, operator.domain.size), name)
    rng, space = np.random.default_rng(0), operator.domain
    x, y = (space.normal(rng, operator.dtype.kind == "c") for _ in range(2))
    ax, ay = operator._matvec(x), operator._matvec(y)
    limit = np.sqrt(operator.precision) * (space.norm(ax) + space.norm(ay))
    if not abs(space.dot(y, ax) - space.dot(ay, x)) <= limit:
        raise ValueError(f"{name} is not symmetric; if that is only rounding, pass its average with its transpose")
    negative = isinstance(operator, Diagonal) and bool(space.total((operator.values.real < 0).any()))
    if negative or not min(space.dot(x, ax), space.dot(y, ay)) > 0:
        raise ValueError(f"{name} is zero or has negative eigenvalues; it must be positive semi-definite")
    return operator


def _require_square(shape: tuple[int, ...], name: str) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"{name} must be square; got shape {tuple(shape)}")


def eigenpairs(operator: Operator, name: str) -> tuple[Array, Array]:
    """Return the eigenvalues (n,), with rounding set to 0, and eigenvectors (n, n) of a semi-definite operator."""
    if isinstance(operator, Diagonal):
        return operator.values.real.ravel(), operator.domain.xp.eye(operator.shape[0])
    with raising(matrix := operator.todense()):
        values, vectors = np.linalg.eigh(matrix)
    if values[0] < -np.sqrt(operator.precision) * values[-1]:
        raise ValueError(
            f"{name} has the negative eigenvalue {float(values[0]):.3g}; it must be positive semi-definite"
        )
    return np.where(values > 8 * np.finfo(float).eps * values[-1], values, 0.0), vectors


def semi_definite(eigenvalues: Array) -> Array:
    """Return a prior's eigenvalues, with those that rounding made negative set to 0."""
    if eigenvalues.min() < -1e-6 * eigenvalues.max():
        raise ValueError("the prior has negative eigenvalues; it must be positive semi-definite")
    return eigenvalues.clip(0)


def square_root(eigenvalues: Array) -> Array:
    """Return the root of a prior's eigenvalues."""
    return np.sqrt(semi_definite(eigenvalues))


def acting_on(space: Space, operator: Operator, name: str, need: str) -> Operator:
    """Return a covariance or precision for the vectors of `space`. A whole diagonal is cut to each rank's part."""
    own = operator.domain
    if own.size != space.size:
        raise ValueError(f"{name} has shape {(own.size, own.size)}, but {need}")
    if space.scattered and isinstance(operator, Diagonal):
        from specarm._operators.mpi import distributed_diagonal

        return distributed_diagonal(space.give(space.take(own.give(operator.values.ravel()), name)))
    if own.scattered != space.scattered or space.total(own.held != space.held):
        raise ValueError(f"{name} must be split among the ranks exactly as the vectors that it acts on")
    return operator


@dataclass(frozen=True)
class Factor:
    """A prior as ``u = (vectors * scales) @ white + vectors[:, free] @ anything``; `scales` is 0 where `free`."""

    vectors: Array
    scales: Array
    free: Array

    @classmethod
    def of_precisions(cls, vectors: Array, precision: Array) -> "Factor":
        """Make the prior that has these precisions along `vectors`."""
        free = precision == 0
        return cls(vectors, np.where(free, 0, np.where(free, 1, precision) ** -0.5), free)

    @classmethod
    def of_variances(cls, vectors: Array, variance: Array) -> "Factor":
        """Make the prior that has these variances along `vectors`."""
        return cls(vectors, np.sqrt(variance), np.zeros_like(variance, bool))
