"""Hypothesis strategies for spectra, sources and schedules."""

import numpy as np
from hypothesis import strategies as st

from specarm import theory


def decades(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


@st.composite
def spectra(draw, tops=None, most=12):
    """Flat, polynomial, steep or scattered singular values, at times with zeros at the end."""
    j = np.arange(draw(st.integers(1, most)))
    shape = draw(
        st.sampled_from([np.ones(j.size), (j + 1.0) ** -1.5, 10.0**-j])
        | st.lists(decades(-5, 0), min_size=j.size, max_size=j.size).map(np.array)
    )
    top = draw(decades(-2, 1.5) if tops is None else tops)
    return np.append(top * shape / shape.max(), np.zeros(draw(st.sampled_from([0, 0, 1, 3]))))


powers = st.sampled_from([0.0, 0.5, 1.0]) | st.floats(0.01, 3)
methods = st.sampled_from(["nonstationary", "stationary"])
holder = st.builds(theory.Holder, st.floats(0.05, 12) | st.sampled_from([0.5, 1.0, 2.0]), decades(-1, 1))
logarithmic = st.builds(theory.Logarithmic, st.floats(0.1, 3), decades(-1, 1))
custom = st.sampled_from([np.log1p, np.tanh, lambda x: x**0.3 + x**2, lambda x: x**3 / (1 + x)]).map(
    theory.IndexFunction
)
spectrum_and_source = st.tuples(spectra(), holder | custom) | st.tuples(spectra(decades(-2, -0.01)), logarithmic)
