"""The main jobs, each beside a peer and beside what the machine can do, at equal or better accuracy.

Where the time goes in the rows that are short of a target:

- A stack: widening each entry to float64 takes twice as long as reading it, and the sums add little to that.
- A call for each frame: the copy that lets the caller reuse its buffer is a fifth, and folding such copies into 16 MB
  of statistics a third. Looking for flaws, 16 frames at a time, is most of the rest, and much of it uses one thread.
- Periodic deconvolution: a third is looking for impossible entries. Of the rest, three transforms take a third,
  grouping the modes and fitting the prior a quarter, and the prior's fractional power a tenth.
- Unknown boundary: the periodic grid is larger than the frame, and its transforms take over half. The strips'
  preconditioner takes a fifth, and set-up is counted too.
- Stationary step: besides the transform, there is a pass each for the check for NaN, the statistics and the step.
- filterpy: three fifths is the SVD, and most of the rest two products with its factors for each read-out.
"""

import compileall
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.signal

import specarm
from benchmarks.harness import distance, fresh, once, peak_bytes, race, show, table
from specarm import priors, problems

SIDE = 1024
PEERS, LIMITS = "Against the peers", "Against the machine's limit"
ON_PAGE = (PEERS,)


@dataclass
class Job:
    """Our work and a peer's, neither yet called. `limit()` gives (name, work, times, target): the least possible."""

    work: str
    ours: Callable
    peer_name: str
    peer: Callable
    target: float
    accuracy: Callable
    limit: Callable | None = None


def first_call(make):
    return once(make().ours)[0]


def compare(make):
    job = make()
    cold, _ = once(job.ours)
    limit = job.limit() if job.limit else ()
    warm, theirs, *least = race(job.ours, job.peer, *limit[1:2])
    row = {"cold s": cold, "warm s": warm, "peak MB": peak_bytes(job.ours) / 1e6, "peer": job.peer_name}
    row |= {"times faster": theirs / warm, "target": job.target, "accuracy": job.accuracy()}
    return job.work, row, [against(job.work, warm, limit[0], least[0] * limit[2], limit[3])] if limit else []


def against(work, seconds, limit_name, limit, target):
    return {"work": work, "warm s": seconds, "limit": limit_name, "times the limit": seconds / limit, "at most": target}


def measure(make):
    """Run a job in two new processes: the first compiles the kernels, and the second finds them on disk."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        compiling = fresh(first_call, make)
        work, row, limits = fresh(compare, make)
    return table(PEERS, [{"work": work, "first ever s": compiling} | row]) + table(LIMITS, limits)


def gaussian(width=2.0):
    r = np.hypot(*np.mgrid[-12:13, -12:13])
    return np.exp(-0.5 * (r / width) ** 2) / np.exp(-0.5 * (r / width) ** 2).sum()


def photograph():
    from skimage import color, data

    return color.rgb2gray(data.retina())


def fft_pair():
    x, workers = np.random.default_rng(0).random((SIDE, SIDE)), specarm.get_threads()
    return lambda: scipy.fft.irfftn(scipy.fft.rfftn(x, workers=workers), workers=workers)


def intake(stacked, corrections="auto"):
    frames = np.random.default_rng(0).integers(900, 1100, (256, SIDE, SIDE), dtype=np.uint16)
    blur = specarm.Convolution(gaussian(), (SIDE, SIDE), "periodic")
    model = specarm.Model(blur, prior=priors.Smoothness(), corrections=corrections)

    def stack():
        stream = specarm.NonStationaryARM(model)
        stream.extend(frames)
        return stream

    def singly():
        stream = specarm.NonStationaryARM(model)
        for frame in frames:
            stream.update(frame)
        return stream

    def welford():
        mean, scatter = np.zeros((2, SIDE, SIDE))
        for count, frame in enumerate(frames, 1):
            step = frame - mean
            mean += step / count
            scatter += step * (frame - mean)

    def agreement(take):
        found = take().estimate().noise_std ** 2
        return f"variance within {abs(found / frames.var(axis=0, ddof=1).mean() - 1):.0e}"

    def read():
        return "one read", lambda: frames.view(np.uint64).max(), 1, 2

    work = (
        "take in 256 frames of 1024² uint16"
        + ", a call for each" * (not stacked)
        + ", `corrections=()`" * (not corrections)
    )
    if not stacked:
        return Job(work, singly, "NumPy Welford", welford, 10, lambda: agreement(singly))
    peer = "NumPy mean + var", lambda: (frames.mean(axis=0), frames.var(axis=0))
    return Job(work, stack, *peer, 10 if corrections else 20, lambda: agreement(stack), read)


def deconvolution(boundary):
    from skimage.restoration import unsupervised_wiener

    from specarm._solvers.gaps import Gaps

    psf, scene, part = gaussian(), photograph(), (slice(190, 190 + SIDE),) * 2
    truth, noise = scene[part], 0.01 * np.random.default_rng(0).standard_normal((SIDE, SIDE))
    periodic = boundary == "periodic"
    y = noise + scipy.signal.fftconvolve(np.pad(truth, 190, "wrap") if periodic else scene, psf, "same")[part]

    def ours():
        return specarm.solve(specarm.Convolution(psf, y.shape, boundary), y, prior=priors.Smoothness()).mean

    def peer():
        return unsupervised_wiener(y, psf, clip=False, rng=0)[0]

    def limit():
        if periodic:
            return "FFT pair", fft_pair(), 1, 4
        steps = count_calls(Gaps, "coefficients", ours)
        return f"FFT pair for each of {steps} steps", fft_pair(), steps, 1.5

    return Job(
        f"automatic deconvolution of 1024², {boundary} boundary",
        ours,
        "unsupervised_wiener",
        peer,
        40 if periodic else 6,
        lambda: f"error {distance(ours(), truth):.4f}, peer's {distance(peer(), truth):.4f}",
        limit,
    )


def count_calls(owner, name, work):
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as counted:
        work()
    return counted.call_count


def stationary_step():
    import pylops

    psf, y = gaussian(), np.zeros((SIDE, SIDE))
    inside = np.random.default_rng(0).random((SIDE - 400,) * 2)
    y[200:-200, 200:-200] = inside  # far from the edges, where the two differ
    model = specarm.Model(specarm.Convolution(psf, y.shape, "periodic"), 1.0, prior=priors.Power(0))
    stream = specarm.StationaryARM(model, 2.0, "euler")
    blur, u = pylops.signalprocessing.Convolve2D(y.shape, psf, offset=(12, 12)), np.zeros(y.shape)

    def peer():
        u[...] += blur.H @ (y - blur @ u) / 2

    def agreement():
        again, u[...] = specarm.StationaryARM(model, 2.0, "euler"), 0
        for _ in range(3):
            again.update(y)
            peer()
        return f"within {distance(again.estimate().mean, u):.0e}"

    def limit():
        return "real FFT", lambda: scipy.fft.rfftn(y, workers=specarm.get_threads()), 1, 1.5

    return Job("one stationary step, 1024²", lambda: stream.update(y), "PyLops Euler step", peer, 10, agreement, limit)


def pair_step(name, make, uneven=False):
    y = np.random.default_rng(0).random((SIDE, SIDE))
    model = specarm.Model(specarm.Convolution(gaussian(), y.shape, "periodic"), 1.0, prior=priors.Power(0))
    streams = make(model, 2.0), specarm.StationaryARM(model, 2.0)
    for stream in streams:  # the first step loads the kernels and finds the gain
        stream.update(y)
    dts = itertools.count(1.0, 1e-3 * uneven)  # a new length needs new coefficients for each mode
    ours, stationary = race(*(lambda stream=stream: stream.update(y, next(dts)) for stream in streams))
    return against(f"one {name} step{' of a new length' * uneven}, 1024²", ours, "stationary step", stationary, 2)


def kalman():
    from filterpy.kalman import KalmanFilter

    n, rng = 512, np.random.default_rng(0)
    A = rng.standard_normal((n, n)) / np.sqrt(n)
    frames = A @ rng.standard_normal(n) + rng.standard_normal((100, n))

    def ours():
        stream = specarm.NonStationaryARM(specarm.Model(A, 1.0, prior=priors.Power(0)))
        for frame in frames:
            stream.update(frame)
            mean = stream.estimate(1.0).mean
        return mean

    def peer():
        kf = KalmanFilter(n, n)
        kf.H = A
        for frame in frames:
            kf.update(frame)
        return kf.x.ravel()

    return Job(
        "100 updates and means, dense n = 512",
        ours,
        "filterpy",
        peer,
        50,
        lambda: f"within {distance(ours(), peer()):.0e}",
        lambda: ("SVD", lambda: scipy.linalg.svd(A), 1, 1.2),
    )


def dense_automatic():
    import pytikhonov

    problem = problems.phillips(1024)
    A, y = problem.operator.todense(), problem.frames(1, problem.relative_noise_std(0.01), rng=0)[0]
    L = np.diff(np.eye(1024), 2, axis=0)

    def ours():
        return specarm.solve(A, y, prior=priors.Smoothness(2, 1024)).mean

    def peer():
        family = pytikhonov.TikhonovFamily(A, L, y)
        return family.solve(pytikhonov.gcvmin(family)["opt_lambdah"])

    def note():
        return f"error {problem.error(ours()):.4f}, peer's {problem.error(peer()):.4f}"

    return Job("dense n = 1024, fixed smoothness, automatic alpha", ours, "PyTikhonov", peer, 3, note)


def scans():
    """Simulated scans of the size and kind of a dipolar EPR measurement: 110 points, 226 distances, a free line."""
    t, r = np.linspace(0, 1.3, 110), np.linspace(1.5, 6, 226)
    A = np.cos(2 * np.pi * 52.04 * t[:, None, None] / r[:, None] ** 3 * (1 - 3 * np.linspace(0, 1, 400) ** 2)).mean(-1)
    frames = (
        1
        + A @ (0.003 * np.exp(-0.5 * ((r - 3.5) / 0.15) ** 2))
        + 0.033 * np.random.default_rng(0).normal(size=(111, 110))
    )

    def read_outs():
        stream, times = (
            specarm.NonStationaryARM(specarm.Model(A, prior=priors.Smoothness(), baseline=np.vander(t, 2))),
            [],
        )
        for frame in frames:
            stream.update(frame)
            times.append(once(stream.estimate)[0])
        return times

    times = np.min([read_outs() for _ in range(3)], axis=0)
    return against("the slowest later read-out of 111 scans", times[1:].max(), "first read-out", times[0], 0.1)


def importing():
    def took(code):
        timed = f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
        return min(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(7))

    compileall.compile_dir(specarm.__path__[0], quiet=1)  # as an installation does
    ours, limit = took("import specarm"), took("import scipy.fft, scipy.linalg, scipy.sparse.linalg")
    return against("import specarm", ours, "SciPy's imports", limit, 1.5)


JOBS = {
    "stack": partial(intake, stacked=True),
    "stack-uncorrected": partial(intake, stacked=True, corrections=()),
    "frames": partial(intake, stacked=False),
    "frames-uncorrected": partial(intake, stacked=False, corrections=()),
    "periodic": partial(deconvolution, "periodic"),
    "unknown": partial(deconvolution, "unknown"),
    "stationary": stationary_step,
    "kalman": kalman,
    "dense": dense_automatic,
}
AVERAGED, SECOND_ORDER = partial(specarm.StationaryARM, average=True), partial(specarm.SecondOrderARM, damping=0.5)
ALONE = {
    "averaged": partial(pair_step, "averaged", AVERAGED),
    "second-order": partial(pair_step, "second-order", SECOND_ORDER),
    "averaged-uneven": partial(pair_step, "averaged", AVERAGED, uneven=True),
    "second-order-uneven": partial(pair_step, "second-order", SECOND_ORDER, uneven=True),
    "scans": scans,
    "import": importing,
}


def run(names=(*JOBS, *ALONE)):
    """Run the jobs with these names: ``python -m benchmarks.speed periodic kalman`` runs two."""
    if unknown := set(names) - {*JOBS, *ALONE}:
        raise ValueError(f"no job is called {', '.join(sorted(unknown))}; choose from {', '.join([*JOBS, *ALONE])}")
    rows = [row for name in names if name in JOBS for row in measure(JOBS[name])]
    return rows + table(LIMITS, [fresh(ALONE[name]) for name in names if name in ALONE])


if __name__ == "__main__":
    show(run(sys.argv[1:]) if sys.argv[1:] else run())
