"""The three engines beside each other, over the size and the number of frames, and how well "auto" chooses.

Every time in the chart covers a whole job on a new model: set-up, frames, and read-outs with their choice of alpha.

Alpha is automatic, and the noise of 1% a frame is given. The operators are the `gravity` kernel, and a Gaussian blur as
a stored matrix and as PyLops' `Convolve2D`. Jobs of more than a few seconds are extrapolated, and marked by `~` or a
hollow point: over frames at the pace of the last read-outs, and over size as n^2.7 for a factorisation and as the cost
of one product for the matrix-free engine.
"""

import itertools
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pylops

import specarm
from benchmarks.harness import distance, fresh, least, once, show, table
from specarm import priors, problems

ENGINES = ("spectral", "direct", "matrix-free")
PRIORS = {"Smoothness()": priors.Smoothness(), "Power(0)": priors.Power(0)}
ONE, STD, END, TEN, EACH = JOBS = (
    "1 frame",
    "1 frame, with std",
    "100 frames, 1 mean",
    "10 frames, 10 means",
    "100 frames, 100 means",
)
PATIENCE = 4.0
"""A job that is expected to take more seconds is skipped, and one that takes twice as many is stopped."""

CHART = "Seconds for each engine"
ON_PAGE = ("Spectral against direct",)


def against_direct(n):
    """Solve one frame at a given alpha, from a new model and then again at another alpha."""
    problem = problems.second_antiderivative(n)
    std = problem.relative_noise_std(0.01)
    y, matrix, alphas = problem.frames(1, std, rng=0)[0], problem.operator.todense(), itertools.count(2.0)

    def first(A, engine):
        model = specarm.Model(A.copy() if A is matrix else A, std, prior=priors.Power(0), engine=engine)
        return model, specarm.solve(model, y, 1.0).mean

    def further(model):
        return least(lambda: specarm.solve(model, y, next(alphas)).mean)[0]

    direct, (direct_model, reference) = least(lambda: first(matrix, "direct"))
    fast, (_, by_transform) = least(lambda: first(problem.operator, "spectral"))
    stored, (stored_model, by_svd) = least(lambda: first(matrix, "spectral"))
    return {
        "n": n,
        "direct s": direct,
        "times faster by the sine transform": direct / fast,
        "by a dense SVD": direct / stored,
        "by that SVD, at a further alpha": further(direct_model) / further(stored_model),
        "distance from direct": max(distance(by_transform, reference), distance(by_svd, reference)),
    }


def stored_kernel(side):
    problem = problems.gravity(side**2)
    return problem.operator.todense().copy, problem


def stored_blur(side):
    problem = problems.blur(side, 1.0, "zero")
    matrix, grid = problem.operator.todense(), problem.truth.shape
    return lambda: specarm.as_operator(matrix, grid, grid), problem


def implicit_blur(side):
    problem = problems.blur(side, 1.0, "zero")
    return partial(pylops.signalprocessing.Convolve2D, (side, side), problem.operator.psf, (4, 4)), problem


OPERATORS = {"stored 1-D kernel": stored_kernel, "stored 2-D blur": stored_blur, "implicit 2-D blur": implicit_blur}


def timed_jobs(model, frames, expected):
    """Return each job's seconds on a new model, the jobs whose time is extrapolated, and the first mean or None.

    `expected` holds the seconds that a smaller size predicts. They stand in for a job that is skipped or stopped.
    """
    seconds, guessed, deadline = {}, set(), [np.inf]

    def stop_if_late(_):
        if time.perf_counter() > deadline[0]:
            raise TimeoutError

    def attempt(job, work, spent=0.0):
        start, result = time.perf_counter(), None
        deadline[0] = start + 2 * PATIENCE
        if expected.get(job, 0) - spent <= PATIENCE:
            with suppress(TimeoutError):
                result = work()
        seconds[job] = spent + time.perf_counter() - start
        if result is None:
            guessed.add(job)
            seconds[job] = max(seconds[job], expected.get(job, 0))
        return result

    def begin():
        stream = specarm.NonStationaryARM(model(progress=stop_if_late))
        stream.update(frames[0])
        return stream, stream.estimate()

    begun = attempt(ONE, begin)
    if begun is None:
        return {job: expected.get(job, 1) * seconds[ONE] / expected.get(ONE, 1) for job in JOBS}, JOBS, None
    (stream, first), later = begun, []
    attempt(STD, first.std, seconds[ONE])
    attempt(END, lambda: specarm.solve(model(progress=stop_if_late), frames).mean)
    deadline[0] = np.inf
    may_switch = stream.model.engine == "auto" and not stream.model.prior.learned  # so its pace will change
    engine, since = first._choice.search.family.engine, 0
    while len(later) < 99 and (len(later) == since or sum(later) < PATIENCE * (5 if may_switch else 0.25)):
        seconds_taken, est = once(lambda: (stream.update(frames[stream.count]), stream.estimate())[1])
        later.append(seconds_taken)
        if (
            may_switch and est._choice.search.family.engine != engine
        ):  # this read-out paid for the SVD, and sets no pace
            may_switch, since = False, len(later)
    pace = np.mean(later[max(since, len(later) - 1 - len(later) // 4) :] or [0])
    totals = seconds[ONE] + np.cumsum(later + [pace] * (99 - len(later)))
    guessed |= {job for job, count in ((TEN, 9), (EACH, 99)) if len(later) < count}
    return seconds | {TEN: totals[8], EACH: totals[98]}, guessed, first.mean


def series(operator, prior, sides):
    """Return one row for each size and job."""
    rows, seconds, smaller = [], {}, 1
    for turn, side in enumerate((sides[0], *sides)):  # the first turn only loads the kernels
        make, problem = OPERATORS[operator](side)
        n, std = side**2, problem.relative_noise_std(0.01)
        frames = problem.frames(100, std, rng=0)

        def model(engine, make=make, std=std, **options):
            return specarm.Model(make(), std, prior=PRIORS[prior], engine=engine, **options)

        guessed, errors = {}, {}
        for engine in (*ENGINES, "auto"):
            time.sleep(0.2)  # until the last engine's BLAS threads have stopped spinning
            growth = (n / smaller) ** (2.7 if engine in ("spectral", "direct") else 2 if "stored" in operator else 1)
            expected = {job: growth * took for job, took in seconds[engine].items()} if turn > 1 else {}
            seconds[engine], guessed[engine], mean = timed_jobs(partial(model, engine), frames, expected)
            if mean is not None:
                errors[engine] = problem.error(mean)
        smaller = n
        rows += [
            {"operator": operator, "prior": prior, "n": n, "job": job}
            | {engine: float(seconds[engine][job]) for engine in seconds}
            | {
                "slowdown": float(seconds["auto"][job] / min(seconds[engine][job] for engine in ENGINES)),
                "extrapolated": ", ".join(engine for engine in seconds if job in guessed[engine]),
                "matrix-free's error over spectral's": errors["matrix-free"] / errors["spectral"]
                if job == ONE and {"spectral", "matrix-free"} <= errors.keys()
                else None,
            }
            for job in JOBS
        ]
    return rows[len(JOBS) :]


def _rests_on_a_guess(row):
    best = min(ENGINES, key=row.get)
    return any(engine in row["extrapolated"] for engine in (best, "auto"))


def slowdowns(chart):
    """Return, for each operator, prior and size, how much slower auto is than the best in each job."""
    for (operator, prior, n), rows in itertools.groupby(chart, lambda row: (row["operator"], row["prior"], row["n"])):
        rows = list(rows)
        cells = {row["job"]: f"{'~' * _rests_on_a_guess(row)}{row['slowdown']:.1f}" for row in rows}
        yield {"operator": operator, "prior": prior, "n": n} | cells


def _against_direct(sizes):
    return [against_direct(n) for n in (sizes[0], *sizes)][1:]


def run(sizes=(64, 128, 256, 512, 1024, 2048, 4096), sides=(12, 16, 23, 32, 45, 64)):
    chart = [row for operator in OPERATORS for prior in PRIORS for row in fresh(series, operator, prior, sides)]
    return [
        *table("Spectral against direct", fresh(_against_direct, sizes)),
        *table('The time of `engine="auto"` over that of the best engine', slowdowns(chart)),
        *table(CHART, chart),
    ]


def _draw(axes, x, rows, style="-"):
    for colour, engine in enumerate(ENGINES):
        y = np.array([row[engine] for row in rows])
        axes.loglog(x, y, style, color=f"C{colour}", label=engine)
        for point, row in zip(zip(x, y, strict=True), rows, strict=True):
            axes.plot(*point, "o", color=f"C{colour}", ms=5, mfc="white" if engine in row["extrapolated"] else None)
    axes.plot(x, [row["auto"] for row in rows], "s", color="black", mfc="none", ms=10, label="auto")


def plot(rows):
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    chart = [row for row in rows if row["table"] == CHART]
    sizes = sorted({row["n"] for row in chart})
    middle = min(sizes, key=lambda n: abs(n - 1024))
    figure = Figure((12, 14), layout="constrained")
    grid = figure.subplots(len(OPERATORS) * len(PRIORS), 4, sharey="row", sharex="col")
    for panels, (operator, prior) in zip(grid, itertools.product(OPERATORS, PRIORS), strict=True):
        own = [row for row in chart if (row["operator"], row["prior"]) == (operator, prior)]
        for axes, job in zip(panels, (ONE, STD, EACH), strict=False):
            line = [row for row in own if row["job"] == job]
            _draw(axes, [row["n"] for row in line], line)
        at = {row["job"]: row for row in own if row["n"] == middle}
        _draw(panels[3], (1, 10, 100), [at[ONE], at[TEN], at[EACH]])
        _draw(panels[3], (1, 100), [at[ONE], at[END]], ":")
        panels[0].set_ylabel(f"{operator}, {prior}\nseconds")
    titles = (ONE, STD, EACH, f"n = {middle}: a mean after each\nframe, or one at the end (dotted)")
    for top, bottom, title in zip(grid[0], grid[-1], titles, strict=True):
        top.set_title(title, fontsize="medium")
        bottom.set_xlabel("unknowns" if title in JOBS else "frames")
        bottom.set_xticks(ticks := sizes[1::2] if title in JOBS else (1, 10, 100), map(str, ticks))
        bottom.set_xticks([], minor=True)
    for axes in grid.flat:
        axes.grid(alpha=0.3)
    guess = Line2D([], [], color="grey", marker="o", mfc="white", ls="", label="extrapolated")
    figure.legend(handles=[*grid[0, 0].get_legend_handles_labels()[0], guess], loc="outside upper center", ncols=5)
    return figure


if __name__ == "__main__":
    show(run())
