"""The inverses of many Hermitian positive definite Toeplitz matrices on a GPU, where a lattice would be too serial."""

import numpy as np

from specarm._backend.arrays import Array, fft, xp_of
from specarm._backend.passes import double, fused


@fused
def _reflect(u: Array, v: Array, next_u: Array, next_v: Array, top: Array, conjugate: Array, power: Array) -> None:
    next_u[...] = u - top / power * v
    next_v[...] = v - conjugate / power * u


def _predictors(lags: Array) -> tuple[Array, Array]:
    """Return the prediction error filter, (b, k), and the error's power, (k,), for one launch an order.

    Schur's recursion takes the filters along, as the response to an impulse. They grow as its generators shrink.
    """
    xp, order = xp_of(lags), len(lags)
    u, v, next_u, next_v = pairs = xp.zeros((4, order + 1, 2, lags.shape[1]), lags.dtype)
    pairs[:2, 1:, 0], pairs[:2, 1, 1] = lags, 1
    for k in range(1, order):
        top = u[k + 1, 0]
        _reflect(u[1:], v[:-1], next_u[1:], next_v[1:], top, top.conj() if top.dtype.kind == "c" else top, v[k, 0])
        u, v, next_u, next_v = next_u, next_v, u, v
    return u[1:, 1], v[order, 0].real


class GpuToeplitzInverses:
    """Each inverse is a difference of two products of triangular Toeplitz matrices (Gohberg and Semencul 1972).

    Memory is O(k b). The difference loses as many digits as the condition has, so it is taken in double precision.
    """

    def __init__(self, lags: Array) -> None:
        (forward, power), self._period = _predictors(lags), 1 << (2 * len(lags) - 1).bit_length()
        columns = xp_of(lags).zeros((2, *lags.T.shape), complex)
        columns[0], columns[1, :, 1:] = forward.T, forward[:0:-1].T.conj()
        self._filters = fft("fft", columns / np.sqrt(power)[:, None], self._period)
        self._adjoints = self._filters.conj()

    def apply(self, x: Array) -> Array:
        """Multiply each column of `x` (..., b, k) by its matrix's inverse. The result is complex128."""
        order, waves = x.shape[-2], fft("fft", np.moveaxis(double(x), -1, -2), self._period)
        halves = fft("ifft", waves[..., None, :, :] * self._adjoints, overwrite_x=True)[..., :order]
        waves = fft("fft", halves, self._period)
        waves *= self._filters
        return np.moveaxis(
            fft("ifft", waves[..., 0, :, :] - waves[..., 1, :, :], overwrite_x=True)[..., :order], -1, -2
        )
