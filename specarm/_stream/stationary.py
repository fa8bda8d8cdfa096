"""The stationary ARM, and what it shares with any filter whose gain never changes."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._accumulate import Block, pooled_level
from specarm._accumulate.frame_checks import FrameChecks
from specarm._backend import Array, on_gpu
from specarm._checks import one_of, positive
from specarm._learning import Choice, WeightedPosterior, at_alpha, by_rule, rule_name
from specarm._least_squares import LeastSquares
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._solvers import ModalSolver
from specarm._stream.base import StreamFilter
from specarm._stream.history import STEPS, History
from specarm._stream.pair_history import PairHistory
from specarm._stream.pair_stepping import pair_track
from specarm._stream.recursions import Averaging, Recursion
from specarm._stream.stepping import Track, track
from specarm.filters import tikhonov

_VECTORS = ("unknowns", "companions")
"""The stored names of `Track.vectors`."""


def _for_fixed_gain(checks: FrameChecks) -> FrameChecks:
    """Return the checks with our own warning about drift: a fixed gain does not estimate the frames' average."""
    ours = (
        f"The frames drift: their trend is {(checks.drift or 0) ** 0.5:.3g} times what noise would give. This filter "
        "lags behind, and its error bars assume a fixed unknown. Correct the drift, or follow an unknown that wanders "
        "with NonStationaryARM(model, process_noise=...)."
    )
    texts = tuple(ours if text.startswith("The frames drift") else text for text in checks.warnings)
    return replace(checks, warnings=texts)


class FixedGainFilter(StreamFilter):
    """A filter that steps its state with each frame, for each of its `alphas`, by a gain that the prior sets."""

    def __init__(self, model: Model, alpha: Any, method: str | Recursion) -> None:
        super().__init__(model)
        if isinstance(alpha, str) or np.ndim(alpha) > 1 or np.size(alpha) == 0:
            raise ValueError(
                f"the gain is set before data arrive, so alpha must be a number or a list of them; got {alpha!r}"
            )
        self.alphas = tuple(positive(value, "alpha") for value in (alpha if np.ndim(alpha) else [alpha]))
        model.require_linear("A filter of fixed gain")
        model.require_fixed_prior("a numeric alpha")
        self._method, self._level = method, model.noise_level
        self._history = History(STEPS[method].factor) if isinstance(method, str) else PairHistory.of(method)
        self._tracks: list[Track] = []

    def _start(self, is_complex: bool, origins: list[list[Array]]) -> None:
        """Make each alpha's track from its `Track.vectors`."""
        solver, method = self.model.search_for(self.model.whitening(is_complex)).family.solver, self._method
        weights = [alpha * self.model.prior._eps_per_alpha(self._level, 1.0) for alpha in self.alphas]
        self._tracks = [
            track(solver, STEPS[method], weight, *vectors)
            if isinstance(method, str)
            else pair_track(solver, method, weight, self._history.time, *vectors)
            for weight, vectors in zip(weights, origins, strict=True)
        ]

    def _move_to_gpu(self) -> None:
        super()._move_to_gpu()
        if self._tracks:
            self._start(self._tracks[0].solver.whitening.is_complex, [each.vectors() for each in self._tracks])

    @cached_property
    def _largest_gain(self) -> float:
        return self.model.search_for(self.model.whitening(False)).family.solver.largest_gain()

    def _require_stable(self, dt: float) -> None:
        """Raise unless a step of this length can be taken."""
        raise NotImplementedError

    def _stays_single(self, y: Array, dt: float, energy: float) -> bool:
        """Say whether a frame on a GPU, with this sum of squares, is so noisy that its own precision will do."""
        solver = self._tracks[0].solver
        if not (on_gpu(y) and y.dtype == (np.complex64 if solver.whitening.is_complex else np.float32)):
            return False
        if not (isinstance(solver, ModalSolver) and solver.whitening.plain and self._level):
            return False
        rms, noise = math.sqrt(energy / y.size), self._level / math.sqrt(dt)
        return 1e-15 < rms < min(policy.SINGLE_STEP * noise, 1e15)

    def _advance(self, y: Array, dt: float, energy: float = 0.0) -> None:
        """Step every track by a frame with this sum of squares. If this raises, the estimate is unchanged."""
        self._require_stable(dt)
        is_complex = y.dtype.kind == "c" or self._statistics.mean.dtype.kind == "c" or self.model.is_complex
        if not self._tracks:
            self._start(is_complex, [[self.model.prior_mean]] * len(self.alphas))
        elif is_complex != self._tracks[0].solver.whitening.is_complex:
            self._start(is_complex, [each.vectors() for each in self._tracks])
        if not self._stays_single(y, dt, energy):
            y = y.astype(complex if is_complex else float, copy=False)
        prepared = self._tracks[0].prepare(y)
        self._tracks = [each.step(prepared, dt) for each in self._tracks]
        self._history = self._history.after(dt)

    def _take(self, block: Block) -> None:
        """Take in a block of one frame. If this raises, the filter is unchanged."""
        if block.hidden is not None:
            raise ValueError(
                f"frame {block.first} is masked, but a fixed gain needs the same entries in every frame: use "
                "Model(mask=...), or NonStationaryARM"
            )
        energy = self._statistics.check(block)
        if self._level is None and self.count == 1:
            both = self._statistics.copy()
            both.add(block)
            started = self._caught_up(pooled_level(both, self.model.mask))
            started._advance(block.values[0], float(block.dt[0]), energy)
            vars(self).update(vars(started))
        elif self._level is not None:
            self._advance(block.values[0], float(block.dt[0]), energy)
        self._statistics.add(block)

    def _caught_up(self, level: float | None) -> "FixedGainFilter":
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
        problem.noise.checks = _for_fixed_gain(problem.noise.checks)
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
        history, step = self._history, self._method if isinstance(self._method, str) else self._method.name
        state: dict[str, Any] = {"alphas": self.alphas, "step": step, "runs": np.reshape(history.runs, (-1, 2))}
        state |= {"unit": history.unit, "table": history.table}
        if self._tracks:
            vectors = zip(*(each.vectors() for each in self._tracks), strict=True)
            state |= {"level": self._level} | dict(zip(_VECTORS, map(np.stack, vectors), strict=False))
        return state

    def _restore(self, state: dict[str, Array]) -> None:
        if "unknowns" in state:
            runs = tuple((float(dt), int(count)) for dt, count in state["runs"])
            unit, table = float(state["unit"]), state.get("table")
            self._history = replace(self._history, time=self.time, runs=runs, unit=unit, table=table)
            self._level = float(state["level"])
            stacks = [state[name] for name in _VECTORS[: 1 if isinstance(self._method, str) else 2]]
            self._start(self._statistics.mean.dtype.kind == "c", list(map(list, zip(*stacks, strict=True))))


class StationaryARM(FixedGainFilter):
    """3DVAR in continuous time: each frame corrects the estimate by the prior's gain (Lu, Niu and Werner 2020).

    It forgets old frames, so its error stops falling: the variance settles at half the prior's. Error bars are computed
    from that true variance and the remaining bias. They assume a fixed unknown, and are too narrow for one that
    wanders: follow that with ``NonStationaryARM(model, process_noise=...)``.

    Parameters
    ----------
    model : Model
        Its prior must be of fixed shape. If it gives no noise, the gain is set by the first two frames' scatter, and
        error bars by that of all frames.
    alpha : float or sequence of float
        The scale of the prior's precision. Several are run side by side, and `estimate` chooses among them.
    step : {"exact", "3dvar", "euler"}
        How a frame's duration is integrated: exactly, or by the implicit or the explicit Euler method.
    average : bool
        Report the filter's average over all the time so far. Its variance keeps falling, like the non-stationary
        filter's, and its bias falls like 1 / time instead of exponentially. The two Euler methods average their
        iterates, each weighted by its frame's `dt`.
    """

    def __init__(self, model: Model, alpha: Any, step: str = "exact", *, average: bool = False) -> None:
        if not isinstance(average, bool | np.bool_):
            raise TypeError(f"average must be True or False; got {average!r}")
        self.step, self.average = one_of(step, tuple(STEPS), "step"), bool(average)
        super().__init__(model, alpha, Averaging(step) if average else step)

    def _require_stable(self, dt: float) -> None:
        weight = min(self.alphas) * self.model.prior._eps_per_alpha(self._level, 1.0)
        if self.step == "euler" and not dt * self._largest_gain < 2 * weight:
            raise ValueError(
                f"Euler's step is unstable at dt = {dt:g}: the largest stable dt is just below "
                f"{2 * weight / self._largest_gain:.6g}. Use a shorter dt, a larger alpha, or step='exact'."
            )
