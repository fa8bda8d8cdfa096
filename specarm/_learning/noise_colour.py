"""Whether a blurred frame's periodogram shows smoothed noise, rather than detail of the scene.

Noise shows only where the operator damps the signal. A spectrum that falls nearly as fast as the operator's could just
as well be fine detail, and is left to the prior unless it also fills the operator's dips.
"""

from dataclasses import replace

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._learning.measurement import Source
from specarm._learning.model_error import decisive, is_louder, log_damping
from specarm._learning.tapering import Tapered
from specarm._learning.whittle_fit import log_likelihood, whittle_fit
from specarm._least_squares import Diffused
from specarm._operators import squared
from specarm.priors import Prior


def noise_colour(
    bins: BinnedSpectrum, source: Source, y: Array, noise: float | None, evenness: float
) -> tuple[Diffused, float] | None:
    """Return the colour and the mean variance of the noise in the frame `y` with this periodogram; None if white.

    A stated `noise` gives way only to a louder and narrow colour. So does that of a line, where doublets and derivative
    peaks have the spectrum of a broad one.
    """
    prior, is_image = source.family.prior, sum(n > 1 for n in source.family.operator.dimsd) > 1
    if not bins.laplacian.any():
        return None
    for fit in (_broad, _narrow) if is_image and noise is None else (_narrow,):
        point = fit(bins, prior)
        if point and (not is_image or point.beta < policy.STEEP or _is_gaussian(source.tapered, y, point)):
            break
    else:
        return None
    gained = evenness * (point.score - whittle_fit(bins, prior, noise).score) if noise else 0
    if noise and not is_louder(point.noise, noise, gained, bins, bins.signal(point)):
        return None
    colour = Diffused(point.beta, point.white)
    return colour, point.noise * float(np.average(colour.at(bins.laplacian), weights=bins.count))


def _fills_dips(bins: BinnedSpectrum, gained: float) -> bool:
    """Say whether the operator has dips, and a colour has `gained` more evidence than a quirk of the scene could."""
    root = np.sqrt(bins.count / bins.count.sum())
    smooth, damping = np.vander(bins.laplacian, 4) * root[:, None], log_damping(bins) * root
    dips = np.linalg.norm(damping - smooth @ np.linalg.lstsq(smooth, damping, rcond=None)[0])
    return bool(dips > policy.DIPS and gained > policy.QUIRKS * bins.parts * bins.count.sum())


def _broad(bins: BinnedSpectrum, prior: Prior) -> Hyperparameters | None:
    """Return the fit with noise that is smoothed by a good part of the blur's width, if the spectrum shows that."""
    rate, damping = Diffused.rate(bins.laplacian), log_damping(bins)
    passed = bins.count * (damping < -np.log(policy.COLOUR_DEPTH))
    beta = 0.5 * float(passed @ damping) / max(float(passed @ rate), 1e-300)  # half the blur's own, to start from
    flank = (beta * rate > 1) & (beta * rate < 5)
    if damping[bins.laplacian.argmin()] > policy.BAND_PASS or beta < policy.NARROW or not bins.power[flank].any():
        return None
    peak = float(bins.power[flank] @ np.exp(beta * rate[flank]) / bins.count[flank].sum())
    plain = whittle_fit(bins := bins.noisier(policy.COLOUR_DEPTH * peak), prior, None)
    white, eps = min(max(plain.noise / peak, policy.COLOUR_DEPTH), 0.1), plain.eps * peak / plain.noise
    start = Hyperparameters(eps, max(plain.order, 1.5), plain.length, peak, beta, white)
    point = whittle_fit(bins, prior, None, colour=2, start=start)
    gained, lack = point.score - plain.score, log_likelihood(bins, prior, None) - plain.score
    colour = Diffused(point.beta, point.white).at(bins.laplacian)
    shown = bins.count * (colour - point.white) / (colour + bins.signal(point))
    is_noise = point.beta * (shown @ rate) < policy.GENTLER * (shown @ damping) or _fills_dips(bins, gained)
    return point if is_noise and gained > max(decisive(bins), policy.EXPLAINED * lack) else None


def _is_gaussian(tapered: Tapered, y: Array, point: Hyperparameters) -> bool:
    """Say whether the modes that `point` gives to coloured noise are spread like noise, over modes and frame."""
    laplacian = tapered.basis.laplacian
    colour = Diffused(point.beta, point.white).at(laplacian)
    total = colour + point.signal(tapered.strength, laplacian)
    band = colour - point.white > total / 2
    if not band.any():
        return False
    modes = band * tapered.coefficients(y) / np.sqrt(total * point.noise)
    samples = modes[band], tapered.middle(tapered.basis.inverse(modes))
    for values, most in zip(samples, policy.KURTOSIS, strict=True):
        power, normal = squared(values), 2 if values.dtype.kind == "c" else 3
        if (power**2).mean() > most * normal * power.mean() ** 2:
            return False
    return True


def _narrow(bins: BinnedSpectrum, prior: Prior) -> Hyperparameters | None:
    """Return the fit with noise that is smoothed by up to about a pixel, if the spectrum shows that."""
    plain = whittle_fit(bins, prior, None)
    steepest = policy.GENTLER_IF_NARROW * float(log_damping(bins) @ bins.count) / float(bins.laplacian @ bins.count)

    def is_noise(point: Hyperparameters) -> bool:
        gained = point.score - plain.score
        return gained > decisive(bins) and (point.beta < steepest or _fills_dips(bins, gained))

    starts = plain, replace(plain, order=2.0, beta=steepest / 2, noise=plain.noise * 3)
    fits = [whittle_fit(bins, prior, None, colour=1, start=start) for start in starts]
    if (best := max(filter(is_noise, fits), key=lambda point: point.score, default=None)) is None:
        return None
    # White noise has no say in that verdict: with it, a bump of noise could stand in for the scene's own.
    mixed = whittle_fit(bins, prior, None, colour=2, start=replace(best, white=0.01))
    return mixed if mixed.score > best.score and is_noise(mixed) else best
