"""Fit, check the model, and choose the form that the checks allow."""

from specarm._checks import one_of, positive, whole
from specarm.drift import _checks
from specarm.drift._estimate import Diagnostics, Estimate
from specarm.drift._fit import MAX_HARMONICS, Fit, Form, Prior, fit, instantaneous_variance
from specarm.drift._tally import Tally

MIN_STEPS = 3
"""Fewest steps from which sigma is estimated."""


def infer(
    tally: Tally,
    period: float,
    origin: float,
    sigma: float | None,
    order: float,
    alpha: float | str,
    form: str,
    harmonics: int | None,
) -> Estimate:
    """Return the estimate for the options of `specarm.drift.estimate`; warnings are left in its diagnostics."""
    prior = _prior(order, alpha, harmonics, period)
    given = None if sigma is None else (positive(sigma, "sigma") / period) ** 2
    one_of(form, ("auto", "ito", "local-time"), "form")
    if tally.steps == 0:
        raise ValueError("there is no step yet: a path needs two successive finite samples; in 2-D, rows are paths")
    can_judge = tally.steps >= MIN_STEPS and _checks.is_noisy(tally)
    if given is None and not can_judge:
        raise ValueError(f"sigma cannot be estimated without noise or from fewer than {MIN_STEPS} steps; pass sigma=")
    notes = _checks.unwrapping(tally, period) + _checks.coverage(tally, period)

    # The Ito fit is a regression of each step on its starting point, whatever made the paths, so it judges the model.
    # It does so with its own prior: what a user's prior leaves unexplained is no fault of the model.
    pilot, settled = fit(tally, "ito", Prior(prior.order, None, None), None if can_judge else given)
    scores = _checks.lag_scores(tally, pilot) if can_judge else {}
    variation = _checks.noise_variation(tally, pilot) if can_judge else 0.0
    misfit = _checks.memory(scores, tally.steps) or _checks.uneven_noise(variation)
    resolved = _checks.resolves_motion(tally, pilot)

    # Only a diffusion can be extrapolated to short steps.
    measured = instantaneous_variance(tally, pilot) if resolved and not misfit else pilot.variance
    if given is not None and can_judge and not misfit:
        misfit = _checks.wrong_sigma(given, measured, pilot.variance, tally.steps, period)
    chosen: Form = "local-time" if form == "local-time" else "ito"
    if form == "auto" and can_judge and resolved and not misfit:
        chosen = "local-time"
    result, settled = _final_fit(tally, chosen, prior, given or measured, pilot, settled)

    notes += misfit
    if not resolved or (chosen == "ito" and not misfit):
        notes += _checks.step_bias(tally, pilot)
    if not settled:
        notes.append(
            f"the drift was still changing at {MAX_HARMONICS} harmonics, the largest basis; if the paths keep to a "
            "small arc or the drift repeats within a turn, pass a shorter period"
        )
    diagnostics = Diagnostics(tally.steps, tally.duration, scores, variation, tuple(notes))
    return Estimate(result, tally, period, origin, prior.order, chosen, diagnostics)


def _prior(order: float, alpha: float | str, harmonics: int | None, period: float) -> Prior:
    if not 1 <= positive(order, "order") <= 4:
        raise ValueError(f"order must lie between 1 and 4; got {order!r}")
    if isinstance(alpha, str):
        one_of(alpha, ("auto",), "alpha, unless it is a number,")
    weight = None if isinstance(alpha, str) else positive(alpha, "alpha") * period**2
    return Prior(float(order), weight, None if harmonics is None else whole(harmonics, "harmonics", 1, MAX_HARMONICS))


def _final_fit(tally: Tally, form: Form, prior: Prior, variance: float, pilot: Fit, settled: bool) -> tuple[Fit, bool]:
    if form == "ito" and variance == pilot.variance and prior.alpha is None and prior.harmonics is None:
        return pilot, settled
    return fit(tally, form, prior, variance, least=pilot.harmonics // 2)
