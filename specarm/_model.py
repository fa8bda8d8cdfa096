"""The statement of a problem: operator, noise and prior. It holds no data."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from specarm import _model_parts as parts
from specarm._accumulate import NoiseFromRepeats, Statistics
from specarm._backend import Array, frozen, host
from specarm._checks import flat_on_grid, one_of, positive, whole
from specarm._corrections import Instrument, checked_kinds
from specarm._krylov import MAXITER, Settings
from specarm._learning import Search
from specarm._least_squares import LeastSquares, Whitened, Whitening
from specarm._operators import Convolution, Diagonal, Operator, RealDomain, acting_on, as_operator, as_symmetric
from specarm._solvers import ENGINES, require_dense
from specarm.filters import Filter, tikhonov
from specarm.noise import Stationary
from specarm.priors import Prior, Smoothness


class Model:
    """A linear inverse problem ``y = A u + noise``. Factorisations are kept here, so reuse it for further data.

    Parameters
    ----------
    A : array_like, sparse matrix or operator, shape (m, n)
        Anything that `as_operator` takes.
    noise_std : float or array_like, optional
        The standard deviation of one entry of a frame at ``dt = 1``, in the data's units: one number, or one for each
        entry. For complex frames it is the root of ``E |noise|^2``. With neither this nor `noise_cov`, the noise is
        estimated from the repeats, or from a single frame by the evidence.
    noise_cov : array_like, operator or `noise.Stationary`, optional
        The noise's covariance at ``dt = 1``, (m, m).
    prior : Prior, optional
        One of `specarm.priors`. The default is ``Adaptive()`` where that pays, and otherwise ``Smoothness()``.
    baseline : array_like of shape (m, k), optional
        Columns that are fitted to the frame without penalty, such as a constant and a slope.
    mask : array_like of bool, optional
        True marks an entry of the frame to ignore, as in `numpy.ma`.
    engine : {"auto", "spectral", "matrix-free", "direct"}
        "auto" is spectral if operator, noise and prior share a fast basis, or if a dense SVD is quick; otherwise it is
        matrix-free. "direct" is a slow, independent reference.
    real : bool
        Whether the unknown is real though the operator or the frames are complex, as in MRI or impedance spectra.
    nonnegative : bool
        Whether the unknown is nowhere negative, as an intensity or a density is.
    corrections : "auto", or sequence of str
        What may be corrected where the frames clearly need it: "shift", "gain", "offset", "weight" and "outliers".
        "auto" is all that apply under a learned prior, and none under a fixed one. ``()`` turns them off.
    rtol : float
        The relative error that the matrix-free engine allows in the mean.
    maxiter : int, optional
        The most steps of one matrix-free solve; 20,000 by default.
    progress : bool or callable, optional
        True prints how a long solve is getting on to standard error. A callable receives each line instead.
    """

    _original: "Model | None" = None

    def __init__(
        self,
        A: Any,
        noise_std: Any = None,
        noise_cov: Any = None,
        prior: Prior | None = None,
        baseline: Any = None,
        mask: Any = None,
        engine: str = "auto",
        *,
        real: bool = False,
        nonnegative: bool = False,
        corrections: Any = "auto",
        rtol: float = 1e-6,
        maxiter: int | None = None,
        progress: Callable[[str], object] | bool | None = None,
    ) -> None:
        self._stated = A = as_operator(A)
        self.nonnegative, self.real = bool(nonnegative), bool(real or nonnegative) or A.real_domain
        self.operator = A = RealDomain(A) if self.real and A.dtype.kind == "c" and not A.real_domain else A
        self.engine = one_of(engine, ENGINES, "engine")
        if not positive(rtol, "rtol") < 1:
            raise ValueError(f"rtol must be below 1; got {rtol!r}")
        progress = progress if A.domain.comm.rank == 0 else None
        self.settings = Settings(float(rtol), MAXITER if maxiter is None else whole(maxiter, "maxiter"), progress)
        if prior is not None and not isinstance(prior, Prior):
            raise TypeError(f"prior must be an instance of a class in specarm.priors, such as Power(0); got {prior!r}")
        self.prior = (prior or Smoothness())._for(A)
        self._may_adapt = prior is None or self.prior._adaptive
        self.corrections = checked_kinds(corrections, self._stated, self.prior.learned)
        self.prior_mean = parts.checked_mean(self.prior.mean, A)
        self.mask = None if mask is None else parts.checked_mask(mask, A)
        self.baseline = None if baseline is None else parts.checked_baseline(baseline, A)
        self._read_noise(noise_std, noise_cov)
        if engine == "direct":
            require_dense(A, self.prior, engine)
        self._searches: tuple[Search, ...] = ()
        self._whitenings: dict[bool, Whitening] = {}
        self._check_types()
        self.whitening(False).dof  # noqa: B018 (raises now if nothing is left to fit)

    def _read_noise(self, std: Any, cov: Any) -> None:
        """Set `noise_std`, and split the noise into an overall `noise_level`, weights and a correlation."""
        A = self.operator
        if std is not None and cov is not None:
            raise ValueError("give noise_std or noise_cov, not both")
        self.noise_cov: Any = None
        if isinstance(cov, Stationary):
            if A.codomain.scattered:
                raise ValueError(
                    "stationary noise needs the whole frame on each rank; give an MPILinearOperator instead"
                )
            if cov.autocovariance.ndim != len(A.dimsd):
                raise ValueError(f"the noise's autocovariance needs one axis for each of the frame's {A.dimsd}")
            self.noise_cov, std = cov, cov.variance**0.5
        elif cov is not None:
            need = f"a frame has {A.codomain.size} entries"
            self.noise_cov = acting_on(A.codomain, as_symmetric(cov, "noise_cov"), "noise_cov", need)
            if isinstance(self.noise_cov, Diagonal):
                self.noise_cov, std = None, A.codomain.give(np.sqrt(self.noise_cov.values.real).ravel())
        self.noise_std: Any = None
        self.noise_level: float | None = None
        self._weights = None if self.mask is None else (~self.mask).astype(float)
        if isinstance(self.noise_cov, Operator):
            self.noise_std, self.noise_level = parts.rms_diagonal(self.noise_cov), 1.0
        elif std is not None and np.ndim(std) == 0:
            self.noise_std = self.noise_level = positive(host(std), "noise_std")
        elif std is not None:
            self._read_entries(std)

    def _read_entries(self, std: Any) -> None:
        space, grid = self.operator.codomain, self.operator.dimsd
        std = flat_on_grid(np.array(np.ma.filled(space.take(std, "noise_std"), np.nan), dtype=float), grid, "noise_std")
        used = np.ones(std.size, bool) if self.mask is None else ~self.mask
        if space.total((~(np.isfinite(std[used]) & (std[used] > 0))).any()):
            raise ValueError("noise_std must be positive and finite at every entry; use mask= for entries to ignore")
        self.noise_std = frozen(std.reshape(grid))
        self.noise_level = min(space.comm.exchange(float(std[used].min(initial=np.inf)), "noise_std"))
        if space.total((std[used] > self.noise_level).any()):
            self._weights = np.divide(self.noise_level, std, out=np.zeros(std.size), where=used)

    @cached_property
    def on_gpu(self) -> "Model":
        """The same model with its arrays and factorisations on the GPU. Filters turn to it when CuPy frames arrive.

        @private
        """
        from specarm._backend.gpu_space import moved

        if self.operator.domain.distributed:
            raise TypeError("an MPILinearOperator takes frames on the host only, and not CuPy arrays")
        if self._on_host is not self:
            return self
        twin, names = copy.copy(self), [name for name in vars(self) if name not in ("_searches", "_whitenings")]
        vars(twin).update(zip(names, moved([vars(self)[name] for name in names]), strict=True))
        twin._searches, twin._whitenings, twin._original = (), {}, self
        if self.engine == "direct":
            require_dense(twin.operator, twin.prior, "direct")
        return twin

    @property
    def _on_host(self) -> "Model":
        return self._original or self

    @cached_property
    def instrument(self) -> Instrument:
        """What corrections need to know.

        @private
        """
        own = self._on_host
        A, std = own._stated, own.noise_std
        variance = None if std is None else float(np.nanmean(np.square(std)))
        baseline = own.baseline.T.reshape(-1, *A.dimsd) if own.baseline is not None and self.corrections else None
        psf = A.psf if isinstance(A, Convolution) else None
        return Instrument(A.dimsd, self.corrections, psf, A._boundary == "periodic", own.mask, variance, baseline)

    def _check_types(self) -> None:
        own = [self.prior_mean, getattr(self.prior, "operator", None)]
        given = [self.operator, self.baseline, self.noise_cov, *own]
        self.is_complex = any(getattr(part, "dtype", None) == np.complex128 for part in given)
        if self.real and any(getattr(part, "dtype", None) == np.complex128 for part in own):
            raise ValueError("the unknown is real, so the prior must be real")

    def whitening(self, is_complex: bool) -> Whitening:
        """Return the noise's shape as far as the model states it, for real or complex frames.

        @private
        """
        is_complex = is_complex or self.is_complex
        if is_complex not in self._whitenings:
            A = self.operator
            A = RealDomain(A) if self.real and is_complex and not A.real_domain else A
            self._whitenings[is_complex] = Whitening(A, is_complex, self._weights, self.noise_cov, self.baseline)
        return self._whitenings[is_complex]

    def search_for(self, whitening: Whitening) -> Search:
        """Return the search for this shape of noise. The last two are kept, with their factorisations.

        @private
        """
        same = [search for search in self._searches if search.family.whitening.same_as(whitening)]
        search = same[0].successor() if same else Search(self.engine, whitening, self.prior, self.settings)
        self._searches = (search, *(other for other in self._searches if other not in same))[:2]
        return search

    @cached_property
    def _prior_frame(self) -> Array:
        return self.operator._matvec(self.prior_mean)

    def mean_frame(self, statistics: Statistics, is_complex: bool, shape: str) -> tuple[Array, float, NoiseFromRepeats]:
        """Return the mean frame, the longest exposure of an entry, and the noise, which may have this `shape`.

        @private
        """
        if statistics.count == 0:
            raise ValueError("there are no frames yet; pass at least one")
        whitening = self.whitening(is_complex or statistics.mean.dtype.kind == "c")
        frame = statistics.lend_mean().astype(complex if whitening.is_complex else float, copy=False)
        exposure = statistics.time if statistics.exposure is None else float(statistics.exposure.max())
        if exposure == 0:
            raise ValueError("every entry of every frame is masked; True marks an entry to ignore, as in numpy.ma")
        if statistics.exposure is not None and float(statistics.exposure.min()) < exposure:
            whitening = whitening.weighted(np.sqrt(statistics.exposure / exposure))
        return (
            frame,
            exposure,
            NoiseFromRepeats(statistics, whitening, self.noise_level, self.noise_std, self.mask, shape),
        )

    def adapts(self, alpha: float | str, method: Filter) -> bool:
        """Say whether a read-out with these options may adapt the prior to the scene.

        @private
        """
        return self._may_adapt and alpha == "auto" and method is tikhonov

    def least_squares(self, statistics: Statistics, shape_noise: bool = True, adapts: bool = False) -> LeastSquares:
        """Return the problem that these frames pose. A learned prior for a blur is centred on their mean level.

        @private
        """
        A = (stated := self.whitening(statistics.mean.dtype.kind == "c")).operator
        free_level = self.prior.learned and self.baseline is None
        gain = A._flat_gain if free_level else None
        shape = "white" if not shape_noise else "predicted" if adapts and gain and not stated.is_complex else "weights"
        frame, exposure, noise = self.mean_frame(statistics, False, shape)
        whitening = noise.whitening
        if free_level and not gain and parts.has_stray_offset(A, frame, whitening):
            noise.allow_for_offset(np.ones_like(frame)[:, None])
        origin, centred, weights = self.prior_mean, frame, noise.whitening.weights
        if origin is not None:
            centred = frame - self._prior_frame
        elif gain and A._boundary != "zero":
            level = np.average(frame, weights=None if weights is None else weights**2).item()
            origin, centred = level / gain, frame - level
        if noise.level is None:
            parts.require_variation(frame, centred, whitening)
        return LeastSquares(frame, centred, origin, noise.whitening, noise, statistics.count, statistics.time, exposure)

    def require_linear(self, what: str) -> None:
        """Raise if the model asks for more than a linear filter, naming `what` is only that.

        @private
        """
        if self.nonnegative or self.prior._adaptive:
            raise ValueError(
                f"{what} is linear, so it takes neither nonnegative=True nor priors.Adaptive(). Use a plain "
                "NonStationaryARM, or call specarm.nonnegative(est) on its estimate."
            )

    def require_fixed_prior(self, what: str) -> None:
        """Raise if the prior's shape is still to be learned, naming `what` needs it fixed.

        @private
        """
        if self.prior.learned:
            raise ValueError(
                f"{what} means something only beside a prior of fixed shape, and this one's is still to be learned. "
                "Pass prior=priors.Power(0) for plain Tikhonov, or priors.Smoothness(order, length) with both given."
            )

    def whitened(self) -> Operator:
        """Return ``K = Sigma^(-1/2) A``, with masked entries zeroed and the baseline projected out."""
        if self.noise_level is None:
            raise ValueError("this needs the noise: give the Model noise_std= or noise_cov=")
        whitening = self.whitening(False)
        return (self.operator if whitening.plain and not whitening.split else Whitened(whitening)) / self.noise_level

    def prior_covariance(self) -> Array:
        """Return Omega as a dense (n, n) matrix."""
        self.require_fixed_prior("a prior covariance")
        if self._original:
            return self._original.prior_covariance()
        require_dense(self.operator, self.prior, "direct")
        K = None if self.prior._power is None else self.whitened().todense()
        root = self.prior._factor(self.prior._grid(self.operator, self.is_complex), K)
        if root.free.any():
            raise ValueError("this prior leaves some directions unpenalised, so it has no covariance")
        return (root.vectors * root.scales**2) @ root.vectors.conj().T

    def __repr__(self) -> str:
        std = self.noise_std
        noise = "estimated" if std is None else "per entry" if np.ndim(std) else f"{std:.4g}"
        words = [repr(self.operator), f"noise={'correlated' if self.noise_cov else noise}", f"prior={self.prior!r}"]
        words += [] if self.baseline is None else [f"baseline={self.baseline.shape[1]} columns"]
        words += [] if self.mask is None else [f"mask={int(np.count_nonzero(self.mask))} entries"]
        words += ["nonnegative=True"] * self.nonnegative
        return f"Model({', '.join(words)}, engine={self.engine!r})"
