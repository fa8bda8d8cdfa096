"""Small problems that reach every solver and every way of choosing a prior, to see what a change of the code moves.

``python -m benchmarks.routes FILE`` writes their results, warnings, times and counts of products to FILE. If FILE
exists, it prints how the present code differs from it instead.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.sparse

import specarm
from benchmarks.harness import distance, least, show
from benchmarks.matrix_free import TRANSFORMS, Opaque, count
from specarm import priors, problems

FREE = {"engine": "matrix-free"}


def frames(problem, repeats=1, level=0.01, grain=0.0, pattern=0.0):
    """Return noisy frames. The noise is smoothed by `grain`, and a `pattern` of that many times its size repeats."""
    rng, shape = np.random.default_rng(0), problem.data.shape
    noise = scipy.ndimage.gaussian_filter(rng.normal(size=(repeats, *shape)), (0, *[grain] * len(shape)))
    return problem.data + problem.relative_noise_std(level) * (noise / noise.std() + pattern * rng.normal(size=shape))


def cases():
    """Yield each problem's name, the problem, its frames, and the options of `solve`."""
    line, heat, ct = problems.phillips(100), problems.heat(300), problems.ct(32, 24)
    std, lag = line.relative_noise_std(0.01), np.abs(np.subtract.outer(*[np.arange(100)] * 2))
    slopes = scipy.sparse.csr_array(np.diff(np.eye(100), axis=0))
    kinds = {"learned": None, "white": priors.Power(0), "covariance": priors.Covariance(np.exp(-lag / 20))}
    kinds["precision"] = priors.Precision(slopes.T @ slopes)
    for engine in ("spectral", "direct", "matrix-free"):
        for kind, prior in kinds.items():
            yield f"line, {kind}, {engine}", line, frames(line), {"prior": prior, "engine": engine, "noise_std": std}
        yield f"line, fixed pattern, {engine}", line, frames(line, 100, pattern=1), {"engine": engine}
    yield "line, baseline", line, frames(line, 8) + 3, {"baseline": np.ones(100)}
    yield "line, smoothed noise", line, frames(line, 20, grain=2), {}
    yield "line, GCV", line, frames(line), {"alpha": "gcv", "prior": priors.Power(0.5)} | FREE
    yield "line, Showalter", line, frames(line, 4), {"method": "showalter"}
    yield "line, given alpha", line, frames(line), {"alpha": 10.0, "prior": priors.Smoothness(1, 10)}
    yield "heat, one frame", heat, frames(heat), {}
    yield "heat, one frame, matrix-free", heat, frames(heat), FREE
    yield "heat, no noise", heat, heat.data, FREE | {"rtol": 1e-3}
    yield "CT, one frame", ct, frames(ct), {}
    yield "CT, repeats", ct, frames(ct, 5), {}
    for boundary in ("periodic", "unknown", "zero"):
        image = problems.blur(64, 2.0, boundary)
        yield f"{boundary}, one frame", image, frames(image), {}
        yield f"{boundary}, smoothed noise", image, frames(image, level=0.05, grain=1), {}
        yield f"{boundary}, smoothed repeats", image, frames(image, 6, 0.05, grain=0.7), {}
        yield f"{boundary}, fixed pattern", image, frames(image, 25, pattern=1), {}
    image, small = problems.blur(64, 2.0), problems.blur(24, 1.0, "periodic")
    yield "small periodic", small, frames(small, 3), {}
    yield "unknown, no noise", image, image.data, {}
    yield "unknown, mask", image, frames(image), {"mask": np.random.default_rng(0).random((64, 64)) < 0.1}
    yield "unknown, white prior", image, frames(image), {"prior": priors.Power(0)}
    yield "unknown, complex", image, frames(image, 2) * np.exp(0.7j), {}
    yield "unknown, photons", image, np.random.default_rng(0).poisson(50 * image.data.clip(0), (8, 64, 64)) / 50, {}


def measure(problem, data, options):
    A = problem.operator
    targets = [(scipy.fft, name) for name in TRANSFORMS]
    if not isinstance(A, specarm.Convolution):  # a blur's products are transforms
        A = Opaque(A.matvec, A.rmatvec, A.dims, A.dimsd)
        targets = [(A, "forward"), (A, "backward")]
    seconds, est = least(lambda: specarm.solve(A, data, **options), budget=0.5)
    return {
        "mean": np.abs(est.mean).ravel().tolist(),
        "std": est.std().ravel().tolist(),
        "error": distance(np.abs(est.mean), np.abs(problem.truth)),
        "warnings": list(est.diagnostics.warnings),
        "products": count(targets, lambda: specarm.solve(A, data, **options))[0],
        "seconds": seconds,
    }


def difference(name, now, before):
    return {
        "problem": name,
        **{f"change of {key}": distance(np.array(now[key]), np.array(before[key])) for key in ("mean", "std")},
        **{f"times the {key}": now[key] / (before[key] or 1) for key in ("error", "products", "seconds")},
        "warnings": "same" if now["warnings"] == before["warnings"] else " ".join(now["warnings"])[:50] or "none",
    }


if __name__ == "__main__":
    (file,) = map(Path, sys.argv[1:])
    warnings.simplefilter("ignore", specarm.ModelWarning)
    results = {name: measure(*case) for name, *case in cases()}
    if file.exists():
        pinned = json.loads(file.read_text(encoding="utf-8"))
        show([difference(name, now, pinned[name]) for name, now in results.items()])
    else:
        file.write_text(json.dumps(results), encoding="utf-8")
