"""What `specarm solve` says about its estimates, of which there is one for each channel."""

import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

import specarm
from specarm._backend import host
from specarm._cli.console import Summary, counted
from specarm._files.stored import grid


def rms(values: Any) -> float:
    """Return the root mean square of the finite values."""
    values = np.atleast_1d(host(values))
    return math.sqrt(np.mean(np.abs(values[np.isfinite(values)]) ** 2))


def _listed(values: Sequence[float], form: str = ".4g") -> str:
    if len(values) > 4:
        return f"{min(values):{form}} to {max(values):{form}}"
    return ", ".join(format(value, form) for value in values)


def summary_of(estimates: list[specarm.Estimate], options: Namespace, rms_std: float | None, noise: str) -> Summary:
    """Return the summary. `noise` says where the noise came from. With channels, a field holds a value for each."""
    first, several = estimates[0], len(estimates) > 1
    shape, applied = first.model.operator.dimsd, dict.fromkeys(k for est in estimates for k in est.corrections.applied)
    each: dict[str, list[Any]] = {
        "alpha": [est.alpha for est in estimates],
        "noise_std": [rms(est.noise_std) for est in estimates],
        "effective_dimension": [est.effective_dimension for est in estimates],
        "corrections": [_corrections(est.corrections) for est in estimates],
        "diagnostics": [est.diagnostics.as_dict() for est in estimates],
    }
    channels = f" in {len(estimates)} channels" * several
    rows = {
        "data": f"{counted(first.count, 'frame')} of {grid(shape)}{channels}, total time {first.time:g}",
        "corrections": ", ".join(applied) or ("none needed" if first.model.corrections else "off"),
        "noise": f"{_listed(each['noise_std'])}{' rms' * bool(np.ndim(first.noise_std))} at dt = 1, {noise}",
        "alpha": _listed(each["alpha"]),
        "result": f"{grid(first.mean.shape)}{channels}, rms {_listed([rms(est.mean) for est in estimates])}, "
        f"effective dimension {_listed(each['effective_dimension'], '.0f')}",
    }
    needed = None
    if rms_std is not None:
        rows["error bar"] = f"{_listed([rms(est.std()) for est in estimates])} rms"
        if options.until_std:
            needed, slowest = max(((est.time_to(std=options.until_std), est) for est in estimates), key=lambda p: p[0])
            outlook = "reached" if rms_std <= options.until_std else _outlook(slowest, needed, options)
            rows["target"] = f"{options.until_std:g}, {outlook}"
    fields = {"count": first.count, "time": first.time, "frame_shape": shape, "shape": first.mean.shape}
    fields |= {name: values if several else values[0] for name, values in each.items()}
    fields |= {"channels": len(estimates), "rms_std": rms_std, "time_to_target": needed}
    said: dict[str, list[int]] = {}
    for number, est in enumerate(estimates):
        for line in str(est.diagnostics).splitlines():
            said.setdefault(line, []).append(number)
    remarks = [f"Channel {', '.join(map(str, by))}: " * (len(by) < len(estimates)) + line for line, by in said.items()]
    return Summary(rows, remarks, fields)


def _corrections(done: specarm.Corrections) -> dict[str, Any]:
    maps = done.rejected if isinstance(done.rejected, list) else [done.rejected]
    return vars(done) | {"rejected": sum(int(each.sum()) for each in maps if each is not None)}


def _outlook(est: specarm.Estimate, needed: Any, options: Namespace) -> str:
    if math.isinf(needed):
        return f"out of reach: {needed.reason}"
    more = max(1, math.ceil((needed - est.time) / options.dt))
    frames = counted(more, "frame") if more < 1e9 else f"{more:.1e} frames"
    safe = est.time_to(std=options.until_std, probability=0.9)
    caution = "it may also never come" if math.isinf(safe) else f"90% sure by time {safe:.3g}"
    return f"expected at time {needed:.3g}, in about {frames}; {caution}"
