"""The grid on which a smoothness prior is diagonal. It holds the unknown, and may be wider."""

from functools import cached_property, reduce

import numpy as np
import scipy.fft

from specarm import _policy as policy
from specarm._backend import Array
from specarm._operators.base import Operator
from specarm._operators.bases import Cosine, Fourier, Transform
from specarm._operators.convolution import Convolution


def _padded_length(scene: int, axes: int) -> int:
    """Leave a gap after the scene, so that a periodic prior barely ties its two ends together."""
    gap = min(max(scene if axes == 1 else scene // 4, 8), policy.PADDING[axes])
    return 1 if scene == 1 else scipy.fft.next_fast_len(scene + gap, real=True)


class Grid:
    """Periodic where the operator wraps, and with reflecting edges and a `margin` otherwise.

    Attributes
    ----------
    basis : Transform
        The eigenvectors of the grid's Laplacian.
    inside : tuple of slice
        Where the unknown lies on it.
    space : Space
        That of flat grids.
    """

    def __init__(self, operator: Operator, is_complex: bool, margin: int = 0) -> None:
        self._operator, self.basis, xp = operator, Transform(()), operator.domain.xp
        if operator._wraps:
            shape, margin = operator.dims, 0
            if operator._boundary == "unknown":
                shape = tuple(_padded_length(n, len(shape)) for n in shape)
            self.basis = Fourier(shape, not is_complex, xp)
        else:
            self.basis = Cosine(tuple(n + 2 * margin for n in operator.dims), xp)
        self.space = operator.domain.whole(self.basis.size)
        self.inside = tuple(slice(margin, margin + n) for n in operator.dims)

    @cached_property
    def transfer(self) -> Array:
        """The transfer function, (modes,), of a wrapping operator: a frame is the leading corner of its output."""
        A = self._operator
        assert isinstance(A, Convolution)
        center = A.center if A.boundary == "periodic" else tuple(k - 1 for k in A.psf.shape)
        whole = Convolution(A.psf, self.basis.dims, "periodic", center)._in(self.basis.xp)
        svd = (whole if self.basis.counts is not None else whole.as_complex()).svd
        assert svd is not None
        return svd.values

    @property
    def frame(self) -> tuple[slice, ...]:
        """Where a frame of a wrapping operator lies on the grid."""
        return tuple(slice(0, n) for n in self._operator.dimsd)

    def crop(self, x: Array, part: tuple[slice, ...]) -> Array:
        """Return a part of the flat grid `x`, flat."""
        return x.reshape(self.basis.dims)[part].ravel()

    def embed(self, x: Array, part: tuple[slice, ...]) -> Array:
        """Return a new flat grid that is `x` on a part and 0 elsewhere."""
        grid = self.basis.xp.zeros(self.basis.dims, x.dtype)
        grid[part] = x.reshape(grid[part].shape)
        return grid.ravel()

    def times(self, matrix: Array) -> Array:
        """Return `matrix` (k, n) times the vectors of `columns`."""
        plain = isinstance(self.basis, Cosine) and self.basis.size == matrix.shape[1]
        return self.basis.forward(matrix) if plain else matrix @ self.columns[0]

    @cached_property
    def columns(self) -> tuple[Array, Array]:
        """Real eigenvectors cut to the unknown, (n, size), and their eigenvalues of minus the Laplacian, (size,)."""
        vectors: list[Array] = []
        values: list[Array] = []
        for n, part in zip(self.basis.dims, self.inside, strict=True):
            rows = np.eye(n)[part]
            if isinstance(self.basis, Fourier):  # Hartley's basis: cos + sin
                line: Transform = Fourier((n,), real=False)
                waves = line.forward(rows)
                vectors.append(waves.real - waves.imag)
            else:
                line = Cosine((n,))
                vectors.append(line.forward(rows))
            values.append(line.laplacian)
        xp = self.basis.xp
        return xp.asarray(reduce(np.kron, vectors)), xp.asarray(reduce(np.add.outer, values).ravel())
