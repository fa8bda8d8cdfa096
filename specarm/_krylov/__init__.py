"""Krylov methods on callables. They know nothing of models, and touch long vectors only through a `Space`."""

from specarm._krylov.basis import KrylovBasis
from specarm._krylov.block_cg import block_conjugate_gradients
from specarm._krylov.bounded import bounded_minimum
from specarm._krylov.cg import REORTHOGONALISE_BELOW, Sound, conjugate_gradients
from specarm._krylov.golub_kahan import GolubKahan
from specarm._krylov.lanczos import Lanczos
from specarm._krylov.polynomials import error_bound
from specarm._krylov.settings import MAXITER, Settings
from specarm._krylov.traces import Probes, trace, trace_nodes
