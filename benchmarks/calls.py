"""Every public call and command, on small and large inputs that guided no default. None should take over 5 s.

Each call is timed once, on a model that earlier calls of its case have used, as in a session. Kernels are on disk after
a first run. A call is stopped at the target where the system allows, and one that is refused for its size or
kind counts with the time of its refusal. ``python -m benchmarks.calls volume drift`` runs only those cases.
"""

import contextlib
import inspect
import io
import signal
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.ndimage

import specarm
from benchmarks.harness import show, table
from specarm import drift, filters, plot, priors, problems, testing, theory
from specarm._cli import main

TARGET, LISTED = 5, 12
SLOWEST, CASES_TABLE = "The slowest calls", "By case"
ON_PAGE = (SLOWEST,)
WITH_AN_SVD = specarm.Kronecker, specarm.SecondAntiderivative


class Stopped(BaseException):
    """A call has taken longer than `TARGET`."""


def _stop(*_):
    raise Stopped


class Clock:
    """Times calls, and keeps a row for each."""

    def __init__(self, case):
        self.case, self.rows = case, []

    def __call__(self, name, function, *arguments, **options):
        """Return the result of the call, or None if it was refused or stopped."""
        alarm, result, note = getattr(signal, "alarm", lambda seconds: None), None, ""
        start, cpu = time.perf_counter(), time.process_time()
        try:
            alarm(TARGET)
            result = function(*arguments, **options)
        except Stopped:
            note = "stopped"
        except (ValueError, specarm.ConvergenceError) as error:
            note = f"refused: {str(error)[:60]}"
        finally:
            alarm(0)
        seconds = {"s": time.perf_counter() - start, "CPU s": time.process_time() - cpu}
        self.rows.append({"case": self.case, "call": name} | seconds | {"note": note})
        return result

    @property
    def is_stopped(self):
        """Whether the last call was, so that those that would repeat its work can be left out."""
        return self.rows[-1]["note"] == "stopped"


def scene(shape):
    """Return smooth hills with a few plateaus."""
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(7).normal(size=shape), max(max(shape) / 40, 1.5))
    field /= field.std()
    return 4 + field + (field > 0.8)


def blur(shape, width, boundary):
    """Return a blur by a skewed PSF with long tails."""
    offsets = np.indices((2 * round(3 * width) + 1,) * len(shape)) - round(3 * width)
    psf = (1 + (offsets**2).sum(axis=0) / width**2) ** -2.5 * (1 + 0.3 * np.tanh(offsets[0] / width))
    return specarm.Convolution(psf / psf.sum(), shape, boundary)


def transform(m, n):
    """Return the matrix of a Lorentzian line shape whose width grows along the axis."""
    x, centres = np.linspace(0, 1, m)[:, None], np.linspace(0, 1, n)
    return specarm.Dense(1 / (1 + ((x - centres) / (0.004 + 0.02 * centres)) ** 2) / n)


def frames_of(A, count=6):
    clean = A @ scene(A.dims)
    return clean + 0.03 * clean.std() * np.random.default_rng(8).normal(size=(count, *A.dimsd))


def drawn(function, *arguments, **options):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    try:
        function(*arguments, **options)
        plt.gcf().canvas.draw()
    finally:
        plt.close("all")


def estimates(clock, A, frames):
    if not (est := clock("solve", specarm.solve, A, frames, prior=priors.Smoothness())):
        return
    clock("solve, one frame, the default prior", lambda: specarm.solve(A, frames[0]).mean)
    bars, weights = clock("std", est.std), np.ones(est.mean.shape)
    for name in ("diagnostics", "effective_dimension", "residual"):
        clock(name, getattr, est, name)
    calls = {"sample": (2, 0), "functional": (weights,), "forecast": (30,)}
    for name, arguments in calls.items():
        clock(name, getattr(est, name), *arguments)
    clock("nonnegative", specarm.nonnegative, est)
    if bars is not None:
        clock("interval", est.interval)
        clock("time_to", est.time_to, 0.8 * float(np.sqrt(np.mean(bars**2))))
        clock("plot.overview", drawn, plot.overview, est)
    if clock("curve", est.curve, "gcv"):  # these share its spectrum, and its time
        clock("picard", est.picard)
        clock("solve, gcv and showalter", specarm.solve, est.model, frames, "gcv", method="showalter")


def streams(clock, A, frames, prior):
    noise = float(frames.std(axis=0, ddof=1).mean())
    model = clock("Model", specarm.Model, A, noise, prior=prior)
    makers = {
        "NonStationaryARM": partial(specarm.NonStationaryARM, model),
        "process_noise": partial(specarm.NonStationaryARM, model, 0.01),
        "StationaryARM": partial(specarm.StationaryARM, model, 10.0),
        "SecondOrderARM": partial(specarm.SecondOrderARM, model, 10.0, 1.0),
    }
    for name, make in makers.items():
        clock(f"{name}: update", (stream := make()).update, frames[0])
        if clock.is_stopped:
            continue
        clock(f"{name}: extend", stream.extend, frames[1:2])
        if est := clock(f"{name}: estimate", stream.estimate, 10.0):
            clock(f"{name}: functional", est.functional, np.ones(est.mean.shape))
    with tempfile.TemporaryDirectory() as folder:
        (stream := specarm.NonStationaryARM(model)).extend(frames)
        clock("save", stream.save, file := Path(folder, "state"))
        clock("merge", stream.merge, clock("load", specarm.load, file, model))
    clock("theory.risk", theory.risk, model, scene(A.dims), alpha=10.0, t=6)
    clock("theory.effective_dimension", theory.effective_dimension, model, 10.0)
    clock("testing.check_operator", testing.check_operator, A)


def everything(make, clock):
    A = clock("the operator", make)
    estimates(clock, A, frames := frames_of(A))
    streams(clock, A, frames, priors.Power(0) if isinstance(A, WITH_AN_SVD) else priors.Smoothness(1, 20))


def plain_tikhonov(clock):
    for A in (transform(2700, 2700), blur((170, 190), 1.5, "zero")):
        if est := clock(f"solve, {A.shape[1]}", specarm.solve, A, frames_of(A), prior=priors.Power(0)):
            clock(f"std, {A.shape[1]}", est.std)


def flawed(clock):
    A, rng = blur((290, 310), 1.5, "unknown"), np.random.default_rng(9)
    frames = np.array([np.roll(y, k % 3, 0) * (1 + k / 200) for k, y in enumerate(frames_of(A, 48))])
    frames += 9 * (rng.random(frames.shape) < 1e-4)
    if est := clock("solve, frames that differ", specarm.solve, A, frames, prior=priors.Smoothness()):
        clock("plot.corrections", drawn, plot.corrections, est)
    hidden = np.ma.array(frames_of(A), mask=rng.random((6, *A.dimsd)) < 0.2)
    clock("solve, masked frames", specarm.solve, A, hidden, prior=priors.Smoothness())
    blurs = [blur(A.dimsd, width, "reflect") for width in (1, 1.5, 2)]
    clock("solve, three blurs", specarm.solve, blurs, [frames_of(B, 2) for B in blurs], prior=priors.Smoothness())
    clock("noise.Stationary", specarm.noise.Stationary.from_region, rng.normal(size=(90, 90)))


def calculators(clock):
    s, source, at = 1 / np.arange(1, 90_001), theory.Holder(1.5), {"alpha": 1e-3, "t": np.geomspace(1, 1e6, 30)}
    for method in ("nonstationary", "stationary", theory.SecondOrder(1.0)):
        name = method if isinstance(method, str) else "second order"
        clock(f"risk, {name}", theory.risk, s, s**2, **at, method=method)
        clock(f"worst_case_risk, {name}", theory.worst_case_risk, s, source, **at, method=method)
        for bound in (theory.bias_bound, theory.mse_bound):
            clock(f"{bound.__name__}, {name}", bound, s, source, **at, method=method)
        clock(f"variance_bound, {name}", theory.variance_bound, s, **at, method=method)
        clock(f"a_priori_alpha, {name}", theory.a_priori_alpha, s, source, t=at["t"], method=method)
    for function in (theory.filter_function, theory.residual_function):
        clock(function.__name__, function, s, 1e-3, "stationary")
    clock("risk, stepped", theory.risk, s, s**2, alpha=2.0, t=np.arange(1, 31) * 100, method="stationary", dt=1.0)
    clock("smallest_radius", theory.smallest_radius, s, s**4, source)
    clock("convergence_rate", theory.convergence_rate, 1.0, 2.0)
    root = transform(1500, 1500).matrix
    clock("posterior", lambda: theory.posterior(root.T @ root, np.eye(1500), root.sum(axis=0), scale=1e-8).sample(3, 0))
    model = specarm.Model(specarm.Diagonal(s), 1.0, prior=priors.Power(0))
    clock("plot.risk", drawn, plot.risk, model, s**5, source, **at)
    for method in (filters.showalter, filters.iterated_tikhonov(3), filters.truncated_svd):
        clock(f"check_filter, {method!r}", testing.check_filter, method)
    clock("check_bound", testing.check_bound, lambda case: theory.variance_bound(case.s, **case.options), "variance")
    if result := clock("benchmark", specarm.benchmark, blur((37, 41), 1.5, "reflect"), max_seconds=1):
        clock("plot.benchmark", drawn, plot.benchmark, result)


def examples(clock):
    sizes = {"blur": 310, "ct": 310, "diagonal": 99_000, "second_antiderivative": 99_000}
    for name in problems.__all__:
        if "n" in inspect.signature(make := getattr(problems, name)).parameters:
            problem = clock(name, make, sizes.get(name, 3000))
            clock(f"{name}: frames", lambda problem=problem: problem.frames(3, problem.relative_noise_std(0.01)))


def path(steps):
    return problems.simulate_drift(lambda x: 0.3 + np.sin(6 * np.pi * x), steps * 1e-3, 1e-3, sigma=0.7, rng=3)


def paths(clock):
    for steps in (3000, 3_000_000):
        fit = clock(f"estimate, {steps}", drift.estimate, x := clock(f"simulate_drift, {steps}", path, steps), 1e-3)
        for name in ("mean", "std", "interval", "sample", "potential", "potential_std", "density", "local_time"):
            clock(name, getattr(fit, name), fit.grid(20_000))
        clock("wells", fit.wells)
        clock("plot", drawn, fit.plot)
        clock("Stream.update", (stream := drift.Stream()).update, x, times=np.arange(len(x)) * 1e-3)
        clock("Stream.estimate", stream.estimate)


def commands(clock):
    def command(line):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            if main(line.split()):
                raise ValueError(errors.getvalue().splitlines()[-1])

    A, B = blur((290, 310), 2, "unknown"), transform(300, 260)
    files = {"stack": frames_of(A), "psf": A.psf, "scans": frames_of(B), "matrix": B.matrix, "path": path(200_000)}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, values in files.items():
            np.save(name, values)
        for line in (
            "solve stack.npy --psf psf.npy -o out.npz --plot out.png --state run.state",
            "solve scans.npy --matrix matrix.npy -o out.csv --nonnegative --until-std 0.01",
            "drift path.npy --dt 1e-3 -o drift.csv --plot drift.png",
            "bench --matrix matrix.npy",
            "demo -o demo.png",
            "reproduce --quick -o paper",
        ):
            clock(f"`specarm {' '.join(line.split()[:2])}`", command, line)


OPERATORS = {
    "short-line": partial(blur, (173,), 2.5, "zero"),
    "long-line": partial(blur, (93_001,), 9, "unknown"),
    "small-image": partial(blur, (37, 53), 1.2, "reflect"),
    "image": partial(blur, (281, 307), 2.2, "unknown"),
    "periodic-image": partial(blur, (301, 331), 3, "periodic"),
    "small-volume": partial(blur, (9, 14, 17), 0.8, "zero"),
    "volume": partial(blur, (23, 47, 53), 1.3, "unknown"),
    "matrix": partial(transform, 1900, 1500),
    "kronecker": lambda: specarm.Kronecker(transform(150, 130), transform(170, 190)),
    "antiderivative": partial(specarm.SecondAntiderivative, 70_001),
}
CASES = {name: partial(everything, make) for name, make in OPERATORS.items()}
CASES |= {"plain-tikhonov": plain_tikhonov, "flawed": flawed, "theory": calculators, "problems": examples}
CASES |= {"drift": paths, "commands": commands}


def run(names=tuple(CASES)):
    if unknown := set(names) - set(CASES):
        raise ValueError(f"no case is called {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    if hasattr(signal, "SIGALRM"):
        signal.signal(signal.SIGALRM, _stop)
    rows, totals = [], []
    for name in names:
        with warnings.catch_warnings(action="ignore"):
            CASES[name](clock := Clock(name))
        seconds, refused = [row["s"] for row in clock.rows], [r["call"] for r in clock.rows if "refused" in r["note"]]
        rows += clock.rows
        totals.append({"case": name, "calls": len(seconds), "s": sum(seconds), "refused": "; ".join(refused)})
    rows.sort(key=lambda row: -row["s"])
    listed = max(LISTED, sum(row["s"] > TARGET for row in rows))
    return table(SLOWEST, rows[:listed]) + table(CASES_TABLE, totals)


if __name__ == "__main__":
    show(run(sys.argv[1:]) if sys.argv[1:] else run())
