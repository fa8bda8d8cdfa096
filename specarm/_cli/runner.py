"""Feeding files to an estimator, once or as they arrive, with checkpoints. Shared by `solve` and `drift`."""

import signal
import time
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import specarm
from specarm._cli.console import Progress, Summary, complain, counted
from specarm._cli.inputs import Inputs
from specarm._cli.ledger import Ledger, Stamp, stamp_of
from specarm._files.atomic import remove_partials
from specarm._files.source import Contents, Source
from specarm._files.stacks import Stack
from specarm._files.stored import FileError, naming

CHECKPOINT_SECONDS = 2.0
_SETTLE_SECONDS = 2.0
_LEDGER = "ledger"


@dataclass(frozen=True)
class Outcome:
    """What a job reports once it has written its outputs."""

    rms_std: float | None
    headline: str
    summary: Summary


class Runner(ABC):
    """The course of a run. A subclass says how files become data, and data a result."""

    def __init__(self, options: Namespace) -> None:
        if not options.watch and (options.settle or options.until_idle):
            raise ValueError("--settle and --until-idle only apply with --watch")
        self.options = options
        self.progress = Progress(options.quiet)
        self.notes: dict[str, None] = {}
        """Remarks on how the files were read, in order and without repeats."""
        self.estimator: Any = None
        self._inputs = Inputs(options)
        self._ledger = Ledger()
        self._unsaved = self._unpublished = self._stop = False
        self._save_at = time.monotonic() + CHECKPOINT_SECONDS

    @abstractmethod
    def arrange(self, contents: Contents) -> Stack:
        """Find the frames or paths in an opened file."""

    @abstractmethod
    def create(self, contents: Contents, stack: Stack, resume: bool) -> Any:
        """Return the estimator for data like these: new, or loaded from --state. It has `save` and `extra`."""

    @abstractmethod
    def absorb(self, contents: Contents, piece: np.ndarray, start: int) -> None:
        """Take in all of `piece`, which begins at number `start` of its file, or raise and take none of it."""

    @abstractmethod
    def publish(self) -> Outcome:
        """Estimate, and write the outputs."""

    def open(self, source: Source) -> Any:
        """Return a context that holds the source's `Contents`."""
        return source.open(self.options.decimal)

    def run(self) -> None:
        """Take the files, write the outputs and print the summary."""
        options = self.options
        written = [path for path in (options.output, options.plot) if path]
        for path in filter(None, [*written, options.state]):
            remove_partials(path)
        if options.watch:
            outcome = self._watch()
        else:
            files = self._inputs.present()
            for number, source in enumerate(files, 1):
                self._take(source, f"file {number:,} of {len(files):,}, ")
            self._save()
            outcome = self.publish()
        summary = outcome.summary
        rows = {**summary.rows, "wrote": ", ".join(map(str, written))}
        reached = self._reached(outcome) if options.until_std else None
        fields = {**summary.fields, "target_reached": reached, "notes": list(self.notes), "output": str(options.output)}
        Summary(rows, [*self.notes, *summary.remarks], fields).show(options.json)

    def _reached(self, outcome: Outcome) -> bool:
        return outcome.rms_std is not None and outcome.rms_std <= (self.options.until_std or -1)

    def _take(self, source: Source, heading: str = "") -> None:
        with naming(str(source)):
            stamp = stamp_of(source)
        if self._ledger.is_done(source, stamp):
            return
        with self.open(source) as contents:
            stack = self.arrange(contents)
            if self.estimator is None:
                self._begin(contents, stack)
            self.notes |= dict.fromkeys(contents.notes)
            entry = self._ledger.entry_for(source, stamp, stack)
            if entry.taken and source not in self._ledger:
                self.notes["Frames that had been taken under another name were not counted again."] = None
            for piece in stack.pieces(entry.taken):
                self.absorb(contents, piece, entry.taken)
                self._ledger.record(entry, piece)
                self._unsaved = self._unpublished = True
                self.progress(f"{heading}{source}: {entry.taken:,} of {entry.total:,} taken")
                if time.monotonic() >= self._save_at:
                    self._save()
            self._ledger.record(entry)

    def _begin(self, contents: Contents, stack: Stack) -> None:
        state = self.options.state
        resume = state is not None and state.exists()
        self.estimator = self.create(contents, stack, resume)
        if resume:
            with naming(str(state)):
                self._ledger = Ledger(str(self.estimator.extra.get(_LEDGER, "[]")))
            self.notes[f"Resumed from {state}, which held {counted(len(self._ledger), 'file')}."] = None
            self._unpublished = True

    def _save(self) -> None:
        if self.options.state is None or not self._unsaved:
            return
        start = time.monotonic()
        self.estimator.save(self.options.state, extra={_LEDGER: str(self._ledger)})
        self._unsaved = False
        # A large state is saved less often, so that saving takes a tenth of the time at most.
        self._save_at = time.monotonic() + max(CHECKPOINT_SECONDS, 9 * (time.monotonic() - start))

    def _watch(self) -> Outcome:
        options = self.options
        settle = options.settle or _SETTLE_SECONDS
        arrivals = _Arrivals(settle)
        outcome, failure = None, "no data arrived"
        self.progress.now(f"Watching {', '.join(map(str, options.inputs))}; Ctrl-C stops.")
        with self._stopping_on_signal():
            while not self._stop:
                for source in arrivals.finished(self._inputs.present()):
                    if not self._stop:
                        self._take_or_skip(source)
                self._save()
                if self._unpublished:
                    self._unpublished = False
                    try:
                        outcome = self.publish()
                    except (ValueError, specarm.ConvergenceError) as error:  # More data may cure it.
                        outcome, failure = None, str(error)
                        complain("warning", f"no estimate yet: {error}")
                    else:
                        self.progress.now(outcome.headline)
                        if self._reached(outcome):
                            break
                elif options.until_idle and arrivals.idle_seconds() >= options.until_idle:
                    break
                time.sleep(min(settle / 4, 0.5))
        if outcome is None:
            raise ValueError(f"stopped without a result: {failure}")
        return outcome

    def _take_or_skip(self, source: Source) -> None:
        try:
            self._take(source)
        except FileError as error:
            if not str(error).startswith(str(source.path)):  # The fault lies with the PSF, the dark frame or the like.
                raise
            complain("warning", f"{error}. Skipped until it changes.")

    @contextmanager
    def _stopping_on_signal(self) -> Iterator[None]:
        """Let a first Ctrl-C or SIGTERM end the watch with a result, and a second abort it."""

        def stop(*_: object) -> None:
            if self._stop:
                raise KeyboardInterrupt
            self._stop = True

        previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


class _Arrivals:
    """Reports each version of a file once, when it has stayed the same for `settle` seconds of this clock."""

    def __init__(self, settle: float) -> None:
        self._settle = settle
        self._seen: dict[Source, tuple[Stamp, float]] = {}
        self._waiting: set[Source] = set()
        self._last_change = time.monotonic()

    def finished(self, sources: list[Source]) -> Iterator[Source]:
        """Yield the files that have settled. Each is looked at just before it is yielded."""
        self._waiting &= set(sources)
        for source in sources:
            try:
                stamp = stamp_of(source)
            except FileNotFoundError:
                continue
            now = time.monotonic()
            old, since = self._seen.get(source, (None, now))
            if stamp != old:
                self._seen[source], self._last_change = (stamp, now), now
                self._waiting.add(source)
            elif source in self._waiting and now - since >= self._settle:
                self._waiting.remove(source)
                yield source

    def idle_seconds(self) -> float:
        """Return the time since a file last appeared or changed, or 0 while one is settling."""
        return 0.0 if self._waiting else time.monotonic() - self._last_change
