"""What a read-out says about itself."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Diagnostics:
    """How an estimate was reached and how well its model fits. Printing it gives a few plain sentences.

    Attributes
    ----------
    engine, reason : str
        "spectral", "matrix-free" or "direct", and why.
    rule : str
        What chose alpha; "given" if the user did.
    prior, noise : str
        The prior's shape, and where the model of the noise comes from.
    reduced_chi2 : float
        The whitened residual's square over its degrees of freedom; near 1 if the model fits to the noise.
    residual_correlation : float
        The correlation of neighbours in the whitened residual; near or below 0 if the model fits.
    rule_disagreement : float or None
        The ratio of the numbers of modes that the chosen alpha and a second rule resolve; 1 if they agree.
    frame_correlation, drift : float or None
        The correlation of the noise from frame to frame, and the variance of a linear trend over the frames in units
        of that which noise would give. None before the third frame.
    outliers : tuple of int
        Frames, counted from 0, that are far noisier than the others or were left out.
    corrections : str
        What was done to the frames; empty if nothing was.
    model_error : float
        The rms misfit that was treated as noise, over the mean frame's own noise; 0 if the model fits.
    warnings : tuple of str
        One for each assumption that the data contradict.
    """

    engine: str
    reason: str
    rule: str
    prior: str
    noise: str
    reduced_chi2: float
    residual_correlation: float
    rule_disagreement: float | None
    frame_correlation: float | None
    drift: float | None
    outliers: tuple[int, ...]
    corrections: str
    model_error: float
    warnings: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values that `json` can write."""
        return asdict(self) | {"outliers": list(self.outliers), "warnings": list(self.warnings)}

    def __str__(self) -> str:
        chosen = "Alpha was given" if self.rule == "given" else f"Alpha was chosen by the rule {self.rule!r}"
        return (
            f"The {self.engine} engine was used: {self.reason}.\n{chosen}, with the prior {self.prior}.\n"
            f"The noise was {self.noise}.\nThe reduced chi-square is {self.reduced_chi2:.3g}, and neighbours in the "
            f"residual have correlation {self.residual_correlation:.2f}."
        ) + "".join(f"\n{warning}" for warning in (self.corrections, *self.warnings) if warning)
