"""Figures for files, made without pyplot, so that no display is needed and none is kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from specarm._files.atomic import check_destination, replacing
from specarm._files.stored import FileError
from specarm._files.write import MARK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CREATOR_KEYS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}


def check_picture(path: Path) -> None:
    """Raise before any work is done if a picture could not be written to `path`."""
    check_destination(path)
    if path.suffix.lower() not in _CREATOR_KEYS:
        raise FileError(f"{path}: cannot write this kind of picture; use {', '.join(_CREATOR_KEYS)}")
    import matplotlib  # noqa: F401


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of that size in inches, which then replaces `path` in one step."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    yield figure
    suffix = path.suffix.lower()
    with replacing(path) as stream:
        figure.savefig(stream, format=suffix[1:], dpi=110, metadata={_CREATOR_KEYS[suffix]: MARK})
