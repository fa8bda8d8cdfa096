"""Whether a problem may be worked on in single precision."""

from specarm import _policy as policy
from specarm._krylov import Settings
from specarm._operators import SINGLE

ROUNDING = 2 * SINGLE
"""The relative error that a pair of transforms leaves in single precision, at most."""


def suits_single(size: int, settings: Settings) -> bool:
    """Say whether a grid of this `size` gains by it, and the user has asked for no more than the usual accuracy."""
    return size >= policy.SINGLE_FROM and settings.rtol >= Settings.rtol


def fits_single(*magnitudes: float) -> bool:
    """Say whether numbers of these sizes, their rounding errors and the squares of both are all within its range."""
    return all(1 / policy.SINGLE_RANGE < each < policy.SINGLE_RANGE for each in magnitudes)
