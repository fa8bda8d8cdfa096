"""The spectrum behind a calculator's first argument: given, read off a model's SVD, or estimated by quadrature."""

from dataclasses import dataclass

import numpy as np

from specarm._backend import Array, Seed
from specarm._checks import positive
from specarm._krylov import trace_nodes
from specarm._model import Model
from specarm._operators import SVD, Operator
from specarm.theory._checks import numbers, require
from specarm.theory._factors import factors


def prior_power(s: Array | Model, p: float | None) -> float | None:
    """Return the p of the prior ``(K*K)^p``, or None if the model has a prior of another kind."""
    if not isinstance(s, Model):
        return 0.0 if p is None else positive(p, "p", zero=True)
    own = s.prior._power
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
    if not isinstance(s, Model):
        kappa = eigenvalues(s)
        return _exact(kappa, power or 0.0, kappa.size)
    parts = factors(s)
    unknowns = parts.operator.shape[1]
    if power is None:
        require(any_prior, "the prior must be a power of K*K, priors.Power(p); theory.risk takes any other")
        if shared := parts.shared():
            svd, omega = shared
            return _exact(SVD(svd.left, svd.values * np.sqrt(omega), svd.right).s ** 2, 0.0, unknowns)
        return _exact(parts.reduced(s)[0], 0.0, unknowns)
    if own := parts.svd():
        return _exact(own.s**2, power, unknowns)
    wanted = np.reshape(eps, (-1, 1))
    rows = trace_nodes(parts.operator, lambda kappa: _determined(kappa, power, wanted), rng=rng)
    width = max(len(nodes) for nodes, _ in rows)
    kappa, weights = np.array([np.pad(row, ((0, 0), (0, width - len(row[0])))) for row in rows]).swapaxes(0, 1)
    return Spectrum(kappa, weights, power, unknowns, max(parts.top, kappa.max()), wanted.min())


def mean_and_error(rows: Array) -> tuple[float, float]:
    """Return the mean over probes and its standard error, which is zero for one exact row."""
    rows = np.atleast_1d(rows)
    random = rows.size > 1 and np.isfinite(rows).all()
    return float(rows.mean()), float(rows.std(ddof=1) / np.sqrt(rows.size)) if random else 0.0
