"""Noise whose variance grows with the predicted signal, as that of counts does."""

from dataclasses import dataclass

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import differences, locally
from specarm._adaptive.scene import sample
from specarm._backend import Array


@dataclass(frozen=True)
class Growth:
    """Squared `samples` of each entry's noise over the average variance, and which of them are `used`; on the frame.

    A variance that followed the counts themselves would favour the entries that fell short, so it follows the
    prediction. Weighting by it again and again leads to Poisson's maximum likelihood.
    """

    samples: Array
    used: Array

    @classmethod
    def of_residual(cls, residual: Array, observed: Array) -> "Growth":
        """Take the samples from the finest detail of one frame's `residual`, which holds least of the scene."""
        used, inner = np.zeros_like(residual), [slice(None)] * residual.ndim
        hidden = 0.0 * residual if observed is None else locally(1.0 * ~observed.reshape(residual.shape), 1)
        for each in differences(residual.shape, (2,), False):
            residual, inner[each.step.index(1)] = each.of(residual), slice(1, -1)
        samples = used.copy()
        used[*inner] = hidden[*inner] == 0
        samples[*inner] = residual**2 * used[*inner]
        return cls(samples * (used.sum() / (samples.sum() + 1e-300)), used)

    def _line(self, x: Array) -> tuple[Array, float]:
        """Return the variances on the likeliest straight line in `x`, and its slope in standard errors."""
        samples, used, at = (sample(each) for each in (self.samples, self.used, x))
        fitted = np.ones_like(at)
        for _ in range(8):
            weight = used / fitted**2
            centre, level = (np.average(each, weights=weight) for each in (at, samples))
            pull = weight * (at - centre)
            slope = np.vdot(pull, samples) / (np.vdot(pull, at - centre) + 1e-300)
            # Neither a dark ground nor a prediction below it is taken to be quieter than it shows itself to be.
            dark = used * (level + slope * (at - centre) <= np.quantile(level + slope * (at - centre), 0.1))
            least = np.maximum(np.vdot(dark, samples) / (dark.sum() + 1e-300), policy.LEAST_COUNT * slope**2)
            least = least.clip(policy.LEAST_GROWTH, 1)
            fitted = np.sqrt(fitted * np.maximum(level + slope * (at - centre), least))
        sureness = np.vdot(pull, samples) / (np.linalg.norm(pull * (samples - level)) + 1e-300)
        return (float(level) + float(slope) * (x - float(centre))).clip(float(least)), float(sureness)

    def variance(self, predicted: Array) -> Array:
        """Return each entry's variance over the average, (m,), from the `predicted` frame in units of the noise."""
        variance, used = self._line(predicted.astype(float))[0].ravel(), self.used.ravel()
        return variance * (np.vdot(used, self.samples.ravel()) / np.vdot(used, variance))

    def is_shown(self, predicted: Array) -> bool:
        """Say whether the variance surely rises with `predicted`, and by enough to matter."""
        if float(self.used.sum()) < policy.GROWTH_SHOWS_FROM:
            return False
        variance, sureness = self._line(predicted.astype(float))
        # A few bright stars carry that slope alone, so it is also judged with the greatest values cut down.
        samples, used, at = (sample(each) for each in (self.samples, self.used, predicted))
        cut = [each[used > 0].clip(None, np.quantile(each[used > 0], 0.9)) for each in (samples, at)]
        a, b = (each - each.mean() for each in cut)
        plainly = a @ b / (np.linalg.norm(a * b) or 1) / policy.SAMPLES_OVERLAP
        return (
            max(sureness, plainly) > policy.GROWTH_SURE
            and float(variance.max() / variance.min()) > policy.GROWTH_IN_ONE
        )
