"""`specarm solve`: frames and a PSF or a matrix in, a reconstruction with error bars out."""

import hashlib
import math
from argparse import Namespace
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

import specarm
from specarm._backend import host
from specarm._cli.channels import Channels, stored_first_frame
from specarm._cli.console import counted
from specarm._cli.device import HOST_ONLY, require_gpu, without_mask
from specarm._cli.instrument import Instrument
from specarm._cli.maps import dark_level, require_same_detector
from specarm._cli.outputs import draw, result_of
from specarm._cli.repeats import Relation, completed, relation, unit_factor
from specarm._cli.report import rms, summary_of
from specarm._cli.runner import Outcome, Runner
from specarm._files.grid import Grid
from specarm._files.source import Contents, Source, require_finite
from specarm._files.stacks import Stack, described
from specarm._files.stored import FileError, Unusable, grid, naming
from specarm._files.write import write_result


def run(options: Namespace) -> None:
    """Run the subcommand."""
    _Solve(options).run()


def _at_unit_time(std: np.ndarray, dt: float) -> np.ndarray:
    """Return a frame's noise at dt = 1. An entry that has none is masked, and only needs some positive value."""
    return np.where(np.isnan(std), np.nanmedian(std), std) * math.sqrt(dt)


class _Solve(Runner):
    estimator: Channels

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        if options.device == "gpu":
            require_gpu()
        self._instrument = Instrument(options, self.notes)
        self._dark: Any = None
        self._dark_grid: Grid | None = None
        self._history: list[tuple[float, float]] = []
        self._noise = "estimated" if options.noise_std is None and options.noise_cov is None else "given"
        # Of the file at hand: its declarations, how they relate to the first frame's, and the PSF of each frame.
        self._own: Grid
        self._relation: Relation
        self._psf_numbers: np.ndarray

    @cached_property
    def _is_alone(self) -> bool:
        return not self.options.watch and len(self.present()) == 1

    def arrange(self, contents: Contents) -> Stack:
        return self._instrument.arrange(contents, self._is_alone)

    def create(self, stack: Stack, resume: bool) -> Channels:
        options = self.options
        first, noise = stored_first_frame(options.state) if resume else (None, self._first_noise(stack))
        first, self._noise = first or Grid.of(stack), self._noise if noise is None else "from the files"
        models = self._instrument.models(first, noise, self.progress)
        if options.dark is not None:
            self._dark, self._dark_grid = dark_level(options.dark, first.space, options)
            if self._dark_grid:
                with naming(str(options.dark)):
                    require_same_detector(first, self._dark_grid, True, options.ignore)
            if len(self._dark) not in (1, len(models)):
                raise ValueError(f"{options.dark}: has {len(self._dark)} channels, and the frames {len(models)}")
        if stack.channels:
            note = f"Each of the {len(models)} channels of the {described(stack.view)} is an unknown of its own."
            self.notes[f"{note} If they are repeats or depth, name the axes with --layout."] = None
        if resume:
            channels = Channels.load(options.state, models, first, noise)
        else:
            channels = Channels([specarm.NonStationaryARM(model) for model in models], first, noise)
        for arm in channels.filters if options.device == "gpu" else ():
            arm._move_to_gpu()
        return channels

    def _declared_noise(self, stack: Stack, start: int, stop: int) -> np.ndarray | None:
        """Return the noise that the file declares, (frames, channels, *space), with NaN where it is of no use."""
        if not stack.view.stored.noise or self._noise == "given" or "noise" in self.options.ignore:
            return None
        std = stack.read(start, stop, stack.view.stored.noise).reshape(stop - start, -1, *stack.shape).astype(float)
        return np.where((std > 0) & np.isfinite(std), std, np.nan)

    def _first_noise(self, stack: Stack) -> np.ndarray | None:
        if (std := self._declared_noise(stack, 0, 1)) is None:
            return None
        if np.isnan(std[0].reshape(len(std[0]), -1)).all(axis=1).any():
            raise FileError(
                f"{stack.view.label}: its errors are all zero or blank; say --ignore noise to estimate them"
            )
        return np.array([_at_unit_time(channel, self.options.dt) for channel in std[0]])

    def settings(self) -> dict[str, tuple[str, object]]:
        dark = self.options.dark
        digest = None if dark is None else hashlib.sha256(np.ascontiguousarray(self._dark).data).hexdigest()
        text = "not given" if dark is None else str(dark) if isinstance(dark, Source) else f"{dark:g}"
        return super().settings() | {"--dark": (text, digest)}

    @cached_property
    def _psfs_by_file(self) -> dict[Source, np.ndarray]:
        """Return the numbers of the PSFs of each file's frames. There is a PSF for each frame, or for each file."""
        assert self._instrument.psfs is not None
        count, lengths = self._instrument.psfs.frames, {}
        if self.options.watch:
            raise ValueError(f"--psf gives {count} PSFs, one for each frame, so --watch could take no others")
        for source in self.present():
            with self.open(source) as contents:
                lengths[source] = len(self.arrange(contents))
        if count not in (len(lengths), total := sum(lengths.values())):
            raise ValueError(
                f"--psf gives {count} PSFs for {counted(total, 'frame')} in {counted(len(lengths), 'file')}; give one "
                "for each frame or file, or name its axes with --psf-layout"
            )
        numbers = np.arange(total) if count == total else np.repeat(np.arange(count), list(lengths.values()))
        return dict(zip(lengths, np.split(numbers, np.cumsum(list(lengths.values()))), strict=False))

    def prepare(self, source: Source, contents: Contents, stack: Stack) -> str:
        options, first, psfs = self.options, self.estimator.grid, self._instrument.psfs
        self._psf_numbers = self._psfs_by_file[source] if psfs and psfs.frames > 1 else np.zeros(len(stack), int)
        self._own, exposures, mosaic = Grid.of(stack), stack.exposures(), stack.view.stored.declared.mosaic
        with naming(stack.view.label):
            if psfs and mosaic and "setup" not in options.ignore and any(r.step % 2 for r in stack.view.ranges[-2:]):
                raise Unusable(f"is a colour mosaic ({mosaic}); pick one colour, as in 'FILE[..., ::2, ::2]'")
            if contents.table and self._own.shape != first.shape:  # Whatever its axis says, it may be half written.
                raise Unusable(f"has frames of {grid(self._own.shape)}, and earlier ones are {grid(first.shape)}")
            self._relation = found = relation(first, self._own, exposures, len(stack), options.ignore)
            if psfs is None and (found.shift.any() or self._own.shape != first.shape):
                raise Unusable("its axis differs from that of the first frame, and a matrix fits only one of them")
            self._check_dark(exposures)
        self.estimator = replace(self.estimator, grid=completed(first, self._own))
        if found.shift.any():
            self.notes["Frames were placed on the grid of the first, as their coordinates declare."] = None
        if (found.durations != 1).any():
            self.notes["Exposures differ. The result is in the units of the first frame, which lasts --dt."] = None
        return f"{self._own.unit} {np.round(found.shift, 2) + 0.0}"

    def _check_dark(self, exposures: np.ndarray | None) -> None:
        """A dark frame holds a bias, which stays, and a current, which grows: it cannot be scaled."""
        dark, ignore = self._dark_grid, self.options.ignore
        if dark is None:
            return
        if dark.space != self._own.space:
            raise Unusable(f"has frames of {grid(self._own.space)}, and the dark frame is {grid(dark.space)}")
        if "setup" not in ignore and unit_factor(dark.unit, self._own.unit) != 1:
            raise Unusable(f"is in {self._own.unit}, and the dark frame in {dark.unit}; convert that")
        if "exposure" not in ignore and dark.exposure and exposures is not None:
            share = np.divide(dark.exposure, exposures)
            if ((share > 0.02) & (np.abs(share - 1) > 0.02)).any():  # A far shorter one is a bias frame.
                raise Unusable(
                    f"declares an exposure of {exposures.flat[np.abs(share - 1).argmax()]:g} s, and the dark frame one "
                    f"of {dark.exposure[0]:g} s; give a dark of that length or a bias frame, or say --ignore exposure"
                )

    def absorb(self, contents: Contents, stack: Stack, piece: np.ndarray, start: int) -> None:
        options, filters, found = self.options, self.estimator.filters, self._relation
        span = slice(start, start + len(piece))
        piece = piece.reshape(len(piece), len(filters), *stack.shape)
        hidden, std = self._unobserved(contents, stack, piece, start)
        self._note_blanks(piece)
        gains = found.gains[span].reshape(*piece.shape[:2], *[1] * len(stack.shape))
        if self._dark is not None:
            piece = np.subtract(piece, self._dark, dtype=np.result_type(piece, self._dark, np.float64))
        piece, std = (piece, std) if (gains == 1).all() else (piece * gains, None if std is None else std * gains)
        shape = self.estimator.grid.space
        if np.rint(found.shift).any() or stack.shape != shape:
            hidden = np.zeros(piece.shape, bool) if hidden is None else hidden
            if options.mask and stack.shape == shape:  # A detector's flaws move with it.
                hidden = hidden | self._masks()
            piece, hidden = found.placed(piece, shape, 0), found.placed(hidden, shape, True)
            std = None if std is None else found.placed(std, shape, np.nan)
        frames = piece if hidden is None else np.ma.MaskedArray(piece, hidden)
        for channel in range(len(filters)):
            count = filters[0].count
            try:
                self._feed(channel, frames[:, channel], None if std is None else std[:, channel], span)
            except (ValueError, TypeError) as error:
                kind = ValueError if channel or filters[0].count > count else FileError  # A part has been taken.
                raise kind(f"{contents.view.label}: {f'from frame {start} on: ' * bool(start)}{error}") from error

    def _unobserved(self, contents: Contents, stack: Stack, piece: np.ndarray, start: int) -> tuple[Any, Any]:
        """Return where the file flags its entries, and the noise that it declares; None for what it does not."""
        options, stored, flags = self.options, stack.view.stored, []
        if stored.bad and "quality" not in options.ignore:
            flags.append(stack.read(start, start + len(piece), stored.bad).reshape(piece.shape) != 0)
        if (std := self._declared_noise(stack, start, start + len(piece))) is not None:
            flags.append(np.isnan(std))
            self._noise = "from the files"
        if self._dark is not None and (unknown := np.isnan(self._dark)).any():
            flags.append(np.broadcast_to(unknown, piece.shape))
        if piece.dtype.kind in "fc" and not (finite := np.isfinite(piece)).all():
            if options.mask_nan or stored.declared.blanks:
                flags.append(~finite)
            elif not (finite := finite | np.any([*flags, finite], axis=0)).all():
                finite |= self._masks() if options.mask and stack.shape == self.estimator.grid.space else False
                number = start + finite.reshape(len(piece), -1).all(axis=1).argmin()
                require_finite(contents, piece[~finite], f"frame {number} ", "; --mask-nan skips such entries")
        hidden = np.any(flags, axis=0)
        if hidden.any() and not options.mask_nan:
            self.notes["Entries that their file flags, leaves blank or gives no error were left out."] = None
        return hidden if hidden.any() else None, std

    def _masks(self) -> np.ndarray:
        return np.array([host(arm.model.mask) for arm in self.estimator.filters]).reshape(
            -1, *self.estimator.grid.space
        )

    def _note_blanks(self, piece: np.ndarray) -> None:
        flat = piece.reshape(len(piece), -1)
        # Looking at one entry first spares a pass over nearly every piece.
        if not flat[flat[:, flat.shape[1] // 2] == 0].any(axis=1).all():
            note = "Some frames are all zeros. If they were never acquired, leave them out, as in 'FILE[:100]'."
            self.notes[note] = None

    def _feed(self, channel: int, frames: np.ndarray, std: np.ndarray | None, span: slice) -> None:
        """Pass frames on the first one's grid to a channel's filter, with any PSFs and noise of their own."""
        arm, psfs, found = self.estimator.filters[channel], self._instrument.psfs, self._relation
        durations, numbers = self.options.dt * found.durations[span, channel], self._psf_numbers[span]
        fraction = found.shift - np.rint(found.shift)
        seen = np.arange(len(frames))
        if np.ma.is_masked(frames):
            seen = seen[~np.ma.getmaskarray(frames).reshape(len(frames), -1).all(axis=1)]
            if self.options.device == "gpu":
                frames = without_mask(frames, seen, arm.model.mask)
        if std is None and not fraction.any() and not numbers.any():
            arm.extend(frames if len(seen) == len(frames) else frames[seen], dt=durations[seen])
            return
        operators: dict[int, Any] = {}
        for index in seen:
            number, dt, own = numbers[index], durations[index], {}
            if psfs and (number or fraction.any()):
                if number not in operators:
                    kernel = psfs.kernel(number, channel, self.estimator.grid).shifted(fraction)
                    operators[number] = self._instrument.blur(kernel, frames.shape[1:])
                own["operator"] = operators[number]
            if std is not None and not np.array_equal(
                noise := _at_unit_time(std[index], dt), host(arm.model.noise_std)
            ):
                own["noise_std"] = noise
            if own and self.options.device == "gpu":
                raise ValueError(HOST_ONLY.format("a PSF, a shift or a noise of their own"))
            arm.update(frames[index], dt, **own)

    def publish(self) -> Outcome:
        options, first = self.options, self.estimator.grid
        estimates = []
        for number, arm in enumerate(self.estimator.filters):
            try:
                estimates.append(arm.estimate(alpha=options.alpha, method=options.method))
            except ValueError as error:
                raise ValueError(f"channel {number}: {error}" if first.channels else str(error)) from error

        result = result_of(estimates, first, options)
        rms_std = None if options.no_std else max(rms(est.std()) for est in estimates)
        if rms_std is not None:
            self._history.append((estimates[0].time, rms_std))
        summary = summary_of(estimates, options, rms_std, self._noise)
        if options.plot:
            draw(estimates, result.axis, self._history, options)
        write_result(options.output, result)
        news = [f"{name} {summary.rows[name]}" for name in ("error bar", "target") if name in summary.rows]
        return Outcome(rms_std, "; ".join([counted(estimates[0].count, "frame"), *news]), summary)
