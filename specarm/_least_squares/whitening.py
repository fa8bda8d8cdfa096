"""The map that makes a frame's noise white, drops masked entries and projects the baseline out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from specarm._backend import Array, Space, host, is_single, single
from specarm._krylov import Lanczos, Settings
from specarm._least_squares.noise_spectrum import NoiseSpectrum
from specarm._operators import (
    SVD,
    Basis,
    Columns,
    Cosine,
    Fourier,
    Identity,
    Operator,
    Transform,
    by_parts,
    by_rows,
    thin_svd,
    times,
)

DENSE_NOISE_UP_TO = 4096


@dataclass(frozen=True, eq=False)
class Whitening:
    """The noise's shape, without its overall level. All maps act along the last axis.

    Attributes
    ----------
    operator : Operator
        A, on whose frames this acts.
    is_complex : bool
        Whether frames are complex.
    weights : ndarray of shape (m,), or None
        One over each entry's relative standard deviation; 0 where it is not observed.
    correlation : NoiseSpectrum, Operator or None
        The covariance that the noise has once it is weighted.
    baseline : ndarray of shape (m, k), or None
        Columns that are fitted without penalty.
    """

    operator: Operator
    is_complex: bool
    weights: Array = None
    correlation: NoiseSpectrum | Operator | None = None
    baseline: Array = None

    @property
    def split(self) -> bool:
        """Whether complex frames of a real unknown are handed on as twice as many real numbers."""
        return self.operator.real_domain

    @property
    def parts(self) -> int:
        """The real numbers in one entry of the unknown."""
        return 2 if self.is_complex and not self.split else 1

    @property
    def plain(self) -> bool:
        """Whether this is the identity."""
        return self.weights is None and self.correlation is None and self.baseline is None

    @cached_property
    def space(self) -> Space:
        """Where whitened frames lie."""
        return self.operator.codomain.doubled() if self.split else self.operator.codomain

    @cached_property
    def observed(self) -> Array:
        """Which entries count, (m,); None if all do."""
        return self.weights > 0 if self._entries < self.operator.codomain.size else None

    @cached_property
    def _entries(self) -> int:
        space = self.operator.codomain
        return space.size if self.weights is None else int(space.total(np.count_nonzero(self.weights)))

    @cached_property
    def uniform(self) -> bool:
        """Whether every observed entry has weight 1."""
        return self.weights is None or bool(((self.weights == 0) | (self.weights == 1)).all())

    @cached_property
    def dof(self) -> int:
        """The number of independent entries in a whitened frame."""
        free = self._entries - (0 if self.baseline is None else self._baseline_svd[0].modes)
        if free < 1:
            raise ValueError("no data are left: the mask and the baseline columns use up every entry of the frame")
        return 2 * free if self.split else free

    @cached_property
    def contrast(self) -> float:
        """The most by which this map weakens any part of a frame, beside its quietest entries and longest waves."""
        ratio, comm = 1.0, self.operator.codomain.comm
        if not self.uniform:
            used = host(self.weights[self.weights > 0])
            ratio = float(np.divide(*np.quantile(used, [0.95, 0.05]))) if used.size else 1.0
        if isinstance(self.correlation, NoiseSpectrum):
            ratio *= float(self._inverse_root[0] / self._inverse_root.min())
        return max(comm.exchange(ratio, "the noise's contrast"))

    @property
    def operator_svd(self) -> SVD | None:
        """The operator's own SVD, in bases that take the frames' type."""
        A = self.operator.as_complex() if self.is_complex else self.operator
        return (A._low_rank_svd if A.explicit else None) or A.svd

    @cached_property
    def passes_level(self) -> bool:
        """Whether the operator passes a constant unknown at least as well as a random one."""
        A = self.operator
        signs = A.domain.signs(np.random.default_rng(0), A.dtype.kind == "c" and not self.split)
        return A.codomain.norm(A._matvec(signs * signs)) >= A.codomain.norm(A._matvec(signs))

    def coloured(self, colour: NoiseSpectrum | None) -> "Whitening":
        """Return the same with stationary correlation, or itself for None."""
        return self if colour is None else replace(self, correlation=colour)

    def weighted(self, weights: Array) -> "Whitening":
        """Return the same with further `weights` (m,)."""
        return replace(self, weights=weights if self.weights is None else self.weights * weights)

    def same_as(self, other: "Whitening") -> bool:
        """Say whether the two, of one model, are the same map."""
        if self is other:
            return True
        if self.is_complex != other.is_complex or self.correlation != other.correlation:
            return False
        if self.weights is None or other.weights is None:
            return self.weights is other.weights
        return not self.operator.codomain.total((self.weights != other.weights).any())

    @cached_property
    def _transform(self) -> Transform:
        periodic = self.operator._boundary == "periodic"
        grid, xp = self.operator.dimsd, self.space.xp
        return Fourier(grid, not self.is_complex, xp) if periodic else Cosine(grid, xp)

    def diagonal_in(self, basis: Basis) -> Array:
        """Return this map's eigenvalues in `basis`, a number or (modes,); None if it is not diagonal there."""
        if self.baseline is not None or self.split:
            return None
        if self.correlation is None:
            return 1.0 if self.weights is None else self.weights if isinstance(basis, Identity) else None
        if isinstance(self.correlation, NoiseSpectrum) and self.weights is None and self._transform.same_as(basis):
            return self._inverse_root
        return None

    @cached_property
    def _inverse_root(self) -> Array:
        assert isinstance(self.correlation, NoiseSpectrum)
        return self.correlation.power(self._transform) ** -0.5

    @cached_property
    def _dense_root(self) -> Array:
        """The inverse Cholesky factor of the observed entries' covariance, (m, m); None if it is not formed."""
        m, xp = self.operator.shape[0], self.space.xp
        stationary, large = isinstance(self.correlation, NoiseSpectrum), m > DENSE_NOISE_UP_TO or self.space.scattered
        if (stationary and self.observed is None) or (large and (stationary or self.observed is None)):
            return None
        if large:
            raise ValueError(
                f"a full noise_cov and a mask go together in frames of at most {DENSE_NOISE_UP_TO} entries on one "
                "process; drop the masked rows from the operator and the covariance instead"
            )
        if isinstance(self.correlation, Operator):
            covariance = self.correlation.todense()
        else:
            covariance = self._transform.inverse(self._transform.forward(xp.eye(m)) / self._inverse_root**2).T
        covariance = host(covariance)
        seen = np.ix_(*[np.arange(m) if self.observed is None else np.flatnonzero(host(self.observed))] * 2)
        try:
            lower = scipy.linalg.cholesky(covariance[seen], lower=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise ValueError("noise_cov is not positive definite; add a little to its diagonal") from None
        root = np.zeros_like(covariance)
        root[seen] = scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True)
        return xp.asarray(root)

    def _decorrelate(self, y: Array, adjoint: bool) -> Array:
        if self.correlation is None:
            return y
        if self._dense_root is not None:
            return times(self._dense_root.T, y.conj()).conj() if adjoint else times(self._dense_root, y)
        if isinstance(self.correlation, NoiseSpectrum):
            return self._transform.inverse(self._transform.forward(y) * self._inverse_root, overwrite=True)
        covariance = self.correlation

        def inverse_root(row: Array) -> Array:
            process = Lanczos(covariance._matvec, row, covariance.domain, covariance.precision)
            return process.function(lambda values: values**-0.5, 1e-11, Settings())

        return by_rows(inverse_root, y)

    def _weigh(self, y: Array) -> Array:
        return y if self.weights is None else y * (self._rounded_weights if is_single(y) else self.weights)

    @cached_property
    def _rounded_weights(self) -> Array:
        return single(self.weights)

    def _normalise(self, y: Array) -> Array:
        return self._decorrelate(self._weigh(y), adjoint=False)

    @cached_property
    def _baseline_svd(self) -> tuple[Columns, Array]:
        """An orthonormal basis of the whitened baseline, and the frames (m, k) that whiten to it."""
        columns = self._normalise(self.baseline.T.astype(complex if self.is_complex else float)).T
        q, r = self.operator.codomain.qr(columns)
        lengths = np.linalg.norm(r, axis=0).clip(1e-300)
        u, s, vh = thin_svd(r / lengths)
        rank, xp = int(np.count_nonzero(s > 1e-13 * s[0])), self.space.xp
        back = vh[:rank].conj().T / s[:rank] / lengths[:, None]
        return Columns(q @ xp.asarray(u[:, :rank])), self.baseline @ xp.asarray(back)

    def _on_baseline(self, z: Array) -> Array:
        return self.operator.codomain.total(self._baseline_svd[0].forward(z))

    def _project(self, z: Array) -> Array:
        return z if self.baseline is None else z - self._baseline_svd[0].inverse(self._on_baseline(z))

    def apply(self, y: Array) -> Array:
        """Whiten frames (..., m). The result may be `y` itself."""
        z = self._project(self._normalise(y.astype(complex, copy=False) if self.is_complex else y))
        return self.space.xp.ascontiguousarray(z).view(float) if self.split else z

    def adjoint(self, z: Array) -> Array:
        """Apply the adjoint of `apply`. The result may be `z` itself."""
        z = self.space.xp.ascontiguousarray(z).view(complex) if self.split else z
        return self._weigh(self._decorrelate(self._project(z), adjoint=True))

    def on_grid(self, z: Array) -> Array:
        """Return a whitened frame with the shape and type of a frame."""
        return (z.view(complex) if self.split else z).reshape(self.operator.dimsd)

    def fitted_baseline(self, residual: Array) -> Any:
        """Return the combination of the baseline's columns, (m,), that best fits `residual`; 0 without a baseline."""
        if self.baseline is None:
            return 0.0
        return self._baseline_svd[1] @ self._on_baseline(self._normalise(residual))


def neighbour_correlation(grid: Array, space: Space) -> float:
    """Return the correlation of neighbouring entries, along the axis where it is greatest."""
    lines = [np.moveaxis(grid, axis, 0) for axis, n in enumerate(grid.shape) if n > 1]
    lagged = max((float(np.sum(line[1:].conj() * line[:-1]).real) for line in lines), default=0.0)
    return float(space.total(lagged) / max(space.total(float(np.vdot(grid, grid).real)), 1e-300))


class Whitened(Operator):
    """``K = W A`` for a `Whitening` W."""

    def __init__(self, whitening: Whitening) -> None:
        self._whitening, self._inner = whitening, whitening.operator
        dimsd = (2 * self._inner.shape[0],) if whitening.split else self._inner.dimsd
        super().__init__(self._inner.dims, dimsd, complex if whitening.parts == 2 else float)
        self.precision, self.window = self._inner.precision, self._inner.window
        self.domain, self.codomain = self._inner.domain, whitening.space

    def _matvec(self, x: Array) -> Array:
        if self.dtype.kind == "c":
            return self._whitening.apply(self._inner._matvec(x))
        return by_parts(lambda part: self._whitening.apply(self._inner._matvecs(part)), x)

    def _rmatvec(self, y: Array) -> Array:
        if self.dtype.kind == "c":
            return self._inner._rmatvec(self._whitening.adjoint(y))
        return by_parts(lambda part: self._inner._rmatvecs(self._whitening.adjoint(part)), y)

    def _dense(self) -> Array:
        return self._whitening.apply(self._inner.todense().T).T
