"""The inverses of many small Hermitian positive definite Toeplitz matrices at once."""

from typing import Any

import numpy as np

from specarm._backend.arrays import Array, on_gpu
from specarm._backend.jit import kernel
from specarm._backend.threads import spread

_LANES = 64
"""Matrices that a kernel works on side by side."""


@kernel
def _schur(first: int, stop: int, lags: Array, reflection: Array, weight: Array) -> None:
    order = len(lags)  # this form of Levinson's recursion is as stable as Cholesky's
    u, v = np.empty((order, _LANES), lags.dtype), np.empty((order, _LANES), lags.dtype)
    for start in range(first * _LANES, stop * _LANES, _LANES):
        used = min(_LANES, lags.shape[1] - start)
        for j in range(order):
            for f in range(used):
                u[j, f] = v[j, f] = lags[j, start + f]
        for k in range(order):
            share = reflection[k, start:]
            for f in range(used if k else 0):
                share[f] = -u[k, f] / v[0, f].real
            for j in range(order - k):
                for f in range(used):
                    a, b = u[k + j, f], v[j, f]
                    u[k + j, f], v[j, f] = a + share[f] * b, b + share[f].conjugate() * a
            for f in range(used):
                weight[k, start + f] = 1 / v[0, f].real


@kernel
def _real_lattice(first: int, stop: int, reflection: Array, weight: Array, x: Array, width: tuple[int, ...]) -> None:
    order, lanes = len(x), len(width)  # a tuple's length is known when a kernel is compiled
    p, q = np.zeros((order, lanes), x.dtype), np.zeros((order, lanes), x.dtype)
    for block in range(first, stop):
        start, used = block * lanes, min(lanes, x.shape[1] - block * lanes)
        for j in range(order):
            line = x[j, start:]
            for f in range(used):
                p[j, f] = q[j, f] = line[f]
        for step in range(1, 2 * order):  # the analysis filter, the weights, then the filter's adjoint
            k = min(step, 2 * order - step)
            for j in range(order if k == order else 0):
                for f in range(lanes):
                    p[j, f], q[j, f] = 0, q[j, f] * weight[block, j, f]
            for j in range(order - k):
                a, b, share = p[j], q[k + j], reflection[block, k]
                for f in range(lanes):
                    a[f], b[f] = a[f] + share[f] * b[f], b[f] + share[f] * a[f]
        for j in range(order):
            line = x[j, start:]
            for f in range(used):
                line[f] = p[j, f] + q[j, f]


@kernel
def _lattice(first: int, stop: int, reflection: Array, weight: Array, x: Array, width: tuple[int, ...]) -> None:
    order, lanes = len(x), len(width)
    pr, pi = np.zeros((order, lanes), x.dtype), np.zeros((order, lanes), x.dtype)
    qr, qi = np.zeros((order, lanes), x.dtype), np.zeros((order, lanes), x.dtype)
    for block in range(first, stop):
        start, used = 2 * block * lanes, min(lanes, x.shape[1] // 2 - block * lanes)
        for j in range(order):
            line = x[j, start:]
            for f in range(used):
                pr[j, f] = qr[j, f] = line[2 * f]
                pi[j, f] = qi[j, f] = line[2 * f + 1]
        for step in range(1, 2 * order):
            k = min(step, 2 * order - step)
            for j in range(order if k == order else 0):
                for f in range(lanes):
                    pr[j, f], qr[j, f] = 0, qr[j, f] * weight[block, j, f]
                    pi[j, f], qi[j, f] = 0, qi[j, f] * weight[block, j, f]
            kr, ki = reflection[block, k % order, :lanes], reflection[block, k % order, lanes:]
            for j in range(order - k):
                ar, ai, br, bi = pr[j], pi[j], qr[k + j], qi[k + j]
                for f in range(lanes):
                    xr, xi, yr, yi = br[f], bi[f], ar[f], ai[f]
                    br[f], bi[f] = xr + kr[f] * yr - ki[f] * yi, xi + kr[f] * yi + ki[f] * yr
                    ar[f], ai[f] = yr + kr[f] * xr + ki[f] * xi, yi + kr[f] * xi - ki[f] * xr
        for j in range(order):
            line = x[j, start:]
            for f in range(used):
                line[2 * f], line[2 * f + 1] = pr[j, f] + qr[j, f], pi[j, f] + qi[j, f]


class ToeplitzInverses:
    """The inverses as lattice filters, on the host.

    Each is applied as ``L* D L`` with positive D, so it stays positive definite whatever the rounding. For k matrices
    of order b, memory is O(k b) and a product takes O(k b^2).

    Parameters
    ----------
    lags : ndarray, shape (b, k)
        The first column of each matrix.
    """

    def __init__(self, lags: Array) -> None:
        lags, self._packed = np.ascontiguousarray(lags), dict[Any, tuple[Array, Array]]()
        self._reflection, self._weight = np.zeros_like(lags), np.empty(lags.shape)
        spread(lambda *blocks: _schur(*blocks, lags, self._reflection, self._weight), -(-lags.shape[1] // _LANES))

    def _factors(self, dtype: Any) -> tuple[Array, Array]:
        """Return the reflections and the weights for vectors of this type, (blocks, b, lanes)."""
        if dtype not in self._packed:
            (order, count), real = self._weight.shape, np.finfo(dtype).dtype
            is_complex, lanes = self._reflection.dtype.kind == "c", 1 if count == 1 else _LANES
            copies = 1 + (dtype.kind == "c" and not is_complex)  # the two parts of an entry then have the same filter

            def blocks(factor: Array) -> Array:
                padded = np.zeros((order, -(-count * copies // lanes) * lanes), real)
                padded[:, : count * copies] = factor.repeat(copies, 1)
                return padded.reshape(order, -1, lanes).transpose(1, 0, 2)

            parts = (self._reflection.real, self._reflection.imag) if is_complex else (self._reflection,)
            pair = np.dstack([blocks(part) for part in parts]), blocks(self._weight)
            self._packed[dtype] = np.ascontiguousarray(pair[0]), np.ascontiguousarray(pair[1])
        return self._packed[dtype]

    def apply(self, x: Array) -> Array:
        """Multiply each column of `x` (..., b, k) by its matrix's inverse, in its precision. `x` may be destroyed."""
        is_complex = self._reflection.dtype.kind == "c"
        x = np.ascontiguousarray(x, np.result_type(x.dtype, np.complex64 if is_complex else np.float32))
        (reflection, weight), lattice = self._factors(x.dtype), _lattice if is_complex else _real_lattice

        def work(first: int, stop: int) -> None:
            for columns in x.view(weight.dtype).reshape(-1, x.shape[-2], x.shape[-1] * x.itemsize // weight.itemsize):
                lattice(first, stop, reflection, weight, columns, (0,) * weight.shape[2])

        if x.size * x.shape[-2] < 1 << 20:
            work(0, len(weight))
        else:
            spread(work, len(weight))
        return x


def toeplitz_inverses(lags: Array) -> Any:
    """Return `ToeplitzInverses`, or its counterpart for the GPU that `lags` lie on."""
    if on_gpu(lags):
        from specarm._backend.gpu_toeplitz import GpuToeplitzInverses

        return GpuToeplitzInverses(lags)
    return ToeplitzInverses(lags)
