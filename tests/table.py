"""The operators, priors and kinds of noise that every engine is run on."""

import numpy as np
import pylops
import scipy.sparse
import scipy.sparse.linalg
from reference_solution import laplacian

import specarm
from specarm import Convolution, priors

RNG = np.random.default_rng(0)
SKEW = np.array([[0.1, 0.3, 0.05], [0.02, 0.4, 0.13]])
EVEN = np.outer([1, 2, 1], [1, 3, 1]) / 20


def normal(*shape, is_complex=False):
    return RNG.normal(size=shape) + (1j * RNG.normal(size=shape) if is_complex else 0)


OPERATORS = {
    "square": normal(12, 12),
    "tall": normal(20, 9),
    "wide": normal(8, 15),
    "rank-deficient": normal(14, 4) @ normal(4, 12),
    "complex": normal(10, 12, is_complex=True),
    "diagonal": specarm.Diagonal([2, -1, 0.5, 0, 0.1, 3, 1, 1e-3]),
    "kronecker": specarm.Kronecker(normal(4, 3), normal(3, 4)),
    "given svd": specarm.from_svd(np.linalg.qr(normal(11, 5))[0], [3, 2, 1, 0.1, 0], np.linalg.qr(normal(9, 5))[0].T),
    "antiderivative": 50 * specarm.SecondAntiderivative(12),
    "adjoint": Convolution([1, 2, 0.5], 11, "periodic").H,
    "periodic": Convolution(SKEW, (4, 6), "periodic"),
    "periodic 3-d": Convolution(RNG.random((2, 2, 3)), (2, 3, 3), "periodic"),
    "periodic complex": Convolution(normal(3, is_complex=True), 10, "periodic"),
    "reflect even": Convolution(EVEN, (4, 5), "reflect"),
    "reflect skew": Convolution(SKEW, (4, 5), "reflect"),
    "zero": Convolution(SKEW, (4, 5), "zero"),
    "unknown": Convolution([0.2, 0.5, 0.25, 0.05], 14),
    "unknown 2-d": Convolution(SKEW, (3, 4)),
    "unknown complex": Convolution(normal(3, is_complex=True), 10),
    "sparse": scipy.sparse.random_array((16, 12), density=0.4, rng=1) + scipy.sparse.eye_array(16, 12),
    "scipy": scipy.sparse.linalg.aslinearoperator(normal(10, 13)),
    "pylops": pylops.CausalIntegration((3, 5)),
    "pylops restriction": pylops.Restriction(14, [0, 2, 3, 6, 7, 9, 13]),
    "real to complex": pylops.signalprocessing.FFT(12, real=True) @ pylops.Diagonal(np.linspace(0.2, 1, 12)),
}


def correlated(n):
    return np.exp(-np.abs(np.subtract.outer(np.arange(n), np.arange(n))) / 3)


PRIORS = {
    "white": lambda A: priors.Power(0),
    "power": lambda A: priors.Power(1, mean=0.3),
    "fractional": lambda A: priors.Power(0.5),
    "smooth": lambda A: priors.Smoothness(1.5, 3, mean=np.linspace(0, 1, A.shape[1]).reshape(A.dims)),
    "covariance": lambda A: priors.Covariance(correlated(A.shape[1])),
    "precision": lambda A: priors.Precision(
        scipy.sparse.csr_array(laplacian(A.dims, False) + 0.1 * np.eye(A.shape[1]))
    ),
}


def noise_options(A, extra):
    m = A.shape[0]
    return {
        "per entry": {"noise_std": np.linspace(0.2, 1, m).reshape(A.dimsd)},
        "mask": {"noise_std": 0.4, "mask": (np.arange(m) % 4 == 1).reshape(A.dimsd)},
        "baseline": {"noise_std": 0.4, "baseline": np.vander(np.linspace(0, 1, m), 2)},
        "covariance": {"noise_cov": 0.2 * correlated(m)},
        "complex frames": {"noise_std": 0.4},
    }[extra]
