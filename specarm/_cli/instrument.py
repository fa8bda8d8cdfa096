"""From the options of `specarm solve` to a `Model`."""

import itertools
import math
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import specarm
from specarm._files.source import Contents, Source, read_array, read_matrix, require_finite
from specarm._files.stacks import Stack, with_axes, with_size
from specarm._files.stored import FileError, check_size, grid

_NEEDS = {"psf": ("boundary", "center", "psf_dark", "normalize_psf"), "matrix": ("dims",)}


class Instrument:
    """The PSF or the matrix, read and checked before the frames' shape is known."""

    def __init__(self, options: Namespace) -> None:
        _check_combination(options)
        self._options = options
        self.notes: list[str] = []
        self._psf = None if options.psf is None else self._read_psf()
        self._matrix: Any = None if options.matrix is None else read_matrix(options.matrix, options.decimal)
        if self._matrix is not None and options.dims and math.prod(options.dims) != self._matrix.shape[1]:
            raise FileError(
                f"{options.matrix}: has {self._matrix.shape[1]} columns, not the {grid(options.dims)} of --dims"
            )

    def arrange(self, contents: Contents) -> Stack:
        """Find the frames in an opened file."""
        if self._psf is None:
            return with_size(contents, self._matrix.shape[0], self._options.layout)
        return with_axes(contents, self._psf.ndim, self._options.layout)

    def model(self, shape: tuple[int, ...], progress: Callable[[str], None]) -> specarm.Model:
        """Return the model for frames of this shape."""
        options = self._options
        if options.power is None:
            prior: Any = specarm.priors.Smoothness(options.order, options.length)
        else:
            prior = specarm.priors.Power(options.power)
        return specarm.Model(
            self._operator(shape),
            noise_std=self._per_entry(options.noise_std, shape),
            noise_cov=options.noise_cov and self._with_rows(options.noise_cov, math.prod(shape)),
            prior=prior,
            baseline=self._baseline(shape),
            mask=options.mask and self._per_entry(options.mask, shape) != 0,
            engine=options.engine,
            real=options.real,
            rtol=options.rtol,
            maxiter=options.maxiter,
            progress=progress,
        )

    def dark(self, level: float | Source | None, shape: tuple[int, ...]) -> Any:
        """Return a dark level, or the mean of a file's dark frames."""
        if not isinstance(level, Source):
            return level
        with level.open(self._options.decimal) as contents:
            stack = with_axes(contents, len(shape), self._options.layout)
            if stack.shape != shape:
                raise FileError(f"{level}: has frames of {grid(stack.shape)}, where {grid(shape)} is needed")
            total = sum(piece.sum(axis=0, dtype=np.result_type(piece, float)) for piece in stack.pieces())
            require_finite(contents, np.asarray(total))
        return total / len(stack)

    def _read_psf(self) -> np.ndarray:
        options = self._options
        psf = read_array(options.psf, options.decimal)
        if not 1 <= psf.ndim <= 3:
            raise FileError(f"{options.psf}: a PSF has 1 to 3 axes, and this has shape {psf.shape}")
        if options.psf_dark is not None:
            psf = psf - self.dark(options.psf_dark, psf.shape)
        total = psf.sum()
        if not psf.any():
            raise FileError(f"{options.psf}: the PSF is all zeros")
        if options.normalize_psf:
            if abs(total) <= 1e-9 * np.abs(psf).sum():
                raise FileError(f"{options.psf}: sums to zero, so --normalize-psf cannot scale it")
            return psf / total
        if abs(total - 1) > 0.01:
            self.notes.append(
                f"The PSF sums to {total:.4g}; --normalize-psf would keep the result in the frames' units."
            )
        return psf

    def _operator(self, shape: tuple[int, ...]) -> Any:
        options, psf = self._options, self._psf
        if psf is None:
            return specarm.as_operator(self._matrix, dims=options.dims and tuple(options.dims), dimsd=shape)
        peak = tuple(int(index) for index in np.unravel_index(np.abs(psf).argmax(), psf.shape))
        middle = tuple(size // 2 for size in psf.shape)
        center = peak if options.center == ["peak"] else tuple(options.center or middle)
        inside = all(index in range(size) for index, size in zip(center, psf.shape, strict=False))
        if len(center) != psf.ndim or not inside:
            raise FileError(f"{options.psf}: --center must be 'peak' or an index into its {grid(psf.shape)} values")
        if options.center is None and abs(psf[middle]) < 0.99 * abs(psf[peak]):
            self.notes.append(
                f"The PSF peaks at {peak}, and its middle {middle} was taken as the centre; "
                "--center peak would shift the result by the difference."
            )
        return specarm.Convolution(psf, shape, boundary=options.boundary or "unknown", center=center)

    def _per_entry(self, value: float | Source | None, shape: tuple[int, ...]) -> Any:
        if not isinstance(value, Source):
            return value
        values = read_array(value, self._options.decimal)
        if values.squeeze().shape not in (tuple(size for size in shape if size > 1), (math.prod(shape),)):
            raise FileError(f"{value}: has {grid(values.shape)} values, and a frame has {grid(shape)}")
        return values.reshape(shape)

    def _with_rows(self, source: Source, rows: int) -> np.ndarray:
        values = read_array(source, self._options.decimal, measured=False)
        if values.ndim not in (1, 2) or len(values) != rows:
            raise FileError(f"{source}: has shape {values.shape}, and needs a row for each of a frame's {rows} entries")
        return values.reshape(rows, -1)

    def _baseline(self, shape: tuple[int, ...]) -> np.ndarray | None:
        baseline = self._options.baseline
        if baseline is None or isinstance(baseline, Source):
            return None if baseline is None else self._with_rows(baseline, math.prod(shape))
        if baseline not in range(11):
            raise ValueError(f"--baseline takes a degree from 0 to 10, or a file of columns; got {baseline:g}")
        degrees = itertools.product(*(range(min(int(baseline) + 1, size)) for size in shape))
        terms = [term for term in degrees if sum(term) <= baseline]
        check_size("--baseline", (*shape, len(terms)))
        axes = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij", sparse=True)
        return np.column_stack([np.ravel(math.prod(map(np.power, axes, term))) for term in terms])


def _check_combination(options: Namespace) -> None:
    for needed, names in _NEEDS.items():
        for name in names:
            if getattr(options, needed) is None and getattr(options, name) not in (None, False):
                raise ValueError(f"--{name.replace('_', '-')} only applies with --{needed}")
    smoothness = (options.order, options.length)
    if options.power is not None and smoothness != (None, None):
        raise ValueError("--power replaces the smoothness prior, so it cannot go with --order or --length")
    if not isinstance(options.alpha, str) and options.power is None and None in smoothness:
        raise ValueError("a number for --alpha needs a fixed prior: add --power 0, or both --order and --length")
    if options.no_std and options.until_std:
        raise ValueError("--until-std needs the error bars that --no-std leaves out")
