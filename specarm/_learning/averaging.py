"""What error bars must allow for beyond one fitted shape: other orders, louder noise, and a spectrum that strays."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import digamma

from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._learning.lattice import ORDERS, WORTH_A_LOOK, plausibility
from specarm._learning.whittle_fit import fit
from specarm._solvers.contract import Candidate
from specarm.priors import Prior, Smoothness


def _prior_variance(cells: BinnedSpectrum, shape: Hyperparameters, probes: float) -> float:
    """Return the factor on the prior's variance that error bars need, since real spectra do not follow `shape` exactly.

    Where the data show the unknown, its log spectrum strays from the prior's by some rms amount beyond chance. It will
    stray as far where they do not, so the prior is loosened by that much. Counts from few `probes` add to the chance.
    """
    tint = shape.tint(cells.laplacian)
    signal = cells.signal(shape)
    used = (cells.count > 0.5) & (cells.power > 0) & (cells.laplacian > 0)  # the mean level may have been taken out
    half = 0.5 * cells.parts * cells.count[used]
    ratio = (cells.power / (shape.noise * (signal + tint)))[used] / cells.count[used]
    weight = (signal / (signal + tint))[used] ** 2  # how a stray of the unknown's shows in the data's
    chance = half * (np.log(half) - digamma(half)) * (1 + 1 / probes)
    excess = weight @ (half * (ratio - 1 - np.log(ratio)) - chance) - 2 * math.sqrt(2 * np.sum((weight * chance) ** 2))
    return math.exp(math.sqrt(2 * excess / (weight**2 @ half))) if excess > 0 else 1.0


def _open_orders(
    cells: BinnedSpectrum, prior: Smoothness, noise: float | None, shape: Hyperparameters
) -> list[Hyperparameters]:
    """Return `shape`, and the best shape at each other order of the lattice that the evidence does not rule out."""
    tint, found = shape.tint(cells.laplacian), [shape]
    whitened = replace(cells, gain=cells.gain / tint, power=cells.power / tint)
    offset = 0.5 * cells.parts * float(np.log(tint) @ cells.count)
    nearest = int(np.abs(np.subtract(ORDERS, shape.order)).argmin())
    for side in (ORDERS[:nearest][::-1], ORDERS[nearest + 1 :]) if prior.order is None else ():
        for order in side:
            other = fit(whitened, Smoothness(order, prior.length), noise)
            if other.score - offset < shape.score - WORTH_A_LOOK:
                break
            found.append(replace(other, beta=shape.beta, floor=shape.floor, score=other.score - offset))
    return found


def _loudest(cells: BinnedSpectrum, shape: Hyperparameters) -> list[Hyperparameters]:
    """Return the shape with as much noise as the frame can hold, if that is far more than `shape` has."""
    weakest = np.argsort(cells.signal(shape))
    weakest = weakest[: int(np.searchsorted(np.cumsum(cells.count[weakest]), 50 + 0.01 * cells.count.sum())) + 1]
    bound = float(cells.power[weakest].sum() / cells.count[weakest].sum())
    return [replace(shape, noise=bound, eps=shape.eps * bound / shape.noise)] if bound > 4 * shape.noise else []


def alternatives(
    make: Callable[[Hyperparameters], Candidate],
    cells: BinnedSpectrum,
    prior: Prior,
    noise: float | None,
    shape: Hyperparameters,
    probes: float,
) -> list[tuple[Candidate, float]]:
    """Return the candidates over which error bars are averaged, each with its log evidence.

    Parameters
    ----------
    make : callable
        The engine's candidate for a shape.
    cells, prior, noise, shape
        The arguments and the result of the fit.
    probes : float
        The number of random probes behind the cells' counts; inf if they are exact.
    """
    assert isinstance(prior, Smoothness)
    loose, shapes = _prior_variance(cells, shape, probes), _open_orders(cells, prior, noise, shape)
    hidden = noise is None and cells.hide_noise(shape)  # then its fit rests on the exact form of the prior

    def candidate(each: Hyperparameters) -> Candidate:
        made = replace(make(each), log_prior=plausibility(each.order, each.length), inflation=loose)
        return replace(made, eps=each.eps, noise=each.noise) if hidden else made

    return [(candidate(each), each.score) for each in shapes + (_loudest(cells, shape) if hidden else [])]
