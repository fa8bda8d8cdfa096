"""The GPU's main jobs beside their targets, which are set for an H100. It needs CuPy and a device.

Frames are float32 and already lie on the device. A solve includes building its operator. `distance` is that of the mean
from the host's on a crop of the frame, in error bars; ``python -m benchmarks.gpu 8`` divides every side by 8.
"""

import sys

import numpy as np
import scipy.ndimage

import specarm
from benchmarks.harness import race, show
from specarm import priors, problems

CROP = 256


def volume(shape):
    """Return a blurred and noisy random volume, and its PSF."""
    rng, line = np.random.default_rng(0), np.exp(-(np.arange(-8, 9) ** 2) / 8)
    scene = 5 + 20 * scipy.ndimage.gaussian_filter(rng.standard_normal([n + 16 for n in shape], np.float32), 1.5)
    frame = scipy.ndimage.gaussian_filter(scene, 2)[8:-8, 8:-8, 8:-8] + 0.02 * rng.standard_normal(shape, np.float32)
    return frame, line[:, None, None] * line[:, None] * line / line.sum() ** 3


def image(side, boundary):
    problem = problems.blur(side, 1.5, boundary)
    return problem.frames(1, 0.01, rng=0)[0].astype(np.float32), problem.operator.psf


def run(shrink=1):
    import cupy

    def row(work, job, target):
        (seconds,) = race(lambda: (job(), cupy.cuda.Device().synchronize()))
        return {"work": work, "ms": 1e3 * seconds, "target ms": target}

    def solving(work, target, frame, psf, boundary, bars=False, **options):
        def solve(y):
            return specarm.solve(specarm.Convolution(psf, y.shape, boundary), y, **options)

        y, crop = cupy.asarray(frame), frame[tuple(slice(CROP // 4 ** (frame.ndim - 2)) for _ in frame.shape)].copy()
        timed = row(work, (lambda: solve(y).std()) if bars else (lambda: solve(y).mean), target)
        ours, theirs = solve(cupy.asarray(crop)), solve(crop)
        return timed | {"distance": float(np.max(np.abs(ours.mean.get() - theirs.mean) / theirs.std()))}

    side, half, smooth = 4096 // shrink, 2048 // shrink, {"prior": priors.Smoothness()}
    periodic, cut, shape = image(side, "periodic"), image(side, "unknown"), tuple(n // shrink for n in (128, 512, 512))
    stack = cupy.asarray(np.random.default_rng(0).integers(900, 1100, (256, half, half), np.uint16))
    model = specarm.Model(specarm.Convolution(cut[1], (half, half), "periodic"), corrections=())
    rows = [row(f"take in 256 x {half}² uint16", lambda: specarm.NonStationaryARM(model).extend(stack), 2)]
    A, y = specarm.Convolution(periodic[1], (side, side), "periodic"), cupy.asarray(periodic[0])
    arm = specarm.StationaryARM(specarm.Model(A, 0.01, prior=priors.Smoothness(1, 10)), 1.0)
    return [
        *rows,
        row(f"stationary step, {side}²", lambda: arm.update(y), 0.5),
        solving(f"Smoothness(), periodic, {side}²", 15, *periodic, "periodic", **smooth),
        solving(f"Smoothness(), default boundary, {side}², with bars", 100, *cut, "unknown", bars=True, **smooth),
        solving(f"the same, {shape[0]} x {shape[1]}², the mean", 200, *volume(shape), "unknown", **smooth),
        solving(f"the default prior, {side}², with bars", 500, *cut, "unknown", bars=True),
    ]


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:])))
