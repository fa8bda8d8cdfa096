"""Exact risks, error bounds, parameter rules and rates for the estimators of specarm."""

from specarm.theory._checks import HypothesisError
from specarm.theory._rates import (
    HilbertScale,
    convergence_rate,
    drift_contraction_rate,
    minimax_rate,
    saturation_rate,
)
from specarm.theory._response import filter_function, qualification, residual_function

__all__ = [
    "HilbertScale",
    "HypothesisError",
    "convergence_rate",
    "drift_contraction_rate",
    "filter_function",
    "minimax_rate",
    "qualification",
    "residual_function",
    "saturation_rate",
]
