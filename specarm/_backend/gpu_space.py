"""Vectors on a GPU, and copies of operators and priors for it. Imported only when a CuPy array appears."""

import copy
from types import MethodType
from typing import Any

import cupy
import numpy as np

from specarm._backend.arrays import Array, is_instance, on_gpu, scipy_for
from specarm._backend.kernels import floats
from specarm._backend.passes import fused
from specarm._backend.space import RUN, Draw, Movable, Space

_LEAST = 5e-324
"""Steps go on unwatched after a residual has vanished, and this keeps them from dividing 0 by 0."""


@fused
def _descend(
    x: Array,
    r: Array,
    next_x: Array,
    next_r: Array,
    direction: Array,
    image: Array,
    top: Any,
    bottom: Array,
    least: float,
) -> None:
    step = top / (bottom + least)
    next_x[...] = x + step * direction
    next_r[...] = r - step * image


@fused
def _turn(direction: Array, z: Array, top: Array, bottom: Any) -> None:
    direction *= top / bottom
    direction += z


class GpuSpace(Space):
    """Sums stay on the GPU until a decision needs them."""

    xp, unwatched, short = cupy, 4, 1 << 25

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

    def descend(self, x: Array, r: Array, direction: Array, image: Array, top: Any, bottom: Any) -> tuple[Array, Array]:
        if image.dtype != r.dtype:
            return super().descend(x.copy(), r.copy(), direction, image, top, bottom)
        following = cupy.empty(x.size, x.dtype), cupy.empty(r.size, r.dtype)
        _descend(*map(floats, (x, r, *following, direction, image)), top, bottom, _LEAST)
        return following

    def turn(self, direction: Array, z: Array, top: Any, bottom: Any) -> None:
        if on_gpu(top):
            _turn(floats(direction), floats(z), top, bottom + _LEAST)
        else:
            super().turn(direction, z, top, bottom)

    def _random(self, rng: np.random.Generator, draw: Draw, is_complex: bool) -> Array:
        if self.size <= RUN:
            return super()._random(rng, draw, is_complex)
        return draw(cupy.random.default_rng(int(rng.integers(1 << 62))), self.size)


def moved(thing: Any, done: dict[int, Any] | None = None) -> Any:
    """Return `thing` with all that it holds on the GPU. Parts that were one object still are, and a PSF stays."""
    done = {} if done is None else done
    if id(thing) in done:
        return done[id(thing)]
    if isinstance(thing, Movable):
        other = done[id(thing)] = copy.copy(thing)
        vars(other).update({name: moved(value, done) for name, value in vars(thing).items() if name != "psf"})
        other._settle(GpuSpace)
        return other
    if isinstance(thing, np.ndarray):
        done[id(thing)] = cupy.asarray(thing)
    elif is_instance(thing, "scipy.sparse", "sparray"):
        done[id(thing)] = scipy_for(cupy.empty(0), "sparse").csr_matrix(thing)
    elif isinstance(thing, tuple | list):
        return type(thing)(moved(item, done) for item in thing)
    elif isinstance(thing, MethodType):
        return MethodType(thing.__func__, moved(thing.__self__, done))
    return done.get(id(thing), thing)
