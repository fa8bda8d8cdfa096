"""A stand-in for `cupy.ElementwiseKernel`, which compiles the kernel's own C for the host and runs it in a loop.

It checks the index of each raw array, and the rules on names and shapes that CuPy's documentation states.
"""

import ctypes
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import stand_in_cupy

launches = []
"""The name of the kernel in each launch."""

_TYPES = {"float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_SOURCE = """
#include <stdint.h>
static int strayed;
template <class T> struct Raw {{
    T *data;
    long long size;
    T &operator[](long long at) const {{ return at >= 0 && at < size ? data[at] : (strayed = 1, data[0]); }}
}};
extern "C" int run(long long _size, void **_data, long long *_sizes) {{
    strayed = 0;
    for (long long i = 0; i < _size; i++) {{ {names} {body}; }}
    return strayed;
}}
"""


@functools.cache
def _compiled(source):
    if not (compiler := shutil.which("c++") or shutil.which("g++")):
        pytest.skip("the stand-in needs a C++ compiler for CuPy's kernels")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cpp")).write_text(source)
        subprocess.run([compiler, "-O1", "-shared", "-fPIC", file, "-o", file.with_suffix(".so")], check=True)
        return ctypes.CDLL(str(file.with_suffix(".so"))).run


class ElementwiseKernel:
    def __init__(self, inputs, outputs, body, name="kernel"):
        self._parameters = [each.split() for each in f"{inputs},{outputs}".split(",")]
        self._inputs, self._body, self._name = inputs.count(",") + 1, body, name
        assert not any(words[-1] in ("i", "n") or words[-1].startswith("_") for words in self._parameters)

    def __call__(self, *args):
        names, arrays, shapes = [], [], set()
        for k, ((*raw, kind, name), arg) in enumerate(zip(self._parameters, args, strict=True)):
            is_array = isinstance(arg, stand_in_cupy.ndarray)
            assert is_array or (np.isscalar(arg) and not raw and k < self._inputs)
            array = arg._data if is_array else np.array(arg, kind)
            assert len(kind) == 1 or array.dtype == kind
            assert array.flags.c_contiguous or k < self._inputs
            arrays.append(np.ascontiguousarray(array))
            shapes |= {array.shape} if is_array and not raw else set()
            ctype = "const " * (k < self._inputs) + _TYPES[array.dtype.name]
            names.append(
                f"Raw<{ctype}> {name} = {{({ctype} *)_data[{k}], _sizes[{k}]}};"
                if raw
                else f"{ctype} &{name} = (({ctype} *)_data[{k}])[{'i' if is_array else 0}];"
            )
        (shape,) = shapes
        run = _compiled(_SOURCE.format(names=" ".join(names), body=self._body))
        data = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        sizes = (ctypes.c_longlong * len(arrays))(*(array.size for array in arrays))
        launches.append(self._name)
        assert not run(ctypes.c_longlong(int(np.prod(shape))), data, sizes), "an index is out of bounds"


def install(monkeypatch):
    """Put the stand-in, with these kernels and a device, in CuPy's place for one test. Return it."""
    for name, module in stand_in_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    cupy = sys.modules["cupy"]
    monkeypatch.setitem(vars(cupy), "ElementwiseKernel", ElementwiseKernel)
    monkeypatch.setitem(vars(cupy), "is_available", lambda: True)
    return cupy
