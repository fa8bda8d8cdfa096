"""The non-stationary ARM, and the one-call `solve` that is a few lines over it."""

from typing import Any

from specarm import _policy as policy
from specarm._backend import is_lazy
from specarm._checks import one_of, positive
from specarm._errors import ConvergenceError
from specarm._filters import FILTERS
from specarm._krylov import MAXITER
from specarm._learning import at_alpha, by_rule, rule_name
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._solvers import WarmStart
from specarm._stream.base import StreamFilter
from specarm._stream.fingerprint import fingerprint, require_same


class NonStationaryARM(StreamFilter):
    """The Kalman-Bucy filter for a fixed unknown; at ``dt = 1``, the Kalman filter (Lu, Niu and Werner 2020).

    Its estimate depends on the frames only through their mean, so an update applies no operator, costs O(m) and keeps
    O(m) memory, and alpha can be chosen after the data have arrived.

    Parameters
    ----------
    model : Model
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._warm: WarmStart = {}
        self._latest: tuple[Any, Estimate | None] = (None, None)

    def update(self, y: Any, dt: float = 1.0) -> None:
        """Take in one frame. If it is refused, the filter is unchanged.

        Parameters
        ----------
        y : array_like of shape `dimsd` or (m,)
            The average signal over the frame's duration. A masked entry of a `numpy.ma` array is not observed.
        dt : float
            That duration: the frame's noise variance is ``noise_std^2 / dt``.
        """
        with self._following(y):
            block = self._intake.one_frame(y, dt, self.count)
            self._folded.check(block)
            self._backlog.add(block, self._folded)

    def extend(self, frames: Any, dt: Any = 1.0) -> None:
        """Take in many frames. If any is refused, none is taken.

        Parameters
        ----------
        frames : array_like or iterable
            One frame, a stack with the frame index first, or an iterable of frames. A Dask array is reduced chunk by
            chunk on the current scheduler.
        dt : float or array_like
            Their common duration, or one for each.
        """
        with self._following(frames) as frames:
            intake = self._intake
            if is_lazy(frames) and intake.space.plain and intake.is_frame(frames.shape[1:]) and frames.size > 0:
                from specarm._accumulate.dask import reduced

                self._statistics = self._statistics.merged(reduced(intake, frames, dt, self.count))
                return
            statistics = self._statistics.copy()
            for block in intake.blocks(frames, dt, self.count):
                statistics.add(block)
            self._statistics = statistics

    def _move_to_gpu(self) -> None:
        super()._move_to_gpu()
        self._warm, self._latest = {}, (None, None)

    def merge(self, other: "NonStationaryARM") -> "NonStationaryARM":
        """Take in all that `other`, a filter of the same model, has seen, exactly. Return this filter."""
        if not isinstance(other, NonStationaryARM):
            raise TypeError(f"only a NonStationaryARM can be merged; got {type(other).__name__}")
        if other is self:
            raise ValueError("a filter cannot be merged with itself: that would count each frame twice")
        if other.model._on_host is not self.model._on_host:
            A, prints = self.model.operator, (fingerprint(self.model), fingerprint(other.model))
            with A.domain.comm.agreed():
                require_same(*prints, A.precision, "the other filter")
        with self._following(other._statistics.mean):
            self._statistics = self._statistics.merged(other._statistics.in_space(self._intake.space))
        return self

    def estimate(self, alpha: float | str = "auto", method: str = "tikhonov") -> Estimate:
        """Return the reconstruction from the frames so far.

        Parameters
        ----------
        alpha : float or str
            The scale of the prior's precision, "auto" for the evidence's choice, or one of `specarm.RULES`.
        method : {"tikhonov", "showalter"}
            Tikhonov's is the filter's own mean. Showalter's cuts off more sharply, which suits very smooth unknowns.
        """
        return self._read_out(alpha, method)._warn()

    def _read_out(self, alpha: float | str, method: str) -> Estimate:
        alpha, chosen = _checked_options(self.model, alpha, method), FILTERS[method]
        key, latest = self._latest
        if latest is not None and key == (self.count, alpha, method):
            return latest
        self._latest = None, None
        problem = self.model.least_squares(self._statistics)
        search, named = self.model.search_for(problem.whitening), isinstance(alpha, str)
        search.begin()
        # An alpha that was chosen for the user can be chosen again, unless the user has limited the steps.
        can_retry = named and search.family.least_noise and self.model.settings.maxiter == MAXITER
        retries = policy.RETRIES if can_retry else ()
        for caution in (1, *retries):
            warm = dict(self._warm) if caution == 1 else {}
            try:
                if isinstance(alpha, str):
                    choice = by_rule(search, problem, alpha, chosen, warm, caution)
                else:
                    choice = at_alpha(search, problem, alpha, warm)
                unknown = choice.best.solver.mean(choice.best.data, choice.best.eps, chosen)
                break
            except ConvergenceError:
                if caution == (1, *retries)[-1]:
                    raise
        choice.search.family.gram.found_mean()
        if problem.origin is not None:
            unknown += problem.origin
        estimate = Estimate(self.model, problem, choice, chosen, unknown, None if isinstance(alpha, str) else alpha)
        self._warm, self._latest = dict(warm), ((self.count, alpha, method), estimate)
        return estimate


def _checked_options(model: Model, alpha: float | str, method: str) -> float | str:
    one_of(method, tuple(FILTERS), "method")
    if isinstance(alpha, str):
        return rule_name(alpha)
    alpha = positive(alpha, "alpha")
    model.require_fixed_prior("a numeric alpha")
    return alpha


def solve(
    A: Any, frames: Any, alpha: float | str = "auto", dt: Any = 1.0, method: str = "tikhonov", **model_options: Any
) -> Estimate:
    """Reconstruct u from frames ``y_i = A u + noise``, with error bars and nothing to tune.

    With ``t = sum(dt)`` and the time-weighted mean frame ``ybar``, the mean minimises
    ``t |Sigma^(-1/2) (A u - ybar)|^2 + alpha |Omega^(-1/2) (u - m0)|^2``.

    Parameters
    ----------
    A : Model, or anything that `as_operator` takes
    frames : array_like or iterable
        One frame of shape `dimsd`, a stack with the frame index first, or an iterable of frames.
    alpha : float or str
        The scale of the prior's precision, "auto" for the evidence's choice, or one of `specarm.RULES`. A number needs
        a prior of fixed shape.
    dt : float or array_like
        The frames' common duration, or one for each.
    method : {"tikhonov", "showalter"}
    **model_options
        Passed to `Model`: `noise_std`, `prior`, `baseline`, `mask` and so on.

    Returns
    -------
    Estimate
    """
    if isinstance(A, Model) and model_options:
        raise TypeError(f"A is already a Model, so pass {', '.join(model_options)} to Model(...) instead")
    stream = NonStationaryARM(A if isinstance(A, Model) else Model(A, **model_options))
    _checked_options(stream.model, alpha, method)  # before an iterable of frames is used up
    stream.extend(frames, dt)
    return stream._read_out(alpha, method)._warn()
