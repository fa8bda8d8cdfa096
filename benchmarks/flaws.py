"""The defaults on random blurs whose frames have a flaw that the model does not know of.

The figure is the estimate's error over that of the mean frame. ``python -m benchmarks.flaws FIRST COUNT`` runs other
seeds, and lists the worst.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import scipy.ndimage as nd
import scipy.sparse.linalg

import specarm
from benchmarks.harness import once, show, table

PHOTOGRAPHS = ("camera", "coins", "grass", "text", "coffee", "immunohistochemistry", "cat", "horse", "microaneurysms")
ON_PAGE = ("Error over the mean frame's",)


def scene(kind, shape, rng):
    """Return a scene that runs from 0 to 1."""
    white = rng.normal(size=shape)
    if kind == "photograph":
        from skimage import data

        picture = np.atleast_3d(getattr(data, rng.choice(PHOTOGRAPHS))()).mean(axis=2)
        step = rng.integers(1, 3)
        rows, columns = (
            rng.integers(n) + step * np.arange(k) for n, k in zip(picture.shape, (1, *shape)[-2:], strict=True)
        )
        u = np.pad(picture, [(0, rows[-1]), (0, columns[-1])], "symmetric")[np.ix_(rows, columns)].reshape(shape)
        u = u + 0.3 * white  # the grain of 8 bits
    elif kind == "patches":
        u = nd.gaussian_filter(np.round(1.2 * _unit(nd.gaussian_filter(white, rng.uniform(4, 9)))), 0.5)
    elif kind == "blobs":
        u = nd.gaussian_filter(white, rng.uniform(1.5, 6))
    elif kind == "points":
        u = nd.gaussian_filter((white > np.quantile(white, 0.99)) * rng.lognormal(size=shape), rng.uniform(0.5, 2))
    else:
        waves = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
        u = np.fft.ifftn(np.fft.fftn(white) * (1e-4 + sum(k**2 for k in waves)) ** -rng.uniform(0.4, 1.1)).real
    return (u - u.min()) / np.ptp(u)


def _unit(field):
    return field / field.std()


def psf(kind, width, axes, rng):
    offsets = np.indices((2 * int(3.5 * width) + 1,) * axes) - int(3.5 * width)
    r = np.sqrt(sum((x * rng.uniform(0.85, 1.15)) ** 2 for x in offsets)) / width
    along = np.tensordot(_unit_vector(axes, rng), offsets, 1) / width
    across = np.sqrt(((offsets**2).sum(axis=0) - (along * width) ** 2).clip(0))
    kernel = {
        "Gaussian": np.exp(-(r**2) / 2),
        "Moffat": (1 + r**2 / 2) ** -2.5,
        "disc": (1.8 * width * (1 - r / 1.8) + 0.5).clip(0, 1),
        "streak": (np.abs(along) < 2) * (1 - across).clip(0),
    }[kind]
    return kernel / kernel.sum()


def _unit_vector(axes, rng):
    direction = rng.normal(size=axes)
    return direction / np.linalg.norm(direction)


def spoil(flaw, frames, noise, rng):
    """Return the clean `frames` (k, ...) with this `noise` and the flaw."""
    shape, noisy, size = frames.shape[1:], frames + noise, 10 ** rng.uniform(-2, -0.8)
    index, axis = np.indices(shape), rng.integers(len(shape))
    place, line = rng.integers(2, shape[axis] - 2), index[axis]

    def each(change):
        return np.array([change(frame) for frame in noisy])

    def enlarged(frame, step=int(rng.integers(2, 4)), order=int(rng.choice([0, 1, 3]))):  # noqa: B008
        return nd.map_coordinates(frame[(np.s_[::step],) * len(shape)], index / step, order=order, mode="nearest")

    width, wave = rng.uniform(0.6, 1.6), rng.uniform(0.5, 3) * np.tensordot(_unit_vector(len(shape), rng), index, 1)
    return {
        "none": lambda: noisy,
        "dead line": lambda: noisy * (line != place),
        "dead block": lambda: (
            noisy * ~np.all([np.abs(i - n // 3) <= n // 10 for i, n in zip(index, shape, strict=True)], 0)
        ),
        "hot pixels": lambda: noisy + 20 * size * (rng.random(shape) < 3e-3),
        "fringe": lambda: noisy + 0.5 * size * np.sin(wave),
        "stripes": lambda: noisy + 0.3 * size * rng.normal(size=shape[axis])[line],
        "seam": lambda: noisy * (1 + 2 * size * (line > place)) + size * (line > place),
        "smoothed noise": lambda: frames + noise.std() * _unit(nd.gaussian_filter(noise, (0, *[width] * len(shape)))),
        "smoothed": lambda: each(lambda frame: nd.gaussian_filter(frame, width)),
        "median": lambda: each(lambda frame: nd.median_filter(frame, 3)),
        "sharpened": lambda: each(lambda frame: 2 * frame - nd.gaussian_filter(frame, width)),
        "enlarged": lambda: each(enlarged),
        "clipped": lambda: noisy.clip(None, np.quantile(noisy, rng.uniform(0.8, 0.99))),
        "quantised": lambda: np.round(noisy / (0.3 * size)) * (0.3 * size),
        "shaking": lambda: each(lambda frame: nd.shift(frame, 0.7 * rng.normal(size=len(shape)), mode="nearest")),
        "flickering": lambda: each(lambda frame: frame * (1 + size * rng.normal())),
    }[flaw]()


FLAWS = (
    *("none", "dead line", "dead block", "hot pixels", "fringe", "stripes", "seam", "smoothed noise", "smoothed"),
    *("median", "sharpened", "enlarged", "clipped", "quantised", "shaking", "flickering"),
)


@dataclass
class Draw:
    """One problem: `solve(operator, frames, **options)` should come near `truth`."""

    flaw: str
    operator: object
    frames: np.ndarray
    options: dict
    truth: np.ndarray
    about: str
    passed: float
    """The error, over the mean frame's, from inverting the flaw only where the blur passes over a fifth. A flaw there
    looks like part of the scene, so where this exceeds 1 no deblurring can be sure of a gain."""

    def ratio(self, est):
        return float(np.linalg.norm(est.mean - self.truth) / np.linalg.norm(self.frames.mean(axis=0) - self.truth))


def draw(seed, flaw=None):
    """Return the problem with this seed. The flaws take turns."""
    rng, flaw = np.random.default_rng(seed), flaw or FLAWS[seed % len(FLAWS)]
    axes = rng.choice([1, 2, 3], p=[0.35, 0.58, 0.07])
    low, high, widest = {1: (60, 3000, 6), 2: (24, 160, 3), 3: (14, 28, 1.4)}[axes]
    shape = tuple(int(n) for n in low * (high / low) ** rng.random() * rng.uniform(1, 1.3, axes))
    blur, width = rng.choice(["Gaussian", "Gaussian", "Moffat", "disc", "streak"]), widest ** rng.random()
    boundary = str(rng.choice(["unknown", "periodic", "reflect", "zero"], p=[0.6, 0.12, 0.13, 0.15]))
    A = specarm.Convolution(psf(blur, width, axes, rng), shape, boundary)
    kind = rng.choice(["patches", "blobs", "points", "field", "photograph", "photograph"][: 4 if axes == 3 else 6])
    u, count, std = scene(kind, A.dims, rng), rng.choice([1, 1, 3, 20]), 10 ** rng.uniform(-3.5, -1.3)
    frames = spoil(flaw, np.array([A @ u] * count), std * rng.normal(size=(count, *shape)), rng)
    options = {"noise_std": std} if rng.random() < 0.3 else {}
    about, truth = (
        f"{kind} {shape}, {blur} {width:.1f}, {boundary}, {count} x {std:.0e}{' given' * len(options)}",
        u[A.window],
    )
    mean, impulse = frames.mean(axis=0), np.zeros(shape)
    np.add.at(impulse, tuple(i % n for i, n in zip(np.indices(A.psf.shape), shape, strict=True)), A.psf)
    gain = np.abs(np.fft.fftn(impulse))
    inverted = np.fft.fftn(mean - A @ u, norm="ortho")[gain > 0.2] / gain[gain > 0.2]
    passed = float(np.linalg.norm(inverted) / np.linalg.norm(mean - truth))
    if boundary in ("reflect", "zero") and rng.random() < 0.5:  # known only by its products
        products = scipy.sparse.linalg.LinearOperator(A.shape, A.matvec, A.rmatvec)
        A, about = specarm.as_operator(products, shape, shape), f"{about}, opaque"
    return Draw(flaw, A, frames, options, truth, about, passed)


def trial(seed):
    problem = draw(seed)
    with warnings.catch_warnings(action="ignore", category=specarm.ModelWarning):
        seconds, est = once(lambda: specarm.solve(problem.operator, problem.frames, **problem.options))
    row = {"seed": seed, "flaw": problem.flaw, "problem": problem.about, "ratio": problem.ratio(est)}
    row["passed"] = problem.passed
    return row | {"seconds": seconds, "warned": any("does not fit" in text for text in est.diagnostics.warnings)}


def summary(flaw, rows):
    ratios = np.array([row["ratio"] for row in rows])
    figures = {"median": np.median(ratios), "99th percentile": np.percentile(ratios, 99), "worst": ratios.max()}
    warned, slowest = np.mean([row["warned"] for row in rows]), max(row["seconds"] for row in rows)
    return {
        "flaw": flaw,
        "problems": len(rows),
        **figures,
        "over 2": int(np.sum(ratios > 2)),
        "of those, passed": sum(row["ratio"] > 2 and row["passed"] > 1 for row in rows),
        "warned": warned,
        "slowest s": slowest,
    }


def run(first=300_000, count=800):
    rows = [trial(seed) for seed in range(first, first + count)]
    flaws = [summary(flaw, [row for row in rows if row["flaw"] == flaw]) for flaw in FLAWS[:count]]
    worst = sorted(rows, key=lambda row: -row["ratio"])[:12]
    totals = [flaws[FLAWS.index("none")], summary("any", [row for row in rows if row["flaw"] != "none"])]
    return table("Error over the mean frame's", totals) + table("By flaw", flaws) + table("The worst", worst)


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:])))
