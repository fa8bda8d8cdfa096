"""Means, spectra, variances and draws for a fixed operator, noise and prior. Nothing here chooses any of them."""

from specarm._solvers.choose import ENGINES, choose
from specarm._solvers.conjugate_gradients import ConjugateGradientFamily, ConjugateGradientSolver
from specarm._solvers.contract import Objective, Solver, SolverFamily, WarmStart
from specarm._solvers.coordinates import Coordinates
from specarm._solvers.dense import DenseFamily, dense_work, require_dense
from specarm._solvers.draws import Steps, gaussian
from specarm._solvers.gap_filling import GapFillingFamily
from specarm._solvers.golub_kahan import GolubKahanFamily, GolubKahanSolver
from specarm._solvers.iterative import IterativeSolver, Work, probe_count
from specarm._solvers.modal import ModalSolver
from specarm._solvers.precision import fits_single, suits_single
from specarm._solvers.reference import ReferenceFamily
from specarm._solvers.shared_basis import SharedBasisFamily, shares_basis
from specarm._solvers.variance import sampled_variance
