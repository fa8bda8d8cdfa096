"""From a reading to a posterior: a given alpha, a named rule, or the evidence with its guards against a wrong model."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from specarm._accumulate.frame_checks import FALSE_ALARM
from specarm._accumulate.noise_from_repeats import ASK_FOR_NOISE, Reading
from specarm._accumulate.noise_shape import octaves
from specarm._accumulate.patch import wave_power
from specarm._filters import Filter, tikhonov
from specarm._learning.alpha_rules import apply_rule
from specarm._learning.evidence import Fit, WeightedPosterior
from specarm._learning.noise_colour import LOUDER, overruling
from specarm._least_squares.spectrum import Spectrum, refine
from specarm._solvers.contract import SolverFamily, WarmStart
from specarm._types import Array

_PATTERNS_UP_TO = 1 << 16
_DECISIVE = 10.0
"""The gain in log evidence by which louder noise overrules the stated one."""

_FEW = 5
"""The most posteriors over which error bars are averaged where each costs solves of its own."""

_SWOLLEN, _SOBER = 100.0, 3.0
"""An estimate whose last hundredth of fit makes it 100 times as large is taken back until that factor is 3."""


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
    verdict : Fit or None
        The evidence, if error bars are to be averaged over what it leaves open.
    rough_spectrum : Spectrum or None
        The one that the rule saw, which on the matrix-free engine may hold only near the chosen eps.
    """

    engine: SolverFamily
    best: WeightedPosterior
    level: float
    rule: str = "given"
    misfit: float = 0.0
    verdict: Fit | None = None
    rough_spectrum: Spectrum | None = None
    disagreement: float | None = None
    warnings: tuple[str, ...] = field(default=())

    @cached_property
    def components(self) -> list[WeightedPosterior]:
        """The posteriors over which error bars are averaged."""
        return self.verdict.mixture(None if self.engine.averages else _FEW) if self.verdict else [self.best]

    @cached_property
    def spectrum(self) -> Spectrum:
        """The spectrum under the chosen prior."""
        exact = self.rough_spectrum if self.engine.averages or self.rule != "evidence" else None
        return exact or self.best.solver.spectrum(self.best.data, self.best.eps)


def _weigh(engine: SolverFamily, reading: Reading, noise: float | None, memory: WarmStart) -> Fit:
    y, overruled = reading.centred, noise is None and reading.level is not None
    verdict = Fit(engine.louder(y, memory) if overruled else engine.candidates(y, noise, memory), noise)
    if noise is None and verdict.best.is_flat:
        raise ValueError(f"there is one frame, and under this prior signal and noise look alike, {ASK_FOR_NOISE}")
    return verdict


def _too_quiet(verdict: Fit, engine: SolverFamily, noise: float, evenness: float) -> bool:
    """Say whether louder or correlated noise than `noise` explains the frame decisively better.

    What the operator could pass without much amplification is never taken for misfit: it may be detail of the unknown.
    """
    cells = verdict.best.candidate.cells
    if cells is not None:
        return overruling(cells, engine.prior, noise, True, verdict.best.candidate.shape, evenness) is not None
    louder = Fit([replace(candidate, eps=None) for candidate in verdict.candidates], None)
    if evenness * (louder.peak - verdict.peak) < _DECISIVE or louder.component.noise < LOUDER * noise:
        return False
    spectrum = verdict.best.spectrum
    if not engine.averages or spectrum.residual(np.array(verdict.best.eps)) > LOUDER * noise * spectrum.size:
        return True
    tight, loose = (part.solver.mean(part.data, part.eps, tikhonov) for part in (verdict.component, louder.component))
    passed = [np.linalg.norm(verdict.component.solver.K._matvec(u)) / np.linalg.norm(u) for u in (tight - loose, loose)]
    return bool(passed[0] < passed[1] / 10)


def _pattern(reading: Reading, best: WeightedPosterior) -> float:
    """Return the residual's power over the noise's in the octave where it is surely greatest; 1 if there is none."""
    solver = best.solver
    residual = solver.whitening.apply(reading.centred) - solver.K._matvec(solver.mean(best.data, best.eps, tikhonov))
    grid = solver.whitening.on_grid(residual)
    _, waves, power = octaves(wave_power(grid, grid.ndim), 8)
    numbers = waves * (2 if grid.dtype.kind == "c" else 1) * reading.evenness
    excess = power / (best.noise * (2 if solver.whitening.split else 1))
    sure = excess > np.maximum(chdtri(numbers, 10 * FALSE_ALARM) / numbers, 2)
    return float(excess[sure].max(initial=1))


def _swelling(verdict: Fit) -> float:
    """Return the estimate's norm over that of one that takes in all but 1% as much of the frame's power.

    A small misfit that the operator can follow only with huge, cancelling amplitudes leaves a residual that looks fine.
    """
    best, spectrum = verdict.component, verdict.best.spectrum
    left = float(spectrum.residual(np.array(best.eps)))
    eps = spectrum.grid[spectrum.residual(spectrum.grid) <= left + 0.01 * (spectrum.power.sum() - left)].max(initial=0)
    if eps <= best.eps:
        return 1.0
    own, safe = (float(np.linalg.norm(best.solver.mean(best.data, each, tikhonov))) for each in (best.eps, float(eps)))
    return own / (safe or math.inf)


def _disagreement(spectrum: Spectrum, best: WeightedPosterior, method: Filter) -> tuple[float, tuple[str, ...]]:
    """Return the ratio of the numbers of modes that the choice and a second rule resolve, and a warning if it is large.

    Each second rule has failures of its own, so the one that agrees better counts.
    """
    own, ratio = 1 + float(spectrum.dimension(np.array(best.eps))), math.inf
    for rule in ("discrepancy", "robust-gcv"):
        other = 1 + float(spectrum.dimension(np.array(apply_rule(rule, spectrum, best.noise, method).best)))
        few, many = sorted((own, other))
        ratio = min(ratio, many / few)
        if many < 4 * few + 20:
            return ratio, ()
    return ratio, (
        f"The rules disagree: the chosen alpha resolves {own - 1:.0f} modes, and robust GCV {other - 1:.0f}. Compare "
        "the estimates of both, and check the model.",
    )


def _by_evidence(engine: SolverFamily, reading: Reading, memory: WarmStart) -> tuple[Fit, float, tuple[str, ...]]:
    """Return the evidence's verdict, how much of its noise is model error, and what to say about that."""
    noise = None if reading.level is None else reading.variance(reading.level) * reading.steadiness.inflation
    verdict = _weigh(engine, reading, noise, memory)
    warnings: tuple[str, ...] = ()
    even = reading.evenness
    if noise and (engine.shows_colour(reading.centred, noise, even) or _too_quiet(verdict, engine, noise, even)):
        free = _weigh(engine, reading, None, memory.setdefault("louder", {}))
        louder = free.component.noise / noise
        tinted = free.component.solver.whitening.correlation is not reading.whitening.correlation
        if tinted or louder > LOUDER:
            verdict, kind = free, "correlated between entries, and " if tinted else ""
            warnings = (
                f"The model does not fit to the noise level: the misfit is {kind}{math.sqrt(louder):.3g} times the "
                "noise. It was treated as noise, so alpha is safer and the error bars are wider. Check the operator, "
                "its boundary and the noise.",
            )
    best = verdict.component
    if verdict.best.candidate.cells is None and engine.averages and reading.frame.size <= _PATTERNS_UP_TO:
        for _ in range(3):
            excess = _pattern(reading, verdict.component)
            if excess == 1:
                break
            verdict = _weigh(engine, reading, verdict.component.noise * excess, memory)
        if _swelling(verdict) > _SWOLLEN:
            while _swelling(verdict) > _SOBER:
                verdict = _weigh(engine, reading, verdict.component.noise * 4, memory)
        if verdict.component.noise > best.noise:
            louder = math.sqrt(verdict.component.noise / best.noise)
            warnings += (
                f"The model does not fit: the residual holds a pattern {louder:.3g} times as strong as noise. Alpha is "
                "safer and the error bars are wider for it. Check the operator and the baseline.",
            )
    stated = best.noise if noise is None else noise
    return verdict, max(verdict.component.noise - stated, 0.0) if warnings else 0.0, warnings


def by_rule(reading: Reading, rule: str, method: Filter, memory: WarmStart) -> Choice:
    """Let the evidence choose the prior's shape, and `rule` its scale."""
    engine = reading.model.engine_for(reading.whitening)
    verdict, misfit, warnings = _by_evidence(engine, reading, memory)
    best, spectrum = verdict.component, verdict.best.spectrum
    level = reading.level or reading.level_of(best.noise - misfit)
    added = verdict.best.candidate.added
    if added > best.noise / 4 and reading.level is None:
        warnings += (
            "The frame holds so little noise that the matrix-free engine assumed some more, to converge. For a sharper "
            "result give noise_std, or use engine='spectral' if the problem is small.",
        )
    if rule == "evidence":
        if verdict.best.is_level:
            warnings += (_level_evidence(spectrum, best),)
    else:
        spectrum = spectrum if engine.averages else best.solver.spectrum(best.data, best.eps).noisier(added)
        curve = apply_rule(rule, spectrum, best.noise, method)
        best = replace(best, eps=curve.best)
        warnings += (f"The rule {rule!r} is unsure of alpha: {curve.flag}.",) if curve.flag else ()
    disagreement, doubt = _disagreement(spectrum, best, method)
    averaged = verdict if rule == "evidence" else None
    return Choice(engine, best, level, rule, misfit, averaged, spectrum, disagreement, warnings + doubt)


def _level_evidence(spectrum: Spectrum, best: WeightedPosterior) -> str:
    if float(spectrum.dimension(np.array(best.eps))) < spectrum.size / 2:
        return "The data show no signal above the noise yet, so the estimate is little more than the prior's mean."
    return "One frame hardly tells the noise from the signal here. Give noise_std, or a second frame."


def at_alpha(reading: Reading, alpha: float, memory: WarmStart) -> Choice:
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
    return Choice(
        engine, WeightedPosterior(engine.solver, engine.solver.project(reading.centred, memory), eps, noise), level
    )


def _level_beside(engine: SolverFamily, reading: Reading, alpha: float, memory: WarmStart) -> float:
    solver, whitening = engine.solver, reading.whitening
    loudest = reading.level_of(whitening.space.norm(whitening.apply(reading.centred)) ** 2 / whitening.dof)
    data, level = solver.project(reading.centred, memory), loudest
    for _ in range(10):  # an iterative engine's spectrum reaches only some decades below where it was taken
        spectrum = solver.spectrum(data, alpha * reading.model.eps_per_alpha(level, reading.exposure))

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
