"""The stored form of the filters, as described in docs/checkpoints.md."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from specarm._accumulate import DriftMonitor, Patch, Statistics
from specarm._backend import Array, host
from specarm._files.archive import Entries, Versions, read_archive, write_archive
from specarm._files.atomic import File
from specarm._model import Model
from specarm._stream.fingerprint import Fingerprint, fingerprint, require_same

VERSIONS: Versions = {1: dict}
_PATCH = ("count", "time", "mean", "power", "jumps", "ends", "end_dt", "middle", "spread", "trend")
"""The stored names of the fields of `Patch`, in their order."""


def _statistics_entries(frames: Statistics) -> dict[str, Any]:
    entries = {"count": frames.count, "time": frames.time, "mean": frames.mean, "scatter": frames.scatter}
    entries |= {"exposure": frames.exposure, "repeats": frames.repeats}
    return entries | {"loudest": np.reshape(frames.loudest, (-1, 2))}


def save(file: File, model: Model, statistics: Statistics, state: dict[str, Any], extra: Mapping[str, Any]) -> None:
    """Write a filter's parts and the user's `extra` entries to `file`."""
    monitor = statistics.monitor
    patch = monitor.patch() if monitor else None
    groups = {"model": fingerprint(model), "frames": _statistics_entries(statistics), "stationary": state}
    if patch:
        fields = dict(zip(_PATCH, vars(patch).values(), strict=True))
        groups["masked_patch" if np.ndim(patch.time) else "patch"] = fields
    named = ((f"{group}/{name}", value) for group, items in groups.items() for name, value in items.items())
    entries = {name: host(value) for name, value in named if value is not None}
    comm = model.operator.domain.comm
    if len(set(comm.exchange(os.path.abspath(file), "the checkpoint's name"))) < comm.size:
        raise ValueError("each rank saves its own part, so give each its own file, such as f'state-{rank}.npz'")
    with comm.agreed():
        entries |= {f"extra/{name}": host(value) for name, value in extra.items()}
        write_archive(file, "filter", max(VERSIONS), entries)


def _require(group: dict[str, Array], prefix: str, **shapes: tuple[int, ...]) -> None:
    """Raise a KeyError unless these entries are finite numbers of these shapes. The kernels check no bounds."""
    for name, shape in shapes.items():
        entry = group.get(name)
        if entry is None or entry.shape != shape or entry.dtype.kind not in "iufc" or not np.isfinite(entry).all():
            raise KeyError(f"{prefix}/{name}")


def _read_statistics(model: Model, frames: dict[str, Array], patch: dict[str, Array]) -> Statistics:
    statistics = Statistics(model.operator.dimsd, model.operator.codomain)
    m = statistics.mean.size
    _require(frames, "frames", count=(), time=(), mean=(m,), scatter=(m * (1 + np.iscomplexobj(frames["mean"])),))
    if "exposure" in frames:
        _require(frames, "frames", exposure=(m,), repeats=(m,))
    mean, scatter = (frames[name].astype(np.result_type(frames[name], float)) for name in ("mean", "scatter"))
    statistics.count, statistics.time = int(frames["count"]), float(frames["time"])
    statistics.mean, statistics.scatter = mean, scatter
    statistics.exposure, statistics.repeats = frames.get("exposure"), frames.get("repeats")
    statistics.loudest = tuple((float(energy), int(index)) for energy, index in frames["loudest"])
    if patch:
        fields = (patch[key] if patch[key].ndim else patch[key].item() for key in _PATCH)
        statistics.monitor = DriftMonitor(Patch(*fields))
    elif statistics.count:
        statistics.monitor = None
    return statistics


def read(file: File, model: Model, ours: Fingerprint) -> tuple[Statistics, Entries, Entries]:
    """Return the statistics, a stationary filter's state and the user's entries. `ours` is the model's fingerprint."""
    name, entries = os.fspath(file), read_archive(file, "filter", VERSIONS)

    def group(prefix: str) -> Entries:
        return {key.partition("/")[2]: value for key, value in entries.items() if key.partition("/")[0] == prefix}

    try:
        require_same(ours, group("model"), model.operator.precision, name)
        patch, state = group("patch") or group("masked_patch"), group("stationary")
        statistics = _read_statistics(model, group("frames"), patch)
        if state and state["alphas"].size and state["step"].size and state["runs"].size:
            _require(state, "stationary", unknowns=(len(state["alphas"]), model.operator.shape[1]), unit=(), level=())
    except KeyError as error:
        raise ValueError(f"{name}: the checkpoint's entry {error} is missing or damaged") from None
    return statistics, state, group("extra")
