"""From a reading to a posterior: a given alpha, a named rule, or the evidence with its guards against a wrong model."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from specarm._engines.cells import decisive, fit, fit_with_colour
from specarm._engines.contract import Engine, Memory
from specarm._evidence import Component, Verdict
from specarm._rules import apply_rule
from specarm._schemes import Share, tikhonov
from specarm._spectrum import Spectrum, refine
from specarm._stream.reading import ASK_FOR_NOISE, Reading
from specarm._types import Array

_DECISIVE, _LOUDER = 10.0, 1.3
"""The stated noise is overruled when one at least 1.3 times its variance has e^10 times its evidence."""


@dataclass(frozen=True)
class Choice:
    """The posterior of a read-out, and how it was reached.

    Attributes
    ----------
    best : Component
        Gives the mean.
    level : float
        The whitened noise's standard deviation at ``dt = 1``, as given, measured or fitted.
    misfit : float
        The part of ``best.noise`` that stands for model error, and does not fall with time.
    verdict : Verdict or None
        The evidence, if error bars are to be averaged over what it leaves open.
    rough_spectrum : Spectrum or None
        The one that the rule saw, which on the matrix-free engine may hold only near the chosen eps.
    """

    engine: Engine
    best: Component
    level: float
    rule: str = "given"
    misfit: float = 0.0
    verdict: Verdict | None = None
    rough_spectrum: Spectrum | None = None
    disagreement: float | None = None
    warnings: tuple[str, ...] = field(default=())

    @cached_property
    def components(self) -> list[Component]:
        """The posteriors over which error bars are averaged."""
        return self.verdict.mixture() if self.verdict else [self.best]

    @cached_property
    def spectrum(self) -> Spectrum:
        """The spectrum under the chosen prior."""
        exact = self.rough_spectrum if self.engine.averages or self.rule != "evidence" else None
        return exact or self.best.system.spectrum(self.best.data, self.best.eps)


def residual_correlation(reading: Reading, residual: Array) -> tuple[float, float]:
    """Return the largest correlation of neighbours in a whitened residual, and their product of ``(1 + r) / (1 - r)``."""
    grid = (residual.view(complex) if reading.whitening.split else residual).reshape(reading.model.operator.dimsd)
    energy = max(float(np.vdot(grid, grid).real), 1e-300)
    lines = [np.moveaxis(grid, axis, 0) for axis, n in enumerate(grid.shape) if n > 1]
    lagged = [float(np.sum(line[1:].conj() * line[:-1]).real) / energy for line in lines] or [0.0]
    return max(lagged), math.prod((1 + r) / (1 - r) for r in lagged if r > 0)


def _weigh(engine: Engine, reading: Reading, noise: float | None, memory: Memory) -> Verdict:
    verdict = Verdict(engine.candidates(reading.centred, noise, memory), noise)
    if noise is None and verdict.best.is_flat:
        raise ValueError(f"there is one frame, and under this prior signal and noise look alike, {ASK_FOR_NOISE}")
    return verdict


def _too_quiet(verdict: Verdict, engine: Engine, noise: float) -> bool:
    """Say whether louder or correlated noise than `noise` explains the frame decisively better."""
    cells = verdict.best.candidate.cells
    if cells is not None:
        stated = fit(cells, engine.prior, noise, start=verdict.best.candidate.shape)
        free = fit_with_colour(cells, engine.prior, None, white=True, start=stated)
        return free.score - stated.score > decisive(cells) and free.noise > _LOUDER * noise
    free_verdict = Verdict(verdict.candidates, None)
    return free_verdict.peak - verdict.peak > _DECISIVE and free_verdict.component.noise > _LOUDER * noise


def _disagreement(spectrum: Spectrum, best: Component, share: Share) -> tuple[float, tuple[str, ...]]:
    """Return the ratio of the numbers of modes that the choice and robust GCV resolve, and a warning if it is large."""
    other = apply_rule("robust-gcv", spectrum, best.noise, share).best
    few, many = sorted(1 + float(spectrum.dimension(np.array(eps))) for eps in (best.eps, other))
    if many < 3 * few + 20:
        return many / few, ()
    return many / few, (
        f"The rules disagree: one resolves {many - 1:.0f} modes and another {few - 1:.0f}. Compare the estimate with "
        "that of alpha='robust-gcv' or alpha='evidence', and check the model.",
    )


def _by_evidence(engine: Engine, reading: Reading, memory: Memory) -> tuple[Verdict, float, tuple[str, ...]]:
    """Return the evidence's verdict, how much of its noise is model error, and what to say about that."""
    noise = None if reading.level is None else reading.variance(reading.level) * reading.steadiness.inflation
    verdict = _weigh(engine, reading, noise, memory)
    warnings: tuple[str, ...] = ()
    if noise and _too_quiet(verdict, engine, noise):
        verdict = _weigh(engine, reading, None, memory)
        warnings = (
            f"The model does not fit to the noise level: the misfit is {math.sqrt(verdict.component.noise / noise):.3g} "
            "times the noise. It was treated as noise, so alpha is safer and the error bars are wider. Check the "
            "operator, its boundary and the noise.",
        )
    best = verdict.component
    if verdict.best.candidate.cells is None and engine.averages:
        system = best.system
        residual = system.whitening.apply(reading.centred) - system.K._matvec(
            system.mean(best.data, best.eps, tikhonov)
        )
        correlation, alike = residual_correlation(reading, residual)
        if correlation > 0.1 + 4 / math.sqrt(system.whitening.dof):
            verdict = _weigh(engine, reading, best.noise * alike, memory)
            warnings += (
                f"The residual is not noise: its neighbours have correlation {correlation:.2f}, so the model does not "
                "fit. Alpha is safer and the error bars are wider for it. Check the operator and the baseline.",
            )
    stated = best.noise if noise is None else noise
    return verdict, max(verdict.component.noise - stated, 0.0) if warnings else 0.0, warnings


def by_rule(reading: Reading, rule: str, share: Share, memory: Memory) -> Choice:
    """Let the evidence choose the prior's shape, and `rule` its scale."""
    engine = reading.model.engine_for(reading.whitening)
    verdict, misfit, warnings = _by_evidence(engine, reading, memory)
    best, spectrum = verdict.component, verdict.best.spectrum
    level = reading.level or reading.level_of(best.noise - misfit)
    if rule == "evidence":
        if verdict.best.is_level:
            warnings += (_level_evidence(spectrum, best),)
    else:
        spectrum = spectrum if engine.averages else best.system.spectrum(best.data, best.eps)
        curve = apply_rule(rule, spectrum, best.noise, share)
        best = replace(best, eps=curve.best)
        warnings += (f"The rule {rule!r} is unsure of alpha: {curve.flag}.",) if curve.flag else ()
    disagreement, doubt = _disagreement(spectrum, best, share)
    averaged = verdict if rule == "evidence" and engine.averages else None
    return Choice(engine, best, level, rule, misfit, averaged, spectrum, disagreement, warnings + doubt)


def _level_evidence(spectrum: Spectrum, best: Component) -> str:
    if float(spectrum.dimension(np.array(best.eps))) < spectrum.size / 2:
        return "The data show no signal above the noise yet, so the estimate is little more than the prior's mean."
    return "One frame hardly tells the noise from the signal here. Give noise_std, or a second frame."


def at_alpha(reading: Reading, alpha: float, memory: Memory) -> Choice:
    """Take `alpha` as given. With one frame and no noise given, the evidence fits the noise beside it."""
    model = reading.model
    model.require_fixed_prior("a numeric alpha")
    engine, level = model.engine_for(reading.whitening), reading.level
    if level is None:
        level = _level_beside(engine, reading, alpha, memory)
    eps = alpha * model.eps_per_alpha(level, reading.exposure)
    if not 1e-300 < eps < 1e300:
        raise ValueError(f"alpha = {alpha:g} and a noise of {level:g} leave double precision; change the data's units")
    noise = reading.variance(level) * (reading.steadiness.inflation if model.noise_level is None else 1)
    return Choice(engine, Component(engine.system, engine.system.project(reading.centred, memory), eps, noise), level)


def _level_beside(engine: Engine, reading: Reading, alpha: float, memory: Memory) -> float:
    system, whitening = engine.system, reading.whitening
    loudest = reading.level_of(whitening.space.norm(whitening.apply(reading.centred)) ** 2 / whitening.dof)
    data, level = system.project(reading.centred, memory), loudest
    for _ in range(10):  # an iterative engine's spectrum reaches only some decades below where it was taken
        spectrum = system.spectrum(data, alpha * reading.model.eps_per_alpha(level, reading.exposure))

        def score(levels: Array, spectrum: Spectrum = spectrum) -> Array:
            eps = (alpha * reading.model.eps_per_alpha(levels, reading.exposure)).clip(1e-300)
            return spectrum.evidence(eps, reading.variance(levels))[0]

        levels = loudest * np.exp(np.arange(-18, 0.5, 0.125))
        reached = alpha * reading.model.eps_per_alpha(levels, reading.exposure) >= spectrum.floor
        scores = score(levels[reached])
        if reached.all() or scores.argmax() > 0:
            break
        level = float(levels[reached][0])
    levels = levels[reached]
    if scores[0] > scores.max() - 0.5:  # the data allow no noise at all: take the most that they allow as well
        return float(levels[np.flatnonzero(scores > scores.max() - 0.5)[-1]])
    return refine(score, levels, int(scores.argmax()))
