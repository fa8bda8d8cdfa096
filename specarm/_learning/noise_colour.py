"""Whether one frame's spectrum shows correlated or louder noise, rather than detail of the scene."""

from dataclasses import replace

import numpy as np

from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters, Sieve
from specarm._learning.whittle_fit import best_possible, fit
from specarm._least_squares.noise_spectrum import Diffused
from specarm._solvers.modal import squared
from specarm._types import Array
from specarm.priors import Prior

_DEPTH = 1e-4
"""A broad colour is followed down to this share of its peak. Further down, `Diffused` is too rough a model of it."""

_GENTLER = 0.8
"""A broad colour falls at most this fast beside the operator's gain. Blurred white texture gives 0.85 to 1.1."""

_PEAKED = 1.5
"""The most `_peakedness` of a broad colour. Separate objects exceed it over the frame, and gratings over the modes."""

_RUGGED = 1.2
"""Mild, round blurs stay below this `BinnedSpectrum.ruggedness`; discs, boxes and streaks lie above."""

LOUDER = 1.3
"""The stated noise is overruled only by one of at least this many times its variance."""


def fit_with_colour(
    cells: BinnedSpectrum,
    prior: Prior,
    noise: float | None,
    white: bool,
    sieve: Sieve | None,
    start: Hyperparameters | None = None,
) -> Hyperparameters:
    """Fit as `fit` does; where the noise is unknown and so far `white`, let it be correlated if the data insist.

    Noise shows only where the operator damps the signal. A spectrum that falls nearly as fast as the operator's could
    just as well be fine detail of the scene, and is left to the prior unless it also fills the operator's dips. Broad
    colours need the frame's `sieve`. Give none for a line, where doublets and derivative peaks have such a spectrum.
    """
    plain = fit(cells, prior, noise, start=start if start is None or not start.beta else None)
    if noise is not None or not white or not prior.learned:
        return plain
    return (_broad(cells, prior, sieve) if sieve else None) or _narrow(cells, prior, plain, start)


def _broad(cells: BinnedSpectrum, prior: Prior, sieve: Sieve) -> Hyperparameters | None:
    """Return the shape with noise that is smoothed by a good part of the blur's width, if the spectrum shows that.

    As a scene, such noise would have ever more power at finer scales, and would be amplified hugely.
    """
    if cells.gain[cells.laplacian.argmin()] < 0.1 * cells.gain.max():
        return None  # under a band-pass operator, a smooth background looks the same
    passed = cells.count * (cells.gain > _DEPTH * cells.gain.max())
    own = -float(passed @ cells.log_gain) / max(float(passed @ Diffused.rate(cells.laplacian)), 1e-300)
    # Dips can show noise that is as smooth as the blur, or smoother.
    starts = (0.5 * own, 4.0) if cells.ruggedness > _RUGGED and own < 4 else (0.5 * own,)
    return next(filter(None, (_broad_near(beta, cells, prior, sieve) for beta in starts if beta >= 0.5)), None)


def _broad_near(beta: float, cells: BinnedSpectrum, prior: Prior, sieve: Sieve) -> Hyperparameters | None:
    """Fit a broad colour from this first guess of its `beta`; return it unless it could well be the scene's."""
    rate = Diffused.rate(cells.laplacian)
    flank = (beta * rate > 1) & (beta * rate < 5)
    if not cells.power[flank].any():
        return None
    peak = float(cells.power[flank] @ np.exp(beta * rate[flank]) / cells.count[flank].sum())
    dull = cells.noisier(_DEPTH * peak)
    white = fit(dull, prior, None)
    floor = min(max(white.noise / peak, _DEPTH), 0.1)
    start = Hyperparameters(white.eps * peak / white.noise, max(white.order, 1.5), white.length, peak, beta, floor)
    shape = fit(dull, prior, None, colour=2, start=start)
    # A grating's peaks also gain from a bump of noise, but most of their misfit remains.
    if shape.score - white.score < max(decisive(cells), (best_possible(dull, prior) - white.score) / 2):
        return None
    tint = shape.tint(cells.laplacian)
    total = tint + cells.signal(shape)
    share = (tint - shape.floor) / total
    shown = cells.count * share
    fall = cells.log_gain[cells.laplacian.argmin()] - cells.log_gain
    gentle = shape.beta * (shown @ rate) < _GENTLER * (shown @ fall)
    band = (share > 0.5) / np.sqrt(total)
    is_noise = band.any() and (gentle or _ignores_dips(dull, shown)) and max(map(_peakedness, sieve(band))) < _PEAKED
    return replace(shape, added=_DEPTH * peak) if is_noise else None


def _ignores_dips(cells: BinnedSpectrum, weights: Array) -> bool:
    """Say whether, among cells with these `weights`, the operator has dips that the power does not follow."""
    gain = cells.off_trend(cells.log_gain, weights)
    power = cells.off_trend(np.log((cells.power / cells.count.clip(1e-300)).clip(1e-300)), weights)
    return bool(gain @ gain > 1 and gain @ power < 0.25 * (gain @ gain))


def _peakedness(values: Array) -> float:
    """Return the kurtosis of `values` over that of Gaussian noise."""
    power = squared(values / np.abs(values).max())
    return float((power**2).mean() / power.mean() ** 2) / (2 if values.dtype.kind == "c" else 3)


def _narrow(
    cells: BinnedSpectrum, prior: Prior, plain: Hyperparameters, start: Hyperparameters | None
) -> Hyperparameters:
    """Return the shape with noise that is smoothed by up to about a pixel, if the spectrum shows that; else `plain`."""
    steepest = 0.6 * cells.damping / float(np.average(cells.laplacian, weights=cells.count))
    starts = [plain, replace(plain, order=2.0, beta=steepest / 2, noise=plain.noise * 3)]
    tinted = [fit(cells, prior, None, colour=1, start=s) for s in starts]
    margin = 0.5 if start and start.beta >= steepest else 1.0  # so that rounds of filling gaps do not flip to and fro

    def is_noise(shape: Hyperparameters) -> bool:
        gentle = shape.beta < steepest
        return shape.score - plain.score > decisive(cells) and (gentle or _fills_dips(cells, shape, plain, margin))

    best = max(filter(is_noise, tinted), key=lambda shape: shape.score, default=plain)
    if best is plain:
        return plain
    # The floor has no say in that verdict: with it, a bump of noise could stand in for the scene's own.
    floored = fit(cells, prior, None, colour=2, start=replace(best, floor=0.01))
    return floored if floored.score > best.score and is_noise(floored) else best


def _fills_dips(cells: BinnedSpectrum, tinted: Hyperparameters, plain: Hyperparameters, margin: float) -> bool:
    """Say whether the `tinted` noise gains `margin` times the evidence that a quirk of the scene's spectrum could."""
    quirks = margin * max(0.05, 0.03 * tinted.beta**2)  # for each mode; photographs under white noise gain less
    return tinted.score - plain.score > quirks * cells.parts * cells.count.sum() and cells.ruggedness > _RUGGED


def overruling(
    cells: BinnedSpectrum, prior: Prior, noise: float, white: bool, start: Hyperparameters | None, evenness: float = 1.0
) -> Hyperparameters | None:
    """Return the shape with louder or correlated noise, if that explains the cells decisively better than `noise`.

    If only the share `evenness` of the frame carries the noise, the evidence is worth that share.
    """
    stated = fit(cells, prior, noise, start=start)
    free = fit_with_colour(cells, prior, None, white, sieve=None, start=stated)
    sure = (
        cells.damping > 3 and evenness * (free.score - stated.score) > decisive(cells) and free.noise > LOUDER * noise
    )
    return free if sure else None


def decisive(cells: BinnedSpectrum) -> float:
    """Return the gain in log evidence that overrules the stated noise. Real scenes never quite follow the prior."""
    return 6 + 0.001 * cells.parts * float(cells.count.sum())
