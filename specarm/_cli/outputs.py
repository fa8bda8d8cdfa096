"""The arrays and the picture that `specarm solve` writes, from an estimate for each channel."""

from argparse import Namespace
from typing import Any

import numpy as np

import specarm
from specarm._backend import host
from specarm._cli.picture import picture
from specarm._cli.report import rms
from specarm._files.grid import Grid
from specarm._files.write import Result

_PLOTTED_CHANNELS = 4


def result_of(estimates: list[specarm.Estimate], first: Grid, options: Namespace) -> Result:
    """Gather the channels on the grid of the `first` frame."""

    def gathered(values: list[Any]) -> Any:
        return np.reshape(list(map(host, values)), first.channels + np.shape(values[0]))[()]

    maps = {"mean": gathered([est.mean for est in estimates])}
    if not options.no_std:
        maps["std"] = gathered([est.std() for est in estimates])
    if options.nonnegative:
        maps["nonnegative"] = gathered([specarm.nonnegative(est) for est in estimates])
    # With several operators the noise has an entry for each, and the frames a plane. Channels may differ in that.
    stds = [est.noise_std for est in estimates]
    stds = stds if len(set(map(np.shape, stds))) == 1 else list(map(rms, stds))
    facts = {"alpha": gathered([est.alpha for est in estimates]), "noise_std": gathered(stds)}
    facts |= {"time": estimates[0].time, "count": estimates[0].count}
    extras = {}
    if len(shapes := {est.data.shape for est in estimates}) == 1:
        extras = {name: gathered([getattr(est, name) for est in estimates]) for name in ("predicted", "residual")}
    if shapes == {first.space}:
        extras = {name: values.transpose(first.order) for name, values in extras.items()}
    return Result(maps, facts, first.of_unknown(estimates[0].mean.shape) if options.matrix else first, extras)


def draw(estimates: list[specarm.Estimate], axis: np.ndarray | None, history: Any, options: Namespace) -> None:
    """Write the overview of the first few channels. `history` lists the times and error bars so far."""
    from specarm import plot

    shown = estimates[:_PLOTTED_CHANNELS]
    with picture(options.plot, 12, 7 * len(shown)) as figure:
        history = history if len(history) > 1 and len(estimates) == 1 else None
        parts: Any = figure.subfigures(len(shown)) if len(estimates) > 1 else [figure]
        for number, (est, part) in enumerate(zip(shown, parts, strict=True)):
            plot.overview(est, part, x=axis, std=not options.no_std, history=history, target=options.until_std)
            if len(estimates) > 1:
                part.suptitle(f"channel {number}")
