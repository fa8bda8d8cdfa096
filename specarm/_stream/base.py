"""What the two filters share."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from specarm._accumulate import Intake, Statistics
from specarm._backend import Array, on_gpu, xp_of
from specarm._files.atomic import File
from specarm._model import Model
from specarm._stream.checkpoint import save, statistics_entries


def intake_of(model: Model) -> Intake:
    """Return what checks the frames of this model."""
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
        self._intake = intake_of(model)
        self._statistics = Statistics(self._intake.grid, self._intake.space)

    def _following(self, frames: Any) -> AbstractContextManager[Any]:
        """Move to the GPU if the first of `frames` lies there, and back if they are refused. Give all the frames."""
        return nullcontext(frames) if type(frames) is np.ndarray else self._following_any(frames)

    @contextmanager
    def _following_any(self, frames: Any) -> Iterator[Any]:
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
        self._intake = intake_of(self.model)
        self._statistics = self._statistics.in_space(self._intake.space)

    @property
    def count(self) -> int:
        """The number of frames taken in."""
        return self._statistics.count

    @property
    def time(self) -> float:
        """Their total duration, in the units of `dt`."""
        return self._statistics.time

    def _state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold beside the statistics."""
        return {}

    def _entries(self) -> dict[str, Any]:
        """Return all that a checkpoint holds of the filter, by name."""
        return statistics_entries(self._statistics) | {
            f"stationary/{name}": value for name, value in self._state().items()
        }

    def save(self, file: File, extra: Mapping[str, Any] | None = None) -> None:
        """Write the filter to exactly the name `file`, atomically. `load` reads it back.

        Parameters
        ----------
        file : str or path
        extra : mapping, optional
            Arrays, numbers or text of your own to store in the same write, such as which files were read. The
            default is the filter's `extra`.
        """
        save(file, self.model, self._entries(), self.extra if extra is None else extra)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(frames={self.count}, time={self.time:g})"
