"""Pictures of estimates, of the choice of alpha, of errors against time, and of benchmarks. Needs ``specarm[plot]``.

Every function draws into the matplotlib axes `ax` and returns them; without `ax` it opens a new figure.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from specarm._backend import Array, host
from specarm._benchmark import STAGES, Benchmark, with_unit

if TYPE_CHECKING:
    from specarm._model import Model
    from specarm._results.estimate import Estimate

__all__ = ["alpha_curve", "benchmark", "corrections", "estimate", "fit", "forecast", "overview", "picard", "risk"]

_MOST_POINTS = 2000
_COLOURS = {"mean": "gray", "std": "viridis", "residual": "RdBu_r", "data": "gray", "predicted": "gray"}


def _figure(width: float, height: float) -> Any:
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("plots need matplotlib: pip install 'specarm[plot]'", name=error.name) from error
    return plt.figure(figsize=(width, height), layout="constrained")


def _axes(ax: Any) -> Any:
    return _figure(6, 4).subplots() if ax is None else ax


def _panels(ax: Any, rows: int, columns: int) -> Array:
    """Return a grid of axes: new ones, those given, or parts of a single one."""
    if ax is None:
        return _figure(4 * columns, 3.4 * rows).subplots(rows, columns, squeeze=False)
    if np.size(ax) == rows * columns:
        return np.reshape(ax, (rows, columns))
    if np.ndim(ax):
        raise ValueError(f"this picture has {rows} x {columns} panels: give that many axes or one, not {np.size(ax)}")
    ax.set_axis_off()
    cells = [
        ((j + 0.05) / columns, 1 - (i + 0.9) / rows, 0.62 / columns, 0.8 / rows) for i, j in np.ndindex(rows, columns)
    ]
    return np.reshape([ax.inset_axes(cell) for cell in cells], (rows, columns))


def _abscissa(x: Array, size: int) -> Array:
    if x is not None and np.shape(x) != (size,):
        raise ValueError(f"x must have one value for each of the {size} entries; got shape {np.shape(x)}")
    return np.arange(size) if x is None else np.asarray(x)


def _plain_ticks(axis: Any) -> None:
    """Label a logarithmic axis with plain numbers, also where it spans less than a decade."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 4 * low else ticker.MaxNLocator(5))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def _parts(values: Array) -> dict[str, Array]:
    """Split complex values in two, each under the ending of its label."""
    return {", real": values.real, ", imaginary": values.imag} if np.iscomplexobj(values) else {"": values}


def estimate(
    est: "Estimate",
    ax: Any = None,
    *,
    x: Array = None,
    level: float | None = 0.95,
    truth: Array = None,
    show: Sequence[str] | None = None,
    index: Sequence[int] | None = None,
) -> Any:
    """Draw an estimate: a curve with its band in 1-D, maps in 2-D, and three slices of each map in 3-D.

    Parameters
    ----------
    est : Estimate
    ax : Axes, or an array with one for each panel, optional
        A single Axes is divided where several panels are needed.
    x : array of shape (n,), optional
        1-D: the coordinate of each entry.
    level : float or None
        1-D: the probability of the band. None draws none, and computes no error bars.
    truth : array of shape (n,), optional
        1-D: a curve to compare with.
    show : sequence of "mean", "std", "residual", "data" and "predicted", optional
        2-D and 3-D: the maps. By default the first three in 2-D, and the first two in 3-D. Complex maps are shown by
        their magnitude.
    index : three ints, optional
        3-D: the point that the slices pass through; by default the middle.

    Returns
    -------
    Axes in 1-D; an array of them, of shape (len(show),) in 2-D and (len(show), 3) in 3-D.
    """
    ndim = est.mean.ndim
    if ndim == 1:
        return _curve(est, ax, _abscissa(x, est.mean.size), level, truth)
    if ndim > 3:
        raise ValueError(f"only estimates with 1 to 3 axes can be drawn; this has shape {est.mean.shape}")
    if x is not None or truth is not None:
        raise ValueError("x and truth only apply to a 1-D estimate")
    names = [show] if isinstance(show, str) else list(show or ("mean", "std", "residual")[: 5 - ndim])
    if unknown := [name for name in names if name not in _COLOURS]:
        raise ValueError(f"show takes {', '.join(_COLOURS)}; got {unknown[0]!r}")
    maps = [(name, host(est.std() if name == "std" else getattr(est, name))) for name in names]
    if ndim == 2:
        panels = _panels(ax, 1, len(maps))[0]
        for panel, (name, values) in zip(panels, maps, strict=True):
            _map(panel, name, values)
        return panels
    inside = index is None or all(0 <= i < n for i, n in zip(index, est.mean.shape, strict=False))
    if not inside or (index is not None and len(index) != 3):
        raise ValueError(f"index must be a point of the grid {est.mean.shape}; got {index!r}")
    panels = _panels(ax, len(maps), 3)
    for row, (name, values) in zip(panels, maps, strict=True):
        for axis, panel in enumerate(row):
            _map(panel, name, values, axis, None if index is None else index[axis])
    return panels


def _curve(est: "Estimate", ax: Any, x: Array, level: float | None, truth: Array) -> Any:
    if truth is not None and np.shape(truth) != x.shape:
        raise ValueError(f"truth must have the estimate's shape {x.shape}; got {np.shape(truth)}")
    ends = None if level is None else [_parts(host(end)) for end in est.interval(level)]
    ax = _axes(ax)
    for part, values in _parts(host(est.mean)).items():
        (line,) = ax.plot(x, values, label=f"mean{part}")
        if ends and level:
            style = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0}
            ax.fill_between(x, ends[0][part], ends[1][part], label=f"{100 * level:g}% band{part}", **style)
    if truth is not None:
        for part, values in _parts(np.asarray(host(truth))).items():
            ax.plot(x, values, "k:" if "imaginary" in part else "k--", linewidth=1, label=f"truth{part}")
    ax.set_title("estimate")
    ax.legend(frameon=False)
    return ax


def _map(ax: Any, name: str, values: Array, axis: int = 0, position: int | None = None) -> None:
    """Draw one map, or its slice at `position` along `axis`, on a scale that suits the whole."""
    title, signed = name, name == "residual" and not np.iscomplexobj(values)
    if np.iscomplexobj(values):
        title, values = f"|{name}|", np.abs(values)
    if values.ndim == 1:  # The frames of a matrix need not be images.
        ax.plot(values, linewidth=0.6)
        ax.set_title(title)
        return
    values = values[len(values) // 2] if values.ndim > 3 else values  # One volume of several operators'.
    finite = np.ma.masked_invalid(values).compressed()
    low, high = np.percentile(finite, [0.1, 99.9])  # A few hot pixels would leave all else black.
    if low == high:
        low, high = finite.min(), finite.max()
    if signed:
        high = max(-low, high)
        low = -high
    elif name == "std":
        if np.ptp(finite) < 1e-3 * high and values.ndim == 2:
            title += f", {high:.3g} everywhere"
        low, high = 0, 1.1 * high  # From zero, or a nearly constant map would show only its sampling noise.
    if values.ndim == 3:
        position = values.shape[axis] // 2 if position is None else position
        title += "[" + ", ".join(str(position) if other == axis else ":" for other in range(3)) + "]"
        values = values.take(position, axis)
    aspect = "equal" if max(values.shape) <= 4 * min(values.shape) else "auto"
    colours = "magma" if name == "residual" and not signed else _COLOURS[name]
    image = ax.imshow(values, cmap=colours, vmin=low, vmax=high, aspect=aspect)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    ax.set_title(title)


def fit(est: "Estimate", ax: Any = None, *, x: Array = None) -> Any:
    """Draw the mean frame, flattened, with the frame that the estimate predicts. `x` gives each entry's coordinate."""
    x = _abscissa(x, est.data.size)
    ax = _axes(ax)
    data, predicted = host(est.data), host(est.predicted)
    predicted = _parts(np.ravel(predicted).astype(np.result_type(data, predicted)))
    for (part, values), shade in zip(_parts(np.ma.ravel(data)).items(), ("0.5", "0.75"), strict=False):
        ax.plot(x, values, ".", color=shade, markersize=3, label=f"mean frame{part}", rasterized=x.size > _MOST_POINTS)
        ax.plot(x, predicted[part], label=f"predicted{part}")
    ax.set_title("fit to the data")
    ax.legend(frameon=False)
    return ax


def corrections(est: "Estimate", ax: Any = None) -> Any:
    """Draw what was done to the frames: a panel for each kind against the frame's index, and the rejected entries.

    Returns
    -------
    Array of Axes, with one for each panel.
    """
    done = est.corrections
    series = {"shift, in steps": done.shifts, "gain": done.gains, "offset": done.offsets, "weight": done.weights}
    series = {name: values for name, values in series.items() if values is not None}
    maps = [
        each for each in (done.rejected if isinstance(done.rejected, list) else [done.rejected]) if each is not None
    ]
    count = max(len(series) + bool(maps), 1)
    panels = _panels(ax, 1 + (count > 3), count if count <= 3 else -(-count // 2)).ravel()
    for panel, (name, values) in zip(panels, series.items(), strict=False):
        lines = {f"axis {axis}": line for axis, line in enumerate(values.T)} if values.ndim > 1 else _parts(values)
        for label, line in lines.items():
            panel.plot(line, ".-", linewidth=0.5, markersize=4, label=label.strip(", "))
        if name == "weight" and done.left_out:
            panel.plot(done.left_out, np.zeros(len(done.left_out)), "x", color="C3", label="left out")
        panel.set(title=name, xlabel="frame")
        panel.xaxis.get_major_locator().set_params(integer=True)
        if any(panel.get_legend_handles_labels()[1]):
            panel.legend(frameon=False)
    if maps:
        _rejected(panels[len(series)], maps)
    for panel in panels[len(series) + bool(maps) :]:
        panel.set_axis_off()
    if not done:
        panels[0].text(0.5, 0.5, str(done), ha="center")
    return panels[:count]


def _rejected(ax: Any, maps: list[Array]) -> None:
    """Mark each entry that was left out, by how often. Dots stay visible where single pixels would not."""
    total = sum(each for each in maps if each.shape == maps[0].shape) + np.zeros(maps[0].shape, int)
    if total.ndim == 1:
        ax.vlines(np.flatnonzero(total), 0, total[total > 0])
        ax.set(title="times left out", xlabel="entry", xlim=(-0.5, len(total) - 0.5))
        return
    total = total.reshape(-1, *total.shape[-2:]).max(axis=0)
    rows, columns = np.nonzero(total)
    dots = ax.scatter(
        columns,
        rows,
        s=max(5, (220 / max(total.shape)) ** 2),
        c=total[rows, columns],
        marker="s",
        cmap="copper_r",
        vmin=0,
        linewidths=0,
        rasterized=True,
    )
    ax.set(title="times left out", xlim=(-0.5, total.shape[1] - 0.5), ylim=(len(total) - 0.5, -0.5), aspect="equal")
    ax.figure.colorbar(dots, cax=ax.inset_axes((1.03, 0, 0.04, 1)), format="%g")


def alpha_curve(est: "Estimate", ax: Any = None, *, rule: str | None = None) -> Any:
    """Draw the criterion of a rule against alpha, for five decades about its choice and the estimate's alpha.

    `rule` is one of `specarm.RULES`; by default, the one that chose the estimate's alpha.
    """
    curve = est.curve(rule)
    near = (curve.alpha >= 1e-5 * min(curve.best, est.alpha)) & (curve.alpha <= 1e5 * max(curve.best, est.alpha))
    value, label = curve.value[near], curve.label
    if curve.rule == "evidence":  # Only its differences mean anything, and those of about 1 matter most.
        value, label = value - np.nanmin(value), f"{label}, above its least"
    ax = _axes(ax)
    (line,) = ax.semilogx(curve.alpha[near], value)
    ax.axvline(curve.best, color=line.get_color(), linestyle=":", label=f"{curve.rule}: {curve.best:.3g}")
    if not np.isclose(curve.best, est.alpha, rtol=0.01, atol=0):
        ax.axvline(est.alpha, color="k", linestyle="--", linewidth=1, label=f"used: {est.alpha:.3g}")
    if curve.rule == "evidence":
        ax.set_yscale("symlog", linthresh=1)
        ax.set_ylim(bottom=-0.1)
    elif 0 < 30 * np.nanmin(value) < np.nanmax(value):
        ax.set_yscale("log")
    ax.set(xlabel="alpha", ylabel=label, title="choice of alpha")
    ax.legend(frameon=False)
    return ax


def picard(est: "Estimate", ax: Any = None) -> Any:
    """Draw the singular values and the data's coefficients, in units of the mean frame's noise.

    The singular values include the prior's standard deviation, so data that follow the model scatter about the dashed
    curve, which levels off at the noise. Beyond 2000 modes a selection is drawn, even in
    the logarithm of the rank.
    """
    values, coefficients = est.picard()
    many = values.size > _MOST_POINTS
    selection = np.unique(np.geomspace(1, values.size, _MOST_POINTS).round().astype(int))
    ranks = selection if many else 1 + np.arange(values.size)
    values, coefficients = values[ranks - 1], coefficients[ranks - 1]
    ax = _axes(ax)
    ax.plot(ranks, coefficients, ".", markersize=3, label="data coefficients")
    ax.plot(ranks, values, label="singular values")
    ax.plot(ranks, np.hypot(1, values), "k--", linewidth=1, label="expected coefficients")
    ax.axhline(1, color="0.5", linewidth=1, linestyle=":", label="noise")
    ax.set_yscale("log", nonpositive="mask")
    ax.set_ylim(bottom=max(ax.get_ylim()[0], 1e-3))  # Far below the noise, nothing matters.
    ax.set(xscale="log" if many else "linear", xlabel="mode", title="Picard plot")
    ax.legend(frameon=False)
    return ax


def forecast(
    est: "Estimate",
    ax: Any = None,
    *,
    history: Sequence[tuple[float, float]] | None = None,
    target: float | None = None,
) -> Any:
    """Draw the rms error bar against total time: as it is now, and as expected if the measurement goes on.

    Parameters
    ----------
    est : Estimate
    ax : Axes, optional
    history : sequence of (time, rms error bar), optional
        Earlier read-outs.
    target : float, optional
        An error bar to reach. The time at which that is expected is marked.
    """
    needed = np.inf if target is None else est.time_to(std=target)
    end = max(100 * est.time, 3 * needed if needed < np.inf else 0)
    times = np.geomspace(est.time, end, 13)
    expected = est.forecast(times)
    ax = _axes(ax)
    (line,) = ax.loglog(times, expected, "--", label="forecast")
    low, high = (est.forecast(times, probability=probability) for probability in (0.1, 0.9))
    if (high > low).any():
        ax.fill_between(times, low, high, color=line.get_color(), alpha=0.15, linewidth=0, label="80% range")
    past = np.reshape([(est.time, expected[0])] if history is None else history, (-1, 2))
    ax.plot(*past.T, "o-", color=line.get_color(), markersize=4, label="now" if history is None else "so far")
    if target is not None:
        outlook = "out of reach" if needed == np.inf else "reached" if needed <= est.time else f"at time {needed:.3g}"
        ax.axhline(target, color="k", linewidth=1, linestyle=":", label=f"target, {outlook}")
    _plain_ticks(ax.yaxis)
    ax.set(xlabel="total time", ylabel="rms error bar", title="error bar against time")
    ax.legend(frameon=False)
    return ax


def risk(
    model: "Model", truth: Array, source: Any, ax: Any = None, *, alpha: Array, t: Array, method: Any = "nonstationary"
) -> Any:
    """Draw the exact squared bias, variance and mean squared error, each beside its bound.

    Parameters
    ----------
    model : Model
        With a power prior and a given noise, as `specarm.theory` needs.
    truth : array
        The unknown.
    source : theory.Holder or theory.Logarithmic
        A source condition that `truth` meets.
    ax : Axes, optional
    alpha, t : float or 1-D array
        An array `t` is the horizontal axis, and `alpha` may vary with it. With one `t`, the axis is `alpha`.
    method : str, filters.Filter or theory.SecondOrder
        As for `theory.risk`.
    """
    from specarm import theory

    name, x = ("total time", t) if np.ndim(t) else ("alpha", alpha)
    if np.ndim(x) != 1:
        raise ValueError("give t or alpha as a 1-D array, to have something to plot against")
    case: dict[str, Any] = {"alpha": alpha, "t": t, "method": method}
    exact = theory.risk(model, truth, **case)
    curves = {
        "squared bias": (exact.bias2, theory.bias_bound(model, source, **case)),
        "variance": (exact.variance, theory.variance_bound(model, **case)),
        "mean squared error": (exact.mse, theory.mse_bound(model, source, **case)),
    }
    ax = _axes(ax)
    for label, (value, bound) in curves.items():
        (line,) = ax.loglog(x, value, label=label)
        ax.loglog(x, bound, "--", color=line.get_color(), linewidth=1, label="its bound")
    title = f"risk of the {getattr(method, 'name', method)} filter"
    ax.set(xlabel=name, title=title.replace("$", r"\$"))  # a user's name for a filter is no formula
    ax.legend(frameon=False, fontsize="small")
    return ax


def benchmark(result: Benchmark, ax: Any = None) -> Any:
    """Draw the result of `specarm.benchmark`: each engine's time for each stage, on a logarithmic scale.

    The legend gives each engine's memory, and the distance of its mean from the reference's.
    """
    ax, rows = _axes(ax), np.arange(len(STAGES))
    times = {name: [getattr(cost, stage) for stage in STAGES] for name, cost in result.engines.items()}
    known = [seconds for column in times.values() for seconds in column if seconds] or [1.0]
    least = min(known) / 3
    for i, (name, cost) in enumerate(result.engines.items()):
        gap = "reference" if name == result.reference else f"distance {cost.distance or 0:.0e}"
        remark = f"{with_unit(cost.peak_bytes, 'B')}, {gap}" if cost.first_solve else "no result"
        lengths = [seconds - least if seconds else 0 for seconds in times[name]]
        bars = ax.barh(rows + 0.27 * (i - 1), lengths, 0.25, left=least, color=f"C{i}", label=f"{name}: {remark}")
        missing = "skipped" if cost.note.startswith("skipped") else "stopped"
        labels = [with_unit(seconds, "s") if seconds else missing for seconds in times[name]]
        ax.bar_label(bars, labels, padding=3, fontsize="small", color=f"C{i}")
    ax.set(xscale="log", xlim=(least, max(known) * (max(known) / least) ** 0.17), xlabel="seconds")
    ax.set_yticks(rows, list(STAGES.values()))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1))
    return ax


def overview(
    est: "Estimate",
    figure: Any = None,
    *,
    x: Array = None,
    std: bool = True,
    history: Sequence[tuple[float, float]] | None = None,
    target: float | None = None,
) -> Any:
    """Fill a figure with an estimate beside its data, as ``specarm solve --plot`` does, and return the figure.

    `x` is as in `estimate`. With ``std=False`` no error bars are computed. A `history` or a `target` adds the panel
    of `forecast`.
    """
    timeline = std and (history is not None or target is not None)
    figure = _figure(10, 7) if figure is None else figure
    main = figure
    if timeline:
        main, side = figure.subfigures(1, 2, width_ratios=[2.2, 1])
        panel = side.add_subplot(side.add_gridspec(3, 1, height_ratios=[1, 4, 1])[1])
        forecast(est, panel, history=history, target=target)
    if est.mean.ndim == 1:
        top, bottom = main.subplots(2)
        estimate(est, top, x=x, level=0.95 if std else None)
        fit(est, bottom, x=x if x is not None and np.shape(x) == est.data.shape else None)
    elif est.mean.ndim == 2:
        estimate(est, main.subplots(2, 2), show=["data", "mean", "residual", "std" if std else "predicted"])
    else:
        estimate(est, main.subplots(2, 3), show=["mean", "std" if std else "residual"])
    return figure
