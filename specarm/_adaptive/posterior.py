"""Error bars, draws and functionals under learned weights, in the form of any other solver."""

from functools import cached_property
from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._adaptive.differences import locally
from specarm._adaptive.reweighting import Reweighting
from specarm._adaptive.system import System, Until
from specarm._backend import Array
from specarm._backend.threads import spread
from specarm._learning import Choice
from specarm._operators import squared
from specarm._solvers import Solver, sampled_variance
from specarm.filters import Filter


def _against(squares: Array, stiffness: Array) -> Array:
    """Return the mean of `squares` as a smooth function of the logarithm of `stiffness`, at each place."""
    t = np.log(stiffness) / policy.STIFFNESS_STEP
    t = (t - t.min()).ravel()
    below = t.astype(int)
    count = int(below.max()) + 2
    sums, numbers = (
        locally(np.bincount(below, w * (1 - t + below), count) + np.bincount(below + 1, w * (t - below), count), 1)
        for w in (squares.ravel(), 1.0)
    )
    table = (sums + 1e-9 * squares.mean()) / (numbers + 1e-9)
    return (table[below] * (1 - t + below) + table[below + 1] * (t - below)).reshape(squares.shape)


class AdaptiveSolver(Solver):
    """The posterior of a finished `Reweighting`, that started from a `choice`. Its own eps is 1.

    The weights that give the best mean take each edge to be just where it was found, and all else to be flat. So the
    errors are those under wider variances, which reach to the neighbours. If the noise `is_fitted` to one frame, they
    allow for the louder noise that this may hide.
    """

    def __init__(self, learned: Reweighting, choice: Choice, is_fitted: bool) -> None:
        stationary, noise = choice.best.solver, choice.best.noise
        self._learned, self._data, self._open = learned, learned.system.data, choice if is_fitted else None
        super().__init__(self._data.whitening, stationary.prior, stationary.settings)
        self._size, self._systems = self._data.unit / noise**0.5, dict[float, System]()

    @cached_property
    def _wide(self) -> System:
        system, choice = self._learned.weighted(self._learned.kind.bars), self._open
        louder = sum(part.weight * part.noise for part in choice.posteriors) / choice.best.noise if choice else 1
        data = self._data if louder < policy.LOUDER else self._data.with_data(self._data.z, louder**-0.5)
        usual, other = (System(data, system.terms, self._learned.kind.is_scaled != swap) for swap in (False, True))
        if data.is_small or data.basis.size > policy.CHEAP_GRID[1]:
            return usual

        def size(system: System) -> float:  # a draw grows as it converges
            return float(squared(data.shown(system.error(self._until(), True, np.random.default_rng(2)))).sum())

        return max(usual, other, key=size)

    def _until(self) -> Until:
        """Return the end of a draw, which goes further on a grid whose steps are cheap."""
        learned, cheapness = self._learned, np.clip(policy.CHEAP_GRID[0] / self._data.basis.size, 1, 3)
        most = int(cheapness * learned.patience * learned.kind.steps)
        return Until(policy.DRAW_STEPS, most, policy.DRAW_GAIN * learned.resolved / cheapness)

    def _at(self, eps: float, bias: bool = True) -> System:
        if not bias:
            return self._learned.system
        return self._wide if eps == 1 else self._wide.times(eps)

    def _unknown(self, x: Array) -> Array:
        return self._data.to_unknown(x) * (self._size / self._data.unit)

    def _solved(self, rhs: Array, eps: float, bias: bool = True) -> Array:
        size = self._data.grid.space.norm(rhs.ravel()) or 1
        return size * self._at(eps, bias).solve(
            rhs / size, Until(*policy.FUNCTIONAL_STEPS, share=policy.FUNCTIONAL_SHARE)
        )

    def _error(self, eps: float, bias: bool, rng: np.random.Generator) -> Array:
        return self._at(eps, bias).error(self._until(), bias, rng)

    def _grid(self, w: Array) -> Array:
        data = self._data
        return data.grid.embed(w, data.grid.inside).reshape(data.dims)

    def covariance(self, w: Array, eps: float) -> Array:
        size = self.operator.domain.norm(w) or 1
        return size * self._size * self._unknown(self._solved(self._grid(w / size).astype(self._data.dtype), eps))

    def project(self, y: Array, warm: Any) -> Array:
        return self.K._rmatvec(self.whitening.apply(y))

    def mean(self, data: Array, eps: float, method: Filter) -> Array:
        return self.covariance(data, eps)

    def quadratic(self, w: Array, eps: float, method: Filter, bias: bool) -> float:
        return self.operator.domain.dot(w, self.covariance(w, eps))

    def dimension(self, eps: float) -> tuple[float, float]:
        return self._learned.resolved, self._learned.resolved_error

    def draw(self, eps: float, method: Filter, bias: bool, rng: np.random.Generator) -> Array:
        return self._unknown(self._error(eps, bias, rng))

    def _exact(self, eps: float, bias: bool) -> Array:
        data, rows = self._data, self._at(eps, bias).root.reshape(self._data.basis.size, -1)
        other = rows if bias else (rows.conj() @ data.matrix @ rows.T).conj() @ rows
        return data.shown((rows.conj() * other).real.sum(axis=0).clip(0)) * self._size**2

    def variance(self, eps: float, method: Filter, bias: bool) -> tuple[Array, float]:
        data, system = self._data, self._at(eps, bias)
        if data.is_small:
            return self._exact(eps, bias), 0.0
        least, most = policy.ADAPTIVE_DRAWS
        stiffness = data.shown(system.diagonal[1] + data.strength[1])
        count = int(np.clip(policy.DRAWN_ENTRIES // data.basis.size, least, most)) // 2 * 2
        draws: list[Array] = [None] * count

        def fill(first: int, stop: int) -> None:
            for k in range(first, stop):
                draws[k] = data.shown(self._error(eps, bias, np.random.default_rng([1, k])))

        if self.operator._wraps and data.grid.space.plain:  # a user's operator may not be safe on threads
            system.precondition  # noqa: B018 (made once, for all of them)
            spread(fill, count)
        else:
            fill(0, count)
        shape = _against(sum(map(squared, draws)) / count, locally(1 / stiffness, 1 - (0 in self._learned.kind.shares)))
        space, root = data.grid.space.whole(shape.size), np.sqrt(shape).astype(data.real_type)
        rest, error = sampled_variance((d / root for d in draws), space, self.settings, is_spent=count.__le__)
        return rest * shape * self._size**2, error

    def mean_variance(self, eps: float, method: Filter) -> float:
        if self._data.is_small:
            return float(self._exact(eps, True).mean())
        return float(squared(self._data.shown(self._error(eps, True, np.random.default_rng(0)))).mean()) * self._size**2
