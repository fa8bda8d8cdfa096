"""A few numbers that tell one model from another. Checkpoints store them, so their definition must not change."""

from typing import Any

import numpy as np

from specarm._backend import Array
from specarm._model import Model
from specarm._operators import Operator
from specarm.noise import Stationary

Fingerprint = dict[str, Array]


def _probe(size: int, which: int) -> Array:
    """Return a fixed vector that looks random. No generator's stream is promised to last, so it is a formula."""
    k = np.arange(size, dtype=np.int64) % 1_000_003
    return (k * k % 1_000_003 * (7919 + 104_729 * which) + 271_828 * k + 314_159) % 1_000_003 / 1_000_003 - 0.5


def _digest(thing: Any) -> Array:
    """Return the length of an array, or of an operator's image of a probe, and its products with three probes."""
    if thing is None:
        return np.zeros(0)
    values = thing._matvec(_probe(thing.shape[1], 0)) if isinstance(thing, Operator) else np.ravel(thing)
    values = np.nan_to_num(values.astype(complex).view(float), posinf=-1.0)
    return np.array([np.linalg.norm(values), *(values @ _probe(values.size, which) for which in (1, 2, 3))])


def fingerprint(model: Model) -> Fingerprint:
    """Return a digest of each part of `model` that the meaning of its frames or its estimate depends on."""
    model = model._on_host
    A, prior, cov = model.operator, model.prior, model.noise_cov
    return {
        "grid": np.array([len(A.dims), *A.dims, *A.dimsd]),
        "operator": _digest(A),
        "noise": _digest(cov.autocovariance if isinstance(cov, Stationary) else cov or model.noise_std),
        "kind of prior": np.array([prior._code]),
        "prior": _digest(prior._parameters()),
        "prior mean": _digest(model.prior_mean),
        "baseline": _digest(model.baseline),
        "mask": np.zeros(0, int) if model.mask is None else np.flatnonzero(model.mask),
    }


def require_same(own: Fingerprint, theirs: Fingerprint, precision: float, whose: str) -> None:
    """Raise unless the two are of one model, up to the rounding of an operator of this `precision`."""
    for name, ours in own.items():
        slack = 1e4 * precision if name == "operator" else 0.0
        limit = 0 if ours.dtype.kind == "i" or not ours.size else min(max(slack, 1e-9), 1e-4) * ours[0]
        if ours.shape != theirs[name].shape or np.abs(ours - theirs[name]).max(initial=0) > limit:
            raise ValueError(
                f"{whose} belongs to another model: its {name} differs. Use the model that it was made with."
            )
