"""All that a read-out knows of the frames: ``norm(K u - z)^2`` for their mean, and the noise that goes with it."""

import math
from dataclasses import dataclass
from typing import Any

from specarm._backend import Array
from specarm._least_squares.whitening import Whitening

ASK_FOR_NOISE = "so the noise cannot be estimated; give it as noise_std="


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """It keeps no reference to anything that the stream goes on to change.

    Attributes
    ----------
    frame, centred : ndarray of shape (m,)
        The mean frame, and the same less the frame of `origin`.
    origin : ndarray of shape (n,), float or None
        The prior mean.
    whitening : Whitening
        The shape of the mean frame's noise.
    noise : NoiseFromRepeats
    count, time, exposure : int, float, float
        The number of frames, their total duration, and the longest for which one entry was observed.
    """

    frame: Array
    centred: Array
    origin: Array
    whitening: Whitening
    noise: Any
    count: int
    time: float
    exposure: float

    def variance(self, level: Array) -> Array:
        """Return the variance of one number of the whitened mean frame, if the noise has this `level`."""
        return level**2 / (self.exposure * (2 if self.whitening.split else 1))

    def level_of(self, variance: float) -> float:
        """Invert `variance`."""
        return math.sqrt(variance / self.variance(1.0))
