"""The one loop that learns the prior and the noise: measure a spectrum, fit it, test the fit, and repeat."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._krylov import Settings
from specarm._learning.anisotropy import is_borne_out
from specarm._learning.lattice import extended
from specarm._learning.measurement import Source
from specarm._learning.modal_spectrum import Factorised, Quadrature, Sketch
from specarm._learning.model_error import Judgement, judged
from specarm._learning.noise_colour import noise_colour
from specarm._learning.periodogram import Filled, Transformed
from specarm._learning.probed_spectrum import Probed
from specarm._least_squares import Whitening
from specarm._solvers import DenseFamily, GapFillingFamily, GolubKahanFamily, SharedBasisFamily, WarmStart, choose
from specarm.priors import Prior


class Search:
    """The `family` of solvers for one model and one shape of noise, the `reason` for it, and the search on it."""

    def __init__(self, engine: str, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        self._engine, self._prior, (kind, self.reason) = engine, prior, choose(engine, whitening, prior)
        prior = extended(prior, whitening.operator) if issubclass(kind, DenseFamily) else prior
        self.family = kind(whitening, prior, settings)

    def successor(self) -> "Search":
        """Return this search, or one on a dense SVD if its read-outs have by now cost as much as that."""
        family = self.family
        if not (isinstance(family, GolubKahanFamily) and family.is_outgrown()):
            return self
        other = Search("spectral", family.whitening, self._prior, family.settings)
        other.reason = "iterating had cost as much as a dense SVD"
        return other

    def begin(self) -> None:
        """Start a read-out. Under "auto", iterations give way to a factorisation once they have cost as much."""
        self.family.gram.renew(self._engine == "auto", self._prior.learned)

    @cached_property
    def _source(self) -> Source:
        """Where spectra come from. A small problem gets exact ones, whatever solves it."""
        family: Any = self.family
        learned, (m, n) = family.prior.learned, (family.operator.codomain.size, family.operator.domain.size)
        if isinstance(family, SharedBasisFamily):
            is_large = learned and n > policy.LATTICE_UP_TO
            return Transformed(family) if is_large and family.solver.left.complete else Factorised(family, n * is_large)
        if isinstance(family, DenseFamily):
            return Factorised(family, max(family.reduced[0].modes, 2 * n) if learned else 0)
        if isinstance(family, GolubKahanFamily):
            return Quadrature(family)
        if learned and min(m, n) < policy.SKETCH_RANKS[-1] and (sketch := Sketch(family)).ranks:
            return sketch
        return Filled(family) if isinstance(family, GapFillingFamily) else Probed(family)

    def _variation(self, y: Array) -> float:
        """Return the mean squared mode of the frame `y`, whitened and with its constant part nearly taken out."""
        whitening, dot = self.family.whitening, self.family.whitening.space.dot
        z = whitening.apply(y)
        if whitening.plain and not whitening.is_complex:
            constant = whitening.space.sum(z) ** 2 / whitening.dof
        else:
            constant = dot(level := whitening.apply(np.ones_like(y)), z) ** 2 / (dot(level, level) or 1)
        return (dot(z, z) - (1 - policy.LEVEL_KEPT) * constant) / whitening.dof

    def run(self, y: Array, noise: float | None, share: float, evenness: float, warm: WarmStart) -> Judgement:
        """Return the fit to the frame `y` (m,), whose whitened modes have this `noise` variance if that is known.

        No noise is taken to be less than this `share` of the frame's rms variation. `evenness` is as for `judged`.
        """
        family, least = self.family, share and share**2 * self._variation(y)
        seen, added = self._source.measure(y, noise, warm), max(least - (noise or 0), 0.0)
        doubt = wrong = False
        rough, plain = seen.is_local, None
        for round_ in itertools.count(1):
            family.settings.report(f"choosing the prior: round {round_}")
            while finer := seen.refined(fit := seen.fit(noise and noise + added, added)):
                seen = finer
            # Until it has settled, a local spectrum blames the noise for signal that is not yet fitted.
            rough = rough and seen.is_local
            lenient = rough and not family.operator._boundary  # a known blur's spectrum is sound from the start
            result = judged(seen, fit, evenness, doubt := doubt or not rough, wrong, lenient)
            following = seen.after(result.fit)
            if following is None and not rough:
                if wrong or result.breach or result.louder or not (following := seen.richer(result.fit)):
                    break
                plain = plain or result
            rough = rough and following is not None
            doubt, wrong = doubt or result.louder > 0, round_ > 1 and bool(result.breach)
            seen = following or seen
        if plain and not is_borne_out(result.fit, plain.fit, y if seen.is_local else None):
            result, warm["point"], warm["plain"] = plain, plain.fit.candidates[0].point, True
        whitening, A = family.whitening, family.operator
        if not (A._boundary and family.prior.learned and whitening.correlation is None):
            return result
        bins = seen.periodogram or (self._source.tapered.of(y) if whitening.plain else None)
        if not (found := bins and noise_colour(bins.noisier(least), self._source, y, noise, evenness)):
            return result
        coloured = Search(self._engine, whitening.coloured(found[0]), self._prior, family.settings)
        coloured.begin()
        return coloured.run(y, found[1], share, evenness, warm.setdefault("coloured", {}))
