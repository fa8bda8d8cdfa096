"""A severely ill-posed problem with a logarithmic source, which Lu, Niu and Werner (2020) do not simulate."""

from pathlib import Path
from typing import Any

import numpy as np

from specarm import problems, theory
from specarm._reproduce.monte_carlo import simulate
from specarm._reproduce.report import Row, new_figure, slope

_TITLE = "Logarithmic source: exponent of 1/ln T in the MSE"
_Q, _P, _STEPS = 1.0, 0.5, 50
_TIMES = 10 ** np.geomspace(4, 64, 9)
_FITTED = slice(4, None)  # from T = 1e16


def figure(output: Path, quick: bool) -> list[Row]:
    """Write the error of both filters against ln T, with alpha chosen a priori, and return the exponents."""
    problem = problems.diagonal(800, decay=0.4, smoothness=_Q, kind="exponential")
    assert problem.operator.svd
    s, truth = problem.operator.svd.values, problem.truth
    source = theory.Logarithmic(_Q, theory.smallest_radius(s, truth, theory.Logarithmic(_Q)))
    generator, log_t, rows = np.random.default_rng(0), np.log(_TIMES), []
    picture, axes = new_figure(1, 2)
    picture.suptitle(r"Singular values $e^{-0.4 j}$, logarithmic source with q = 1, p = 1/2, a priori $\alpha$")
    for ax, method in zip(axes, ("nonstationary", "stationary"), strict=True):
        case: dict[str, Any] = {"p": _P, "method": method}
        alphas = theory.a_priori_alpha(s, source, t=_TIMES, **case)
        exact, mse, stderr = np.empty((3, len(_TIMES)))
        for i, (alpha, t) in enumerate(zip(alphas, _TIMES, strict=True)):
            draws = generator.standard_normal((_STEPS, s.size, 10 if quick else 100))
            runs = simulate(s, truth[None], draws, alphas=alphas[i : i + 1], t=t, scheme="exact", **case)
            mse[i], stderr[i] = np.ravel(runs.mse())
            exact[i] = theory.risk(s, truth, alpha=alpha, t=t, dt=t / _STEPS, **case).mse
        ax.loglog(log_t, theory.mse_bound(s, source, alpha=alphas, t=_TIMES, **case), "C1", label="bound")
        worst = theory.worst_case_risk(s, source, alpha=alphas, t=_TIMES, **case)
        ax.loglog(log_t, worst.mse, "C2", label="worst case")
        ax.loglog(log_t, exact, "C0", label=f"risk, {_STEPS} steps")
        ax.errorbar(log_t, mse, 2 * stderr, fmt="C0o", fillstyle="none", label="Monte Carlo")
        ax.loglog(log_t, exact[-1] / 2 * (log_t / log_t[-1]) ** (-2 * _Q), "k--", linewidth=1, label=r"$(\ln T)^{-2q}$")
        ax.set(xlabel="ln T", ylabel="MSE", title=method)
        ax.legend(fontsize="small")
        measured, error = slope(1 / log_t[_FITTED], mse[_FITTED], stderr[_FITTED])
        row: Row = {"experiment": _TITLE, "case": f"{method}, T from 1e16 to 1e64", "claimed": 2 * _Q}
        row["exact"] = slope(1 / log_t[_FITTED], exact[_FITTED])[0]
        rows.append(row | {"measured": measured, "stderr": error})
    picture.savefig(output / "severe.png")
    return rows
