"""Groups of working coordinates within which a smoothness prior of any shape is nearly constant."""

from typing import Any

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, host
from specarm._solvers import ConjugateGradientSolver


def _octaves(laplacian: Array, steps: float) -> Array:
    """Return a number from 0 to 63 for each band of eigenvalues, of which there are `steps` in an octave."""
    return np.floor(0.37 - steps * np.log2((laplacian / 16).clip(1e-30))).clip(max=63).astype(int)


class Bands:
    """The coordinates of a `solver` by frequency and, if `directed`, by frequency along each axis and by quantity.

    Attributes
    ----------
    modes : ndarray of shape (k,)
        The number of modes in each band.
    quantity : ndarray of shape (k,), or None
    """

    def __init__(self, solver: ConjugateGradientSolver, directed: bool) -> None:
        self._coordinates = coordinates = solver.coordinates
        self._band: Array = None
        self.modes, self.quantity = np.array([float(solver.operator.domain.size)]), None
        if not solver.prior._on_grid:
            return
        basis: Any = coordinates.basis
        whole = basis.weighted_laplacian(solver.prior._aspect).reshape(basis.spectrum)
        self._parts: Any = np.ix_(*basis.axis_laplacians) if directed else [whole]
        code, scales = _octaves(whole, 1.5), getattr(solver.prior, "scales", None) if directed else None
        if directed:
            fine = np.zeros_like(code)
            for part in self._parts:
                band = np.unique(_octaves(part, 1), return_inverse=True)[1].reshape(part.shape)
                fine = fine * (int(band.max()) + 1) + band
            code = np.where(np.bincount(fine.ravel())[fine] < policy.BAND_MODES, code, 64 + fine)
        kinds = 1 if scales is None else scales.size
        code = (code if scales is None else kinds * code + basis.xp.arange(kinds).reshape(scales.shape)).ravel()
        modes = host(np.bincount(code, basis.counts))
        self._band, self._shape = coordinates.spread(basis.xp.asarray(np.cumsum(modes > 0) - 1)[code]), basis.spectrum
        self.modes, self.quantity = modes[modes > 0] * 1.0, None if scales is None else np.flatnonzero(modes) % kinds

    def dot(self, a: Array, b: Array) -> Array:
        """Return the inner product of two working vectors in each band, (k,)."""
        if self._band is None:
            return np.array([self._coordinates.space.dot(a, b)])
        return host(np.bincount(self._band, (a.conj() * b).real))

    def moments(self, a: Array, b: Array) -> Array:
        """Return the same weighted by the Laplacian, (1, k), or if `directed` by each axis's part of it, (d, k)."""
        if self._band is None:
            return np.zeros((1, 1))
        spread, zeros = self._coordinates.spread, self._coordinates.basis.xp.zeros(self._shape)
        return np.array([self.dot(a, b * spread((part + zeros).ravel())) for part in self._parts])
