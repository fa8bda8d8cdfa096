"""The main jobs, each beside a peer and beside what the machine can do, at equal or better accuracy."""

import compileall
import subprocess
import sys
import warnings

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.signal

import specarm
from benchmarks.harness import once, peak_bytes, race, show
from specarm import priors, problems

SIDE = 1024


def row(work, ours, peer_name, peer, target, note, limit=None):
    """Time `ours` and `peer`. `limit` is (name, work, times, target): the least that the job could take."""
    cold, _ = once(ours)
    warm, theirs, *least = race(ours, peer, *limit[1:2] if limit else ())
    result = {"work": work, "first call s": cold, "warm s": warm, "peak MB": peak_bytes(ours) / 1e6}
    result |= {"peer": peer_name, "times faster": theirs / warm, "target": target}
    if limit:
        result |= {"limit": limit[0], "times the limit": warm / (least[0] * limit[2]), "at most": limit[3]}
    return result | {"accuracy": note() if callable(note) else note}


def gaussian(width=2.0):
    r = np.hypot(*np.mgrid[-12:13, -12:13])
    return np.exp(-0.5 * (r / width) ** 2) / np.exp(-0.5 * (r / width) ** 2).sum()


def photograph():
    from skimage import color, data

    return color.rgb2gray(data.retina())


def fft_pair():
    x, workers = np.random.default_rng(0).random((SIDE, SIDE)), specarm.get_threads()
    return lambda: scipy.fft.irfftn(scipy.fft.rfftn(x, workers=workers), workers=workers)


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def intake():
    frames = np.random.default_rng(0).integers(900, 1100, (256, SIDE, SIDE), dtype=np.uint16)
    model = specarm.Model(specarm.Convolution(gaussian(), (SIDE, SIDE), "periodic"))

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
        with warnings.catch_warnings(action="ignore"):
            found = take().estimate().noise_std ** 2
        return f"variance within {abs(found / frames.var(axis=0, ddof=1).mean() - 1):.0e}"

    read = ("one read", lambda: frames.view(np.uint64).max(), 1, 2)
    peer = "NumPy mean + var", lambda: (frames.mean(axis=0), frames.var(axis=0))
    yield row("take in 256 frames of 1024² uint16", stack, *peer, 10, lambda: agreement(stack), read)
    yield row("the same, one frame a call", singly, "NumPy Welford", welford, 10, lambda: agreement(singly))


def deconvolution():
    from skimage.restoration import unsupervised_wiener

    from specarm._engines.gaps import Gaps

    psf, scene, part = gaussian(), photograph(), (slice(190, 190 + SIDE),) * 2
    truth, noise = scene[part], 0.01 * np.random.default_rng(0).standard_normal((SIDE, SIDE))
    frames = {
        "periodic": specarm.Convolution(psf, truth.shape, "periodic") @ truth + noise,
        "unknown": scipy.signal.fftconvolve(scene, psf, "same")[part] + noise,
    }
    for (boundary, y), target in zip(frames.items(), (25, 2), strict=True):

        def ours(y=y, boundary=boundary):
            return specarm.solve(specarm.Convolution(psf, y.shape, boundary), y).mean

        def peer(y=y):
            return unsupervised_wiener(y, psf, clip=False, rng=0)[0]

        limit = ("FFT pair", fft_pair(), 1, 4)
        if boundary == "unknown":
            steps = count_calls(Gaps, "coefficients", ours)
            limit = (f"FFT pair for each of {steps} steps", limit[1], steps, 1.5)
        yield row(
            f"automatic deconvolution of 1024², {boundary} boundary",
            ours,
            "unsupervised_wiener",
            peer,
            target,
            lambda: f"error {distance(ours(), truth):.4f}, peer's {distance(peer(), truth):.4f}",
            limit,
        )


def count_calls(owner, name, work):
    from unittest import mock

    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as counted:
        work()
    return counted.call_count


def stationary_step():
    import pylops

    psf, y = gaussian(), np.zeros((SIDE, SIDE))
    y[200:-200, 200:-200] = np.random.default_rng(0).random(
        (SIDE - 400,) * 2
    )  # far from the edges, where the two differ
    model = specarm.Model(specarm.Convolution(psf, y.shape, "periodic"), 1.0, prior=priors.Power(0))
    stream = specarm.StationaryARM(model, 2.0, "euler")
    blur, u = pylops.signalprocessing.Convolve2D(y.shape, psf, offset=(12, 12)), np.zeros(y.shape)

    def peer():
        u[...] += blur.H @ (y - blur @ u) / 2

    for _ in range(3):
        stream.update(y)
        peer()
    note = f"within {distance(stream.estimate().mean, u):.0e}"
    limit = ("real FFT", lambda: scipy.fft.rfftn(y, workers=specarm.get_threads()), 1, 1.5)
    yield row("one stationary step, 1024²", lambda: stream.update(y), "PyLops Euler step", peer, 10, note, limit)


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

    limit = ("SVD", lambda: scipy.linalg.svd(A), 1, 1.3)
    yield row(
        "100 updates and means, dense n = 512",
        ours,
        "filterpy",
        peer,
        50,
        lambda: f"within {distance(ours(), peer()):.0e}",
        limit,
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

    yield row("dense n = 1024, fixed smoothness, automatic alpha", ours, "PyTikhonov", peer, 1.5, note)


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
        stream, times = specarm.NonStationaryARM(specarm.Model(A, baseline=np.vander(t, 2))), []
        for frame in frames:
            stream.update(frame)
            times.append(once(stream.estimate)[0])
        return times

    times = np.min([read_outs() for _ in range(3)], axis=0)
    yield {
        "work": "the slowest later read-out of 111 scans",
        "first call s": times[0],
        "warm s": times[1:].max(),
        "limit": "first read-out",
        "times the limit": times[1:].max() / times[0],
        "at most": 0.1,
    }


def importing():
    def took(code):
        timed = f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
        return min(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(7))

    compileall.compile_dir(specarm.__path__[0], quiet=1)  # as an installation does
    ours, limit = took("import specarm"), took("import scipy.fft, scipy.linalg, scipy.sparse.linalg")
    yield {
        "work": "import specarm",
        "warm s": ours,
        "limit": "SciPy's imports",
        "times the limit": ours / limit,
        "at most": 1.5,
    }


JOBS = (intake, deconvolution, stationary_step, kalman, dense_automatic, scans, importing)


def run(names=()):
    with warnings.catch_warnings(action="ignore"):
        return [result for job in JOBS if not names or job.__name__ in names for result in job()]


if __name__ == "__main__":
    show(run(sys.argv[1:]))
