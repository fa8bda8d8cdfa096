"""Readers of binary formats. Each opens a file, registers what must be closed, and returns the array unread."""

import logging
import logging.handlers
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from specarm._files.stored import Box, Stored, Unusable, View, box_shape, check_size, choose


def open_npy(path: Path, name: str | None, stack: ExitStack) -> Stored:
    """Open a NumPy array."""
    _refuse_name(name)
    return _npy(stack.enter_context(path.open("rb")), path.stat().st_size)


def open_npz(path: Path, name: str | None, stack: ExitStack) -> Stored:
    """Open one array of a NumPy archive, compressed or not."""
    archive = stack.enter_context(zipfile.ZipFile(path))
    members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    member = members[choose(list(members), name, "array")]
    return _npy(stack.enter_context(archive.open(member)), member.file_size)


def _npy(stream: IO[bytes], size: int) -> Stored:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise Unusable("holds pickled Python objects, which are never loaded; save a numeric array")
    if stream.tell() + math.prod(shape) * dtype.itemsize < size:
        raise Unusable("has more bytes after its array, as when several are saved to one file; save one stack")
    stored = Stored.raw(stream, stream.tell(), size, shape[::-1] if fortran else shape, dtype)
    return stored.transposed(range(len(shape))[::-1]) if fortran else stored


def open_hdf5(path: Path, name: str | None, stack: ExitStack) -> Stored:
    """Open one dataset of an HDF5 file."""
    import h5py

    file = stack.enter_context(h5py.File(path, "r"))
    dataset = file.get(name) if name else None
    if not isinstance(dataset, h5py.Dataset):
        names: list[str] = []
        file.visit(names.append)
        items = {key: file[key] for key in names if isinstance(file[key], h5py.Dataset)}
        arrays = [key for key, item in items.items() if item.ndim and item.size > 1 and item.dtype.kind in "biufc"]
        dataset = file[choose(arrays, name, "array")]
    if dataset.size and not dataset.is_virtual and not dataset.id.get_storage_size():
        raise Unusable(f"the dataset {dataset.name} of shape {dataset.shape} was declared but never written")
    return Stored(dataset.shape, dataset.dtype, dataset.__getitem__)


def open_fits(path: Path, name: str | None, stack: ExitStack) -> Stored:
    """Open one image of a FITS file, with its scaling applied. `name` is an extension's name or number."""
    from astropy.io import fits

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Real headers break the standard in many harmless ways.
        warnings.filterwarnings("error", "(?s).*(truncated|Error validating header)")
        units = stack.enter_context(fits.open(stack.enter_context(path.open("rb")), memmap=False))
        images = {str(number): unit for number, unit in enumerate(units) if unit.is_image and unit.shape}
        named = {unit.name: unit for unit in images.values() if unit.name}
        if len(named) == len(images) and not (name and name.isdigit()):
            images = named
        image = images[choose(list(images), name and name.upper(), "image")]
    return Stored(image.shape, np.dtype(image.section.dtype), image.section.__getitem__, header=image.header)


def world_cards(view: View, ndim: int) -> Any:
    """Return FITS cards with the world coordinates of the last `ndim` axes of `view`, or None if it has none."""
    header, picks = view.stored.header, view.picks[-ndim:]
    ranges = [pick for pick in picks if isinstance(pick, range) and pick.step == 1]
    if header is None or "CTYPE1" not in header or len(ranges) < ndim:
        return None
    from astropy.wcs import WCS

    try:
        with warnings.catch_warnings(action="ignore"):
            world = WCS(header, naxis=ndim).slice(tuple(slice(pick.start, None) for pick in ranges))
            return world.to_header(relax=True)
    except ValueError as error:
        warnings.warn(f"{view.label}: its world coordinates are left out of the result ({error})", stacklevel=2)
        return None


def open_tiff(path: Path, name: str | None, stack: ExitStack) -> Stored:
    """Open a TIFF image or stack. Series of one shape form a stack; otherwise `name` is a series' number."""
    import tifffile

    with _tiff_complaints():
        file = stack.enter_context(tifffile.TiffFile(path))
        len(file.pages)  # Walks the chain of pages, which a cut breaks.
        series = file.series
        if name is not None or len({(part.shape, part.dtype) for part in series}) != 1:
            series = [series[int(choose([str(number) for number in range(len(series))], name, "series"))]]
        first = series[0]
        if first.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            raise Unusable("is a colour image with a palette, whose values are not intensities; save it in grey")
        parts = [_tiff_series(part, path) for part in series]
    stored = parts[0] if len(parts) == 1 else _joined((len(parts),), first.shape, first.dtype, parts.__getitem__)
    colour = first.axes.index("S") - first.ndim if "S" in first.axes else None
    return Stored(stored.shape, stored.dtype, stored.read, colour)


def _tiff_series(series: Any, path: Path) -> Stored:
    handle = series.parent.filehandle
    if series.dataoffset is not None:  # One block; ImageJ's large stacks list only their first page.
        dtype = series.dtype.newbyteorder(series.parent.byteorder)
        return Stored.raw(handle, series.dataoffset, handle.size, series.shape, dtype)
    if series.is_multifile or any(page is None for page in series):
        raise Unusable("describes pages that it does not hold; save the stack as one whole file")
    last = series[-1]
    if any(start + size > handle.size for start, size in zip(last.dataoffsets, last.databytecounts, strict=True)):
        raise Unusable("is cut short: its last page runs past the end of the file")
    split = next(axis for axis in range(series.ndim + 1) if math.prod(series.shape[:axis]) == len(series))
    inner = series.shape[split:]
    check_size(str(path), inner)

    def page(number: int) -> Stored:
        with _tiff_complaints():
            return Stored.of(series[number].asarray().reshape(inner))

    return _joined(series.shape[:split], inner, series.dtype, page)


def _joined(outer: tuple[int, ...], inner: tuple[int, ...], dtype: np.dtype, part: Callable[[int], Stored]) -> Stored:
    """Lay numbered parts of shape `inner` out on the grid `outer`."""

    def read(box: Box) -> np.ndarray:
        out = np.empty(box_shape(box), dtype)
        numbers = np.arange(math.prod(outer)).reshape(outer)[box[: len(outer)]]
        for position, number in np.ndenumerate(numbers):
            out[position] = part(int(number)).read(box[len(outer) :])
        return out

    return Stored(outer + inner, dtype, read)


@contextmanager
def _tiff_complaints() -> Iterator[None]:
    """Raise the errors that tifffile only logs: it returns what it can of a cut stack."""
    logger, log = logging.getLogger("tifffile"), logging.handlers.BufferingHandler(capacity=2**31)
    logger.addHandler(log)
    try:
        yield
    finally:
        logger.removeHandler(log)
    for record in log.buffer:
        if record.levelno >= logging.ERROR:
            raise OSError(record.getMessage())


def open_picture(path: Path, name: str | None, stack: ExitStack) -> Stored:
    """Open a PNG, BMP or JPEG picture."""
    from PIL import Image

    _refuse_name(name)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = stack.enter_context(Image.open(path, formats=["PNG", "BMP", "JPEG"]))
    check_size(str(path), image.size[::-1])
    if getattr(image, "n_frames", 1) > 1:
        raise Unusable("is an animation; save it as a TIFF stack")
    if image.mode in ("1", "L", "I", "I;16", "F"):
        return Stored.of(np.asarray(image))
    if ";16" in str(image.tile[0][3]):
        raise Unusable("is a 16-bit colour image, of which only 8 bits could be read; save it as TIFF")
    return Stored.of(np.asarray(image.convert("RGBA"))[..., :3], colour_axis=-1)


def _refuse_name(name: str | None) -> None:
    if name is not None:
        raise Unusable(f"holds one array without a name; leave out ':{name}'")
