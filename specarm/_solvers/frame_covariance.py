"""Solving with the covariance of a volume's own entries, which takes far fewer steps than filling its gaps.

That covariance is Toeplitz along each axis. The eigenvectors of each axis's own covariance (its Karhunen-Loeve basis)
respect the frame's edges, and their products diagonalise it exactly if it is separable, and nearly if it is only even.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from specarm import _policy as policy
from specarm._backend import Array, Map, double, host, is_single, single
from specarm._backend.toeplitz import toeplitz_inverses
from specarm._krylov import Settings, conjugate_gradients
from specarm._operators import Grid, by_parts, circulant_times
from specarm._solvers.precision import ROUNDING, fits_single


def _on_axes(matrices: dict[int, Array], x: Array) -> Array:
    """Multiply a real volume along some of its axes, each by its matrix."""
    for axis, matrix in matrices.items():
        if axis == x.ndim - 1:
            x = (x.reshape(-1, x.shape[-1]) @ matrix.T).reshape(*x.shape[:-1], -1)
        else:
            rows = matrix @ x.reshape(-1, x.shape[axis], int(np.prod(x.shape[axis + 1 :])))
            x = rows.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x


def _eigenvectors(lags: Array, n: int) -> tuple[Array, Array]:
    """Return the eigenvectors (n, n) of a line's covariance with these periodic `lags`, and their autocorrelations.

    Each is even or odd about the middle, so two problems of half the size give them.
    """
    matrix, halves = scipy.linalg.toeplitz(lags[:n]), []
    for sign, k in ((1, n - n // 2), (-1, n // 2)):
        folding = np.where(np.arange(k) == n // 2, 0.5, 0.5**0.5)  # an entry in the middle is its own mirror image
        folded = (matrix[:k, :k] + sign * matrix[:k, ::-1][:, :k]) * np.outer(folding, folding)
        half = np.pad(np.linalg.eigh(folded)[1].T * folding, [(0, 0), (0, n - k)])
        halves.append(half + sign * half[:, ::-1])
    vectors = np.vstack(halves)
    own = np.fft.irfft(np.abs(np.fft.rfft(vectors, 2 * n)) ** 2)
    wrapped = np.zeros((n, len(lags)))
    wrapped[:, :n] = own[:, :n]
    wrapped[:, len(lags) - n + 1 :] += own[:, n + 1 :]
    return vectors, wrapped


class FrameCovariance:
    """The frame's corner of the circulant on `grid` whose eigenvalues are `spectrum`, (modes,).

    If it `suits_single` precision and the spectrum is not too wide, steps are taken in that, and refined in double.
    """

    def __init__(self, grid: Grid, spectrum: Array, suits_single: bool = False) -> None:
        self.spectrum, self._grid, self._shape = spectrum, grid, tuple(part.stop for part in grid.frame)
        self._space, self._drift = grid.space.whole(math.prod(self._shape)), 0.0
        if suits_single and fits_single(least := float(spectrum.min())):
            drift = ROUNDING * self._space.norm(spectrum) / math.sqrt(spectrum.size)  # of a product, over its argument
            self._drift = drift if drift < policy.SINGLE_DRIFT * least else 0.0
        self._rounded: Array = single(spectrum) if self._drift else None
        self._precondition = self._preconditioner()

    def _preconditioner(self) -> Map:
        basis, shape = self._grid.basis, self._shape
        lags = basis.inverse(self.spectrum.astype(complex), overwrite=True).reshape(basis.dims)
        thin = int(np.argmin(shape)) if min(shape) <= policy.THIN else None  # mostly edge, so it is solved exactly
        onto, weights, found = {}, {}, dict[Any, tuple[Array, ...]]()
        for axis in (axis for axis in range(len(shape)) if axis != thin):
            line = host(lags[tuple(slice(None) if other == axis else 0 for other in range(len(shape)))])
            key = shape[axis], np.round(line.real / line[0].real, 12).tobytes()  # the axes of a round PSF are alike
            found[key] = found.get(key) or tuple(map(basis.xp.asarray, _eigenvectors(line.real, shape[axis])))
            onto[axis], weights[axis] = found[key]
        lags = lags[tuple(slice(n if axis == thin else None) for axis, n in enumerate(shape))]
        variances = _on_axes(weights, basis.xp.ascontiguousarray(lags.real)) * basis.size**-0.5
        inverse = None
        if thin is not None:
            inverse = toeplitz_inverses(np.moveaxis(variances, thin, 0).reshape(shape[thin], -1))
        if self._drift:
            onto, variances = {axis: single(matrix) for axis, matrix in onto.items()}, single(variances)
        back = {axis: matrix.T.copy() for axis, matrix in onto.items()}

        def apply(r: Array) -> Array:
            c = _on_axes(onto, r.reshape(shape))
            if inverse is None:
                c /= variances
            else:
                lines = np.moveaxis(c, thin, 0)  # type: ignore[arg-type]
                lines[...] = inverse.apply(lines.reshape(len(lines), -1)).real.reshape(lines.shape)
            return _on_axes(back, c).ravel()

        return partial(by_parts, apply)

    def _times(self, x: Array) -> Array:
        basis = self._grid.basis
        transfer, real = (
            (self._rounded if is_single(x) else self.spectrum).reshape(basis.spectrum),
            basis.counts is not None,
        )
        return circulant_times(x.reshape(self._shape), transfer, basis.dims, self._shape, real).ravel()

    def solve(
        self, y: Array, is_small: Callable[[Array], bool], settings: Settings, start: Array = None
    ) -> tuple[Array, int, bool]:
        """Return the inverse's product with a frame `y` (m,), its steps, and whether its residual then `is_small`."""
        space, total, taken, is_met = self._space, 0, 0, True
        drift = self._drift * fits_single(space.norm(y) / math.sqrt(y.size))

        def until(steps: int, change: Array, gain: float, r: Array) -> bool:
            nonlocal taken, is_met
            taken, is_met = steps, is_small(r)
            left, found = space.dots((r, r), (change, change)) if drift and not is_met else (0.0, 0.0)
            return is_met or left < drift**2 * found or total + steps >= policy.FRAME_STEPS

        x, residual = 0.0, y
        if start is not None and (start.shape, start.dtype) == (y.shape, y.dtype):
            image = self._times(start)
            best = space.dot(start, y) / (space.dot(start, image) or 1)  # so that a guess is never worse than none
            x, residual = best * start, y - best * image
        while True:
            rhs, taken, is_met = single(residual) if drift else residual, 0, True
            change = conjugate_gradients(self._times, rhs, self._precondition, space, settings, 0, until=until)
            x, total = x + double(change), total + taken
            if (is_met := is_met and (not drift or is_small(drift * change))) or total >= policy.FRAME_STEPS:
                return x, total, bool(is_met)
            residual = y - self._times(x)

    def continued(self, solution: Array) -> Array:
        """Return the coefficients of the likeliest whole grid that holds the frame with this `solution`."""
        coefficients = self._grid.basis.forward(self._grid.embed(solution, self._grid.frame))
        coefficients *= self.spectrum
        return coefficients
