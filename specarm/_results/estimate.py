"""The result of a read-out. The mean is ready; all else is computed when first asked for, and never changes."""

import math
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from specarm._adaptive import Adapted
from specarm._backend import Array, Seed, frozen, xp_of
from specarm._checks import flat_on_grid, positive, whole
from specarm._corrections import Corrections
from specarm._errors import ConvergenceError, ModelWarning
from specarm._learning import Choice, Curve, WeightedPosterior, apply_rule, rule_name
from specarm._least_squares import LeastSquares, neighbour_correlation
from specarm._model import Model
from specarm._operators import as_numbers, squared
from specarm._results.diagnostics import Diagnostics
from specarm._results.forecast import Forecast, Time
from specarm.filters import Filter, tikhonov
from specarm.priors import Prior


def _frozen(array: Array) -> Array:
    return frozen(xp_of(array).ascontiguousarray(array))


class Estimate:
    """A reconstruction with its error bars. Get one from `solve` or from a filter's ``estimate()``.

    Error bars are the root of the expected squared error if the truth is drawn from the prior. For Tikhonov's method
    that is the posterior's standard deviation. Where the evidence leaves alpha, order or length open, they are averaged
    over these, about `mean`. Under an adaptive prior they follow the scene.

    Arrays are CuPy's if the frames were, and a `DistributedArray` if the operator is pylops-mpi's.

    Attributes
    ----------
    mean : ndarray
        The reconstruction, on the operator's `dims`; with an unknown boundary, on the frame's grid. Read-only.
    alpha : float
        The scale of the prior's precision. If the prior was adapted, this and `prior` are the stationary fit's.
    count, time : int, float
        The number of frames, and their total duration.
    model : Model
    corrections : Corrections
        What was done to the frames.
    """

    corrections = Corrections()
    _adapted: Adapted | None = None
    _is_bounded = False

    def __init__(
        self, model: Model, problem: LeastSquares, choice: Choice, method: Filter, unknown: Array, alpha: float | None
    ) -> None:
        self._problem, self._choice, self._method, self._unknown = problem, choice, method, unknown
        self._solver, self._stationary = choice.best.solver, choice
        self.model, self.count, self.time = model, problem.count, problem.time
        self._domain, self._frames = self.model.operator.domain, self.model.operator.codomain
        self._mean = _frozen(self._solver.shown(unknown))
        self.mean = self._domain.give(self._mean)
        self.alpha = choice.best.eps / self._eps_per_alpha if alpha is None else alpha
        self._stds: dict[bool, tuple[Array, float]] = {}
        self._shifts: dict[int, Array] = {}

    def _with(
        self, unknown: Array, is_bounded: bool, choice: Choice | None = None, adapted: Adapted | None = None
    ) -> "Estimate":
        """Return the estimate that goes on from this one to another `unknown`, and perhaps an adaptive `choice`."""
        other = Estimate(self.model, self._problem, choice or self._choice, self._method, unknown, self.alpha)
        other._stationary, other._adapted, other._is_bounded = self._choice, adapted, is_bounded
        return other

    def _allowed(self, values: Array) -> Array:
        return self._domain.give(values.clip(0) if self._is_bounded else values)

    def _warn(self) -> "Estimate":
        """Issue what has been found wrong. With alpha and the noise both given, nothing has been looked for yet."""
        looked = self._choice.rule != "given" or self.model.noise_level is None
        for text in self._choice.warnings + (self._remarks if looked else ()):
            warnings.warn(text, ModelWarning, stacklevel=3)
        return self

    @property
    def _remarks(self) -> tuple[str, ...]:
        """What is wrong with the operator or the repeats, whatever the fit."""
        return self.model.operator._warnings + self._problem.noise.warnings

    @property
    def _eps_per_alpha(self) -> float:
        return self.model.prior._eps_per_alpha(self._choice.level, self._problem.exposure)

    @property
    def prior(self) -> Prior:
        """The stationary prior's shape, with a learned order and length filled in. An adaptive one starts from it."""
        return self._solver.prior

    @property
    def _prior_used(self) -> str:
        return f"Adaptive(), following {self._adapted.learned.kind.name}" if self._adapted else repr(self.prior)

    @property
    def _growth(self) -> Array:
        """Each entry's noise variance over the average, if one frame showed that it grows with the signal."""
        return self._adapted.variance if self._adapted and self._problem.noise.growth is None else None

    @property
    def noise_std(self) -> Any:
        """The standard deviation of an entry of one frame at ``dt = 1``: a float, or an array if it varies."""
        return self._frames.give(self._noise_std) if np.ndim(self._noise_std) else self._noise_std

    @cached_property
    def _noise_std(self) -> Any:
        if self._growth is not None:
            return _frozen(self._choice.level * np.sqrt(self._growth).reshape(self.model.operator.dimsd))
        given = self.model.noise_std
        return self._choice.level * self._problem.noise.relative_std if given is None else given

    @cached_property
    def _observed(self) -> Array:
        observed = self._problem.whitening.observed
        frame = self._problem.frame if observed is None else np.where(observed, self._problem.frame, np.nan)
        return _frozen(frame.reshape(self.model.operator.dimsd))

    @property
    def data(self) -> Array:
        """The time-weighted mean frame, on `dimsd`; NaN where an entry was never observed."""
        return self._frames.give(self._observed)

    @cached_property
    def _predicted(self) -> Array:
        frame = self.model.operator._matvec(self._unknown)
        frame = frame + self._solver.whitening.fitted_baseline(self._problem.frame - frame)
        return _frozen(frame.reshape(self.model.operator.dimsd))

    @property
    def predicted(self) -> Array:
        """The frame that the estimate and the fitted baseline give, on `dimsd`."""
        return self._frames.give(self._predicted)

    @property
    def residual(self) -> Array:
        """`data` less `predicted`."""
        return self._frames.give(self._observed - self._predicted)

    @cached_property
    def _dimension(self) -> tuple[float, float]:
        return self._solver.dimension(self._choice.best.eps)

    @property
    def effective_dimension(self) -> float:
        """The number of modes that the data determine, rather than the prior."""
        return self._dimension[0]

    @property
    def effective_dimension_error(self) -> float:
        """Its standard error: 0 unless it comes from random probes."""
        return self._dimension[1]

    def _shift(self, part: WeightedPosterior) -> Array:
        """Return how far a component's mean lies from ours, (n,)."""
        if len(self._choice.posteriors) == 1:
            return 0 * self._unknown
        if (shift := self._shifts.get(id(part))) is not None:
            return shift
        origin, solver = 0 if self._problem.origin is None else self._problem.origin, part.solver
        try:
            mean = (solver.rough_mean if self._choice.is_pooled else solver.mean)(part.data, part.eps, self._method)
            shift = mean + origin - self._unknown
        except ConvergenceError:  # its variance still counts
            shift = 0 * self._unknown
        if not self._choice.search.family.exact:
            self._shifts[id(part)] = shift
        return shift

    @cached_property
    def _offset(self) -> Array:
        """One standard deviation of the error (n,) from rounding that neighbours have in common."""
        noise, best = self._problem.noise, self._choice.best
        if (noise.is_given and self._choice.rule == "given") or not noise.offset:
            return self._domain.xp.broadcast_to(self._domain.xp.zeros(1), self._unknown.shape)
        frame = np.full_like(self._problem.frame, noise.offset)
        if np.ndim(self._problem.origin) == 0 and self._problem.origin is not None:  # the prior's mean moves with it
            return np.full_like(self._unknown, noise.offset / self.model.operator._flat_gain)
        return best.solver.mean(best.solver.project(frame, {}), best.eps, tikhonov)

    def _std(self, bias: bool) -> tuple[Array, float]:
        if bias not in self._stds:
            total = error = 0.0
            for part in self._choice.for_variances if bias else [self._choice.best]:
                variance, part_error = part.solver.variance(part.eps, self._method, bias)
                total, error = total + part.weight * part.noise * variance, error + part.weight * part_error
            if bias and len(parts := self._choice.posteriors) > 1:
                total += sum(part.weight * squared(self._solver.shown(self._shift(part))) for part in parts)
            offset = np.abs(self._solver.shown(self._offset)) if bias else 0
            self._stds[bias] = _frozen(np.hypot(np.sqrt(total), offset)), error
        return self._stds[bias]

    def std(self, bias: bool = True) -> Array:
        """Return the error bar of each entry of `mean`.

        Parameters
        ----------
        bias : bool
            False leaves out what the data cannot resolve, and gives only the scatter that the noise causes.
        """
        return self._domain.give(self._std(bool(bias))[0])

    @property
    def std_error(self) -> float:
        """The rms relative error of `std()`: 0 unless it comes from random samples."""
        return self._std(True)[1]

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends within which each entry lies with probability `level`.

        For a complex unknown they bound the real and the imaginary part separately.
        """
        if not positive(level, "level") < 1:
            raise ValueError(f"level is a probability between 0 and 1, such as 0.95; got {level!r}")
        half = ndtri(0.5 + level / 2) * self._std(True)[0] * ((1 + 1j) / math.sqrt(2) if self._solver.is_complex else 1)
        return self._allowed(self._mean - half), self._domain.give(self._mean + half)

    def sample(self, count: int = 1, rng: Seed = None) -> Array:
        """Draw `count` unknowns that the data allow, of shape ``(count, *mean.shape)``."""
        count = whole(count, "count", 0)
        rng, parts = self._domain.comm.common(np.random.default_rng(rng)), self._choice.posteriors
        samples = self._domain.xp.empty((count, *self._mean.shape), self._mean.dtype)
        chosen = rng.choice(len(parts), count, p=[part.weight for part in parts])
        for index in np.argsort(chosen, kind="stable").tolist():  # so that each posterior is factorised once
            sample, part = samples[index], parts[chosen[index]]
            error = math.sqrt(part.noise) * part.solver.draw(part.eps, self._method, True, rng)
            # Either sign of the shift keeps the samples centred on `mean`, with the variance that `std` reports.
            error = error + rng.choice([-1, 1]) * self._shift(part)
            sample[...] = self._mean + part.solver.shown(error + rng.standard_normal() * self._offset)
        return self._allowed(samples)

    def _weights(self, weights: Any) -> Array:
        """Return the conjugate of a functional's weights, on the whole flat unknown."""
        weights = self._domain.take(weights, "weights")
        with self._domain.comm.agreed():
            weights = flat_on_grid(as_numbers(weights, "weights", in_place=True), self._mean.shape, "weights")
        if weights.dtype.kind == "c" and not self._solver.is_complex:
            raise ValueError(
                "the unknown is real, so the weights must be too; take their real and imaginary parts in turn"
            )
        padded = np.zeros_like(self._unknown)
        self._solver.shown(padded)[...] = weights.conj().reshape(self._mean.shape)
        return padded

    def _inner(self, w: Array, u: Array) -> Any:
        return self._domain.total(np.vdot(w, u)).item()

    def functional(self, weights: Any) -> tuple[Any, float]:
        """Return ``sum(weights * mean)`` and its error bar: an area, a flux, or one entry less another.

        Parameters
        ----------
        weights : array_like
            Of the shape of `mean`.
        """
        w, variance = self._weights(weights), 0.0
        for part in self._choice.posteriors:
            spread = abs(self._inner(w, self._shift(part))) ** 2
            variance += part.weight * (part.noise * part.solver.quadratic(w, part.eps, self._method, True) + spread)
        return self._inner(w, self._unknown), math.hypot(math.sqrt(variance), abs(self._inner(w, self._offset)))

    _forecaster: ClassVar[type[Forecast]] = Forecast

    @cached_property
    def _rms_forecast(self) -> Forecast:
        now = math.sqrt(self._domain.mean(self._std(True)[0] ** 2))
        return self._forecaster(self._problem, self._choice, self._method, now, None)

    def _forecast(self, weights: Any) -> Forecast:
        if weights is None:
            return self._rms_forecast
        now, w = self.functional(weights)[1], self._weights(weights)
        return self._forecaster(self._problem, self._choice, self._method, now, w)

    def forecast(self, times: Any, weights: Any = None, *, probability: float = 0.5) -> Array:
        """Return the rms error bar, or that of the functional with `weights`, at each of the total `times`.

        Parameters
        ----------
        times : float or array_like
            In the units of `dt`.
        weights : array_like, optional
            Of the shape of `mean`.
        probability : float
            That the error bar will be no larger. It is uncertain because new data change a fitted prior and noise.
        """
        forecast = self._forecast(weights)
        stds = [forecast.std(positive(t, "each time") / self.time, probability) for t in np.ravel(times)]
        return np.reshape(stds, np.shape(times))[()]

    def time_to(self, std: float, weights: Any = None, *, probability: float = 0.5) -> Time:
        """Return the total time at which the rms error bar, or that of the functional with `weights`, reaches `std`.

        Parameters
        ----------
        std : float
            The target, in the units of `mean` or of the functional.
        weights : array_like, optional
            Of the shape of `mean`.
        probability : float
            That this time will be enough. Plan with 0.9: where the error bar falls slowly, it can be far longer.

        Returns
        -------
        float
            In the units of `dt`, and below `time` if the target has already been reached. It is inf if there is a floor
            above `std`, and then its `reason` says what sets it.
        """
        return self._forecast(weights).time_to(positive(std, "std"), probability)

    def curve(self, rule: str | None = None) -> Curve:
        """Return what a rule looks at, against alpha and under the chosen prior; by default the rule that was used."""
        name = rule_name(rule or ("evidence" if self._choice.rule == "given" else self._choice.rule))
        fitted = name == "evidence" and self._problem.noise.level is None
        method = tikhonov if self._method.fixed_gain else self._method
        curve = apply_rule(name, self._stationary.spectrum, None if fitted else self._choice.best.noise, method)
        return replace(curve, alpha=curve.alpha / self._eps_per_alpha, best=curve.best / self._eps_per_alpha)

    def picard(self) -> tuple[Array, Array]:
        """Return falling singular values and the size of the data's coefficient on each, for a Picard plot.

        Both are in units of the mean frame's noise, and the singular values include the prior's standard deviation:
        data that follow the model lie near ``sqrt(1 + s^2)``. Large problems give an rms value for each group of modes.
        """
        gain, _, count, power = self._stationary.spectrum.by_falling_gain()
        return np.sqrt(gain / self._stationary.best.eps), np.sqrt(power / count / self._choice.best.noise)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """How the estimate was reached, and how well the model fits. Print it."""
        problem, choice, whitening = self._problem, self._choice, self._solver.whitening
        residual = whitening.apply(problem.frame - self._predicted.ravel())
        noise, checks = problem.variance(choice.level), problem.noise.checks
        spectrum, eps = None if self._adapted else choice.rough_spectrum, np.array(choice.best.eps)
        used = spectrum.free + float(spectrum.dimension(eps)) if spectrum else self.effective_dimension
        dof = max(whitening.dof - used, 1e-9)
        chi2 = whitening.space.dot(residual, residual) / (noise * dof)
        found = choice.warnings + self._remarks
        if choice.rule == "given" and chi2 > 1.5 + 8 / math.sqrt(dof) and not self._method.fixed_gain:
            found += (
                f"The residual is {math.sqrt(chi2):.3g} times the noise: alpha is too large, or the model is wrong.",
            )
        coloured = whitening.correlation is not problem.whitening.correlation
        return Diagnostics(
            engine=choice.search.family.engine,
            reason=choice.search.reason,
            rule=choice.rule,
            prior=self._prior_used,
            noise=problem.noise.note
            + "; it grows with the signal" * (self._growth is not None)
            + ("; it is correlated between entries" if coloured else ""),
            reduced_chi2=chi2,
            residual_correlation=neighbour_correlation(whitening.on_grid(residual), self._frames),
            rule_disagreement=choice.disagreement,
            frame_correlation=checks.correlation,
            drift=checks.drift,
            outliers=self.corrections.among_all(checks.outliers),
            corrections=str(self.corrections) if self.corrections else "",
            model_error=math.sqrt(choice.misfit / noise),
            warnings=found,
        )

    def __repr__(self) -> str:
        shape = (self._domain.size,) if self._domain.scattered else self._mean.shape
        noise = float(np.nanmean(np.square(self._noise_std))) ** 0.5
        return (
            f"Estimate(shape={shape}, frames={self.count}, alpha={self.alpha:.4g}, prior={self._prior_used}, "
            f"noise_std={noise:.4g}, engine={self._choice.search.family.engine!r})"
        )
