"""Writing results in the format that a file's extension names."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from specarm._files.atomic import check_destination, replacing
from specarm._files.source import format_of
from specarm._files.stored import FileError

MARK = "specarm_result"
"""Stands near the start of every result, so that none is taken for a frame when it lies among them."""

_CSV_HEADING = re.compile(rb"(x|index(_0,[\w,]+)?),mean(_real,mean_imag)?(,std[\w,]*)?\r\n")
_LIBRARIES = {"tiff": "tifffile", "fits": "astropy.io.fits", "hdf5": "h5py"}


@dataclass(frozen=True)
class Result:
    """What is written. `maps` share one grid and start with "mean"; `axis` holds a 1-D grid's coordinates."""

    maps: Mapping[str, np.ndarray]
    facts: Mapping[str, Any]
    axis: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Further arrays, kept by the formats that hold arrays of any shape."""
    world: Any = None
    """The grid's world coordinates, as FITS cards."""


def check_output(path: Path) -> None:
    """Raise before any work is done if a result could not be written to `path`."""
    check_destination(path)
    kind = format_of(path)
    suffix = path.suffix.lower()
    if kind not in _WRITERS or suffix in (".gz", ".fz") or (kind == "text" and suffix != ".csv"):
        raise FileError(f"{path}: cannot write this format; use .npz, .npy, .tif, .fits, .h5 or .csv")
    if kind in _LIBRARIES:
        __import__(_LIBRARIES[kind])


def write_result(path: Path, result: Result) -> None:
    """Replace `path` in one step."""
    with replacing(path) as stream:
        _WRITERS[str(format_of(path))](stream, result)


def is_result(path: Path) -> bool:
    """Say whether the command line wrote this file, as a result or as a picture."""
    try:
        with path.open("rb") as stream:
            head = stream.read(4096)
    except OSError:
        return False
    return MARK.encode() in head or bool(_CSV_HEADING.match(head))


def _entries(result: Result) -> dict[str, Any]:
    axis = {} if result.axis is None else {"x": result.axis}
    return {**result.maps, **result.facts, **axis, **result.extras}


def _planes(result: Result) -> dict[str, np.ndarray]:
    """Return the maps, with complex ones in two parts."""
    planes: dict[str, np.ndarray] = {}
    for name, values in result.maps.items():
        if np.iscomplexobj(values):
            planes |= {f"{name}_real": values.real, f"{name}_imag": values.imag}
        else:
            planes[name] = values
    return planes


def _scalars(result: Result) -> dict[str, Any]:
    return {name: value for name, value in result.facts.items() if np.ndim(value) == 0 and np.isfinite(value)}


def _npz(stream: BinaryIO, result: Result) -> None:
    np.savez(stream, **{MARK: 1, **_entries(result)})


def _npy(stream: BinaryIO, result: Result) -> None:
    np.save(stream, result.maps["mean"])


def _hdf5(stream: BinaryIO, result: Result) -> None:
    import h5py

    with h5py.File(stream, "w") as file:
        file.attrs[MARK] = 1
        for name, values in _entries(result).items():
            file[name] = values


def _tiff(stream: BinaryIO, result: Result) -> None:
    import tifffile

    planes = _planes(result)
    channels = np.stack([np.atleast_2d(values) for values in planes.values()], axis=-3, dtype=np.float32)
    slices = len(channels) if channels.ndim == 4 else 1
    metadata = {"axes": "ZCYX"[-channels.ndim :], "mode": "grayscale", "Labels": list(planes) * slices}
    tifffile.imwrite(stream, channels, imagej=True, metadata={**metadata, MARK: 1, **_scalars(result)})


def _fits(stream: BinaryIO, result: Result) -> None:
    from astropy.io import fits

    (name, first), *others = _planes(result).items()
    units = [fits.PrimaryHDU(first), *(fits.ImageHDU(values, name=name) for name, values in others)]
    for unit in units:
        unit.header.extend(result.world or ())
    units[0].name = name
    units[0].header["CREATOR"] = MARK
    for name, value in _scalars(result).items():
        units[0].header[name.upper() if len(name) <= 8 else f"HIERARCH {name.upper()}"] = value
    if result.axis is not None:
        units.append(fits.ImageHDU(result.axis, name="x"))
    fits.HDUList(units).writeto(stream)


def _csv(stream: BinaryIO, result: Result) -> None:
    shape = result.maps["mean"].shape
    if len(shape) > 1:
        columns: dict[str, Any] = {f"index_{axis}": index for axis, index in enumerate(np.indices(shape))}
    else:
        columns = {"index": np.arange(shape[0])} if result.axis is None else {"x": result.axis}
    columns |= _planes(result)
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*(values.flat for values in columns.values()), strict=True))
    text.detach()


_WRITERS = {"npz": _npz, "npy": _npy, "hdf5": _hdf5, "tiff": _tiff, "fits": _fits, "text": _csv}
