"""Draws from the posterior, and error bars from them, by solves with a perturbed right-hand side."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array
from specarm._krylov import Lanczos, Settings
from specarm._operators import square_root, squared
from specarm._solvers.draws import Near, Settled, Steps, White, stratified
from specarm._solvers.gram import Overspent
from specarm._solvers.preconditioned import PreconditionedSolver
from specarm._solvers.variance import sampled_variance
from specarm.filters import Filter


class PerturbedSolver(PreconditionedSolver):
    """If the right-hand side has the covariance B, the solution has B^-1 (Papandreou and Yuille 2010)."""

    def _perturbation(self, eps: float, white: White) -> tuple[Array, Array]:
        """Return such a right-hand side, and the white working vector behind the prior's part of it."""
        self._require_unique(eps)
        coordinates = self.coordinates
        rhs, unit = coordinates.adjoint(self.frame_noise(white)), coordinates.white(white)
        if self.prior._penalty:
            root = Lanczos(self.penalty, unit, coordinates.space).function(square_root, policy.DRAW_RTOL, Settings())
        else:
            root = np.sqrt(self._diagonal) * unit
        coordinates.space.combine(rhs, 1, math.sqrt(eps), root)
        return rhs, unit

    def _sampled_parts(self, eps: float, whites: Sequence[White], steps: Steps) -> list[Array]:
        """Draw the part of the posterior that `_known_variance` leaves. Too few `steps` make it too small."""
        to_unknown = self.coordinates.to_unknown
        steps.bound, steps.shown = partial(self.error_bound, eps=eps), lambda c: self.shown(to_unknown(c))
        rhs = np.stack([self._perturbation(eps, white)[0] for white in whites])
        return list(map(to_unknown, self.solve_together(rhs, eps, steps)))

    def _known_variance(self, eps: float) -> float:
        return 0.0

    def _known_part(self, eps: float, white: White) -> Array:
        return 0.0

    def wide_draw(self, eps: float, white: White, steps: int) -> Array:
        (rhs, unit), coordinates = self._perturbation(eps, white), self.coordinates
        basis, spread = coordinates.frequencies, np.sqrt(self._prior_variance / eps)
        start = (
            basis.inverse(spread * basis.forward(unit)) if self.prior._penalty else coordinates.spread(spread) * unit
        )
        change = self.solve(rhs - self._normal(start, eps), eps, policy.DRAW_RTOL, until=Steps(steps))
        return coordinates.to_unknown(start + change)

    def posterior_draw(self, eps: float, white: White) -> Array:
        (u,) = self._sampled_parts(eps, [white], steps := Settled(self.most_steps))
        return u + self._known_part(eps, white) if steps.is_done else self.wide_draw(eps, white, steps.taken)

    def variance(self, eps: float, method: Filter, bias: bool) -> tuple[Array, float]:
        if method.is_posterior(bias) and self.operator.domain.size > policy.EXACT_UP_TO:
            return self.wide_variance(eps)
        return super().variance(eps, method, bias)

    def wide_variance(self, eps: float) -> tuple[Array, float]:
        with suppress(Overspent):
            return self._from_draws(eps)
        return self.shown(squared(self.root(eps)).sum(axis=1)), 0.0

    def _draws(self, eps: float, indices: range, steps: Steps) -> list[Array]:
        if self.is_direct:
            raise Overspent
        return list(map(self.shown, self._sampled_parts(eps, list(map(stratified, indices)), steps)))

    @property
    def _widest_block(self) -> int:
        """The most draws that are solved together. On a long vector, they would save little and take much memory."""
        space = self.coordinates.space
        fits = space.size <= policy.BLOCKS_UP_TO and not space.distributed
        return min(policy.BLOCK_DRAWS, 16 * 2 ** int(math.log2(policy.BLOCKS_UP_TO / space.size))) if fits else 1

    @property
    def _batch(self) -> int:
        """How many draws are made at once if they are not in blocks, and so take as many steps as a single one."""
        return 1

    def _shortest(self, eps: float, whole: Array, most: int, known: float) -> Near:
        """Repeat the first draw under each preconditioner, and return the rule that brought it near `whole` soonest."""
        best, limit = (
            Near(most, whole, known),
            int(most / policy.PATIENCE[1]),
        )  # more would save too little for the risk
        is_probed = self.coordinates.values is None and not self.sketch
        for trusting in (False, True)[: 1 + is_probed]:
            if limit > 1 and not self.operator.domain.scattered:
                self._draws(eps, range(1), rule := Near(limit, whole, known, trusting))
                best, limit = (rule, 3 * rule.taken // 4) if rule.is_done else (best, limit)
        return best

    def _like_the_first(self, eps: float, whole: Array, rule: Near, budget: int) -> tuple[Array, float]:
        """Return the variance from draws that end by this `rule`, or sooner in blocks, for a `budget` of products."""
        space, steps = self.operator.domain, rule.taken or rule.most
        width, first = min(self._widest_block, budget // (4 * steps) * 2), [whole / rule.factor]
        width = min(width, 16) if steps * policy.BLOCKS_PAY < space.size else width
        if width > 1:
            block = self._draws(eps, range(width), together := Near(steps, whole, rule.known, rule.trusting))
            if together.is_done:  # rounding can hold a block back, where a single draw is reorthogonalised
                rule, first, steps = together, block, together.taken or steps
        width, rest = len(first), Steps(steps, rule.trusting)
        batch = max(width, self._batch)
        ends = itertools.chain([width] * (width < batch), itertools.count(batch, batch))
        later = (self._draws(eps, range(*pair), rest) for pair in itertools.pairwise(ends))
        draws = itertools.chain(first, itertools.chain.from_iterable(later))
        most = max(budget // (2 * steps * width), 1) * width
        variance, error = sampled_variance(draws, space, self.settings, rule.known, lambda count: count >= most)
        return variance * rule.factor**2, math.hypot(error, (rule.factor - 1) / 2)

    def _from_draws(self, eps: float) -> tuple[Array, float]:
        """One draw is taken to its end, and shows how many steps the others need. If it cannot be, they err high."""
        space, known, end = self.operator.domain, self._known_variance(eps), self.gram.total + self.gram.budget
        (whole,) = self._draws(eps, range(1), first := Settled(self.most_steps))
        if first.is_done:
            rule = self._shortest(eps, whole, first.taken or 1, known)
            if not self._may_form or self.gram.affords(2 * policy.BLOCK_DRAWS * (rule.taken or rule.most)):
                variance, error = self._like_the_first(eps, whole, rule, end - self.gram.total)
                if not self._may_form or error < 2 * policy.BAR_RTOL:
                    return variance, error
        if self._may_form:
            self.gram.give_up()
            raise Overspent
        variance, error = self.sampled(self.wide_draw(eps, stratified(k), first.taken) for k in itertools.count())
        if (grid := self.coordinates.grid) and self.prior._on_grid and self.precision.all():
            prior = grid.basis.diagonal(1 / (eps * self.precision))
            variance = np.minimum(variance, self.shown(grid.crop(prior, grid.inside)))
        return variance, max(error, math.sqrt(space.mean(variance) / (known + space.mean(squared(whole)))) - 1)
