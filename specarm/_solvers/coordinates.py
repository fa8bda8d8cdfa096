"""The coordinates of conjugate gradients: those of a basis that makes the prior diagonal, if there is one."""

from functools import cached_property

import numpy as np

from specarm import _policy as policy
from specarm._backend import Array, is_single, single
from specarm._backend.kernels import floats
from specarm._least_squares import NoiseSpectrum, Whitening
from specarm._operators import Basis, Cosine, Grid, Identity, Transform, by_rows, squared
from specarm._solvers.draws import White
from specarm.priors import Prior


class Coordinates:
    """An orthonormal change of variables, and K in the new ones.

    A half spectrum is scaled by the root of its counts and viewed as real numbers, which keeps inner products plain.

    Attributes
    ----------
    grid : Grid or None
        Where the working unknown lies, if that is not simply the operator's own grid.
    values : ndarray of shape (modes,), or None
        The operator's gain on each mode, if it is diagonal here: then a product costs a single transform.
    """

    def __init__(self, whitening: Whitening, prior: Prior) -> None:
        self._whitening, A = whitening, whitening.operator
        self._operator, self._complex, self._kept = A, whitening.parts == 2, prior._kept
        svd = None if A.explicit or A.real_domain else whitening.operator_svd
        self.grid: Grid | None = None
        self.values: Array = None
        self.basis: Basis = Identity(A.shape[1])
        if prior._on_grid or (prior._power == 0 and A._wraps):
            self.grid = Grid(A, whitening.is_complex, prior._margin, prior._kept)
            self.basis = self._left = self.grid.basis
        if self.grid and A._wraps:
            self.values = self.grid.transfer
        elif svd and (svd.right.same_as(self.basis) or (prior._power == 0 and svd.right.complete)):
            self.basis, self._left, self.values = svd.right, svd.left, svd.values  # type: ignore[assignment]
        size = self.basis.modes * (1 if self.basis.counts is None else 2)
        self.space = A.domain if isinstance(self.basis, Identity) else A.domain.whole(size)

    @cached_property
    def _root(self) -> Array:
        return None if self.basis.counts is None else np.sqrt(self.basis.counts)

    def spread(self, per_mode: Array) -> Array:
        """Return real factors (modes,) as factors for a working vector."""
        return per_mode if self._root is None else np.repeat(per_mode, 2)

    def fold(self, coefficients: Array) -> Array:
        """Return the working vector of these coefficients."""
        return coefficients if self._root is None else floats(coefficients * self._root)

    def unfold(self, c: Array) -> Array:
        """Return the coefficients of a working vector."""
        return c if self._root is None else c.view(complex) / self._root

    def to_unknown(self, c: Array) -> Array:
        """Return the unknown (n,) of a working vector."""
        u = self.basis.inverse(self.unfold(c), overwrite=self._root is not None)
        return self.grid.crop(u, self.grid.inside) if self.grid else u

    def from_unknown(self, u: Array) -> Array:
        """Apply the adjoint of `to_unknown`."""
        u = u.astype(complex, copy=False) if self._complex else u
        padded = self.grid and self.basis.dims != self._operator.dims
        return self.fold(self.basis.forward(self.grid.embed(u, self.grid.inside) if self.grid and padded else u))

    def rows_to_unknown(self, rows: Array) -> Array:
        """Apply `to_unknown` to each row, on a grid that does not wrap. The rows may be destroyed."""
        if not self.grid:
            return rows
        grids = self.basis.inverse(rows, overwrite=True).reshape(-1, *self.basis.dims)
        return grids[:, *self.grid.inside].reshape(len(rows), -1)

    def rows_from_unknown(self, rows: Array) -> Array:
        """Apply its adjoint."""
        if not self.grid:
            return rows
        margins = [(part.start, part.start) for part in self.grid.inside]
        if self.basis.size > rows.shape[1]:
            rows = np.pad(rows.reshape(-1, *self._operator.dims), [(0, 0), *margins]).reshape(len(rows), -1)
        return self.basis.forward(rows)

    @cached_property
    def _gains(self) -> tuple[Array, Array]:
        root = 1 if self._root is None else self._root
        return self.values / root, self.values.conj() * root

    @cached_property
    def _rounded_gains(self) -> tuple[Array, Array]:
        return single(self._gains[0]), single(self._gains[1])

    def _gain(self, like: Array, adjoint: bool) -> Array:
        return (self._rounded_gains if is_single(like) else self._gains)[adjoint]

    @property
    def keeps_single(self) -> bool:
        """Whether `normal` works in single precision on a vector that is."""
        whitening = self._whitening
        is_plain = whitening.correlation is None and whitening.baseline is None and not whitening.is_complex
        return is_plain and self._operator._keeps_single and self.grid is not None

    def forward(self, c: Array) -> Array:
        """Return K times a working vector."""
        if self.values is None:
            return self._whitening.apply(self._operator._matvec(self.to_unknown(self.seen(c))))
        c = c if self._root is None else c.view(np.complex64 if is_single(c) else complex)
        y = self._left.inverse(self._gain(c, adjoint=False) * c, overwrite=True)
        return self._whitening.apply(self.grid.crop(y, self.grid.frame) if self.grid and self._operator._wraps else y)

    def adjoint(self, z: Array) -> Array:
        """Return the working vector K* z."""
        y = self._whitening.adjoint(z)
        if self.values is None:
            return self.seen(self.from_unknown(self._operator._rmatvec(y)))
        y = self.grid.embed(y, self.grid.frame) if self.grid and self._operator._wraps else y
        c = self._gain(y, adjoint=True) * self._left.forward(y)
        return c if self._root is None else floats(c)

    def normal(self, c: Array) -> Array:
        """Return K* K times a working vector, or each row of a stack of them."""
        if c.ndim == 1 or self.values is not None:
            return by_rows(lambda row: self.adjoint(self.forward(row)), c)
        A, whitening = self._operator, self._whitening
        frames = whitening.adjoint(whitening.apply(A._matvecs(self.rows_to_unknown(self.seen(c).copy()))))
        return self.seen(self.rows_from_unknown(A._rmatvecs(frames)))

    def seen(self, c: Array) -> Array:
        """Return working vectors without their `unseen` modes."""
        return c if self.unseen is None else c * ~self.unseen

    @cached_property
    def unseen(self) -> Array:
        """Marks the modes of the grid that K takes to mere rounding, as a derivative does a constant; None for none.

        They count as taken to 0. A smooth prior hardly penalises them, and would amplify that rounding without limit.
        """
        if self.values is not None or not self.grid:
            return None
        A, gains = self._operator, self._probed_symbol.reshape(self.basis.dims)
        along = tuple(axis for axis in range(gains.ndim) if axis not in self._kept)  # quantities have their own units
        rounding = policy.ROUNDED_GAIN * A.precision**2 * gains.max(axis=along, keepdims=True)
        if not (unseen := (gains < rounding).ravel()).any():
            return None
        # On a short frame, the probes' signs may all have cancelled by chance.
        waves = self.space.normal(np.random.default_rng(0), self._complex) * unseen
        image = self._whitening.space.norm(self._whitening.apply(A._matvec(self.to_unknown(waves))))
        return unseen if image**2 < 10 * float(rounding.max()) * self.space.dot(waves, waves) else None

    def white(self, white: White) -> Array:
        """Draw a working vector of white noise."""
        domain = self._operator.domain
        if isinstance(self.basis, Identity):
            return white(domain, self._operator.dims, self._complex)
        return self.fold(self.basis.forward(white(domain.whole(self.basis.size), self.basis.dims, self._complex)))

    @cached_property
    def frequencies(self) -> Basis:
        """The basis in which K* K is taken to be nearly diagonal."""
        known = self.values is not None or not isinstance(self.basis, Identity)
        return self.basis if known else Cosine(self._operator.dims, self.space.xp)

    @cached_property
    def colour(self) -> Array:
        """The noise's variance on each mode of a diagonal operator, nearly: 1 if it is white; None if not known."""
        correlation, left = self._whitening.correlation, self._left
        is_known = isinstance(correlation, NoiseSpectrum) and isinstance(left, Transform)
        return correlation.power(left) if is_known else 1.0 if correlation is None else None  # type: ignore

    @cached_property
    def symbol(self) -> Array:
        """The diagonal of K* K in the basis `frequencies`, roughly: the nearest spectral model, (modes,)."""
        whitening = self._whitening
        if self.values is not None and self.colour is not None:
            if whitening.weights is None or isinstance(self._left, Identity):
                return squared(self.values) / self.colour * (1 if whitening.weights is None else whitening.weights**2)
            return squared(self.values) / self.colour * float(np.mean(whitening.weights**2))
        own, shape = self._probed_symbol, getattr(self.frequencies, "spectrum", (self.basis.modes,))
        around = locally_averaged(own, shape, self._kept)
        around[0] = np.where(own[0] < policy.NOTCH * around[0], own[0], around[0])  # a level that K does not see
        return around if self.unseen is None else around * ~self.unseen

    @cached_property
    def _probed_symbol(self) -> Array:
        rng, total, whitening = np.random.default_rng(0), 0.0, self._whitening
        for _ in range(policy.SYMBOL_PROBES):
            z = whitening.space.signs(rng, self._complex)
            is_known = self.values is not None
            c = self.adjoint(z) if is_known else self.from_unknown(self._operator._rmatvec(whitening.adjoint(z)))
            total = total + squared(self.unfold(c) if self.frequencies is self.basis else self.frequencies.forward(c))
        return total / policy.SYMBOL_PROBES


def locally_averaged(values: Array, shape: tuple[int, ...], kept: tuple[int, ...] = ()) -> Array:
    """Average positive `values` with their neighbours on a grid of `shape`, except along the axes `kept`."""
    grid = values.reshape(shape)
    for axis in [a for a in range(len(shape)) if a not in kept] * (2 if len(shape) < 3 else 1):
        padded = np.moveaxis(np.pad(grid, [(int(a == axis),) * 2 for a in range(grid.ndim)], mode="edge"), axis, 0)
        grid = np.moveaxis(padded[:-2] + padded[1:-1] + padded[2:], 0, axis) / 3
    return grid.ravel()
