"""A prior whose variance follows the scene. It starts from the stationary fit, and needs only products."""

from specarm._adaptive.learner import Adapted, Learner
from specarm._adaptive.posterior import AdaptiveSolver
