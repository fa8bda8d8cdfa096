"""Checks of arguments, with messages that name the argument and the way out."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def positive(value: object, name: str, *, zero: bool = False, infinite: bool = False) -> float:
    """Return `value` as a float if it is a real number above 0; `zero` and `infinite` admit those ends."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number; got {value!r}")
    number = float(value)
    if not (0 < number < math.inf or (zero and number == 0) or (infinite and number == math.inf)):
        kind = "non-negative" if zero else "positive"
        raise ValueError(f"{name} must be {kind}{'' if infinite else ' and finite'}; got {number!r}")
    return number


def whole(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int, if it is a whole number in the range."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {span}; got {value!r}")
    return int(value)


def flat_on_grid(array: Any, grid: tuple[int, ...], name: str) -> Any:
    """Return `array` flattened, if it has the shape `grid` or is flat already."""
    if array.shape not in (grid, (math.prod(grid),)):
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {grid} or be flat with as many entries")
    return array.reshape(-1)


def one_of(value: object, choices: tuple[str, ...], name: str) -> str:
    """Return `value` if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value
