"""The record of which frames of which files have been taken. It is saved in the same write as the filter."""

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from specarm._files.source import Source
from specarm._files.stacks import Stack
from specarm._files.stored import FileError

Stamp = tuple[int, int]
_KEYS = ("path", "selection", "size", "mtime_ns", "first", "last", "taken", "total")  # stored names of Entry's fields


def stamp_of(source: Source) -> Stamp:
    """Return the file's size and time of change."""
    status = source.path.stat()
    return status.st_size, status.st_mtime_ns


def _digest(frame: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(frame).data).hexdigest()[:24]


@dataclass
class Entry:
    """One file's progress. `first` and `last` are digests of the first and the last frame taken."""

    path: str
    selection: str
    size: int
    mtime_ns: int
    first: str
    last: str = ""
    taken: int = 0
    total: int = 0


class Ledger:
    """Knows a file by its frames as well as by its name, so that it may be moved, renamed or grow."""

    def __init__(self, text: str = "[]") -> None:
        self._by_place: dict[tuple[str, str], Entry] = {}
        self._by_trait: defaultdict[tuple[str, object], list[Entry]] = defaultdict(list)
        for fields in json.loads(text):
            self._file(Entry(*(fields[key] for key in _KEYS)))

    def __len__(self) -> int:
        return len(self._by_place)

    def __str__(self) -> str:
        return json.dumps([dict(zip(_KEYS, astuple(entry), strict=True)) for entry in self._by_place.values()])

    def __contains__(self, source: Source) -> bool:
        return _place(source) in self._by_place

    def is_done(self, source: Source, stamp: Stamp) -> bool:
        """Say, without opening it, whether this very file has been taken in full."""
        entry = self._by_place.get(_place(source))
        return entry is not None and entry.taken >= entry.total and (entry.size, entry.mtime_ns) == stamp

    def entry_for(self, source: Source, stamp: Stamp, stack: Stack) -> Entry:
        """Return the file's entry, with what was taken of the same frames under any name. Nothing is recorded."""
        path, selection = _place(source)
        first = stack.read(0, 1)
        entry = Entry(path, selection, *stamp, _digest(first), total=len(stack))
        known = self._by_place.get((path, selection))
        # A copy keeps its name, and a renamed file its time. Blank frames are alike without being copies.
        named, timed = (self._by_trait.get((entry.first, trait), []) for trait in (os.path.basename(path), stamp))
        relatives = [old for old in named + timed if old.path == path or not os.path.exists(old.path)]
        relatives += named if first.any() else []
        for old in sorted(relatives, key=lambda old: -old.taken):
            if old.taken > len(stack) or _digest(stack.read(old.taken - 1, old.taken)) == old.last:
                entry.taken, entry.last = old.taken, old.last
                return entry
        if known is not None:
            raise FileError(
                f"{source}: has changed since it was taken, which cannot be undone; "
                "give new data a new name, or start again without the old --state"
            )
        return entry

    def record(self, entry: Entry, frames: np.ndarray | None = None) -> None:
        """Note the entry, after the next `frames` of its file have been taken."""
        if frames is not None:
            entry.taken += len(frames)
            entry.last = _digest(frames[-1])
        if self._by_place.get((entry.path, entry.selection)) is not entry:
            self._file(entry)

    def _file(self, entry: Entry) -> None:
        self._by_place[entry.path, entry.selection] = entry
        for trait in (os.path.basename(entry.path), (entry.size, entry.mtime_ns)):
            self._by_trait[entry.first, trait].append(entry)


def _place(source: Source) -> tuple[str, str]:
    return os.path.realpath(source.path), source.selection
