"""What follows the linear estimate: a prior that adapts to the scene, and the bound at zero."""

from dataclasses import replace

from specarm import _policy as policy
from specarm._adaptive import AdaptiveSolver, Learner
from specarm._learning import WeightedPosterior
from specarm._model import Model
from specarm._results.estimate import Estimate
from specarm._results.nonnegative import bounded
from specarm._solvers import WarmStart
from specarm.filters import Filter


def refined(est: Estimate, model: Model, alpha: float | str, method: Filter, warm: WarmStart) -> Estimate:
    """Return `est`, which was read out at this `alpha` or rule, as `model` asks for it. `warm` is renewed."""
    problem, choice, origin = est._problem, est._choice, 0 if est._problem.origin is None else est._problem.origin
    is_negative = model.nonnegative and est._domain.total(bool((est._unknown < 0).any()))
    if model.adapts(alpha, method):
        learner = Learner(problem, choice, est._unknown - origin, model.nonnegative)
        if adapted := learner.adapted(model.prior._adaptive, warm):
            learned, noise = adapted.learned, choice.best.noise
            best = WeightedPosterior(AdaptiveSolver(learned, choice, problem.noise.level is None), None, 1.0, noise)
            unknown = learned.system.data.to_unknown(learned.mean) + origin
            unknown = unknown.clip(0) if model.nonnegative else unknown
            return est._with(
                unknown, model.nonnegative, replace(choice, best=best, fit=None, sharpening=policy.SHARPENING), adapted
            )
    return est._with(bounded(est) if is_negative else est._unknown, True) if model.nonnegative else est
