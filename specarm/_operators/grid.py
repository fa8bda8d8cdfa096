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

    The axes in `kept` list separate quantities: they have no margin, and the basis does not mix their entries. Margins
    of a scene that the PSF hardly reaches get no room of their own: the scene then goes more than once round the grid.

    Attributes
    ----------
    basis : Transform
        The eigenvectors of the grid's Laplacian.
    inside : tuple of slice
        Where the unknown lies on it.
    space : Space
        That of flat grids.
    """

    def __init__(self, operator: Operator, is_complex: bool, margin: int = 0, kept: tuple[int, ...] = ()) -> None:
        self._operator, self.basis, xp = operator, Transform(()), operator.domain.xp
        margins = [0 if axis in kept else margin for axis in range(len(operator.dims))]
        if operator._wraps:
            shape, margins = operator.dims, [0] * len(margins)
            if operator._boundary == "unknown":
                assert isinstance(operator, Convolution)
                sides = zip(shape, operator.dimsd, operator.reach(policy.IDLE_WEIGHT), strict=True)
                scene = (min(whole, n + sum(reach) + policy.IDLE_KEPT) for whole, n, reach in sides)
                shape = tuple(_padded_length(n, len(shape)) for n in scene)
            self.basis = Fourier(shape, not is_complex, xp)
        else:
            self.basis = Cosine(tuple(n + 2 * k for n, k in zip(operator.dims, margins, strict=True)), xp, kept)
        self.space = operator.domain.whole(self.basis.size)
        self.inside = tuple(slice(k, k + n) for n, k in zip(operator.dims, margins, strict=True))

    @cached_property
    def transfer(self) -> Array:
        """The transfer function, (modes,), of a wrapping operator: a frame is the leading corner of its output."""
        A = self._operator
        assert isinstance(A, Convolution)
        center = A.center if A.boundary == "periodic" else tuple(k - 1 for k in A.psf.shape)
        whole = Convolution(A.psf, self.basis.dims, "periodic", center)._in(self.basis.xp)
        svd = (whole if self.basis._is_half else whole.as_complex()).svd
        assert svd is not None
        return svd.values

    @property
    def frame(self) -> tuple[slice, ...]:
        """Where a frame of a wrapping operator lies on the grid."""
        return tuple(slice(0, n) for n in self._operator.dimsd)

    def crop(self, x: Array, part: tuple[slice, ...]) -> Array:
        """Return a part of the flat grid `x`, flat."""
        grid, beyond = x.reshape(self.basis.dims), [(0, k) for k in self._beyond(part)]
        return (np.pad(grid, beyond, mode="wrap") if any(self._beyond(part)) else grid)[part].ravel()

    def _beyond(self, part: tuple[slice, ...]) -> list[int]:
        return [max(side.stop - n, 0) for side, n in zip(part, self.basis.dims, strict=True)]

    def embed(self, x: Array, part: tuple[slice, ...]) -> Array:
        """Apply the adjoint of `crop`: return a new flat grid that is `x` on a part and 0 elsewhere."""
        turns = [1 - (-k // n) for k, n in zip(self._beyond(part), self.basis.dims, strict=True)]
        grid = self.basis.xp.zeros(np.multiply(turns, self.basis.dims).tolist(), x.dtype)
        grid[part] = x.reshape(grid[part].shape)
        if max(turns) > 1:
            sides = [k for pair in zip(turns, self.basis.dims, strict=True) for k in pair]
            grid = grid.reshape(sides).sum(tuple(range(0, len(sides), 2)), grid.dtype)
        return grid.ravel()

    def times(self, matrix: Array) -> Array:
        """Return `matrix` (k, n) times the vectors of `columns`."""
        plain = isinstance(self.basis, Cosine) and self.basis.size == matrix.shape[1]
        return self.basis.forward(matrix) if plain else matrix @ self.columns

    @cached_property
    def columns(self) -> Array:
        """Real eigenvectors cut to the unknown, (n, size), in the order of the modes of `whole`."""
        vectors = []
        for axis, (n, part) in enumerate(zip(self.basis.dims, self.inside, strict=True), -len(self.inside)):
            rows = np.eye(n)[np.arange(part.start, part.stop) % n]
            if isinstance(self.basis, Fourier):  # Hartley's basis: cos + sin
                waves = Fourier((n,), real=False).forward(rows)
                vectors.append(waves.real - waves.imag)
            else:
                vectors.append(Cosine((n,)).forward(rows) if axis in self.basis.axes else rows)
        return self.basis.xp.asarray(reduce(np.kron, vectors))

    @property
    def whole(self) -> Transform:
        """The basis, with a mode for each entry even where `basis` is a half spectrum."""
        return self.basis if self.basis.counts is None else Fourier(self.basis.dims, False, self.basis.xp)
