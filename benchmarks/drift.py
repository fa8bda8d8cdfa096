"""Drift estimation: speed against a NumPy design matrix, and accuracy on coarse samples."""

import warnings

import numpy as np

from benchmarks.harness import distance, least, once, peak_bytes, show, table
from specarm import ModelWarning, drift, problems

HARMONICS = 20
X = np.arange(400) / 400
WAVENUMBERS = 2 * np.pi * np.arange(1, HARMONICS + 1)


def two_wells(current):
    return lambda x: current + 3 * np.sin(2 * np.pi * x) + 1.5 * np.cos(4 * np.pi * x)


def design(x):
    angles = np.outer(x, WAVENUMBERS)
    return np.column_stack([np.ones(len(x)), np.cos(angles), np.sin(angles)])


def design_matrix_mean(path, dt, alpha):
    """The Ito form's mean for sigma = 1, with the design matrix built in blocks that fit the cache."""
    steps = np.diff(path)
    steps -= np.rint(steps)
    G, r = 0.0, 0.0
    for first in range(0, len(steps), 2048):
        rows = design(path[:-1][first : first + 2048])
        G, r = G + dt * (rows.T @ rows), r + steps[first : first + 2048] @ rows
    precision = np.r_[1, np.tile(WAVENUMBERS**4 + 1, 2) / 2]
    return design(X) @ np.linalg.solve(G + alpha * np.diag(precision), r)


def speed(samples=10**7, dt=1e-3, alpha=1e-4):
    """Time both from the wrapped path to the mean. specarm's time includes its checks of the model."""
    path = problems.simulate_drift(two_wells(2), samples * dt, dt, rng=0) % 1

    def ours():
        return drift.estimate(path, dt, sigma=1, alpha=alpha, form="ito", harmonics=HARMONICS).mean(X)

    cold, _ = once(ours)
    (warm, mean), (theirs, reference) = least(ours), least(lambda: design_matrix_mean(path, dt, alpha), 20, 2)
    return {
        "work": f"fit a path of {samples:,} samples",
        "first call s": cold,
        "warm s": warm,
        "peak MB": peak_bytes(ours) / 1e6,
        "peer": "NumPy design matrix",
        "times faster": theirs / warm,
        "target": 30,
        "accuracy": f"within {distance(mean, reference):.0e}",
    }


def accuracy(dt, current, duration=1000, runs=20):
    """Rms error and coverage of the 95% band, for the defaults and for the Ito form. Both estimate sigma."""
    u, scores = two_wells(current), []
    for seed in range(runs):
        stream = drift.Stream(wrapped=False)
        stream.update(problems.simulate_drift(u, duration, dt, rng=seed), dt)
        for d in (stream.estimate(), stream.estimate(form="ito")):
            error = d.mean(X) - u(X)
            scores.append((np.mean(error**2), np.mean(np.abs(error) < 1.96 * d.std(X))))
    default, ito = np.reshape(scores, (runs, 2, 2)).mean(axis=0).tolist()
    return {
        "dt": dt,
        "mean drift": current,
        "error": default[0] ** 0.5,
        "coverage": default[1],
        "error, Ito": ito[0] ** 0.5,
        "coverage, Ito": ito[1],
    }


def run():
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        timed = table("Speed", [speed()])
        return timed + table("Accuracy", [accuracy(dt, current) for current in (0, 2) for dt in (0.001, 0.01, 0.03)])


if __name__ == "__main__":
    show(run())
