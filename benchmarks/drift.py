"""Drift estimation: speed against a NumPy design matrix, and accuracy on coarse samples.

Run ``python -m benchmarks.drift``.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import harness
from specarm import ModelWarning, drift, problems

HARMONICS = 20
X = np.arange(400) / 400
WAVENUMBERS = 2 * np.pi * np.arange(1, HARMONICS + 1)


def two_wells(current: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: current + 3 * np.sin(2 * np.pi * x) + 1.5 * np.cos(4 * np.pi * x)


def design(x: np.ndarray) -> np.ndarray:
    angles = np.outer(x, WAVENUMBERS)
    return np.column_stack([np.ones(len(x)), np.cos(angles), np.sin(angles)])


def design_matrix_mean(path: np.ndarray, dt: float, alpha: float) -> np.ndarray:
    """The Ito form's mean for sigma = 1, with the design matrix built in blocks that fit the cache."""
    steps = np.diff(path)
    steps -= np.rint(steps)
    G, r = 0.0, 0.0
    for first in range(0, len(steps), 2048):
        rows = design(path[:-1][first : first + 2048])
        G, r = G + dt * (rows.T @ rows), r + steps[first : first + 2048] @ rows
    precision = np.r_[1, np.tile(WAVENUMBERS**4 + 1, 2) / 2]
    return design(X) @ np.linalg.solve(G + alpha * np.diag(precision), r)


def speed(samples: int = 10**7, dt: float = 1e-3, alpha: float = 1e-4) -> dict[str, Any]:
    """Time both from the wrapped path to the mean. specarm's time includes its checks of the model."""
    path = problems.simulate_drift(two_wells(2), samples * dt, dt, rng=0) % 1

    def ours() -> np.ndarray:
        return drift.estimate(path, dt, sigma=1, alpha=alpha, form="ito", harmonics=HARMONICS).mean(X)

    seconds, mean, peak = harness.seconds(ours), ours(), harness.peak_bytes(ours)
    peer_seconds, reference = min(
        (harness.once(lambda: design_matrix_mean(path, dt, alpha)) for _ in range(2)), key=lambda run: run[0]
    )
    ratio, difference = peer_seconds / seconds, float(np.linalg.norm(mean - reference) / np.linalg.norm(reference))
    return {
        "case": f"{samples:.0e} samples against a NumPy design matrix",
        "seconds": seconds,
        "peer_seconds": peer_seconds,
        "ratio": ratio,
        "difference": difference,
        "peak_megabytes": peak / 1e6,
        "target": "ratio >= 30, difference <= 1e-3",
        "met": ratio >= 30 and difference <= 1e-3,
    }


def accuracy(dt: float, current: float, duration: float = 1000, runs: int = 20) -> dict[str, Any]:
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
        "case": f"dt={dt:g}, mean drift {current:g}",
        "error": default[0] ** 0.5,
        "coverage": default[1],
        "ito_error": ito[0] ** 0.5,
        "ito_coverage": ito[1],
    }


def run() -> list[dict[str, Any]]:
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        return [speed(), *(accuracy(dt, current) for current in (0, 2) for dt in (0.001, 0.01, 0.03))]


if __name__ == "__main__":
    rows = run()
    harness.show(rows[:1])
    harness.show(rows[1:])
