"""Two-dimensional problems that draw their own scenes."""

import numpy as np
import scipy.sparse

from specarm._backend import Array
from specarm._checks import positive, whole
from specarm._operators import Convolution, as_operator
from specarm.problems._problem import Problem

MAX_CT_SIZE = 2**26
"""The largest ``n**2 * angles``, which is about the number of entries in the matrix."""

# An ellipse is (added value, half axes, centre, tilt in degrees) in the square [-1, 1]^2.
_SHEPP_LOGAN = (  # with the higher contrast of Toft (1996)
    (1.0, 0.69, 0.92, 0.0, 0.0, 0),
    (-0.8, 0.6624, 0.874, 0.0, -0.0184, 0),
    (-0.2, 0.11, 0.31, 0.22, 0.0, -18),
    (-0.2, 0.16, 0.41, -0.22, 0.0, 18),
    (0.1, 0.21, 0.25, 0.0, 0.35, 0),
    (0.1, 0.046, 0.046, 0.0, 0.1, 0),
    (0.1, 0.046, 0.046, 0.0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0.0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
)
_SHAPES = (
    (0.45, 0.3, 0.3, -0.45, 0.45, 0),
    (-0.3, 0.15, 0.15, -0.45, 0.45, 0),
    (0.35, 0.6, 0.16, 0.75, -0.55, -35),  # runs out of the frame
    (0.6, 0.04, 0.04, 0.0, 0.0, 0),
    (0.6, 0.04, 0.04, 0.16, 0.0, 0),
    *((0.4, 0.035, 0.28, x, -0.5, 0) for x in (-0.7, -0.5, -0.35, -0.23)),
)


def _plane(n: int, margin: int = 0) -> tuple[Array, Array]:
    """Return the x and y of the pixel centres of an image of [-1, 1]^2, with `margin` more pixels on each side."""
    centres = (2 * np.arange(-margin, n + margin) + 1) / n - 1
    return centres[None, :], -centres[:, None]


def _draw(ellipses: tuple[tuple[float, ...], ...], x: Array, y: Array) -> Array:
    image = np.zeros((y.size, x.size))
    for value, a, b, x0, y0, tilt in ellipses:
        z = (x - x0 + 1j * (y - y0)) * np.exp(-1j * np.radians(tilt))
        image += value * ((z.real / a) ** 2 + (z.imag / b) ** 2 <= 1)
    return image


def blur(n: int = 128, width: float = 2.0, boundary: str = "unknown") -> Problem:
    """Gaussian blur of an `n` x `n` scene with edges, bars, two close points and a smooth glow, valued in [0, 1].

    Parameters
    ----------
    n : int
    width : float
        The standard deviation of the point spread function in pixels, at most `n`. It is cut off at four of them.
    boundary : {"unknown", "periodic", "reflect", "zero"}
        As for `Convolution`. With "unknown" the scene goes on past the frame and is blurred into it, as in a camera;
        `truth` is the part inside the frame.
    """
    n = whole(n, "n", least=2)
    if positive(width, "width") > n:
        raise ValueError(f"width must not exceed the image's {n} pixels; got {width}")
    radius = int(np.ceil(4 * width))
    profile = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
    psf = np.outer(profile, profile) / profile.sum() ** 2
    operator = Convolution(psf, (n, n), boundary=boundary)

    x, y = _plane(n, radius if operator.has_margin else 0)
    scene = 0.2 + 0.08 * x + 0.5 * np.exp(-((x - 0.5) ** 2 + (y - 0.5) ** 2) / 0.08) + _draw(_SHAPES, x, y)
    return Problem("blur", operator, scene)


def _projection(n: int, angle: float, offsets: Array) -> scipy.sparse.csr_array:
    """Return the lengths, in pixels, that the lines ``x cos(angle) + y sin(angle) = offset`` run in each pixel."""
    cos, sin = np.cos(angle), np.sin(angle)
    x, y = (np.broadcast_to(axis * n / 2, (n, n)).ravel() for axis in _plane(n))
    centre = x * cos + y * sin
    rays = np.floor(centre - offsets[0]).astype(np.int32) + np.array([[0], [1]], np.int32)
    # A unit square casts a trapezoid, under 1 in half width, so it meets at most the two nearest rays.
    wide, narrow = max(abs(cos), abs(sin)), max(min(abs(cos), abs(sin)), 1e-9)
    lengths = np.clip(0.5 + (wide / 2 - np.abs(offsets[0] + rays - centre)) / narrow, 0, 1) / wide
    hit = (lengths > 0) & (rays >= 0) & (rays < offsets.size)
    pixels = np.broadcast_to(np.arange(n * n, dtype=np.int32), rays.shape)
    return scipy.sparse.csr_array((lengths[hit], (rays[hit], pixels[hit])), shape=(offsets.size, n * n))


def ct(n: int = 64, angles: int | Array = 30) -> Problem:
    """Parallel-beam tomography of the Shepp-Logan phantom on `n` x `n` pixels, as a sparse matrix.

    A frame is a sinogram with one row for each angle. Its rays are one pixel apart and cover the image's diagonal.
    Each entry is the exact integral of the pixels along a ray, with lengths in pixels.

    Parameters
    ----------
    n : int
    angles : int or array_like
        A number of angles spread evenly over 180 degrees, or the angles in degrees. At 0 the rays run along columns.
        ``n**2`` times their number may be at most ``2**26``.
    """
    n = whole(n, "n", least=2)
    count = whole(angles, "angles") if np.ndim(angles) == 0 else np.size(angles)
    if n * n * count > MAX_CT_SIZE:
        raise ValueError(f"{n} x {n} pixels at {count} angles need too large a matrix: keep n**2 * angles within 2**26")
    degrees = 180 * np.arange(count) / count if np.ndim(angles) == 0 else np.asarray(angles, dtype=float)
    if degrees.ndim != 1 or count == 0 or not np.all(np.isfinite(degrees)):
        raise ValueError("angles must be a count, or a non-empty list of finite angles in degrees")
    rays = n + 2 * int(np.ceil(n * (np.sqrt(2) - 1) / 2))
    offsets = np.arange(rays) - (rays - 1) / 2
    matrix = scipy.sparse.vstack([_projection(n, angle, offsets) for angle in np.radians(degrees)], format="csr")
    truth = np.maximum(_draw(_SHEPP_LOGAN, *_plane(n)), 0)  # 1 - 0.8 - 0.2 rounds below zero
    operator = as_operator(matrix, dims=(n, n), dimsd=(count, rays))
    return Problem("ct", operator, truth)
