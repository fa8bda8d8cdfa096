"""`python -m specarm` is the `specarm` command."""

import sys

from specarm._cli import main

if __name__ == "__main__":
    sys.exit(main())
