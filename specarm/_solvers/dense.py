"""The spectral engine for any small problem: a dense generalised SVD, by way of the standard form (Elden 1982)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specarm._backend.arrays import xp_of
from specarm._filters import Filter
from specarm._krylov import Settings
from specarm._learning.lattice import Lattice
from specarm._least_squares.whitening import Whitened, Whitening
from specarm._operators import SVD
from specarm._operators.bases import Columns
from specarm._operators.grid import Grid
from specarm._operators.svd import thin_svd
from specarm._operators.symmetric import eigenpairs
from specarm._solvers.contract import Candidate, Solver, SolverFamily, WarmStart
from specarm._solvers.modal import ModalSolver, Projection, onto, require_seen, squared
from specarm._solvers.shared_basis import SharedBasisSolver, without_rounding
from specarm._types import Array
from specarm.priors import Covariance, Power, Precision, Prior, Smoothness

_WHOLE_LATTICE_UP_TO = 256


@dataclass(frozen=True)
class Factor:
    """A prior as ``u = (vectors * scales) @ white + vectors[:, free] @ anything``; `scales` is 0 where `free`."""

    vectors: Array
    scales: Array
    free: Array

    @classmethod
    def of_precisions(cls, vectors: Array, precision: Array) -> "Factor":
        """Make the prior that has these precisions along `vectors`."""
        free = precision == 0
        return cls(vectors, np.where(free, 0, np.where(free, 1, precision) ** -0.5), free)


def factor(prior: Prior, grid: Grid | None, K: Array) -> Factor:
    """Return the dense factor of a prior of fixed shape. A smoothness prior lies on `grid`; a power prior needs `K`."""
    if isinstance(prior, Smoothness):
        assert grid
        vectors, laplacian = grid.columns
        precision = prior.precision(laplacian)
        if len(precision) > 1 and precision[0] < 1e-14 * precision[1:].min():  # as good as unpenalised
            precision[0] = 0
        return Factor.of_precisions(vectors, precision)
    if isinstance(prior, Precision):
        precision, vectors = eigenpairs(prior.operator, "the prior precision")
        return Factor.of_precisions(vectors, precision)
    if isinstance(prior, Covariance):
        variance, vectors = eigenpairs(prior.operator, "the prior covariance")
    elif isinstance(prior, Power) and prior.p > 0:
        _, s, vh = thin_svd(K)
        variance, vectors = without_rounding(s, K.shape) ** (2 * prior.p), vh.conj().T
    else:
        variance, vectors = xp_of(K).ones(K.shape[1]), xp_of(K).eye(K.shape[1])
    return Factor(vectors, np.sqrt(variance), np.zeros_like(variance, bool))


class DenseSolver(ModalSolver):
    """Whitened frames are first expressed in the orthonormal basis `span`, where the operator is `image`.

    Parameters
    ----------
    span : Columns or None
        Holds the range of K; None is the identity.
    image : ndarray of shape (r, k)
        K times the vectors of the prior's factor, in that basis.
    """

    def __init__(
        self, span: Columns | None, image: Array, root: Factor, whitening: Whitening, prior: Prior, settings: Settings
    ) -> None:
        super().__init__(whitening, prior, settings)
        self._span, self._root = span, root
        standard = image * root.scales
        seen, self._free, self._coupling = standard[:, :0], root.vectors[:, :0], standard[:0]
        if root.free.any():
            seen, s, vh = thin_svd(image[:, root.free])
            require_seen(s**2 if len(s) == root.free.sum() else s * 0, float(squared(image).sum(axis=0).max()))
            self._free = root.vectors[:, root.free] @ (vh.conj().T / s)
            self._coupling = seen.conj().T @ standard
            standard = standard - seen @ self._coupling
        u, s, vh = thin_svd(standard)
        rank = min(int(np.count_nonzero(without_rounding(s, standard.shape))), whitening.dof - seen.shape[1])
        self.left, self._directions = Columns(np.hstack([seen, u[:, :rank]])), vh[:rank].conj().T
        xp = xp_of(s)
        self.values = np.concatenate([xp.ones(seen.shape[1]), s[:rank]])
        self.precision = np.concatenate([xp.zeros(seen.shape[1]), xp.ones(rank)])

    def _synthesise(self, white: Array) -> Array:
        """Map columns in the standard form's unknown to columns in ours."""
        return self._root.vectors @ (self._root.scales[:, None] * white) - self._free @ (self._coupling @ white)

    @cached_property
    def right(self) -> Columns:  # type: ignore[override]
        return Columns(np.hstack([self._free, self._synthesise(self._directions)]))

    def mean(self, data: Projection, eps: float, method: Filter) -> Array:
        """Return the estimate without forming `right`, which only error bars need."""
        coefficients, free = self.response(eps, method) * data.coefficients, self._free.shape[1]
        return (
            self._free @ coefficients[:free] + self._synthesise((self._directions @ coefficients[free:])[:, None])[:, 0]
        )

    def _uncovered_root(self) -> Array:
        """Return a square root of the prior's covariance outside the modes. It is as large as the prior: not kept."""
        whole = self._root.vectors * self._root.scales - self._free @ self._coupling
        return whole - self.right.matrix[:, self._free.shape[1] :] @ self._directions.conj().T

    @cached_property
    def _covers(self) -> bool:
        return self._directions.shape[1] == np.count_nonzero(self._root.scales)

    def root(self, eps: float) -> Array:
        """Return F with ``B^-1 = F F*``."""
        covered = self.right.matrix * np.sqrt(self._posterior(eps))
        return covered if self._covers else np.hstack([covered, self._uncovered_root() / np.sqrt(eps)])

    def _outside(self, white: Array) -> Array:
        return white - self._directions @ (self._directions.conj().T @ white)

    def _uncovered(self, w: Array) -> Array:
        if self._covers:
            return 0.0
        white = (
            self._root.scales * (w.conj() @ self._root.vectors).conj() - (w.conj() @ self._free @ self._coupling).conj()
        )
        return self._synthesise(self._outside(self._outside(white))[:, None])[:, 0]

    @cached_property
    def _uncovered_diagonal(self) -> Array:
        return 0.0 if self._covers else squared(self._uncovered_root()).sum(axis=1)

    def _uncovered_variance(self) -> Array:
        return self._uncovered_diagonal

    def _draw_white(self, rng: np.random.Generator) -> tuple[Array, Array]:
        white = self.operator.domain.whole(len(self.values)).normal(rng, self.is_complex)
        if self._covers:
            return white, 0.0
        others = self.operator.domain.whole(len(self._root.scales)).normal(rng, self.is_complex)
        return white, self._synthesise(self._outside(others)[:, None])[:, 0]

    def coefficients(self, y: Array) -> Array:
        z = self.whitening.apply(y)
        return self.left.forward(self._span.forward(z) if self._span else z)

    def refine(self, spanned: Projection) -> Projection:
        """Project data that are already expressed in `span`."""
        return onto(self.left, spanned)

    def project(self, y: Array, memory: WarmStart) -> Projection:
        data = Projection(self.whitening.apply(y))
        return self.refine(onto(self._span, data) if self._span else data)


class DenseFamily(SolverFamily):
    """Costs an SVD for each shape of prior, once; after that a frame and an estimate cost matrix-vector products."""

    name, averages = "spectral", True

    def __init__(self, whitening: Whitening, prior: Prior, settings: Settings) -> None:
        super().__init__(whitening, prior, settings)
        self._systems: dict[Prior, DenseSolver] = {}

    @cached_property
    def matrix(self) -> Array:
        """K, dense."""
        matrix = Whitened(self.whitening).todense()
        if not np.isfinite(matrix).all():
            raise ValueError("the operator returned NaN or inf; check it on a random vector")
        return matrix

    @cached_property
    def _margin(self) -> int:
        """A learned prior in one dimension goes on past the unknown, unless the operator says what lies there."""
        assert isinstance(self.prior, Smoothness)
        open_ended = self.prior.learned and len(self.operator.dims) == 1 and not self.operator._boundary
        return 0 if self.operator._wraps else self.prior.margin or (self.operator.shape[1] // 2 if open_ended else 0)

    @cached_property
    def grid(self) -> Grid | None:
        """Where a smoothness prior lies."""
        return (
            Grid(self.operator, self.whitening.is_complex, self._margin) if isinstance(self.prior, Smoothness) else None
        )

    @cached_property
    def _reduced(self) -> tuple[Columns, Array]:
        """The range of K, and K times the grid's eigenvectors within it: all that a lattice of priors needs."""
        assert self.grid
        u, s, vh = thin_svd(self.matrix)
        rank = max(int(np.count_nonzero(without_rounding(s, self.matrix.shape))), 1)
        return Columns(xp_of(u).ascontiguousarray(u[:, :rank])), self.grid.times(s[:rank, None] * vh[:rank])

    def _generalised(self, prior: Prior) -> DenseSolver:
        if prior not in self._systems:
            root = factor(prior, self.grid, None)
            if self.prior.learned:
                span, image = self._reduced
            else:
                span, image = None, self.grid.times(self.matrix) if self.grid else self.matrix @ root.vectors
            self._systems[prior] = DenseSolver(span, image, root, self.whitening, prior, self.settings)
        return self._systems[prior]

    def build(self, prior: Prior) -> Solver:
        if isinstance(prior, Power):  # its eigenvectors are K's own
            return SharedBasisSolver(SVD.of_matrix(self.matrix), self.whitening, prior, self.settings, whitened=True)
        return self._generalised(prior)

    @cached_property
    def _lattice(self) -> Lattice:
        assert isinstance(self.prior, Smoothness)
        return Lattice(self.prior, max(self.operator.dims), self._margin)

    def candidates(self, y: Array, noise: float | None, memory: WarmStart) -> list[Candidate]:
        if not self.prior.learned:
            return super().candidates(y, noise, memory)
        span = self._reduced[0]
        spanned = onto(span, Projection(self.whitening.apply(y)))

        def candidate(prior: Smoothness) -> Candidate:
            solver = self._generalised(prior)
            data = solver.refine(spanned)
            return Candidate(solver, data, solver.spectrum(data))

        return self._lattice.search(candidate, noise, whole=span.modes <= _WHOLE_LATTICE_UP_TO)
