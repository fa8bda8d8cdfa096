"""Telling a table's axis from its data, and frames in rows from frames in columns."""

import numpy as np

from specarm._files.stored import Unusable

_TELLING = 8
"""From this many values on, noise is not monotonic by chance."""


def evenly_spaced(values: np.ndarray) -> bool:
    """Say whether values rise or fall in equal steps, up to rounding in print."""
    if len(values) < 2 or not np.isfinite(values).all() or values[0] == values[-1]:
        return False
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return bool(np.abs(values - even).max() <= 0.05 * abs(step))


def strip_axes(values: np.ndarray, headed: bool, measured: bool) -> tuple[slice, slice]:
    """Return the rows and the columns of a table that are data: all, or all but a leading axis.

    A `headed` table has had its heading removed already. Measured data are never evenly spaced, so such a first
    column is an axis; in a matrix it could be either.
    """
    rows = columns = slice(None)
    # A table with both axes has a filler where they meet.
    corner = int(min(values.shape) > 3 and evenly_spaced(values[1:, 0]) and evenly_spaced(values[0, 1:]))
    if _is_axis(values[corner:], measured, "column", "[:, 1:]"):
        columns = slice(1, None)
    if not headed and _is_axis(values[:, columns].T, measured, "row", f"[1:, {columns.start or ''}:]"):
        rows = slice(1, None)
    if measured and len(values) >= _TELLING:
        even = [column for column in range(1, min(values.shape[1], 100)) if evenly_spaced(values[rows, column])]
        if even and len(even) < values.shape[1] - 1 + (values.shape[1] == 2):
            raise Unusable(
                f"column {even[-1]} (from 0) is evenly spaced, like an axis; pick the data, as in "
                f"'FILE[:, {f':{even[0]}' if even[-1] == values.shape[1] - 1 else f'{even[-1] + 1}:'}]'"
            )
    return rows, columns


def _is_axis(values: np.ndarray, measured: bool, noun: str, index: str) -> bool:
    """Judge the first column of `values`."""
    if min(values.shape) < 2:
        return False
    first, second = values[np.isfinite(values[:, 0]), 0], values[:, 1]
    steps = np.diff(first)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    if len(first) < len(values):
        if len(first) < _TELLING:
            return False
        raise Unusable(f"its first {noun} looks like an axis, but has an empty, NaN or infinite value")
    counts = first[0] in (0, 1) and bool((steps == 1).all())
    if counts and (values[:, 1:] % 1 > 0).any() and measured:
        return True
    apart = np.linalg.norm(first - second)
    even = evenly_spaced(first)
    if len(first) < _TELLING:
        if not (counts or (even and len(first) > 2 and (first[0] == 0 or _stands_out(values)))):
            return False
    elif even and measured and not evenly_spaced(second):
        return True
    elif not even and not (apart > 0.3 * np.linalg.norm(first - first.mean()) if measured else _stands_out(values)):
        return False
    shown = ", ".join(f"{value:g}" for value in first[:3])
    raise Unusable(
        f"its first {noun} ({shown}, ...) may be an axis or data; "
        f"write 'FILE{index}' to leave it out, or 'FILE[:, :]' to keep every number"
    )


def _stands_out(values: np.ndarray) -> bool:
    """Say whether the first column is much further from the second than the next few are from their neighbours."""
    gaps = np.linalg.norm(np.diff(values[:, :6], axis=1), axis=0)
    return len(gaps) == 1 or bool(gaps[0] > 3 * gaps[1:].max())


def guess_layout(values: np.ndarray, headed: bool) -> str:
    """Return "rows" or "columns": the way in which a table's 1-D frames repeat each other."""
    rows, columns = values.shape
    filled = np.where(np.isfinite(values), values, np.nanmedian(values))
    # The mean squares of a two-way analysis of variance: the signal varies along a frame, and far less between frames.
    along_rows = rows * filled.mean(axis=0).var(ddof=1)
    along_columns = columns * filled.mean(axis=1).var(ddof=1)
    if along_rows > 5 * along_columns and (columns > rows or (columns >= 2 * _TELLING and not headed)):
        return "rows"
    if along_columns > 5 * along_rows and (rows > columns or (rows >= 2 * _TELLING and headed)):
        return "columns"
    raise Unusable(
        f"its {rows} rows or its {columns} columns could be the frames; say --layout rows or --layout columns"
    )
