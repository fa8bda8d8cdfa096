"""A snapshot of a stream at read-out: the mean frame, and what is known of its noise."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from specarm._accumulate import noise_shape
from specarm._accumulate.frame_checks import FrameChecks, steadiness
from specarm._accumulate.statistics import Statistics
from specarm._model import Model
from specarm._operators import Convolution
from specarm._types import Array

ASK_FOR_NOISE = "so the noise cannot be estimated; give it as noise_std="


def pooled_level(model: Model, statistics: Statistics) -> float | None:
    """Return the rms standard deviation of an entry between repeats; None if no entry has been repeated."""
    space = model.operator.codomain
    if statistics.repeats is None:
        dof = (statistics.count - 1) * (space.size - (0 if model.mask is None else space.sum(model.mask)))
    else:
        dof = space.sum((statistics.repeats - 1).clip(0)[... if model.mask is None else ~model.mask])
    if dof <= 0:
        return None
    variance = space.sum(statistics.scatter) / dof
    if variance == 0:
        raise ValueError(f"all frames are identical, {ASK_FOR_NOISE}")
    return math.sqrt(variance)


class Reading:
    """It keeps no reference to anything that the stream goes on to change.

    Attributes
    ----------
    frame : ndarray of shape (m,)
        The mean frame.
    time, exposure : float
        The total duration, and the longest for which one entry was observed.
    whitening : Whitening
        The shape of the mean frame's noise.
    level : float or None
        The whitened noise's standard deviation at ``dt = 1``; None if the evidence has to find it.
    relative_std : ndarray or float
        Each entry's standard deviation over `level`.
    growth : ndarray of shape (m,), or None
        The factor on each entry's variance that `whitening` leaves to the error bars; its average is 1.
    evenness : float
        The share of the whitened frame that carries its noise, in effect: below 1 only with a `growth`.
    noise_note : str
        Where the noise's model comes from.
    """

    def __init__(self, model: Model, statistics: Statistics, shape_noise: bool = True) -> None:
        if statistics.count == 0:
            raise ValueError("there are no frames yet; pass at least one")
        self.model, self.count, self.time = model, statistics.count, statistics.time
        self._space = model.operator.codomain
        self.whitening = model.whitening(statistics.mean.dtype.kind == "c")
        self.frame = statistics.lend_mean().astype(complex if self.whitening.is_complex else float, copy=False)
        self.exposure = self.time if statistics.exposure is None else float(statistics.exposure.max())
        if self.exposure == 0:
            raise ValueError("every entry of every frame is masked; True marks an entry to ignore, as in numpy.ma")
        self._monitor, self._loudest = statistics.monitor, statistics.loudest
        self._scatter, self._raw_evenness = self._space.sum(statistics.scatter) if self.count > 2 else 0.0, 1.0
        if statistics.exposure is not None:
            self._weigh(np.sqrt(statistics.exposure / self.exposure))
        self.level, self.noise_note = model.noise_level, "given"
        self.relative_std: Array = 1.0
        self.growth: Array = None
        self.evenness = 1.0
        if model.noise_level is not None:
            self.relative_std = model.noise_std / model.noise_level
        elif (level := pooled_level(model, statistics)) is not None:
            self.level, self.noise_note = level, "estimated from the repeats"
            if shape_noise:
                self._shape_noise(statistics, level)
        else:
            self._require_variation()

    def _weigh(self, weights: Array) -> None:
        own = self.whitening.weights
        self.whitening = replace(self.whitening, weights=weights if own is None else own * weights)

    def _require_variation(self) -> None:
        self.noise_note = "fitted by the evidence"
        values = self.frame if self.whitening.observed is None else self.frame[self.whitening.observed]
        space, whitened = self._space, self.whitening.space
        flat = not space.total(np.any(values[:1000] != values[:1])) and not space.total(np.any(values != values[:1]))
        if not flat and self.model.baseline is not None:
            flat = whitened.norm(self.whitening.apply(self.frame)) <= 1e-13 * space.norm(self.frame)
        if flat or (self.model.prior_mean is not None and not space.norm(self.centred)):
            raise ValueError(
                f"there is one frame, and it is constant, or exactly the baseline or prior, {ASK_FOR_NOISE}"
            )

    def _shape_noise(self, statistics: Statistics, level: float) -> None:
        grid, parts = statistics.grid, statistics.scatter.size // statistics.mean.size
        repeats = self._space.xp.full(grid, self.count - 1.0)
        if statistics.repeats is not None:
            repeats = (statistics.repeats - 1.0).clip(0).reshape(grid)
        if self.model.mask is not None:
            repeats[self.model.mask.reshape(grid)] = 0
        variance = statistics.entry_scatter().reshape(grid) / (level**2 * repeats.clip(1))
        # A sample variance scatters even in even noise; what is left of its spread is real.
        space, total = self._space, self._space.sum(repeats)
        by_chance = 1 + 2 * total / (parts * space.sum(repeats**2))
        self._raw_evenness = min(by_chance * total / space.sum(repeats * variance**2), 1.0)
        independent, patch = parts / self.steadiness.inflation, self._patch
        colour, together = None, 1.0
        if patch is not None and patch.power.any() and statistics.exposure is None:
            colour, together = noise_shape.colour(patch, independent * (self.count - 1), self._raw_evenness)
        signal = (np.abs(statistics.mean) if parts == 2 else statistics.mean).reshape(grid) / level
        time = self.time if statistics.exposure is None else statistics.exposure.clip(1e-300).reshape(grid)
        phrase = self._shape_variance(variance, independent * repeats, signal, time, together)
        self.whitening = self.whitening.coloured(colour)
        found = [phrase] * bool(phrase) + ["is correlated between entries"] * bool(colour)
        self.noise_note += f"; it {' and '.join(found)}" if found else ""

    def _shape_variance(self, variance: Array, dof: Array, signal: Array, time: Array, together: float) -> str:
        """Model how the noise differs between entries, from the arguments of `unevenness`; return a phrase for it."""
        space, growing, local = self._space, None, None
        unweighted = self._blurs_a_level and not self.whitening.is_complex
        if dof.any():  # each rank judges its own part of a scattered frame
            growing, local = noise_shape.unevenness(variance, dof, signal, time, together, not unweighted)
        phrase = "grows with the signal" if growing is not None else "" if local is None else "varies over the frame"
        if not (phrase := max(space.comm.exchange(phrase, "the shape of the noise"))):
            return ""
        relative = np.ones_like(variance) * (1 if growing is None else growing) * (1 if local is None else local)
        relative *= max(space.sum(dof * variance / relative) / space.sum(dof), 1.0)
        self.relative_std = np.sqrt(relative)
        if growing is None or not unweighted:
            self._weigh(1 / self.relative_std.ravel())
            return phrase
        growing = growing / np.average(growing, weights=dof)
        if local is not None:
            self._weigh(np.sqrt(growing / relative).ravel())
        self.growth, self.evenness = growing.ravel(), 1 / float(np.mean(growing**2))
        return phrase

    @cached_property
    def _blurs_a_level(self) -> bool:
        """Whether the frame shows the unknown's level in place, and a prior that is still to be learned may use it."""
        A = self.model.operator
        passes = isinstance(A, Convolution) and abs(A.psf.sum()) >= 0.1 * np.abs(A.psf).sum()
        return passes and self.model.prior.learned and self.model.baseline is None

    @cached_property
    def _patch(self) -> Array:
        return self._monitor.patch() if self._monitor else None

    @cached_property
    def steadiness(self) -> FrameChecks:
        """What the order of the frames shows."""
        evenness = self._raw_evenness
        if np.ndim(self.model.noise_std):
            variance = np.nan_to_num(self.model.noise_std / self.model.noise_level) ** 2
            evenness = self._space.mean(variance) ** 2 / self._space.mean(variance**2)
        return steadiness(self._patch, self._loudest, self._scatter, evenness)

    @cached_property
    def origin(self) -> Array:
        """The prior mean: None, a number or (n,). A learned prior for a blur is centred on the frame's mean level."""
        A, model = self.model.operator, self.model
        if model.prior_mean is not None or not self._blurs_a_level:
            return model.prior_mean
        assert isinstance(A, Convolution)
        if A.boundary == "zero":
            return None
        weights = self.whitening.weights
        return np.average(self.frame, weights=None if weights is None else weights**2).item() / A.psf.sum()

    @cached_property
    def centred(self) -> Array:
        """The mean frame less that of the prior mean, (m,)."""
        if self.origin is None:
            return self.frame
        A = self.model.operator
        return self.frame - (self.origin * A.psf.sum() if np.ndim(self.origin) == 0 else self.model.prior_frame)  # type: ignore[attr-defined]

    def variance(self, level: Array) -> Array:
        """Return the variance of one number of the whitened mean frame, if the noise has this `level`."""
        return level**2 / (self.exposure * (2 if self.whitening.split else 1))

    def level_of(self, variance: float) -> float:
        """Invert `variance`."""
        return math.sqrt(variance / self.variance(1.0))
