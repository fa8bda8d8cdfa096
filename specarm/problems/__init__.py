"""Test problems with known answers. Each returns a `Problem`, which can simulate a stream of noisy frames."""

from specarm.problems._classical import baart, foxgood, gravity, heat, phillips, shaw
from specarm.problems._images import blur, ct
from specarm.problems._paths import simulate_drift
from specarm.problems._problem import Problem
from specarm.problems._spectral import diagonal, second_antiderivative

__all__ = [
    "Problem",
    "baart",
    "blur",
    "ct",
    "diagonal",
    "foxgood",
    "gravity",
    "heat",
    "phillips",
    "second_antiderivative",
    "shaw",
    "simulate_drift",
]
