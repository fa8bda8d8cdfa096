"""`specarm drift`: time series of an angle in, its drift, potential and density out."""

import math
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np

from specarm import drift
from specarm._cli.console import Summary, counted
from specarm._cli.picture import picture
from specarm._cli.runner import Outcome, Runner
from specarm._files.layout import evenly_spaced
from specarm._files.source import Contents, Source
from specarm._files.stacks import Stack, as_paths
from specarm._files.stored import FileError, naming
from specarm._files.text import read_table
from specarm._files.write import Result, write_result


def run(options: Namespace) -> None:
    """Run the subcommand."""
    _Drift(options).run()


class _Drift(Runner):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self._clock: dict[str, float | np.ndarray] = {}

    @contextmanager
    def open(self, source: Source) -> Iterator[Contents]:
        """Take a table's first column as the times if it rises, evenly or not."""
        if source.checked_format() != "text":
            with source.open() as contents:
                yield contents
            return
        with naming(str(source)):
            table = read_table(source.path, self.options.decimal)
            rows, columns = table.values.shape
            timed = rows > columns > 1 and (np.diff(table.values[:, 0]) > 0).all()
            if timed and source.name is None and len(source.index) < 2:
                source = replace(source, index_text=f"[{source.index_text[1:-1] or ':'}, 1:]")
            contents = source.from_table(table, measured=True)
        yield replace(contents, axis=table.values[:, 0]) if timed else contents

    def arrange(self, contents: Contents) -> Stack:
        stack, dt = as_paths(contents, self.options.layout), self.options.dt
        times = contents.axis_along(stack.view)
        if times is None or len(times) < 2:
            if dt is None:
                raise FileError(f"{stack.view.label}: has no column of rising times, so give the time step with --dt")
            self._clock = {"dt": dt}
        elif evenly_spaced(times):  # The mean step is free of the rounding in printed times.
            self._clock = {"dt": dt or (times[-1] - times[0]) / (len(times) - 1)}
            self.notes[f"The first column of a table was taken as {'an index' if dt else 'the times'}."] = None
        elif dt is None:
            self._clock = {"times": times}
            self.notes["The first column of a table was taken as the times, which are uneven."] = None
        else:
            raise FileError(f"{stack.view.label}: its first column holds uneven times; leave out --dt to use them")
        return stack

    def create(self, contents: Contents, stack: Stack, resume: bool) -> drift.Stream:
        period, state = self.options.period, self.options.state
        stream = drift.Stream.load(state) if resume else drift.Stream(period)
        if stream.period != period:
            raise ValueError(f"{state}: was saved with --period {stream.period!r}, not {period!r}")
        return stream

    def absorb(self, contents: Contents, piece: np.ndarray, start: int) -> None:
        fresh = drift.Stream(self.options.period)
        for number, path in enumerate(piece, start):
            try:
                fresh.update(path, **self._clock, new_path=True)  # type: ignore[arg-type]
            except (ValueError, TypeError) as error:
                raise FileError(f"{contents.view.label}: path {number}: {error}") from error
        self.estimator.merge(fresh)

    def publish(self) -> Outcome:
        options, stream = self.options, self.estimator
        est = stream.estimate(options.sigma, options.order, options.alpha)
        x = est.grid(options.points)
        maps = {"mean": est.mean(x), "std": est.std(x), "potential": est.potential(x), "density": est.density(x)}
        maps["local_time"] = est.local_time(x)
        # Weighted by the time spent: where the paths never go, no length of run narrows the error bar.
        rms_std = math.sqrt(np.average(maps["std"] ** 2, weights=maps["local_time"] + np.finfo(float).tiny))
        if options.plot:
            with picture(options.plot, 6.4, 7) as figure:
                est.plot(figure.subplots(3, sharex=True))
        facts = {"alpha": est.alpha, "sigma": est.sigma, "period": est.period, "time": stream.duration}
        wells = est.wells()
        write_result(options.output, Result(maps, facts, x, {"wells": wells}))
        rows = {
            "data": f"{counted(stream.steps, 'step')}, total time {stream.duration:g}, period {est.period:g}",
            "sigma": f"{est.sigma:.4g}, {'given' if options.sigma else 'estimated'}",
            "prior": f"order {est.order:g}, alpha {est.alpha:.4g}",
            "wells": ", ".join(f"{well:.4g}" for well in wells) or "none",
            "net drift": "{:.3g} +- {:.2g}".format(*est.net_drift),
            "error bar": f"{rms_std:.4g} rms along the paths",
        }
        if options.until_std:
            reached = "reached" if rms_std <= options.until_std else "not yet reached"
            rows["target"] = f"{options.until_std:g}, {reached}"
        fields = facts | {"steps": stream.steps, "wells": wells, "net_drift": est.net_drift, "rms_std": rms_std}
        fields["diagnostics"] = asdict(est.diagnostics)
        headline = f"{counted(stream.steps, 'step')}; error bar {rows['error bar']}"
        return Outcome(rms_std, headline, Summary(rows, list(est.diagnostics.warnings), fields))
