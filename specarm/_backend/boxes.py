"""Running averages whose cost does not grow with their width."""

from math import prod

import numpy as np

from specarm._backend.arrays import Array, on_gpu, scipy_for
from specarm._backend.jit import kernel
from specarm._backend.threads import spread

_WORTH_A_KERNEL = 1 << 17
_LANES = 256
_DIRECT_UP_TO = 32
"""The width up to which CuPy's filter, a plain convolution, is quicker than differences of a cumulative sum."""


@kernel
def _running(first: int, stop: int, field: Array, rows: Array, result: Array) -> None:
    _, length, inner = field.shape
    width, blocks, total = len(rows) - length, -(-inner // _LANES), np.zeros(_LANES)
    for piece in range(first, stop):
        outer, start = piece // blocks, piece % blocks * _LANES
        used = min(_LANES, inner - start)
        for f in range(used):
            total[f] = 0
        for j in range(width):
            for f in range(used):
                total[f] += field[outer, rows[j], start + f]
        for j in range(length):
            old, new, out = (
                field[outer, rows[j], start:],
                field[outer, rows[j + width], start:],
                result[outer, j, start:],
            )
            for f in range(used):
                out[f] = total[f] * (1 / width)
                total[f] += np.float64(new[f]) - old[f]


def box_mean(field: Array, width: int, axis: int) -> Array:
    """Average a real `field` over an odd `width` along one axis, with reflecting edges. Sums are in double."""
    length, inner = field.shape[axis], prod(field.shape[axis + 1 :])
    if on_gpu(field) and width > _DIRECT_UP_TO:
        edges = [(width // 2 + 1, width // 2)]
        lines = np.pad(np.moveaxis(field, axis, -1), [(0, 0)] * (field.ndim - 1) + edges, mode="symmetric")
        sums = np.cumsum(lines.astype(float), axis=-1)
        return np.moveaxis(((sums[..., width:] - sums[..., :length]) / width).astype(field.dtype), -1, axis)
    if on_gpu(field) or field.size < _WORTH_A_KERNEL or inner < 16:  # SciPy is slow only across distant rows
        return scipy_for(field, "ndimage").uniform_filter(field, [width if a == axis else 1 for a in range(field.ndim)])
    rows = np.pad(np.arange(length), (width // 2, width // 2 + 1), mode="symmetric")
    stacked = np.ascontiguousarray(field).reshape(-1, length, inner)
    result = np.empty_like(stacked)
    spread(lambda *pieces: _running(*pieces, stacked, rows, result), len(stacked) * -(-inner // _LANES))
    return result.reshape(field.shape)
