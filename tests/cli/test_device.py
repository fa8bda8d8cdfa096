"""`--device gpu` writes what the host does, and says why when it cannot."""

import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pylops  # noqa: F401 (it must look for CuPy before the stand-in is there)
import pytest
import stand_in_cupy
import stand_in_kernels
from numpy.testing import assert_allclose


@pytest.fixture
def gpu(monkeypatch):
    if importlib.util.find_spec("cupy"):
        if not importlib.import_module("cupy").is_available():
            pytest.skip("there is no GPU")
    else:
        stand_in_kernels.install(monkeypatch)


def assert_same(one, other):
    with np.load(one) as ours, np.load(other) as theirs:
        assert ours.files == theirs.files
        for name in {"mean", "std", "residual", "predicted", "nonnegative", "noise_std"} & set(ours.files):
            assert_allclose(ours[name], theirs[name], atol=1e-3 * np.nanmax(np.abs(theirs[name])), err_msg=name)


@pytest.mark.parametrize(
    "options",
    [
        "scans.npy --psf psf.npy --nonnegative --plot out.png --until-std 1e-3",
        "scans.npy --matrix matrix.npy --power 0 --baseline 1 --noise-std 0.05",
        "holed.npy --psf psf.npy --mask mask.npy --mask-nan",
        "holed.npy --psf psf.npy --mask mask.npy",
        "images.npy --psf-sigma 1 --boundary periodic --plot out.png",
    ],
)
def test_the_outputs_are_the_hosts(cli, scans, gpu, options):
    np.save("mask.npy", mask := np.arange(40) == 7)
    np.save("holed.npy", np.where(mask, np.nan, scans.frames))
    np.save("images.npy", np.random.default_rng(0).poisson(300 * scans.frames[0].clip(0.1), (9, 24, 40)).astype("u2"))
    theirs, fetched = cli.ok(f"solve {options} -o cpu.npz"), len(stand_in_cupy.downloads)
    ours = cli.ok(f"solve {options} -o gpu.npz --device gpu")
    assert len(stand_in_cupy.downloads) > fetched or sys.modules["cupy"] is not stand_in_cupy.MODULES["cupy"]
    assert ours["rms_std"] == pytest.approx(theirs["rms_std"], rel=1e-3)
    assert_same("gpu.npz", "cpu.npz")


def test_a_state_moves_between_devices(cli, scans, gpu):
    for number, device in enumerate(["gpu", "cpu", "gpu"]):
        np.save(f"part{number}.npy", scans.frames[4 * number : 4 * number + 4])
        cli.ok(f"solve part{number}.npy --psf psf.npy -o parts.npz --state run.state --device {device}")
    cli.ok("solve scans.npy --psf psf.npy -o whole.npz")
    assert_same("parts.npz", "whole.npz")


def test_frames_that_only_the_host_takes(cli, scans, gpu):
    np.save("psfs.npy", scans.psf ** np.linspace(1, 2, 12)[:, None])
    assert "--device cpu" in cli.fails("solve scans.npy --psf psfs.npy --psf-layout TX -o out.npz --device gpu")
    scans.frames[3, 5] = np.nan
    np.save("holed.npy", scans.frames)
    assert "--device cpu" in cli.fails("solve holed.npy --psf psf.npy --mask-nan -o out.npz --device gpu")


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver:\nthe driver is too old")


@pytest.mark.parametrize(
    ("cupy", "words"),
    [
        (None, "specarm[gpu]"),
        (SimpleNamespace(is_available=lambda: False), "no CUDA device"),
        (SimpleNamespace(is_available=no_driver), "too old"),
    ],
)
def test_without_cupy_or_a_device(cli, scans, monkeypatch, cupy, words):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert words in cli.fails("solve scans.npy --psf psf.npy -o out.npz --device gpu")
