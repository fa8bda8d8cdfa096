"""The stationary ARM: a filter whose gain never changes."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from specarm._accumulate import Block, pooled_level
from specarm._backend import Array
from specarm._checks import one_of, positive
from specarm._filters import STEPS, History, tikhonov
from specarm._learning import Choice, WeightedPosterior, at_alpha, by_rule, rule_name
from specarm._least_squares import LeastSquares
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._stream.base import StreamFilter
from specarm._stream.stepping import Track, track


class StationaryARM(StreamFilter):
    """3DVAR in continuous time: each frame corrects the estimate by the prior's gain (Lu, Niu and Werner 2020).

    It forgets old frames, so it can follow a slow change, and its error stops falling: the variance settles at half
    the prior's. Error bars are computed from that true variance and the remaining bias.

    Parameters
    ----------
    model : Model
        Its prior must be of fixed shape. If it gives no noise, the gain is set by the first two frames' scatter, and
        error bars by that of all frames.
    alpha : float or sequence of float
        The scale of the prior's precision. Several are run side by side, and `estimate` chooses among them.
    step : {"exact", "3dvar", "euler"}
        How a frame's duration is integrated: exactly, or by the implicit or the explicit Euler method.
    """

    def __init__(self, model: Model, alpha: Any, step: str = "exact") -> None:
        super().__init__(model)
        if isinstance(alpha, str) or np.ndim(alpha) > 1 or np.size(alpha) == 0:
            raise ValueError(
                f"the gain is set before data arrive, so alpha must be a number or a list of them; got {alpha!r}"
            )
        self.alphas = tuple(positive(value, "alpha") for value in (alpha if np.ndim(alpha) else [alpha]))
        self.step = one_of(step, tuple(STEPS), "step")
        model.require_fixed_prior("a numeric alpha")
        self._history, self._level = History(STEPS[step].factor), model.noise_level
        self._tracks: list[Track] = []

    def _start(self, is_complex: bool, origins: list[Array]) -> None:
        solver = self.model.search_for(self.model.whitening(is_complex)).family.solver
        weights = [alpha * self.model.prior._eps_per_alpha(self._level, 1.0) for alpha in self.alphas]
        self._tracks = [track(solver, STEPS[self.step], *pair) for pair in zip(weights, origins, strict=True)]

    def _move_to_gpu(self) -> None:
        super()._move_to_gpu()
        if self._tracks:
            self._start(self._tracks[0].solver.whitening.is_complex, [each.unknown() for each in self._tracks])

    @cached_property
    def _largest_gain(self) -> float:
        return self.model.search_for(self.model.whitening(False)).family.solver.largest_gain()

    def _require_stable(self, dt: float) -> None:
        weight = min(self.alphas) * self.model.prior._eps_per_alpha(self._level, 1.0)
        if self.step == "euler" and not dt * self._largest_gain < 2 * weight:
            raise ValueError(
                f"Euler's step is unstable at dt = {dt:g}: the largest stable dt is just below "
                f"{2 * weight / self._largest_gain:.6g}. Use a shorter dt, a larger alpha, or step='exact'."
            )

    def _advance(self, y: Array, dt: float) -> None:
        """Step every track. If this raises, the estimate is unchanged."""
        self._require_stable(dt)
        is_complex = y.dtype.kind == "c" or self._statistics.mean.dtype.kind == "c" or self.model.is_complex
        if not self._tracks:
            self._start(is_complex, [self.model.prior_mean] * len(self.alphas))
        elif is_complex != self._tracks[0].solver.whitening.is_complex:
            self._start(is_complex, [each.unknown() for each in self._tracks])
        prepared = self._tracks[0].prepare(y.astype(complex if is_complex else float, copy=False))
        self._tracks = [each.step(prepared, dt) for each in self._tracks]
        self._history = self._history.after(dt)

    def _take(self, block: Block) -> None:
        """Take in a block of one frame. If this raises, the filter is unchanged."""
        if block.hidden is not None:
            raise ValueError(
                f"frame {block.first} is masked, but a fixed gain needs the same entries in every frame: use "
                "Model(mask=...), or NonStationaryARM"
            )
        self._statistics.check(block)
        if self._level is None and self.count == 1:
            both = self._statistics.copy()
            both.add(block)
            started = self._caught_up(pooled_level(both, self.model.mask))
            started._advance(block.values[0], float(block.dt[0]))
            vars(self).update(vars(started))
        elif self._level is not None:
            self._advance(block.values[0], float(block.dt[0]))
        self._statistics.add(block)

    def _caught_up(self, level: float | None) -> "StationaryARM":
        """Return a copy that has taken the first frame, which waited for the noise's `level`."""
        other = copy.copy(self)
        other._level = level
        other._advance(self._statistics.mean, self.time)
        return other

    def update(self, y: Any, dt: float = 1.0) -> None:
        """Take in one frame `y` of shape `dimsd` or (m,) and duration `dt`. If it is refused, nothing changes."""
        with self._following(y):
            self._take(self._intake.one_frame(y, dt, self.count))

    def extend(self, frames: Any, dt: Any = 1.0) -> None:
        """Take in a stack or an iterable of frames, with one `dt` or one for each. If any is refused, none is taken."""
        with self._following(frames) as frames:
            other = copy.copy(self)
            other._statistics, other._tracks = self._statistics.copy(), [each.copy() for each in self._tracks]
            for block in self._intake.blocks(frames, dt, self.count):
                for j in range(len(block.dt)):
                    hidden = block.hidden[j : j + 1] if block.hidden is not None and block.hidden[j].any() else None
                    other._take(Block(block.values[j : j + 1], block.dt[j : j + 1], block.first + j, hidden))
            vars(self).update(vars(other))

    def estimate(self, alpha: float | str = "auto") -> Estimate:
        """Return the reconstruction from the frames so far.

        Parameters
        ----------
        alpha : float or str
            One of the filter's alphas. Or a rule, to choose the one whose estimate is nearest to Tikhonov's under that
            rule: for "auto", that is the one of least expected error.
        """
        problem = self.model.least_squares(self._statistics, shape_noise=False)
        rule = rule_name(alpha) if isinstance(alpha, str) else "given"
        if rule == "given" and alpha not in self.alphas:
            raise ValueError(f"this filter ran alpha = {', '.join(map('{:g}'.format, self.alphas))}; got {alpha!r}")
        if self._level is None:
            level = at_alpha(self.model.search_for(problem.whitening), problem, float(np.median(self.alphas)), {}).level
            return self._caught_up(level)._read_out(problem, alpha, rule)._warn()
        return self._read_out(problem, alpha, rule)._warn()

    def _read_out(self, problem: LeastSquares, alpha: Any, rule: str) -> Estimate:
        assert self._level is not None
        solver, search, index = self._tracks[0].solver, self.model.search_for(problem.whitening), 0
        warnings: tuple[str, ...] = ()
        if rule == "given":
            index = self.alphas.index(alpha)
        elif len(self.alphas) > 1:
            guide = by_rule(search, problem, rule, tikhonov, {})
            target = guide.best.solver.mean(guide.best.data, guide.best.eps, tikhonov)
            target, warnings = target + (0 if problem.origin is None else problem.origin), guide.warnings
            gaps = (np.abs(solver.shown(each.unknown() - target)) ** 2 for each in self._tracks)
            index = int(np.argmin([self.model.operator.domain.sum(gap) for gap in gaps]))
        level, chosen = problem.noise.level or self._level, self._tracks[index]
        inflation = problem.noise.checks.inflation if self.model.noise_level is None else 1.0
        history = replace(self._history, loudness=inflation * (level / self._level) ** 2)
        data = solver.project(problem.centred, {})
        best = WeightedPosterior(solver, data, chosen.weight / self.time, problem.variance(self._level))
        choice = Choice(search, best, level, rule if len(self.alphas) > 1 else "given", warnings=warnings)
        return Estimate(self.model, problem, choice, history, chosen.unknown(), self.alphas[index])

    def _state(self) -> dict[str, Any]:
        history, runs = self._history, np.reshape(self._history.runs, (-1, 2))
        state = {"alphas": self.alphas, "step": self.step, "runs": runs, "unit": history.unit, "table": history.table}
        if self._tracks:
            state |= {"level": self._level, "unknowns": np.stack([each.unknown() for each in self._tracks])}
        return state

    def _restore(self, state: dict[str, Array]) -> None:
        if "unknowns" in state:
            runs = tuple((float(dt), int(count)) for dt, count in state["runs"])
            unit, table = float(state["unit"]), state.get("table")
            self._history = replace(self._history, time=self.time, runs=runs, unit=unit, table=table)
            self._level = float(state["level"])
            self._start(self._statistics.mean.dtype.kind == "c", list(state["unknowns"]))
