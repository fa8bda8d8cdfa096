"""What the experiments share: fitted slopes, figures and tables."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from specarm._backend import Array

Row = dict[str, Any]


def slope(x: Array, y: Array, stderr: Array = 0.0) -> tuple[float, float]:
    """Return the least-squares slope of log y on log x, and its standard error from independent errors of y."""
    centred = np.log(x) - np.log(x).mean()
    weights = centred / (centred @ centred)
    return float(weights @ np.log(y)), float(np.linalg.norm(weights * stderr / y))


def new_figure(rows: int, columns: int) -> tuple[Any, Array]:
    """Return a figure that needs no display, and its axes."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("figures need matplotlib: pip install 'specarm[plot]'", name=error.name) from error
    figure = Figure(figsize=(5.2 * columns, 3.9 * rows), dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns)


def write_table(path: Path, rows: list[Row]) -> None:
    """Write rows as CSV with six digits, leaving empty the columns that a row lacks."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows({key: f"{x:.6g}" if isinstance(x, float) else x for key, x in row.items()} for row in rows)
