"""The generated parts of docs/performance.md."""

import datetime
import importlib
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import specarm
from benchmarks.harness import markdown, once, show

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"


def machine():
    """Describe the processor, the threads and the versions that the figures depend on."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    limits = [
        f"{name}={os.environ[name]}" for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS") if name in os.environ
    ]
    processor = [named[1] if named else platform.machine(), f"{specarm.get_threads()} threads", *limits]
    libraries = [f"{name} {version(name)}" for name in ("NumPy", "SciPy", "numba", "PyLops")]
    return f"{', '.join(processor)}; Python {platform.python_version()}, {', '.join(libraries)}"


def measure(section, folder):
    """Run a section, save its plot under `folder`, and return its text for the page. Every table is printed."""
    module = importlib.import_module(f"benchmarks.{section}")
    seconds, rows = once(module.run)
    kept = getattr(module, "ON_PAGE", None)
    parts = [markdown([row for row in rows if kept is None or row["table"] in kept])]
    show(rows)  # before a plot can fail
    if callable(getattr(module, "plot", None)):
        image = f"images/performance-{section.replace('_', '-')}.png"
        (folder / "images").mkdir(exist_ok=True)
        module.plot(rows).savefig(folder / image, dpi=90)
        parts.append(f"![{module.__doc__.splitlines()[0]}]({image})")
    origin = f"`python -m benchmarks {section}` took {seconds:.0f} s on {datetime.date.today()}: {machine()}."
    return "\n\n".join([*parts, origin])


def split(page, section):
    """Return the page up to the section's figures, and from their end."""
    before, begin, rest = page.read_text(encoding="utf-8").partition(f"<!-- begin {section} -->")
    _, end, after = rest.partition(f"<!-- end {section} -->")
    if not end:
        raise ValueError(f"{page} needs the lines <!-- begin {section} --> and <!-- end {section} -->")
    return before + begin, end + after
