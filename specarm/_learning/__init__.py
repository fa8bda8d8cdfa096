"""Choosing the prior, the noise and alpha from the data. `search` has the one loop that drives every solver."""

from specarm._learning.alpha_rules import RULES, Curve, apply_rule, rule_name
from specarm._learning.choice import Choice, at_alpha, by_rule
from specarm._learning.evidence import WeightedPosterior
from specarm._learning.normal_equations import Posterior, posterior
from specarm._learning.search import Search
