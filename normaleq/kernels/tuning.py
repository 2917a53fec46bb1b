"""Every threshold of the solvers, with its unit and its origin.

Those under "Speed" steer the choice of route and the size of blocks. They were timed on two cores
of x86-64, and another value changes the time but not the answer. The others are the error model.
"""

# ---- Accuracy

ROUNDOFF = 2.0**-53  # u: the relative error of one float64 operation
SINGLE_ROUNDOFF = 2.0**-24  # the same in float32
TARGET = 1e-12  # the relative error that `auto` aims at
ITERATIVE_TOL = 1e-10  # the default `tol` of the iterative methods
MAX_ITER = 100_000  # their default `max_iter`
THREE_DIGITS = 1e-3  # without `tol`, `inverse` and `cholesky` refuse a larger error
STANDARD_ERROR_ACCURACY = 2e-11  # relative; what `inference` asks of its factor
EXTRA_PRECISION = 2.0**-20  # the error of a split product, relative to that of a plain one
# Within a block, each column is scaled to this length and rounded to 16-bit integers, so no sum of
# products passes 2³¹. Rounding moves a column by about 0.29·√256 of that, and by 0.5·√256 at most.
INTEGER_LENGTH = 32_000.0
# How far rounding to each narrow type moves a column. float16 gets the same length.
NARROW_ROUNDOFF = {"int16": 1.5e-4, "float16": 4e-4, "float32": 0.0, "float64": 0.0}

# Mean squares outside these ranges risk overflow or underflow somewhere in a solve.
SAFE_SQUARES = {"float64": (1e-120, 1e120), "float32": (1e-20, 1e20)}
# A larger value in a row of zero weight could overflow before the zero multiplies it.
LARGEST_JUNK = 1e30
# Times √ridge. If every feature were smaller, the squares of the scaled answer would underflow.
LIGHTEST_FEATURE = 1e-151
LARGEST_WEIGHT = 1e290  # so that an Accumulator can add its weights up

# ---- How rounding grows in a sum
#
# The roundings of a sum of m varied terms partly cancel. When terms repeat, as dummies do, the
# roundings repeat too, and add up to as much as m·u/4. A BLAS sums a few hundred terms at a time.

GRAM_GROWTH = 16  # in u: the error of an entry of the scaled Gram matrix, on varied values
REPEATS_GROWTH = 8  # how many times larger the error of a blocked sum is on repeated values
SUMMED_ROWS = 512  # our own kernels add this many rows to a subtotal; a multiple of 4
SUMMED_BLOCKS = 16  # and this many blocks, or summaries

# ---- Rank

# A combination of scaled columns counts as zero below max(128, 16·√p)·u times its coefficients.
RANK_FLOOR, RANK_SLOPE = 128, 16
# Storing a column rounds it relative to its mean, so the tolerance rises to 8·u·mean/spread. The
# cap keeps a large mean from hiding a real direction.
RANK_PER_OFFSET, RANK_CAP = 8, 1e-11
GRAM_DOUBT = 1e-10  # a pivot of the scaled Gram matrix below this is measured again on X
LARGEST_TRACE = 1e-2  # a larger share in a dependence is never put down to rounding
EVEN_UNITS = 8  # columns whose lengths differ by less cannot turn a trace into a large error
RANK_GAP = 1e3  # with ridge, a direction is dropped only if the next is this many tolerances long

# ---- Trusting a factor. Refinement shrinks the error by about 2·u·κ² a step.

SLOWEST_RATE = {"float32": 0.05, "float64": 1e-3}  # κ of about 600 and 2e6
MOST_REFINEMENTS = 12
PLAIN_RIDGE_CONDITION = 30  # up to here u·κ² is below TARGET, so ridge needs no rank decision
REFINED_RIDGE_CONDITION = 1e4  # the same, where extra-precise refinement follows
DUAL_CONDITION = 1e10  # of the rows, up to which QR of Xᵀ shows them to be independent

# ---- Many penalties

PATH_ACCURACY = 1e-8  # of the factor that they share; each answer is then refined
PATH_CONDITION = 1e5  # with the least penalty: up to here a Gram matrix will do
PATH_RANGE = 1e9  # the largest penalty over the least eigenvalue, for the same
PATH_SCALE_RATIO = 1e13  # √ridge over a column's norm, above which that ridge gets its own factor
PATH_MAX_CORRECTION = 1e-4  # relative change by refinement, above which it does too
PATH_FLOOR = 1e-10  # the error that rounding X·Xᵀ's solution may cause, before QR takes over
CURVE_ACCURACY = 1e-11  # to which the shares that the penalties remove are compressed
LOO_TOLERANCE = 1e-6  # relative error bound of a leave-one-out residual, before a fallback
SMALL_LOO_TOLERANCE = 1e-9  # the same for X of up to SMALL entries, where a fallback is cheap
MIN_ONE_MINUS_LEVERAGE = 1e-2  # below this, 1 − h is not computed by subtraction
PATH_DECADES = -6, 2  # by which the default penalties pass the squared lengths of the columns
PATH_PER_DECADE, PATH_MOST = 4, 81
FEW_PENALTIES = 5  # whose Cholesky factors and inverses cost less than the eigenvectors
PATH_OWN_THREADS = 700  # order up to which the BLAS's threads gain an eigenproblem little
PATH_CG_STEPS = 300  # that a typical penalty takes on sparse X
PATH_CG_MULTIPLES = -1.5, 2.5, 9  # decades about the mean squared length, and how many, for CG
PATH_CG_SPREAD = 3  # decades below that mean, past which the shortest column extends the grid
PATH_MIN_GAIN = 1e-3  # relative fall in the held-out error that is worth still smaller penalties
PATH_CURVES = 8  # targets from which the penalties' shares are worth compressing
# The largest orders whose workspace sizes fit LAPACK's 32-bit `lwork`
MAX_SYEVD_ORDER = 32_766  # 2n² + 6n + 1
MAX_SVD_ORDER = 23_169  # 4n² + 10n for gesdd; gejsv needs less
MAX_GELSD_ENTRIES = 2**30  # of the right-hand sides in one call, whose workspace holds a copy
TABLEAU_MAX_ENTRY = 4  # a larger weighted entry triggers an exchange
TABLEAU_OUTLIER_RATIO = 1e3  # largest over second largest entry of a column, to pivot on it first
TABLEAU_ZERO_RIDGE = 2.0**-100  # √ridge over the smallest weighted entry that stands for ridge = 0
TABLEAU_UNCOMPRESSED_ROWS = 64  # low-leverage rows above which their R factor replaces them

# ---- Randomised checks. docs/solvers.md gives the argument.

PROBES = 3  # independent random vectors
PROBE_LENGTH = 1e-3  # each starts with less of a given direction with chance 0.82e-3 at most
POWER_STEPS = 8  # of the power method, for each end of a triangle's spectrum
SPECTRUM_MARGIN = 4  # the probe rules out eigenvalues below its least Ritz value over this
PROBE_FIRST_LOOK = 1024  # steps after which, and at each doubling, a probe checks that it has hope
PROBE_ROUNDS = 8  # restarts, after which a probe gives up
RESTART = 1e-8  # the fall in a residual past which its recurrence is not trusted on singular X
NULL_VECTOR_SHARE = 1e-6  # a random null vector that adds less to the others adds no dimension
WEAKEST_DIRECTION = 256  # roundoffs of the largest eigenvalue: the least that a probe can follow
WEAK_RIDGE = 1e-8  # of the largest eigenvalue: too little to hold a null direction in place
SKETCH_COPIES = 8  # rows of a sketch that each row of X is added to (Tropp and others, 2019)
MOST_SKETCH_STEPS = 200  # in one round; a sketch of 4p rows gains a bit with each
RATE_MARGIN = 1.02  # the probe sees the largest eigenvalue from below

# ---- Speed: sizes

SMALL = 2**14  # entries of X up to which extra precision costs nothing worth saving
PLAIN = 2**17  # entries up to which a centred copy will do, and the compiler is not loaded
MEASURED_BYTES = 2**27  # of an X that is surely beyond the cache, and can show the bandwidth
LANES = 4  # vectors that a compiled kernel takes in one read of X
EXACT_SPECTRUM = 24  # order up to which a triangle's SVD is as quick as the power method
LONG_WORK = 2048  # features from which X is searched for NaN before it is factored
SAMPLE_ROWS = 32  # for the first guess at the means
COUNTED_NULLITY = 64  # null vectors that an iterative method will find, one by one
NULLITY_MARGIN = 2  # standard deviations by which an estimate must pass that, to skip the search
CHEAP_NULL_SPACE = 256  # features up to which it finds them all
WIDE_RIDGE_FEATURES = 1000  # up to this many, or twice the rows, ridge works on the p × p system

# ---- Speed: blocks and threads

LINE = 64  # bytes in a cache line, and so in a row of a panel
BLOCK_BYTES = 2**21  # a block of rows that is still in cache when it is read again
BYTES_AHEAD = 8192  # how far ahead a compiled kernel asks for dense rows
ENTRIES_AHEAD = 64  # and for what the entries of sparse rows will meet
THREAD_BYTES = 2**20  # with less to read, waking a thread costs more than it saves
THREAD_FLOPS = 2**18  # with less to do, a BLAS does not wake its threads
OWN_MATRIX_FEATURES = 384  # up to here a BLAS threads XᵀX badly, whatever the rows
OWN_MATRIX_ROWS = 10  # rows per feature and thread from which each thread has its own p × p matrix
GRAM_ROWS = 1536  # in a block, for `syrk` to reach its speed
PACKED_ROWS = {"float64": 128, "float32": 256, "int16": 256}  # three panels then fit the L1 cache
CHOLESKY_PANEL = 192  # rows, where our own threads factor a matrix
SLAB_ROWS = 2048  # packed at a time, where threads share one Gram matrix
PACKED_TARGETS = 32  # beyond which the BLAS gives XᵀY sooner than our kernel
LARGEST_IMPLICIT_OFFSET = 64  # mean over spread, up to which products centre X implicitly
# Threaded OpenBLAS overruns a buffer in its symmetric kernels from about 16,000 columns
# (OpenMathLib/OpenBLAS#2562), so they are tiled far below that.
SYMMETRIC_TILE = 4096

# ---- Speed: routes

PILOT_SHARE = 0.1  # of the cheapest Gram matrix, that a first look at a few rows may cost
CG_FEATURES = 512  # below this, a sample of rows cannot show that the columns are uncorrelated
CG_WORTH_TRYING = 40  # steps that the Gram route must cost before CG is tried blind
COLLINEAR_COST = 8  # times as long as plain Cholesky: pivoting, and measuring a large null space
COPIED_ROWS = 10  # rows per feature up to which CG may keep a float32 copy of X

# ---- Devices. These were timed on an NVIDIA H100.

DEVICE_SAMPLE_ROWS = 512  # that show whether X needs a shift
UNSHIFTED_OFFSET = 1.4  # mean over spread, up to which it does not: centring loses under two bits
DEVICE_THIN, DEVICE_SUMMED_ROWS = 512, 4096  # up to so many features, sums run over so many rows
DEVICE_PANEL = 128  # columns: the Gram matrix is formed in panels of a multiple of this
DEVICE_PANELS = 8  # and in at most so many of them
DEVICE_SMALL_MATRIX = 320  # features up to which the host factors it sooner
STEPS_UNSEEN = 8  # that gradient descent takes on a device before the host looks at its gradient
