"""Ask whether a one-dimensional diffusion with constant noise, sampled finely enough, describes the paths."""

import numpy as np

from specarm._backend import Array
from specarm.drift import _basis, _tally
from specarm.drift._fit import Fit, residual_squares, step_shrinkage
from specarm.drift._tally import COUNT, LAGS, MOVE, NODES, SQUARE, TIME, Tally

SIGNIFICANT = 5.0
"""Standard errors that a departure must reach. It must also be large enough to matter, or long records always fail."""


def unwrapping(tally: Tally, period: float) -> list[str]:
    """Raise if the direction of the steps cannot be told, and return a note if that holds for a few of them."""
    wraps, squares = tally.totals[_tally.WRAPS], tally.totals[_tally.WRAP_SQUARE]
    others = (tally.grid[:, SQUARE].sum() - squares) / max(tally.steps - wraps, 1)
    share = tally.totals[_tally.DOUBTFUL] / tally.steps
    doubt = (
        f"{share:.1%} of the steps cover more than {_tally.DOUBTFUL_STEP:.0%} of the period {period:g}, so their "
        "direction is in doubt. Check period=, sample more often, or pass wrapped=False if the paths are unwrapped"
    )
    if share > 0.01:
        raise ValueError(f"the steps are too large to unwrap: {doubt}")
    if tally.steps > wraps + 20 and squares > wraps * max(50 * others, 0.1**2 / tally.typical_step):
        raise ValueError(
            f"the paths jump by amounts that period={period:g} does not unwrap: what is left of the jumps far "
            "exceeds a usual step. Pass the period of the data (2 pi for radians, 360 for degrees), and mark outliers "
            "and breaks with NaN"
        )
    return [doubt] if share > 0.001 else []


def coverage(tally: Tally, period: float) -> list[str]:
    """Return notes on data that the tally lost: steps taken for gaps, and detail finer than its grid."""
    notes = []
    dropped = tally.totals[_tally.LONG_STEPS]
    if dropped > 0.1 * (tally.steps + dropped):
        notes.append(f"{dropped:.0f} long steps were left out as gaps and {tally.steps} kept; max_dt= sets the limit")
    if tally.grid[:, TIME].max() > 0.1 * tally.duration and tally.steps > 100:
        notes.append(
            f"the paths spend over a tenth of their time within {period / NODES:.2g} of one point, which is the "
            "resolution of the estimate; check period=, and mark stuck or missing readings with NaN"
        )
    return notes


def lag_scores(tally: Tally, ito: Fit) -> dict[int, float]:
    """Return for each lag the z-score of the move over that many past steps as a predictor of the next step.

    The past move joins the regression as one more column. For a Markov process its coefficient is zero however coarse
    the sampling is, which would not hold for a comparison of drifts fitted at different lags.
    """
    overlap = _basis.project(tally.grid[:, _tally.PAST :], len(ito.mean))
    squares = tally.totals[_tally.PAST_SQUARE :]
    score = tally.totals[_tally.PAST_MOVE : _tally.PAST_SQUARE] - ito.mean @ overlap
    variance = ito.variance * squares - ((ito.factor.T @ overlap) ** 2).sum(axis=0)
    usable = variance > 1e-6 * ito.variance * squares
    return {lag: float(score[k] / np.sqrt(variance[k])) if usable[k] else 0.0 for k, lag in enumerate(LAGS)}


def memory(scores: dict[int, float], steps: int) -> list[str]:
    """Return a note if the past predicts over 3% of the noise in as many steps to come."""
    failed = [lag for lag, z in scores.items() if abs(z) > max(SIGNIFICANT, 0.03 * np.sqrt(steps / lag))]
    if not failed:
        return []
    lag = max(failed, key=lambda lag: abs(scores[lag]))
    return [
        f"a one-dimensional diffusion does not describe these paths: at lag {lag}, past motion predicts the next step "
        f"(z = {scores[lag]:.0f}). Inertia, measurement noise or a hidden variable can do this. The drift then depends "
        "on the lag and its error bars are too narrow; compare with a fit to every few samples"
    ]


def noise_variation(tally: Tally, ito: Fit) -> float:
    """Return the rms relative variation of sigma^2 round the circle, beyond what chance and coarse steps explain."""
    count, squares = tally.grid[:, COUNT], residual_squares(tally, ito.mean)
    if squares.sum() <= 0:
        return 0.0
    groups = int(np.clip(tally.steps // 200, 1, 24))
    group = np.minimum((np.cumsum(count) - count / 2) * groups / tally.steps, groups - 1).astype(int)
    sizes = np.bincount(group, count)

    def relative(sums: Array) -> Array:
        return np.bincount(group, sums)[sizes > 0] / sizes[sizes > 0] / (sums.sum() / tally.steps)

    def spread(values: Array) -> float:
        return float(np.sqrt(np.average(values**2, weights=sizes[sizes > 0])))

    observed, expected = relative(squares), relative(count * step_shrinkage(tally, ito))
    chance = (np.sqrt(groups) + SIGNIFICANT / np.sqrt(2)) * np.sqrt(2 / tally.steps)
    excess = spread(observed - expected)
    return excess if excess > chance + spread(expected - 1) / 2 else 0.0


def uneven_noise(variation: float) -> list[str]:
    """Return a note if sigma^2 varies by over 5%."""
    if variation < 0.05:
        return []
    return [
        f"the noise depends on position: sigma^2 varies by {variation:.0%} round the circle, while the error bars and "
        "the density assume one sigma. A wrong period, outliers or very coarse sampling can also cause this"
    ]


def wrong_sigma(given: float, measured: float, uncorrected: float, steps: int, period: float) -> list[str]:
    """Return a note if the `given` variance is over 10% off the `measured` one, beyond that one's own doubt."""
    doubt = SIGNIFICANT * np.sqrt(2 / steps) + abs(np.log(measured / uncorrected)) / 2
    if abs(np.log(given / measured)) < 0.1 + doubt:
        return []
    return [
        f"sigma={period * np.sqrt(given):.3g} was given, but the steps show {period * np.sqrt(measured):.3g}; check "
        "the units of sigma and dt, or leave sigma out"
    ]


def is_noisy(tally: Tally) -> bool:
    """Whether the steps differ from those at one constant speed by more than round-off."""
    total = tally.grid[:, SQUARE].sum()
    return bool(total - tally.grid[:, MOVE].sum() ** 2 / tally.duration > 1e-10 * total)


def resolves_motion(tally: Tally, ito: Fit) -> bool:
    """Whether the samples are close enough for the local-time form and for the correction of sigma.

    A step must be shorter than the time to relax in a well. Nor may a fast, quiet rotor be seen stroboscopically: noise
    has to blur the pattern of its samples, or that pattern has to be finer than the basis.
    """
    h, time = tally.typical_step, tally.grid[:, TIME]
    u, slope = _basis.on_grid(ito.mean, NODES), _basis.on_grid(_basis.differentiate(ito.mean), NODES)
    relaxation, travel = h * np.sqrt(np.average([slope**2, u**2], axis=1, weights=time))
    return bool(relaxation < 0.65 and (travel**2 < 3 * ito.variance * h or travel * ito.harmonics < 1 / 3))


def step_bias(tally: Tally, ito: Fit) -> list[str]:
    """Return a note if the Ito form's bias ``h (u u' + sigma^2 u''/2) / 2`` exceeds 1.5 bars and 2% of the drift."""
    slope = _basis.differentiate(ito.mean)
    u, du, ddu = (_basis.on_grid(series, NODES) for series in (ito.mean, slope, _basis.differentiate(slope)))
    bias = tally.typical_step / 2 * (u * du + ito.variance / 2 * ddu)
    error, drift, bar = np.sqrt(np.array([bias**2, u**2, ito.pointwise_variance()]) @ tally.grid[:, TIME])
    if error < max(0.02 * drift, 1.5 * bar):
        return []
    remedy = "sample more often, or use form='local-time'" if resolves_motion(tally, ito) else "sample more often"
    return [
        f"the samples are too far apart for this drift: expect a bias of {error / drift:.0%} or more, which is "
        f"{error / bar:.0f} error bars; {remedy}"
    ]
