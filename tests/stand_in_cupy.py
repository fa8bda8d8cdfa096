"""A stand-in for CuPy that computes on the host, so that the GPU path's logic runs without a device.

As in CuPy, an array never mixes with NumPy's or converts to one unasked, and sums are arrays too. Each wait for the
device, upload and launch is logged, and a failed factorisation raises only on request. Nothing here says how CuPy's
own kernels behave.
"""

import contextlib
import functools
import operator
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.sparse

downloads = []
"""The number of entries in each copy to the host. Each is a wait for the device."""

uploads = []
"""The number of entries in each copy to the device."""

launches = []
"""The name of each call that computes, and the bytes of its greatest array. One call may be several kernels in CuPy."""

_state = {"fusing": False, "linalg": "ignore"}
_VIEWS = {"__getitem__", "reshape", "ravel", "view", "moveaxis", "astype", "ascontiguousarray", "conj", "attrgetter"}
_FREE = {"empty", "empty_like", "ndim", "shape", "broadcast_to", "ix_", "diagonal", "result_type", "can_cast"}


def _bytes(thing):
    if isinstance(thing, list | tuple):
        return max(map(_bytes, thing), default=0)
    return thing.nbytes if isinstance(thing, np.ndarray | np.generic) else 0


def _log(name, args, result):
    is_view = name in _VIEWS and (not isinstance(result, np.ndarray) or np.may_share_memory(result, args[0]))
    if name in ("flatnonzero", "nonzero", "bincount") or (
        name == "__getitem__" and getattr(args[1], "dtype", 0) == "?"
    ):
        downloads.append(1)  # CuPy must know the size of the result
    if not (is_view or name in _FREE or _state["fusing"]):
        launches.append((name, _bytes([result, *args[name in ("__getitem__", "__setitem__", "take") :]])))


def fuse(function):
    def call(*args):
        launches.append((function.__name__, _bytes(_inside(args))))
        _state["fusing"] = True
        try:
            return function(*args)
        finally:
            _state["fusing"] = False

    return call


@contextlib.contextmanager
def errstate(*, linalg):
    before, _state["linalg"] = _state["linalg"], linalg
    try:
        yield
    finally:
        _state["linalg"] = before


def raises():
    """Say whether a failed factorisation is to raise."""
    return _state["linalg"] == "raise"


def _cholesky(matrix):
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if raises():
            raise
        return np.tril(matrix)


def _inside(thing):
    if isinstance(thing, ndarray):
        return thing._data
    if isinstance(thing, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(thing, slice):
        return slice(*(None if end is None else operator.index(end) for end in (thing.start, thing.stop, thing.step)))
    return type(thing)(map(_inside, thing)) if type(thing) in (list, tuple) else thing


def _outside(thing):
    if isinstance(thing, np.ndarray | np.generic):
        return ndarray(np.asarray(thing))
    return tuple(map(_outside, thing)) if isinstance(thing, list | tuple) else thing


def _on_device(function):
    def call(*args, **options):
        if {"where", "initial", "workers"} & options.keys():
            raise TypeError(f"CuPy's {function.__name__} does not take all of {list(options)}")
        with np.errstate(all="ignore"):
            result = function(*(args := _inside(args)), **{name: _inside(value) for name, value in options.items()})
        _log(getattr(function, "__name__", "attrgetter"), args, result)
        return _outside(result)

    return call


class ndarray:
    def __init__(self, data):
        self._data = data

    def get(self):
        downloads.append(self._data.size)
        return self._data.copy()

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        result = _on_device(getattr(ufunc, method))(*args, **options)
        return options["out"][0] if "out" in options else result

    def __array_function__(self, function, types, args, options):
        if function is np.linalg.cholesky:
            function = _cholesky
        if function is np.append:
            args = [asarray(each) for each in args]
        return _on_device(function)(*args, **options)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i, ...] for i in range(len(self)))

    def __format__(self, spec):
        return format(self.get(), spec)


def _add_members():
    for name in "shape dtype size ndim itemsize T real".split():  # noqa: SIM905
        setattr(ndarray, name, property(_on_device(operator.attrgetter(name))))
    ndarray.imag = property(_on_device(operator.attrgetter("imag")), _on_device(np.ndarray.imag.__set__))
    arithmetic = "add sub mul truediv floordiv pow matmul and or rshift".split()  # noqa: SIM905
    special = [kind + name for name in arithmetic for kind in ("", "r", "i")]
    special += "lt le gt ge eq ne neg abs invert getitem setitem".split()  # noqa: SIM905
    methods = "all any astype clip conj copy diagonal max mean min ravel reshape sum take view".split()  # noqa: SIM905
    for name in [f"__{name}__" for name in special] + methods:
        setattr(ndarray, name, _on_device(getattr(np.ndarray, name)))
    for name in ("__bool__", "__float__", "__int__", "__complex__", "__index__", "item", "tolist"):
        setattr(ndarray, name, lambda self, name=name: getattr(self.get(), name)())


_add_members()


def array(thing, dtype=None, order="K", copy=True):
    if isinstance(thing, ndarray):
        _log("astype", [thing._data], result := np.array(thing._data, dtype, order=order, copy=copy))
        return ndarray(result)
    uploads.append(np.size(thing))
    return ndarray(np.array(thing, dtype, order=order))


asarray = functools.partial(array, copy=None)


class csr_matrix:
    def __init__(self, matrix):
        self._matrix = scipy.sparse.csr_array(matrix)

    T = property(lambda self: csr_matrix(self._matrix.T))

    def conj(self, copy=True):
        return csr_matrix(self._matrix.conj())

    def tocsr(self):
        return self

    def toarray(self):
        return ndarray(self._matrix.toarray())

    def __matmul__(self, x):
        return ndarray(self._matrix @ _inside(x))


class sparray:
    """As in CuPy, sparse arrays do not derive from the class of sparse matrices."""


class csr_array(sparray):
    def __init__(self, matrix):
        self.get = scipy.sparse.csr_array(matrix).copy


class Generator:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.standard_normal, self.integers = _on_device(rng.standard_normal), _on_device(rng.integers)


def _module(name, like, **own):
    module = ModuleType(name)
    vars(module).update(own)

    def missing(attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        found = getattr(like, attribute)
        return found if isinstance(found, type) else _on_device(found)

    module.__getattr__ = missing
    return module


MODULES = {
    "cupy": _module(
        "cupy",
        np,
        ndarray=ndarray,
        array=array,
        asarray=asarray,
        fuse=fuse,
        cuda=_module("cupy.cuda", None, Device=lambda: SimpleNamespace(synchronize=lambda: None)),
        fft=_module("cupy.fft", np.fft),
        linalg=_module("cupy.linalg", np.linalg, cholesky=_on_device(_cholesky)),
        random=_module("cupy.random", None, default_rng=Generator),
    ),
    "cupyx": _module("cupyx", None, errstate=errstate),
    "cupyx.scipy.fft": _module("cupyx.scipy.fft", scipy.fft),
    "cupyx.scipy.linalg": _module("cupyx.scipy.linalg", scipy.linalg),
    "cupyx.scipy.ndimage": _module("cupyx.scipy.ndimage", scipy.ndimage),
    "cupyx.scipy.sparse": _module(
        "cupyx.scipy.sparse", None, csr_matrix=csr_matrix, csr_array=csr_array, sparray=sparray
    ),
}
