"""Take in paths chunk by chunk. The one-call form runs through the same code, so the two cannot disagree."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from specarm._backend import Array
from specarm._checks import positive
from specarm._errors import ModelWarning
from specarm._files.archive import Versions, read_archive, write_archive
from specarm._files.atomic import File
from specarm.drift import _input
from specarm.drift._estimate import Estimate
from specarm.drift._infer import infer
from specarm.drift._tally import MEMORY, Tally

_VERSIONS: Versions = {1: dict}
_TALLY, _PATH = ("grid", "ends", "totals"), ("samples", "last", "clock", "trail", "opening")  # stored names, by field
_EXTRA = "extra_"
_BLOCK = 1 << 15
_OPENING = 101
_GAP_FACTOR = 20


@dataclass
class _OpenPath:
    """What the next chunk needs to know of the path so far."""

    samples: int = 0
    last: float = np.nan  # in periods
    clock: float = np.nan
    trail: Array = field(default_factory=lambda: np.zeros(MEMORY))
    opening: Array = field(default_factory=lambda: np.full(_OPENING, np.nan))  # the first steps, which define a gap


class Stream:
    """Collect paths in chunks, in 0.7 MB whatever their length, and estimate their drift at any moment.

    Parameters
    ----------
    period, wrapped, max_dt
        As in `estimate`.

    Examples
    --------
    >>> from specarm import drift, problems
    >>> path = problems.simulate_drift(lambda x: 2.0, duration=100, dt=0.001, rng=0)
    >>> stream = drift.Stream()
    >>> for first in range(0, len(path), 1000):
    ...     stream.update(path[first : first + 1000], dt=0.001)
    >>> round(float(stream.estimate().mean(0.5)))
    2
    """

    def __init__(self, period: float = 1.0, *, wrapped: bool = True, max_dt: float | None = None) -> None:
        self._period = positive(period, "period")
        self._wrapped = bool(wrapped)
        self._max_dt = None if max_dt is None else positive(max_dt, "max_dt", infinite=True)
        self._tally = Tally()
        self._path = _OpenPath()
        self._extent = np.full(2, np.nan)
        self.extra: dict[str, Any] = {}

    @property
    def period(self) -> float:
        """Length of the circle, in units of position."""
        return self._period

    @property
    def steps(self) -> int:
        """Number of steps taken in, without those across gaps."""
        return self._tally.steps

    @property
    def duration(self) -> float:
        """Total time of those steps."""
        return self._tally.duration

    def __repr__(self) -> str:
        return f"<drift.Stream: {self.steps} steps over a time of {self.duration:g}, period {self.period:g}>"

    def update(self, chunk: Array, dt: Array = None, *, times: Array = None, new_path: bool = False) -> None:
        """Add the next samples of the current path. A chunk that is refused changes nothing.

        Parameters
        ----------
        chunk : array of shape (n,), or one number
            Positions. NaN and masked entries are gaps.
        dt : float or array
            Time from the previous sample. As an array: n - 1 steps if the chunk starts a path, and n otherwise.
        times : array of shape (n,)
            Time of each sample, in place of `dt`.
        new_path : bool
            Start a separate path, which is not joined to the last sample.
        """
        chunk = _input.real_vector("a path", chunk)
        path = _OpenPath() if new_path else self._path
        if len(chunk) == 0:
            self._path = path
            return
        continued = path.samples > 0
        steps, clock = _input.time_steps(len(chunk), dt, times, continued, path.clock)
        low, high = _input.extent(chunk, self._period)
        if steps.ndim == 0 and self._max_dt is not None and steps > self._max_dt:
            raise ValueError(f"dt={steps:g} exceeds max_dt={self._max_dt:g}, so every step would be a gap")

        longest = self._longest_step(path, steps, len(chunk) - 1 + continued)
        if not continued:
            path.last, chunk = float(chunk[0]) / self._period, chunk[1:]
        turns = np.empty(min(len(chunk), _BLOCK) + 1)
        for first in range(0, len(chunk), _BLOCK):
            block = chunk[first : first + _BLOCK]
            turns[0] = path.last
            np.divide(block, self._period, out=turns[1 : len(block) + 1], dtype=float)
            durations = np.array(steps[first : first + _BLOCK] if steps.ndim else [steps], dtype=float)
            self._tally.add(turns[: len(block) + 1], durations, longest, self._wrapped, path.trail)
            path.last = float(turns[len(block)])
        path.samples += len(chunk) + (not continued)
        path.clock = clock
        self._path = path
        self._widen(low, high)

    def merge(self, other: "Stream") -> None:
        """Add the paths of `other`, which is left as it is. They stay separate, and this stream's path can go on."""
        if not isinstance(other, Stream):
            raise TypeError(f"only another drift.Stream can be merged, not {type(other).__name__}")
        if other is self:
            raise ValueError("merging a stream with itself would count its data twice")
        if abs(other._period - self._period) > 1e-12 * self._period:
            raise ValueError(f"the streams have different periods: {self._period!r} and {other._period!r}")
        self._tally.merge(other._tally)
        self._widen(*other._extent)

    def estimate(
        self,
        sigma: float | None = None,
        order: float = 2,
        alpha: float | str = "auto",
        *,
        form: str = "auto",
        harmonics: int | None = None,
    ) -> Estimate:
        """Estimate the drift from the data so far. The options are those of `estimate`, and may differ each time."""
        return self._conclude(sigma, order, alpha, form, harmonics)

    def save(self, file: File, extra: Mapping[str, Any] | None = None) -> None:
        """Write the stream atomically under exactly this name. Once loaded, it goes on with the same path.

        `extra` holds your own arrays, numbers or text, such as how far a file has been read; it defaults to
        ``self.extra``, and comes back there.
        """
        notes = {_EXTRA + name: value for name, value in (self.extra if extra is None else extra).items()}
        write_archive(file, "drift", max(_VERSIONS), self._entries() | notes)

    @classmethod
    def load(cls, file: File) -> "Stream":
        """Read a stream that `save` wrote. Nothing is unpickled."""
        entries = read_archive(file, "drift", _VERSIONS)
        stored: dict[str, Any] = {}
        for name, value in cls()._entries().items():
            blank, entry = np.asarray(value), entries.get(name)
            if entry is None or entry.shape != blank.shape or entry.dtype.kind != blank.dtype.kind:
                raise ValueError(f"{file}: the entry {name!r} is missing or damaged")
            stored[name] = entry.astype(blank.dtype, order="C") if entry.ndim else entry.item()
        max_dt = None if np.isnan(stored["max_dt"]) else stored["max_dt"]
        stream = cls(stored["period"], wrapped=stored["wrapped"], max_dt=max_dt)
        stream._tally = Tally(*(stored[key] for key in _TALLY))
        stream._path = _OpenPath(*(stored[key] for key in _PATH))
        stream._extent = stored["extent"]
        for name, entry in entries.items():
            if name.startswith(_EXTRA):
                stream.extra[name.removeprefix(_EXTRA)] = entry if entry.ndim else entry.item()
        return stream

    def _entries(self) -> dict[str, Any]:
        settings = {"period": self._period, "wrapped": self._wrapped, "max_dt": self._max_dt or np.nan}
        values = (*vars(self._tally).values(), *vars(self._path).values(), self._extent)
        return settings | dict(zip((*_TALLY, *_PATH, "extent"), values, strict=True))

    def _widen(self, low: float, high: float) -> None:
        self._extent = np.array([np.fmin(self._extent[0], low), np.fmax(self._extent[1], high)])

    def _longest_step(self, path: _OpenPath, steps: Array, count: int) -> float:
        """Note the opening steps of the path, and return the limit above which a step is a gap."""
        done = max(path.samples - 1, 0)
        fresh = path.opening[done : done + count]
        fresh[:] = steps[: len(fresh)] if steps.ndim else steps
        if self._max_dt is not None:
            return self._max_dt
        if steps.ndim == 0 or count == 0:
            return np.inf
        known = np.sort(path.opening[: done + count])
        return _GAP_FACTOR * float(known[(len(known) - 1) // 2])

    def _conclude(self, *options: Any) -> Estimate:
        low, high = self._extent / self._period
        origin = -0.5 if -0.501 < low < -0.001 and high < 0.501 else 0.0
        result = infer(self._tally, self._period, origin, *options)
        for note in result.diagnostics.warnings:
            warnings.warn(note, ModelWarning, stacklevel=3)
        return result


def estimate(
    paths: Any,
    dt: Array = None,
    period: float = 1.0,
    sigma: float | None = None,
    order: float = 2,
    alpha: float | str = "auto",
    *,
    times: Array = None,
    wrapped: bool = True,
    max_dt: float | None = None,
    form: str = "auto",
    harmonics: int | None = None,
) -> Estimate:
    """Estimate the periodic drift u of ``dY = u(Y) dt + sigma dW`` from sampled paths.

    Parameters
    ----------
    paths : array of shape (n,) or (k, n), or a sequence of 1-D arrays
        Positions along one path, or along k separate ones, which are never joined. NaN and masked entries are gaps,
        and split a path.
    dt : float, array of shape (n - 1,), or one such array per path
        Time between samples.
    period : float
        Length of the circle in units of position: 2 pi for radians, 360 for degrees.
    sigma : float, optional
        Noise level, in position per square root of time. By default it is estimated.
    order : float
        Smoothness of the prior, from 1 to 4. Its precision is ``alpha ((-d^2/dx^2)^order + I)``, with x in periods.
    alpha : float or "auto"
        Strength of the prior, in (time/position)^2. "auto" maximises the evidence.
    times : array of shape (n,), or one such array per path
        Time of each sample, in place of `dt`.
    wrapped : bool
        True takes each step the short way round, which also suits unwrapped paths with steps under half a period.
        False takes the steps as they are, however long.
    max_dt : float, optional
        A longer step is a gap. By default, for uneven steps, 20 times the median of a path's first 101 steps.
    form : {"auto", "local-time", "ito"}
        "ito" regresses each step on its starting point, and has a bias of order `dt`. "local-time" has none, but leans
        on the model. "auto" is "local-time" if the paths pass the checks of the model, and otherwise "ito".
    harmonics : int, optional
        Fix the basis at this many harmonics, at most 512. By default it doubles until the answer settles.

    Returns
    -------
    Estimate

    Raises
    ------
    ValueError
        If the steps are too large to unwrap, or the input is malformed.

    Warns
    -----
    specarm.ModelWarning
        If the paths have memory at longer lags, the noise is not what the model assumes, or the sampling is too coarse.
    """
    stream = Stream(period, wrapped=wrapped, max_dt=max_dt)
    for index, (path, path_dt, path_times) in enumerate(_input.separate(paths, dt, times)):
        try:
            stream.update(path, path_dt, times=path_times, new_path=True)
        except ValueError as error:
            raise ValueError(f"path {index}: {error}" if index else str(error)) from None
    return stream._conclude(sigma, order, alpha, form, harmonics)
