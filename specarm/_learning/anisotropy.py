"""Fitting a length and a further order for each axis, and a scale for each quantity along an axis that lists them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, double, host
from specarm._learning.binned_spectrum import BinnedSpectrum, Hyperparameters
from specarm._learning.evidence import Fit
from specarm._learning.model_error import decisive, is_square
from specarm._learning.whittle_fit import Likelihood, parameters, point_at, whittle_fit
from specarm._least_squares import Spectrum
from specarm._operators import Operator, Transform, squared
from specarm._solvers import ConjugateGradientFamily, Steps
from specarm.filters import tikhonov
from specarm.priors import Prior


def learns_aspect(family: ConjugateGradientFamily) -> bool:
    """Say whether probes fit a length for each axis. Under a blur they do not: a dead row would pass for a layer."""
    prior, A = family.prior, family.operator
    if not prior.learned or prior._shape()[1] is not None or sum(n > 1 for n in A.dims) < 2 or A._boundary:
        return False
    weak, strong = np.quantile(host(family.coordinates.symbol), [0.02, 0.98])
    return not (is_square(A) and weak < policy.PASSED[0] ** 2 * strong)


class _Directed(Likelihood):
    """After the six usual parameters: each axis's log weight and further order, and each quantity's log variance."""

    def __init__(self, bins: BinnedSpectrum, prior: Prior, noise: float | None, start: Hyperparameters) -> None:
        super().__init__(bins, prior, noise, 0)
        self.axes, d = bins.axes[:, self.paid], len(bins.axes)
        self.aspect = np.array(start.aspect or [1.0] * d)
        variances = np.zeros(0) if start.scales is None else 2 * np.log(start.scales.ravel())
        members = [bins.quantity[self.paid] == k for k in range(len(variances))]
        self.factors = np.array([*-np.log(self.axes + policy.AXIS_SHIFT), *members])
        weights, smoothed = np.log(self.aspect.clip(1e-300)), self.aspect > 0
        self.theta = np.r_[parameters(start), weights, start.axis_orders or np.zeros(d), variances]
        # The greatest weight and the greatest variance are held, since the length and the scale can do their work.
        others = [np.arange(len(part)) != np.argmax([*part, -np.inf]) for part in (weights, variances)]
        self.free, self.given = (
            np.r_[self.free, others[0] & smoothed, smoothed & bool(start.axis_orders), others[1]],
            np.r_[self.given, self.theta[6:]],
        )
        self.low = np.r_[
            self.low, np.full(d, -20), np.full(d, -policy.AXIS_ORDER * bins.is_exact), np.full(len(variances), -60)
        ]
        self.high = np.r_[self.high, np.full(d, 12), np.full(d, policy.AXIS_ORDER), np.full(len(variances), 60)]
        self.high[1] = policy.BAND_ORDER if start.axis_orders and bins.is_exact else self.high[1]
        self.lift = np.r_[self.lift, np.zeros(2 * d), np.full(len(variances), policy.SCALE_LIFT)]

    def modes(self, theta: Array) -> tuple[Array, Array]:
        d = len(self.axes)
        return np.exp(theta[6 : 6 + d]) @ self.axes, theta[0] + theta[6 + d :] @ self.factors

    def further_slopes(self, theta: Array, taken: Array, along: Array) -> list[Array]:
        return [*along * self.axes * np.exp(theta[6 : 6 + len(self.axes), None]), *taken * self.factors]


def anisotropic_fit(bins: BinnedSpectrum, prior: Prior, noise: float | None, start: Hyperparameters) -> Hyperparameters:
    """Return the likeliest point near `start`, for bins that tell directions apart. What is 0 or absent stays so."""
    likelihood, d = _Directed(bins, prior, noise, start), len(bins.axes)
    score, theta = likelihood.climb(likelihood.admit(likelihood.theta), 60)
    weights, orders, variances = np.exp(theta[6 : 6 + d]), theta[6 + d : 6 + 2 * d], np.exp(theta[6 + 2 * d :])
    theta[0] += math.log(max(variances, default=1)) - theta[1] * math.log(weights.max())
    theta[2] -= math.log(weights.max())
    scales = None if start.scales is None else np.sqrt(variances / variances.max()).reshape(start.scales.shape)
    aspect = tuple((weights * (likelihood.aspect > 0) / weights.max()).tolist())
    return replace(
        point_at(score, theta, None),
        aspect=aspect,
        scales=scales,
        margin=start.margin,
        axis_orders=start.axis_orders and tuple(orders.tolist()),
    )


def richer(
    point: Hyperparameters, bins: BinnedSpectrum, prior: Prior, noise: float | None, A: Operator
) -> Hyperparameters:
    """Return the first richer shape that is far likelier than the fitted `point`, or else `point`.

    The first has a length for each axis, and the second a further order for each too.
    """
    d, enough = len(A.dims), point.score + max(decisive(bins), policy.WORTH_SEARCHING * bins.count.sum())
    if not point.aspect:
        starts = [replace(point, order=2.0, length=3.0, aspect=tuple(unit + 0.01)) for unit in np.eye(d)]
        starts.append(replace(point, aspect=(1.0,) * d))
        best = max((anisotropic_fit(bins, prior, noise, start) for start in starts), key=lambda fit: fit.score)
        if best.score > enough:
            return best
    if not point.axis_orders:
        best = anisotropic_fit(bins, prior, noise, replace(point, axis_orders=(0.0,) * d))
        if best.score > enough:
            return best
    return point


def sampled_modes(
    basis: Any, strength: Array, coefficients: Array, parts: int, share: float = 1
) -> BinnedSpectrum | None:
    """Return a few thousand modes, each as a bin that tells directions apart; None if the grid has only one direction.

    They lie closer at low frequencies. The lowest along each axis are left out, since lines, seams and edges put their
    power there. The frame covers this `share` of the grid.
    """
    long = sum(n > 1 for n in basis.dims)
    if long < 2 or basis.size < policy.ASPECT_MODES or not isinstance(basis, Transform):
        return None
    picks, lines = [], [host(line) for line in basis.axis_laplacians or ()]
    for line, n in zip(lines, basis.dims, strict=True):
        order = np.argsort(line, kind="stable")[min(n // 4, 3) :]
        ranks = np.linspace(0, 1, round(policy.ASPECT_MODES ** (1 / long))) ** 1.5 * (len(order) - 1)
        picks.append(order[np.unique(ranks.round().astype(int))])
    index = np.meshgrid(*picks, indexing="ij")
    axes = np.array([line[each.ravel()] for line, each in zip(lines, index, strict=True)])
    flat = basis.xp.asarray(np.ravel_multi_index(index, basis.spectrum).ravel())
    gain, power = host(strength[flat]), squared(double(host(coefficients[flat]))) / share
    return BinnedSpectrum(gain, axes.sum(axis=0), np.ones(len(gain)), power, parts, max(basis.dims), axes)


def elongated(modes: BinnedSpectrum | None, prior: Prior, point: Hyperparameters) -> Hyperparameters | None:
    """Return the fit with a length for each axis to `sampled_modes`, if that is far likelier than the round `point`."""
    if modes is None or point.aspect or prior._aspect or not prior.learned or prior._shape()[1] is not None:
        return None
    plain = whittle_fit(modes, prior, point.noise, start=point)
    best = anisotropic_fit(modes, prior, point.noise, replace(plain, aspect=tuple(modes.axes.any(axis=1) * 1.0)))
    resolved = modes.parts * float((modes.signal(plain) > 1).sum())
    aspect = tuple(float(f"{weight or 1:.2g}") for weight in best.aspect)
    is_likelier = best.score > plain.score + policy.DECISIVE + policy.ASPECT_PAYS * resolved
    return replace(best, aspect=aspect) if is_likelier and min(aspect) < policy.ROUND else None


def is_borne_out(fit: Fit, plain: Fit, y: Array) -> bool:
    """Say whether a richer shape's `fit` is to replace the `plain` one. Give the frame `y` if probes found it."""
    if y is None:
        return not _amplifies(fit, plain)
    return fit.posterior.solver.is_direct or _predicts_better(fit, plain, y)  # type: ignore[attr-defined]


def _amplifies(fit: Fit, other: Fit) -> bool:
    """Say whether the estimate of `fit` is far stronger than the `other` one, as if a dead line were a thin layer."""

    def power(spectrum: Spectrum, eps: float, noise: float) -> float:
        seen = spectrum.gain > 0
        return float(tikhonov(spectrum.gain[seen] / eps) ** 2 @ (spectrum.power[seen] / spectrum.strength[seen]))

    return power(*fit.summary) > policy.AMPLIFIED * power(*other.summary)


def _predicts_better(fit: Fit, other: Fit, y: Array) -> bool:
    """Say whether the prior of `fit` predicts held-out entries of the frame `y` (m,) better than the `other` one."""
    solver = fit.posterior.solver
    whitening, A = solver.whitening, solver.operator
    kept = A.codomain.part(np.random.default_rng(0).random(A.codomain.size) > policy.HELD_OUT) * 1.0
    family, errors = ConjugateGradientFamily(whitening.weighted(kept), solver.prior, solver.settings), []
    for part in (fit.posterior, other.posterior):
        blind = family.build(part.solver.prior)
        rhs = blind.coordinates.adjoint(family.whitening.apply(y))
        c = blind.solve(rhs, part.eps, policy.DATA_RTOL, until=Steps(2 * policy.ROUGH_STEPS))
        missed = y - A._matvec(blind.coordinates.to_unknown(c))
        missed = (missed - family.whitening.fitted_baseline(missed)) * (1 - kept)
        errors.append(whitening.space.norm(whitening.apply(missed)))
    return errors[0] < errors[1]


def continued(point: Hyperparameters, family: ConjugateGradientFamily) -> Hyperparameters:
    """Return `point`, or one with a margin if it is so smooth that reflecting edges would bend what it fills in."""
    order, length, margin = policy.CONTINUED
    dims, gram = family.operator.dims, family.gram
    suits = family.is_wide and family.prior.learned and not family.prior._margin and min(dims) > 2 * margin
    suits = suits and gram.may_form and gram.fits(math.prod(n + 2 * margin for n in dims))  # it takes many more steps
    return replace(point, margin=margin) if suits and point.order >= order and point.length >= length else point


def listed(point: Hyperparameters, A: Operator) -> Hyperparameters:
    """Return `point`, or if a short axis has next to no smoothing, one that gives each entry along it its own scale."""
    for axis, weight in enumerate(point.aspect if point.scales is None and not A._wraps else ()):
        if 1 < A.dims[axis] <= policy.MOST_QUANTITIES and weight < min(point.length**-2, 1):
            scales = np.ones([n if other == axis else 1 for other, n in enumerate(A.dims)][axis:])
            aspect, orders = ((*part[:axis], 0.0, *part[axis + 1 :]) for part in (point.aspect, point.axis_orders))
            return replace(point, aspect=aspect, scales=scales, axis_orders=point.axis_orders and orders)
    return point


def between(a: Hyperparameters, b: Hyperparameters, part: float) -> Hyperparameters:
    """Return the point this `part` of the way from `a` to `b`, with the noise of `b`."""
    eps, order = a.eps * (b.eps / a.eps) ** part, a.order + part * (b.order - a.order)
    length = a.length if a.length == b.length else a.length * (b.length / a.length) ** part
    scales = None if a.scales is None else a.scales * (b.scales / a.scales) ** part
    aspect = np.power(a.aspect or 1.0, 1 - part) * np.power(b.aspect, part)
    top = float(aspect.max(initial=0)) or 1.0
    orders = tuple((np.multiply(a.axis_orders or 0.0, 1 - part) + np.multiply(b.axis_orders, part)).tolist())
    point = Hyperparameters(eps * top**order, order, length * top**0.5, b.noise, scales=scales, axis_orders=orders)
    return replace(point, aspect=tuple((aspect / top).tolist()), margin=b.margin)
