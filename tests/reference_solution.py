"""Dense textbook answers that share no code with the library's engines."""

import numpy as np
import scipy.fft
import scipy.linalg

from specarm import Convolution, priors


def second_difference(n, periodic):
    step = np.diff(np.eye(n), axis=0)
    if periodic:
        step = np.roll(np.eye(n), 1, axis=0) - np.eye(n)
    return step.T @ step


def laplacian(dims, periodic):
    total = np.zeros((1, 1))
    for n in dims:
        total = np.kron(total, np.eye(n)) + np.kron(np.eye(len(total)), second_difference(n, periodic))
    return total


def matrix_function(matrix, f):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * f(np.where(values > 1e-14 * values[-1], values, 0))) @ vectors.conj().T


def prior_covariance(model, K):
    A, prior = model.operator, model.prior
    if isinstance(prior, priors.Power):
        return matrix_function(K.conj().T @ K, lambda v: v**prior.p)
    if isinstance(prior, priors.Covariance):
        return prior.operator.todense()
    if isinstance(prior, priors.Precision):
        return np.linalg.inv(prior.operator.todense())
    boundary = A.boundary if isinstance(A, Convolution) else None
    if boundary == "unknown":  # the scene is one corner of a periodic field, which leaves a gap after it
        gaps = [min(max(n if len(A.dims) == 1 else n // 4, 8), (256, 32, 12)[len(A.dims) - 1]) for n in A.dims]
        periods = [
            scipy.fft.next_fast_len(n + gap, real=True) if n > 1 else 1 for n, gap in zip(A.dims, gaps, strict=True)
        ]
        values = sum(2 - 2 * np.cos(2 * np.pi * k / n) for k, n in zip(np.indices(periods), periods, strict=True))
        autocovariance = np.fft.ifftn((values + prior.length**-2) ** -prior.order).real
        return autocovariance[tuple(np.subtract.outer(i.ravel(), i.ravel()) for i in np.indices(A.dims))]
    return matrix_function(laplacian(A.dims, boundary == "periodic"), lambda v: (v + prior.length**-2) ** -prior.order)


def posterior(model, frame, alpha, time, noise_std, method="tikhonov"):
    """Return the mean and the error's covariance on the whole flat unknown, and the effective dimension."""
    A = model.operator.todense()
    W = np.diag(np.broadcast_to(1 / np.ravel(noise_std), len(A))) if np.shape(noise_std) != (len(A),) * 2 else noise_std
    if model.mask is not None:
        W = W[~model.mask]
    if model.baseline is not None:
        W = scipy.linalg.null_space((W @ model.baseline).conj().T).conj().T @ W
    origin = np.zeros(A.shape[1]) if model.prior_mean is None else model.prior_mean
    K, z = W @ A, W @ (np.ravel(frame) - A @ origin)
    if model.operator.real_domain:
        K, z = np.vstack([K.real, K.imag]), np.concatenate([z.real, z.imag])
    C = prior_covariance(model, K) / alpha
    G = time * K @ C @ K.conj().T
    taken = matrix_function(
        G, lambda x: 1 / (1 + x) if method == "tikhonov" else np.where(x > 0, -np.expm1(-x) / np.where(x > 0, x, 1), 1)
    )
    gain = time * C @ K.conj().T @ taken
    left = np.eye(len(C)) - gain @ K
    covariance = left @ C @ left.conj().T + gain @ gain.conj().T / time
    dimension = np.trace(np.linalg.solve(G + np.eye(len(G)), G)).real
    return origin + gain @ z, covariance / (2 if model.operator.real_domain else 1), dimension


def shown(model, flat):
    return np.reshape(flat, model.operator.dims)[model.operator.window]


def distance(a, b):
    return np.linalg.norm(np.ravel(a) - np.ravel(b)) / np.linalg.norm(b)
