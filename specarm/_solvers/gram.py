"""Forming K* K once iterating has cost as much, after which a Cholesky factor does the solves."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import scipy.linalg

from specarm import _policy as policy
from specarm._backend import Array, Map
from specarm._errors import ConvergenceError
from specarm._least_squares import Whitened, Whitening
from specarm._operators import MAX_DENSE, by_rows
from specarm._solvers.coordinates import Coordinates


class Overspent(Exception):
    """Iterating should give way to a factorisation."""


def product_seconds(whitening: Whitening) -> float:
    """Return the nominal time of a product with the operator."""
    (m, n), (call, entry, stored) = whitening.operator.shape, policy.PRODUCT_SECONDS
    return call + (stored * m * n if whitening.operator.explicit else entry * max(m, n))


def _congruent(apply: Map, matrix: Array) -> Array:
    """Return ``T matrix T*`` for a Hermitian `matrix` and the real map T that `apply` does to rows."""
    return apply(np.ascontiguousarray(apply(matrix).T)).T


class Gram:
    """Counts the products that one family's solvers spend, and keeps the matrix and its latest factor.

    K* K has lost the small singular values, so its factor is a preconditioner, and exact only enough for error bars.
    """

    def __init__(self, whitening: Whitening) -> None:
        self._whitening = whitening
        self.total = self._begun = self._dearest = 0
        self._formed: tuple[Coordinates, Array] | None = None
        self._latest: tuple[object, Array] | None = None
        self._allowance = self._limit = math.inf
        self.is_auto = False
        self.stored: Array = None
        """The operator's own matrix, if it was formed on the way and is small."""

    @property
    def budget(self) -> int:
        """The products that error bars may take."""
        return int(max(policy.BAR_BUDGET * self._dearest, policy.BAR_SECONDS / product_seconds(self._whitening)))

    def spend(self, products: int) -> None:
        """Count so many more. Raise if that passes a limit that has been set."""
        self.total += products
        if self.total > self._limit:
            raise ConvergenceError("a draw did not converge within its share of the error bars' budget")

    @contextmanager
    def limited(self, products: int) -> Iterator[None]:
        """Allow only so many products within this context, however the solves are nested."""
        self._limit = self.total + products
        try:
            yield
        finally:
            self._limit = math.inf

    def found_mean(self) -> None:
        """Note what the read-out has cost. On a stored matrix, error bars get only the time of their one factor."""
        self._dearest = max(self._dearest, self.total - self._begun)
        if self.may_form and self._whitening.operator.explicit:
            self._allowance = min(self._allowance, self.total + self._factoring(1))

    def _factoring(self, times: float) -> float:
        """Return the products that take as long as forming the matrix and factorising it so many `times`."""
        m, n = self._whitening.operator.shape
        flops = times * n**3 + (0 if self._formed else m * n * n)
        return flops * policy.FLOP_SECONDS / product_seconds(self._whitening)

    @property
    def has_paid_for_modes(self) -> bool:
        """Whether Golub-Kahan steps with a stored matrix have cost as much as the eigenvectors of K* K would."""
        is_stored = self.may_form and self._whitening.operator.explicit
        return is_stored and policy.BASIS_OVERHEAD * self.total > self._factoring(policy.EIGEN_FLOPS)

    def fits(self, side: int) -> bool:
        """Say whether a matrix of this `side` is within the limit on memory."""
        return 8 * self._whitening.parts * side**2 <= policy.GRAM_BYTES

    def renew(self, may_form: bool, learned: bool) -> None:
        """Begin a read-out. If it `may_form` the matrix, it iterates for only as long as that would now take.

        A `learned` prior would take a factorisation for each round of its search.
        """
        self._begun, self.is_auto = self.total, may_form
        A, n = self._whitening.operator, self._whitening.operator.shape[1]
        if may_form and A.domain.plain and not A._wraps and self.fits(n):
            products = self._factoring(policy.USUAL_ROUNDS if learned else 1)
            most = policy.PRODUCTS_TO_FORM * n
            self._allowance = self.total + (min(products, most) if self._formed or A.explicit else most)

    @property
    def is_due(self) -> bool:
        """Whether the allowance is spent."""
        return self.total > self._allowance

    @property
    def may_form(self) -> bool:
        """Whether there is an allowance."""
        return self._allowance < math.inf

    @property
    def is_cheap(self) -> bool:
        """Whether it is still to be formed, and so small that each round of a search can factorise it."""
        return self.may_form and not self.is_due and self._whitening.operator.shape[1] <= policy.FACTORED_ROUNDS

    def affords(self, products: float) -> bool:
        """Say whether it covers so many more, and forming the matrix would not take far fewer."""
        forming = min(self._whitening.operator.shape)
        return products < min(self._allowance - self.total, policy.PRODUCTS_TO_FORM * forming)

    def give_up(self) -> None:
        """Spend the rest of it."""
        self._allowance = -1

    def _matrix(self, coordinates: Coordinates) -> Array:
        if self._formed and self._formed[0] is coordinates:
            return self._formed[1]
        K, onto = Whitened(self._whitening), coordinates.rows_from_unknown
        if self._formed:
            (old, matrix), self._formed = self._formed, None
            matrix = _congruent(onto, _congruent(old.rows_to_unknown, matrix))
        elif math.prod(K.shape) <= MAX_DENSE:
            matrix = self._whitening.operator.todense()
            self.stored = matrix if matrix.size <= policy.STORED_ENTRIES else None
            matrix = (matrix := onto(self._whitening.apply(matrix.T).T.copy())).conj().T @ matrix
        else:
            matrix = _congruent(onto, by_rows(lambda u: K._rmatvec(K._matvec(u)), np.eye(K.shape[1], dtype=K.dtype)).T)
        if not np.isfinite(matrix).all():
            raise ValueError("the operator returned NaN or inf; check it on a random vector")
        self._formed = coordinates, matrix
        return matrix

    def factor(self, key: object, coordinates: Coordinates, add_penalty: Callable[[Array], None]) -> Array:
        """Return the lower Cholesky factor of K* K once `add_penalty` has changed it. `key` names that penalty."""
        latest = self._latest
        if latest and latest[0] == key:
            return latest[1]
        self._latest, latest, gram = None, None, self._matrix(coordinates)
        for rounding in (1e-15, 1e-12, 1e-9):  # of the greatest entry, until the sum is positive definite as stored
            matrix = np.conj(gram.T, order="F") if gram.flags.c_contiguous else gram.copy("F")  # it is Hermitian
            add_penalty(matrix)
            matrix[np.diag_indices(len(matrix))] += rounding * gram.diagonal().real.max()
            lower, failed = scipy.linalg.get_lapack_funcs("potrf", [matrix])(matrix, lower=True, overwrite_a=True)
            if not failed:
                self._latest = key, lower
                return lower
        raise ValueError("the prior has negative eigenvalues; it must be positive semi-definite")
