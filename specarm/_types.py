"""Names for the array types in annotations."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, or an array of another library that behaves like one."""

Seed: TypeAlias = int | np.random.Generator | None
"""Whatever `numpy.random.default_rng` takes."""
