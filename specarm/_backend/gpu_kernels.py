"""The GPU's forms of `specarm._backend.kernels`, with the same arguments.

CuPy fuses the element-wise ones, and those that also sum are written in CUDA C. `group` also serves on the host,
until its kernel is worth compiling.
"""

import functools
import sys
from typing import Any

import numpy as np

from specarm._backend.arrays import Array, on_gpu
from specarm._backend.passes import fused

_OWN = 16
"""The entries of one thread. They lie `threads` apart, so that neighbouring threads read neighbouring entries."""
_WORTH_A_KERNEL = 1 << 14

_SOURCES = {
    "welford": (
        "raw T frames, raw float64 steps, int64 count, int64 entries, int64 threads",
        "raw float64 mean, raw float64 scatter, raw float64 parts, float64 total",
        """
        double m[OWN], s[OWN], sum = 0;
        for (int g = 0; g < OWN; g++) {
            long long at = i + g * threads;
            m[g] = at < entries ? mean[at] : 0.0;
            s[g] = at < entries ? scatter[at] : 0.0;
        }
        for (long long j = 0; j < count; j++) {
            double pull = steps[j], weight = steps[count + j], energy = 0;
            for (int g = 0; g < OWN; g++) {
                long long at = i + g * threads;
                double y = frames[j * entries + (at < entries ? at : entries - 1)];
                double d = at < entries ? y - m[g] : 0.0;
                m[g] += pull * d;
                s[g] += weight * (d * d);
                energy += d * d;
            }
            parts[j * threads + i] = energy;
            sum += energy;
        }
        for (int g = 0; g < OWN; g++) {
            long long at = i + g * threads;
            if (at < entries) { mean[at] = m[g]; scatter[at] = s[g]; }
        }
        total = sum
        """,
    ),
    "dot": (
        "raw T a, raw U b, int64 entries, int64 threads",
        "float64 total",
        """
        double sum = 0;
        for (long long at = i; at < entries; at += threads) sum += double(a[at]) * double(b[at]);
        total = sum
        """,
    ),
}
"""The inputs, outputs and body of each `cupy.ElementwiseKernel`."""


def _xp(x: Array) -> Any:
    return sys.modules["cupy"] if on_gpu(x) else x.__array_namespace__()


@functools.cache
def _compiled(cupy: Any, name: str) -> Any:
    inputs, outputs, body = _SOURCES[name]
    return cupy.ElementwiseKernel(inputs, outputs, body.replace("OWN", str(_OWN)), f"specarm_{name}")


def welford(frames: Array, pull: Array, weight: Array, mean: Array, scatter: Array) -> Array:
    """Read each frame once, in one launch. The mean and the scatter of a thread's entries stay in its registers."""
    cupy, (count, size) = _xp(frames), frames.shape
    threads = -(-size // _OWN)
    steps, parts, totals = cupy.asarray(np.append(pull, weight)), cupy.empty(count * threads), cupy.empty(threads)
    _compiled(cupy, "welford")(frames.ravel(), steps, count, size, threads, mean, scatter, parts, totals)
    # A sum along an axis would give each frame only one block of threads.
    return totals.sum().reshape(1) if count == 1 else parts.reshape(count, threads) @ cupy.ones(threads)


@fused
def relax(state: Array, share: Array, data: Array) -> None:
    state += share * (data - state)


@fused
def relax_pair(one: Array, two: Array, t01: Array, t11: Array, b0: Array, b1: Array, carry: float, data: Array) -> None:
    residual = data - one
    change = t01 * two + b0 * residual
    two *= t11
    two += carry * one + b1 * residual
    one += change


def dot(a: Array, b: Array) -> Array:
    xp = _xp(a)
    if on_gpu(a) and a.size >= _WORTH_A_KERNEL and not a.dtype == b.dtype == np.float64:  # without copies in float64
        parts = xp.empty(threads := -(-a.size // _OWN))
        _compiled(xp, "dot")(a, b, a.size, threads, parts)
        return parts.sum()
    return xp.asarray(a, dtype=xp.float64) @ xp.asarray(b, dtype=xp.float64)


@fused
def combine(target: Array, keep: float, scale: Any, other: Array) -> None:
    target *= keep
    target += scale * other


@fused
def kalman(
    mean: Array, pull: Array, kept: Array, variance: Array, information: Array, rate: Array, data: Array, dt: float
) -> None:
    spread = variance + rate * dt
    weight, innovation = dt / (1 + spread * dt), data - mean
    pull += kept * weight * innovation
    information += kept * weight * kept
    mean += spread * weight * innovation
    kept *= weight / dt
    variance[...] = spread * weight / dt


def tally(cell: Array, counts: Array, coefficients: Array, power: Array) -> None:
    power += np.bincount(cell, counts * np.abs(coefficients) ** 2, len(power))


def group(gain: Array, laplacian: Array, counts: Array, scales: tuple[float, float], cell: Array, sums: Array) -> None:
    row = (2 * 1023 - ((gain * scales[0]).view(np.int64) >> 51)).clip(0, 255)
    cell[...] = 256 * row + (8 * 1023 - ((laplacian * scales[1]).view(np.int64) >> 49)).clip(0, 255)
    for column, amount in enumerate((counts, counts * gain, counts * laplacian)):
        sums[:, column] = np.bincount(cell, amount, len(sums))
