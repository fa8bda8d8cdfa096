"""What the two filters share."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from specarm._accumulate import Backlog, Intake, Statistics
from specarm._backend import Array, on_gpu, xp_of
from specarm._files.atomic import File
from specarm._model import Model
from specarm._stream.checkpoint import save


def _intake(model: Model) -> Intake:
    return Intake(model.operator.dimsd, model.operator.codomain, model.mask, model.noise_cov is not None)


class StreamFilter:
    """A model, and the running statistics of the frames taken in so far.

    Attributes
    ----------
    model : Model
    extra : dict
        The entries that `save` was given, on a filter that `load` returned.
    """

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"a filter takes a Model, such as Model(A); got {type(model).__name__}")
        self.model = model
        self.extra: dict[str, Array] = {}
        self._intake = _intake(model)
        self._folded, self._backlog = Statistics(self._intake.grid, self._intake.space), Backlog()

    @contextmanager
    def _following(self, frames: Any) -> Iterator[Any]:
        """Move to the GPU if the first of `frames` lies there, and back if they are refused. Give all the frames."""
        first = frames[0] if isinstance(frames, list | tuple) and frames else frames
        if isinstance(frames, Iterator):
            head = list(itertools.islice(frames, 1))
            first, frames = head[0] if head else None, itertools.chain(head, frames)
        if not on_gpu(first) or self._intake.space.xp is xp_of(first):
            yield frames
            return
        on_host = dict(vars(self))
        try:
            self._move_to_gpu()
            yield frames
        except BaseException:
            vars(self).update(on_host)
            raise

    def _move_to_gpu(self) -> None:
        self.model = self.model.on_gpu
        self._intake = _intake(self.model)
        self._statistics = self._statistics.in_space(self._intake.space)

    @property
    def _statistics(self) -> Statistics:
        """The statistics of every frame taken in."""
        self._backlog.fold_into(self._folded)
        return self._folded

    @_statistics.setter
    def _statistics(self, statistics: Statistics) -> None:
        self._folded = statistics

    @property
    def count(self) -> int:
        """The number of frames taken in."""
        return self._folded.count + len(self._backlog.dt)

    @property
    def time(self) -> float:
        """Their total duration, in the units of `dt`."""
        return sum(self._backlog.dt, self._folded.time)

    def _state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold beside the statistics."""
        return {}

    def save(self, file: File, extra: Mapping[str, Any] | None = None) -> None:
        """Write the filter to exactly the name `file`, atomically. `load` reads it back.

        Parameters
        ----------
        file : str or path
        extra : mapping, optional
            Arrays, numbers or text of your own to store in the same write, such as which files were read. The
            default is the filter's `extra`.
        """
        save(file, self.model, self._statistics, self._state(), self.extra if extra is None else extra)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(frames={self.count}, time={self.time:g})"
