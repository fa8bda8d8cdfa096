"""How far iterations go, and how they report."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from specarm._errors import ConvergenceError

MAXITER = 20_000
BASIS_BYTES = 2 << 30
"""The most memory that the stored basis of one Krylov process may take."""


@dataclass(frozen=True)
class Settings:
    """The relative error wanted, the most steps of one solve, and where progress goes."""

    rtol: float = 1e-6
    maxiter: int = MAXITER
    progress: Callable[[str], object] | bool | None = None
    _last: list[float] = field(default_factory=lambda: [0.0], repr=False, compare=False)

    def report(self, text: str) -> None:
        """Pass one line of progress on, at most once a second."""
        if self.progress and time.monotonic() - self._last[0] > 1:
            self._last[0] = time.monotonic()
            if callable(self.progress):
                self.progress(text)
            else:
                print(text, file=sys.stderr)

    def check(self, method: str, steps: int, error: float) -> None:
        """Report a step that has not converged, and raise if it was the last one allowed."""
        if steps >= self.maxiter:
            raise ConvergenceError(
                f"{method} did not converge in {steps} steps (relative error about {error:.1g}). Try a larger maxiter, "
                "a looser rtol, a larger alpha or noise_std, or engine='spectral' if the problem is small."
            )
        if self.progress:
            self.report(f"{method}: step {steps}, relative error about {error:.1g}")
