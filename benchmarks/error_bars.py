"""The cost and accuracy of matrix-free error bars at about 1e5 and 1e6 unknowns, and of a real widefield volume.

The noise is 1%, and all is left to the defaults. Products are those with the operator or its adjoint, and for the blur
the transforms that stand for them. Memory is the peak of mean and bars together. The bars of 16 random entries are
compared with the exact ones that `functional` finds, by a solve for each.

The peer draws by perturbed `lsqr` solves under the prior that specarm learned, as CUQIpy's `LinearRTO` does. A relative
error e takes ``1 / (2 e^2)`` such draws; e is specarm's error, or 5% if that is more. One draw is timed, with the
fewest steps that doubling enlarges by less than e. Where that takes too long, the ratio is a lower bound.
"""

import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pylops
import scipy.fft
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, lsqr

import specarm
from benchmarks.harness import distance, fresh, once, race, show, table
from benchmarks.matrix_free import Opaque
from specarm import priors, problems

NOISE, ENTRIES, PATIENCE = 0.01, 16, 60


def poststack(side):
    """Layers of random impedance, gently folded, under a Ricker wavelet of 20 Hz."""
    rng, t = np.random.default_rng(0), np.pi * 20 * np.arange(-20, 21) * 0.004
    layers = np.repeat(rng.normal(scale=0.1, size=side), rng.integers(2, 20, side))
    fold = gaussian_filter(rng.normal(size=side), 30) * 100
    truth = np.interp(np.arange(side)[:, None] + fold - fold.min(), np.arange(len(layers)), layers)
    A = pylops.avo.poststack.PoststackLinearModelling((1 - 2 * t**2) * np.exp(-(t**2)) / 2, nt0=side, spatdims=side)
    return specarm.as_operator(Opaque(A.matvec, A.rmatvec, truth.shape, truth.shape)), truth - gaussian_filter(
        truth, 20
    )


def tomography(side):
    """The Shepp-Logan phantom from 20 angles."""
    problem = problems.ct(side, 20)
    A = problem.operator
    return specarm.as_operator(Opaque(A.matrix.dot, A.matrix.T.dot, A.dims, A.dimsd)), problem.truth


def volume(side):
    """Smooth blobs under a Gaussian that is twice as long in depth, with an unknown boundary."""
    z, y, x = np.ogrid[-8:9, -5:6, -5:6]
    psf = np.exp(-((z / 2.6) ** 2 + (y / 1.3) ** 2 + (x / 1.3) ** 2) / 2)
    A = specarm.Convolution(psf / psf.sum(), (round(side ** (2 / 3)),) * 3)
    return A, gaussian_filter(np.random.default_rng(0).normal(size=A.dims), 2).clip(0)


def exact_error(est, std):
    """Return the rms relative error of the bars at random entries."""
    ratios = []
    for entry in np.random.default_rng(0).choice(std.size, ENTRIES, replace=False):
        weights = np.zeros(std.size)
        weights[entry] = 1
        ratios.append(std.flat[entry] / est.functional(weights)[1])
    return float(np.sqrt(np.mean((np.array(ratios) - 1) ** 2)))


def peer_seconds(A, est, error):
    """Return the time of bars with this relative `error` by perturbed lsqr, and whether its draw had converged."""
    (m, n), rng = A.shape, np.random.default_rng(0)
    root = np.sqrt(est.alpha * est.prior._precisions(specarm._operators.Cosine(A.dims), None)).reshape(A.dims)

    def forward(u):
        return np.r_[A.matvec(u) / est.noise_std, (root * scipy.fft.dctn(u.reshape(A.dims), norm="ortho")).ravel()]

    def adjoint(z):
        return A.rmatvec(z[:m]) / est.noise_std + scipy.fft.idctn(root * z[m:].reshape(A.dims), norm="ortho").ravel()

    stacked, noise = LinearOperator((m + n, n), forward, adjoint, dtype=float), rng.normal(size=m + n)

    def draw(steps):
        seconds, (u, *_) = once(lambda: lsqr(stacked, noise, 0, 0, 0, 0, steps))
        return seconds, np.linalg.norm(u.reshape(A.dims)[A.window])

    steps = 8
    short, long = draw(steps), draw(2 * steps)
    while long[1] > (1 + error) * short[1] and long[0] < PATIENCE / 2:
        steps *= 2
        short, long = long, draw(2 * steps)
    converged = long[1] <= (1 + error) * short[1]
    return (short if converged else long)[0] / (2 * error**2), converged


def simulated(make, side):
    A, truth = make(side)
    clean = A @ truth
    return A, clean + NOISE * np.sqrt(np.mean(clean**2)) * np.random.default_rng(1).normal(size=clean.shape), truth


def measured(make, side):
    specarm.solve(*simulated(make, 100)[:2], prior=priors.Smoothness()).std()  # loads the kernels
    A, y, truth = simulated(make, side)
    tracemalloc.start()
    mean_seconds, est = once(lambda: specarm.solve(A, y, prior=priors.Smoothness()))
    for_mean = (gram := est._choice.search.family.gram).total
    seconds, std = once(est.std)
    peak, in_all, truth = tracemalloc.get_traced_memory()[1], gram.total, truth[A.window]
    tracemalloc.stop()
    error = exact_error(est, std) if truth.size < 200_000 else None
    peer, converged = peer_seconds(A, est, max(error or est.std_error, 0.05))
    return {
        "problem": make.__name__,
        "unknowns": A.shape[1],
        "error": distance(est.mean, truth),
        "coverage": float(np.mean(np.abs(est.mean - truth) < 1.96 * std)),
        "mean s": mean_seconds,
        "bars s": seconds,
        "mean's products": for_mean,
        "with bars, times those": in_all / for_mean,
        "copies of the unknown": peak / (8 * A.shape[1]),
        "std_error": est.std_error,
        "from exact": error,
        "times faster": f"{'' if converged else 'over '}{peer / seconds:.0f}",
    }


def widefield(folder):
    """Time a nucleus of (40, 201, 101) voxels under a PSF of (41, 65, 65), from deconwolf's demonstration."""
    import tifffile
    from skimage.restoration import richardson_lucy

    frame, psf = (tifffile.imread(folder / name) for name in ("dapi_001.tif", "psf_bornwolf.tif"))
    psf = psf / psf.sum(dtype=float)

    def mean():
        return specarm.solve(specarm.Convolution(psf, frame.shape), frame, prior=priors.Smoothness())

    alone, both, peer = race(mean, lambda: mean().std(), lambda: richardson_lucy(frame, psf, 50, clip=False), rounds=2)
    return {"mean s": alone, "with bars s": both, "50 steps of richardson_lucy s": peer, "times faster": peer / both}


def run(sides=(316, 1000), makers=(poststack, tomography, volume)):
    rows = table("Simulated", [fresh(measured, make, side) for make in makers for side in sides])
    if data := os.environ.get("SPECARM_DATA"):
        rows += table("A widefield volume", [fresh(widefield, Path(data) / "widefield_nucleus")])
    return rows


if __name__ == "__main__":
    show(run(*[tuple(map(int, sys.argv[1:]))] * (len(sys.argv) > 1)))
