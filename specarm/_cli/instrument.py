"""From the options of `specarm solve` to a `Model` for each channel."""

import itertools
import math
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import specarm
from specarm._cli.maps import per_entry
from specarm._cli.psfs import Kernel, Psfs
from specarm._files.grid import Grid
from specarm._files.source import Contents, Source, read_array, read_matrix
from specarm._files.stacks import Stack, with_axes, with_size
from specarm._files.stored import FileError, check_size, grid

_NEEDS = {
    ("psf",): ("center", "psf_dark", "normalize_psf", "psf_layout"),
    ("psf", "psf_sigma"): ("boundary",),
    ("matrix",): ("dims",),
}


class Instrument:
    """The PSFs or the matrix, read and checked before the frames' shape is known."""

    def __init__(self, options: Namespace, notes: dict[str, None]) -> None:
        _check_combination(options)
        self._options = options
        self.psfs = None if options.matrix else Psfs(options, notes)
        self._matrix: Any = options.matrix and read_matrix(options.matrix, options.decimal)
        if options.dims and math.prod(options.dims) != self._matrix.shape[1]:
            raise FileError(
                f"{options.matrix}: has {self._matrix.shape[1]} columns, not the {grid(options.dims)} of --dims"
            )

    def arrange(self, contents: Contents, is_alone: bool) -> Stack:
        """Find the frames in an opened file, which may be the only one."""
        if self.psfs is None:
            return with_size(contents, self._matrix.shape[0], self._options.layout)
        return with_axes(contents, self.psfs.ndim(contents, is_alone), self._options.layout)

    def models(self, first: Grid, noise: np.ndarray | None, progress: Callable[[str], None]) -> list[specarm.Model]:
        """Return a model for each channel of frames like these, whose file may declare their `noise`."""
        options, shape, count = self._options, first.space, math.prod(first.channels)
        if self.psfs is None:
            operators = [
                specarm.as_operator(self._matrix, dims=options.dims and tuple(options.dims), dimsd=shape)
            ] * count
        else:
            operators = [self.blur(self.psfs.kernel(0, channel, first), shape) for channel in range(count)]
        stds, masks = [options.noise_std] * count if noise is None else list(noise), [None] * count
        if isinstance(options.noise_std, Source):
            stds = list(np.broadcast_to(per_entry(options.noise_std, first, options, has_unit=True), (count, *shape)))
        if options.mask:
            masks = list(np.broadcast_to(per_entry(options.mask, first, options, has_unit=False) != 0, (count, *shape)))
        shared: dict[str, Any] = {
            "noise_cov": options.noise_cov and self._with_rows(options.noise_cov, math.prod(shape)),
            "prior": _prior(options),
            "corrections": {"auto": "auto", "none": ()}.get(options.corrections[0], options.corrections),
            "baseline": self._baseline(shape),
            "progress": progress,
        }
        shared |= {name: getattr(options, name) for name in ("engine", "real", "rtol", "maxiter")}
        parts = zip(operators, stds, masks, strict=True)
        return [specarm.Model(operator, noise_std=std, mask=mask, **shared) for operator, std, mask in parts]

    def blur(self, kernel: Kernel, shape: tuple[int, ...]) -> specarm.Convolution:
        """Return the operator of one PSF."""
        return specarm.Convolution(kernel.values, shape, self._options.boundary or "unknown", kernel.center)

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


def _prior(options: Namespace) -> specarm.priors.Prior | None:
    if options.power is not None:
        return specarm.priors.Power(options.power)
    if options.prior == "smooth" or (options.order, options.length) != (None, None):
        return specarm.priors.Smoothness(options.order, options.length)
    return specarm.priors.Adaptive() if options.prior == "adaptive" else None


def _check_combination(options: Namespace) -> None:
    for needed, names in _NEEDS.items():
        for name in names:
            if not any(getattr(options, one) for one in needed) and getattr(options, name) not in (None, False):
                raise ValueError(f"--{name.replace('_', '-')} only applies with --{needed[0]}")
    if len(options.corrections) > 1 and {"auto", "none"} & set(options.corrections):
        raise ValueError("--corrections takes auto, none, or a list of kinds")
    smoothness = (options.order, options.length)
    if options.power is not None and smoothness != (None, None):
        raise ValueError("--power replaces the smoothness prior, so it cannot go with --order or --length")
    if options.prior == "smooth" and options.power is not None:
        raise ValueError("--power replaces the smoothness prior, so it cannot go with --prior smooth")
    plain = (*smoothness, options.power, options.alpha, options.method) == (None, None, None, "auto", "tikhonov")
    if options.prior == "adaptive" and not plain:
        raise ValueError(
            "--prior adaptive learns all itself: leave out --order, --length, --power, --alpha and --method"
        )
    if not isinstance(options.alpha, str) and options.power is None and None in smoothness:
        raise ValueError("a number for --alpha needs a fixed prior: add --power 0, or both --order and --length")
    if options.no_std and options.until_std:
        raise ValueError("--until-std needs the error bars that --no-std leaves out")
