"""The evidence's choice among candidates, and the spread of choices that it cannot rule out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from specarm._least_squares.spectrum import STEP, refine
from specarm._solvers.contract import Candidate, Solver
from specarm._types import Array

_SHARP = 1 / 0.3**2
"""Past this information on log eps, the grid is too coarse for the peak, and the peak too narrow to matter."""

_CAUTION = 0.25
"""Error bars give a shape's prior plausibility only this power, so that a rough truth stays within them."""

_NODES, _NEGLIGIBLE = 7, 3e-3


@dataclass(frozen=True)
class WeightedPosterior:
    """One Gaussian posterior: its covariance is ``noise * B^-1`` at `eps`."""

    solver: Solver
    data: Any
    eps: float
    noise: float
    weight: float = 1.0


class EvidenceCurve:
    """One candidate's evidence along eps, under Jeffreys' prior, which is proper even where the evidence levels off."""

    def __init__(self, candidate: Candidate, noise: float | None) -> None:
        noise = candidate.noise or noise
        self.candidate, self._noise, self.spectrum = candidate, noise, candidate.spectrum
        self.grid = self.spectrum.grid
        self.evidence, _ = self.spectrum.evidence(noise=noise)
        information = self.spectrum.information(noise is not None)
        self._top = int(self.evidence.argmax())
        self.is_flat = information.max() < 1e-9
        pinned = noise is not None or self.spectrum.count[self.spectrum.gain == 0].sum() > 0.5  # by modes of pure noise
        self._beyond = self._top == 0 and pinned and self.spectrum.floor < self.grid[0]
        self.is_sharp = self._beyond or information[self._top] > _SHARP
        self._posterior = self.evidence + 0.5 * np.log(information)

    def _score(self, eps: Array) -> Array:
        return self.spectrum.evidence(eps, self._noise)[0]

    @cached_property
    def is_level(self) -> bool:
        """Whether an end of the range explains the data about as well as the best eps."""
        ends = self.evidence[[-1] if self._noise or self.spectrum.floor >= self.grid[0] else [0, -1]]
        return bool(self.evidence[self._top] - ends.max() < 0.5) and not self._beyond

    @cached_property
    def eps(self) -> float:
        """The eps of greatest evidence; where there is no clear one, the most probable."""
        if self.candidate.eps:
            return self.candidate.eps
        if self._beyond:  # every mode is resolved, and the optimum lies below the grid
            grid = self.spectrum.long_grid[self.spectrum.long_grid >= self.spectrum.floor]
            return refine(self._score, grid, int(self._score(grid).argmax()))
        return (
            float(self.grid[self._posterior.argmax()]) if self.is_level else refine(self._score, self.grid, self._top)
        )

    @property
    def summit(self) -> float:
        """The eps of greatest evidence, roughly, even where that is not a clear one."""
        return self.eps if self._beyond else float(self.grid[self._top])

    @cached_property
    def peak(self) -> float:
        """The greatest log evidence."""
        if self._beyond:
            return float(self._score(np.array(self.eps)))
        if self._top in (0, len(self.grid) - 1):
            return float(self.evidence[self._top])
        below, middle, above = self.evidence[self._top - 1 : self._top + 2].tolist()
        return middle + (above - below) ** 2 / (8 * max(2 * middle - below - above, 1e-300))

    @cached_property
    def log_mass(self) -> float:
        """The log evidence of the candidate, with eps integrated out."""
        if self.is_sharp:
            return self.peak + 0.5 * math.log(2 * math.pi)
        top = float(self._posterior.max())
        return top + math.log(STEP * float(np.exp(self._posterior - top).sum()))

    def component(self, eps: float, weight: float = 1.0) -> WeightedPosterior:
        """Return the posterior at `eps`."""
        noise = self._noise or float(self.spectrum.evidence(np.array(eps))[1])
        return WeightedPosterior(self.candidate.solver, self.candidate.data, eps, noise, weight)

    def components(self, weight: float) -> list[WeightedPosterior]:
        """Return posteriors at a few values of eps, that together stand for all and share `weight`."""
        if self.is_sharp or self.candidate.noise:
            return [self.component(self.eps, weight)]
        mass = np.exp(self._posterior - self._posterior.max())
        kept = np.flatnonzero(mass > 1e-4)
        runs = np.array_split(np.arange(kept[0], kept[-1] + 1), min(_NODES, kept[-1] + 1 - kept[0]))
        return [
            self.component(
                float(np.exp(np.average(np.log(self.grid[run]), weights=mass[run] + 1e-300))),
                weight * mass[run].sum() / mass.sum(),
            )
            for run in runs
        ]


class Fit:
    """The candidates of one frame, weighed by their evidence if one mode's noise variance is `noise`."""

    def __init__(self, candidates: list[Candidate], noise: float | None) -> None:
        self.candidates, self.noise = candidates, noise
        self._profiles = [EvidenceCurve(candidate, noise) for candidate in candidates]
        self.best = (
            self._profiles[0]
            if len(candidates) == 1
            else max(self._profiles, key=lambda p: p.log_mass + p.candidate.log_prior)
        )

    @cached_property
    def component(self) -> WeightedPosterior:
        """The single most likely posterior."""
        return self.best.component(self.best.eps)

    @property
    def peak(self) -> float:
        """The greatest log evidence of any candidate."""
        return max(profile.peak for profile in self._profiles)

    def mixture(self, most: int | None = None) -> list[WeightedPosterior]:
        """Return the posteriors that the evidence leaves open, or `most` of them, with weights that sum to 1."""
        alternatives, noise = self.best.candidate.alternatives, self.best.candidate.noise or self.noise
        if alternatives:
            weighed = [(EvidenceCurve(candidate, noise), score) for candidate, score in alternatives()]
        else:
            weighed = [(profile, profile.log_mass) for profile in self._profiles]
        scores = np.array([score + _CAUTION * profile.candidate.log_prior for profile, score in weighed])
        parts = [
            replace(part, eps=part.eps / profile.candidate.inflation)
            for (profile, _), share in zip(weighed, np.exp(scores - scores.max()), strict=True)
            if share > _NEGLIGIBLE
            for part in profile.components(share)
            if part.weight > _NEGLIGIBLE / 30
        ]
        total = sum(part.weight for part in parts)
        parts = [replace(part, weight=part.weight / total) for part in parts]
        return _thinned(parts, most) if most and len(parts) > most else parts


def _thinned(parts: list[WeightedPosterior], most: int) -> list[WeightedPosterior]:
    """Return up to `most` posteriors, one for each run of similar ones: a rare, wide one may carry the variance."""
    variance = np.array([part.noise * part.solver.rough_variance(part.eps) for part in parts])
    weight, order = np.array([part.weight for part in parts]), np.argsort(variance)
    load = (weight * np.sqrt(variance))[order]
    run_of = (most * (np.cumsum(load) - load / 2) / load.sum()).astype(int)
    thinned = []
    for run in (order[run_of == k] for k in np.unique(run_of)):
        typical = np.abs(np.log(variance[run] / np.average(variance[run], weights=weight[run]))).argmin()
        thinned.append(replace(parts[run[typical]], weight=float(weight[run].sum())))
    return thinned
