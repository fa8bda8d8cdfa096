"""Trying the kinds of adaptive prior, from the mildest on, for as long as each does better than the last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import locally
from specarm._adaptive.judges import Evidence, Split
from specarm._adaptive.likelihood import Likelihood
from specarm._adaptive.misfit import correlation
from specarm._adaptive.reweighting import Reweighting
from specarm._adaptive.scene import Ground, ground_of, is_peaked
from specarm._adaptive.system import StationarySystem, Until
from specarm._backend import Array, host
from specarm._policy import Kind


@dataclass(frozen=True)
class Trial:
    """The `data`, the grid to `start` from, and the modes that the stationary prior `resolved`."""

    data: Likelihood
    start: Array
    resolved: float

    def begun(self, kind: Kind, data: Likelihood, mean: Array) -> Reweighting:
        """Return this `kind` at its start."""
        ground = ground_of(mean, data.shown) if 0 in kind.shares else None
        probes = int(np.clip(policy.MEASURED_MODES / max(self.resolved, 1), 1, policy.MOST_ADAPTIVE_PROBES))
        return Reweighting(kind, data, mean, ground or Ground(), probes)

    def _patch(self) -> "Trial | None":
        """Return the trial on the part of a large blurred frame that has the most detail; None if that saves little."""
        A: Any = self.data.whitening.operator
        if not (A._boundary and self.data.whitening.baseline is None):
            return None
        start, sides, room = self.data.shown(self.start), list(A.dimsd), policy.PATCH_ENTRIES
        for done, axis in enumerate(np.argsort(sides).tolist()):
            sides[axis] = min(sides[axis], round(room ** (1 / (len(sides) - done))))
            room //= sides[axis]
        if 3 * np.prod(sides + 2 * np.max(A.reach(0.01), axis=1)) > start.size:
            return None
        counts = [n // side for n, side in zip(start.shape, sides, strict=True)]
        detail = np.abs(start - locally(start, 1))[tuple(map(slice, np.multiply(counts, sides).tolist()))]
        detail = detail.reshape(np.ravel([counts, sides], "F").tolist())
        tile = np.unravel_index(host(detail.sum(tuple(range(1, detail.ndim, 2)))).argmax(), counts)
        part = tuple(slice(k * side, (k + 1) * side) for k, side in zip(tile, sides, strict=True))
        return Trial(*self.data.part(part, self.start), self.resolved / int(np.prod(counts)))

    def chosen(self, order: float, must: bool) -> Reweighting | None:
        """Return the best kind, part learned; None if the stationary prior is better, unless it `must` not be used.

        That prior's `order` says which kinds are worth a trial.
        """
        data, is_smooth = self.data, order > policy.SMOOTH_ORDER  # edges would have lowered it
        first, ladders = policy.SMOOTH if is_smooth else policy.DETAIL, [policy.EDGES, policy.SPARSE][is_smooth:]
        if data.is_mostly_margin:
            return self.begun(first, data, self.start)
        if not (patch := self._patch()):
            return self._best(first, ladders, must)
        if not (found := patch._best(first, ladders, must)):
            return None
        if not found.kind.mean.passes:  # it would wreck a part of the scene that is unlike the patch
            return self._best(first, [[found.kind]], True)
        begun = self.begun(first, data, self.start)
        return begun if found.kind is first else self.begun(found.kind, data, begun.run(1).mean)

    def _best(self, first: Kind, ladders: Sequence[Sequence[Kind]], must: bool) -> Reweighting | None:
        """Do the same among these kinds. Each of the `ladders` starts from the `first` kind's estimate."""
        data, start, rival = self.data, self.start, None
        is_blur = bool(data.whitening.operator._boundary)
        holds_out = not (is_blur or data.is_small) and self.resolved > policy.MOSTLY_FITTED * data.whitening.dof
        judge: Any = Evidence(data, self.resolved) if data.is_small else Split(data, holds_out)
        if holds_out or not must:
            system = StationarySystem(judge.seen)
            until = Until(2, policy.RIVAL_STEPS[not is_blur], policy.RIVAL_GAIN * self.resolved)
            mean = system.mean(0, until, None if holds_out else start)
            start, rival = mean if holds_out else start, judge.score(system, mean)

        def scored(fit: Reweighting) -> Any:
            return judge.score(fit.system, fit.mean, fit.kind, fit.ground.level)

        def tried(kind: Kind, mean: Array, ahead: Any = None) -> tuple[Reweighting, Any]:
            fit = self.begun(kind, judge.seen, mean).run(kind.trial * (1 + data.is_small) - 2)
            score = scored(fit) if (races := ahead is not None and not data.is_small) else None
            for _ in range(policy.CATCHING_UP if races else 1):  # bright points take many rounds to narrow
                before, score = score, scored(fit.run(2))
                if races and (
                    judge.prefers(kind, score, ahead, base[1]) or not judge.is_catching_up(score, before, ahead)
                ):
                    break
            return fit, score

        leader = base = tried(first, start)
        pattern = 0 if data.is_small else correlation(data, base[0].mean)
        is_miscoloured = data.whitening.correlation is not None and pattern > policy.MISCOLOURED
        if not must and (is_miscoloured or judge.lead(base[1], rival) < policy.HOPELESS):
            return None
        has_ground = ground_of(base[0].mean, data.shown) is not None
        no_points = False
        for ladder in () if pattern > policy.PATTERNED else ladders:
            last = base
            for kind in (kind for kind in ladder if has_ground or 0 not in kind.shares):
                fit = tried(kind, last[0].mean, leader[1])
                if judge.prefers(kind, fit[1], leader[1], base[1]):
                    leader = fit
                elif judge.lead(fit[1], last[1]) < 0 and 0 not in kind.shares:
                    break
                last, no_points = fit, judge.lead(fit[1], leader[1]) < policy.REFUTED and kind is policy.SPARSE[-1]
        if not (no_points or 0 in leader[0].kind.shares) and is_peaked(data.shown(leader[0].mean)):
            bars = leader[0].kind.bars
            wider = bars._replace(floor=bars.floor / policy.MAY_BE_POINTS, caution=bars.caution / policy.MAY_BE_POINTS)
            leader[0].kind = leader[0].kind._replace(bars=wider)
        return leader[0] if must or judge.lead(leader[1], rival) > 0 else None
