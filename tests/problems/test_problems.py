"""The test problems against the closed forms of their literature, and the noise in their streams."""

import numpy as np
import pytest
from scipy import integrate, ndimage, special

from specarm import problems

SMALL = {
    "shaw": lambda: problems.shaw(16),
    "phillips": lambda: problems.phillips(16),
    "gravity": lambda: problems.gravity(16),
    "baart": lambda: problems.baart(16),
    "foxgood": lambda: problems.foxgood(16),
    "heat": lambda: problems.heat(16),
    "second_antiderivative": lambda: problems.second_antiderivative(16, "4.2"),
    "diagonal": lambda: problems.diagonal(16),
    "blur": lambda: problems.blur(12, 1.0, "reflect"),
    "ct": lambda: problems.ct(12, 5),
}


def grid(n, low=0.0, high=1.0):
    return low + (high - low) * (np.arange(n) + 0.5) / n


@pytest.mark.parametrize("name", SMALL)
def test_data_are_the_operator_applied_to_the_truth(name):
    problem = SMALL[name]()
    assert problem.data.shape == tuple(problem.operator.dimsd)
    np.testing.assert_allclose(problem.operator.matvec(problem.truth.ravel()).ravel(), problem.data.ravel(), atol=1e-12)
    assert problem.frames(3, 0.1, rng=0).shape == (3, *problem.data.shape)
    with pytest.raises(ValueError, match="read-only"):
        problem.truth[0] = 1


def test_data_match_the_published_right_hand_sides():
    s = np.abs(grid(400, -6, 6))
    expected = (6 - s) * (1 + np.cos(np.pi * s / 3) / 2) + 9 / (2 * np.pi) * np.sin(np.pi * s / 3)
    np.testing.assert_allclose(problems.phillips(400).data, expected, atol=1e-6)
    s = grid(400, 0, np.pi / 2)
    np.testing.assert_allclose(problems.baart(400).data, 2 * np.sinh(s) / s, rtol=1e-5)
    s = grid(400)
    np.testing.assert_allclose(problems.foxgood(400).data, ((1 + s**2) ** 1.5 - s**3) / 3, rtol=1e-5)


@pytest.mark.parametrize("kappa", [1.0, 3.0])
def test_heat_answers_a_step_with_the_error_function(kappa):
    response = problems.heat(1000, kappa).operator.matvec(np.ones(1000))
    np.testing.assert_allclose(response, special.erfc(0.5 / kappa / np.sqrt(np.arange(1, 1001) / 1000)), atol=2e-4)


def test_gravity_of_a_uniform_bar():
    s, depth = grid(400), 0.4
    expected = (s / np.hypot(s, depth) + (1 - s) / np.hypot(1 - s, depth)) / depth
    np.testing.assert_allclose(problems.gravity(400, depth).operator.matvec(np.ones(400)), expected, rtol=1e-5)


def test_shaw_matches_adaptive_quadrature():
    def integrand(t, s):
        u = np.pi * (np.sin(s) + np.sin(t))
        source = 2 * np.exp(-6 * (t - 0.8) ** 2) + np.exp(-2 * (t + 0.5) ** 2)
        return ((np.cos(s) + np.cos(t)) * np.sin(u) / u) ** 2 * source

    expected = [
        integrate.quad(integrand, -np.pi / 2, np.pi / 2, (s,))[0] for s in grid(400, -np.pi / 2, np.pi / 2)[::50]
    ]
    np.testing.assert_allclose(problems.shaw(400).data[::50], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("example", "left", "right"),
    [
        ("4.1", np.array([0, 3, 0, -4]) / 24, np.array([-1, 9, -12, 4]) / 24),
        ("4.2", np.array([0, 25, 0, -40, 0, 16]) / 192, np.array([1, 15, 40, -120, 80, -16]) / 192),
        (
            "4.3",
            np.array([0, 427, 0, -700, 0, 336, 0, -64]) / 3225.6,
            np.array([-1, 441, -84, -420, -560, 1008, -448, 64]) / 3225.6,
        ),
    ],
)
def test_second_antiderivative_gives_the_papers_exact_data(example, left, right):
    x = grid(512)
    expected = np.where(x < 0.5, np.polyval(left[::-1], x), np.polyval(right[::-1], x))
    problem = problems.second_antiderivative(512, example)
    np.testing.assert_allclose(problem.data, expected, atol=5e-7)
    assert problem.white_noise_std == pytest.approx(np.sqrt(512))


def test_diagonal_decays_as_asked():
    np.testing.assert_allclose(problems.diagonal(3, 2.0).operator.svd.s, [1, 1 / 4, 1 / 9])
    problem = problems.diagonal(3, np.log(2), 0.5, "exponential")
    np.testing.assert_allclose(problem.data, [1 / 2, -1 / 8, 1 / 24])


def test_blur_with_an_unknown_boundary_sees_past_the_frame():
    problem = problems.blur(64, 1.5)
    difference = np.abs(problem.data - ndimage.gaussian_filter(problem.truth, 1.5, mode="reflect"))
    assert difference[6:-6, 6:-6].max() < 1e-12
    assert difference.max() > 1e-2
    assert 0 <= problem.truth.min() < problem.truth.max() <= 1


@pytest.mark.parametrize("n", [15, 16])
def test_ct_rays_have_the_lengths_of_the_chords(n):
    problem = problems.ct(n, [0, 90, 45, 20])
    rays = problem.data.shape[1]
    inner = slice((rays - n) // 2, (rays + n) // 2)
    np.testing.assert_allclose(problem.data[0, inner], problem.truth.sum(axis=0), atol=1e-12)
    np.testing.assert_allclose(problem.data[1, inner], problem.truth.sum(axis=1)[::-1], atol=1e-12)
    chords = problem.operator.matvec(np.ones(n * n)).reshape(4, rays)
    offsets = np.arange(rays) - (rays - 1) / 2
    np.testing.assert_allclose(chords[2], np.maximum(np.sqrt(2) * n - 2 * np.abs(offsets), 0), atol=1e-12)
    assert chords[3, rays // 2] == pytest.approx(n / np.cos(np.radians(20)))


def test_noise_scales_with_the_duration_and_the_entry():
    problem = problems.shaw(4)
    std = np.array([0.0, 1.0, 2.0, 4.0])
    noise = problem.frames(20_000, std, dt=4.0, rng=1) - problem.data
    np.testing.assert_allclose(noise.std(axis=0), std / 2, rtol=0.02)
    np.testing.assert_array_equal(list(problem.stream(3, std, rng=2)), problem.frames(3, std, rng=2))
    noisy = problem.frames(20_000, problem.relative_noise_std(0.1), rng=3)
    assert np.linalg.norm(noisy - problem.data) / np.linalg.norm(noisy) == pytest.approx(0.1, rel=0.02)
    assert problem.error(1.5 * problem.truth) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: problems.shaw(10**6), "from 2 to 8192"),
        (lambda: problems.heat(8.0), "whole number"),
        (lambda: problems.gravity(8, depth=0), "depth"),
        (lambda: problems.second_antiderivative(8, 4.1), "example"),
        (lambda: problems.diagonal(kind="fast"), "kind"),
        (lambda: problems.blur(8, 1e9), "width"),
        (lambda: problems.ct(4096, 10**9), "too large"),
        (lambda: problems.ct(8, [np.nan]), "finite"),
        (lambda: problems.shaw(8).stream(2, -1.0), "not negative"),
        (lambda: problems.shaw(8).stream(2, np.ones(3)), "shape"),
        (lambda: problems.shaw(8).stream(2, 1.0, dt=0), "dt"),
        (lambda: problems.shaw(8).error(np.ones((8, 1))), "shape"),
    ],
)
def test_bad_input_is_refused_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call()
