"""The spectrum behind a calculator's first argument: given, read off a model's SVD, or estimated by quadrature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import scipy.linalg

from specarm._checks import positive
from specarm._krylov import Probes, trace_nodes
from specarm._operators import SVD, Operator
from specarm._types import Array, Seed
from specarm.theory._checks import numbers, require

if TYPE_CHECKING:
    from specarm._model import Model

CHEAP = 2**30
"""An operator without an SVD is factorised while ``m n min(m, n)`` is at most this, as for 1024 x 1024."""

AFFORDABLE = 2**36
"""The same limit, 4096 x 4096, for quantities that random probes cannot estimate."""

_factors: WeakKeyDictionary[Model, Factors] = WeakKeyDictionary()


class Factors:
    """The decompositions of one model's whitened operator K, each made once."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._svd: SVD | None = None
        self._top: float | None = None
        self._reduced: tuple[Array, Array] | None = None

    def svd(self, exact_for: str | None = None) -> SVD | None:
        """Return K's SVD if it is known or cheap. With `exact_for`, pay more, or refuse in that quantity's name."""
        K = self.operator
        self._svd = self._svd or K.svd
        if self._svd is None and (exact_for or _cost(*K.shape) <= CHEAP):
            _afford(K.shape, exact_for or "the spectrum")
            self._svd = SVD.of_matrix(_matrix(K))
        return self._svd

    def top(self) -> float:
        """Return the largest eigenvalue of K*K by Lanczos' method, which approaches it from below."""
        if self._top is None:
            probes = Probes(self.operator, self.operator.dtype.kind == "c")
            probes.extend(1, 200)
            self._top = float(probes.nodes()[0][0].max())
        return self._top

    def reduced(self, model: Model) -> tuple[Array, Array]:
        """Return b (n,) and W (n, n) with ``W W* = Omega`` and ``(K W)* K W = diag(b)``, for any prior."""
        if self._reduced is None:
            m, n = self.operator.shape
            _afford((max(m, n), n), "this prior, or an unknown with a margin,")
            omega, basis = scipy.linalg.eigh(model.prior_covariance())
            root = basis * np.sqrt(omega.clip(0))
            _, s, vh = scipy.linalg.svd(_matrix(self.operator) @ root, full_matrices=m < n)
            self._reduced = np.pad(s**2, (0, n - s.size)), root @ vh[:n].conj().T
        return self._reduced


def _cost(m: int, n: int) -> int:
    return m * n * min(m, n)


def _afford(shape: tuple[int, int], purpose: str) -> None:
    if _cost(*shape) > AFFORDABLE:
        raise ValueError(
            f"{purpose} needs a dense factorisation, and {shape[0]} x {shape[1]} is past the limit of about "
            "4096 x 4096. Use a coarser grid, or an operator with a fast SVD under priors.Power"
        )


def _matrix(K: Operator) -> Array:
    """Return K written out; real and imaginary parts are separate rows if the unknown is real."""
    matrix = K.todense()
    return np.vstack([matrix.real, matrix.imag]) if K.real_domain else matrix


def is_model(s: object) -> bool:
    """Tell a model from singular values."""
    return hasattr(s, "whitened")


def factors(model: Model) -> Factors:
    """Return the decompositions that belong to `model`. They are kept for as long as it is."""
    if model not in _factors:
        if model.prior.learned:
            raise ValueError(
                "theory needs a fixed prior, and this model's is still to be learned from data. "
                "Give it priors.Power(0) or priors.Smoothness(order, length)"
            )
        _factors[model] = Factors(model.whitened())
    return _factors[model]


def prior_power(s: Array | Model, p: float | None) -> float | None:
    """Return the p of the prior ``(K*K)^p``, or None if the model has a prior of another kind."""
    if not is_model(s):
        return 0.0 if p is None else positive(p, "p", zero=True)
    own = getattr(s.prior, "p", None)
    if p is not None and p != own:
        raise ValueError(f"p={p!r} contradicts the model's prior, {s.prior!r}; leave p out")
    return own


def eigenvalues(s: Array) -> Array:
    """Return the squares of the singular values `s`, after checking them."""
    if isinstance(s, Operator) or np.ndim(s) > 1 or np.size(s) == 0:
        raise ValueError(
            "s must be a non-empty list of singular values, or a Model; "
            "for an operator or a matrix A, pass Model(A, noise_std=..., prior=priors.Power(p))"
        )
    return np.atleast_1d(numbers("the singular values", s, zero=True)) ** 2


@dataclass(frozen=True)
class Spectrum:
    """Eigenvalues `kappa` of K*K with their `weights`: one exact row, or one row of nodes for each random probe.

    Sums over a row are traces of functions that vanish at zero, valid for ``eps >= resolved``.
    """

    kappa: Array
    weights: Array
    p: float
    unknowns: int
    top: float
    resolved: float = 0.0

    def dimension(self, eps: float) -> Array:
        """Return each row's effective dimension."""
        return np.sum(self.weights * _determined(self.kappa, self.p, eps), axis=1)

    def prior_trace(self) -> Array:
        """Return each row's tr(Omega). For p < 1, where quadrature converges slowly, it errs upwards."""
        return np.sum(self.weights * self.kappa**self.p, axis=1) if self.p else np.array([float(self.unknowns)])


def _determined(kappa: Array, p: float, eps: Array) -> Array:
    b = kappa ** (p + 1)
    return b / (eps + b)


def _exact(kappa: Array, p: float, unknowns: int) -> Spectrum:
    return Spectrum(kappa[None], 1.0, p, unknowns, kappa.max())


def as_spectrum(s: Array | Model, p: float | None, eps: Array, rng: Seed, any_prior: bool = False) -> Spectrum:
    """Return the spectrum of singular values or of a model, accurate for the effective dimension at each `eps`."""
    power = prior_power(s, p)
    if not is_model(s):
        kappa = eigenvalues(s)
        return _exact(kappa, power or 0.0, kappa.size)
    parts = factors(s)
    unknowns = parts.operator.shape[1]
    if power is None:
        require(any_prior, "the prior must be a power of K*K, priors.Power(p); theory.risk takes any other")
        return _exact(parts.reduced(s)[0], 0.0, unknowns)
    if svd := parts.svd():
        return _exact(svd.s**2, power, unknowns)
    wanted = np.reshape(eps, (-1, 1))
    rows = trace_nodes(parts.operator, lambda kappa: _determined(kappa, power, wanted), rng=rng)
    width = max(len(nodes) for nodes, _ in rows)
    kappa, weights = np.array([np.pad(row, ((0, 0), (0, width - len(row[0])))) for row in rows]).swapaxes(0, 1)
    return Spectrum(kappa, weights, power, unknowns, max(parts.top(), kappa.max()), wanted.min())


def mean_and_error(rows: Array) -> tuple[float, float]:
    """Return the mean over probes and its standard error, which is zero for one exact row."""
    rows = np.atleast_1d(rows)
    random = rows.size > 1 and np.isfinite(rows).all()
    return float(rows.mean()), float(rows.std(ddof=1) / np.sqrt(rows.size)) if random else 0.0
