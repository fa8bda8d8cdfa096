"""The rate of posterior contraction against the smoothness of a periodic drift, after Agapiou (2012).

The truth has Fourier coefficients ``k^(-gamma - 1/2)``, at the edge of H^gamma, and a mean of 0 or 2. The prior has
order 2 and the weight that the theorem prescribes. Each path is estimated again as it grows.
"""

from pathlib import Path

import numpy as np

from specarm import drift, problems, theory
from specarm._backend import Array
from specarm._reproduce.report import Row, new_figure, slope

_TITLE = "Periodic drift: exponent of 1/T in the squared error plus trace"
_ORDER = 2
_DT = 0.002
_HARMONICS = 128
_CUTOFF = 3 * np.pi  # the wavenumber at which prior and data balance, at T = 1


def _truth(x: Array, gamma: float, mean: float) -> Array:
    k = np.arange(1, _HARMONICS + 1)
    return mean + 2 * np.sin(2 * np.pi * np.outer(x, k) + k**2) @ k ** (-gamma - 0.5)


def squared_errors(gamma: float, mean: float, durations: Array, runs: int, seed: int) -> Array:
    """Return the squared error plus the posterior's trace, in shape (len(durations), runs)."""
    x = np.arange(4 * _HARMONICS) / (4 * _HARMONICS)
    truth, errors = _truth(x, gamma, mean), np.empty((len(durations), runs))
    weights = _CUTOFF ** (-2 * _ORDER) * durations ** (-2 * _ORDER / (2 * min(gamma, 2 * _ORDER) + 1))
    stops = np.rint(durations / _DT).astype(int) + 1
    generator = np.random.default_rng(seed)
    for run in range(runs):
        path = problems.simulate_drift(lambda y: np.interp(y, x, truth, period=1), durations[-1], _DT, rng=generator)
        stream = drift.Stream(wrapped=False)
        for i, chunk in enumerate(np.split(path, stops[:-1])):
            stream.update(chunk, _DT)
            d = stream.estimate(1.0, _ORDER, weights[i] * durations[i], form="local-time", harmonics=48)
            errors[i, run] = np.mean((d.mean(x) - truth) ** 2 + d.std(x) ** 2)
    return errors


def figure(output: Path, quick: bool) -> list[Row]:
    """Write the measured errors and rates beside the theorem, and return the exponents of the squared error."""
    picture, (left, right) = new_figure(1, 2)
    gammas = (2, 3) if quick else (2, 2.5, 3, 3.5, 4, 5)
    durations, runs = (25 * 4.0 ** np.arange(4), 6) if quick else (25 * 4.0 ** np.arange(5), 30)
    rows: list[Row] = []
    for mean, name, colour, marker in ((0, "no current", "C0", "o"), (2, "net current", "C1", "s")):
        rates, doubts = [], []
        for gamma in gammas:
            errors = squared_errors(gamma, mean, durations, runs, seed=len(rows))
            claimed, average = 2 * theory.drift_contraction_rate(gamma, _ORDER), errors.mean(axis=1)
            measured, stderr = slope(1 / durations, average, errors.std(axis=1, ddof=1) / np.sqrt(runs))
            rates.append(measured / 2)
            doubts.append(stderr / 2)
            row: Row = {"experiment": _TITLE, "case": f"{name}, gamma={gamma:g}"}
            rows.append(row | {"claimed": claimed, "measured": measured, "stderr": stderr})
            if gamma in (2, 3):
                face = colour if gamma == 2 else "none"
                left.loglog(durations, average, colour + marker, mfc=face, label=rf"$\gamma = {gamma}$, {name}")
                left.loglog(durations, np.exp(np.log(average * durations**claimed).mean()) / durations**claimed, colour)
        right.errorbar(gammas, rates, doubts, fmt=colour + marker, capsize=2, label=f"measured, {name}")
    fine = np.linspace(2, 5, 121)
    right.plot(fine, [theory.drift_contraction_rate(gamma, _ORDER) for gamma in fine], "k", label="theorem")
    left.set(xlabel="duration $T$", ylabel="squared error plus trace", title="Lines have the theorem's slope")
    right.set(xlabel=r"smoothness $\gamma$ of the drift", ylabel="rate of the posterior's radius", ylim=(0.35, 0.5))
    right.set_title("Contraction for a prior of order 2")
    for panel in (left, right):
        panel.legend(fontsize="small")
    picture.savefig(output / "drift.png")
    return rows
