"""Peak memory and time of `specarm solve` on a 4 GiB stack in each format, beside a plain read of the same file.

Two more rows time the reading alone: a long table beside `numpy.loadtxt`, and a crop of a gzipped FITS stack beside
astropy's read of all of it.

Needs 4 GiB of free space in the temporary folder, and Linux or macOS.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import show

SIDE = 1024


def _frames(count):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 20, SIDE)
    scene = (2000 + 1000 * np.sin(x) * np.cos(x)[:, None]).astype(np.uint16)
    noise = rng.poisson(2500, 2 * SIDE * SIDE).astype(np.uint16)  # Each frame takes another stretch of it.
    for start in rng.choice(SIDE * SIDE, count, replace=False):
        yield scene + noise[start : start + SIDE * SIDE].reshape(SIDE, SIDE)


def _npy(file, count):
    with open(file, "wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<u2", "fortran_order": False, "shape": (count, SIDE, SIDE)}
        )
        stream.writelines(_frames(count))


def _tiff(file, count):
    import tifffile

    tifffile.imwrite(file, _frames(count), shape=(count, SIDE, SIDE), dtype=np.uint16, bigtiff=True)


def _fits(file, count):
    from astropy.io import fits

    header = fits.PrimaryHDU(np.zeros((1, SIDE, SIDE), np.int16)).header
    header["NAXIS3"] = count
    with fits.StreamingHDU(file, header) as stream:
        for frame in _frames(count):
            stream.write(frame.view(np.int16))


def _hdf5(file, count):
    import h5py

    with h5py.File(file, "w") as opened:
        dataset = opened.create_dataset("frames", (count, SIDE, SIDE), np.uint16)
        for number, frame in enumerate(_frames(count)):
            dataset[number] = frame


def _reading(folder):
    from astropy.io import fits

    from specarm._files.source import Source, read_array

    rng, table, packed = np.random.default_rng(0), Path(folder, "long.csv"), Path(folder, "stack.fits.gz")
    np.savetxt(table, np.c_[0.01 * np.arange(500_000), rng.normal(size=(500_000, 3))], "%.6f", ",", header="x,a,b,c")
    fits.writeto(packed, rng.poisson(100, (8, 512, 512)).astype(np.int16))
    cases = {
        "csv, 500,000 rows": (table, "", lambda: np.loadtxt(table, delimiter=",")),
        "fits.gz, cropped": (packed, "[:, 100:400, 100:400]", lambda: fits.getdata(packed)),
    }
    for name, (file, index, plain) in cases.items():
        start = time.perf_counter()
        read_array(Source(file, None, index))
        middle = time.perf_counter()
        plain()
        ours, theirs = middle - start, time.perf_counter() - middle
        yield {
            "format": name,
            "file MB": round(file.stat().st_size / 1e6),
            "read s": ours,
            "times a plain read": ours / theirs,
        }


def run(count=2048):
    """Return one row for each format."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "psf.npy"), np.outer([1, 2, 1], [1, 2, 1]) / 16)
        for suffix, write in {"npy": _npy, "tif": _tiff, "fits": _fits, "h5": _hdf5}.items():
            file = Path(folder, f"stack.{suffix}")
            write(str(file), count)
            start = time.perf_counter()
            with open(file, "rb") as stream:
                while stream.read(2**24):
                    pass
            reading = time.perf_counter() - start
            line = f"-m specarm solve {file.name} --psf psf.npy --boundary periodic --prior smooth"
            line += " -o out.npz --json --quiet"
            start = time.perf_counter()
            with subprocess.Popen([sys.executable, *line.split()], cwd=folder, stdout=subprocess.PIPE) as child:
                summary = json.load(child.stdout)
                usage = os.wait4(child.pid, 0)[2]
            solving = time.perf_counter() - start
            rows.append(
                {
                    "format": suffix,
                    "frames taken": summary["count"],
                    "file MB": round(file.stat().st_size / 1e6),
                    "peak MB": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
                    "solve s": solving,
                    "times a plain read": solving / reading,
                }
            )
            file.unlink()
        rows += _reading(folder)
    return rows


if __name__ == "__main__":
    show(run())
