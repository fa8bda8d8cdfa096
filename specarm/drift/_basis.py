"""The real Fourier basis on a circle of period 1: 1, then sqrt2 cos(2 pi k x) and sqrt2 sin(2 pi k x) for each k."""

import numpy as np
import scipy.fft
import scipy.linalg

from specarm._backend import Array

_ROOT2 = np.sqrt(2)


def wavenumbers(size: int) -> Array:
    """Return 2 pi k for each of the first `size` functions."""
    return 2 * np.pi * ((np.arange(size) + 1) // 2)


def functions(x: Array, size: int) -> Array:
    """Return the first `size` functions at the points `x`, in shape (len(x), size)."""
    waves = np.exp(1j * np.outer(x % 1, wavenumbers(size)[1::2]))
    return np.column_stack([np.ones(len(x)), _ROOT2 * waves.view(float)])


def integrals(x: Array, size: int) -> Array:
    """Return the integrals of the functions from 0 to `x`, in shape (len(x), size)."""
    values = differentiate((functions(x, size) - functions(np.zeros(1), size)).T, power=-1).T * -1
    values[:, 0] = x
    return values


def differentiate(coefficients: Array, power: int = 1) -> Array:
    """Differentiate (`power` 1) or integrate (-1) the waves of a series along axis 0; the constant is dropped.

    Both maps are skew, so minus the result turns sums of the functions into sums of their derivatives or integrals.
    """
    factor = power * wavenumbers(len(coefficients))[1::2] ** power
    result = np.zeros_like(coefficients)
    result[1::2] = (factor * coefficients[2::2].T).T
    result[2::2] = (-factor * coefficients[1::2].T).T
    return result


def on_grid(coefficients: Array, nodes: int) -> Array:
    """Sum a series, along axis 0, at the points ``arange(nodes) / nodes``."""
    spectrum = np.concatenate([coefficients[:1], (coefficients[1::2] - 1j * coefficients[2::2]) / _ROOT2])
    return scipy.fft.irfft(spectrum, nodes, axis=0, norm="forward")


def project(weights: Array, size: int) -> Array:
    """Return the sum of each function over such a grid, weighted along axis 0: the transpose of `on_grid`."""
    return _to_real(scipy.fft.rfft(weights, axis=0)[: size // 2 + 1].conj())


def gram(weights: Array, size: int) -> Array:
    """Return the weighted sum over the grid of each product of two functions, in shape (size, size)."""
    moments = scipy.fft.rfft(weights)[:size].conj()
    top = size // 2
    sums = scipy.linalg.hankel(moments[: top + 1], moments[top:])
    differences = scipy.linalg.toeplitz(moments[: top + 1].conj(), moments[: top + 1]).T
    cosines, sines = _to_real((sums + differences) / 2), _to_real((sums - differences) / 2j)
    return _to_real((cosines + 1j * sines).T)


def smooth(weights: Array, width: float) -> Array:
    """Convolve non-negative weights on such a grid with a wrapped Gaussian of standard deviation `width`."""
    nodes = len(weights)
    bell = np.exp(-0.5 * (np.arange(-4 * nodes, 4 * nodes) / nodes / min(width, 1)) ** 2).reshape(8, nodes).sum(axis=0)
    return np.maximum(scipy.fft.irfft(scipy.fft.rfft(weights) * scipy.fft.rfft(bell / bell.sum())), 0)


def _to_real(moments: Array) -> Array:
    """Turn sums of exp(2 pi i k x), k >= 0 along axis 0, into sums of the real functions."""
    result = np.empty((2 * len(moments) - 1, *moments.shape[1:]))
    result[0], result[1::2], result[2::2] = moments[0].real, _ROOT2 * moments[1:].real, _ROOT2 * moments[1:].imag
    return result
