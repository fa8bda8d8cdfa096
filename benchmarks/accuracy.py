"""How near the defaults come to an alpha chosen with the truth in hand, and how honest their error bars are.

The images are under a Gaussian, a disc and a motion blur, at noise 3e-2, 3e-3 and 3e-4, and cut from the wider scene.
"Noise found" is over the true level; one frame with very low noise hardly shows that level under a blur with zeros.
The photon counts are ten frames of 96 x 96 under a Gaussian blur. "Stationary" is `Smoothness()`,
and "features" are the pixels a quarter of the range or more from the median. Smoothed noise has a
Gaussian's width in pixels and an rms of 3e-2 or 3e-3, on the first five images rounded to 8 bits.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import scipy.ndimage
import scipy.signal

import specarm
from benchmarks.harness import distance, fresh, show, table
from specarm import priors, problems

N = 64
LEVELS = (1e-1, 1e-2, 1e-4)
PHOTOGRAPHS = ("camera", "astronaut", "coins", "moon", "brick")
FURTHER = (
    "grass",
    "gravel",
    "text",
    "page",
    "coffee",
    "clock",
    "chelsea",
    "rocket",
    "hubble_deep_field",
    "retina",
    "cell",
)
ON_PAGE = ("The defaults",)


def line_problems():
    """Return nine classical problems with their own smooth truths, and two with steps and two with spikes."""
    x = (np.arange(N) + 0.5) / N
    steps = 1.0 * (x > 0.2) + 0.8 * (x > 0.45) - 1.5 * (x > 0.75)
    spikes = sum(h * np.exp(-0.5 * ((x - c) / 0.02) ** 2) for h, c in ((1, 0.25), (0.6, 0.55), (0.8, 0.7)))
    psf = np.exp(-0.5 * (np.arange(-6, 7) / 1.5) ** 2)
    blur = specarm.as_operator(specarm.Convolution(psf / psf.sum(), N, "zero").todense())
    classical = (problems.shaw, problems.phillips, problems.gravity, problems.baart, problems.foxgood, problems.heat)
    return [
        *(make(N) for make in classical),
        *(replace(problems.second_antiderivative(N, example=e), name=f"antiderivative {e}") for e in ("4.1", "4.3")),
        problems.Problem("blur, smooth", blur, np.sin(5 * x) + x),
        problems.Problem("blur, steps", blur, steps),
        problems.Problem("gravity, steps", problems.gravity(N).operator, steps),
        problems.Problem("blur, spikes", blur, spikes),
        problems.Problem("heat, spikes", problems.heat(N).operator, spikes),
    ]


def best_tikhonov_error(svd, y, truth):
    u, s, vh = svd
    eps = s[0] ** 2 * np.logspace(-20, 1, 211)[:, None]
    return np.linalg.norm((s / (s**2 + eps) * (u.T @ y)) @ vh - truth, axis=1).min()


def peer_estimates(matrix, y, std):
    import pytikhonov

    family = pytikhonov.TikhonovFamily(matrix, np.eye(N), y)
    rules = {
        "GCV": pytikhonov.gcvmin,
        "L-curve": pytikhonov.lcorner,
        "discrepancy": lambda f: pytikhonov.discrepancy_principle(f, delta=std * np.sqrt(len(y))),
    }
    for name, rule in rules.items():
        try:
            yield f"PyTikhonov {name}", family.solve(rule(family)["opt_lambdah"])
        except (ValueError, RuntimeError, AssertionError):  # no root: count it as the estimate 0
            yield f"PyTikhonov {name}", np.zeros(N)


def lines(seeds=100, others=True):
    """Return one row for each rule, then one for each problem and level under the defaults."""
    ratios, cases = defaultdict(list), []
    for problem in line_problems():
        matrix = problem.operator.todense()
        svd, unknown_noise = np.linalg.svd(matrix, full_matrices=False), specarm.Model(matrix)
        for level in LEVELS:
            std = problem.relative_noise_std(level)
            default, plain = (specarm.Model(matrix, std, prior=prior) for prior in (None, priors.Power(0)))
            coverage, widths, warned = [], [], 0
            for seed in range(seeds):
                y = problem.frames(1, std, rng=seed)[0]
                est = specarm.solve(default, y)
                means = {"default": est.mean, "default, noise not given": specarm.solve(unknown_noise, y).mean}
                if others:
                    means |= {f"{rule}, Power(0)": specarm.solve(plain, y, alpha=rule).mean for rule in specarm.RULES}
                    means |= dict(peer_estimates(matrix, y, std))
                best = best_tikhonov_error(svd, y, problem.truth)
                for name, mean in means.items():
                    ratios[name].append(np.linalg.norm(mean - problem.truth) / best)
                coverage.append(covered(est, problem.truth).mean())
                widths.append(np.linalg.norm(est.std()) / np.linalg.norm(est.mean - problem.truth))
                warned += bool(est.diagnostics.warnings)
            cases.append(
                {
                    "problem": problem.name,
                    "noise": level,
                    "median error ratio": np.median(ratios["default"][-seeds:]),
                    "coverage": np.mean(coverage),
                    "std over error": np.median(widths),
                    "warned": warned / seeds,
                }
            )
    rules = [
        {"method": name, "median error ratio": np.median(r), "95th percentile": np.percentile(r, 95), "worst": max(r)}
        for name, r in ratios.items()
    ]
    return rules, cases


def blurs():
    r = np.hypot(*np.mgrid[-8:9, -8:9])
    kernels = {"Gaussian": np.exp(-0.5 * (r / 2) ** 2), "disc": 1.0 * (r <= 3.5)[4:-4, 4:-4], "motion": np.eye(9)}
    return {name: psf / psf.sum() for name, psf in kernels.items()}


def blurred_photographs(size, names=PHOTOGRAPHS):
    """Yield a photograph's name, a blur's name and PSF, a blurred frame cut from the wider scene, and its truth."""
    from skimage import color, data

    for name in names:
        scene = getattr(data, name)()
        scene = color.rgb2gray(scene) if scene.ndim == 3 else scene / 255
        part = tuple(slice(max((n - size) // 2, 10), min((n + size) // 2, n - 10)) for n in scene.shape)
        for blur, psf in blurs().items():
            yield name, blur, psf, scipy.signal.fftconvolve(scene, psf, "same")[part], scene[part]


def covered(est, truth):
    low, high = est.interval(0.95)
    return (low <= truth) & (truth <= high)


def images(size=256):
    """Return one row for each photograph, over all blurs and noise levels."""
    from skimage import restoration

    found = defaultdict(list)
    for name, _, psf, clean, truth in blurred_photographs(size, PHOTOGRAPHS + FURTHER):
        for std in (3e-2, 3e-3, 3e-4):
            y = clean + std * np.random.default_rng(0).standard_normal(clean.shape)
            est = specarm.solve(specarm.Convolution(psf, y.shape), y)
            peer = restoration.unsupervised_wiener(y, psf, clip=False, rng=0)[0]
            ratio = distance(est.mean, truth) / distance(peer, truth)
            found[name].append(
                (ratio, covered(est, truth).mean(), np.mean(est.noise_std) / std, bool(est.diagnostics.warnings))
            )
    return [
        {
            "image": name,
            "worst error over the peer's": ratio.max(),
            "least coverage": coverage.min(),
            "median coverage": np.median(coverage),
            "noise found": f"{noise.min():.2f} to {noise.max():.2f}",
            "warnings": int(warned.sum()),
        }
        for name, cases in found.items()
        for ratio, coverage, noise, warned in [np.transpose(cases)]
    ]


def photons():
    """Return one row for each scene and rate of counts: the default beside the stationary prior."""
    from skimage import color, data

    stars = (color.rgb2gray(data.hubble_deep_field())[200:296, 200:296] - 0.08).clip(0)
    scenes = {"phantom": data.shepp_logan_phantom()[8:392:4, 8:392:4], "galaxies": stars}
    scenes |= {"camera": data.camera()[60:252:2, 150:342:2] / 255, "dark galaxies": np.exp(-4 * stars)}
    psf, rows = np.exp(-0.5 * (np.hypot(*np.mgrid[-6:7, -6:7]) / 1.6) ** 2), []
    A = specarm.Convolution(psf / psf.sum(), (96, 96), "reflect")
    for name, scene in scenes.items():
        features = np.abs(scene - np.median(scene)) > 0.25 * np.ptp(scene)
        for rate in (3, 300):
            counts = np.random.default_rng(0).poisson((A @ (rate * scene)).clip(0), (10, *scene.shape))
            default = specarm.solve(A, counts)
            row = {"scene": name, "peak counts": rate}
            for kind, est in {"": default, ", stationary": specarm.solve(A, counts, prior=priors.Smoothness())}.items():
                inside = covered(est, rate * scene)
                row[f"error{kind}"] = distance(est.mean, rate * scene)
                row |= {f"coverage{kind}": inside.mean(), f"on features{kind}": inside[features].mean()}
            rows.append(row)
    return rows


def smoothed_noise(size=256):
    """Return one row for each blur and width of smoothed noise, over the first five photographs as 8-bit frames."""
    found = defaultdict(list)
    for _, blur, psf, clean, truth in blurred_photographs(size):
        for width in (0.7, 1.0, 1.5, 2.5):
            noise = scipy.ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(clean.shape), width)
            for std in (3e-2, 3e-3):
                y = np.round(255 * (clean + std * noise / noise.std())) / 255
                est = specarm.solve(specarm.Convolution(psf, y.shape), y)
                found[blur, width].append((distance(est.mean, truth) / distance(y, truth), covered(est, truth).mean()))
    return [
        {
            "blur": blur,
            "noise's width": width,
            "median error over the frame's": np.median(ratio),
            "worst": ratio.max(),
            "median coverage": np.median(coverage),
            "least": coverage.min(),
        }
        for (blur, width), cases in found.items()
        for ratio, coverage in [np.transpose(cases)]
    ]


def summary(rules, cases, pictures, counts, smoothed):
    """Return the main figures of the other tables."""
    worst = {width: max(row["worst"] for row in smoothed if row["noise's width"] <= width) for width in (1.5, 2.5)}
    over = max(row["error"] / row["error, stationary"] for row in counts)
    default = next(row for row in rules if row["method"] == "default")
    figures = [
        ("1-D: median error ratio", default["median error ratio"], "at most 1.3"),
        ("1-D: 95th percentile of the error ratio", default["95th percentile"], "at most 8"),
        ("1-D: least coverage of a case", min(row["coverage"] for row in cases), "at least 0.85"),
        ("1-D: median of std over error", np.median([row["std over error"] for row in cases]), "below 4"),
        ("images: worst error over the peer's", max(row["worst error over the peer's"] for row in pictures), "below 1"),
        ("first five images: least coverage", min(row["least coverage"] for row in pictures[:5]), "at least 0.9"),
        ("all images: least coverage", min(row["least coverage"] for row in pictures), "at least 0.9"),
        ("photon counts: least coverage", min(row["coverage"] for row in counts), ""),
        ("photon counts: worst error over that of Smoothness()", over, ""),
        *((f"noise smoothed over up to {w} pixels: worst error over the frame's", worst[w], "") for w in worst),
    ]
    return [dict(zip(("figure", "measured", "target"), figure, strict=True)) for figure in figures]


def run(seeds=100, size=256):
    (rules, cases), pictures = fresh(lines, seeds), fresh(images, size)
    counts, smoothed = fresh(photons), fresh(smoothed_noise, size)
    return [
        *table("The defaults", summary(rules, cases, pictures, counts, smoothed)),
        *table(f"Each rule on the 1-D problems, {seeds} seeds", rules),
        *table("Each 1-D problem under the defaults", cases),
        *table("Each image", pictures),
        *table("Photon counts", counts),
        *table("Smoothed noise in one frame", smoothed),
    ]


if __name__ == "__main__":
    show(run())
