"""Matrix-free solves: automatic alpha against a sweep in PyLops, and a fixed alpha against SciPy's lsqr.

Both sides get the same operator, known only by its products. The sweep calls `regularized_inversion` with a Laplacian
at ten weights, from the operator's norm down to a thousandth of it. Each solve starts from the one before and stops at
lsqr's default tolerance, 1e-6, or in the loose sweep at 1e-4. Its best point is picked with the truth in hand. The
targets are an eighth of the sweep's products and time, an error within 3% of that best, and 80% of the time inside the
operator and the transforms. At a fixed alpha, lsqr gets the steps that leave it just short of specarm's accuracy.
"""

from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pylops
import scipy.fft
import scipy.sparse.linalg
from pylops.optimization.leastsquares import regularized_inversion

import specarm
from benchmarks.harness import distance, fresh, least, once, peak_bytes, race, show, table
from specarm import priors, problems

NOISE, MASKED = 0.01, 0.3
SWEEP_TOLERANCES = 1e-6, 1e-4
"""lsqr's default, and a loose one that still finds the same best error to about 0.3%."""

TRANSFORMS = [inverse + name for inverse in ("", "i") for name in ("fft", "rfft", "fftn", "rfftn", "dctn", "dstn")]
ON_PAGE = ("Automatic alpha against a ten-point sweep",)


class Meter:
    """Counts the calls of the functions that it wraps, and their time. Calls within such a call are left out."""

    def __init__(self):
        self.calls, self.seconds, self._inside = 0, 0.0, False

    def wrap(self, function):
        def metered(*args, **kwargs):
            if self._inside:
                return function(*args, **kwargs)
            self._inside = True
            took, result = once(lambda: function(*args, **kwargs))
            self.calls, self.seconds, self._inside = self.calls + 1, self.seconds + took, False
            return result

        return metered


@contextmanager
def metered(targets):
    """Meter the attributes in `targets`, which are pairs of an owner and a name."""
    meter = Meter()
    with ExitStack() as stack:
        for owner, name in targets:
            stack.enter_context(mock.patch.object(owner, name, meter.wrap(getattr(owner, name))))
        yield meter


class Opaque(pylops.LinearOperator):
    """An operator that is known only by its products, so that no solver can go round the count."""

    def __init__(self, forward, adjoint, dims, dimsd):
        self.forward, self.backward = forward, adjoint
        super().__init__(dtype=np.float64, dims=dims, dimsd=dimsd)

    def _matvec(self, x):
        return self.forward(x)

    def _rmatvec(self, y):
        return self.backward(y)


@dataclass
class Case:
    """The problem ``operator u = y``. `own()`, if given, states it in specarm's terms and solves it."""

    name: str
    operator: Opaque
    y: np.ndarray
    truth: np.ndarray
    own: Callable | None = None

    def solve(self, alpha="auto", prior=None, **options):
        frame, prior = self.y.reshape(self.operator.dimsd), prior or priors.Smoothness()
        return specarm.solve(self.operator, frame, alpha, prior=prior, **options).mean

    @property
    def products(self):
        return [(self.operator, "forward"), (self.operator, "backward")]

    def norm(self):
        return float(scipy.sparse.linalg.svds(self.operator, 1, tol=1e-2, rng=0, return_singular_vectors=False)[0])


def count(targets, work):
    """Return how many calls of `targets` the work makes, and its result."""
    with metered(targets) as meter:
        result = work()
    return meter.calls, result


def _noisy(clean):
    return clean + NOISE * np.sqrt(np.mean(clean**2)) * np.random.default_rng(0).standard_normal(clean.shape)


def masked_blur(side):
    from skimage import data, transform

    truth = transform.resize(data.camera() / 255, (side, side))
    psf = np.exp(-0.5 * (np.hypot(*np.mgrid[-8:9, -8:9]) / 2) ** 2)
    psf /= psf.sum()
    mask = np.random.default_rng(1).random(truth.shape) < MASKED
    blur = pylops.signalprocessing.Convolve2D(truth.shape, psf, offset=(8, 8))
    A = pylops.Restriction(mask.size, np.flatnonzero(~mask)) @ blur
    y, frame = _noisy(A.matvec(truth.ravel())), np.zeros(truth.shape)
    frame[~mask] = y

    def own():
        return specarm.solve(
            specarm.Convolution(psf, truth.shape, "zero"), frame, mask=mask, prior=priors.Smoothness()
        ).mean

    return Case(f"masked {side}² blur", Opaque(A.matvec, A.rmatvec, truth.shape, y.shape), y, truth, own)


def tomography(side):
    problem = problems.ct(side, 60)
    A = problem.operator
    operator = Opaque(A.matrix.dot, A.matrix.T.dot, A.dims, A.dimsd)
    return Case(f"CT of {side}² at 60 angles", operator, _noisy(problem.data).ravel(), problem.truth)


def sweep(case, tolerance):
    """Return the time, the products and the ten errors. Each solve starts from the one before, which is smoother."""
    laplacian, weights = pylops.Laplacian(case.operator.dims, edge=True), case.norm() * np.logspace(0, -3, 10)

    def errors():
        u = None
        for weight in weights:
            u, *_ = regularized_inversion(
                case.operator, case.y, [laplacian], x0=u, epsRs=[weight], atol=tolerance, btol=tolerance
            )
            u = u.ravel()
            yield distance(u, case.truth.ravel())

    seconds, (products, found) = once(lambda: count(case.products, lambda: list(errors())))
    if np.argmin(found) in (0, len(found) - 1):
        raise RuntimeError(f"the sweep does not bracket the best weight for {case.name}: errors {found}")
    return seconds, products, min(found)


def automatic(case):
    routes = {case.name: (case.solve, case.products)}
    if case.own:
        routes["the same as a `Convolution` with `mask=`"] = case.own, [(specarm.Convolution, "_filter")]
    cold, _ = once(case.solve)
    (their_seconds, their_products, best), loose = (sweep(case, tolerance) for tolerance in SWEEP_TOLERANCES)
    for name, (work, targets) in routes.items():
        products, mean = count(targets, work)
        warm, _ = least(work, budget=4)
        with metered(targets + [(scipy.fft, transform) for transform in TRANSFORMS]) as meter:
            total, _ = once(work)
        yield {
            "problem": name,
            "cold s": cold if name == case.name else None,
            "warm s": warm,
            "peak MB": peak_bytes(work) / 1e6,
            "times faster": their_seconds / warm,
            "products": products,
            "times fewer": their_products / products,
            "times fewer than a loose sweep": loose[1] / products,
            "error": distance(mean, case.truth),
            "over the sweep's best": distance(mean, case.truth) / best,
            "share in operator and transforms": meter.seconds / total,
        }


def fixed(case):
    """Give lsqr the fewest steps that bring it as near to the exact minimiser as specarm's default tolerance does."""
    damp = 0.03 * case.norm()

    def ours():
        return case.solve(damp**2, noise_std=1.0, prior=priors.Power(0))

    def lsqr(steps):
        return scipy.sparse.linalg.lsqr(case.operator, case.y, damp, 0, 0, 0, steps)[0].reshape(case.truth.shape)

    exact = case.solve(damp**2, noise_std=1.0, prior=priors.Power(0), rtol=1e-11)
    products, mean = count(case.products, ours)
    reached, low, high = distance(mean, exact), 0, 64
    while distance(lsqr(high), exact) > reached:
        if high > 4096:
            raise RuntimeError(f"lsqr does not come within {reached:.0e} of specarm's answer to {case.name}")
        low, high = high, 2 * high
    while high - low > max(high // 50, 1):
        middle = (low + high) // 2
        low, high = (middle, high) if distance(lsqr(middle), exact) > reached else (low, middle)
    their_products, theirs = count(case.products, lambda: lsqr(low))  # just short of specarm's accuracy
    warm, peer = race(ours, lambda: lsqr(low), rounds=2)
    return {
        "problem": case.name,
        "warm s": warm,
        "peak MB": peak_bytes(ours) / 1e6,
        "times lsqr's time": warm / peer,
        "products": products,
        "lsqr's products": their_products,
        "distance from the minimiser": reached,
        "lsqr's distance": distance(theirs, exact),
    }


def _rows(make, side):
    case = make(side)
    swept = table("Automatic alpha against a ten-point sweep", automatic(case))
    return swept + table("Fixed alpha against lsqr", [fixed(case)])


def run(side=256):
    return [row for make in (masked_blur, tomography) for row in fresh(_rows, make, side)]


if __name__ == "__main__":
    show(run())
