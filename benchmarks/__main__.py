"""Run benchmarks and write their tables and plots into docs/performance.md.

Only the text between the markers of each section that ran is replaced.
"""

import argparse
import sys
import traceback
from pathlib import Path

from benchmarks.harness import fresh
from benchmarks.page import PAGE, measure, split

SUITE = ("speed", "matrix_free", "error_bars", "engines", "scaling", "accuracy", "scenes", "flaws", "forecasts")
SUITE += ("frames", "wandering", "drift", "monte_carlo", "files", "calls", "mpi")
ON_REQUEST = ("gpu",)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    known = f"{', '.join(SUITE)} (the default is all of these) or {', '.join(ON_REQUEST)}"
    parser.add_argument("sections", nargs="*", metavar="section", help=known)
    parser.add_argument("--page", type=Path, default=PAGE, help="a copy of the page, to write into instead")
    options = parser.parse_args()
    sections, failed = options.sections or SUITE, []
    for section in sections:
        if section not in SUITE + ON_REQUEST:
            parser.error(f"there is no section {section!r}; choose from {known}")
        try:
            split(options.page, section)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    for section in sections:
        print(f"## {section}\n", flush=True)
        try:
            text = fresh(measure, section, options.page.parent)
        except Exception:  # the other sections still run, and this one keeps its figures
            traceback.print_exc()
            failed.append(section)
            continue
        before, after = split(options.page, section)
        options.page.write_text(f"{before}\n{text}\n{after}", encoding="utf-8")
        print(text.splitlines()[-1], end="\n\n", flush=True)
    if failed:
        sys.exit(f"failed, and left as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
