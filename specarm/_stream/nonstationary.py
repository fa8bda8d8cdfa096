"""The non-stationary ARM."""

from dataclasses import replace
from typing import Any

from specarm._accumulate import Intake
from specarm._backend import is_lazy
from specarm._checks import positive
from specarm._joint import Groups, joint_estimate
from specarm._learning import rule_name
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._results.read_out import read_out
from specarm._results.refinement import refined
from specarm._solvers import WarmStart
from specarm._stream.base import StreamFilter, intake_of
from specarm._stream.checkpoint import named
from specarm._stream.fingerprint import fingerprint, require_same
from specarm._stream.group_entries import groups_entries
from specarm._stream.wandering import Wandering
from specarm.filters import Filter, as_filter, tikhonov


class NonStationaryARM(StreamFilter):
    """The Kalman-Bucy filter for a fixed unknown; at ``dt = 1``, the Kalman filter (Lu, Niu and Werner 2020).

    Its estimate depends on each operator's frames only through their mean, so an update applies no operator, costs
    O(m) and keeps O(m) memory, and alpha can be chosen after the data have arrived.

    Parameters
    ----------
    model : Model
    process_noise : float
        Above 0, the unknown wanders: before each frame it takes a step of covariance ``process_noise * dt * Omega``,
        whatever alpha is. The estimate is then of the unknown during the last frame. This needs a prior of fixed shape.
    """

    def __init__(self, model: Model, process_noise: float = 0.0) -> None:
        super().__init__(model)
        self.process_noise = positive(process_noise, "process_noise", zero=True)
        if self.process_noise:
            model.require_linear("A filter with process_noise")
        self._wandering = Wandering(model, self.process_noise) if self.process_noise else None
        self._groups = Groups.of(model)
        self._warm: WarmStart = {}
        self._latest: tuple[Any, Estimate | None] = (None, None)

    @property
    def count(self) -> int:
        """The number of frames taken in."""
        return self._groups.count

    @property
    def time(self) -> float:
        """Their total duration, in the units of `dt`."""
        return self._groups.time

    def _joining(self, operator: Any, noise_std: Any, baseline: Any) -> tuple[Groups, int, float, Intake]:
        """Return what `Groups.joining` does for frames with these parts of their own, and what checks them."""
        if operator is None and noise_std is None and baseline is None:
            return self._groups, 0, 1.0, self._intake
        if self._wandering:
            raise ValueError(
                "process_noise needs the same operator, noise and baseline in every frame: give them to the Model, or "
                "leave process_noise out and solve short runs of frames"
            )
        model = self._groups.stating(operator, noise_std, baseline)
        return *self._groups.joining(model, operator), intake_of(model)

    def update(
        self, y: Any, dt: float = 1.0, operator: Any = None, noise_std: Any = None, baseline: Any = None
    ) -> None:
        """Take in one frame. If it is refused, the filter is unchanged.

        Parameters
        ----------
        y : array_like of shape `dimsd` or (m,)
            The average signal over the frame's duration. A masked entry of a `numpy.ma` array is not observed.
        dt : float
            That duration: the frame's noise variance is ``noise_std^2 / dt``.
        operator, noise_std, baseline : optional
            As for `Model`, in place of the model's own for this frame. The operator must take the same unknown.
        """
        with self._following(y):
            groups, index, factor, intake = self._joining(operator, noise_std, baseline)
            block, repeats = intake.one_frame(y, dt, self.count), groups.members[index].repeats
            if self._wandering:
                repeats.statistics.check(block)
                self._wandering.take(block)
            repeats.add(block.scaled(factor))
            self._groups = groups.with_frames(index, repeats, 1, factor, factor * float(block.dt[0]))

    def extend(
        self, frames: Any, dt: Any = 1.0, operator: Any = None, noise_std: Any = None, baseline: Any = None
    ) -> None:
        """Take in many frames. If any is refused, none is taken.

        Parameters
        ----------
        frames : array_like or iterable
            One frame, a stack with the frame index first, or an iterable of frames. A Dask array is reduced chunk by
            chunk on the current scheduler.
        dt : float or array_like
            Their common duration, or one for each.
        operator, noise_std, baseline : optional
            As for `update`, and common to these frames.
        """
        with self._following(frames) as frames:
            groups, index, factor, intake = self._joining(operator, noise_std, baseline)
            before, wandering = groups.members[index].repeats, self._wandering and self._wandering.copy()
            in_any_order = is_lazy(frames) and not wandering
            if in_any_order and intake.space.plain and intake.is_frame(frames.shape[1:]) and frames.size > 0:
                from specarm._corrections.dask import reduced

                dt = factor * intake.durations(dt, self.count, len(frames))
                repeats = before.merged(reduced(intake, before.instrument, frames, dt, self.count))
            else:
                repeats = before.copy()
                for block in intake.blocks(frames, dt, self.count):
                    repeats.add(block.scaled(factor))
                    if wandering:
                        wandering.take(block)
            self._wandering = wandering
            self._groups = groups.with_frames(
                index, repeats, repeats.count - before.count, factor, repeats.time - before.time
            )

    def _move_to_gpu(self) -> None:
        super()._move_to_gpu()
        self._groups, self._warm, self._latest = self._groups.of_model(self.model), {}, (None, None)
        self._wandering = self._wandering and self._wandering.moved(self.model)

    def _entries(self) -> dict[str, Any]:
        return groups_entries(self._groups) | named("wandering", self._wandering.state() if self._wandering else {})

    def merge(self, other: "NonStationaryARM") -> "NonStationaryARM":
        """Take in all that `other`, a filter of the same model, has seen. Return this filter.

        This is exact unless frames are corrected. Then those of `other` are aligned with these as a whole.
        """
        if not isinstance(other, NonStationaryARM):
            raise TypeError(f"only a NonStationaryARM can be merged; got {type(other).__name__}")
        if self._wandering or other._wandering:
            raise ValueError(Wandering.NO_MERGE)
        if other is self:
            raise ValueError("a filter cannot be merged with itself: that would count each frame twice")
        if other.model._on_host is not self.model._on_host:
            A, prints = self.model.operator, (fingerprint(self.model), fingerprint(other.model))
            with A.domain.comm.agreed():
                require_same(*prints, A.precision, "the other filter")
        with self._following(other._groups.members[0].repeats.statistics.mean):
            self._groups = self._groups.merged(other._groups.of_model(self.model))
        return self

    def estimate(self, alpha: float | str = "auto", method: str | Filter = "tikhonov") -> Estimate:
        """Return the reconstruction from the frames so far.

        Parameters
        ----------
        alpha : float or str
            The scale of the prior's precision, "auto" for the evidence's choice, or one of `specarm.RULES`.
        method : {"tikhonov", "showalter", "truncated_svd", "landweber"} or filters.Filter
            Tikhonov's is the filter's own mean. The others cut off more sharply, which suits very smooth unknowns.
        """
        return self._read_out(alpha, method)._warn()

    def _read_out(self, alpha: float | str, method: str | Filter) -> Estimate:
        alpha, chosen = checked_options(self.model, alpha, method), as_filter(method)
        key, latest = self._latest
        if latest is not None and key == (self.count, alpha, method):
            return latest
        self._latest, (own, *others) = (None, None), self._groups.members
        if self._wandering:
            problem = self.model.least_squares(own.repeats.settled().statistics, shape_noise=False)
            estimate = self._wandering.estimate(problem, alpha, chosen)
        elif any(group.count for group in others):
            estimate = joint_estimate(self.model, self._groups.used, self.time, alpha, chosen)
        else:
            settled = own.repeats.settled()
            problem = replace(
                self.model.least_squares(settled.statistics, adapts=self.model.adapts(alpha, chosen)),
                count=self.count,
                time=self.time,
            )
            estimate = read_out(self.model, problem, alpha, chosen, self._warm)
            estimate = refined(estimate, self.model, alpha, chosen, self._warm)
            estimate.corrections = settled.corrections
        self._latest = (self.count, alpha, method), estimate
        return estimate


def checked_options(model: Model, alpha: float | str, method: str | Filter) -> float | str:
    """Return `alpha` as a number or a rule's name, or raise if the options of a read-out are wrong."""
    chosen = as_filter(method)
    if isinstance(alpha, str):
        alpha = "auto" if alpha == "auto" and model.adapts(alpha, chosen) else rule_name(alpha)
    else:
        alpha = positive(alpha, "alpha")
        model.require_fixed_prior("a numeric alpha")
    if model.prior._adaptive and not model.adapts(alpha, chosen):
        raise ValueError("priors.Adaptive() learns its own scale: leave alpha and method out, or use Smoothness()")
    if model.nonnegative and chosen is not tikhonov:
        raise ValueError("nonnegative=True bounds Tikhonov's estimate: leave method out, or use nonnegative(est)")
    return alpha
