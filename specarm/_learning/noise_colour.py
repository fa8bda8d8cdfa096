"""Whether a blurred frame's periodogram shows smoothed noise, rather than detail of the scene.

Noise shows only where the operator damps the signal. A spectrum that falls nearly as fast as the operator's could just
as well be fine detail, and is left to the prior unless it also fills the operator's dips.
"""

from dataclasses import replace

import numpy as np

from specarm import _policy as policy
from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._learning.measurement import Source
from specarm._learning.tapering import Tapered
from specarm._learning.whittle_fit import best_possible, whittle_fit
from specarm._least_squares.noise_spectrum import Diffused
from specarm._operators.arrays import squared
from specarm._types import Array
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
    point = _broad(bins, prior) if is_image and noise is None else None
    point = point if point and _is_gaussian(source.tapered, y, point) else _narrow(bins, prior)
    if point is None:
        return None
    if noise:
        gained, damping = point.score - whittle_fit(bins, prior, noise).score, _damping(bins) @ bins.count
        sure = evenness * gained > _decisive(bins) and damping > policy.DAMPED * bins.count.sum()
        if not (sure and point.noise > policy.LOUDER * noise):
            return None
    colour = Diffused(point.beta, point.white)
    return colour, point.noise * float(np.average(colour.at(bins.laplacian), weights=bins.count))


def _decisive(bins: BinnedSpectrum) -> float:
    return policy.decisive(bins.parts * float(bins.count.sum()))


def _damping(bins: BinnedSpectrum) -> Array:
    """Return the logarithm of how much more weakly than the strongest bin the operator passes each one."""
    return -np.log((bins.strength / bins.strength.max()).clip(1e-8))


def _has_dips(bins: BinnedSpectrum) -> bool:
    """Say whether the operator's damping lies far from any smooth function of frequency."""
    root = np.sqrt(bins.count / bins.count.sum())
    smooth, damping = np.vander(bins.laplacian, 4) * root[:, None], _damping(bins) * root
    return bool(np.linalg.norm(damping - smooth @ np.linalg.lstsq(smooth, damping, rcond=None)[0]) > policy.DIPS)


def _fills_dips(bins: BinnedSpectrum, point: Hyperparameters, plain: Hyperparameters, beta: float = 0.0) -> bool:
    """Say whether the noise of `point` gains more evidence in the operator's dips than a quirk of the scene could."""
    quirks = max(policy.QUIRKS, policy.QUIRKS2 * beta**2) * bins.parts * bins.count.sum()
    return point.score - plain.score > quirks and _has_dips(bins)


def _broad(bins: BinnedSpectrum, prior: Prior) -> Hyperparameters | None:
    """Return the fit with noise that is smoothed by a good part of the blur's width, if the spectrum shows that."""
    rate, damping = Diffused.rate(bins.laplacian), _damping(bins)
    if damping[bins.laplacian.argmin()] > policy.BAND_PASS:
        return None
    passed = bins.count * (damping < -np.log(policy.COLOUR_DEPTH))
    own = float(passed @ damping) / max(float(passed @ rate), 1e-300)  # the beta of the blur itself
    for beta in (0.5 * own, policy.BROAD_START) if _has_dips(bins) and own < policy.BROAD_START else (0.5 * own,):
        flank = (beta * rate > 1) & (beta * rate < 5)
        if beta < policy.NARROW or not bins.power[flank].any():
            continue
        peak = float(bins.power[flank] @ np.exp(beta * rate[flank]) / bins.count[flank].sum())
        dull = bins.noisier(policy.COLOUR_DEPTH * peak)
        plain = whittle_fit(dull, prior, None)
        share, eps = min(max(plain.noise / peak, policy.COLOUR_DEPTH), 0.1), plain.eps * peak / plain.noise
        start = Hyperparameters(eps, max(plain.order, 1.5), plain.length, peak, beta, share)
        point = whittle_fit(dull, prior, None, colour=2, start=start)
        if point.score - plain.score < max(
            _decisive(bins), policy.EXPLAINED * (best_possible(dull, prior) - plain.score)
        ):
            continue
        colour = Diffused(point.beta, point.white).at(bins.laplacian)
        shown = bins.count * (colour - point.white) / (colour + bins.signal(point))
        if point.beta * (shown @ rate) < policy.GENTLER * (shown @ damping) or _fills_dips(bins, point, plain):
            return point
    return None


def _is_gaussian(tapered: Tapered, y: Array, point: Hyperparameters) -> bool:
    """Say whether the modes that `point` gives to coloured noise are spread like noise, over the modes and the frame."""
    laplacian = tapered.basis.laplacian
    colour = Diffused(point.beta, point.white).at(laplacian)
    total = colour + point.signal(tapered.strength, laplacian)
    band = colour - point.white > total / 2
    if not band.any():
        return False
    modes = band * tapered.coefficients(y) / np.sqrt(total * point.noise)
    for values in (modes[band], tapered.basis.inverse(modes)[tapered.window > 0.99 * tapered.window.max()]):
        power, normal = squared(values), 2 if values.dtype.kind == "c" else 3
        if (power**2).mean() > policy.KURTOSIS * normal * power.mean() ** 2:
            return False
    return True


def _narrow(bins: BinnedSpectrum, prior: Prior) -> Hyperparameters | None:
    """Return the fit with noise that is smoothed by up to about a pixel, if the spectrum shows that."""
    plain = whittle_fit(bins, prior, None)
    steepest = policy.GENTLER_IF_NARROW * float(_damping(bins) @ bins.count) / float(bins.laplacian @ bins.count)

    def is_noise(point: Hyperparameters) -> bool:
        gentle = point.beta < steepest
        return point.score - plain.score > _decisive(bins) and (gentle or _fills_dips(bins, point, plain, point.beta))

    starts = plain, replace(plain, order=2.0, beta=steepest / 2, noise=plain.noise * 3)
    fits = [whittle_fit(bins, prior, None, colour=1, start=start) for start in starts]
    if (best := max(filter(is_noise, fits), key=lambda point: point.score, default=None)) is None:
        return None
    # White noise has no say in that verdict: with it, a bump of noise could stand in for the scene's own.
    mixed = whittle_fit(bins, prior, None, colour=2, start=replace(best, white=0.01))
    return mixed if mixed.score > best.score and is_noise(mixed) else best
