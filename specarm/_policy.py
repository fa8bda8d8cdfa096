"""Every threshold that changes an answer, each with its reason.

Not here: guards against rounding, sizes that only cost time or memory, and the periodic drift's own checks.
"""

from typing import NamedTuple

# Reading the repeats
FALSE_ALARM = 1e-6  # the chance, for each test, that clean data are taken for something else
SIGMAS = 5  # the same for a test whose statistic is nearly normal
OVERLAP = 0.5  # frames that share fewer of their entries are separate measurements, not repeats to compare
LEAST_VARIANCE = 0.02  # of the average, for one entry; a few quiet entries must not outweigh the frame
COLOUR_MATTERS = 1.4  # a band whose noise is nearer to white than this factor hardly moves the estimate
GROWTH_MATTERS = 1.3  # the same for the range of a variance that grows with the signal
PLACE_MATTERS = 0.1  # the same for the mean squared logarithm of a variance that differs with place
POOLED_REPEATS = 40  # behind a local variance, for weights within a quarter
COUNTS_TO_WEIGH = 100  # among an entry's neighbours; weights from fewer counts bias the estimate
RARE_COUNTS = 0.05  # where more entries than this never vary, the scatter shows only where counts happened to fall
CORRELATION_MATTERS = 0.05  # from frame to frame; less changes the error bars by under 5%
DRIFT_MATTERS = 1.5  # times the largest trend that chance gives, since few entries may carry the noise
OUTLIER = 2.0  # times a typical frame's scatter; a quieter frame does little harm, however many entries prove it
FEW_PATTERNS = 30  # independent numbers in all the repeats' noise; fewer leave its level uncertain by a quarter
DITHERED = 0.5  # squared steps; noise of this variance leaves rounding a bias below 1e-4 steps
ROUNDING_MATTERS = 0.1  # of the mean frame's variance

# Correcting frames
FALSE_CORRECTION = 1e-5  # the chance, for each test on a batch, that clean frames are corrected
BATCH = 8, 64  # frames that are compared together: the least for a robust reference, and the most where memory allows
LEAST_TO_COMPARE = 3  # frames, of which one can be seen to be odd
LEAST_ENTRIES, LEAST_SIDE = 32, 8  # of a frame that is corrected at all, and along an axis that can show a shift
CLEAR_DIFFERENCE = 4  # the variance of gains, offsets or shifts over that of their fit; with less, fitting adds as much
FEW_FRAMES = 4  # up to which that ratio must be greater by as much as the noise is correlated
DIFFERENCE_MATTERS = 0.05  # what they add to the noise's variance, where they act
CORRECTION_ROUNDS, UNDONE = 6, 0.05  # of fitting a batch; the error that the last may leave, over a frame's noise
CORRELATED_ENTRIES = 1 << 17  # larger frames are binned to find rough shifts
CLOSE_MATCH = 0.7  # the correlation at which a shift needs no further test, in a stack that shakes
PAST_THE_EDGE = 0.1  # steps; an entry that a frame misses by less still counts
LEAST_GAIN = 0.01, 0.1, 0.3  # that is divided out; frames below the second are blank if none lies up to the third
LEAST_CARRYING = 8  # entries that in effect hold a frame's noise; the energy of fewer counts says nothing of its level
LIVELY_ENTRIES = 30  # counts in a frame, after which one without any is not chance
OTHER_SCENE = 25  # times the coarse residual power of most frames; noise that is one smooth pattern stays below
SPIKE, FRINGE = 5.5, 0.5  # standard deviations of an impossible entry; its neighbours go with it from this share
SHARP_EDGE = 1.5, 0.75  # a cosmic ray falls in one step by this multiple of a star's fall, or by this share of its peak
STAR_MARGIN, LEAST_SHARPNESS = 3, 2  # the same for a hot pixel, by the PSF and at least, since a PSF is seldom exact
STAR_LIKE = 6  # where a star's own sharpness is greater, a slight error in the PSF would make it a spike
NOISE_FREE, ROUNDING = 1e-5, 1e-12  # of a frame's range and its size: flat parts are real; differences are rounding
MOST_BAD = 0.5  # of a frame; a larger constant part is its background
WHOLE_ENOUGH = 0.3, 0.15  # entries with this share of the exposure count as whole, if at most so many have less

# Frames with operators of their own
MOST_GROUPS, REDUCED_UP_TO = 64, 2048  # operators that are kept apart, and the unknowns for which a QR then joins them
COADDED_CONTRAST = 3  # between the noises within a frame that is coadded; its error bars take their average
POLISHED, POLISHING_STEPS = 0.01, 150  # a coadd's squared error over the posterior's, for each entry of the rim
BLURS_REDUCED_FROM = 1 << 26  # bytes; until then, small blurs are solved far sooner by a coadd than by QR
UNLIKE_NOISE = 4  # between the fine detail of frames whose noise is unknown, from which it is their first guess
OVERFITTED = 0.2  # a frame whose residual keeps less of its freedom cannot show that it is quieter
JOINT_ROUNDS = 8  # solves, between which the frames' gains, offsets, shifts and weights are fitted

# Reading the operator
PASSES_A_LEVEL = 0.1  # a PSF whose sum is a smaller share of its weight is a band-pass, and hides the scene's level
STRAY_OFFSET = 3  # standard errors of a mean level; a band-pass leaves less than one
PLAUSIBLE_SLOPE = 40  # times the rest of the unknown; a level that needs a steeper one is a dark level
OFF_CENTRE = 2  # rms widths from the assumed centre; skewed PSFs, such as coma, stay below

# Choosing a solver: the side of the largest square problem that is factorised, from benchmarks/engines.py
DENSE_STORED = 2580  # a stored matrix under a prior of fixed shape
DENSE_OTHER = 1024  # any other operator under such a prior
DENSE_LEARNED = 640  # a learned prior, which costs an SVD for each shape
DENSE_BLUR = 400  # a blur whose gaps can be filled, which is quicker still
LEADING, LEADING_FROM = 1e-10, 384  # of the first mode; past this side, the evidence first tries without weaker ones
LEADING_MARGIN = 1e10  # eps over their gain, at which they would move the estimate by about 1e-5 of its error bar
GRAM_MODES = 1e-13, 1e-9  # of the largest s^2: the eigenvalues of K* K that are kept, and those known to seven digits
EIGEN_FLOPS = 7  # of its eigenvectors, over the cube of its side
GRAM_BYTES = 1 << 29  # K* K of 8192 real unknowns, which "auto" forms once iterating has cost as much
STORED_ENTRIES = 1 << 23  # an operator's matrix that was formed for that is kept for the adaptive prior, up to so many
FACTORED_ROUNDS = 3500  # unknowns, up to which richer priors are judged by a factorisation if rough solves fall short
USUAL_ROUNDS, BASIS_OVERHEAD = 12, 5  # of a search; the time of a Golub-Kahan step and its quadrature, in products
SINGLE_STEP = 1000  # a frame's rms over its noise, up to which a GPU transforms it in float32, to 1e-4 of the noise
PRODUCTS_TO_FORM = 2  # for each unknown; forming takes one more
PRODUCT_SECONDS = 1e-4, 5e-8, 2.5e-10  # nominal, so that no clock decides: a product, for each entry, and if stored
FLOP_SECONDS, SVD_FLOPS = 1.6e-11, 16  # the same for a factorisation, and the flops of an SVD over `dense_work`

# Solving
UNSEEN = 1e-14  # of the largest s^2; the null space of a penalty is known no better than this
LEAST_PRIOR_VARIANCE = 1e-14  # of a user's greatest; a precision that spans more rounds its least away
LEAST_NOISE = 1e-6  # of the frame's rms variation; far below it, conjugate gradients stall
LEVEL_KEPT = 1e-8  # of the squared mean level, in that variation, so that a constant frame has some too
WIDE, LEAST_NOISE_IF_WIDE = 0.8, 1e-3  # with fewer data for each unknown, a solve takes about 10 steps over the noise
LEAST_IF_GIVEN = 1e-2  # the factor on both for a noise that the user gave, and can vouch for
RETRIES = (1e2, 1e4)  # further factors on them, if a solve fails all the same
PADDING = {1: 256, 2: 32, 3: 12}  # by the number of axes, so that a periodic prior barely ties the scene's two ends
IDLE_WEIGHT, IDLE_KEPT = 1e-5, 16  # a PSF's margins that hold less of its weight get only so many entries of the grid
THIN, FRAME_STEPS = 64, 60  # a side that is solved exactly; the steps on a volume's frame before its gaps take over
FACTORED_HOLES = 4096  # masked entries in blocks; more are preconditioned by the covariance, through a window
HOLE_TAPER, HOLE_SHIFT = 8, 0.03  # the width of that window's edge; the share of its own energy that no wave goes below
FRAME_SIDE = 1024  # along a longer one, the frame's eigenvectors cost more than the steps that they save
SINGLE_FROM, SINGLE_RANGE = 1 << 15, 1e12  # entries from which single precision pays; the sizes that it can square
SINGLE_ERROR = 1e-3  # what it may leave in an entry, in error bars; also in a solve that is then refined in double
SINGLE_DRIFT = 0.03  # of the residual on a volume's frame, at worst; refining it must gain more than a restart loses
CLOSE_ENOUGH = 4e-3  # error bars; a large frame's gaps are filled until no functional of a fitted estimate moves more
SYMBOL_PROBES = 6  # with their neighbours' average, these give K* K's diagonal well enough to precondition
ROUNDED_GAIN = 10  # of the largest s^2, in squared epsilons; a wave that is passed with less is passed by rounding
NOTCH = 0.02  # of that average; six probes do not put the constant mode below it by chance
EXACT_UP_TO = 128  # entries, for which unit vectors cost no more than random probes
PROBED_MODES, MOST_PROBES = 800, 16  # resolved modes in all probes together, for a dimension within 5%
TRACE_RTOL, TRACE_PROBES, DEFLATED = 0.005, 100, 40  # a reported dimension; a small one has its top directions summed
QUADRATURE_STEPS, SPECTRUM_REACH = 24, 30  # a matrix-free spectrum holds to this factor below the eps it was taken at
BRIEF_QUADRATURE = 6, 1e-3, 2  # for a plot of a large problem: the least steps, their tolerance, and the exact ones
CURVE_SECONDS = 6  # nominal; the steps are cut to fit, and with them the reach
LISTED_MODES = 4096  # more are merged into bands, within which gains differ by a quarter
SMOOTH_BEND = 100  # a filter's curvature in log x; x^30 / (1 + x^30) is below it, and any jump or kink above
ROUGH_FILTER_STEPS = 400  # those resolve a gap in the spectrum at a jump; without a gap, no affordable number does
ROUGH_IF_LARGE = 1 << 16, 100  # past so many unknowns, a refusal comes after so many steps
OFF_THE_JUMP = 1.01  # the discrepancy's root puts a mode on a filter's jump; this takes it in, whatever the rounding
BOUNDED_RTOL = 100, 1000  # times rtol, for a non-negative solve; and where alpha was chosen, and is far less sure
DRAW_RTOL = 1e-2  # a draw's relative error, far below its scatter
DRAW_RESIDUAL = 2  # noise levels; one on a frame has converged once it fits every entry so well
DRAW_ENERGY = 0.5  # the directions that the last third of a draw's steps may still find, if it is to end
PATIENCE = 1.5, 2.5, 200  # multiples of those steps that rule out a stall, without and with a bound; the least with one
SHORT_DRAW = 0.05, 0.25, 0.04  # a shortened one's mean and greatest local squared error, and its shortfall in size
BAR_RTOL, MOST_DRAWS = 0.05, 128  # sampled error bars; a user cannot tell a smaller error
TWO_DRAWS_FROM = 200_000  # unknowns, where the draws add only the edges' part to a known variance
JUDGED_ENTRIES, JUDGED_LINES = 1 << 16, 64  # of a large map of variances, at least, on which its smoothing is chosen
BLOCKS_UP_TO, BLOCK_DRAWS = 1 << 16, 64  # unknowns, at which 16 draws are solved together; the most for fewer
BLOCKS_PAY = 250  # with more unknowns than this for each step of a draw, a block of over 16 saves under a fifth
SEPARATE_UP_TO = 2048  # unknowns, up to which each prior that the evidence leaves open has matrix-free bars of its own
USUAL_DRAWS = 40  # bars cost about this many products for each step of a draw
BAR_BUDGET, BAR_SECONDS = 8, 2  # they take this multiple of the mean's products, or so many nominal seconds if more

# The prior's shape
ORDERS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)  # higher ones fit no better, and ruin the conditioning
LENGTH_RATIO = 2.5  # between lengths of the lattice; the evidence hardly tells nearer ones apart
ROUGHNESS_COST = 10  # in log evidence, for a white unknown: a grid is usually fine enough that neighbours are alike
MARGIN = 0.5  # of a line's length, by which its prior goes on past each end, so that it need not be flat there
WORTH_SEARCHING = 7e-3  # log evidence for each datum; less saves about 1% of the error, in three times the solves
ASPECT_MODES, ASPECT_PAYS = 2500, 0.1  # a periodogram's modes that show its aspect; log evidence for each resolved one
ROUND = 0.5  # the squared ratio of two lengths, above which one length does within 1% as well
AMPLIFIED = 1.15  # a better shape of prior adds less than this factor to the estimate's power
HELD_OUT = 0.15  # of the data, on which a richer shape must also predict better; probes alone can mislead
BAND_ORDER, AXIS_ORDER = 6, 2  # the most, and either way along one axis; together they fit a wavelet's band
CONTINUED = 3, 3, 6  # the order and length from which an undersampled field must not be flat at its edges; its margin
AXIS_SHIFT = 1e-3  # in `Smoothness`: a further order along one axis holds over about 30 steps
MOST_QUANTITIES = 8  # along one axis; a longer one with no smoothing lists shots or traces, which are alike
SCALE_LIFT = 4  # a quantity that does not show keeps a scale that so many modes would resolve, so its bars stay
LATTICE_UP_TO = 1024  # unknowns on a shared basis, up to which the evidence may be too flat for a continuous fit
WHOLE_LATTICE = 256  # modes, or entries of a line with its margins, up to which even poor shapes are factorised
SKETCH_RANKS, SKETCH_ENTRIES = (64, 128, 256), 1 << 25  # probes are too noisy where fewer modes are resolved
SKETCH_EXCESS = 3  # a sketch holds the signal if it has this many vectors for each resolved mode
TAPER = 48  # entries at each edge; a wider taper costs more modes than it stops leaking
EDGES_MATTER_BELOW = 600  # the edges of a frame of side n raise the fitted order by about 10 / n
NOISE_LIFT = 0.2  # times the root of the modes: so many are in doubt at the edges, and count for more noise
FILLING_ROUNDS, FILLING_RTOL, FILLING_SETTLED = 12, 1e-3, 1e-3  # the last is log evidence for each entry
BAND_MODES = 24  # a smaller band of one direction is merged with others, since a probe says too little about it
PROBING_ROUNDS, PROBING_SETTLED = 25, 0.15  # an rms change in the log penalty that moves the error by under 1%
LONGEST_STEP = 7  # in that logarithm; a longer one overshoots to where rough solves say little
PROBE_RTOL, DATA_RTOL, ROUGH_STEPS = 5e-2, 3e-3, 60  # rough solves do, since the next round goes on from them

# Alpha and the error bars
LEVEL = 0.5  # log evidence within which an end of alpha's range is as good as the best: one standard deviation
SHARP = 1 / 0.3**2  # information on log alpha past which its peak is too narrow to average over
STILL_OPEN, NEGLIGIBLE = 4.0, 3e-3  # the log evidence within which other shapes are tried, and the least weight kept
CAUTION = 0.25  # the power of a shape's prior weight in error bars, so that a rough truth stays within them
EPS_NODES, MOST_POSTERIORS = 7, 5  # values of alpha for each shape; posteriors in all, where each costs its own solves
MOST_DEPARTURE = 1.5  # of the log spectrum from the prior's; more comes from bands that the unknown lacks altogether
LEVELLED = 12, 10  # the longest resolved waves; for error bars, a prior far above them is cut to this multiple
WEAKEST = 0.01, 0.05  # the share of the modes that bounds the noise; probes blur the last of them
UNSEEN_NOISE = 8  # they hold at most so many times the noise of an undersampled frame; less would not sharpen it
HIDDEN_LOUDER = 4  # if the weakest modes could hold so much more noise than was fitted, the bars allow for that too
DISAGREEMENT = 4  # between two rules' numbers of resolved modes; sound rules differ by up to 3 on real images
ROBUST_GCV = 0.1  # the weight of plain GCV; Lukas (2006) advises 0.1 to 0.3
SETTLING, PRIOR_DRIFT = 0.3, 0.7  # how a fitted prior settles and moves with more data, from benchmarks/forecasts.py

# A wandering unknown
WANDER_SUMS = 40  # of the frames; so many give the Kalman mean of a thousand frames to the solvers' usual tolerance
WANDER_START = 1e-2  # the weight among them of the initial unknown, which matters less to the present one
WANDER_EXCESS = 0.06  # in a matrix-free variance that is summed from fewer terms; sampling errs by as much
WANDER_LEAST_AGE = 0.1  # of the steps' variance in a frame; a narrower prior cannot be told from none
WANDER_NUMBERS = 20_000  # in the differences that give the noise, for its level within half a percent
WANDER_QUIET = 0.5  # the share of those that must be noise; below it, the level would follow any error in process_noise

# Louder or smoothed noise, from the mean frame
DECISIVE, DECISIVE_PER_MODE = 8, 1e-3  # log evidence that overrules the simpler noise; real scenes gain some by chance
LOUDER = 1.3  # a smaller rise in the variance is within the error of rough solves
ABOVE_QUIETEST = 30  # times the quietest modes' power; a louder noise stands in for signal that the prior cannot fit
GAIN_VARIES, UNSEEN_DAMPING = 0.5, 14  # the spread of log s^2 that tells noise from a rough unknown, or its mean fall
SMOOTHEST_NOISE = (5.0, 60.0)  # beta without and with a white part; without, the finest modes must keep some noise
NARROW = 0.5  # beta below which the search for a narrow colour suffices
COLOUR_DEPTH = 1e-4  # of its peak, down to which a Gaussian filter is a fair model of a broad colour
GENTLER, GENTLER_IF_NARROW = 0.8, 0.6  # noise falls at most so fast beside the blur; blurred texture gives 0.85 to 1.1
DIPS = 1.2  # the rms log gain off its trend: mild, round blurs lie below, and discs, boxes and streaks above
QUIRKS = 0.05  # log evidence for each mode that noise must gain in those dips; photographs gain less
EXPLAINED = 0.5  # of the lack of fit; a grating also gains from a bump of noise, but most of its misfit remains
STEEP = 0.9  # beta past which a colour can swallow an image's detail, so its modes must be Gaussian too
KURTOSIS = 1.8, 1.5  # over a Gaussian's; gratings exceed the first over the modes, and objects the second over a frame
BAND_PASS = 2.3  # the log damping of a constant, past which a smooth background looks like broad noise

# Model error. Each pair is for a model that is still trusted, and for one that is known to be wrong.
PASSED = (0.2, 0.5)  # of the best gain; a pattern that is passed better is as likely a test chart as a fringe
SCENE = (0.9, 0.1), (0.5, 0.2)  # the modes that hold this share of the frame's power are the scene, if passed so well
SQUARE, BLUR_MODES = (0.8, 1.2), 6  # m / n and the modes passed well in a blur; other frames are no estimate to beat,
SCENE_OF_INTEGRAL, HARMLESS_TO_INTEGRAL = (0.99, 0), 200  # and real detail may far outweigh the first modes
RISE = (3, 1.5)  # in the unknown's power for each mode; those of real scenes wander by less
HARMLESS = (0.5, 0.1)  # the breach's energy over that of the frame's own blur; a smaller one leaves a net gain
PICARD_RUN, PICARD_WINDOW, PICARD_MODES = 1.26, 2.5, 4  # ratios of rank in a run and in its reference; its least size
PICARD_CHANCE = 1e-2  # for each of the two; the factor RISE comes on top
FOLLOWED, PLAUSIBLE = 6, 30  # a rise below 30 that holds within 6 over a sixfold fall of the gain has been passed
ROUGH_RISE = 1e3  # unsettled solves leave less than this at a frame's edges
RAISE = 4  # the step of the noise variance until no breach is left; `RELAXED` takes back what was too much
LEFT_OUT = 0.1  # the signal-to-noise ratio below which a mode should hold only noise
LEFTOVER = (2, 1.2)  # such modes' power over the noise; a fit that ignores more takes some of the pattern for signal
TRUSTED = 4  # the signal-to-noise ratio above which a mode's excess over the prior is chance, and not misfit
RELAXED = 1.1  # a raised noise is lowered only while that cuts the expected squared error by more than this factor


class Weights(NamedTuple):
    """How an adaptive prior's variances follow the estimate."""

    passes: float  # of local averaging of its squares; without any, edges and points sharpen to one step
    floor: float  # the multiple of its mean variance from the noise that is added
    power: float  # of that sum
    caution: float  # the factor on the precision that the evidence gives, which the same data have shaped


class Kind(NamedTuple):
    """A kind of adaptive prior."""

    name: str
    shares: dict[int, float]  # of the precision, for each order of difference; order 0 is the height above the ground
    mean: Weights
    bars: Weights
    trial: int  # rounds before it is judged
    rounds: int  # the most further ones, if it is chosen
    settled: float  # they end with one that moves the estimate by this share of its way from the stationary one
    steps: int  # of conjugate gradients in a round; the next goes on from them
    lead: float = 0  # standard errors by which it must predict better than the best so far
    is_scaled: bool = True  # whether it has diagonal differences, and weights so uneven that they must precondition
    share: float = (
        1  # of the best gain so far that is enough, since a blurred prediction hardly shows how thin a line is
    )


# A prior that follows the scene. The kinds' numbers give the least error on the first scenes of benchmarks/scenes.py.
DETAIL = Kind("detail", {1: 0.7, 2: 0.3}, Weights(1, 2.3, 1, 1.2), Weights(1, 2.5, 1, 0.33), 3, 12, 0.15, 4, 0, False)
SMOOTH = DETAIL._replace(shares={1: 0.3, 2: 0.2, 3: 0.2, 4: 0.3}, mean=Weights(2, 0.3, 1, 1.35))
SMOOTH_ORDER = 2.5  # the stationary order from which it replaces the first
EDGES = (
    Kind("edges", {1: 1}, Weights(0.45, 1, 1, 1.9), Weights(1, 0.7, 1, 0.8), 4, 12, 0.05, 8),
    Kind("steps", {1: 1}, Weights(0, 30, 0.75, 5), Weights(1, 3, 0.75, 11), 6, 12, 0.03, 12, lead=2),
)
SPARSE = (
    Kind(
        "filaments", {0: 0.85, 2: 0.15}, Weights(0, 0.7, 0.62, 4.5), Weights(1, 4, 1, 1.2), 4, 12, 0.025, 6, share=0.6
    ),
    Kind("points", {0: 1}, Weights(0, 3, 0.75, 1.6), Weights(1, 3, 1, 3.2), 5, 16, 0.015, 10, lead=1),
)
DECISIVE_EVIDENCE = 1, 3  # the same in log evidence; and for points, which ruin a scene that has none
DECISIVE_LEAD = 3.8, 3, 2  # those over the first kind; for heights; on a line or held-out entries, which are few
# Neighbours' correlation in a residual, from which a sharper kind would win by fitting the model's error
PATTERNED = 0.25
MISCOLOURED = 0.08  # the same after whitening coloured noise, from which any kind would win by fitting that noise
# Peaks of this skewness may be points, above this lead; the factor on their variance
PEAKED, REFUTED, MAY_BE_POINTS = 3, -4, 10
CATCHING_UP = 6  # pairs of further rounds, at most, for a kind that is gaining on the leader
HOPELESS = -2  # the first kind's lead over the stationary prior, below which no other is tried
OVERFIT = 2  # the log evidence that learned variances gain by chance
OVERFIT_EACH = 0.4, 0.75, 1.2  # and for each resolved mode: if they are averaged, if hardly, and if they are of heights
FEWEST_RESOLVED = 6, 20  # modes; fewer say nothing of where the detail lies, and are too few for a kurtosis
RIVAL_STEPS, RIVAL_GAIN = (20, 1000), 1e-5  # the most for its fit, under a blur and any other operator; as below
# A round goes on while a step gains this for each resolved mode, to so many times as long
STEP_GAIN, STEP_PATIENCE = 5e-3, 5
# The excess kurtosis of a fit that pays; in standard errors, on a large grid and a small one
UNEVEN, UNEVEN_SIGMAS = 0.7, (3, 0.8)
LEVEL_PASSED = 0.3  # of a random unknown's gain; below it, the data cannot check the long waves that edges imply
GROUNDED = 1.0  # the interquartile range over the rms, below which a scene has a ground; a Gaussian's is 1.35
GROUND_DEGREE = 2  # of its polynomial along each axis; a suppler one swallows the haze round filaments
SPLIT_NOISE, HELD_ABOVE = 0.5, 2.7  # either leaves four fifths or more of the information to fit; the second, a tenth
MOSTLY_FITTED = 0.5  # resolved modes for each datum, from which entries are held out
MEASURED_MODES = 200  # resolved modes in all draws together, for an effective dimension within 10%
MOST_ADAPTIVE_PROBES, PROBE_STEPS = 4, 3  # each probe goes on from the last round's solve
# While a round leaves less of the effective dimension, the flat ground is still getting quieter
SETTLED_DIMENSION = 0.88
PATCH_ENTRIES = 40_000  # of a large blurred frame, on which the kinds are tried; fewer cannot tell them apart
TRIED_UP_TO, FEW_ROUNDS = 1 << 21, 3  # a larger grid that is mostly margin gets the first kind, for so many rounds
CHOSEN_AGAIN = 3  # a stream keeps its kind until it has run so many times as long
# A background's spread over the contrast; the share that is so many of it below 0
PLATEAU, UNDERSHOOT = 0.05, (0.02, 0.5)
UNPASSED, MISFIT_AS_NOISE = 0.03, 60  # of the best gain; a local residual in such waves counts as this much more noise
# Of the stationary variance, where true detail is about 1; and if the model is in doubt
MOST_MOVED, PATTERN_KURTOSIS = (4, 1), 5
POINT_LIKE = 10  # the excess kurtosis of a frame of points
FACTORED_ADAPTIVE = 300  # entries of the grid, up to which each round is solved exactly
SINGLE_ADAPTIVE = 3e4  # the frame's peak over its noise, below which single precision errs by under 1% of the noise
LEVEL_PRECISION = 0.1  # a level that the operator cannot see is known to about three times the scene's contrast
STIFFEST = 1e7  # a weight over the data's greatest; a greater one changes nothing, and rounds the data away
LEAST_ENERGY = 1e-12  # of that contrast squared, in a variance
BOUNDED_STEPS = 10, 100  # the least and most that put an adaptive estimate above zero afterwards
FUNCTIONAL_STEPS, FUNCTIONAL_SHARE = (20, 300), 3e-3  # the same for a functional's variance, and its relative error
DRAW_STEPS, DRAW_GAIN = 6, 1e-2  # the least of a draw, which then goes on as a round does
CHEAP_GRID = 20_000, 200_000  # entries below which draws go further, and try both preconditioners
ADAPTIVE_DRAWS, DRAWN_ENTRIES = (4, 16), 200_000  # the least and most for error bars, and their grids' entries in all
SHARPENING = 1.5  # bars under fixed weights fall this much more slowly, in logarithms, than those of a stream
STIFFNESS_STEP = 0.5  # in the logarithm of the local precision, against which their variance is tabulated
SAMPLED_ENTRIES, GROWTH_SHOWS_FROM = 20_000, 200  # enough for a line or a quantile, and too few to trust one
GROWTH_SURE, GROWTH_IN_ONE = 5, 2  # standard errors of the slope in one frame, and the range of variance that matters
SAMPLES_OVERLAP = 1.5  # the factor on a standard error, since neighbouring second differences share their noise
# No entry's variance is below that of so many counts, or this share of the average
LEAST_COUNT, LEAST_GROWTH = 0.1, 1e-4
