"""The data's side of the problem, on the grid that holds the unknown and in units that suit single precision."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import locally
from specarm._adaptive.scene import broadly
from specarm._backend import Array, raising
from specarm._learning import Choice, WeightedPosterior
from specarm._least_squares import Whitening
from specarm._operators import Convolution, Dense, Grid, Operator, RealDomain, circulant_times
from specarm._solvers import Coordinates, suits_single


def is_small(grid: Grid, operator: Operator) -> bool:
    """Say whether problems on this `grid` are solved exactly."""
    return grid.basis.size <= policy.FACTORED_ADAPTIVE and not operator.domain.distributed


class Likelihood:
    """``norm(K x - z)^2`` for grids x, with noise of variance 1 in each entry of z.

    Parameters
    ----------
    whitening : Whitening
    fit : WeightedPosterior
        The stationary one, whose noise and kind of grid this takes.
    frame : ndarray of shape (m,)
        The mean frame, less that of the prior's mean.
    unit : float
        The unknown that x = 1 stands for.

    Attributes
    ----------
    z : ndarray
        The whitened frame, flat.
    symbol : ndarray
        The diagonal of K* K in the grid's basis, roughly, on the grid of its modes.
    stiffest : float
        The greatest weight that a difference may have.
    """

    def __init__(self, whitening: Whitening, fit: WeightedPosterior, frame: Array, unit: float) -> None:
        prior, noise = fit.solver.prior, fit.noise**0.5
        self.whitening, self.unit, self._frame, self._noise, self._fit = whitening, unit, frame, noise, fit
        self._operator, self.space, coordinates = whitening.operator, whitening.space, Coordinates(whitening, prior)
        assert coordinates.grid
        self.grid: Grid = coordinates.grid
        self.basis, self.dims, self.is_complex = self.grid.basis, self.grid.basis.dims, whitening.parts == 2
        self.is_small = is_small(self.grid, self._operator)
        z, self._scale = whitening.apply(frame) / noise, unit / noise
        single = self._operator._wraps and suits_single(self.basis.size, fit.solver.settings)
        single = single and float(np.abs(z).max()) < policy.SINGLE_ADAPTIVE
        self.real_type = np.float32 if single else np.float64
        self.dtype = np.result_type(self.real_type, np.complex64) if self.is_complex else np.dtype(self.real_type)
        self.z = z.astype(self.dtype)
        self.symbol = (self._scale**2 * coordinates.symbol).astype(self.real_type).reshape(self.basis.spectrum)
        self.stiffest = policy.STIFFEST * float(self.symbol.max())
        self._factor: Array = None
        self._plain, self._unevenness = whitening, 1.0
        self._variance: Array = None
        self._transfer: Array = None
        self._products: Operator = self._operator
        if self._operator._wraps:
            transfer = self._scale * self.grid.transfer.reshape(self.basis.spectrum)
            self._transfer = transfer.astype(self.real_type if transfer.dtype.kind == "f" else "DF"[single])

    @classmethod
    def of(cls, choice: Choice, frame: Array, unit: float) -> "Likelihood":
        """Return that of the stationary `choice` for `frame`. If that formed the operator's matrix, this uses it."""
        fit, stored = choice.best, choice.search.family.gram.stored
        made = cls(fit.solver.whitening, fit, frame, unit)
        if stored is not None and not made._operator.explicit:
            made._products = RealDomain(Dense(stored)) if fit.solver.whitening.split else Dense(stored)
        return made

    @property
    def is_mostly_margin(self) -> bool:
        """Whether the PSF is about as large as a large frame, so that every step is dear and no patch is cheaper."""
        return self.basis.size > max(policy.TRIED_UP_TO, 3 * math.prod(self.shown_dims))

    @property
    def shown_dims(self) -> tuple[int, ...]:
        """The shape of the reported window."""
        return tuple(part.stop - part.start for part in self._window)

    @property
    def stationary(self) -> Array:
        """The stationary prior's precision, on the grid of the modes."""
        prior, eps = self._fit.solver.prior, self._fit.eps
        return (prior._precisions(self.basis, None) * eps * self._scale**2).reshape(self.basis.spectrum)

    def part(self, part: tuple[slice, ...], x: Array) -> tuple["Likelihood", Array]:
        """Return the likelihood of a `part` of a blurred frame alone, and its own grid with the entries of `x`."""
        A: Any = self._operator
        weights, frame = self._plain.weights, self._frame.reshape(A.dimsd)[part]
        weights = None if weights is None else weights.reshape(A.dimsd)[part].ravel()
        blur = Convolution(A.psf, frame.shape, "unknown", A.center)._in(self.basis.xp)
        whitening = replace(self._plain, operator=blur, weights=weights)
        other = Likelihood(whitening, self._fit, frame.ravel(), self.unit)
        if self._variance is not None:
            other = other.with_variance(self._variance.reshape(A.dimsd)[part].ravel())
        starts = (
            at.start + own.start - its.start for at, own, its in zip(part, self._window, other._window, strict=True)
        )
        for axis, (start, n) in enumerate(zip(starts, other.dims, strict=True)):
            x = x.take(self.basis.xp.asarray((np.arange(n) + start) % x.shape[axis]), axis)
        return other, x.astype(other.dtype)

    def _changed(self, **parts: object) -> "Likelihood":
        if self.is_small:
            self._dense  # noqa: B018 (so that all copies share it)
        other = copy.copy(self)
        for name in ("pull", "matrix", "root", "strength", "ground_strength", "_probes"):
            vars(other).pop(name, None)
        vars(other).update(parts)
        return other

    def with_data(self, z: Array, factor: Array) -> "Likelihood":
        """Return the likelihood of other whitened data `z`, each entry weighted by a further `factor`."""
        symbol = self.symbol * (self.space.mean(factor**2) if np.ndim(factor) else factor**2)
        return self._changed(z=(z * factor).astype(self.dtype), _factor=factor, symbol=symbol)

    def with_variance(self, variance: Array) -> "Likelihood":
        """Return it with each entry's noise `variance` (m,) multiplied by this."""
        whitening, typical = self.whitening.weighted(variance**-0.5), float(np.exp(np.log(variance).mean()))
        z, local = (whitening.apply(self._frame) / self._noise).astype(self.dtype), 1.0
        if self._operator._flat_gain:  # each entry of a blur's unknown is seen by those around it
            local = self.around(locally((typical / variance).reshape(self._operator.dimsd), 1)).astype(self.real_type)
        return self._changed(
            whitening=whitening, z=z, symbol=self.symbol / typical, _unevenness=local, _variance=variance
        )

    def _fitted(self, u: Array, where: tuple[slice, ...], **beyond: Any) -> Array:
        u = u[tuple(slice(max(n - part.start, 0)) for part, n in zip(where, self.dims, strict=True))]
        margins = [(part.start, n - part.start - k) for part, n, k in zip(where, self.dims, u.shape, strict=True)]
        return np.pad(u, margins, **beyond)

    @cached_property
    def _window(self) -> tuple[slice, ...]:
        pairs = zip(self.grid.inside, self._operator.window, strict=True)
        return tuple(slice(inside.start + part.start, inside.start + part.stop) for inside, part in pairs)

    def around(self, shown: Array, mode: str = "edge") -> Array:
        """Continue an array on the reported window over the whole grid, in this `mode` of `numpy.pad`."""
        return self._fitted(shown, self._window, mode=mode)

    def from_unknown(self, u: Array) -> Array:
        """Return a grid that holds the flat unknown `u` (n,), and continues it."""
        u = (u / self.unit).astype(self.dtype).reshape(self._operator.dims)
        return self._fitted(u, self.grid.inside, mode="edge")

    def bound(self, lowest: Array) -> Array:
        """Return a bound on the unknown, a number or (n,), as one on the grid."""
        return self.from_unknown(lowest) if np.ndim(lowest) else lowest / self.unit

    def to_unknown(self, x: Array) -> Array:
        """Return the flat unknown (n,) that the grid `x` holds, in double precision."""
        return self.grid.crop(x, self.grid.inside).astype(complex if self.is_complex else float) * self.unit

    def shown(self, x: Array) -> Array:
        """Return the reported window of the grid `x`."""
        return self.grid.crop(x, self._window).reshape(self.shown_dims)

    @cached_property
    def blind(self) -> Array:
        """1 on the grid past the reported window and within a blur's masked holes, else 0; None if there are none."""
        hidden, observed = self.basis.xp.zeros(self.shown_dims), None
        if self._operator._boundary and (observed := self.whitening.observed) is not None:
            hidden = locally(1.0 * ~observed.reshape(hidden.shape), 1) > 0.7
        if observed is None and hidden.size == self.basis.size:
            return None
        return self._fitted(hidden.astype(self.real_type), self._window, constant_values=1)

    def filtered(self, x: Array, gains: Array) -> Array:
        """Multiply the modes of the grid `x` by `gains`."""
        coefficients = self.basis.forward(x.ravel())
        coefficients *= gains.ravel()
        return self.basis.inverse(coefficients, overwrite=True).reshape(self.dims)

    def predicted(self, x: Array) -> Array:
        """Return the frame (m,) of the grid `x` over the noise, before it is whitened."""
        if self._transfer is None:
            return self._scale * self._products._matvec(self.grid.crop(x, self.grid.inside))
        return circulant_times(x, self._transfer, self.dims, self._operator.dimsd, not self.is_complex).ravel()

    def forward(self, x: Array) -> Array:
        """Return K x."""
        z = self.whitening.apply(self.predicted(x)).astype(self.dtype, copy=False)
        return z if self._factor is None else z * self._factor

    def adjoint(self, z: Array) -> Array:
        """Return the grid K* z."""
        y, A = self.whitening.adjoint(z if self._factor is None else z * self._factor), self._operator
        if self._transfer is None:
            return self.grid.embed(self._scale * self._products._rmatvec(y), self.grid.inside).reshape(self.dims)
        y = y.astype(self.dtype, copy=False).reshape(A.dimsd)
        x = circulant_times(y, self._transfer, self.dims, self.dims, not self.is_complex, adjoint=True)
        return x.astype(self.dtype, copy=False)

    def normal(self, x: Array) -> Array:
        """Return K* K x."""
        if self._operator._boundary == "periodic" and self.whitening.plain and not np.ndim(self._factor):
            return self.filtered(x, self.symbol)
        return self.adjoint(self.forward(x))

    @cached_property
    def pull(self) -> Array:
        """The grid K* z."""
        return self.adjoint(self.z)

    @cached_property
    def strength(self) -> tuple[float, Array]:
        """The typical diagonal entry of K* K, and each one."""
        typical = float(np.average(self.symbol.ravel(), weights=self.basis.counts))
        return typical, typical * self._unevenness

    @cached_property
    def ground_strength(self) -> Array:
        """What K* K does to a ground that changes slowly, on the grid."""
        return broadly(self.normal(self.basis.xp.ones(self.dims, self.dtype)))

    @cached_property
    def _dense(self) -> Array:
        xp, size = self.basis.xp, self.basis.size
        return self._scale * self._products.todense() @ xp.eye(size)[self.grid.crop(xp.arange(size), self.grid.inside)]

    @cached_property
    def matrix(self) -> Array:
        """K* K, for a grid that `is_small`."""
        rows = self.whitening.apply(self._dense.T) * (1 if self._factor is None else self._factor)
        return rows.conj() @ rows.T

    @cached_property
    def root(self) -> Array:
        """Grids whose outer products sum to that, (size, *dims)."""
        with raising(self.matrix):
            values, vectors = np.linalg.eigh(self.matrix)
        return (vectors * np.sqrt(values.clip(0))).T.reshape(-1, *self.dims)

    @cached_property
    def _probes(self) -> dict[int, Array]:
        return {}

    def probe(self, index: int) -> Array:
        """Return the grid that K* makes of random signs, the same for the same `index`."""
        if index not in self._probes:
            signs = self.space.signs(np.random.default_rng(index), self.is_complex)
            self._probes[index] = self.adjoint(signs.astype(self.dtype))
        return self._probes[index]

    def noise(self, rng: np.random.Generator) -> Array:
        """Draw a whitened frame of noise."""
        return self.space.normal(rng, self.is_complex).astype(self.dtype)

    def white(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw white noise of this `shape`, and of the grid's type."""
        space = self.grid.space.whole(int(np.prod(shape)))
        return space.normal(rng, self.is_complex).astype(self.dtype).reshape(shape)
