"""The numba kernels of the filters and engines. Callers check shapes; complex arrays come as pairs of floats."""

from typing import Any

import numpy as np

from specarm._backend.arrays import Array, host, on_gpu, xp_of
from specarm._backend.jit import Deferred, Index, kernel
from specarm._backend.threads import spread

PIECE = 1 << 14
"""Entries in one piece of work: a few arrays of this length stay in a core's second-level cache."""

RUN = 32
"""Neighbouring entries that `spans` sums up together."""

_WORTH_THREADS = 1 << 18
_SPANS, _JUMPS, _GROUP = Deferred(1 << 27), Deferred(1 << 23), Deferred(1 << 22)


def floats(x: Array) -> Array:
    """View a contiguous flat array as real numbers: a complex entry becomes two."""
    return x.view(x.real.dtype) if x.dtype.kind == "c" else x


def _gpu() -> Any:
    from specarm._backend import gpu_kernels as kernels

    return kernels


def _over_pieces(function: Array, size: int, *args: object, passes: int = 1) -> None:
    pieces = -(-size // PIECE)
    if size * passes < _WORTH_THREADS:
        function(0, pieces, *args)
    else:
        spread(lambda first, stop: function(first, stop, *args), pieces)


@kernel
def _welford(
    first: int, stop: int, frames: Array, pull: Array, weight: Array, mean: Array, scatter: Array, energy: Array
) -> None:
    count = frames.shape[0]
    for piece in range(first, stop):
        entries = range(Index(piece * PIECE), Index(min((piece + 1) * PIECE, mean.size)))
        for j in range(0, count - 3, 4):  # four frames a pass, so that the state is read and written a quarter as often
            p0, p1, p2, p3 = pull[j], pull[j + 1], pull[j + 2], pull[j + 3]
            w0, w1, w2, w3 = weight[j], weight[j + 1], weight[j + 2], weight[j + 3]
            e0 = e1 = e2 = e3 = 0.0
            for i in entries:
                d0 = frames[j, i] - mean[i]
                m1 = mean[i] + p0 * d0
                d1 = frames[j + 1, i] - m1
                m2 = m1 + p1 * d1
                d2 = frames[j + 2, i] - m2
                m3 = m2 + p2 * d2
                d3 = frames[j + 3, i] - m3
                mean[i] = m3 + p3 * d3
                scatter[i] += w0 * (d0 * d0) + w1 * (d1 * d1) + w2 * (d2 * d2) + w3 * (d3 * d3)
                e0, e1, e2, e3 = e0 + d0 * d0, e1 + d1 * d1, e2 + d2 * d2, e3 + d3 * d3
            energy[piece, j], energy[piece, j + 1], energy[piece, j + 2], energy[piece, j + 3] = e0, e1, e2, e3
        for j in range(count - count % 4, count):
            p, w, e = pull[j], weight[j], 0.0
            for i in entries:
                d = frames[j, i] - mean[i]
                mean[i] += p * d
                scatter[i] += w * (d * d)
                e += d * d
            energy[piece, j] = e


def welford(frames: Array, pull: Array, weight: Array, mean: Array, scatter: Array) -> Array:
    """Fold real `frames` (k, m) into `mean` and `scatter` (m,) in place; return each frame's sum of d^2, (k,).

    For frame j with d = frame - mean: ``mean += pull[j] d`` and ``scatter += weight[j] d^2``.
    """
    if on_gpu(mean):
        return host(_gpu().welford(frames, pull, weight, mean, scatter))
    energy = np.empty((-(-mean.size // PIECE), len(frames)))
    _over_pieces(_welford, mean.size, frames, pull, weight, mean, scatter, energy, passes=len(frames))
    return energy.sum(axis=0)


@kernel
def _welford_where(
    first: int, stop: int, y: Array, seen: Array, dt: float, exposure: Array, mean: Array, scatter: Array, energy: Array
) -> None:
    for piece in range(first, stop):
        total = 0.0
        for i in range(Index(piece * PIECE), Index(min((piece + 1) * PIECE, mean.size))):
            d, pull = y[i] - mean[i], seen[i] * dt / (exposure[i] + dt)
            added = pull * exposure[i] * d * d
            mean[i] += pull * d
            scatter[i] += added
            total += added
            exposure[i] += seen[i] * dt
        energy[piece] = total


def welford_where(y: Array, seen: Array, dt: float, exposure: Array, mean: Array, scatter: Array) -> float:
    """Fold the `seen` entries of one real frame into their `exposure`, `mean` and `scatter`; return what that gains."""
    if on_gpu(mean):
        pull = seen * dt / (exposure + dt)
        added = pull * exposure * (y - mean) ** 2
        mean += pull * (y - mean)
        scatter += added
        exposure += seen * dt
        return float(added.sum())
    energy = np.empty(-(-mean.size // PIECE))
    _over_pieces(_welford_where, mean.size, y, seen, dt, exposure, mean, scatter, energy)
    return float(energy.sum())


@kernel
def _spans(first: int, stop: int, frames: Array, top: Array, bottom: Array, widest: Array, total: Array) -> None:
    last = frames.shape[0] - 1
    for piece in range(first, stop):
        lo, size = Index(piece * PIECE), Index(min(PIECE, frames.shape[1] - piece * PIECE))
        for i in range(size):
            top[i] = bottom[i] = frames[last, lo + i]
        for j in range(0, last, 4):
            k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            for i in range(size):
                y0, y1, y2, y3 = frames[j, lo + i], frames[k, lo + i], frames[m, lo + i], frames[n, lo + i]
                top[i], bottom[i] = max(top[i], y0, y1, y2, y3), min(bottom[i], y0, y1, y2, y3)
        for i in range(size, Index(PIECE)):
            top[i] = bottom[i] = 0
        for run in range(PIECE // RUN):
            greatest = summed = 0.0
            for i in range(Index(RUN)):
                span = np.float64(top[Index(run * RUN) + i]) - bottom[Index(run * RUN) + i]
                greatest, summed = max(greatest, span), summed + span
            widest[piece, run], total[piece, run] = greatest, summed


def spans(frames: Array) -> tuple[Array, Array]:
    """Return on the host the greatest and the mean, in each `RUN`, of the entries' ranges over real `frames` (k, m)."""
    size, runs = frames.shape[1], -(-frames.shape[1] // RUN)
    if on_gpu(frames) or not _SPANS.is_due(frames.size):
        span = np.pad(frames.max(axis=0).astype(float) - frames.min(axis=0), (0, -size % RUN)).reshape(-1, RUN)
        widest, usual = host(np.stack([span.max(axis=1), span.sum(axis=1)]))
    else:
        found = np.empty((2, -(-size // PIECE), PIECE // RUN))

        def fill(first: int, stop: int) -> None:
            _spans(first, stop, frames, *np.empty((2, PIECE), frames.dtype), *found)

        _over_pieces(fill, size, passes=len(frames))
        widest, usual = found.reshape(2, -1)[:, :runs]
    usual[:-1] /= RUN
    usual[-1] /= (size - 1) % RUN + 1
    return widest, usual


@kernel
def _jumps(
    first: int, stop: int, y0: Array, y1: Array, y2: Array, y3: Array, factor: float, least: float, marks: Array
) -> None:
    for i in range(Index(first * PIECE), Index(min(stop * PIECE, marks.size))):
        marks[i] = abs(y3[i] - 2 * y2[i] + y1[i]) - factor * abs(y2[i] - 2 * y1[i] + y0[i]) > least


def jumps(y: Array, stride: int, factor: float, least: float) -> Array:
    """Return where the bend of flat `y`, in steps of `stride`, passes `factor` times the last one by `least`."""
    if on_gpu(y) or not _JUMPS.is_due(y.size):
        bends = np.abs(y[2 * stride :] - 2 * y[stride:-stride] + y[: -2 * stride])
        return host(np.flatnonzero(bends[stride:] - factor * bends[:-stride] > least)) + 3 * stride
    marks = np.empty(max(y.size - 3 * stride, 0), bool)
    _over_pieces(_jumps, marks.size, *(y[k * stride :] for k in range(4)), float(factor), float(least), marks)
    return np.flatnonzero(marks) + 3 * stride


@kernel
def _relax(first: int, stop: int, state: Array, share: Array, data: Array) -> None:
    for i in range(Index(first * PIECE), Index(min(stop * PIECE, state.size))):
        state[i] += share[i] * (data[i] - state[i])


def relax(state: Array, share: Array, data: Array) -> None:
    """Take one fixed-gain step on each mode, in place: ``state += share * (data - state)``. All are flat."""
    if on_gpu(state):
        _gpu().relax(state, share, data)
    else:
        _over_pieces(_relax, state.size, state, share, data)


@kernel
def _dot(first: int, stop: int, a: Array, b: Array, sums: Array) -> None:
    for piece in range(first, stop):
        total = 0.0
        for i in range(Index(piece * PIECE), Index(min((piece + 1) * PIECE, a.size))):
            total += np.float64(a[i]) * b[i]
        sums[piece] = total


def dot(a: Array, b: Array) -> Any:
    """Return the real part of the inner product of two flat arrays of one type, summed in float64."""
    a, b = floats(a), floats(b)
    if on_gpu(a):
        return _gpu().dot(a, b)
    sums = np.empty(-(-a.size // PIECE))
    _over_pieces(_dot, a.size, a, b, sums)
    return float(sums.sum())


@kernel
def _combine(first: int, stop: int, target: Array, keep: float, scale: float, other: Array) -> None:
    for i in range(Index(first * PIECE), Index(min(stop * PIECE, target.size))):
        target[i] = keep * target[i] + scale * other[i]


def combine(target: Array, keep: float, scale: float, other: Array) -> None:
    """Set ``target = keep * target + scale * other`` in place, for flat arrays of one type."""
    target = floats(target)
    if on_gpu(target):
        _gpu().combine(target, float(keep), scale if on_gpu(scale) else float(scale), floats(other))
    else:
        _over_pieces(_combine, target.size, target, float(keep), float(scale), floats(other))


def shifted_power(base: Array, shift: float, exponent: float) -> Array:
    """Return ``(base + shift) ** exponent``. NumPy's power is quicker than numba's, so only the threads are ours."""
    if on_gpu(base) or np.ndim(base) != 1:
        return (base + shift) ** exponent
    result = np.empty(base.size)

    def fill(first: int, stop: int) -> None:
        for lo in range(first * PIECE, stop * PIECE, PIECE):
            piece = np.add(base[lo : lo + PIECE], shift, out=result[lo : lo + PIECE])
            piece **= exponent

    _over_pieces(fill, base.size, passes=8)
    return result


@kernel
def _kalman(
    first: int,
    stop: int,
    mean: Array,
    pull: Array,
    kept: Array,
    variance: Array,
    information: Array,
    rate: Array,
    data: Array,
    dt: float,
) -> None:
    for i in range(Index(first * PIECE), Index(min(stop * PIECE, mean.size))):
        spread = variance[i] + rate[i] * dt
        left, innovation = 1 / (1 + spread * dt), data[i] - mean[i]
        after = kept[i] * left if abs(kept[i]) > 1e-100 else 0.0  # subnormal numbers are slow
        pull[i] += after * dt * innovation
        information[i] += after * dt * kept[i]
        mean[i] += spread * left * dt * innovation
        kept[i], variance[i] = after, spread * left


def kalman(
    mean: Array, pull: Array, kept: Array, variance: Array, information: Array, rate: Array, data: Array, dt: float
) -> None:
    """Take one Kalman step on each mode, in place. All are flat; `mean`, `pull` and `data` may be complex.

    Given its initial value w, a mode is ``N(kept w + mean, variance)``. It takes a step of variance ``rate dt``, and is
    seen with a noise of variance ``1 / dt``. The log likelihood of w is ``pull w - information w^2 / 2``.
    """
    if on_gpu(mean):
        _gpu().kalman(mean, pull, kept, variance, information, rate, data, dt)
    else:
        _over_pieces(_kalman, mean.size, mean, pull, kept, variance, information, rate, data, dt, passes=3)


@kernel
def _tally(cell: Array, counts: Array, coefficients: Array, power: Array) -> None:
    for i in range(Index(cell.size)):
        z = coefficients[i]
        power[cell[i]] += counts[i] * (z.real * z.real + z.imag * z.imag)


def tally(cell: Array, counts: Array, coefficients: Array) -> Array:
    """Return the sum of ``counts * |coefficients|^2`` over the modes of each cell, (256 * 256,)."""
    power = xp_of(cell).zeros(1 << 16)
    (_gpu().tally if on_gpu(cell) else _tally)(cell, counts, coefficients, power)
    return power


def group(gain: Array, laplacian: Array, counts: Array) -> tuple[Array, Array]:
    """Sort modes into cells of 2 an octave in `gain` and 8 an octave in `laplacian` (below 16).

    Return each mode's cell, (modes,), and the cells' counts and count-weighted sums of gain and Laplacian,
    (256 * 256, 3). The leading bits of a float stand in for its logarithm.
    """
    cell, sums = xp_of(gain).empty(gain.size, np.uint16), xp_of(gain).zeros((1 << 16, 3))
    scales = 0.937 / (float(gain.max()) or 1.0), 0.0587  # off the cell edges, where round numbers would fall
    is_plain = on_gpu(gain) or not _GROUP.is_due(gain.size)
    (_gpu().group if is_plain else _group)(gain, laplacian, counts, scales, cell, sums)
    return cell, sums


@kernel
def _group(gain: Array, laplacian: Array, counts: Array, scales: tuple[float, float], cell: Array, sums: Array) -> None:
    for i in range(Index(gain.size)):
        row: Any = 2 * 1023 - (np.float64(gain[i] * scales[0]).view(np.int64) >> 51)
        column: Any = 8 * 1023 - (np.float64(laplacian[i] * scales[1]).view(np.int64) >> 49)
        cell[i] = 256 * min(max(row, 0), 255) + min(max(column, 0), 255)
    for i in range(Index(gain.size)):
        sums[cell[i], 0] += counts[i]
        sums[cell[i], 1] += counts[i] * gain[i]
        sums[cell[i], 2] += counts[i] * laplacian[i]
