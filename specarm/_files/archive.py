"""Checkpoints: an .npz of named arrays that says what it holds and in which version of the format."""

import os
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from specarm._files.atomic import File, replacing

_KIND, _VERSION = "specarm_kind", "specarm_version"

Entries = dict[str, np.ndarray]
Versions = Mapping[int, Callable[[Entries], Entries]]
"""Each version that was ever released, with the function that turns its entries into those of the newest."""


def write_archive(file: File, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` (arrays, numbers or text) atomically, under exactly the name `file`."""
    entries = {name: np.asarray(value) for name, value in arrays.items()}
    for name, value in entries.items():
        if name in (_KIND, _VERSION):
            raise ValueError(f"the name {name!r} is reserved; store that entry under another")
        if value.dtype.hasobject:
            raise TypeError(f"{name!r} holds Python objects; only arrays, numbers and text can be saved")
    entries |= {_KIND: np.asarray(kind), _VERSION: np.asarray(version)}
    # Not numpy.savez, which takes entries named "file" or "allow_pickle" for its own arguments.
    with replacing(file) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, value in entries.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)


def read_archive(file: File, kind: str, versions: Versions) -> Entries:
    """Return the entries of an archive of this `kind`, in the newest form. Numbers and text are 0-d arrays.

    Nothing is unpickled. A cut or foreign file, or one of another kind, raises ValueError.
    """
    name = os.fspath(file)
    with open(file, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                entries = {key: archive[key] for key in archive.files} if _KIND in archive.files else {}
        except Exception as error:  # zipfile and NumPy's header parser raise many types for damaged bytes.
            raise ValueError(f"{name}: not a specarm checkpoint, or a cut or damaged one ({error})") from error
    if _KIND not in entries or _VERSION not in entries:
        raise ValueError(f"{name}: not a specarm checkpoint; give a file that save() or --state wrote")
    found = str(entries.pop(_KIND))
    if found != kind:
        raise ValueError(f"{name}: a checkpoint of kind {found!r}, where {kind!r} is needed")
    version = int(entries.pop(_VERSION))
    if version not in versions:
        raise ValueError(f"{name}: format version {version}, but this specarm reads up to {max(versions)}; upgrade it")
    return versions[version](entries)
