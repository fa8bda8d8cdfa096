import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from reference_solution import laplacian
from stream.recursions import assert_close, assert_same, fed, normal, two_pass

import specarm
from specarm import Convolution, Diagonal, Model, NonStationaryARM, StationaryARM, priors

pytestmark = pytest.mark.filterwarnings("ignore::specarm.ModelWarning")


def kalman(mean, covariance, m):
    peer = KalmanFilter(len(mean), m)
    peer.x, peer.P = mean.copy(), covariance
    return peer


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
@pytest.mark.parametrize("name", ["tall", "wide", "periodic", "correlated noise"])
def test_every_step_equals_filterpys(name, engine):
    rng = np.random.default_rng(0)
    shape = {"wide": (5, 8), "periodic": (8, 8)}.get(name, (11, 8))
    A = Convolution([0.2, 0.5, 0.3], 8, "periodic") if name == "periodic" else rng.normal(size=shape)
    std = np.full(8, 0.3) if name == "periodic" else rng.uniform(0.2, 0.8, shape[0])
    R = np.outer(std, std) * (0.6 if name == "correlated noise" else 0) ** np.abs(
        np.subtract.outer(*[range(len(std))] * 2)
    )
    origin, noise = rng.normal(size=8), {"noise_cov": R} if name == "correlated noise" else {"noise_std": std}
    model = Model(A, prior=priors.Smoothness(1, 2, mean=origin), engine=engine, rtol=1e-12, **noise)
    stream = NonStationaryARM(model)
    peer = kalman(origin, np.linalg.inv(laplacian((8,), name == "periodic") + np.eye(8) / 4) / 0.6, shape[0])
    for dt in [0.01, 1.0, 1.0, 7.5, 0.3, 40.0]:
        frame = rng.normal(size=shape[0])
        stream.update(frame, dt)
        peer.update(frame, R / dt, model.operator.todense())
        est = stream.estimate(0.6)
        assert_close(est.mean, peer.x, 1e-9)
        np.testing.assert_allclose(est.std() ** 2, peer.P.diagonal(), rtol=1e-9)
    assert est.functional(origin)[1] ** 2 == pytest.approx(origin @ peer.P @ origin, rel=1e-9)


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
def test_masked_frames_equal_filterpys_with_rows_left_out(engine):
    rng = np.random.default_rng(1)
    A, std, always = rng.normal(size=(9, 6)), rng.uniform(0.2, 0.8, 9), np.arange(9) == 7
    stream = NonStationaryARM(Model(A, std, prior=priors.Power(0), mask=always, engine=engine, rtol=1e-12))
    peer = kalman(np.zeros(6), np.eye(6) / 2, 9)
    for j, dt in enumerate([2.0, 0.5, 1.0, 3.0, 0.25, 1.0]):
        frame, hidden = rng.normal(size=9), (rng.random(9) < 0.4) * (j != 2) | (j == 4)
        stream.update(np.ma.array(np.where(hidden | always, np.nan, frame), mask=hidden), dt)
        peer.update(frame, np.diag(std**2 / dt), A * ~(hidden | always)[:, None])
        est = stream.estimate(2.0)
        assert_close(est.mean, peer.x, 1e-9)
        np.testing.assert_allclose(est.std() ** 2, peer.P.diagonal(), rtol=1e-9)


def test_complex_frames_equal_filterpys_on_their_two_parts():
    rng = np.random.default_rng(2)
    A = normal(rng, (7, 5), True)
    stream, peer = NonStationaryARM(Model(A, 0.5, prior=priors.Power(0))), kalman(np.zeros(10), np.eye(10) / 6, 14)
    for dt in [0.2, 3.0, 1.0]:
        frame = normal(rng, 7, True)
        stream.update(frame, dt)
        peer.update(np.append(frame.real, frame.imag), 0.125 / dt, np.block([[A.real, -A.imag], [A.imag, A.real]]))
    est = stream.estimate(3.0)
    assert_close(est.mean, peer.x[:5] + 1j * peer.x[5:], 1e-9)
    np.testing.assert_allclose(est.std() ** 2, peer.P.diagonal().reshape(2, 5).sum(axis=0), rtol=1e-9)


def scans(kind):
    rng = np.random.default_rng(3)
    A, dts = rng.normal(size=(24, 6)), rng.uniform(0.3, 3, 70)
    frames = list(A @ rng.normal(size=6) + normal(rng, (70, 24), "complex" in kind) / np.sqrt(dts)[:, None])
    if kind == "partly complex":
        frames[:5] = np.real(frames[:5])
        frames[40:] = np.real(frames[40:])
    if "masked" in kind:
        frames[4:50] = [np.ma.array(frame, mask=rng.random(24) < 0.2) for frame in frames[4:50]]
    return Model(A, prior=priors.Power(0)), frames, dts


@pytest.mark.parametrize("kind", ["real", "complex", "partly complex", "masked", "complex masked"])
def test_update_extend_and_merge_agree_at_any_split(kind):
    model, frames, dts = scans(kind)
    expected = fed(NonStationaryARM(model), frames, dts).estimate(0.5)
    mean, level = two_pass(np.ma.stack(frames), dts)
    assert_close(expected.data, mean, 1e-13)
    assert np.sqrt(np.mean(expected.noise_std**2)) == pytest.approx(
        level, rel=0.02 if np.ndim(expected.noise_std) else 1e-12
    )
    for source in (frames, tuple(frames), iter(frames), np.ma.stack(frames)):
        assert_same(specarm.solve(model, source, 0.5, iter(dts)), expected)
    for split in (0, 1, 2, 3, 5, 31, 32, 33, 50, 69, 70):
        extended, first, second = (NonStationaryARM(model) for _ in range(3))
        for stream, part in [(extended, slice(split)), (extended, slice(split, 70)), (second, slice(split, 70))]:
            stream.extend(np.ma.stack(frames[part]) if frames[part] else [], dts[part])
        assert fed(first, frames[:split], dts).merge(second) is first
        assert_same(extended.estimate(0.5), expected)
        assert_same(first.estimate(0.5), expected)


@pytest.mark.parametrize("split", [1, 8, 21, 39])
def test_an_outlying_frame_keeps_its_index_in_a_merged_stream(split):
    frames = np.random.default_rng(4).normal(size=(40, 200))
    frames[20] *= 6
    model = Model(Diagonal(np.ones(200)), prior=priors.Power(0))
    merged = fed(NonStationaryARM(model), frames[:split]).merge(fed(NonStationaryARM(model), frames[split:]))
    assert merged.estimate(1.0).diagnostics.outliers == (20,)


def test_merged_filters_go_their_own_ways():
    model, frames, dts = scans("real")
    first, second = NonStationaryARM(model), fed(NonStationaryARM(model), frames[:10], dts)
    first.merge(second)
    fed(first, frames[10:20], dts[10:])
    fed(second, frames[20:30], dts[20:])
    assert_close(first.estimate(1.0).data, two_pass(frames[:20], dts[:20])[0], 1e-13)
    assert_close(second.estimate(1.0).data, two_pass(frames[:10] + frames[20:30], [*dts[:10], *dts[20:30]])[0], 1e-13)


def test_the_automatic_estimate_ignores_earlier_read_outs():
    rng = np.random.default_rng(5)
    A = Convolution([0.25, 0.5, 0.25], 40, "reflect")
    frames = A.matvec(np.sin(np.arange(40) / 4)) + 0.1 * rng.normal(size=(6, 40))
    stream = NonStationaryARM(Model(A))
    for frame in frames:
        stream.update(frame)
        est = stream.estimate()
    assert_same(est, specarm.solve(A, frames), 1e-3)


LARGE = (256, 257)


@pytest.mark.parametrize("dtypes", ["u2", "f4", "u2 u2 u2 f4 f4 f8 i2 u1 >u2", "f4 f4 f4 c8"])
def test_large_frames_are_all_counted_whatever_comes_between(dtypes, tmp_path):
    rng, dtypes = np.random.default_rng(6), dtypes.split()
    frames = [rng.integers(90, 110, LARGE).astype(dtypes[j % len(dtypes)]) for j in range(36)]
    dts, model = rng.uniform(0.99, 1.01, 36), Model(Diagonal(np.ones(LARGE)), prior=priors.Power(0))
    stream = NonStationaryARM(model)

    def feed(stream, start, stop):
        buffers = {}
        for j in range(start, stop):
            buffer = buffers.setdefault(frames[j].dtype, np.empty_like(frames[j]))
            buffer[...] = frames[j]
            stream.update(buffer, dts[j])
        return stream

    def check(est, count):
        mean, level = two_pass(frames[:count], dts[:count])
        assert (est.count, est.time) == (count, pytest.approx(dts[:count].sum(), rel=1e-14))
        assert_close(est.data, mean, 1e-14)
        assert est.noise_std == pytest.approx(level, rel=1e-11)

    assert (feed(stream, 0, 3).count, stream.time) == (3, pytest.approx(dts[:3].sum()))
    early = stream.estimate(1.0)
    feed(stream, 3, 14).save(tmp_path / "state")
    stream = feed(specarm.load(tmp_path / "state", model), 14, 16)
    stream.extend(frames[16:18], dts[16:18])
    other = feed(NonStationaryARM(model), 20, 23)
    feed(stream, 18, 20).merge(other)
    feed(other, 0, 9)
    check(feed(stream, 23, 36).estimate(1.0), 36)
    check(early, 3)


def test_large_frames_keep_their_order_around_masked_and_refused_ones():
    rng = np.random.default_rng(7)
    frames = np.ma.array(rng.normal(size=(7, *LARGE)).astype("f4"), mask=False)
    frames[3, 0, :9] = np.ma.masked
    stream = fed(NonStationaryARM(Model(Diagonal(np.ones(LARGE)), 1.0, prior=priors.Power(0))), frames[:2])
    with pytest.raises(ValueError, match=r"frame 2 holds nan at index \(0, 0\)"):
        stream.update(np.full(LARGE, np.nan, "f4"))
    fed(stream, frames[2:5])
    with pytest.raises(ValueError, match=r"frame 6 holds inf"):
        stream.extend([frames[0], np.full(LARGE, np.inf, "f4")])
    est = fed(stream, frames[5:]).estimate(2.0)
    assert_close(est.mean, frames.astype(float).sum(axis=0).data / (frames.count(axis=0) + 2), 1e-13)
    assert est.diagnostics.frame_correlation == pytest.approx(
        specarm.solve(stream.model, frames, 2.0).diagnostics.frame_correlation, rel=1e-9
    )


def all_of(est):
    ones = np.ones(est.mean.shape)
    return [
        *(est.mean, est.data, est.predicted, est.residual, est.noise_std, est.alpha, est.count, est.time),
        *(est.std(), est.functional(ones), est.sample(2, rng=0), est.effective_dimension),
        *(est.forecast(2 * est.time), est.curve().best, est.diagnostics.as_dict()),
    ]


@pytest.mark.parametrize("engine", ["spectral", "matrix-free"])
@pytest.mark.parametrize("kind", ["automatic", "given", "stationary"])
@pytest.mark.parametrize("count", [1, 4])
def test_an_estimate_ignores_later_frames_even_in_what_it_computes_late(count, kind, engine):
    A = Convolution([0.25, 0.5, 0.25], 12, "periodic")
    frames = A.matvec(np.sin(np.arange(12) * np.pi / 6)) + 0.05 * np.random.default_rng(8).normal(size=(9, 12))

    def start():
        model = Model(
            A, 0.05 if count == 1 else None, prior=None if kind == "automatic" else priors.Power(0), engine=engine
        )
        stream = fed(StationaryARM(model, 300.0) if kind == "stationary" else NonStationaryARM(model), frames[:count])
        return stream, 2.0 if kind == "given" else "auto"

    stream, alpha = start()
    early = stream.estimate(alpha)
    stream.update(frames[4])
    stream.estimate(alpha).std()
    stream.extend(frames[5:])
    assert not np.allclose(stream.estimate(alpha).mean, early.mean, rtol=1e-4)
    np.testing.assert_equal(all_of(early), all_of(start()[0].estimate(alpha)))


@pytest.mark.parametrize("name", ["mean", "data", "predicted", "std"])
def test_an_estimates_arrays_cannot_be_written_to(name):
    est = specarm.solve(Diagonal([1.0, 2.0]), [3.0, 4.0], 1.0, noise_std=1.0, prior=priors.Power(0))
    with pytest.raises(ValueError, match="read-only"):
        (est.std() if name == "std" else getattr(est, name))[0] = 7


@pytest.mark.parametrize("engine", ["spectral", "direct", "matrix-free"])
@pytest.mark.parametrize("kind", [NonStationaryARM, lambda model: StationaryARM(model, 2.0)], ids=["kalman", "fixed"])
def test_inputs_are_neither_changed_nor_kept(kind, engine):
    rng = np.random.default_rng(9)
    given = {
        "A": rng.normal(size=(8, 5)),
        "std": rng.uniform(1, 2, 8),
        "C": np.eye(5) + 0.3,
        "origin": rng.normal(size=5),
        "baseline": np.ones((8, 1)),
        "mask": np.arange(8) == 2,
        "frames": rng.normal(size=(5, 8)),
        "dt": rng.uniform(1, 2, 5),
    }

    def run(A, std, C, origin, baseline, mask, frames, dt):
        stream = kind(Model(A, std, None, priors.Covariance(C, origin), baseline, mask, engine))
        fed(stream, frames[:2], dt).extend(frames[2:], dt[2:])
        return stream

    copies = {name: value.copy() for name, value in given.items()}
    expected = all_of(run(**given).estimate(2.0))
    np.testing.assert_equal(given, copies)
    stream = run(**given)
    for value in given.values():
        value[...] = 1
    np.testing.assert_equal(all_of(stream.estimate(2.0)), expected)
