"""The two filters as dense recursions, one frame at a time, and a way to compare two estimates."""

import numpy as np
import scipy.linalg
from reference_solution import prior_covariance


def normal(rng, shape, is_complex=False):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def fed(stream, frames, dts=None):
    for j, frame in enumerate(frames):
        stream.update(frame, 1.0 if dts is None else dts[j])
    return stream


def whitener(model, noise_std):
    W = np.diag(np.broadcast_to(1 / np.ravel(noise_std), model.operator.shape[0]))
    W = W if model.mask is None else W[~model.mask]
    return W if model.baseline is None else scipy.linalg.null_space((W @ model.baseline).conj().T).conj().T @ W


def fixed_gain(model, frames, dts, alpha, step, noise_std=None):
    """Return the mean, the covariance of the bias under the prior, and that of the noise, on the flat unknown."""
    W = whitener(model, model.noise_std if noise_std is None else noise_std)
    K = W @ model.operator.todense()
    C = prior_covariance(model, K) / alpha
    m, n = K.shape
    mean = np.zeros(n) if model.prior_mean is None else model.prior_mean
    bias, noise = C, np.zeros((n, n))
    for frame, dt in zip(frames, dts, strict=True):
        gain = dt * C @ K.conj().T
        if step == "3dvar":
            gain = gain @ np.linalg.inv(np.eye(m) + K @ gain)
        elif step == "exact":  # the response of d mean / dt = C K* (z - K mean) to a constant z
            gain = scipy.linalg.expm(np.block([[-gain @ K, gain], [np.zeros((m, n + m))]]))[:n, n:]
        mean = mean + gain @ (W @ np.ravel(frame) - K @ mean)
        left = np.eye(n) - gain @ K
        bias, noise = left @ bias @ left.conj().T, left @ noise @ left.conj().T + gain @ gain.conj().T / dt
    return mean, bias, noise


def fastest_rate(model, alpha):
    K = whitener(model, model.noise_std) @ model.operator.todense()
    return np.linalg.eigvals(prior_covariance(model, K) @ K.conj().T @ K).real.max() / alpha


def two_pass(frames, dts):
    """Return the weighted mean frame and the pooled standard deviation at dt = 1, leaving masked entries out."""
    frames = np.ma.asarray(frames)
    seen = ~np.ma.getmaskarray(frames)
    values = frames.filled(0).astype(np.result_type(frames.dtype, float))
    weights = seen * np.reshape(dts, (-1,) + (1,) * (frames.ndim - 1))
    mean = np.sum(weights * values, axis=0) / weights.sum(axis=0)
    return mean, np.sqrt(np.sum(weights * np.abs(values - mean) ** 2) / np.sum(seen.sum(axis=0) - 1))


def assert_close(found, expected, tolerance):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    assert np.nansum(np.abs(found - expected) ** 2) <= tolerance**2 * np.nansum(np.abs(expected) ** 2)


def assert_same(found, expected, tolerance=1e-11, checks=True):
    assert found.count == expected.count
    for name in ("time", "alpha", "data", "mean", "noise_std"):
        assert_close(getattr(found, name), getattr(expected, name), tolerance)
    assert_close(found.std(), expected.std(), tolerance)
    for name in ("frame_correlation", "drift") if checks else ():
        ours, theirs = (getattr(est.diagnostics, name) for est in (found, expected))
        assert ours == theirs or abs(ours - theirs) < 1e-8 * max(abs(theirs), 1)
    assert found.diagnostics.outliers == expected.diagnostics.outliers
