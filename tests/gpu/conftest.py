import importlib.util

import pylops  # noqa: F401 (it must look for CuPy before the stand-in is there)
import pytest
import stand_in_kernels

INSTALLED = importlib.util.find_spec("cupy") is not None


@pytest.fixture
def stand_in(monkeypatch):
    if INSTALLED:
        pytest.skip("CuPy itself is installed")
    return stand_in_kernels.install(monkeypatch)


@pytest.fixture
def device():
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("there is no GPU")
    return cupy


@pytest.fixture
def cupy(request):
    """CuPy on a device where it is installed, and the stand-in otherwise."""
    return request.getfixturevalue("device" if INSTALLED else "stand_in")
