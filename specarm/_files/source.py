"""What an argument such as `run.h5:frames[:100]` stands for: files, an array in each, and a part of it."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from specarm._files import formats
from specarm._files.layout import strip_axes
from specarm._files.stored import FileError, Index, Stored, Unusable, View, addressed_axes, check_size, choose, naming
from specarm._files.text import Table, read_table

FORMATS = {
    "npy": (".npy",),
    "npz": (".npz",),
    "tiff": (".tif", ".tiff", ".btf"),
    "fits": (".fits", ".fit", ".fts", ".fits.gz", ".fits.fz"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nxs"),
    "picture": (".png", ".bmp", ".jpg", ".jpeg"),
    "text": (".csv", ".tsv", ".txt", ".dat", ".asc", ".xy", ".xvg"),
}
_READERS = {
    "npy": formats.open_npy,
    "npz": formats.open_npz,
    "tiff": formats.open_tiff,
    "fits": formats.open_fits,
    "hdf5": formats.open_hdf5,
    "picture": formats.open_picture,
}
_PART = r"\s*(?:\.\.\.|-?\d+|(?:-?\d+)?:(?:-?\d+)?(?::(?:[1-9]\d*)?)?)\s*"
_INDEX = re.compile(rf"\[({_PART}(?:,{_PART})*)\]$")


def format_of(path: Path) -> str | None:
    """Return the key in FORMATS that the file's extension stands for."""
    return next((key for key, suffixes in FORMATS.items() if path.name.lower().endswith(suffixes)), None)


@dataclass(frozen=True)
class Contents:
    """An opened source. A text file also brings its whole table, and notes on how it was read."""

    view: View
    table: Table | None = None
    axis: np.ndarray | None = None
    """The table's first column, if that was taken as its axis."""
    notes: tuple[str, ...] = ()

    def axis_along(self, view: View) -> np.ndarray | None:
        """Return the table's axis if `view`, a rearranged `self.view`, holds 1-D series that run along it."""
        rows = self.view.picks[0]
        runs_down = len(view.shape) == 1 or view.stored is not self.view.stored  # One column, or the table turned.
        is_axis = runs_down and isinstance(rows, range) and len(rows) > 1
        return self.axis[rows] if self.axis is not None and is_axis else None


@dataclass(frozen=True)
class Source:
    """A file, a folder or a pattern, with the name of an array and an index into it."""

    path: Path
    name: str | None = None
    index_text: str = ""

    @classmethod
    def parse(cls, text: str) -> "Source":
        """Read `PATH[:NAME][[INDEX]]`. A file whose name really has a colon or brackets is taken as it is."""
        index_text = ""
        if not os.path.exists(text) and (match := _INDEX.search(text)):
            text, index_text = text[: match.start()], match[0]
        if not os.path.exists(text):
            for colon in re.finditer(":", text):
                path = Path(text[: colon.start()])
                if colon.start() > 1 and (format_of(path) or path.is_dir()):
                    return cls(path, text[colon.end() :], index_text)
        return cls(Path(text), None, index_text)

    @property
    def selection(self) -> str:
        """The name and the index, as typed."""
        return ("" if self.name is None else f":{self.name}") + self.index_text

    def __str__(self) -> str:
        return f"{self.path}{self.selection}"

    @property
    def index(self) -> Index:
        """The index, as NumPy would take it."""
        parts = [part.strip() for part in self.index_text[1:-1].split(",") if part]
        if parts.count("...") > 1:
            raise FileError(f"{self}: an index can have only one '...'")
        return tuple(
            ...
            if part == "..."
            else slice(*(int(n) if n else None for n in part.split(":")))
            if ":" in part
            else int(part)
            for part in parts
        )

    @property
    def is_many(self) -> bool:
        """Whether this is a folder or a pattern."""
        return self.path.is_dir() or (not self.path.exists() and bool(re.search(r"[*?]", str(self.path))))

    def files(self) -> list["Source"]:
        """List a folder's or a pattern's visible files of known formats, scan_2 before scan_10; or the file itself."""
        if not self.is_many:
            return [self]
        paths = self.path.iterdir() if self.path.is_dir() else map(Path, glob.glob(str(self.path)))
        known = [path for path in paths if format_of(path) and not path.name.startswith((".", "~")) and path.is_file()]
        known.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(path)))
        return [replace(self, path=path) for path in known]

    @contextmanager
    def open(self, decimal: str | None = None, measured: bool = True) -> Iterator[Contents]:
        """Open one file. Only `measured` tables lose an evenly spaced first column without being asked."""
        with ExitStack() as stack:
            with naming(str(self)):
                kind = self.checked_format()
                if kind == "text":
                    contents = self.from_table(read_table(self.path, decimal), measured)
                else:
                    contents = Contents(self._from_stored(_READERS[kind](self.path, self.name, stack)))
            yield contents

    def checked_format(self) -> str:
        """Return the file's format, or raise FileError if there is no such file to read."""
        if not self.path.exists():
            hint = "; an index has whole numbers, positive steps and '...', as in [2, 10:50]" * str(self).endswith("]")
            raise FileError(f"{self}: no such file or folder{hint}")
        if not self.path.is_file():
            raise FileError(f"{self}: is a folder or a device, where a file is needed")
        if (kind := format_of(self.path)) is None:
            known = ", ".join(suffixes[0] for suffixes in FORMATS.values())
            raise FileError(f"{self}: unknown extension; the formats read are {known}")
        if not self.path.stat().st_size:
            raise FileError(f"{self}: is empty")
        return kind

    def _from_stored(self, stored: Stored) -> View:
        view, ndim = View.whole(str(self), stored), len(stored.shape)
        if stored.colour_axis is not None and stored.colour_axis % ndim not in addressed_axes(self.index, ndim):
            example = "[..., 1]" if stored.colour_axis == -1 else f"[{':, ' * (stored.colour_axis % ndim)}1]"
            hint = ", or all planes with [:] if they are really frames" * (stored.colour_axis == -ndim)
            raise Unusable(f"is a colour image; pick one channel, as in '{self.path}{example}' for green{hint}")
        return view[self.index]

    def from_table(self, table: Table, measured: bool) -> Contents:
        """Pick the data out of a table. A name or a two-part index says exactly which; otherwise axes are dropped."""
        values, index, axis, notes = table.values, self.index, None, []
        if self.name is not None:
            if table.names.count(self.name) > 1:
                raise Unusable(f"has several columns named {self.name!r}; pick one by number, as in 'FILE[:, 1]'")
            values = values[:, table.names.index(choose(table.names, self.name, "column with a heading"))]
        elif len(index) < 2:
            rows, columns = strip_axes(values, bool(table.names), measured)
            if columns.start:
                axis = values[rows, 0]
                notes.append("The first column of a table was taken as its axis, not as data.")
            if rows.start:
                notes.append("The first row of a table was taken as its axis, not as data.")
            values = values[rows, columns]
            values = values.ravel() if 1 in values.shape else values
        return Contents(View.whole(str(self), Stored.of(values))[index], table, axis, tuple(notes))


def require_finite(contents: Contents, values: np.ndarray, where: str = "", advice: str = "") -> None:
    """Raise FileError, with the place, if `values` of an opened source are not all finite."""
    if values.dtype.kind in "biu" or np.isfinite(values).all():
        return
    table = contents.table
    if table is not None:
        where = f"line {table.lines[np.argmin(np.isfinite(table.values).all(axis=1))]} "
    raise FileError(f"{contents.view.label}: {where}has an empty, NaN or infinite value{advice}")


def read_array(source: Source, decimal: str | None = None, measured: bool = True) -> np.ndarray:
    """Read a whole source of finite numbers as float64 or complex128."""
    with source.open(decimal, measured) as contents:
        values = contents.view.read()
        require_finite(contents, values)
    return values.astype(complex if values.dtype.kind == "c" else float)


def read_matrix(source: Source, decimal: str | None = None) -> Any:
    """Read a dense matrix, or a sparse one that `scipy.sparse.save_npz` wrote."""
    if source.checked_format() == "npz" and not source.selection:
        import scipy.sparse

        with naming(str(source)), source.path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            if {"format", "shape", "data"} <= set(archive.files):
                for size in archive["shape"]:
                    check_size(str(source), [int(size)])
                sparse = scipy.sparse.load_npz(source.path)
                if hasattr(sparse, "check_format"):
                    sparse.check_format()  # Indices out of range would crash the products.
                require_finite(Contents(View.whole(str(source), Stored.of(sparse.data))), sparse.data)
                return sparse
    matrix = read_array(source, decimal, measured=False)
    if matrix.ndim != 2:
        raise FileError(f"{source}: a matrix has two axes, and this has shape {matrix.shape}")
    return matrix
