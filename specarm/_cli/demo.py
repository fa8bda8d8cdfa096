"""`specarm demo`: a stream of noisy, blurred frames, and what the filter makes of it as it grows."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import specarm
from specarm import problems
from specarm._cli.console import printable
from specarm._cli.picture import check_picture, picture
from specarm._cli.report import rms

_SIDE, _BLUR, _NOISE, _FRAMES = 128, 1.5, 0.2, 1024


def run(options: Namespace) -> None:
    """Run the subcommand."""
    check_picture(options.output)
    problem = problems.blur(_SIDE, _BLUR)
    print(f"A {_SIDE} x {_SIDE} scene with values from 0 to 1, blurred over {_BLUR:g} pixels, with noise {_NOISE:g}.")
    print("The filter is told the blur. It learns the noise, and where the scene is flat and where it has edges.\n")
    print("frames  error of their mean  error of specarm  its error bar  truth in the 95% band", flush=True)

    arm = specarm.NonStationaryARM(specarm.Model(problem.operator))
    rows, next_report = [], 4
    for frame in problem.stream(_FRAMES, _NOISE, rng=0):
        arm.update(frame)
        if arm.count == next_report:
            next_report *= 4
            est = arm.estimate()
            low, high = est.interval(0.95)
            covered = np.mean((low <= problem.truth) & (problem.truth <= high))
            rows.append((est.count, rms(est.data - problem.truth), rms(est.mean - problem.truth), rms(est.std())))
            print("{:6d}{:21.4f}{:18.4f}{:15.4f}{:23.0%}".format(*rows[-1], covered), flush=True)

    images = {"scene": problem.truth, "one frame": frame, f"mean of {est.count} frames": est.data}
    images["specarm, same frames"] = est.mean
    _draw(options.output, images, np.array(rows))
    print(f"\nErrors are root mean squares over the pixels. The picture is in {printable(options.output)}.")


def _draw(path: Path, images: dict[str, np.ndarray], rows: np.ndarray) -> None:
    with picture(path, 14, 3) as figure:
        *panels, chart = figure.subplots(1, 5, width_ratios=[1, 1, 1, 1, 1.15])
        for panel, (title, image) in zip(panels, images.items(), strict=True):
            panel.imshow(image, cmap="gray", vmin=0, vmax=1)
            panel.set(title=title, xticks=[], yticks=[])
        counts, plain, error, bar = rows.T
        chart.plot(counts, plain, "o-", color="0.5", label="error of the mean frame")
        chart.plot(counts, error, "o-", color="C0", label="error of specarm")
        chart.plot(counts, bar, "--", color="C1", label="its error bar")
        chart.set(xscale="log", xlabel="frames", ylim=(0, None), title="rms error")
        chart.set_xticks(counts, [f"{count:.0f}" for count in counts])
        chart.minorticks_off()
        chart.legend(frameon=False)
