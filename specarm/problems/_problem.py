"""A test problem with a known answer, and its simulated measurements."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from specarm._backend import Array, Seed
from specarm._checks import flat_on_grid, positive, whole
from specarm._operators import Operator, as_numbers

MAX_DENSE = 8192
"""The most unknowns of a problem that is stored as a dense matrix (512 MiB)."""


@dataclass(frozen=True, eq=False)
class Problem:
    """An operator, the unknown that it measures, and the frame that a noise-free instrument would record.

    Attributes
    ----------
    name : str
    operator : Operator
    scene : ndarray, shape ``operator.dims``
        The whole unknown, with the margin past the frame if the operator has one. Read-only.
    truth : ndarray, shaped like an estimate's mean
        The scene without that margin. Read-only.
    data : ndarray, shape ``operator.dimsd``
        The noise-free frame. Read-only.
    cell : float
        The length that one entry of a frame stands for, where the frame samples a function. Otherwise 1.
    """

    name: str
    operator: Operator = field(repr=False)
    scene: Array = field(repr=False)
    cell: float = field(default=1.0, repr=False)
    truth: Array = field(init=False, repr=False)
    data: Array = field(init=False, repr=False)

    def __post_init__(self) -> None:
        A = self.operator
        scene = flat_on_grid(as_numbers(self.scene, "scene", private=True), A.dims, "scene").reshape(A.dims)
        for name, array in (("scene", scene), ("truth", scene[A.window]), ("data", A.matvec(scene).reshape(A.dimsd))):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @property
    def white_noise_std(self) -> float:
        """The `noise_std` of unit white noise in L2, ``cell**-0.5``: a finer grid has noisier entries."""
        return self.cell**-0.5

    def relative_noise_std(self, level: float) -> float:
        """Return the `noise_std` that is `level` times the root mean square of the noise-free frame."""
        return positive(level, "level") * float(np.sqrt(np.mean(np.abs(self.data) ** 2)))

    def error(self, estimate: Array) -> float:
        """Return the distance of the array `estimate` from the truth, over the norm of the truth."""
        if np.shape(estimate) != self.truth.shape:
            raise ValueError(f"expected an array of the truth's shape {self.truth.shape}; got {np.shape(estimate)}")
        return float(np.linalg.norm(estimate - self.truth) / np.linalg.norm(self.truth))

    def stream(self, count: int, noise_std: Array, dt: float = 1.0, rng: Seed = None) -> Iterator[Array]:
        """Simulate frames one at a time, in constant memory.

        Parameters
        ----------
        count : int
            The number of frames.
        noise_std : float or ndarray of a frame's shape
            The standard deviation of one entry at ``dt = 1``, in the units of `data`: the number that `Model` takes.
            `white_noise_std` and `relative_noise_std` convert from the two other usual scalings.
        dt : float
            The duration of a frame. Each entry gets independent Gaussian noise of size ``noise_std / sqrt(dt)``.
        rng : int, Generator or None

        Returns
        -------
        iterator of ndarray, shape ``operator.dimsd``
        """
        count = whole(count, "count", least=0)
        scale = np.asarray(noise_std, dtype=float) / np.sqrt(positive(dt, "dt"))
        if scale.shape not in ((), self.data.shape):
            raise ValueError(f"noise_std must be a number or have the shape {self.data.shape}; got {scale.shape}")
        if not np.all((scale >= 0) & (scale < np.inf)):
            raise ValueError("noise_std must be finite and not negative")
        generator = np.random.default_rng(rng)
        return (self.data + scale * generator.standard_normal(self.data.shape) for _ in range(count))

    def frames(self, count: int, noise_std: Array, dt: float = 1.0, rng: Seed = None) -> Array:
        """Return the frames of `stream` as one array of shape ``(count, *operator.dimsd)``."""
        return np.fromiter(self.stream(count, noise_std, dt, rng), np.dtype((self.data.dtype, self.data.shape)), count)
