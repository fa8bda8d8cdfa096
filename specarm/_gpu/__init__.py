"""CuPy's arrays. Imported only when one of them appears.

The engines are the host's own. Only vectors (`space`), per-mode kernels (`kernels`) and transforms differ.
"""
