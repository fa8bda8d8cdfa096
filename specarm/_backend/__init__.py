"""Where vectors lie (the host, a GPU, or MPI ranks), and the kernels and threads that work on them."""

from specarm._backend.arrays import (
    Array,
    Map,
    Seed,
    fft,
    frozen,
    host,
    is_distributed,
    is_instance,
    is_lazy,
    on_gpu,
    raising,
    scipy_for,
    xp_of,
)
from specarm._backend.jit import kernel
from specarm._backend.passes import double, fused, is_single, one_pass, single
from specarm._backend.space import Movable, Space
from specarm._backend.threads import get_threads, set_threads
