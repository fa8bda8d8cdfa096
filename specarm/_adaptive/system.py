"""The Gaussian posterior under one set of weights: ``B = K* K + sum(D* W D)``, in the units of a `Likelihood`."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import Difference
from specarm._adaptive.likelihood import Likelihood
from specarm._backend import Array, Map, host, raising
from specarm._krylov import Settings, bounded_minimum, conjugate_gradients

Terms = Sequence[tuple[Difference, Array]]
"""Differences, each with its precision at every place."""


class Until:
    """Ends a solve after the `least` steps; or later, up to the `most`, once the last fifth of them gained little.

    A step's gain is its fall in ``<e, B e>`` for the error e. Little is `gain` for each step, or a `share` of all.
    """

    def __init__(self, least: int, most: int = 0, gain: float = 0.0, share: float = 0.0) -> None:
        self._least, self._most, self._gain, self._share, self._gains = least, most, gain, share, list[float]()

    def ahead(self, steps: int) -> int:
        """Return how many more steps are sure to be taken, so that a GPU need not be waited for."""
        return max(self._least - steps, 1)

    def __call__(self, steps: int, x: Array, gain: float, residual: Array) -> bool:
        """Say whether this step is the last."""
        self._gains.append(gain)
        late = self._gains[-max(2, steps // 5) :]
        is_little = sum(late) <= max(self._gain * len(late), self._share * sum(self._gains))
        return steps >= self._least and (is_little or steps >= self._most)


def _cholesky(matrix: Array) -> Array:
    """Return the upper factor of a matrix that may have lost its least eigenvalues to rounding."""
    with raising(matrix):
        return np.linalg.cholesky(matrix + np.diag(1e-14 * matrix.diagonal())).conj().T


class System:
    """Solves with B, exactly on a small grid and otherwise by so many steps of conjugate gradients.

    Parameters
    ----------
    data : Likelihood
    terms : Terms
    is_scaled : bool
        Whether the weights vary so widely that the preconditioner must follow them from place to place.
    """

    def __init__(self, data: Likelihood, terms: Terms, is_scaled: bool) -> None:
        self.data, self.terms, self._is_scaled = data, terms, is_scaled
        self._ridge = min(policy.LEVEL_PRECISION / data.basis.size, data.stiffest / policy.STIFFEST**2)

    def times(self, factor: float) -> "System":
        """Return the same with the weights multiplied by `factor`."""
        return System(self.data, [(each, factor * weight) for each, weight in self.terms], self._is_scaled)

    def penalty(self, x: Array, onto: Array) -> Array:
        """Add the prior's precision times the grids `x` to `onto`, and return that."""
        onto += self._ridge * x
        for difference, weight in self.terms:
            difference.spread(weight * difference.of(x), onto)
        return onto

    def apply(self, x: Array) -> Array:
        """Return B times the flat grid `x`."""
        x = x.reshape(self.data.dims)
        return self.penalty(x, self.data.normal(x)).ravel()

    @cached_property
    def _typical(self) -> list[float]:
        """The geometric mean of each term's weights."""
        sample = [weight.ravel()[:: 1 + 6 * (weight.size > 1 << 14)] for _, weight in self.terms]
        return np.exp(np.stack([np.log(each).mean() for each in sample])).tolist()

    @cached_property
    def spectrum(self) -> Array:
        """The eigenvalues of the nearest stationary prior's precision, on the grid of the modes."""
        data, pairs = self.data, zip(self.terms, self._typical, strict=True)
        return sum(((w * d.gain(data.basis)).astype(data.real_type) for (d, _), w in pairs), self._ridge)

    @cached_property
    def diagonal(self) -> tuple[float, Array]:
        """The diagonal of that precision, and of the prior's own."""
        each = self.data.basis.xp.full(self.data.dims, self._ridge, self.data.real_type)
        for difference, weight in self.terms:
            difference.spread(weight, each, power=2)
        return sum(w * d.noise_gain for (d, _), w in zip(self.terms, self._typical, strict=True)), each

    @cached_property
    def precondition(self) -> Map:
        """A rough inverse of B, on flat grids."""
        data = self.data
        inverse = 1 / (data.symbol + self.spectrum)
        if not self._is_scaled:
            return lambda r: data.filtered(r, inverse).ravel()
        (typical, each), (seen, each_seen) = self.diagonal, data.strength
        scale = np.sqrt((typical + seen) / (each + each_seen)).ravel()
        return lambda r: scale * data.filtered(scale * r, inverse).ravel()

    @cached_property
    def _precision(self) -> Array:
        units = self.data.basis.xp.eye(self.data.basis.size, dtype=self.data.dtype).reshape(-1, *self.data.dims)
        return self.penalty(units, 0 * units).reshape(len(units), -1)

    @cached_property
    def _upper(self) -> Array:
        return _cholesky(self.data.matrix + self._precision)

    @cached_property
    def _inverse(self) -> Array:
        """The inverse of that factor. SciPy's triangular solves would set its BLAS threads against NumPy's."""
        return np.linalg.inv(self._upper)

    @property
    def _prior_volume(self) -> float:
        """The logarithm of the determinant of the prior's precision."""
        return 2 * float(np.log(_cholesky(self._precision).diagonal().real).sum())

    def evidence(self, ground: Array) -> float:
        """Return the log evidence up to a constant, if the grid is small and the prior is centred on `ground`."""
        mean, data = self.mean(ground, Until(1)), self.data
        misfit = data.space.norm(data.forward(mean) - data.z) ** 2
        roughness = np.vdot(mean - ground, self.penalty(mean - ground, 0 * mean)).real
        volume = 2 * np.log(self._upper.diagonal().real).sum() - self._prior_volume
        return -float(misfit + roughness + volume) * data.whitening.parts / 2

    @cached_property
    def root(self) -> Array:
        """Grids whose outer products sum to the inverse of B, (size, *dims), if the grid is small."""
        return self._inverse.T.reshape(-1, *self.data.dims)

    def solve(self, rhs: Array, until: Until, start: Array = None) -> Array:
        """Return the grid ``B^-1 rhs``, by steps from `start`; exactly on a small grid."""
        data, shape = self.data, rhs.shape
        if data.is_small:  # it takes a stack too
            rhs = rhs.reshape(-1, data.basis.size).T
            return (self._inverse @ (self._inverse.conj().T @ rhs)).T.reshape(shape)
        rhs = rhs.ravel() if start is None else rhs.ravel() - self.apply(start)
        x = conjugate_gradients(self.apply, rhs, self.precondition, data.grid.space, Settings(), 0, until=until)
        return x.reshape(shape) if start is None else start + x.reshape(shape)

    def mean(self, ground: Array, until: Until, start: Array = None, lowest: Array = None) -> Array:
        """Return the likeliest grid that is nowhere below `lowest`, if the values' own term is centred on `ground`."""
        data = self.data
        rhs = sum((ground * weight for difference, weight in self.terms if not difference.order), data.pull)
        if lowest is None:
            return self.solve(rhs, until, start)
        if data.is_small:
            from scipy.optimize import nnls

            lowest = (lowest + np.zeros_like(rhs)).ravel()
            target = self._inverse.T @ rhs.ravel() - self._upper @ lowest
            above = nnls(host(self._upper), host(target), maxiter=50 * len(target))[0]
            return (lowest + data.basis.xp.asarray(above)).reshape(data.dims)
        diagonal, lowest = (
            (self.diagonal[1] + data.strength[1]).ravel(),
            np.ravel(lowest) if np.ndim(lowest) else lowest,
        )
        arguments = self.apply, rhs.ravel(), self.precondition, diagonal, lowest, start.ravel(), data.grid.space
        return bounded_minimum(*arguments, Settings(), 0, until).reshape(data.dims)

    def response(self, pull: Array, steps: int, start: Array) -> tuple[Array, float]:
        """Return about ``B^-1 pull``, and a lower bound on its product with `pull` however rough that is."""
        x, dot = self.solve(pull, Until(steps), start).ravel(), self.data.grid.space.dot
        overlap = dot(x, pull.ravel())
        factor = 1 if start is None else overlap / (dot(x, self.apply(x)) or 1)
        return factor * x.reshape(pull.shape), factor * overlap

    def error(self, until: Until, bias: bool, rng: np.random.Generator) -> Array:
        """Draw the mean's error (Papandreou and Yuille 2010); without `bias`, only the part that the noise causes."""
        data = self.data
        total = data.adjoint(data.noise(rng))
        if bias:
            total += self._ridge**0.5 * data.white(data.dims, rng)
            for difference, weight in self.terms:
                difference.spread(np.sqrt(weight) * data.white(weight.shape, rng), total)
        return self.solve(total, until)


class StationarySystem(System):
    """The same for the stationary prior."""

    def __init__(self, data: Likelihood) -> None:
        super().__init__(data, (), False)
        self.spectrum = data.stationary.clip(1e-30, data.stiffest).astype(data.real_type)
        typical = float(np.average(self.spectrum.ravel(), weights=data.basis.counts))
        self.diagonal = typical, typical

    def penalty(self, x: Array, onto: Array) -> Array:
        basis = self.data.basis
        return onto + basis.inverse(basis.forward(x.reshape(-1, basis.size)) * self.spectrum.ravel()).reshape(x.shape)

    @property
    def _prior_volume(self) -> float:
        return float(np.average(np.log(self.spectrum).ravel(), weights=self.data.basis.counts)) * self.data.basis.size
