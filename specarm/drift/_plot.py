"""Draw a `drift.Estimate`."""

from typing import Any

import numpy as np

from specarm._backend import Array
from specarm.plot import _figure


def draw(estimate: Any, axes: Any, label: str) -> Any:
    """Fill three axes with the drift, the potential and the density, and return their figure."""
    if axes is None:
        axes = _figure(6.4, 7).subplots(3, sharex=True)
    if np.size(axes) != 3:
        raise ValueError(f"give three axes, for the drift, the potential and the density; got {np.size(axes)}")
    top, middle, bottom = np.ravel(axes)

    x = estimate.grid(max(720, 8 * estimate.harmonics))
    occupation = estimate.local_time(x) / estimate.diagnostics.duration
    visited = occupation > 1e-6 * occupation.max()

    _band(top, x, estimate.mean(x), estimate.std(x), visited)
    top.axhline(0, color="0.5", linewidth=0.6)
    if len(wells := estimate.wells()):
        top.plot(wells, np.zeros_like(wells), "o", color="C3", markersize=4, label="wells")
    top.set_ylabel("drift")
    top.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)

    home, per_kT = x[occupation.argmax()], 2 / estimate.sigma**2
    energy = per_kT * (estimate.potential(x) - estimate.potential(home))
    _band(middle, x, energy, per_kT * estimate.potential_std(x, home), visited)
    middle.set_ylabel(r"potential, $2V/\sigma^2$")

    bottom.fill_between(x, occupation, color="0.8", linewidth=0, label="time spent")
    bottom.plot(x, estimate.density(x), color="C0", label="stationary density of the fit")
    bottom.set(ylabel="density", ylim=(0, None))
    bottom.set_xlabel(label, parse_math=False)
    bottom.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    for panel in (top, middle, bottom):
        panel.set_xlim(x[0], x[0] + estimate.period)
    return top.figure


def _band(panel: Any, x: Array, mean: Array, std: Array, visited: Array) -> None:
    """Draw a curve with its band, scaled to the visited part: elsewhere the band can be far wider than the curve."""
    low, high = mean - 1.96 * std, mean + 1.96 * std
    panel.plot(x, mean, color="C0", label="mean")
    panel.fill_between(x, low, high, color="C0", alpha=0.25, linewidth=0, label="95% band")
    least, most = low[visited].min(), high[visited].max()
    margin = 0.08 * (most - least)
    panel.set_ylim(least - margin, most + margin)
