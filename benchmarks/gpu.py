"""The GPU path beside cuFFT, our own host path and PyLops. It needs CuPy and a device."""

from contextlib import suppress

import numpy as np
import pylops
from pylops.optimization.basic import cgls

import specarm
from benchmarks.harness import distance, race, show
from specarm import priors, problems


def run(side=4096):
    import cupy

    def waited(work):
        return lambda: (work(), cupy.cuda.Device().synchronize())

    problem, rows = problems.blur(side, 1.5, "periodic"), []
    A, fixed = problem.operator, priors.Smoothness(1, 10)
    for dtype in ("float32", "float64"):
        frame = problem.frames(1, 0.01, rng=0)[0].astype(dtype)
        y = cupy.asarray(frame)
        arm = specarm.StationaryARM(specarm.Model(A, 0.01, prior=fixed), 1.0)
        step, transform = race(waited(lambda arm=arm, y=y: arm.update(y)), waited(lambda y=y: cupy.fft.rfft2(y)))
        rows.append(
            {"work": f"stationary step, {dtype}", "time over": "one cuFFT", "ratio": step / transform, "target": 1.5}
        )

        def solve(y):
            return specarm.solve(specarm.Convolution(A.psf, A.dims, "periodic"), y).mean

        device, host = race(waited(lambda y=y: solve(y)), lambda frame=frame: solve(frame))
        row = {"work": f"automatic deconvolution, {dtype}", "time over": "the host's", "ratio": device / host}
        rows.append(row | {"target": 1 / 20, "distance": distance(solve(y).get(), solve(frame))})

    blur = pylops.signalprocessing.Convolve2D(A.dims, cupy.asarray(A.psf), tuple(np.array(A.psf.shape) // 2))
    operator = specarm.as_operator(blur)

    def ours(steps):
        model = specarm.Model(operator, 1e-6, prior=priors.Power(0), maxiter=steps)
        with suppress(specarm.ConvergenceError):
            specarm.solve(model, y, 1.0)

    def theirs(steps):
        cgls(blur, y.ravel(), cupy.zeros(y.size), niter=steps, damp=1e-6, tol=0)

    a, b, c, d = race(
        *(waited(lambda work=work, steps=steps: work(steps)) for work in (ours, theirs) for steps in (10, 60))
    )
    return [
        *rows,
        {"work": "a CG step", "time over": "a step of PyLops' cgls", "ratio": (b - a) / (d - c), "target": 1},
    ]


if __name__ == "__main__":
    show(run())
