"""Simulate many runs of either filter on a known spectrum, step by step, on the filters' own kernel."""

from dataclasses import dataclass

import numpy as np

from specarm._backend import Array
from specarm._backend.kernels import relax
from specarm._filters import STEPS

_BLOCK = 12000  # entries of state that are taken through all steps together, so that they stay in cache


@dataclass(frozen=True)
class Runs:
    """The final errors of every run, for several truths and alphas.

    The filters are linear, so a run's error is that of the noise-free stream plus the answer to the noise alone.

    Attributes
    ----------
    bias2 : ndarray, shape (truths, alphas, 1)
        The squared norm of the first part.
    noise2 : ndarray, shape (alphas, runs)
        That of the second, for unit noise.
    overlap : ndarray, shape (truths, alphas, runs)
        Their inner product.
    """

    bias2: Array
    noise2: Array
    overlap: Array

    def mse(self, noise_std: float = 1.0) -> tuple[Array, Array]:
        """Return the mean squared error (truths, alphas) and its standard error. An overflow counts as inf."""
        with np.errstate(over="ignore", invalid="ignore"):
            errors = self.bias2 + 2 * noise_std * self.overlap + noise_std**2 * self.noise2
            mean, stderr = errors.mean(axis=-1), errors.std(axis=-1, ddof=1) / np.sqrt(errors.shape[-1])
        return np.where(np.isnan(mean), np.inf, mean), stderr


def _shares(x: Array, steps: int, method: str, scheme: str) -> Array:
    """Return what each step takes in, given ``x = h kappa c`` for the prior variance c. Steps are the second axis."""
    if method == "stationary":
        return STEPS[scheme](x)[:, None]
    shares = np.empty((len(x), steps, x.shape[1]))
    for step in range(steps):  # a Kalman step is a 3DVAR step that also shrinks the covariance
        shares[:, step] = STEPS["3dvar" if scheme == "exact" else scheme](x)
        x = x * (1 - shares[:, step])
    return shares


def simulate(
    s: Array, truths: Array, noise: Array, *, alphas: Array, t: float, p: float, method: str, scheme: str
) -> Runs:
    """Run a filter from zero to the time `t`, for every truth, alpha and path of the noise.

    Parameters
    ----------
    s : ndarray, shape (modes,)
        Positive singular values.
    truths : ndarray, shape (truths, modes)
        Coefficients in the singular vectors.
    noise : ndarray, shape (steps, modes, runs)
        Standard normal numbers. All steps have the same length.
    alphas : ndarray, shape (alphas,)
    t, p : float
    method : {"nonstationary", "stationary"}
    scheme : {"exact", "euler"}
    """
    steps, modes, runs = noise.shape
    h, columns = t / steps, runs + len(truths)
    grid = (len(truths), len(alphas))
    result = Runs(bias2=np.zeros((*grid, 1)), noise2=np.zeros((len(alphas), runs)), overlap=np.zeros((*grid, runs)))
    width = max(1, _BLOCK // columns)
    with np.errstate(over="ignore", invalid="ignore"):  # the paper's Euler step diverges for its lowest alphas
        for first in range(0, modes, width):
            block = slice(first, first + width)
            gains, wanted = s[block], truths[:, block].T
            data = np.empty((steps, len(gains), columns))  # each frame's naive inverse
            np.divide(noise[:, block], np.sqrt(h) * gains[:, None], out=data[..., :runs])
            data[..., runs:] = wanted
            frames = list(data.reshape(steps, -1))
            states = np.zeros((len(alphas), len(gains), columns))
            shares = _shares(h * gains ** (2 * p + 2) / alphas[:, None], steps, method, scheme)
            for state, by_step in zip(states.reshape(len(alphas), -1), shares, strict=True):
                for step, frame in enumerate(frames):
                    if step < len(by_step):
                        share = by_step[step].repeat(columns)
                    relax(state, share, frame)
            answer, bias = states[..., :runs], states[..., runs:] - wanted
            result.bias2[..., 0] += np.einsum("amk,amk->ka", bias, bias)
            result.noise2[...] += np.einsum("amr,amr->ar", answer, answer)
            result.overlap[...] += np.einsum("amk,amr->kar", bias, answer)
    return result
