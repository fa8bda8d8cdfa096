"""Where vectors lie (the host, a GPU, or MPI ranks), and the kernels and threads that work on them."""
