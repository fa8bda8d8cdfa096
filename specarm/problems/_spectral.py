"""Problems whose singular values and smoothness are known in closed form."""

import numpy as np
from numpy.polynomial import polynomial

from specarm._checks import one_of, positive, whole
from specarm._operators import Diagonal, SecondAntiderivative
from specarm.problems._classical import midpoints
from specarm.problems._problem import Problem

# Coefficients of 1, x, x^2, ... on [0, 1/2]. Each example is even about 1/2, and is 10 A times the one before it.
_EXAMPLES = {
    "4.1": np.array([0, 1]),
    "4.2": np.array([0, 3, 0, -4]) * 10 / 24,
    "4.3": np.array([0, 25, 0, -40, 0, 16]) * 100 / 1920,
}


def second_antiderivative(n: int = 512, example: str = "4.1") -> Problem:
    """The experiment of Lu, Niu and Werner (2020, Section 4): recover ``u = -g''`` on `n` points of [0, 1].

    Parameters
    ----------
    n : int
    example : {"4.1", "4.2", "4.3"}
        The hat function, and the hat smoothed once and twice by the operator. They meet Hölder source conditions with
        every exponent below 3/8, 7/8 and 11/8. The singular values fall like ``j^-2``.
    """
    one_of(example, tuple(_EXAMPLES), "example")
    n = whole(n, "n", least=2)
    x = midpoints(n)
    truth = polynomial.polyval(np.minimum(x, 1 - x), _EXAMPLES[example])
    return Problem(f"second antiderivative {example}", SecondAntiderivative(n), truth, cell=1 / n)


def diagonal(n: int = 200, decay: float = 1.0, smoothness: float = 1.0, kind: str = "polynomial") -> Problem:
    """A diagonal operator with a chosen decay, and a truth with the entries ``(-1)^(j+1) j^(-smoothness - 1/2)``.

    Parameters
    ----------
    n : int
    decay : float
        The singular values are ``j^-decay`` or ``exp(-decay j)``, for j = 1, ..., n.
    smoothness : float
        The truth's Sobolev order. Under polynomial decay it meets Hölder source conditions with every exponent below
        ``smoothness / (2 decay)``; under exponential decay, logarithmic ones with every exponent below `smoothness`.
    kind : {"polynomial", "exponential"}
    """
    one_of(kind, ("polynomial", "exponential"), "kind")
    j = np.arange(1.0, whole(n, "n") + 1)
    decay = positive(decay, "decay")
    s = j**-decay if kind == "polynomial" else np.exp(-decay * j)
    truth = (-1) ** (j + 1) * j ** (-positive(smoothness, "smoothness") - 0.5)
    return Problem(f"diagonal, {kind} decay", Diagonal(s), truth)
