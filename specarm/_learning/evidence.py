"""The evidence's choice among shapes of prior, and of eps for each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._learning.binned_spectrum import Hyperparameters
from specarm._least_squares import STEP, Spectrum, refine
from specarm._solvers import Solver


@dataclass(frozen=True)
class Candidate:
    """One shape of prior that the data may favour, with the data projected for its solver."""

    solver: Solver
    data: Any
    spectrum: Spectrum
    point: Hyperparameters | None = None
    """The result of a continuous fit, which has chosen eps and the noise too."""
    noise: float | None = None
    """The variance of a mode's noise, if it is neither the stated nor the likeliest one."""
    log_prior: float = 0.0
    """How plausible this shape was before the data."""
    inflation: float = 1.0
    """The factor on the prior's variance in error bars, for a learned shape that the data follow only roughly."""
    alternatives: "Callable[[], list[Candidate]] | None" = None
    """For a fitted shape: those that error bars allow for."""
    by_mode: Callable[[], Spectrum] | None = None
    """The frame's own spectrum, if `spectrum` only stands in for its evidence."""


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
        self._beyond = self._top == 0 and pinned and self.spectrum.least_eps < self.grid[0]
        self.is_sharp = self._beyond or information[self._top] > policy.SHARP
        self._blank = self.evidence[self._top] - self.evidence[-1] < policy.LEVEL
        self._log_density = self.evidence + 0.5 * np.log(information)

    def _score(self, eps: Array) -> Array:
        return self.spectrum.evidence(eps, self._noise)[0]

    @cached_property
    def is_level(self) -> bool:
        """Whether an end of the range explains the data about as well as the best eps."""
        ends = self.evidence[[-1] if self._noise or self.spectrum.least_eps >= self.grid[0] else [0, -1]]
        return bool(self.evidence[self._top] - ends.max() < policy.LEVEL) and not self._beyond

    @cached_property
    def eps(self) -> float:
        """The eps of greatest evidence; where there is no clear one, the most probable."""
        if self.candidate.point and (self.candidate.noise or not self._blank):
            return self.candidate.point.eps
        if self._beyond:  # every mode is resolved, and the optimum lies below the grid
            grid = self.spectrum.long_grid[self.spectrum.long_grid >= self.spectrum.least_eps]
            return refine(self._score, grid, int(self._score(grid).argmax()))
        most_probable = float(self.grid[self._log_density.argmax()])
        return most_probable if self.is_level else refine(self._score, self.grid, self._top)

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
        top = float(self._log_density.max())
        return top + math.log(STEP * float(np.exp(self._log_density - top).sum()))

    def posterior(self, eps: float, weight: float = 1.0) -> WeightedPosterior:
        """Return the posterior at `eps`."""
        noise = self._noise or float(self.spectrum.evidence(np.array(eps))[1])
        return WeightedPosterior(self.candidate.solver, self.candidate.data, eps, noise, weight)

    def posteriors(self, weight: float) -> list[WeightedPosterior]:
        """Return posteriors at a few values of eps, that together stand for all and share `weight`."""
        if self.is_sharp or self.candidate.noise:
            return [self.posterior(self.eps, weight)]
        mass = np.exp(self._log_density - self._log_density.max())
        kept = np.flatnonzero(mass > 1e-4)
        runs = np.array_split(np.arange(kept[0], kept[-1] + 1), min(policy.EPS_NODES, kept[-1] + 1 - kept[0]))
        centres = [float(np.exp(np.average(np.log(self.grid[run]), weights=mass[run] + 1e-300))) for run in runs]
        shares = [mass[run].sum() / mass.sum() for run in runs]
        return [self.posterior(eps, weight * share) for eps, share in zip(centres, shares, strict=True)]


class Fit:
    """The candidates of one frame, weighed by their evidence if one mode's noise variance is `noise`.

    White noise of the variance `added` has been put into their spectra, and is part of `noise`.
    """

    def __init__(self, candidates: list[Candidate], noise: float | None, added: float = 0.0) -> None:
        self.candidates, self.noise, self.added = candidates, noise, added

    @cached_property
    def curves(self) -> list[EvidenceCurve]:
        """Each candidate's evidence."""
        return [EvidenceCurve(candidate, self.noise) for candidate in self.candidates]

    @cached_property
    def best(self) -> EvidenceCurve:
        """That of the most probable one."""
        return max(self.curves, key=lambda curve: curve.log_mass + curve.candidate.log_prior)

    @cached_property
    def posterior(self) -> WeightedPosterior:
        """The single most likely posterior."""
        return self.best.posterior(self.best.eps)

    @cached_property
    def summary(self) -> tuple[Spectrum, float, float]:
        """The best spectrum, eps and noise. A continuous fit has them without any curve."""
        first = self.candidates[0]
        if first.point:
            return first.spectrum, first.point.eps, first.point.noise
        return self.best.spectrum, self.posterior.eps, self.posterior.noise

    @property
    def peak(self) -> float:
        """The greatest log evidence of any candidate."""
        point = self.candidates[0].point
        return point.score if point else max(curve.peak for curve in self.curves)
