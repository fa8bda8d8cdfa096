"""Argument checks and broadcasting, shared by the calculators."""

from collections.abc import Callable

import numpy as np

from specarm._backend import Array
from specarm._operators import as_numbers


class HypothesisError(ValueError):
    """A result was asked for outside the hypotheses under which it is proved. The message names the hypothesis."""


def require(holds: object, hypothesis: str) -> None:
    """Raise a `HypothesisError` that names `hypothesis`, unless it holds."""
    if not holds:
        raise HypothesisError(hypothesis)


def numbers(name: str, value: Array, zero: bool = False) -> Array:
    """Return `value` as a float array whose entries are finite and positive, or also zero if `zero`."""
    array = as_numbers(value, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real")
    good = array >= 0 if zero else array > 0
    if not good.all():
        raise ValueError(f"{name} must be {'non-negative' if zero else 'positive'}; got {array[~good][0]}")
    return array


def plain(array: Array) -> Array:
    """Return a float for an array without axes, and any other array as it is."""
    return float(array) if np.ndim(array) == 0 else array


def over(function: Callable[..., tuple[float, ...]], outputs: int, *arrays: Array) -> list[Array]:
    """Call `function` at each point of the broadcast arrays in turn, so that memory stays that of one spectrum."""
    points = np.broadcast(*arrays)
    values = np.array([function(*point) for point in points], dtype=float).reshape(*points.shape, outputs)
    return [plain(values[..., i]) for i in range(outputs)]
