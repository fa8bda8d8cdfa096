"""How the time and memory of a deconvolution grow with the pixels, and those of a stream with the frames.

Each frame is cut from a wider scene of blobs, blurred by a Gaussian of 1.5 pixels, with a noise of 0.01 that is not
given. The unknown is the frame and a margin of 6 pixels.
"""

import math
from functools import reduce

import numpy as np
import scipy.fft

import specarm
from benchmarks.harness import distance, fresh, least, peak_bytes, show, table

SHAPES = (*((n, n) for n in (128, 256, 512, 1024, 2048, 4096)), *((n, n, n) for n in (32, 64, 128, 256)))
NOISE, RADIUS = 0.01, 6
SIZES = "Deconvolution with the default boundary and automatic alpha"
ON_PAGE = ("Ten times the work",)


def _psf(axes):
    profile = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / 1.5) ** 2)
    return reduce(np.multiply.outer, [profile / profile.sum()] * axes)


def _frame(shape):
    """Return the truth and a frame, cut from a wider scene. It has blobs with sharp edges, alike at every size."""
    rng, wider = np.random.default_rng(0), [n + 2 * RADIUS for n in shape]
    squares = reduce(np.add.outer, [np.fft.fftfreq(n) ** 2 for n in wider])[..., : wider[-1] // 2 + 1]
    field = scipy.fft.irfftn(scipy.fft.rfftn(rng.standard_normal(wider)) / (1 + squares / 0.02**2) ** 2, wider)
    scene = 0.3 + 0.4 * (field > 0) + 0.1 * field / field.std()
    A = specarm.Convolution(_psf(len(shape)), shape)
    return scene[A.window], A.matvec(scene).reshape(shape) + NOISE * rng.standard_normal(shape)


def _solve(y):
    return specarm.solve(specarm.Convolution(_psf(y.ndim), y.shape), y, prior=specarm.priors.Smoothness()).mean


def deconvolve(shape):
    truth, y = _frame(shape)
    _solve(y[(slice(24),) * y.ndim])  # loads the kernels
    seconds, mean = least(lambda: _solve(y), budget=3)
    error, workers = distance(mean, truth), specarm.get_threads()
    del mean
    peak = peak_bytes(lambda: _solve(y))
    pair, _ = least(lambda: scipy.fft.irfftn(scipy.fft.rfftn(y, workers=workers), y.shape, workers=workers), 0.5, 30)
    return {
        "frame": f"{len(y)}{'²³'[y.ndim - 2]}",
        "pixels": y.size,
        "seconds": seconds,
        "in FFT pairs": seconds / pair,
        "peak MB": peak / 1e6,
        "float64 copies of the unknown": peak / (8 * math.prod(n + 2 * RADIUS for n in shape)),
        "of the frame": peak / (8 * y.size),
        "error": error,
        "the frame's error": distance(y, truth),
    }


def _tenfold(work, small, large):
    (first, _), (second, _) = least(small, 2), least(large, 2)
    return {
        "ten times the": work,
        "seconds before": first,
        "seconds after": second,
        "times the time": second / first,
        "times the memory": peak_bytes(large) / peak_bytes(small),
    }


def tenfold(side, count):
    """Return the cost of ten times the pixels, and of ten times the frames, which arrive from an iterator."""
    wide = round(side * math.sqrt(10))
    small, large = (_frame((n, n))[1] for n in (side, wide))
    pool = small + NOISE * np.random.default_rng(1).standard_normal((count, side, side), np.float32)
    model = specarm.Model(specarm.Convolution(_psf(2), small.shape))

    def take(frames):
        specarm.NonStationaryARM(model).extend(pool[i % count] for i in range(frames))

    return [
        _tenfold(f"pixels: deconvolve {side}², then {wide}²", lambda: _solve(small), lambda: _solve(large)),
        _tenfold(
            f"frames: take in {count} of {side}², then {10 * count}", lambda: take(count), lambda: take(10 * count)
        ),
    ]


def run(shapes=SHAPES, side=512, count=200):
    sizes = [fresh(deconvolve, shape) for shape in shapes]
    return table(SIZES, sizes) + table("Ten times the work", fresh(tenfold, side, count))


def plot(rows):
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    times, memory = figure.subplots(1, 2, sharex=True)
    sizes = [row for row in rows if row["table"] == SIZES]
    for power, label in (("²", "images"), ("³", "volumes")):
        own = [row for row in sizes if row["frame"].endswith(power)]
        for axes, column in ((times, "seconds"), (memory, "peak MB")):
            axes.loglog([row["pixels"] for row in own], [row[column] for row in own], "o-", label=label)
    n, anchor = np.array(sorted(row["pixels"] for row in sizes), float), sizes[min(3, len(sizes) - 1)]
    growth = n * np.log(n) / (anchor["pixels"] * np.log(anchor["pixels"]))
    times.plot(n, anchor["seconds"] * growth, "--", color="grey", label="n log n")
    memory.plot(n, 30 * 8 * n / 1e6, "--", color="grey", label="30 float64 copies of the frame")
    for axes, label in ((times, "seconds"), (memory, "peak memory, MB")):
        axes.set(xlabel="pixels n", ylabel=label)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


if __name__ == "__main__":
    show(run())
