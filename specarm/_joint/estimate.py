"""The estimate from several operators, which reports its frames group by group."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from specarm._backend import Array, frozen
from specarm._corrections import Corrections, Record
from specarm._joint.fit import JointFit
from specarm._joint.group import Group
from specarm._joint.problem import predicted
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._results.refinement import refined
from specarm.filters import Filter


def records(fit: JointFit) -> list[Record]:
    """Return what was done to each group's frames, within the group and to it as a whole."""
    found = []
    for group, settled, pose, weight in zip(fit.groups, fit.settled, fit.poses, fit.weights, strict=True):
        record = group.reduced[0] if group.reduced else settled.record
        found.append(
            replace(
                record.on_axes(len(pose.shift)).towards(pose, weight).on_axes(len(fit.model.operator.dimsd)),
                applied=record.applied | fit.applied,
                rejected=None,
            )
        )
    return found


class JointEstimate(Estimate):
    """Its frames are those of each group in turn: stacked if they have one shape, and otherwise flat and joined."""

    def __init__(self, est: Estimate, fit: JointFit) -> None:
        vars(self).update(vars(est))
        self._fit, parts = fit, [fit.part(j) for j in range(len(fit.groups))]
        self._parts, maps = parts, [each.record.rejected for each in fit.settled]
        whole, order = reduce(Record.then, records(fit)), np.concatenate([group.indices for group in fit.groups])
        rejected = [
            None if each is None else each.reshape(p.operator.dimsd) for each, p in zip(maps, parts, strict=True)
        ]
        done = whole.published((), parts[0].whitening.is_complex, order)
        self.corrections: Corrections = replace(
            done, rejected=rejected if any(each is not None for each in maps) else None
        )

    def _joined(self, frames: Sequence[Array]) -> Array:
        shapes = {part.operator.dimsd for part in self._parts}
        return frozen(np.reshape(frames, (-1, *shapes.pop())) if len(shapes) == 1 else np.concatenate(frames))

    @cached_property
    def data(self) -> Array:  # type: ignore[override]
        return self._joined(
            [
                p.frame if p.whitening.observed is None else np.where(p.whitening.observed, p.frame, np.nan)
                for p in self._parts
            ]
        )

    @cached_property
    def predicted(self) -> Array:  # type: ignore[override]
        return self._joined([predicted(part, self) for part in self._parts])

    @property
    def residual(self) -> Array:
        return self.data - self.predicted

    @cached_property
    def _noise_std(self) -> Any:
        return frozen(np.array([part.level * (1 if part.is_known else self._fit.noise) for part in self._parts]))


def joint_estimate(model: Model, groups: Sequence[Group], time: float, alpha: float | str, method: Filter) -> Estimate:
    """Return the estimate from `groups` that took the total `time`, at a checked `alpha` or rule."""
    fit = JointFit(model, groups)
    return JointEstimate(refined(fit.solve(time, alpha, method), model, alpha, method, {}), fit)
