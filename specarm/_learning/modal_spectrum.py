"""Learning a smoothness prior without a factorisation, where the data resolve only a few modes.

All signal then lies in a small random subspace of the frames (Halko, Martinsson and Tropp 2011), on which the evidence
of every prior is exact. The rest of the frame is noise.
"""

from functools import cached_property

import numpy as np

from specarm._backend.arrays import host
from specarm._krylov.basis import KrylovBasis
from specarm._least_squares.spectrum import Spectrum
from specarm._least_squares.whitening import Whitening
from specarm._solvers.coordinates import Coordinates
from specarm._types import Array
from specarm.priors import Smoothness

_RANKS, _MOST_ENTRIES = (64, 128, 256), 1 << 25


class Sketch:
    """The subspace grows by a fixed sequence of vectors, at a product each with K and K*, and serves any data."""

    def __init__(self, coordinates: Coordinates, whitening: Whitening) -> None:
        self._coordinates, self._whitening = coordinates, whitening
        self._basis, self._rows = KrylovBasis(whitening.space), list[Array]()
        self._rng, self._drawn = np.random.default_rng(0), [0]
        self._factors: dict[tuple[int, Smoothness], tuple[Array, Array]] = {}
        longest = max(coordinates.space.size, whitening.space.share)
        self.ranks = [rank for rank in _RANKS if rank * longest <= _MOST_ENTRIES]

    @cached_property
    def _root(self) -> Array:
        """The standard deviations of the mildly smooth prior that the vectors are drawn from."""
        basis = self._coordinates.basis
        return self._coordinates.spread(Smoothness(1, max(basis.dims)).precision(basis.laplacian) ** -0.5)

    def _extend(self, draws: int) -> int:
        """Return the number of independent vectors among the first `draws`."""
        coordinates, space = self._coordinates, self._whitening.space
        while len(self._drawn) <= draws:
            z = coordinates.forward(self._root * coordinates.white(self._rng))
            before = space.norm(z)
            for _ in range(2 if self._rows else 0):
                z = z - self._basis.combine(self._basis.coefficients(z))
            if (left := space.norm(z)) > max(1e-10, 100 * self._whitening.operator.precision) * before:
                self._basis.append(z / left)
                self._rows.append(coordinates.adjoint(z / left))
            self._drawn.append(len(self._rows))
        return self._drawn[draws]

    def project(self, y: Array, draws: int) -> tuple[Array, float]:
        """Return a frame's whitened coefficients on the subspace of so many draws, and the power that is left."""
        rank, z = self._extend(draws), self._whitening.apply(y)
        coefficients = host(self._basis.coefficients(z))[:rank]
        return coefficients, self._whitening.space.norm(z - self._basis.combine(coefficients)) ** 2

    def spectrum(self, coefficients: Array, rest: float, prior: Smoothness) -> Spectrum:
        """Return the spectrum of a projected frame under a prior of fixed shape."""
        rank, coordinates = len(coefficients), self._coordinates
        if (rank, prior) not in self._factors:
            precision = prior.precision(coordinates.basis.laplacian)
            precision = np.maximum(precision, 1e-6 * precision[precision > 0].min())  # a free constant is a loose one
            rows = np.stack(self._rows[:rank]) * coordinates.spread(precision**-0.5)
            gain, vectors = np.linalg.eigh(host(rows.conj() @ rows.T))
            self._factors[rank, prior] = np.where(gain > 1e-15 * gain[-1], gain, 0), vectors.conj().T
        gain, rotation = self._factors[rank, prior]
        count, power = np.append(np.ones(rank), self._whitening.dof - rank), np.abs(rotation @ coefficients) ** 2
        return Spectrum(np.append(gain, 0), count, np.append(power, rest), self._whitening.parts)
