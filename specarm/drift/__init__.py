"""Estimate the drift u of ``dY = u(Y) dt + sigma dW`` on a circle, with error bars, from sampled paths."""

from specarm.drift._estimate import Diagnostics, Estimate
from specarm.drift._stream import Stream, estimate

__all__ = ["Diagnostics", "Estimate", "Stream", "estimate"]
