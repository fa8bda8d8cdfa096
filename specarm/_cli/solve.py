"""`specarm solve`: frames and a PSF or a matrix in, a reconstruction with error bars out."""

import math
from argparse import Namespace
from typing import Any

import numpy as np

import specarm
from specarm._cli.console import Summary, counted
from specarm._cli.instrument import Instrument
from specarm._cli.picture import picture
from specarm._cli.runner import Outcome, Runner
from specarm._files.formats import world_cards
from specarm._files.source import Contents, format_of, require_finite
from specarm._files.stacks import Stack
from specarm._files.stored import FileError, grid
from specarm._files.write import Result, write_result


def run(options: Namespace) -> None:
    """Run the subcommand."""
    _Solve(options).run()


def rms(values: Any) -> float:
    """Return the root mean square of the finite values."""
    values = np.atleast_1d(values)
    return math.sqrt(np.mean(np.abs(values[np.isfinite(values)]) ** 2))


class _Solve(Runner):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self._instrument = Instrument(options)
        self._shape: tuple[int, ...] = ()
        self._axis: np.ndarray | None = None
        self._dark: Any = None
        self._world: Any = None
        self._history: list[tuple[float, float]] = []

    def arrange(self, contents: Contents) -> Stack:
        stack = self._instrument.arrange(contents)
        if self._shape and stack.shape != self._shape:
            raise FileError(
                f"{stack.view.label}: has frames of {grid(stack.shape)}, and earlier ones are {grid(self._shape)}"
            )
        axis = contents.axis_along(stack.view)
        if axis is not None and self._axis is not None and np.abs(axis - self._axis).max() > _leeway(self._axis):
            raise FileError(f"{stack.view.label}: its axis differs from that of the first file, so it is no repeat")
        return stack

    def create(self, contents: Contents, stack: Stack, resume: bool) -> specarm.NonStationaryARM:
        model = self._instrument.model(stack.shape, self.progress)
        self._dark = self._instrument.dark(self.options.dark, stack.shape)
        self._shape, self._axis = stack.shape, contents.axis_along(stack.view)
        if self.options.psf and format_of(self.options.output) == "fits":
            self._world = world_cards(stack.view, len(stack.shape))
        self.notes |= dict.fromkeys(self._instrument.notes)
        if not resume:
            return specarm.NonStationaryARM(model)
        loaded = specarm.load(self.options.state, model)
        if not isinstance(loaded, specarm.NonStationaryARM):
            raise FileError(f"{self.options.state}: holds a stationary filter, which the command line does not run")
        return loaded

    def absorb(self, contents: Contents, piece: np.ndarray, start: int) -> None:
        flat = piece.reshape(len(piece), -1)
        dark = self._dark
        frames = piece if dark is None else np.subtract(piece, dark, dtype=np.result_type(piece, dark, np.float64))
        if piece.dtype.kind in "fc" and not (finite := np.isfinite(flat).all(axis=1)).all():
            if self.options.mask_nan:
                frames = np.ma.masked_invalid(frames)
            elif self.options.mask is None:
                require_finite(contents, piece, f"frame {start + finite.argmin()} ", "; --mask-nan skips such entries")
        try:
            self.estimator.extend(frames, dt=self.options.dt)
        except (ValueError, TypeError) as error:
            raise FileError(f"{contents.view.label}: {f'from frame {start} on: ' * bool(start)}{error}") from error
        # Looking at one entry first spares a pass over nearly every piece.
        if not flat[flat[:, flat.shape[1] // 2] == 0].any(axis=1).all():
            note = "Some frames are all zeros. If they were never acquired, leave them out, as in 'FILE[:100]'."
            self.notes[note] = None

    def publish(self) -> Outcome:
        options = self.options
        est = self.estimator.estimate(alpha=options.alpha, method=options.method)
        maps = {"mean": est.mean}
        rms_std = None
        if not options.no_std:
            maps["std"] = est.std()
            rms_std = rms(maps["std"])
            self._history.append((est.time, rms_std))
        if options.nonnegative:
            maps["nonnegative"] = specarm.nonnegative(est)
        axis = self._axis if options.psf else None
        summary = self._summary(est, rms_std)
        if options.plot:
            self._draw(est, axis)
        facts = {"alpha": est.alpha, "noise_std": est.noise_std, "time": est.time, "count": est.count}
        extras = {"predicted": est.predicted, "residual": est.residual}
        write_result(options.output, Result(maps, facts, axis, extras, self._world))
        news = [f"{name} {summary.rows[name]}" for name in ("error bar", "target") if name in summary.rows]
        return Outcome(rms_std, "; ".join([counted(est.count, "frame"), *news]), summary)

    def _summary(self, est: specarm.Estimate, rms_std: float | None) -> Summary:
        options = self.options
        given = options.noise_std is not None or options.noise_cov is not None
        rows = {
            "data": f"{counted(est.count, 'frame')} of {grid(self._shape)}, total time {est.time:g}",
            "noise": f"{rms(est.noise_std):.4g}{' rms' * bool(np.ndim(est.noise_std))} at dt = 1, "
            + ("given" if given else "estimated"),
            "alpha": f"{est.alpha:.4g}",
            "result": f"{grid(est.mean.shape)}, rms {rms(est.mean):.4g}, "
            f"effective dimension {est.effective_dimension:.0f}",
        }
        if rms_std is not None:
            rows["error bar"] = f"{rms_std:.4g} rms"
        needed = est.time_to(std=options.until_std) if options.until_std else None
        if needed is not None and rms_std is not None:
            rows["target"] = f"{options.until_std:g}, {self._outlook(est, needed, rms_std)}"
        fields = {
            "count": est.count,
            "time": est.time,
            "frame_shape": self._shape,
            "shape": est.mean.shape,
            "alpha": est.alpha,
            "noise_std": rms(est.noise_std),
            "effective_dimension": est.effective_dimension,
            "rms_std": rms_std,
            "time_to_target": needed,
            "diagnostics": est.diagnostics.as_dict(),
        }
        return Summary(rows, str(est.diagnostics).splitlines(), fields)

    def _outlook(self, est: specarm.Estimate, needed: Any, rms_std: float) -> str:
        if rms_std <= self.options.until_std:
            return "reached"
        if math.isinf(needed):
            return f"out of reach: {needed.reason}"
        more = max(1, math.ceil((needed - est.time) / self.options.dt))
        frames = counted(more, "frame") if more < 1e9 else f"{more:.1e} frames"
        safe = est.time_to(std=self.options.until_std, probability=0.9)
        caution = "it may also never come" if math.isinf(safe) else f"90% sure by time {safe:.3g}"
        return f"expected at time {needed:.3g}, in about {frames}; {caution}"

    def _draw(self, est: specarm.Estimate, axis: np.ndarray | None) -> None:
        from specarm import plot

        options = self.options
        with picture(options.plot, 12, 7) as figure:
            history = self._history if len(self._history) > 1 else None
            plot.overview(est, x=axis, std=not options.no_std, history=history, target=options.until_std, figure=figure)


def _leeway(axis: np.ndarray) -> float:
    """Return how far two prints of one axis may differ: a tenth of a step."""
    return 0.1 * float(np.abs(np.diff(axis)).min())
