"""What `--device gpu` needs of the machine and of the frames."""

import importlib

import numpy as np

from specarm._backend import host

HOST_ONLY = "some frames have {}, which --device gpu cannot take; use --device cpu"


def require_gpu() -> None:
    """Raise unless CuPy is installed and finds a device."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        state = "is not installed" if is_absent else "failed to load"
        raise ValueError(f"--device gpu needs CuPy, which {state}: pip install 'specarm[gpu]'") from error
    try:
        is_available, reason = cupy.is_available(), ""
    except RuntimeError as error:  # as when the driver is missing or too old
        is_available, reason = False, f" ({' '.join(str(error).split())})"
    if not is_available:
        raise ValueError(f"--device gpu found no CUDA device{reason}; check nvidia-smi, or use --device cpu")


def without_mask(frames: np.ndarray, used: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return masked `frames` as a plain array. Raise if those that are `used` hide more than the model's `mask`."""
    hidden = np.ma.getmaskarray(frames).reshape(len(frames), -1)[used]
    if (hidden if mask is None else hidden & ~np.ravel(host(mask))).any():
        raise ValueError(HOST_ONLY.format("entries left out that --mask does not list"))
    return np.ma.filled(frames, 0)
