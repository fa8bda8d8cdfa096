import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import tifffile
from astropy.io import fits
from astropy.wcs import WCS

import specarm

FIXED = "--power 0 --alpha 3 --noise-std 0.05"


def tikhonov(matrix, frames, alpha=3, noise=0.05, dt=1):
    weight = dt * len(frames) / noise**2
    covariance = np.linalg.inv(weight * matrix.T @ matrix + alpha * np.eye(matrix.shape[1]))
    return covariance @ (weight * matrix.T @ frames.mean(axis=0)), np.sqrt(np.diag(covariance))


def test_the_defaults_are_the_librarys(cli, scans):
    summary = cli.ok("solve scans.npy --psf psf.npy -o out.npz")
    est = specarm.solve(specarm.Convolution(scans.psf, (40,)), scans.frames)
    out = np.load("out.npz")
    for name, value in {"mean": est.mean, "std": est.std(), "alpha": est.alpha, "noise_std": est.noise_std}.items():
        np.testing.assert_allclose(out[name], value, rtol=1e-9)
    assert (summary["count"], summary["shape"], summary["alpha"]) == (12, [40], out["alpha"])


@pytest.mark.parametrize("operator", ["--matrix matrix.npy", "--psf psf.npy --boundary periodic"])
def test_fixed_options_give_the_dense_answer(cli, scans, operator):
    cli.ok(f"solve scans.npy {operator} {FIXED} --dt 2 --nonnegative -o out.npz")
    out = np.load("out.npz")
    np.testing.assert_allclose([out["mean"], out["std"]], tikhonov(scans.matrix, scans.frames, dt=2), atol=1e-9)
    weight = np.sqrt(24) / 0.05
    stacked = np.vstack([weight * scans.matrix, np.sqrt(3) * np.eye(40)])
    expected, _ = scipy.optimize.nnls(stacked, np.append(weight * scans.frames.mean(axis=0), np.zeros(40)))
    np.testing.assert_allclose(out["nonnegative"], expected, atol=1e-3)


def test_dark_levels_do_not_wrap_and_the_psf_is_scaled_and_centred(cli, scans):
    counts = np.round(100 * scans.frames + 50).astype(">u2")
    np.save("counts.npy", counts)
    np.save("darks.npy", np.array([[49] * 40, [52] * 40], np.uint16))
    np.save("raw_psf.npy", (np.append(scans.psf * 160, [0, 0]) + 7).astype(np.uint8))
    options = f"--psf raw_psf.npy --psf-dark 7 --normalize-psf --boundary periodic {FIXED} -o out.npy"
    for more in ("--dark 50.5 --center peak", "--dark darks.npy --center 2"):
        cli.ok(f"solve counts.npy {options} {more}")
        np.testing.assert_allclose(np.load("out.npy"), tikhonov(scans.matrix, counts - 50.5)[0], atol=1e-7)
    notes = " ".join(cli.ok("solve counts.npy --psf raw_psf.npy -o out.npy")["notes"])
    assert "sums to 209" in notes
    assert "--center peak" in notes


def test_masks_and_nan_leave_entries_out(cli, scans):
    np.save("mask.npy", np.arange(40) == 9)
    np.save("holes.npy", np.where(np.arange(40) == 9, np.nan, scans.frames))
    expected = tikhonov(np.delete(scans.matrix, 9, 0), np.delete(scans.frames, 9, 1))[0]
    for option in ("--mask mask.npy", "--mask-nan"):
        cli.ok(f"solve holes.npy --matrix matrix.npy {FIXED} {option} -o out.npy")
        np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-6)


def test_a_polynomial_baseline_is_free(cli, scans):
    np.save("tilted.npy", scans.frames + 5 - 0.3 * np.arange(40))
    np.save("columns.npy", np.vander(np.arange(40), 2))
    cli.ok(f"solve scans.npy --matrix matrix.npy {FIXED} --baseline columns.npy -o flat.npy")
    cli.ok(f"solve tilted.npy --matrix matrix.npy {FIXED} --baseline 1 -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), np.load("flat.npy"), atol=1e-7)


def test_a_folder_of_tables_keeps_its_axis_and_ignores_its_own_psf_and_results(cli, scans):
    os.mkdir("läufe")
    np.savetxt("läufe/psf.txt", scans.psf)
    for number, frame in enumerate(scans.frames):
        np.savetxt(f"läufe/{number}.CSV", np.column_stack([400 + 2 * np.arange(40), frame]), delimiter=";")
    for name in ("first", "second", "second"):
        line = f"solve läufe --psf läufe/psf.txt --boundary periodic {FIXED} -o läufe/{name}.csv --plot läufe/a.png"
        assert cli.ok(line)["count"] == 12
    expected = [400 + 2 * np.arange(40), *tikhonov(scans.matrix, scans.frames)]
    np.testing.assert_allclose(np.loadtxt("läufe/second.csv", delimiter=",", skiprows=1).T, expected, atol=1e-9)
    np.savetxt("läufe/12.csv", np.column_stack([500 + 2 * np.arange(40), frame]))
    assert "12.csv: its axis differs" in cli.fails("solve läufe --psf läufe/psf.txt -o out.npz")


def test_a_matrix_maps_between_grids(cli, scans):
    tifffile.imwrite("images.tif", scans.frames.reshape(12, 5, 8))
    cli.ok(f"solve images.tif --matrix matrix.npy --dims 4 10 {FIXED} --no-std -o out.tif --plot out.pdf")
    np.testing.assert_allclose(tifffile.imread("out.tif"), tikhonov(scans.matrix, scans.frames)[0].reshape(4, 10), 1e-5)
    assert Path("out.pdf").read_bytes().startswith(b"%PDF")


def test_a_cut_out_keeps_its_place_on_the_sky(cli, scans):
    sky = WCS(naxis=2)
    sky.wcs.ctype, sky.wcs.crval, sky.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [150, 2], [-0.01, 0.02]
    fits.writeto("sky.fits", scans.frames.reshape(6, 8, 10), sky.to_header())
    np.save("flat.npy", np.ones((3, 3)) / 9)
    cli.ok(f"solve sky.fits[:,2:,3:] --psf flat.npy {FIXED} -o out.fits")
    for name in ("mean", "std"):
        found = WCS(fits.getheader("out.fits", name)).pixel_to_world_values(0, 0)
        np.testing.assert_allclose(found, sky.pixel_to_world_values(3, 2), atol=1e-9)


def test_the_summary_forecasts_and_points_out_blank_frames(cli, scans):
    np.save("padded.npy", np.vstack([scans.frames, np.zeros((2, 40))]))
    status, out, _ = cli.run("solve padded.npy --psf psf.npy --until-std 0.01 -o out.npz")
    assert status == 0
    assert "14 frames of 40" in out
    assert "Some frames are all zeros" in out
    assert "target" in out


def test_corrections_are_made_shown_and_can_be_turned_off(cli, scans):
    gains = np.linspace(0.5, 1.5, 12)
    np.save(
        "fading.npy",
        frames := 10 * scans.frames.mean(axis=0) * gains[:, None] + scans.frames - scans.frames.mean(axis=0),
    )
    done = cli.ok("solve fading.npy --psf psf.npy -o out.npz")["corrections"]
    assert "gain" in done["applied"]
    np.testing.assert_allclose(done["gains"], gains, atol=0.02)
    assert re.search(r"corrections +gain", cli.run("solve fading.npy --psf psf.npy --corrections gain -o out.npz")[1])
    assert re.search(r"corrections +off", cli.run("solve fading.npy --psf psf.npy --corrections none -o out.npz")[1])
    out = np.load("out.npz")
    np.testing.assert_allclose(out["predicted"] + out["residual"], frames.mean(axis=0))


def test_the_forecast_says_how_long_to_allow(cli, scans):
    std = specarm.solve(specarm.Convolution(np.load("psf.npy"), 40), scans.frames).forecast(24)
    out = cli.run(f"solve scans.npy --psf psf.npy --until-std {std} -o out.npz")[1]
    expected, safe = re.search(r"expected at time (\S+), .* 90% sure by time (\S+)", out).groups()
    assert float(expected) == pytest.approx(24, rel=0.05)
    assert float(safe) > 24


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gone.npy --psf psf.npy", "gone.npy: no such file"),
        ("scans.npy --psf gone.fits", "gone.fits: no such file"),
        ("scans.npy cut.npy --psf psf.npy", "cut.npy: is cut short"),
        ("scans.npy short.npy --psf psf.npy", "short.npy: has frames of 39, and earlier ones are 40"),
        ("short.npy --matrix matrix.npy", "short.npy: 12 x 39 values, but the matrix needs frames of 40"),
        ("scans.npy[:4] nan.npy --psf psf.npy", "nan.npy: frame 5 has an empty, NaN or infinite value; --mask-nan"),
        ("scans.npy --psf nan.npy", "nan.npy: has an empty, NaN"),
        ("psf.npy --psf matrix.npy", "psf.npy: 5 values are neither one 2-D frame nor a stack"),
        ("ones.npy --psf psf.npy", "--noise-std"),
        ("junk.tif --psf psf.npy", "junk.tif: cut, damaged"),
        ("junk.xlsx --psf psf.npy", "junk.xlsx: unknown extension"),
        ("empty --psf psf.npy", "empty: has no data files"),
        (". --psf psf.npy -o new.npz", "several formats"),
        ("scans.npy --psf psf.npy --mask short.npy[0]", "short.npy[0]: has 39 values, and a frame has 40"),
        ("scans.npy --psf psf.npy --dark short.npy", "short.npy: has frames of 39"),
        ("scans.npy --psf psf.npy --center 5", "psf.npy: --center"),
        ("scans.npy --psf psf.npy --alpha 1", "--power 0"),
        ("scans.npy --psf psf.npy --alpha best", "'best' is neither a number nor one of auto"),
        ("scans.npy --psf psf.npy --corrections none gain", "--corrections takes auto, none, or a list"),
        ("scans.npy --matrix matrix.npy --corrections shift", "shift"),
        ("scans.npy --psf psf.npy --dt 0", "--dt: 0 is not above zero"),
        ("scans.npy --psf psf.npy --dims 40", "--dims only applies with --matrix"),
        ("scans.npy --psf psf.npy --state junk.tif", "junk.tif: not a specarm checkpoint"),
        ("scans.npy --psf psf.npy --state out.npz", "out.npz: is both"),
        ("scans.npy --psf psf.npy --plot out.bmp", "out.bmp: cannot write"),
        ("scans.npy --psf psf.npy --plot gone/out.png", "gone/out.png: cannot be written"),
        ("scans.npy --psf psf.npy -o ./scans.npy", "scans.npy: is an input"),
        ("scans.npy --psf psf.npy -o link.npy", "link.npy: is an input"),
        ("sc*.npy --psf psf.npy -o scans.npy", "scans.npy: is an input"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(cli, scans, line, cause):
    Path("cut.npy").write_bytes(Path("scans.npy").read_bytes()[:-9])
    for name in ("junk.tif", "junk.xlsx", "out.npz"):
        Path(name).write_bytes(b"something else")
    np.save("short.npy", scans.frames[:, 1:])
    np.save("nan.npy", np.where(np.arange(12)[:, None] == 5, np.nan, scans.frames))
    np.save("ones.npy", np.ones((3, 40)))
    os.mkdir("empty")
    os.symlink("psf.npy", "link.npy")
    assert cause in cli.fails(f"solve -o out.npz {line}")


def test_a_missing_library_names_its_extra_before_any_work(cli, scans, monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "specarm[files]" in cli.fails("solve scans.npy --psf psf.npy -o out.tif --state run.state")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "specarm", "solve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--until-std" in done.stdout
    assert "specarm._cli" in imported
    assert not imported & {"numba", "pylops", "matplotlib", "astropy", "h5py", "tifffile"}


@pytest.mark.parametrize(
    ("word", "prior"), [("smooth", specarm.priors.Smoothness), ("adaptive", specarm.priors.Adaptive)]
)
def test_the_prior_can_be_named(cli, scans, word, prior):
    summary = cli.ok(f"solve scans.npy --psf psf.npy --prior {word} -o out.npz")
    est = specarm.solve(specarm.Convolution(scans.psf, (40,)), scans.frames, prior=prior())
    np.testing.assert_allclose(np.load("out.npz")["mean"], est.mean, rtol=1e-6, atol=1e-9)
    assert summary["diagnostics"]["prior"].startswith(prior.__name__)
    assert cli.run(f"solve scans.npy --psf psf.npy --prior {word} --power 0 -o other.npz")[0] != 0
