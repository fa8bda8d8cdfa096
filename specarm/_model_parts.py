"""Checking the prior mean, mask and baseline of a `Model` against its operator, on every rank that shares it."""

from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._checks import flat_on_grid
from specarm._least_squares import ASK_FOR_NOISE, Whitening
from specarm._operators import Operator, as_numbers


def checked_mean(mean: Array, A: Operator) -> Array:
    """Return the prior mean on the whole flat unknown; one for the reported window is continued past its edges."""
    if mean is None:
        return None
    mean = A.domain.take(mean, "the prior's mean")
    with A.domain.comm.agreed():
        mean = as_numbers(mean, "the prior's mean")
    if mean.ndim == 0:
        return np.full(A.shape[1], mean.item())
    window = tuple(part.stop - part.start for part in A.window)
    if mean.shape in (window, (np.prod(window),)):
        margins = [(part.start, n - part.stop) for part, n in zip(A.window, A.dims, strict=True)]
        mean = np.pad(mean.reshape(window), margins, mode="edge")
    return flat_on_grid(mean, A.dims, "the prior's mean")


def checked_mask(mask: Any, A: Operator) -> Array:
    """Return the flat mask, (m,); None if it hides nothing."""
    space = A.codomain
    mask = np.array(space.take(mask, "mask"))
    if mask.dtype.kind not in "biu" or space.total(not np.isin(mask, (0, 1)).all()):
        raise TypeError(f"mask must be an array of bool, with True at entries to ignore; got values of {mask.dtype}")
    mask = flat_on_grid(mask.astype(bool), A.dimsd, "mask")
    hidden = space.sum(mask)
    if hidden == space.size:
        raise ValueError("mask hides every entry; True marks an entry to ignore, as in numpy.ma")
    return mask if hidden else None


def checked_baseline(baseline: Any, A: Operator) -> Array:
    """Return a copy of the baseline's columns, (m, k)."""
    baseline = A.codomain.take(baseline, "baseline", columns=True)
    with A.codomain.comm.agreed():
        columns = as_numbers(baseline, "baseline", private=True)
    if columns.shape not in (A.dimsd, A.shape[:1]) and columns.shape[:-1] not in (A.dimsd, A.shape[:1]):
        raise ValueError(
            f"baseline must have shape (m, k) with m = {A.shape[0]}, one column a term; got {columns.shape}"
        )
    return columns.reshape(A.shape[0], -1)


def require_variation(frame: Array, centred: Array, whitening: Whitening) -> None:
    """Raise if a single `frame` (m,) holds nothing from which its noise could be fitted."""
    space, values = whitening.operator.codomain, frame if whitening.observed is None else frame[whitening.observed]
    flat = not space.total(np.any(values[:1000] != values[:1])) and not space.total(np.any(values != values[:1]))
    if not flat and whitening.baseline is not None:
        flat = whitening.space.norm(whitening.apply(frame)) <= 1e-13 * space.norm(frame)
    if flat or not space.norm(centred):
        raise ValueError(f"there is one frame, and it is constant, or exactly the baseline or prior, {ASK_FOR_NOISE}")


def has_stray_offset(A: Operator, frame: Array, whitening: Whitening) -> bool:
    """Say whether `frame` (m,) has a mean level, though `A` passes a constant far more weakly than the rest of it."""
    space, seen = A.codomain, np.ones_like(frame) * (1 if whitening.observed is None else whitening.observed)
    count = space.dot(seen, seen)
    rest = frame * seen - (level := space.total(np.vdot(seen, frame)) / count) * seen
    if not abs(level) * count > policy.STRAY_OFFSET * space.norm(rest) > 0:
        return False
    level_gain, gain = (A.domain.norm(A._rmatvec(part)) / space.norm(part) for part in (seen, rest))
    if not level_gain < policy.PASSED[1] * gain:
        return False
    for ramp in np.indices((A.domain.size,) if A.domain.scattered else A.dims):  # a derivative makes a level of a slope
        ramp = A.domain.part((ramp - ramp.mean()).ravel().astype(float))
        made = abs(space.total(np.vdot(seen, image := A._matvec(ramp) * seen))) / count
        plausible = abs(level) * A.domain.norm(ramp) * gain < policy.PLAUSIBLE_SLOPE * made * space.norm(rest)
        if plausible and count * made**2 > 0.25 * space.dot(image, image):
            return False
    return True


def rms_diagonal(covariance: Operator) -> Any:
    """Return each entry's standard deviation if the matrix is stored, or else their rms from one probe."""
    if hasattr(covariance, "matrix"):
        return np.sqrt(covariance.matrix.diagonal().real)
    space = covariance.domain
    probe = space.signs(np.random.default_rng(0), False)
    return (space.dot(probe, covariance._matvec(probe)) / space.size) ** 0.5
