"""The rate of posterior contraction against the truth's smoothness, for the linear problem of Agapiou (2012).

The prior's precision is minus the second derivative on (0, pi), so C0 has the eigenvalues k^-2 in the sine basis. The
noise covariance is C0^(1/2). So is the forward map in the commuting case; in the other it is followed by a
multiplication with 1 + 2 x / pi.
"""

from pathlib import Path

import numpy as np
import scipy.fft

from specarm import Diagonal, Model, NonStationaryARM, priors, theory
from specarm._reproduce.report import Row, new_figure, slope

_GAMMAS = np.arange(1, 5.1, 0.5)
_CUTOFFS = np.geomspace(4, 32, 4)


def _model(modes: int, commuting: bool) -> Model:
    k = np.arange(1.0, modes + 1)
    if commuting:  # then C0 = (K*K)^2
        return Model(Diagonal(1 / k), noise_std=k**-0.5, prior=priors.Power(2))
    sine = scipy.fft.dst(np.eye(modes), norm="ortho", axis=0)
    multiplication = (sine * (1 + 2 * (k - 0.5) / modes)) @ sine.T
    return Model(multiplication / k, noise_std=k**-0.5, prior=priors.Covariance(k**-2))


def _rate(model: Model, scale: theory.HilbertScale, gamma: float, runs: int, seed: int) -> Row:
    """Return the rate of the running filter while its cut-off frequency, ``lambda^(-1/3)``, goes from 4 to 32."""
    k = np.arange(1.0, model.operator.shape[1] + 1)
    truth, generator = k ** (-gamma - 0.5), np.random.default_rng(seed)
    sizes = _CUTOFFS ** (min(gamma, scale.saturation) / scale.rate(gamma))
    alphas = scale.tau(gamma, sizes) ** -2
    data, spc = model.operator.matvec(truth), np.empty((len(sizes), runs))
    for i, (n, alpha) in enumerate(zip(sizes, alphas, strict=True)):
        for run in range(runs):
            kalman = NonStationaryARM(model)
            kalman.update(data + generator.standard_normal(k.size) / np.sqrt(n * k), dt=n)
            estimate = kalman.estimate(alpha)
            spc[i, run] = np.sum((estimate.mean - truth) ** 2)
        spc[i] += np.sum(estimate.std() ** 2)
    measured, stderr = slope(sizes**-2.0, spc.mean(axis=1), spc.std(axis=1, ddof=1) / np.sqrt(runs))
    exact = slope(sizes**-2.0, theory.risk(model, truth, alpha=alphas, t=sizes).spc)[0]
    return {"claimed": scale.rate(gamma), "exact": exact, "measured": measured, "stderr": stderr}


def figure(output: Path, quick: bool) -> list[Row]:
    """Write the measured rates beside the two theorems, and return them."""
    picture, ax = new_figure(1, 1)
    diagonal, general = (theory.HilbertScale(ell=0.5, beta=0.5, s0=0.5, commuting=flag) for flag in (True, False))
    gammas, fine = _GAMMAS[::2] if quick else _GAMMAS, np.linspace(1, 5, 161)
    rows: list[Row] = []
    ax.plot(fine, [diagonal.rate(gamma) for gamma in fine], "C0", label="commuting theorem")
    ax.plot(fine, [general.rate(gamma) for gamma in fine], "C2", label="general theorem")
    mixing = _model(256 if quick else 1024, commuting=False)
    for name, model, scale, style in (
        ("commuting", _model(8192, commuting=True), diagonal, "C0o"),
        ("not commuting, tau of the general theorem", mixing, general, "C2x"),
        ("not commuting, tau of the commuting theorem", mixing, diagonal, "C1+"),  # is the general cap real here?
    ):
        found = [_rate(model, scale, gamma, 5 if quick else 20, len(rows) + i) for i, gamma in enumerate(gammas)]
        ax.plot(gammas, [row["measured"] for row in found], style, fillstyle="none", label=name)
        rows += [
            {"experiment": "Linear problem: exponent of 1/n in the radius", "case": f"{name}, gamma={gamma:g}"} | row
            for gamma, row in zip(gammas, found, strict=True)
        ]
    ax.set(xlabel=r"smoothness $\gamma$ of the truth", ylabel="rate of the posterior's radius")
    ax.set_title(r"Contraction for $\ell = \beta = s_0 = 1/2$")
    ax.legend(fontsize="small")
    picture.savefig(output / "contraction.png")
    return rows
