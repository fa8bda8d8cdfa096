"""All that corrections need to know of a model. It is small, so that it can be sent to where the frames are."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._checks import one_of
from specarm._operators import Operator

KINDS = ("shift", "gain", "offset", "weight", "outliers")


def checked_kinds(corrections: Any, A: Operator, is_learned: bool) -> tuple[str, ...]:
    """Return the kinds that a model's `corrections` allow. Raise if one that is named cannot be made."""
    if isinstance(corrections, str) and corrections == "auto":
        return KINDS[not A._boundary :] if is_learned and not A.codomain.distributed else ()
    if not isinstance(corrections, str | list | tuple | set | frozenset):
        raise TypeError(f"corrections must be 'auto', () for none, or some of {KINDS}; got {corrections!r}")
    names = [corrections] if isinstance(corrections, str) else corrections
    names = [one_of(name, KINDS, "each of the corrections") for name in names]
    if names and A.codomain.distributed:
        raise ValueError("corrections need whole frames in one process, so not MPI; correct the frames beforehand")
    if "shift" in names and not A._boundary:
        raise ValueError("only the frames of a Convolution can be shifted; leave 'shift' out of the corrections")
    return tuple(kind for kind in KINDS if kind in names)


def fall(line: Array) -> float:
    """Return the largest step in a PSF's profile, as a share of its peak."""
    return float(np.abs(np.diff(line, prepend=0, append=0)).max())


def has_edge(line: Array) -> bool:
    """Say whether a PSF with this profile has a sharp edge, as a disc or a streak has."""
    return fall(line) > policy.SHARP_EDGE[1]


@dataclass(frozen=True, eq=False)
class Instrument:
    """The frames' `grid`, and the `kinds` of correction that may be made.

    Attributes
    ----------
    psf : ndarray or None
        That of a blur.
    wraps : bool
        Whether the scene is periodic.
    mask : ndarray of shape (m,), or None
    variance : float or None
        The noise's average variance at ``dt = 1``, if it is given.
    baseline : ndarray of shape (k, *grid), or None
        Patterns that the model leaves free, and that may differ between frames.
    """

    grid: tuple[int, ...]
    kinds: tuple[str, ...] = ()
    psf: Array = None
    wraps: bool = False
    mask: Array = None
    variance: float | None = None
    baseline: Array = None

    def within(self, window: tuple[slice, ...]) -> "Instrument":
        """Return it with the baseline of only a `window` of the frame."""
        return self if self.baseline is None else replace(self, baseline=self.baseline[:, *window])

    @cached_property
    def size(self) -> int:
        """The entries of a frame."""
        return math.prod(self.grid)

    @property
    def axes(self) -> list[int]:
        """Those that are long enough to show a shift."""
        return [axis for axis, n in enumerate(self.grid) if n >= policy.LEAST_SIDE]

    @cached_property
    def profiles(self) -> list[Array]:
        """The line through the PSF's peak along each axis, scaled to a peak of 1; a spike if there is no PSF."""
        if self.psf is None or not self.psf.any():
            return [np.ones(1)] * len(self.grid)
        peak = np.unravel_index(np.abs(self.psf).argmax(), self.psf.shape)
        lines = (self.psf[(*peak[:axis], slice(None), *peak[axis + 1 :])] for axis in range(len(self.grid)))
        return [(line / self.psf[peak]).real for line in lines]

    @cached_property
    def smoothing(self) -> list[float]:
        """The Gaussian widths that take noise out of a frame and leave most of its detail."""
        return [
            float(np.clip(0.28 * np.abs(line).sum(), 0.7, 6)) * (n > 1)
            for line, n in zip(self.profiles, self.grid, strict=True)
        ]
