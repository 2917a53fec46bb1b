"""The one rule for rank: a combination z of the scaled columns is zero if ‖A·z‖ ≤ tolerance·‖z‖.

A factor cannot always tell. Its rounding grows with the number of rows, fastest when values
repeat as dummies do, and can make a zero direction look merely weak. So a pivoted factor only
proposes which columns depend on the others. A direction within its rounding is then measured on X
itself, where each row rounds by itself and the number of rows does not matter.
"""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import threads
from normaleq.kernels.blas import lengths, stacked_triangle
from normaleq.kernels.tuning import EVEN_UNITS, GRAM_DOUBT, LARGEST_TRACE, ROUNDOFF, SYMMETRIC_TILE
from normaleq.linalg.factor import Factor
from normaleq.linalg.minimum_norm import Dependence, NullSpace
from normaleq.problem import Columns, Operator


def householder_roundoff(longest_sum: int) -> float:
    """The most that QR can lengthen a zero direction. It takes a few sums, which err by m·u/4."""
    return 2 * ROUNDOFF * longest_sum


def _split(R: Array, order: Array, rank: int, columns: Columns) -> Factor:
    """From a triangle whose columns were permuted by `order`, and whose first `rank` rows count."""
    head = np.asfortranarray(R[:rank, :rank])
    free = rank + np.flatnonzero(~columns.constant[order[rank:]])
    mix = lapack.dtrtrs(head, R[:rank, free])[0] if rank and len(free) else R[:rank, free]
    return Factor.of(head, columns.p, Dependence(order[:rank], order[free], mix))


def _null_lengths(mix: Array) -> Array:
    """‖z‖ for the combination that each dependent column makes."""
    return np.hypot(1, lengths(mix))


def compute_null_residual(factor: Factor) -> float:
    """Return the largest ‖R·z‖/‖z‖ over the null vectors z of `factor`, or 0 if it has none."""
    if factor.null_space is None:
        return 0.0
    (basic, free, mix), root = factor.null_space.dependence, factor.root()
    residuals = root[:, free] - root[:, basic] @ mix
    return float((lengths(residuals) / _null_lengths(mix)).max(initial=0))


def _measure_on_X(operator: Operator, factor: Factor) -> tuple[Operator, Factor, bool]:
    """Refine the proposed dependences against X, and say whether they all give zero.

    The means are corrected too, so that they agree with the dependences.
    """
    columns, dependence = operator.columns, factor.dependence
    assert dependence is not None
    tolerance, previous = columns.rank_tolerance, np.inf
    while True:
        found = operator.normal(dependence.null_vectors(columns.p))
        longest = float((np.sqrt(found.squares) / _null_lengths(dependence.mix)).max())
        correction = factor.solve(found.product)[dependence.basic]
        dependence = dependence._replace(mix=dependence.mix + correction)
        if longest <= tolerance or not longest < previous / 4:
            break
        previous = longest
    if columns.centred:
        delta = columns.delta.copy()
        delta[dependence.free] += found.mean * columns.scale[dependence.free, 0]
        operator = operator.with_columns(columns.changed(columns.ridge, delta))
    return operator, factor._replace(dependence=dependence), longest <= tolerance


def _remainder_on_X(operator: Operator, factor: Factor, C: Array) -> Array:
    """The triangle of what the basic columns leave of the free ones and of the targets."""
    assert factor.dependence is not None
    p, count = factor.p, len(factor.dependence.free)
    V = np.hstack([factor.dependence.null_vectors(p), -factor.back_substitute(C)])
    T = np.empty((0, V.shape[1]))
    for block in operator.row_blocks(least=4 * count):
        left = block[:, :p] @ V
        left[:, count:] += block[:, p:]
        T = stacked_triangle([T, left], count)[:count]
    return T


def _pivoted_qr(R: Array, C: Array) -> tuple[Array, Array, Array]:
    """The triangle of R with its columns pivoted, their order, and C rotated to match."""
    if not len(R):
        return R, np.arange(R.shape[1]), C
    rotated, R, order = linalg.qr_multiply(R, C.T, mode="right", pivoting=True)
    return R, order, rotated.T


def _keep_real(
    factor: Factor, C: Array, remainder: Array, tolerance: float, columns: Columns
) -> tuple[Factor, Array]:
    """Extend the factor by those doubtful directions that the remainder shows to be real."""
    assert factor.dependence is not None
    (basic, free, mix), size = factor.dependence, _null_lengths(factor.dependence.mix)
    tail, order, below = _pivoted_qr(remainder[:, : len(free)] / size, remainder[:, len(free) :])
    real = int(np.count_nonzero(np.abs(tail.diagonal()) > tolerance))
    real = min(real, columns.most_rank - factor.rank(columns))
    if real <= 0:
        return factor, C
    head = np.triu(factor.R)
    R = np.block(
        [[head, head @ mix[:, order]], [np.zeros((real, len(head))), tail[:real] * size[order]]]
    )
    factor = _split(R, np.concatenate([basic, free[order]]), len(R), columns)
    return factor, np.vstack([C, below[:real]])


def of_gram(operator: Operator, G: Array) -> tuple[Operator, Factor]:
    """Pivoted Cholesky of G, which is destroyed. X must confirm every dependence it proposes."""
    pivot = partial(lapack.dpstrf, G, tol=GRAM_DOUBT, overwrite_a=True)
    too_large = len(G) > 2 * SYMMETRIC_TILE  # for threaded OpenBLAS, and it cannot be tiled
    R, order, rank, _ = threads.with_one_blas_thread(pivot) if too_large else pivot()
    factor = _split(R, order - 1, rank, operator.columns)
    if rank == len(G) or not factor.smallest**2 > GRAM_DOUBT:
        raise SolveError("the Gram matrix is too ill-conditioned")
    operator, factor, zero = _measure_on_X(operator, factor)
    if not zero:
        raise SolveError("some columns are nearly, but not exactly, collinear")
    return operator, factor


def of_triangle(
    R: Array, C: Array, columns: Columns, limits: tuple[float, float], operator: Operator | None
) -> tuple[Operator | None, Factor, Array]:
    """Factor the scaled system R·z = C, and pay for pivoting only if a column may be dependent.

    `limits` are the tolerance, and the length below which R's rounding leaves a direction in doubt.
    Where they differ there must be an operator, to measure those directions on X.
    """
    p, (tolerance, doubt) = columns.p, limits
    if len(R) == p <= columns.most_rank + columns.constants:
        factor = Factor.of(R)
        if factor.smallest > 4 * doubt:
            return operator, factor, C
    R, order, C = _pivoted_qr(R, C)
    # A pivot is ‖A·z‖ for a z of length up to about √p.
    rank = int(np.count_nonzero(np.abs(R.diagonal()) > doubt * p**0.5))
    rank = int(np.count_nonzero(np.cumsum(~columns.constant[order[:rank]]) <= columns.most_rank))
    factor = _split(R, order, rank, columns)
    assert factor.dependence is not None
    if rank == len(R) or not len(factor.dependence.free):
        return operator, factor, C[:rank]
    if operator is not None and doubt > tolerance:
        operator, factor, zero = _measure_on_X(operator, factor)
        if zero:
            return operator, factor, C[:rank]
        remainder = _remainder_on_X(operator, factor, C[:rank])
    else:
        remainder = np.hstack([R[rank:, rank:][:, ~columns.constant[order[rank:]]], C[rank:]])
    return operator, *_keep_real(factor, C[:rank], remainder, tolerance, columns)


def with_null_space(factor: Factor, columns: Columns, tolerance: float) -> Factor:
    """The factor, able to give minimum-norm answers."""
    if factor.dependence is None or not len(factor.dependence.free):
        return factor
    (basic, free, mix), sizes = factor.dependence, columns.user_scale
    # Leaving column i out of a dependence would lengthen it by its share over ‖row i of R⁻¹‖.
    # No row is longer than ‖R⁻¹‖, which is near enough if that is small.
    alike = factor.smallest > 1 / EVEN_UNITS
    rows = np.full(len(basic), 1 / factor.smallest) if alike else lengths(factor.inverse().T)
    noise = tolerance / 2 * rows
    size = _null_lengths(mix)
    linked = (np.abs(mix) > np.minimum(noise[:, None] * size, LARGEST_TRACE)).any(axis=1)
    linked &= ~columns.constant[basic]
    tied = np.sort(np.concatenate([basic[linked], free]))
    if sizes[tied].max() <= EVEN_UNITS * sizes[tied].min():
        null_space = NullSpace.of(tied, Dependence(basic[linked], free, mix[linked]), sizes)
    elif len(free) <= len(basic):
        # In another basis, any tied column may inherit the noise of any other.
        most = min(float(noise[linked].max() * linalg.norm(size)), LARGEST_TRACE)
        N = factor.dependence.null_vectors(factor.p)
        null_space = NullSpace.spanned_by(N, tied, most, sizes)
    else:
        root = factor.root()[~columns.constant[basic]]
        null_space = NullSpace.of_rows(root, tied, tolerance, sizes)
    return factor._replace(null_space=null_space)
