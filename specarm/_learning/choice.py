"""From a least-squares problem to a posterior: at a given alpha, by a named rule, or by the evidence."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._learning.alpha_rules import apply_rule
from specarm._learning.averaging import mixture, pooled
from specarm._learning.evidence import Fit, WeightedPosterior
from specarm._learning.model_error import Judgement, PicardPlot
from specarm._learning.search import Search
from specarm._least_squares import ASK_FOR_NOISE, LeastSquares, Spectrum, refine
from specarm._solvers import Solver, WarmStart
from specarm.filters import Filter


@dataclass(frozen=True)
class Choice:
    """The posterior of a read-out, and how it was reached.

    Attributes
    ----------
    best : WeightedPosterior
        Gives the mean.
    level : float
        The whitened noise's standard deviation at ``dt = 1``, as given, measured or fitted.
    misfit : float
        The part of ``best.noise`` that stands for model error, and does not fall with time.
    fit : Fit or None
        The evidence, if error bars are to be averaged over what it leaves open.
    rough_spectrum : Spectrum or None
        The one that the rule saw, which on the matrix-free engine may hold only near the chosen eps.
    is_doubted : bool
        Whether the frame contradicted the model.
    sharpening : float
        The power to which a forecast raises the variance's fall, since more data will also sharpen the prior.
    """

    search: Search
    best: WeightedPosterior
    level: float
    rule: str = "given"
    misfit: float = 0.0
    fit: Fit | None = None
    rough_spectrum: Spectrum | None = None
    disagreement: float | None = None
    warnings: tuple[str, ...] = ()
    is_doubted: bool = False
    sharpening: float = 1.0

    @cached_property
    def posteriors(self) -> list[WeightedPosterior]:
        """The posteriors over which error bars are averaged."""
        if self.fit is None:
            return [self.best]
        factor = self.best.noise / self.fit.posterior.noise
        parts = mixture(self.fit, None if self.search.family.exact else policy.MOST_POSTERIORS)
        return [replace(part, eps=factor * part.eps, noise=factor * part.noise) for part in parts]

    @property
    def is_pooled(self) -> bool:
        """Whether they are too costly for each to have its own variances and an accurate mean."""
        family = self.search.family
        return not family.exact and family.operator.domain.size > policy.SEPARATE_UP_TO and len(self.posteriors) > 1

    @property
    def for_variances(self) -> list[WeightedPosterior]:
        """Those posteriors, or one that stands for all."""
        return [pooled(self.posteriors)] if self.is_pooled else self.posteriors

    @cached_property
    def spectrum(self) -> Spectrum:
        """The spectrum under the chosen prior."""
        exact = self.rough_spectrum if self.search.family.exact or self.rule != "evidence" else None
        return exact or self.best.solver.spectrum(self.best.data, self.best.eps)


def _disagreement(spectrum: Spectrum, best: WeightedPosterior, method: Filter) -> tuple[float, list[str]]:
    """Return the ratio of the numbers of modes that the choice and a second rule resolve, and a warning if it is large.

    Each second rule has failures of its own, so the one that agrees better counts.
    """
    own, ratio = 1 + float(spectrum.dimension(np.array(best.eps))), math.inf
    for rule in ("discrepancy", "robust-gcv"):
        other = 1 + float(spectrum.dimension(np.array(apply_rule(rule, spectrum, best.noise, method).best)))
        few, many = sorted((own, other))
        ratio = min(ratio, many / few)
        if many < policy.DISAGREEMENT * (few + 5):
            return ratio, []
    return ratio, [
        f"The rules disagree: the chosen alpha resolves {own - 1:.0f} modes, and robust GCV {other - 1:.0f}. Compare "
        "the estimates of both, and check the model."
    ]


def _findings(result: Judgement, noise: float | None, coloured: bool) -> list[str]:
    """Return a warning for each way in which the frame contradicted the model."""
    found = []
    if noise and (coloured or result.louder):
        found.append(
            f"The model does not fit to the noise level: the misfit is {'correlated between entries, and ' * coloured}"
            f"{math.sqrt((result.louder or result.noise) / noise):.3g} times the noise. It was treated as noise, so "
            "alpha is safer and the error bars are wider. Check the operator, its boundary and the noise."
        )
    if result.breach:
        found.append(
            f"The model does not fit: {result.breach}. It was treated as noise. Look in the residual for dead lines, "
            "fringes, clipping or filtering. If it is real detail, which the bars leave out, give a numeric alpha."
        )
    return found


def by_rule(
    search: Search, problem: LeastSquares, rule: str, method: Filter, warm: WarmStart, caution: float = 1
) -> Choice:
    """Let the evidence choose the prior's shape, and `rule` its scale. `caution` raises the solver's least noise."""
    family, known = search.family, problem.noise
    noise = known.level and problem.variance(known.level) * known.checks.inflation + known.rounding
    size = max(problem.whitening.operator.codomain.norm(problem.centred), math.sqrt(noise or 0))
    if not (1e-110 < size < 1e110 and noise != 0):
        raise ValueError(
            "the data or their noise lie beyond 1e-110 to 1e110, too far to be squared; change their units"
        )
    share = caution * family.least_noise * (policy.LEAST_IF_GIVEN if known.is_given else 1)
    result = search.run(problem.centred, noise, share, known.evenness, warm)
    fit, best = result.fit, result.fit.posterior
    if fit.noise is None and noise is None and fit.best.is_flat:
        raise ValueError(f"there is one frame, and under this prior signal and noise look alike, {ASK_FOR_NOISE}")
    coloured = best.solver.whitening.correlation is not problem.whitening.correlation
    warnings, misfit, spectrum = _findings(result, noise, coloured), known.rounding, fit.best.spectrum
    if is_doubted := bool(warnings):
        factor = PicardPlot(fit).relaxation(result.noise)
        best = replace(best, eps=factor * best.eps, noise=factor * best.noise)
        misfit += max(best.noise - (noise if noise and coloured else result.noise), 0.0)
    level = known.level or problem.level_of(result.noise if misfit else best.noise)
    is_open = noise is None and family.is_wide  # undersampled: the bars allow for more
    if result.floor > best.noise / 4 and not is_open:
        warnings.append(
            "The data hold so little noise that the matrix-free engine assumed some more, to converge. For a sharper "
            "result give noise_std, or use engine='spectral' if the problem is small."
        )
    if rule != "evidence":
        spectrum = spectrum if family.exact else best.solver.spectrum(best.data, best.eps).noisier(fit.added)
        curve = apply_rule(rule, spectrum, fit.posterior.noise, method)
        best = replace(best, eps=curve.best)
        warnings += [f"The rule {rule!r} is unsure of alpha: {curve.flag}."] * bool(curve.flag)
    elif fit.best.is_level and spectrum.dimension(np.array(best.eps)) < spectrum.size / 2:
        warnings.append(
            "The data show no signal above the noise yet, so the estimate is little more than the prior's mean."
        )
    elif fit.best.is_level:
        warnings.append("One frame hardly tells the noise from the signal here. Give noise_std, or a second frame.")
    disagreement, doubt = _disagreement(spectrum, fit.posterior if rule == "evidence" else best, method)
    if not coloured and (known.is_given or problem.whitening.correlation is None):
        warnings += doubt  # a fitted colour overstates the finest modes' noise, which misleads the other rules
    averaged = fit if rule == "evidence" else None
    return Choice(search, best, level, rule, misfit, averaged, spectrum, disagreement, tuple(warnings), is_doubted)


def at_alpha(search: Search, problem: LeastSquares, alpha: float, warm: WarmStart) -> Choice:
    """Take `alpha` as given. With one frame and no noise given, the evidence fits the noise beside it."""
    solver, known = search.family.solver, problem.noise
    level = known.level or _level_beside(solver, problem, alpha, warm)
    eps = alpha * solver.prior._eps_per_alpha(level, problem.exposure)
    if not 1e-300 < eps < 1e300:
        raise ValueError(f"alpha = {alpha:g} and a noise of {level:g} leave double precision; change the data's units")
    rounding = 0.0 if known.is_given else known.rounding
    noise = problem.variance(level) * (1 if known.is_given else known.checks.inflation) + rounding
    best = WeightedPosterior(solver, solver.project(problem.centred, warm), eps, noise)
    return Choice(search, best, level, "given", rounding)


def _level_beside(solver: Solver, problem: LeastSquares, alpha: float, warm: WarmStart) -> float:
    whitening, data = problem.whitening, solver.project(problem.centred, warm)
    loudest = problem.level_of(whitening.space.norm(whitening.apply(problem.centred)) ** 2 / whitening.dof)
    levels, level = loudest * np.exp(np.arange(-18, 0.5, 0.125)), loudest

    def eps_at(levels: Array) -> Array:
        return np.clip(alpha * solver.prior._eps_per_alpha(levels, problem.exposure), 1e-300, None)

    def score(levels: Array) -> Array:
        return spectrum.evidence(eps_at(levels), problem.variance(levels))[0]

    for _ in range(10):  # an iterative solver's spectrum reaches only some decades below where it was taken
        spectrum = solver.spectrum(data, float(eps_at(level)))
        reached = levels[eps_at(levels) >= spectrum.least_eps]
        scores = score(reached)
        if len(reached) == len(levels) or scores.argmax() > 0:
            break
        level = float(reached[0])
    if scores[0] > scores.max() - policy.LEVEL:  # the data allow no noise at all: take the most that they allow as well
        return float(reached[np.flatnonzero(scores > scores.max() - policy.LEVEL)[-1]])
    return refine(score, reached, int(scores.argmax()))
