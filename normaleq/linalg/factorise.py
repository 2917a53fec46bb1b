"""From a Gram matrix or a QR triangle to a factor that can be trusted, or a SolveError."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas as wrapped

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas
from normaleq.kernels.tuning import (
    GRAM_GROWTH,
    PLAIN_RIDGE_CONDITION,
    RANK_GAP,
    ROUNDOFF,
    SINGLE_ROUNDOFF,
    WIDE_RIDGE_FEATURES,
)
from normaleq.linalg import rank, ridge
from normaleq.linalg.factor import Factor
from normaleq.linalg.spectrum import weakest_directions
from normaleq.problem import Columns, Operator, Problem
from normaleq.problem.problem import scale_gram


class Triangular(NamedTuple):
    """The scaled system R·z = C."""

    factor: Factor
    C: Array
    operator: Operator | None  # with the means that rank.py corrected


def squaring_error(factor: Factor, growth: float = 2) -> float:
    """u·κ² times `growth`: how far a Cholesky factor is from right, in its weakest direction."""
    roundoff = SINGLE_ROUNDOFF if factor.R.dtype == np.float32 else ROUNDOFF
    return growth * roundoff * factor.condition * factor.condition


def cholesky_factor(G: Array) -> Factor:
    """G is overwritten."""
    if not blas.cholesky(G):
        raise SolveError("the Gram matrix is singular")
    return Factor.of(G)


def confirm_weakest(operator: Operator, factor: Factor, moved: float = 0.0) -> None:
    """Rounding in the Gram matrix can make a collinear direction look merely weak, and refinement
    would not notice. Where that is possible, the weakest directions are measured on X itself.

    `moved` is how far each column was rounded before the Gram matrix was formed.
    """
    growth = 4 * operator.storage.gram_roundoff / ROUNDOFF + operator.columns.rows / 1024
    if squaring_error(factor, growth) > 0.1 or factor.smallest < 4 * moved * factor.p**0.5:
        V = weakest_directions(factor.R)
        Z = factor.shortest(V)
        on_X = operator.normal(Z).squares + blas.dots(operator.penalty * Z, Z)
        in_factor = blas.lengths(blas.triangle_times(factor.R, V)) ** 2
        if not 0.5 < on_X.sum() / in_factor.sum() < 2:
            raise SolveError("rounding hid a weak direction")


def collinear_factor(operator: Operator, G: Array) -> tuple[Operator, Factor]:
    """The factor of a scaled Gram matrix whose columns may be collinear. G is destroyed."""
    columns, bare, G = operator.columns, operator.columns.changed(0.0), np.asarray(G)
    if columns.ridge:
        scale_gram(G, columns.scale * bare.inverse_scale)
    operator, factor = rank.of_gram(operator.with_columns(bare), G)
    confirm_weakest(operator, factor)
    factor = rank.with_null_space(factor, bare, bare.rank_tolerance)
    if columns.ridge:
        factor = ridge.penalised(factor, np.empty((len(factor.R), 0)), bare, columns)[0]
        operator = operator.with_columns(columns)
    return operator, factor


def corrected_factor(operator: Operator, factor: Factor, accuracy: float) -> Factor:
    """A Cholesky factor with its error of u·κ² cut to QR's u·κ, as in CholeskyQR2.

    R⁻ᵀ·AᵀA·R⁻¹ should be the identity. Its columns that the Gram matrix cannot vouch for are
    measured on X, and its own Cholesky factor corrects R.
    """
    V = factor.inverse()
    weak = np.flatnonzero(GRAM_GROWTH * ROUNDOFF * blas.dots(V, V) * factor.largest**2 > accuracy)
    costs = operator.storage.costs
    if ROUNDOFF * factor.condition > accuracy or costs.products(len(weak)) > costs.triangle():
        raise SolveError("the Gram matrix keeps too few digits")
    if not len(weak):
        return factor
    S = np.eye(len(V), order="F")
    S[:, weak] = V.T @ factor.gather(operator.normal(factor.spread(V[:, weak])).product)
    S[weak] = S[:, weak].T.copy()
    if not blas.cholesky(S):
        raise SolveError("the Gram matrix keeps too few digits")
    return factor._replace(R=wrapped.dtrmm(1.0, S, np.triu(factor.R)))


def _scaled(T: Array, columns: Columns) -> tuple[Array, Array]:
    """The scaled system with its ridge. In a square one, a constant gains the equation z = 0."""
    p = columns.p
    T = np.array(T, order="F")
    T[:, :p] *= columns.inverse_scale.T
    if columns.ridge or (columns.constants and len(T) >= p - columns.constants > p // 2):
        diagonal = (columns.penalty**0.5 * columns.inverse_scale)[:, 0] + columns.constant
        T = blas.triangle_with_diagonal(T, diagonal)
    return T[:, :p], T[:, p:]


def triangular_system(
    T: Array, columns: Columns, roundoff: float = 0.0, operator: Operator | None = None
) -> Triangular:
    """From T = [R, QᵀY] of the centred X. `roundoff` is R's. Within it, an operator is asked."""
    square = None
    if columns.ridge and columns.p <= max(WIDE_RIDGE_FEATURES, 2 * len(T)):
        R, C = _scaled(T, columns)
        square = Triangular(Factor.of(R), C, operator)
        if square.factor.condition <= PLAIN_RIDGE_CONDITION:
            return square
    bare = columns.changed(0.0) if columns.ridge else columns
    doubt, (R, C) = max(bare.rank_tolerance, roundoff), _scaled(T, bare)
    tolerance = bare.rank_tolerance if operator else doubt
    checked, factor, top = rank.of_triangle(
        R, C, bare, (tolerance, doubt), operator and operator.with_columns(bare)
    )
    if not columns.ridge:
        return Triangular(rank.with_null_space(factor, bare, tolerance), top, checked)
    # Where the spectrum falls smoothly to zero, a direction at the tolerance still counts.
    gap = factor.smallest > RANK_GAP * tolerance
    if square and not (gap and factor.dependence and len(factor.dependence.free)):
        return square
    if not gap:
        tolerance = ROUNDOFF
        _, factor, top = rank.of_triangle(R, C, bare, (tolerance, tolerance), None)
    factor = rank.with_null_space(factor, bare, tolerance)
    if square:
        # Beside a very weak direction, real entries of a null vector can be dropped as rounding.
        # The plain factor, whose error is about u·κ, is then the more accurate.
        plain_error = ROUNDOFF * square.factor.condition
        if rank.compute_null_residual(factor) > max(ROUNDOFF**0.5, plain_error / 256):
            return square
    return Triangular(*ridge.penalised(factor, top, bare, columns), operator)


def householder_system(problem: Problem) -> tuple[Operator, Factor, Array]:
    """Householder QR of the problem, with its rank decided."""
    operator, T = problem.triangle()
    if problem.wide:  # there are too many null vectors to measure, and few rows to round
        found = triangular_system(T, operator.columns, rank.householder_roundoff(problem.n))
    else:
        roundoff = rank.householder_roundoff(operator.storage.longest_sum)
        found = triangular_system(T, operator.columns, roundoff, operator)
    return found.operator or operator, found.factor, found.C
