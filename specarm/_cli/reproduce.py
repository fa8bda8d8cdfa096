"""`specarm reproduce`: the figures and tables of the theory."""

from argparse import Namespace

from specarm._cli.console import printable
from specarm._reproduce import reproduce


def run(options: Namespace) -> None:
    """Run the subcommand."""
    reproduce(options.output, options.quick)
    print(f"The figures and tables are in {printable(options.output)}; rates.csv sums them up.")
