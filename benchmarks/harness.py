"""Timing, memory and tables for the benchmarks."""

import time
import tracemalloc


def race(*works, rounds=3, budget=1.0):
    """Return each work's least wall time. They take turns, so that a busy spell of the machine slows all alike."""
    best = [once(work)[0] for work in works]
    for _ in range(rounds):
        for i, work in enumerate(works):
            repeats = int(min(max(budget / rounds / best[i], 1), 30))
            best[i] = min(best[i], *(once(work)[0] for _ in range(repeats)))
    return best


def seconds(work, repeats=5):
    """Return the least wall time of `work()` over some runs, after one that warms it up."""
    work()
    return min(once(work)[0] for _ in range(repeats))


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


def _cell(value):
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else str(value)


def markdown(rows):
    """Return rows, which are dicts, as a table."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([_cell(row.get(name)) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def show(rows):
    print(markdown(rows), end="\n\n", flush=True)
