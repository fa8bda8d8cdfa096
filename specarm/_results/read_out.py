"""From a least-squares problem to its estimate."""

from specarm import _policy as policy
from specarm._errors import ConvergenceError
from specarm._krylov import MAXITER
from specarm._learning import at_alpha, by_rule, rule_name
from specarm._least_squares import LeastSquares
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._solvers import WarmStart
from specarm.filters import Filter


def read_out(model: Model, problem: LeastSquares, alpha: float | str, method: Filter, warm: WarmStart) -> Estimate:
    """Return the estimate at a checked `alpha` or rule. `warm` is renewed for the next, unless this raises."""
    search, named = model.search_for(problem.whitening), isinstance(alpha, str)
    search.begin()
    # An alpha that was chosen for the user can be chosen again, unless the user has limited the steps.
    can_retry = named and search.family.least_noise and model.settings.maxiter == MAXITER
    retries = policy.RETRIES if can_retry and method.is_smooth else ()
    for caution in (1, *retries):
        start = dict(warm) if caution == 1 else {}
        try:
            if isinstance(alpha, str):
                choice = by_rule(search, problem, rule_name(alpha), method, start, caution)
            else:
                choice = at_alpha(search, problem, alpha, start)
            unknown = choice.best.solver.mean(choice.best.data, choice.best.eps, method)
            break
        except ConvergenceError:
            if caution == (1, *retries)[-1]:
                raise
    choice.search.family.gram.found_mean()
    if problem.origin is not None:
        unknown += problem.origin
    warm.clear()
    warm.update(start)
    return Estimate(model, problem, choice, method, unknown, None if isinstance(alpha, str) else alpha)
