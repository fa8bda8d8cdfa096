"""The default prior beside total variation and Richardson-Lucy, each at the setting chosen with the truth in hand.

Each scene is 160 x 160, under a Gaussian blur of 1.6 steps with a periodic boundary, and under a disc of radius 2.5
with an unknown one, at noise 3e-2 and 3e-3. The peers are always given the periodic frame, and are scored on the same
pixels. Total variation is ADMM at ten weights, and Richardson-Lucy stops at its best of 600 steps. "Features" are the
3% of pixels where the truth changes fastest. The scenes of `SHAPED` set the method's numbers, and those of `FRESH` did
not.
"""

import os
from pathlib import Path

import numpy as np
import scipy.ndimage
from scipy.fft import irfftn, rfftn

import specarm
from benchmarks.harness import distance, least, once, show, table
from specarm import priors, problems

N = 160
SHAPED = {
    "photographs": ("camera", "astronaut", "coins", "brick", "cell", "grass"),
    "edges": ("shepp_logan_phantom", "shapes", "horse", "cells"),
    "stars": ("stars",),
    "filaments": ("threads",),
}
FRESH = {
    "photographs": ("coffee", "chelsea", "rocket", "moon", "clock", "page", "text", "gravel", "immunohistochemistry"),
    "edges": ("logo", "checkerboard", "colorwheel"),
    "stars": ("cluster", "hubble_deep_field"),
    "filaments": ("rings", "retina"),
}
ON_PAGE = ("Accuracy", "Time")


def threads(rng, shape, count):
    """Return so many thin, slowly bending lines of unlike brightness."""
    field, axes = np.zeros(shape), len(shape)
    for _ in range(count):
        heading = rng.normal(size=axes) + 0.03 * rng.normal(size=(600, axes)).cumsum(0)
        path = rng.uniform(0, shape) + (0.25 * heading / np.linalg.norm(heading, axis=1, keepdims=True)).cumsum(0)
        np.add.at(field, tuple((path % shape).astype(int).T), rng.uniform(0.1, 0.4))
    return scipy.ndimage.gaussian_filter(field, 0.6, mode="wrap")


def scene(name, side=N):
    """Return a drawn scene, or one of scikit-image's samples, grey and square."""
    from skimage import color, data, transform

    rng, shape, area = np.random.default_rng(7), (side, side), (side / N) ** 2
    if name == "shapes":
        return problems.blur(side, 1.5, "periodic").truth
    if name == "threads":
        return 0.02 + threads(rng, shape, round(14 * area))
    if name in ("stars", "cluster"):
        count, sky = round((120 if name == "stars" else 400) * area), np.full(shape, 0.02)
        places = rng.uniform(0, side, (2, count)) if name == "stars" else rng.normal(side / 2, side / 6, (2, count))
        sky[tuple(places.astype(int) % side)] += 0.3 + rng.pareto(1.5, count).clip(0, 15)
        return sky
    if name in ("cells", "rings"):
        radii = np.hypot(*(np.indices(shape)[:, None] - rng.uniform(0, side, (2, 14, 1, 1))))
        radii -= rng.uniform(5, 22, (14, 1, 1))
        forms = (0.5 - radii).clip(0, 1) if name == "cells" else np.exp(-(radii**2))
        return 0.05 + np.tensordot(rng.uniform(0.2, 0.6, 14), forms, 1)
    image = getattr(data, name)()
    image = color.rgb2gray(image[..., :3]) if image.ndim == 3 else image / image.max()
    return transform.resize(image[: min(image.shape), : min(image.shape)], shape, anti_aliasing=True)


def kernel(name):
    radius = np.hypot(*np.mgrid[-8:9, -8:9])
    psf = np.exp(-0.5 * (radius / 1.6) ** 2) if name == "Gaussian" else (3 - radius[5:-5, 5:-5]).clip(0, 1)
    return psf / psf.sum()


def transfer(A):
    return rfftn(A @ np.eye(1, A.shape[1]).reshape(A.dims))


def total_variation(A, y, std, steps=150):
    """Yield the isotropic minimiser under a periodic blur `A` for each weight."""
    H, axes = transfer(A) / std, (0, 1)
    waves = np.ix_(np.fft.fftfreq(y.shape[0]), np.fft.rfftfreq(y.shape[1]))
    laplacian, u = sum(4 * np.sin(np.pi * f) ** 2 for f in waves), y
    pull = H.conj() * rfftn(y) / std
    for weight in 2.0 ** np.arange(7, -3, -1):
        dual, stiffness = np.zeros((2, *y.shape)), 30 * weight
        for _ in range(steps):
            slopes = np.array([np.roll(u, -1, axis) - u for axis in axes]) + dual
            dual = slopes / (30 * np.hypot(*slopes)).clip(1)
            target = sum(np.roll(part, 1, axis) - part for axis, part in zip(axes, slopes - 2 * dual, strict=True))
            u = irfftn((pull + stiffness * rfftn(target)) / (abs(H) ** 2 + stiffness * laplacian), y.shape)
        yield u


def richardson_lucy(A, y, steps=600):
    """Yield each step's estimate under a periodic blur `A`."""
    H, y = transfer(A), y.clip(1e-6)
    u = np.full(y.shape, y.mean())
    for _ in range(steps):
        u = u * irfftn(H.conj() * rfftn(y / irfftn(H * rfftn(u), y.shape).clip(1e-9)), y.shape)
        yield u


def contest(truth, blur, std, seed=0):
    """Return the default's error over each rival's, its coverage in all and on features, and its bars over it."""
    psf = kernel(blur)
    periodic = specarm.Convolution(psf, truth.shape, "periodic")
    y = periodic @ truth + std * np.random.default_rng(seed).normal(size=truth.shape)
    seen = np.s_[:, :] if blur == "Gaussian" else np.s_[4:-4, 4:-4]
    A, want = periodic if blur == "Gaussian" else specarm.Convolution(psf, y[seen].shape), truth[seen]
    est, linear = (specarm.solve(A, y[seen], prior=prior) for prior in (None, priors.Smoothness()))
    peers = total_variation(periodic, y, std), richardson_lucy(periodic, y)
    rivals = [*(min(distance(u[seen], want) for u in peer) for peer in peers), distance(linear.mean, want)]
    change, inside = scipy.ndimage.morphological_gradient(want, 2), abs(est.mean - want) < 1.96 * est.std()
    features = change >= max(np.quantile(change, 0.97), 1e-9)
    width = np.linalg.norm(est.std()) / np.linalg.norm(est.mean - want)
    return [*(distance(est.mean, want) / np.array(rivals)), inside.mean(), inside[features].mean(), width]


def _summary(results):
    variation, lucy, linear, everywhere, features, width = np.transpose(results)
    over = {"total variation": variation, "Richardson-Lucy": lucy, "the better": np.maximum(variation, lucy)}
    return {
        f"over {name}": np.exp(np.log(ratio).mean()) for name, ratio in (over | {"Smoothness()": linear}).items()
    } | {
        "at worst": linear.max(),
        "least coverage": everywhere.min(),
        "on features": features.mean(),
        "bars over error": f"{width.min():.1f} to {width.max():.1f}",
    }


def accuracy():
    rows, each = [], []
    for title, groups in {"shaped it": SHAPED, "fresh": FRESH}.items():
        for group, names in groups.items():
            found = {
                name: [contest(scene(name), blur, std) for blur in ("Gaussian", "disc") for std in (3e-2, 3e-3)]
                for name in names
            }
            each += [{"scene": name} | _summary(results) for name, results in found.items()]
            rows.append({"scenes": f"{len(names)} {group}, {title}"} | _summary(np.concatenate(list(found.values()))))
    return table("Accuracy", rows) + table("Each scene", each)


def proximal_sweep(psf, y, truth, std, steps=200):
    """Return the time and the least error of PyProximal's primal-dual total variation, at ten weights."""
    import pylops
    import pyproximal

    A = pylops.signalprocessing.Convolve2D(y.shape, psf, offset=np.array(psf.shape) // 2)
    K = pylops.VStack([A, pylops.Gradient(y.shape, kind="forward")])
    inner = np.s_[16:-16, 16:-16]  # its boundary is zero, which is not held against it

    def solve(weight):
        terms = [pyproximal.L2(b=y.ravel()), pyproximal.L21(ndim=2, sigma=weight)]
        both, free = pyproximal.VStack(terms, nn=[y.size, 2 * y.size]), pyproximal.Box(0, np.inf)
        u = pyproximal.optimization.primaldual.PrimalDual(free, both, K, y.ravel(), 3, 0.035, niter=steps)
        return distance(u.reshape(y.shape)[inner], truth[inner])

    seconds, errors = once(lambda: [solve(weight) for weight in std**2 * 2.0 ** np.arange(-1, 9)])
    return seconds, min(errors), inner


def _timed(name, psf, y, target, **options):
    from skimage import restoration

    def work():
        est = specarm.solve(specarm.Convolution(psf, y.shape), y, **options)
        return est, est.std()

    seconds, (est, _) = least(work, 15, 3)
    peer = least(lambda: restoration.richardson_lucy(y.clip(1e-6), psf, 50, clip=False), 8, 2)[0]
    row = {"frame": name, "prior": est.diagnostics.prior.split()[-1], "with bars s": seconds}
    return row | {"over 50 steps of Richardson-Lucy": seconds / peer, "target": target}, est


def times(side=1024, std=1e-2):
    from skimage import data

    rows, psf, rng = [], kernel("Gaussian"), np.random.default_rng(0)
    tiles = [[scene(name, side // 2) for name in row] for row in (("camera", "astronaut"), ("coffee", "moon"))]
    scenes = {"four photographs": np.block(tiles), "retina": data.retina()[:side, :side, 1] / 255}
    for name, truth in (
        scenes | {name: scene(name, side) for name in ("shepp_logan_phantom", "stars", "threads")}
    ).items():
        y = scipy.ndimage.convolve(truth, psf) + std * rng.normal(size=truth.shape)
        row, est = _timed(f"{name}, {side}²", psf, y, 1.5 if name in scenes else 5)
        if not rows:
            seconds, error, inner = proximal_sweep(psf, y, truth, std)
            row["times faster than the sweep"] = seconds / row["with bars s"]
            row["error over its best"] = distance(est.mean[inner], truth[inner]) / error
        rows.append(row)
    if (folder := Path(os.environ.get("SPECARM_DATA", "")) / "widefield_nucleus").is_dir():
        from tifffile import imread

        frame, psf = (imread(folder / name).astype(float) for name in ("dapi_001.tif", "psf_bornwolf.tif"))
        rows.append(_timed("widefield nucleus, non-negative", psf / psf.sum(), frame, 2, nonnegative=True)[0])
    return table("Time", rows)


def run():
    return accuracy() + times()


if __name__ == "__main__":
    show(run())
