"""The problem that any stream of frames reduces to: its whitening, and its spectrum."""

from specarm._least_squares.noise_spectrum import Banded, Diffused, NoiseSpectrum, along_axes
from specarm._least_squares.problem import ASK_FOR_NOISE, LeastSquares
from specarm._least_squares.spectrum import BANDS, STEP, Spectrum, band_of, merged, refine
from specarm._least_squares.whitening import Whitened, Whitening, neighbour_correlation
