"""The options of each subcommand."""

import argparse
import math
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import specarm
from specarm._corrections.instrument import KINDS
from specarm._files.source import Source

_SOURCES = """\
Each input is PATH[:NAME][[INDEX]]: a .npy, .npz, TIFF, FITS, HDF5, PNG or text file, then the name of an
array, extension or column in it, then a NumPy index. The data may also be folders or quoted patterns.
"""
_CORRECTIONS = f"what may be corrected where the frames need it: auto (default), none, or some of {', '.join(KINDS)}"
_DECLARATIONS = ("exposure", "position", "sampling", "noise", "quality", "setup")
_IGNORE = f"declarations of the files to leave aside: {', '.join(_DECLARATIONS)}"
_LAYOUT = (
    "a letter for each axis (T repeats, C channels, ZYX space), or rows or columns if the first or last has the repeats"
)
_SOLVE_EXAMPLES = """
examples:
  specarm solve stack.tif --psf psf.tif --normalize-psf -o sharp.tif --plot sharp.png
  specarm solve 'sub*.fits' --psf 'psf*.fits' -o sharp.fits
  specarm solve spectrum.csv --psf-sigma 2.5 -o sharp.csv
  specarm solve 'run.h5:scans[:111]' --matrix kernel.csv --baseline 1 -o result.csv
  specarm solve incoming/ --psf psf.npy -o live.npz --watch --state run.state --until-std 0.01
"""
_DRIFT_EXAMPLES = """
examples:
  specarm drift dihedrals.npz:psi --dt 1 --period 2pi -o drift.csv --plot drift.png
  specarm drift 'run*.xvg' --period 360 -o drift.npz
"""
_BENCH_EXAMPLES = """\
examples:
  specarm bench --psf psf.tif --dims 512 512 --boundary periodic --plot engines.png
  specarm bench --matrix kernel.csv --order 2 --length 50 --json
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"specarm: error: {message} (see '{self.prog} --help')\n")


def number(text: str) -> float:
    """Read a finite number."""
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError(f"{text} is not finite")
    return value


def positive(text: str) -> float:
    """Read a finite number above zero."""
    if (value := number(text)) <= 0:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return value


def count(text: str) -> int:
    """Read a whole number above zero."""
    positive(text)
    return int(text)


def period(text: str) -> float:
    """Read a number above zero, or a multiple of pi."""
    return positive(text.removesuffix("pi") or "1") * math.pi if text.endswith("pi") else positive(text)


def _number_or_source(text: str) -> float | Source:
    try:
        return number(text)
    except ValueError:
        return Source.parse(text)


def _alpha(*rules: str) -> Any:
    def alpha(text: str) -> float | str:
        try:
            return text if text in rules else positive(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor one of {', '.join(rules)}") from None

    return alpha


def sigma(text: str) -> float:
    """Read a finite number that is not negative."""
    return 0.0 if number(text) == 0 else positive(text)


def layout(text: str) -> str:
    """Read "rows", "columns", or a letter for each axis."""
    if text.lower() in ("rows", "columns"):
        return text.lower()
    if not re.fullmatch("[CZYX]*T?[CZYX]*", text.upper()):
        raise argparse.ArgumentTypeError(f"{text!r} is not rows, columns, or C, Z, Y, X and one T for the axes")
    return text.upper()


def center(text: str) -> int | str:
    """Read one index of the PSF's centre, or "peak"."""
    return text if text == "peak" else int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the options. Frames may follow the file of --psf."""
    options = (parser := build_parser()).parse_args(argv)
    if options.command == "solve" and not options.inputs:
        if len(options.psf or ()) < 2:
            parser.error("the following arguments are required: FRAMES")
        options.psf, options.inputs = options.psf[:1], options.psf[1:]
    return options


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `specarm` command."""
    parser = _Parser(prog="specarm", description="Reconstructions with error bars from repeated measurements.")
    parser.add_argument("--version", action="version", version=f"specarm {version('specarm')}")
    parser.set_defaults(threads=None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        form = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(name, help=purpose, description=description, epilog=epilog, formatter_class=form)

    _add_solve(command("solve", "reconstruct from frames and a PSF or a matrix", _SOURCES + _SOLVE_EXAMPLES))
    _add_drift(command("drift", "estimate the drift of an angle from its time series", _SOURCES + _DRIFT_EXAMPLES))
    _add_bench(command("bench", "time the three engines on a PSF or a matrix", _BENCH_EXAMPLES))

    add = command("demo", "deblur a simulated stream of frames and save a picture").add_argument
    add("-o", "--output", type=Path, default=Path("specarm-demo.png"), metavar="FILE", help="default: %(default)s")

    add = command("reproduce", "recompute the figures and tables of the theory").add_argument
    add("-o", "--output", type=Path, default=Path("reproduction"), metavar="FOLDER", help="default: %(default)s")
    add("--quick", action="store_true", help="use smaller problems and fewer runs")
    return parser


def _add_solve(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FRAMES... (--psf FILE... | --psf-sigma S... | --matrix FILE) --output FILE [options]"
    parser.add_argument("inputs", nargs="*", type=Source.parse, metavar="FRAMES", help="frames, or stacks of them")
    file: dict[str, Any] = {"type": Source.parse, "metavar": "FILE"}
    either: dict[str, Any] = {"type": _number_or_source, "metavar": "X|FILE"}

    group = parser.add_argument_group("instrument")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add(
        "--psf", **file, nargs="+", action="extend", help="point spread function: one, or one for each channel or frame"
    )
    add(
        "--psf-sigma",
        nargs="+",
        type=sigma,
        metavar="S",
        help="Gaussian PSF: its width in entries, for all axes or each",
    )
    add("--matrix", **file, help="matrix with a row for each entry of a frame; dense, or a SciPy sparse .npz")
    add = group.add_argument
    add("--boundary", choices=["unknown", "periodic", "reflect", "zero"], help="past the edges (default: unknown)")
    add("--center", nargs="+", type=center, metavar="I", help="index of the PSF's centre, or 'peak' (default: middle)")
    add("--psf-dark", **either, help="level or image to subtract from the PSF")
    add("--psf-layout", type=layout, metavar="AXES", help="the axes of the PSF's file, as for --layout")
    add("--normalize-psf", action="store_true", help="scale the PSF to sum 1")
    add("--dims", nargs="+", type=count, metavar="N", help="grid of the unknown, for a matrix (default: 1-D)")

    add = parser.add_argument_group("frames").add_argument
    add("--dt", type=positive, default=1.0, help="duration of a frame (default: 1)")
    add("--dark", **either, help="level or frame to subtract from each frame; a stack is averaged")
    add("--mask", **file, help="non-zero where an entry is to be ignored")
    add("--mask-nan", action="store_true", help="take NaN and empty cells as not observed")
    add("--noise-std", **either, help="noise of an entry at dt = 1 (default: estimated)")
    add("--noise-cov", **file, help="covariance matrix of a frame at dt = 1")
    add("--baseline", type=_number_or_source, metavar="N|FILE", help="free polynomial of degree N, or columns, to fit")
    add(
        "--corrections",
        nargs="+",
        choices=("auto", "none", *KINDS),
        default=["auto"],
        metavar="KIND",
        help=_CORRECTIONS,
    )
    add("--ignore", nargs="+", choices=_DECLARATIONS, default=(), metavar="WHAT", help=_IGNORE)
    add("--layout", type=layout, metavar="AXES", help=_LAYOUT)
    _add_decimal(add)

    add = parser.add_argument_group("estimate").add_argument
    rules = ("auto", *specarm.RULES)
    add("--alpha", type=_alpha(*rules), default="auto", help=f"a number, or one of {', '.join(rules)} (default: auto)")
    add(
        "--prior",
        choices=["auto", "adaptive", "smooth"],
        default="auto",
        help="a prior that follows the scene, or one smoothness for all of it (default: adaptive where that pays)",
    )
    add("--order", type=number, help="order of the smoothness prior (default: learned)")
    add("--length", type=positive, help="its length in entries (default: learned)")
    add("--power", type=number, metavar="P", help="use the prior (K*K)^P instead; 0 is plain Tikhonov")
    add(
        "--method",
        choices=["tikhonov", "showalter", "truncated_svd", "landweber"],
        default="tikhonov",
        help="default: tikhonov",
    )
    add("--engine", choices=["auto", "spectral", "matrix-free", "direct"], default="auto", help="default: auto")
    add("--device", choices=["cpu", "gpu"], default="cpu", help="where to compute; gpu needs CuPy (default: cpu)")
    add("--rtol", type=positive, default=1e-6, help="tolerance of iterative solves (default: 1e-6)")
    add("--maxiter", type=count, metavar="N", help="most steps of an iterative solve")
    add("--real", action="store_true", help="the unknown is real, though the frames are complex")
    add("--nonnegative", action="store_true", help="also write the non-negative minimiser")
    add("--no-std", action="store_true", help="compute no error bars, which is faster")
    _add_run_options(parser)


def _add_drift(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PATHS... [--dt DT] [--period PERIOD] --output FILE [options]"
    parser.add_argument("inputs", nargs="+", type=Source.parse, metavar="PATHS", help="time series; none are joined")
    add = parser.add_argument_group("paths").add_argument
    add("--dt", type=positive, help="time between samples (default: from the first column of a table)")
    add("--period", type=period, default=1.0, help="length of the circle, such as 360 or 2pi (default: 1)")
    add("--layout", choices=["rows", "columns"], help="whether the first or the last axis counts the paths")
    _add_decimal(add)
    add = parser.add_argument_group("estimate").add_argument
    add("--sigma", type=positive, help="noise amplitude (default: estimated)")
    add("--order", type=positive, default=2, help="order of the smoothness prior (default: 2)")
    add("--alpha", type=_alpha("auto"), default="auto", help="weight of the prior (default: auto)")
    add("--points", type=count, default=360, metavar="N", help="points of the output's grid (default: 360)")
    _add_run_options(parser)


def _add_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--psf", type=Source.parse, metavar="FILE", help="point spread function")
    add("--matrix", type=Source.parse, metavar="FILE", help="matrix; dense, or a SciPy sparse .npz")
    add = parser.add_argument
    add("--dims", nargs="+", type=count, metavar="N", help="shape of a frame for a PSF, or of a matrix's unknown")
    add("--boundary", choices=["unknown", "periodic", "reflect", "zero"], help="past a PSF's edges (default: unknown)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="decimal mark of a text table, where it is ambiguous")
    add("--order", type=number, help="order of a smoothness prior (default: the prior is plain Tikhonov's)")
    add("--length", type=positive, help="its length in entries")
    add("--alpha", type=positive, help="weight of the prior (default: 1, or the evidence's under a smoothness prior)")
    add("--noise-std", type=positive, metavar="X", help="noise of an entry (default: 1%% of the operator's rms gain)")
    add("--rtol", type=positive, default=1e-6, help="tolerance of iterative solves (default: 1e-6)")
    add("--max-seconds", type=positive, default=10.0, metavar="S", help="for one run of an engine (default: 10)")
    add("--threads", type=count, metavar="N", help="threads for kernels and transforms (default: all CPUs)")
    add("--plot", type=Path, metavar="FILE", help="also write a picture: .png, .pdf or .svg")
    add("--json", action="store_true", help="print the result as JSON")


def _add_decimal(add: Any) -> None:
    add("--decimal", choices=[".", ","], metavar="MARK", help="decimal mark of text tables, where it is ambiguous")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=".npz, .npy, .tif, .fits, .h5 or .csv")
    add("--plot", type=Path, metavar="FILE", help="also write a picture: .png, .pdf or .svg")
    add("--json", action="store_true", help="print the summary as JSON")
    add("-q", "--quiet", action="store_true", help="show no progress")

    add = parser.add_argument_group("long runs").add_argument
    add("--state", type=Path, metavar="FILE", help="checkpoint to keep, and to resume from if it exists")
    add("--watch", action="store_true", help="keep taking new files and refresh the output, until Ctrl-C")
    add("--until-std", type=positive, metavar="STD", help="stop watching at this rms error bar; else, forecast it")
    add("--until-idle", type=positive, metavar="SECONDS", help="stop watching after this long without new data")
    add("--settle", type=positive, metavar="SECONDS", help="a file unchanged for this long is finished (default: 2)")
    add("--threads", type=count, metavar="N", help="threads for kernels and transforms (default: all CPUs)")
