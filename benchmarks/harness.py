"""Timing, memory and tables for the benchmarks.

A benchmark is a module whose `run()` returns rows: dicts from a column's heading to a number or a text. A row's "table"
entry, if any, is the title of the table that it belongs to. `ON_PAGE` names the tables that the manual keeps, if not
all, and a `plot(rows)` may return a Matplotlib figure. Run alone, as ``python -m benchmarks.speed``, a benchmark prints
its tables and writes nothing.
"""

import multiprocessing
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def race(*works, rounds=3, budget=1.0):
    """Return each work's least wall time. They take turns, so that a busy spell of the machine slows all alike."""
    best = [once(work)[0] for work in works]
    for _ in range(rounds):
        for i, work in enumerate(works):
            repeats = int(min(max(budget / rounds / best[i], 1), 30))
            best[i] = min(best[i], *(once(work)[0] for _ in range(repeats)))
    return best


def least(work, budget=1.0, most=5):
    """Return the least wall time of up to `most` calls, and a result. No call starts after `budget` seconds."""
    first, result = once(work)
    times = [first]
    while len(times) < most and sum(times) < budget:
        times.append(once(work)[0])
    return min(times), result


def once(work):
    """Return the wall time of one call, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_bytes(work):
    """Return the most memory that arrays made by `work()` take at one time."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fresh(function, *arguments):
    """Return ``function(*arguments)`` from a new interpreter, where nothing is yet loaded, planned or allocated."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_quietly, function, arguments).result()


def _quietly(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def distance(a, b):
    """Return the distance of `a` from `b`, over the norm of `b`."""
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def table(title, rows):
    """Return `rows` as members of the table with this title."""
    return [{"table": title} | row for row in rows]


def _cell(value):
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else str(value)


def _grid(rows):
    names = list(dict.fromkeys(name for row in rows for name in row if name != "table"))
    lines = [names, ["---"] * len(names), *([_cell(row.get(name)) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(rows):
    """Return rows as tables, which get their titles if there are several."""
    titles = dict.fromkeys(row.get("table") for row in rows)
    grids = {title: _grid([row for row in rows if row.get("table") == title]) for title in titles}
    return "\n\n".join(f"**{title}**\n\n{grid}" if len(grids) > 1 else grid for title, grid in grids.items())


def show(rows):
    print(markdown(rows), end="\n\n", flush=True)
