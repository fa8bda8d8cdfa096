"""Noise whose correlation is the same all over the frame. Pass it as ``Model(A, noise_cov=...)``."""

from typing import Any

import numpy as np
import scipy.fft

from specarm._backend import Array
from specarm._checks import positive, whole
from specarm._least_squares import NoiseSpectrum, along_axes
from specarm._operators import as_numbers

__all__ = ["Stationary"]


class Stationary(NoiseSpectrum):
    """Stationary noise, given by its autocovariance. With a `Convolution` it stays on the FFT path.

    Parameters
    ----------
    autocovariance : array_like
        Real, with one axis of odd length for each axis of a frame and lag 0 in the middle, in squared data units at
        ``dt = 1``.
    floor : float
        The spectrum is raised to this share of its peak, which keeps a truncated or estimated one positive.

    Notes
    -----
    At the frame's edges the noise follows the operator: it is periodic with a periodic `Convolution`, goes on past an
    unknown boundary on the matrix-free engine, and reflects otherwise, which makes its spectrum even in each axis.
    """

    def __init__(self, autocovariance: Any, floor: float = 1e-8) -> None:
        lags = as_numbers(autocovariance, "the autocovariance", private=True)
        if lags.dtype.kind == "c" or lags.ndim == 0 or not all(k % 2 for k in lags.shape):
            raise ValueError(f"the autocovariance must be real, with lag 0 amid axes of odd length; got {lags.shape}")
        self.variance = float(lags.flat[lags.size // 2])
        is_even = np.allclose(lags, np.flip(lags), rtol=0, atol=1e-8 * abs(self.variance))
        if not (is_even and 0 < np.abs(lags).max() <= self.variance * (1 + 1e-12)):
            raise ValueError("the autocovariance must peak in its middle, and be the same at opposite lags")
        self.autocovariance, self.floor = lags, positive(floor, "floor")

    @classmethod
    def from_spectrum(cls, spectrum: Any) -> "Stationary":
        """Make noise from its variance at each frequency, in the order of `numpy.fft.fftn` on the frame's grid."""
        power = as_numbers(spectrum, "the noise spectrum")
        if power.dtype.kind == "c" or power.ndim == 0 or not (power > 0).all():
            raise ValueError("the noise spectrum must be an array of real, positive variances")
        lags = scipy.fft.ifftn(power).real
        for axis, n in enumerate(power.shape):
            lag = np.arange(-(n // 2), n // 2 + 1)
            halves = np.where(2 * np.abs(lag) == n, 0.5, 1.0)  # the longest lag of an even grid is met from both sides
            lags = np.moveaxis(np.moveaxis(lags, axis, -1)[..., lag] * halves, -1, axis)
        return cls(lags, floor=min(1e-8, 0.5 * power.min() / power.max()))

    @classmethod
    def from_region(cls, *regions: Any, lags: int = 4, floor: float = 0.02) -> "Stationary":
        """Estimate the noise from parts of a frame that hold no signal.

        Parameters
        ----------
        *regions : array_like
            Real blocks cut from frames of ``dt = 1``, such as ``image[:60]``. Each one's mean is removed.
        lags : int
            The correlation is measured up to this lag along each axis, and is 0 beyond.
        floor : float
            The spectrum is raised to this share of its peak.
        """
        blocks = [as_numbers(region, "a signal-free region") for region in regions]
        lags = whole(lags, "lags", 0)
        if len({block.ndim for block in blocks}) != 1 or any(min(b.shape, default=0) <= 2 * lags for b in blocks):
            raise ValueError(f"give regions with the frame's number of axes, each longer than 2 * lags = {2 * lags}")
        total = 0.0
        for block in blocks:
            padded = [n + lags for n in block.shape]
            products = scipy.fft.irfftn(np.abs(scipy.fft.rfftn(block - block.mean(), padded)) ** 2, padded)
            total = total + products[np.ix_(*[np.arange(-lags, lags + 1)] * block.ndim)]
        if not np.any(total):
            raise ValueError("the region is constant, so it shows no noise; choose another")
        return cls(total / sum(block.size for block in blocks), floor)

    def _shape(self, angles: list[Array], signed: bool) -> Array:
        phases = [np.outer(a, np.arange(k) - k // 2) for a, k in zip(angles, self.autocovariance.shape, strict=True)]
        power = along_axes([np.exp(-1j * p) if signed else np.cos(p) for p in phases], self.autocovariance).real
        return power.clip(self.floor * power.max())

    def __repr__(self) -> str:
        return f"Stationary(std={self.variance**0.5:.4g}, lags={tuple(k // 2 for k in self.autocovariance.shape)})"
