"""Vectors on a GPU."""

from typing import Any

import cupy
import numpy as np

from specarm._arrays import on_gpu
from specarm._space import RUN, Draw, Space
from specarm._types import Array


class GpuSpace(Space):
    """Sums stay on the GPU until a decision needs them."""

    xp = cupy

    def whole(self, size: int) -> Space:
        return GpuSpace(size)

    def take(self, thing: Any, name: str, columns: bool = False) -> Any:
        if on_gpu(thing) or np.ndim(thing) == 0:
            return thing
        if np.ma.is_masked(thing):
            raise ValueError(f"{name} has masked entries, which a GPU's arrays cannot hold; use Model(mask=...)")
        array = np.asarray(thing)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers; got {array.dtype}")
        return cupy.asarray(array.astype(array.dtype.newbyteorder("="), copy=False))

    def dots(self, *pairs: tuple[Array, Array], pending: tuple[Any, ...] = ()) -> list[float]:
        return cupy.stack([*(self._own_dot(a, b) for a, b in pairs), *pending]).get().tolist()

    def _random(self, rng: np.random.Generator, draw: Draw, is_complex: bool) -> Array:
        if self.size <= RUN:
            return super()._random(rng, draw, is_complex)
        return draw(cupy.random.default_rng(int(rng.integers(1 << 62))), self.size)
