"""Krylov methods on callables. They know nothing of models, and touch long vectors only through a `Space`."""

from specarm._krylov.cg import conjugate_gradients
from specarm._krylov.golub_kahan import GolubKahan
from specarm._krylov.lanczos import Lanczos
from specarm._krylov.settings import Settings
from specarm._krylov.traces import Probes, trace, trace_nodes

__all__ = ["GolubKahan", "Lanczos", "Probes", "Settings", "conjugate_gradients", "trace", "trace_nodes"]
