"""What the two filters share."""

from collections.abc import Mapping
from typing import Any

from specarm._files.atomic import File
from specarm._model import Model
from specarm._stream.statistics import Backlog, Statistics
from specarm._types import Array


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
        self._folded, self._backlog = Statistics(model.operator.dimsd), Backlog()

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
            Arrays, numbers or text of your own to store in the same write, such as which files were read.
        """
        from specarm._stream.checkpoint import save

        save(self, file, extra or {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}(frames={self.count}, time={self.time:g})"
