"""Numeric tables as spreadsheets and instruments write them. What could be read in two ways is refused."""

import csv
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from specarm._files.layout import evenly_spaced
from specarm._files.stored import Unusable

MAX_BYTES = 2**27

_FAULT = r"N/A|DIV/0|VALUE!|NUM!|REF!|NAME\?|NULL!"  # What follows the # of a spreadsheet's error value.
_COMMENT = re.compile(rf'^\s*"?(?:[%@!]|//)|#(?!{_FAULT})')
_MISSING = frozenset(["", "na", "n/a", "#n/a", "null", "none", "-", "--", "?"])
_STARTS_AS_NUMBER = re.compile(rf"[-+.,(<>~ ]{{0,2}}\d|#(?:{_FAULT})")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"(?:^-0,|,0\d)")

Line = tuple[int, str]


@dataclass(frozen=True)
class Table:
    """The numbers of a table, NaN where a cell is empty, with the file's line number of each row."""

    values: np.ndarray
    lines: np.ndarray
    names: tuple[str, ...]
    """The columns' headings, or none."""


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    decimal: str

    def split(self, line: str) -> list[str]:
        if self.delimiter == " ":
            line = " ".join(filter(None, line.replace("\t", " ").split(" ")))
        if '"' in line:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        return line.split(self.delimiter)

    def number(self, cell: str) -> float | None:
        """Return the cell's value, NaN if it is empty, or None if it is text."""
        cell = cell.strip()
        if self.decimal == ",":
            if "." in cell or cell.endswith(","):
                return None
            cell = cell.replace(",", ".")
        try:
            return None if "_" in cell else float(cell)
        except ValueError:
            return np.nan if cell.lower() in _MISSING else None

    def score(self, line: str) -> float:
        """Return the share of the line's filled cells that are numbers."""
        cells = [cell for cell in self.split(line) if cell.strip()][:50]
        return sum(self.number(cell) is not None for cell in cells) / max(len(cells), 1)


def read_table(path: Path, decimal: str | None = None) -> Table:
    """Read the one table in a UTF-8 text file. `decimal` is "." or ",", or None to tell from the numbers."""
    if path.stat().st_size > MAX_BYTES:
        raise Unusable(f"too large: the limit for text is {MAX_BYTES // 2**20} MiB; split it, or save it as .npy")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise Unusable("is not UTF-8 text; save it again as UTF-8")
    lines, comments = _content(text.replace("\N{MINUS SIGN}", "-"))
    if not lines:
        raise Unusable("holds no numbers")
    dialect = _dialect([line for _, line in lines[len(lines) // 2 :: len(lines) // 60 + 1]], decimal)
    while lines and not dialect.score(lines[-1][1]) and not _STARTS_AS_NUMBER.match(lines[-1][1]):
        lines.pop()  # A closing remark.
    if not lines:
        raise Unusable("holds no numbers")
    labels = _label_columns(lines, dialect)
    start = _first_row(lines, dialect, labels)
    body = lines[start:]
    values = _numbers(body, dialect, labels)
    above = [line for number, line in sorted(lines[:start] + comments) if number < body[0][0]]
    names = _names(above, dialect, labels + values.shape[1])[labels:]
    if decimal is None:
        _refuse_ambiguous_marks(body, dialect, values, two_headings=len(names) == 2)
    filled = np.flatnonzero(~np.isnan(values).all(axis=0))  # Leading and trailing delimiters make empty columns.
    if not filled.size:
        raise Unusable("holds no numbers")
    kept = slice(filled[0], filled[-1] + 1)
    return Table(values[:, kept], np.array([number for number, _ in body]), names[kept])


def _content(text: str) -> tuple[list[Line], list[Line]]:
    """Split the text into numbered lines with content, and the comments above them."""
    lines: list[Line] = []
    comments: list[Line] = []
    for number, line in enumerate(text.split("\n"), 1):
        if mark := _COMMENT.search(line):
            before = line[: mark.start()]
            if not before.strip('" \t'):
                comments.append((number, line[mark.end() :]))
                continue
            if before[-1].isspace() and _STARTS_AS_NUMBER.match(line.lstrip()):  # Not a heading such as "scan #1".
                line = before
        if line.strip(',;|" \t\xa0\x1a'):
            lines.append((number, line))
    return lines, comments


def _dialect(sample: list[str], decimal: str | None) -> _Dialect:
    """Return the dialect in which most of the sample is numbers; of equals, the first."""
    used = [mark for mark in ";\t|," if 2 * sum(mark in line for line in sample) >= len(sample)]
    if decimal == "," and "," in used and not any('"' in line for line in sample):
        used.remove(",")

    def merit(dialect: _Dialect) -> float:
        # A delimiter that is there counts for more than spaces, which also occur inside cells: "1 234,5", "2 mV".
        scores = [dialect.score(line) for line in sample]
        doubtful = dialect.delimiter == " " and used and (";" in used or any(0 < score < 1 for score in scores))
        return sum(scores) / (100 if doubtful else 1)

    return max((_Dialect(mark, point) for mark in [*used, " "] for point in decimal or ".,"), key=merit)


def _label_columns(lines: list[Line], dialect: _Dialect) -> int:
    """Count the leading columns that hold names or dates, not numbers, in the lower half of the table."""
    rows = [dialect.split(line) for _, line in lines[len(lines) // 2 :]][:100] if len(lines) > 2 else []
    count = 0
    while rows and all(count < len(row) - 1 and _is_label(row[count], dialect) for row in rows):
        count += 1
    return count


def _is_label(cell: str, dialect: _Dialect) -> bool:
    is_date = re.match(r"\s*\d+([-/.]\d+[-/.]|:)\d", cell)
    return dialect.number(cell) is None and bool(is_date or cell.strip()[0].isalpha())


def _first_row(lines: list[Line], dialect: _Dialect, labels: int) -> int:
    """Skip titles and headings, but never a line that may be a damaged row of numbers."""
    last = dialect.split(lines[-1][1])
    for position, (_, line) in enumerate(lines):
        cells = dialect.split(line)
        filled = [cell.strip() for cell in cells[labels:] if cell.strip()]
        numbers = [dialect.number(cell) is not None for cell in filled]
        fits = len(cells) == len(last)
        is_units = len(cells) > 1 and _MISSING.issuperset(cell.lower() for cell in filled)
        is_numbering = (labels or (last[0].strip() and not cells[0].strip())) and _are_axis(filled, dialect)
        if is_units or is_numbering or (labels and not fits):
            continue
        if all(numbers) or all(map(_STARTS_AS_NUMBER.match, filled)) or (fits and numbers[0]):
            return position
        # One word, then numbers: a spoilt first cell, unless they number the columns or a heading follows.
        spoilt = fits and len(filled) > max(1, len(cells) - labels - 2) and all(numbers[1:])
        below = lines[min(position + 1, len(lines) - 1)][1]
        if spoilt and not _are_axis(filled[1:], dialect) and dialect.score(below) > 0.5:
            return position
    raise Unusable("holds no rows of numbers")


def _are_axis(cells: list[str], dialect: _Dialect) -> bool:
    values = np.array([dialect.number(cell) for cell in cells], dtype=float)
    counts = any(cells == [str(first + k) for k in range(len(cells))] for first in (0, 1))
    return counts or (len(cells) > 2 and evenly_spaced(values) and (len(cells) > 5 or abs(values[1] - values[0]) >= 10))


def _numbers(body: list[Line], dialect: _Dialect, labels: int) -> np.ndarray:
    values = array("d")
    width = len(dialect.split(body[0][1]))
    for number, line in body:
        cells = dialect.split(line)
        row = [dialect.number(cell) for cell in cells[labels:]]
        if None in row:
            raise Unusable(
                f"line {number}: {cells[labels + row.index(None)].strip()[:40]!r} is not a number; "
                "keep one table of plain numbers, with one decimal mark and no units or digit grouping"
            )
        if len(cells) != width:
            raise Unusable(f"line {number} has {len(cells)} cells, and line {body[0][0]} has {width}")
        values.extend(row)  # type: ignore[arg-type]
    return np.array(values).reshape(len(body), -1)


def _names(above: list[str], dialect: _Dialect, width: int) -> tuple[str, ...]:
    """Return the headings: the first of the lines just above the numbers that have a cell for each column."""
    names: list[str] = []
    for line in reversed(above):
        cells = dialect.split(line)
        if len(cells) != width or (names and (width == 1 or not all(cell.strip() for cell in cells))):
            break
        names = cells
    return tuple(name.strip() for name in names)


def _refuse_ambiguous_marks(body: list[Line], dialect: _Dialect, values: np.ndarray, two_headings: bool) -> None:
    """Refuse 1,234 (a fraction or a thousand?) and 1,5 (one number or two?) where no other cell tells."""

    def marked(mark: str) -> Iterator[Line]:
        return ((number, cell.strip()) for number, line in body for cell in dialect.split(line) if mark in cell)

    fix = "say which mark is the decimal one with --decimal"
    if dialect.decimal == "," or dialect.delimiter == ";":
        first = next(marked(dialect.decimal), None)
        if first and all(_GROUPED.fullmatch(cell) for _, cell in marked(dialect.decimal)):
            raise Unusable(f"line {first[0]}: {first[1]!r} may be a fraction or a number of thousands; {fix}")
    elif dialect.delimiter == "," and not two_headings and next(marked("."), None) is None:
        pairs = values.shape[1] == 2 and (values[:, 1] >= 0).all() and ", " not in body[0][1]
        for number, line in body:
            if pairs or _FRACTION.search(line):
                raise Unusable(f"line {number}: the commas in {line[:40]!r} may part columns or decimals; {fix}")
