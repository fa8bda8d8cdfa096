"""The minimiser of an estimate's objective among unknowns that are nowhere negative."""

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, Map, Space, host
from specarm._krylov import bounded_minimum
from specarm._results.estimate import Estimate
from specarm._solvers import Objective, ReferenceFamily, Solver, dense_work
from specarm.filters import tikhonov

_DENSE_WORK = 1500**3


def nonnegative(est: Estimate) -> Array:
    """Minimise the estimate's own objective, at its alpha and under its prior, subject to ``u >= 0``.

    Small problems are solved exactly, by active sets. Large ones take projected conjugate gradients. A baseline
    stays free. For an estimate with error bars, and a prior that is learned under the bound, use
    ``Model(nonnegative=True)``.

    Parameters
    ----------
    est : Estimate
        Of a real unknown. For Showalter's method and the stationary filter, the objective is Tikhonov's at their alpha.

    Returns
    -------
    ndarray of the shape of ``est.mean``
    """
    if not isinstance(est, Estimate):
        raise TypeError(f"nonnegative takes the Estimate that solve() returns; got {type(est).__name__}")
    if est._solver.is_complex:
        raise ValueError("the unknown is complex, so it has no sign; pass real frames and a real operator")
    space = est._domain
    return space.give(space.xp.ascontiguousarray(est._solver.shown(bounded(est)).copy()))


def bounded(est: Estimate) -> Array:
    """Return that minimiser as the whole flat unknown, (n,)."""
    best, origin = est._choice.best, 0.0 if est._problem.origin is None else est._problem.origin
    solver, eps = best.solver, best.eps
    if est._is_bounded:
        return est._unknown
    if est._adapted:
        return (est._adapted.above(-origin) + origin).clip(0)
    space, rtol = solver.operator.domain, policy.BOUNDED_RTOL[est._choice.rule != "given"] * solver.settings.rtol
    small = dense_work(solver.operator, solver.prior) <= _DENSE_WORK and space.size <= 1500
    if small and (root := solver.root(eps)) is not None:
        u = space.xp.asarray(_by_active_sets(host(root), host(solver.mean(best.data, eps, tikhonov) + origin)))
    elif small and space.plain:
        direct = ReferenceFamily(solver.whitening, solver.prior, solver.settings).solver
        u = _by_active_sets(direct.root(eps), direct.mean(est._problem.centred, eps, tikhonov) + origin)
    elif objective := solver.objective(best.data, eps):
        grid = space if space.scattered else space.whole(objective.centre.size)
        u = _by_gradients(objective, origin, grid, solver, rtol)
    else:
        mean = solver.mean(best.data, eps, tikhonov) + origin
        u = _by_multipliers(lambda w: solver.covariance(w, eps), mean, space, solver, rtol)
    return u.clip(0)


def _by_active_sets(root: Array, mean: Array) -> Array:
    """Find the shortest w with ``mean + root w >= 0``, by Lawson and Hanson's (1974) least-distance programming."""
    from scipy.optimize import nnls

    lengths = np.linalg.norm(root, axis=1).clip(1e-300)
    need = -mean / lengths
    if need.max() <= 0:
        return mean
    rows, size = root / lengths[:, None], need.max()
    for _ in range(4):  # the method keeps its digits only if w is of about unit length
        matrix, target = np.vstack([rows.T, need / size]), np.append(np.zeros(root.shape[1]), 1.0)
        multipliers = nnls(matrix, target, maxiter=50 * len(mean))[0]
        residual = matrix @ multipliers - target
        shortness = float(np.linalg.norm(residual))
        if shortness > 0.1:
            return np.where(multipliers > 0, 0, mean - root @ residual[:-1] * (size / residual[-1]))
        size /= max(shortness, 1e-6)
    raise ValueError("no non-negative unknown is possible under this prior; use one whose covariance has full rank")


def _minimise(
    problem: Objective, rhs: Array, lowest: Array, space: Space, solver: Solver, rtol: float, watched: Map
) -> Array:
    """Minimise ``x apply(x) / 2 - x rhs`` for ``x >= lowest``, from the problem's centre."""
    signs, settings = space.signs(np.random.default_rng(0), False), solver.settings
    diagonal, inverse = space.dot(signs, problem.apply(signs)) / space.size, problem.precondition or np.copy
    arguments = problem.apply, rhs, inverse, diagonal, lowest, problem.centre, space, settings
    return bounded_minimum(*arguments, rtol, watched=watched)


def _by_gradients(objective: Objective, origin: Array, space: Space, solver: Solver, rtol: float) -> Array:
    crop, centre = objective.crop, objective.centre
    held = objective.embed(ones := np.ones_like(crop(centre)))
    lowest = np.where(held > 0, -objective.embed(origin * ones) / held.clip(1), -np.inf)
    found = _minimise(
        objective, objective.apply(centre), lowest, space, solver, rtol, lambda x: solver.shown(crop(x)).ravel()
    )
    return crop(found) + origin


def _by_multipliers(covariance: Map, mean: Array, space: Space, solver: Solver, rtol: float) -> Array:
    """Solve the dual problem, which needs the posterior's covariance instead of its precision."""
    multipliers = _minimise(Objective(covariance, space.zeros(False), None), -mean, 0.0, space, solver, rtol, np.copy)
    return np.where(multipliers > 0, 0, mean + covariance(multipliers))
