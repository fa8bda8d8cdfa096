"""What the repeats show of the noise: its level, its shape, its steadiness, and rounding that it cannot average out."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from specarm import _policy as policy
from specarm._accumulate import noise_shape
from specarm._accumulate.frame_checks import FrameChecks, check_frames
from specarm._accumulate.patch import Patch
from specarm._accumulate.rounding import coherence, rounding_step, rounding_variance
from specarm._accumulate.statistics import Statistics
from specarm._backend import Array
from specarm._least_squares import ASK_FOR_NOISE, Whitening


def pooled_level(statistics: Statistics, mask: Array) -> float | None:
    """Return the rms standard deviation of an entry between repeats; None if no entry has been repeated."""
    space = statistics.space
    if statistics.repeats is None:
        dof = (statistics.count - 1) * (space.size - (0 if mask is None else space.sum(mask)))
    else:
        dof = space.sum((statistics.repeats - 1).clip(0)[... if mask is None else ~mask])
    if dof <= 0:
        return None
    variance = space.sum(statistics.scatter) / dof
    if variance == 0:
        raise ValueError(f"all frames are identical, {ASK_FOR_NOISE}")
    return math.sqrt(variance)


class NoiseFromRepeats:
    """The noise as stated, or else as measured. It keeps no reference to anything that the stream goes on to change.

    Parameters
    ----------
    whitening, level, std, mask
        The shape of the mean frame's noise so far, and what the model states.
    shape : {"white", "weights", "predicted"}
        Whether to look for uneven and correlated noise, and whether a growth with the signal is left to the adaptive
        prior, which weighs each entry by its predicted variance.

    Attributes
    ----------
    level : float or None
        The whitened noise's standard deviation at ``dt = 1``; None if the evidence has to find it.
    relative_std : ndarray or float
        Each entry's standard deviation over `level`.
    growth : tuple of ndarray, or None
        If it is so left: each entry's whitened sample variance over the average, and its repeats.
    evenness : float
        The share of the whitened frame that carries its noise, in effect: below 1 only with a `growth`.
    note : str
        Where the noise's model comes from.
    """

    def __init__(
        self, statistics: Statistics, whitening: Whitening, level: float | None, std: Array, mask: Array, shape: str
    ) -> None:
        self.whitening, self.level, self.is_given, self.note = whitening, level, level is not None, "given"
        self._space, self._count, self._time = statistics.space, statistics.count, statistics.time
        self._overlap, self._loudest = statistics.overlap, statistics.loudest
        self._monitor = statistics.monitor if self._overlap > policy.OVERLAP else None
        self._scatter, self._raw_evenness = self._space.sum(statistics.scatter) if self._count > 1 else 0.0, 1.0
        self._parts = statistics.scatter.size // statistics.mean.size
        self._patch_scatter = statistics.patches(statistics.scatter[None, :: self._parts])[0].copy()  # of real parts
        self.relative_std: Array = std / level if level else 1.0
        self.growth: Array = None
        self.evenness, self._has_offset = 1.0, False
        if not level:
            self.level = level = pooled_level(statistics, mask)
            self.note = "estimated from the repeats" if level else "fitted by the evidence"
            if level and shape != "white" and not self._rounding[1]:  # undithered, the scatter shows only the steps
                self._shape_noise(statistics, level, mask, shape == "predicted")

    def _shape_noise(self, statistics: Statistics, level: float, mask: Array, unweighted: bool) -> None:
        grid, parts = statistics.grid, self._parts
        repeats = self._space.xp.full(grid, self._count - 1.0)
        if statistics.repeats is not None:
            repeats = (statistics.repeats - 1.0).clip(0).reshape(grid)
        if mask is not None:
            repeats[mask.reshape(grid)] = 0
        variance = statistics.entry_scatter().reshape(grid) / (level**2 * repeats.clip(1))
        # A sample variance scatters even in even noise; what is left of its spread is real.
        space, total = self._space, self._space.sum(repeats)
        by_chance = 1 + 2 * total / (parts * space.sum(repeats**2))
        self._raw_evenness = min(by_chance * total / space.sum(repeats * variance**2), 1.0)
        independent, patch = parts / self.checks.inflation, self._patch
        colour, together = None, 1.0
        if patch is not None and patch.power.any():
            numbers = independent * (self._count * self._overlap - 1)
            colour, together = noise_shape.colour(patch, numbers, self._raw_evenness)
        signal = (np.abs(statistics.mean) if parts == 2 else statistics.mean).reshape(grid) / level
        time = statistics.exposure
        time = self._time if time is None else np.where(time > 0, time, self._time).reshape(grid)
        phrase = self._shape_variance(variance, independent * repeats, signal, time, together, unweighted)
        self.whitening = self.whitening.coloured(colour)
        found = [phrase] * bool(phrase) + ["is correlated between entries"] * bool(colour)
        self.note += f"; it {' and '.join(found)}" if found else ""

    def _shape_variance(
        self, variance: Array, dof: Array, signal: Array, time: Array, together: float, unweighted: bool
    ) -> str:
        """Model how the noise differs between entries, from the arguments of `unevenness`; return a phrase for it."""
        space, growing, local = self._space, None, None
        if dof.any():  # each rank judges its own part of a scattered frame
            growing, local = noise_shape.unevenness(variance, dof, signal, time, together, not unweighted)
        phrase = "grows with the signal" if growing is not None else "" if local is None else "varies over the frame"
        if not (phrase := max(space.comm.exchange(phrase, "the shape of the noise"))):
            return ""
        relative = np.ones_like(variance) * (1 if growing is None else growing) * (1 if local is None else local)
        relative *= max(space.sum(dof * variance / relative) / space.sum(dof), 1.0)
        self.relative_std = np.sqrt(relative)
        if growing is None or not unweighted:
            self.whitening = self.whitening.weighted(1 / self.relative_std.ravel())
            return phrase
        growing = growing / np.average(growing, weights=dof)
        if local is not None:
            self.whitening = self.whitening.weighted(np.sqrt(growing / relative).ravel())
            variance = variance * growing / relative
        self.growth, self.evenness = (variance, dof), 1 / float(np.mean(growing**2))
        return phrase

    def allow_for_offset(self, ones: Array) -> None:
        """Fit the frame's mean level as a baseline, the column `ones` (m, 1), and say so."""
        self.whitening, self._has_offset = replace(self.whitening, baseline=ones), True

    @cached_property
    def _patch(self) -> Patch | None:
        return self._monitor.patch() if self._monitor else None

    @cached_property
    def checks(self) -> FrameChecks:
        """What the order of the frames shows."""
        evenness = self._raw_evenness
        if self.is_given and np.ndim(self.relative_std):
            variance = np.nan_to_num(self.relative_std) ** 2
            evenness = self._space.mean(variance) ** 2 / self._space.mean(variance**2)
        return check_frames(self._patch, self._loudest, self._scatter, evenness, self._overlap)

    @cached_property
    def _rounding(self) -> tuple[float, float, float]:
        """The frames' step, the squared bias that it leaves, and the share of that which neighbours have in common."""
        if self._count < 2 or not (patch := self._patch):
            return 0.0, 0.0, 0.0
        patch = replace(patch, mean=patch.mean.real, ends=patch.ends.real)
        step = rounding_step(patch, self._patch_scatter / np.maximum(patch.time, 1e-300))
        entries = self._space.size if self.whitening.observed is None else self._space.sum(self.whitening.observed)
        variance = self._scatter / (entries * self._time * self._overlap * (1 - 1 / self._count))
        bias = self._parts * rounding_variance(step, variance / self._parts)
        matters = bias > policy.ROUNDING_MATTERS * variance / self._count
        return (step, bias, coherence(patch.mean, step)) if matters else (0, 0, 0)

    @property
    def rounding(self) -> float:
        """The variance that rounding adds to a mode of the whitened mean frame."""
        (_, bias, common), weights = self._rounding, self.whitening.weights
        own = bias * (1 - common) / (1 + self.whitening.split)
        return own and own * (1 if weights is None else self._space.mean(weights**2))

    @property
    def offset(self) -> float:
        """The standard deviation of the rounding error that is common to neighbours, in the data's units."""
        return math.sqrt(self._rounding[1] * self._rounding[2])

    @property
    def warnings(self) -> tuple[str, ...]:
        """One for each assumption that the repeats contradict."""
        step, bias, _ = self._rounding
        rounded = (
            f"The frames are rounded in steps of {step:.3g}, more coarsely than their noise, so an error of about "
            f"{math.sqrt(bias):.2g} does not average out. The error bars include it. Raise the gain, or add dither."
        )
        offset = (
            "The model does not fit: the frames have a mean level that the operator cannot have passed. It was "
            "fitted as a constant baseline. Subtract the dark level, or give baseline=."
        )
        return (offset,) * self._has_offset + self.checks.warnings + (rounded,) * bool(bias)
