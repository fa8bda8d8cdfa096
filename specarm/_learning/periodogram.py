"""The spectrum of a frame whose edges do not join, seen through a taper."""

import math
from functools import reduce

import numpy as np

from specarm._learning.binned_spectrum import BinnedSpectrum, Binning, Sieve
from specarm._operators import Convolution, Operator
from specarm._operators.grid import Grid
from specarm._solvers.modal import squared
from specarm._types import Array
from specarm.priors import Smoothness


def _rim(n: int) -> int:
    """Return the number of entries at each end of a side that the taper damps."""
    return min(n // 4, 48)


def middle(A: Operator, frame: Array) -> Array:
    """Return the part of a flat frame that the taper leaves alone."""
    return frame.reshape(A.dimsd)[tuple(slice(_rim(n), n - _rim(n)) for n in A.dimsd)]


def taper(A: Operator) -> Array:
    """Return a window that is 1 in the middle and falls smoothly, so that the frame's edges leak little."""
    lines = []
    for n in A.dimsd:
        edge, line = np.cumsum(np.kaiser(_rim(n) + 2, 7)[1:-1]), np.ones(n)
        line[: len(edge)] = line[::-1][: len(edge)] = edge / (edge[-1] + edge[0] if len(edge) else 1)
        lines.append(A.codomain.xp.asarray(line / math.sqrt(np.mean(line**2))))
    return reduce(np.multiply.outer, lines).ravel()


def tapered_cells(A: Convolution, y: Array) -> tuple[BinnedSpectrum, Sieve]:
    """Return the cells and the sieve of a tapered frame, whatever the boundary."""
    is_complex = y.dtype.kind == "c"
    grid = Grid(Convolution(A.psf, A.dimsd, "periodic", A.center)._in(A.domain.xp), is_complex)
    basis, window = grid.basis, taper(A)
    # The taper leaks strong modes into weak ones, which would pass for coloured noise. So the gains are those that a
    # typical scene shows through it, as in the debiased Whittle likelihood (Sykulski et al. 2019).
    typical = Smoothness(1.5, max(A.dims) / 8).precision(basis.laplacian)
    scene, overlap = (
        basis.inverse(power.astype(complex))
        for power in (squared(grid.transfer) / typical, squared(basis.forward(window.astype(y.dtype))))
    )
    gain = np.abs(basis.forward(scene * overlap / overlap[0])) * typical
    grouping = Binning(gain, basis.laplacian, basis.counts, 1 + is_complex, max(A.dims))
    coefficients = basis.forward((y - y.mean()) * window)
    return grouping.cells(coefficients), grouping.sieve(coefficients, lambda c: middle(A, basis.inverse(c)))
