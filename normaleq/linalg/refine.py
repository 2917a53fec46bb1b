"""Iterative refinement: correct an answer against X until its error is known to be small.

Each step solves RᵀR·d = gradient with the factor at hand, and shrinks the error by a factor
`rate`. It cannot go below the rounding error of the gradient. Where that floor is above the
goal, or the problem is so small that it costs nothing, the gradient is taken in extra precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import (
    EXTRA_PRECISION,
    MOST_REFINEMENTS,
    REPEATS_GROWTH,
    ROUNDOFF,
    TARGET,
)
from normaleq.linalg.factor import Solver
from normaleq.problem import Operator, exact


class Refined(NamedTuple):
    coef: Array  # in working units
    intercept: Array
    steps: int = 0
    how: str = "accurate as it stands"


def relative(change: Array, of: Array) -> float:
    """The largest relative size of a change, over the targets."""
    return float((lengths(change) / (lengths(of) + 1e-300)).max())


def noise_to_signal(residual_lengths: Array, Z: Array) -> float:
    """‖r‖/‖z‖, which multiplies the rounding error of any product with the residual."""
    return float((residual_lengths / (lengths(Z) + 1e-300)).max())


def least_squares_condition(factor: Solver, residual_lengths: Array, Z: Array) -> float:
    """κ + κ²·‖r‖/‖z‖: the error in z that a relative error of 1 in A would cause (Wedin, 1973)."""
    return factor.condition + noise_to_signal(residual_lengths, Z) / factor.smallest**2


def _iterate(step: Callable[[], tuple[float, float]], rate: float) -> tuple[int, float]:
    """`step` gives its size and the error to stop at. Returns the count and the error left."""
    previous, left, goal, count = 1.0, 1.0, 0.0, 0
    while left > goal and count < MOST_REFINEMENTS:
        (size, goal), count = step(), count + 1
        if count > 1 and not size < previous / 4:
            return count, size
        left, previous = size * min(1.0, max(rate, 4 * size / previous)), size
    return count, left


def unrefined(operator: Operator, Z: Array) -> Refined:
    coef = Z * operator.inverse_scale
    return Refined(coef, operator.columns.intercept(coef))


def in_float64(
    operator: Operator, factor: Solver, Z: Array, rate: float, goal: float
) -> tuple[Refined, float]:
    """Refine Z to the goal, or to the floor. Returns that floor too."""
    Z, floor = Z.copy(), 0.0
    # Sorted rows can give a residual long runs of one sign, whose sums round as repeats do.
    roundoff = max(operator.roundoff, REPEATS_GROWTH * ROUNDOFF)

    def step() -> tuple[float, float]:
        nonlocal floor, operator
        found = operator.gradient(Z)
        operator = operator.levelled(found.mean)
        D = factor.solve(found.product)
        Z[:] -= D
        floor = roundoff * least_squares_condition(factor, np.sqrt(found.squares), Z)
        return relative(D, Z), max(goal / 4, floor)

    steps, left = _iterate(step, rate)
    if not left <= max(goal, 16 * floor):
        raise SolveError("refinement did not converge")
    return unrefined(operator, Z)._replace(steps=steps, how="refined against X in float64"), floor


def in_extra_precision(
    operator: Operator, factor: Solver, start: Refined, rate: float, goal: float, floor: float
) -> tuple[Refined, bool]:
    """Refine past the `floor` of float64. Also says whether the steps converged."""
    columns, inverse = operator.columns, operator.inverse_scale
    coef, intercept = start.coef.copy(), start.intercept.copy()
    goal = max(goal, floor * EXTRA_PRECISION)

    def step() -> tuple[float, float]:
        residual = exact.residual(operator, coef, intercept)
        D = factor.solve(residual.gradient * inverse)
        change = D * inverse
        coef[:] -= change
        if columns.centred:
            intercept[:] += np.einsum("i,ij->j", columns.mean[: columns.p], change) - residual.mean
        return relative(D, coef * columns.scale), goal

    steps, left = _iterate(step, rate)
    refined = Refined(coef, intercept, start.steps + steps, "refined with extra-precise residuals")
    return refined, left <= max(TARGET / 4, goal, floor / 64)
