"""Checking the prior, mask and baseline of a `Model` against its operator, on every rank that shares it."""

import copy
from typing import Any

import numpy as np

from specarm._backend.space import Space
from specarm._checks import flat_on_grid
from specarm._operators import Diagonal, Operator
from specarm._operators.arrays import as_numbers
from specarm._types import Array
from specarm.priors import Covariance, Power, Precision, Prior, Smoothness


def checked_prior(prior: Prior, A: Operator) -> Prior:
    """Return `prior`, or a copy that acts on each rank's part of the unknown."""
    if not isinstance(prior, Smoothness | Power | Covariance | Precision):
        raise TypeError(f"prior must be an instance of a class in specarm.priors, such as Power(0); got {prior!r}")
    if isinstance(prior, Covariance | Precision):
        operator = acting_on(A.domain, prior.operator, "the prior", f"the unknown has the grid {A.dims}")
        if operator is not prior.operator:
            prior = copy.copy(prior)
            prior.operator = operator  # type: ignore[union-attr]
    elif isinstance(prior, Smoothness) and A.domain.scattered:
        raise ValueError(
            "a smoothness prior, which is the default, needs the whole unknown on each rank, and this operator "
            "scatters it. Pass prior=priors.Power(0), or a Precision or Covariance of an MPILinearOperator."
        )
    return prior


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


def checked_mean(mean: Array, A: Operator) -> Array:
    """Return the prior mean on the whole flat unknown; one for the reported window is continued past its edges."""
    if mean is None:
        return None
    mean = A.domain.take(mean, "the prior's mean")
    with A.domain.comm.agreed():
        mean = as_numbers(mean, "the prior's mean")
    if mean.ndim == 0:
        return np.full(A.shape[1], mean.item())
    window = tuple(part.stop - part.start for part in A.window)
    if mean.shape in (window, (np.prod(window),)):
        margins = [(part.start, n - part.stop) for part, n in zip(A.window, A.dims, strict=True)]
        mean = np.pad(mean.reshape(window), margins, mode="edge")
    return flat_on_grid(mean, A.dims, "the prior's mean")


def checked_mask(mask: Any, A: Operator) -> Array:
    """Return the flat mask, (m,); None if it hides nothing."""
    space = A.codomain
    mask = np.array(space.take(mask, "mask"))
    if mask.dtype.kind not in "biu" or space.total(not np.isin(mask, (0, 1)).all()):
        raise TypeError(f"mask must be an array of bool, with True at entries to ignore; got values of {mask.dtype}")
    mask = flat_on_grid(mask.astype(bool), A.dimsd, "mask")
    hidden = space.sum(mask)
    if hidden == space.size:
        raise ValueError("mask hides every entry; True marks an entry to ignore, as in numpy.ma")
    return mask if hidden else None


def checked_baseline(baseline: Any, A: Operator) -> Array:
    """Return a copy of the baseline's columns, (m, k)."""
    baseline = A.codomain.take(baseline, "baseline", columns=True)
    with A.codomain.comm.agreed():
        columns = as_numbers(baseline, "baseline", private=True)
    if columns.shape not in (A.dimsd, A.shape[:1]) and columns.shape[:-1] not in (A.dimsd, A.shape[:1]):
        raise ValueError(
            f"baseline must have shape (m, k) with m = {A.shape[0]}, one column a term; got {columns.shape}"
        )
    return columns.reshape(A.shape[0], -1)


def rms_diagonal(covariance: Operator) -> Any:
    """Return each entry's standard deviation if the matrix is stored, or else their rms from one probe."""
    if hasattr(covariance, "matrix"):
        return np.sqrt(covariance.matrix.diagonal().real)
    space = covariance.domain
    probe = space.signs(np.random.default_rng(0), False)
    return (space.dot(probe, covariance._matvec(probe)) / space.size) ** 0.5
