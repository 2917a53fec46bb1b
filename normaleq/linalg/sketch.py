"""Sketch, precondition, and refine once: SPIR of Epperly, Meier and Nakatsukasa (2024).

With R from the QR of a sketch of A, the columns of A·R⁻¹ are nearly orthonormal, so conjugate
gradients gains about √(rows/p) a pass whatever κ is. Rounding in R⁻¹ stalls one such solve at an
error of κ·u of its size. A second, for what the first left, makes the answer backward stable.
"""

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import threads
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import MOST_SKETCH_STEPS, PROBE_LENGTH, PROBES, ROUNDOFF, SKETCH_COPIES
from normaleq.linalg import factorise, refine
from normaleq.linalg.factor import Factor
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.refine import Refined
from normaleq.linalg.spectrum import starts_for
from normaleq.problem import Operator, Problem, exact

_FEWEST_ROWS = 256  # in a sketch, below which its distortion varies widely from draw to draw
_SLOWEST_RATE = 0.01  # κ·u, beyond which a round gains too little
_MOST_ROUNDS = 6


def _preconditioned(operator: Operator, factor: Factor, V: Array) -> Array:
    """R⁻ᵀ·AᵀA·R⁻¹·V, with any ridge."""
    return factor.forward_substitute(operator.hessian_times(factor.back_substitute(V)))


def _correction(
    operator: Operator, factor: Factor, C: Array, enough: Array, most: int
) -> tuple[Array, int]:
    """V with R⁻ᵀ·AᵀA·R⁻¹·V = C, to within `enough`, and the steps that it took."""
    solver = Conjugate(C)
    for steps in range(most):
        solver.stop(solver.rr <= enough**2)
        if not solver.running.any():
            return solver.x, steps
        solver.step(_preconditioned(operator, factor, solver.direction))
    raise SolveError("the preconditioner missed a direction of X")


def require_full_rank(operator: Operator, factor: Factor, most: int) -> None:
    """For a factor that is too rough to show a null direction: random vectors must be recoverable
    from their products with A, which a share of such a direction would not be.
    """
    E = starts_for(factor.R)
    E[operator.columns.constant] = 0
    C, enough = _preconditioned(operator, factor, E), np.full(PROBES, PROBE_LENGTH / 20)
    if not (lengths(_correction(operator, factor, C, enough, most)[0] - E) <= PROBE_LENGTH).all():
        raise SolveError("rounding hid a weak direction")


def refined(
    operator: Operator, factor: Factor, Z: Array, tol: float, extra_precision: bool, most: int
) -> Refined:
    """A round is the last if rounding cannot stall it, or if it begins at rounding's floor.

    Each may take `most` steps.
    """
    rate, inverse, steps = ROUNDOFF * factor.condition, operator.inverse_scale, 0
    if rate > _SLOWEST_RATE:
        raise SolveError(f"the condition is about {factor.condition:.0e}")
    for number in range(_MOST_ROUNDS):
        if extra_precision and number:
            coef = Z * inverse
            found = exact.residual(operator, coef, operator.columns.intercept(coef))
            gradient, mean, squares = found.gradient * inverse, found.mean, found.squares
        else:
            gradient, squares, mean = operator.gradient(Z)
        operator, C = operator.levelled(mean), factor.forward_substitute(gradient)
        # An error in A·z of u·‖A‖·‖z‖ is no more than rounding A would cause.
        goal = lengths(Z) * max(ROUNDOFF * factor.largest / 4, tol * factor.smallest / 4)
        floor = rate * np.sqrt(squares)
        stall = max(rate, 4 * ROUNDOFF) * lengths(C)
        last = number > 0 and (stall <= goal + rate * 16 * floor).all()
        # QR is often well within that bound, so an extra-precise gradient is followed further.
        finer = np.maximum(goal / 16, lengths(Z) * tol * factor.smallest / 4)
        final = np.clip(stall, finer, goal) if extra_precision else goal
        enough = final if last else np.maximum(goal, stall)
        V, taken = _correction(operator, factor, C, enough, most)
        Z, steps = Z - factor.back_substitute(V), steps + taken + 1
        if last:
            how = "refined with extra-precise residuals" if extra_precision else "refined"
            return refine.unrefined(operator, Z)._replace(steps=steps, how=how)
    raise SolveError("refinement did not converge")


def rows_for(problem: Problem) -> int:
    return max(problem.storage.costs.sketch_rows(), _FEWEST_ROWS)


def solve(problem: Problem, tol: float, extra_precision: bool) -> tuple[Operator, Factor, Refined]:
    """The factor is that of the sketch. Where no sketch would be smaller than X, it is X's own."""
    if (rows := rows_for(problem)) >= problem.n:
        operator, factor, C = factorise.householder_system(problem)
        return operator, factor, refine.unrefined(operator, factor.back_substitute(C))
    operator, T = problem.sketch(rows)
    # The roundings of sums with random signs grow as the root of their length.
    longest = max(rows, SKETCH_COPIES * problem.n / rows)
    roundoff = max(8 * ROUNDOFF * longest**0.5, 2 * operator.columns.rank_tolerance)
    factor, C, checked = factorise.triangular_system(T, operator.columns, roundoff, operator)
    operator = (checked or operator).for_iteration()
    start = factor.back_substitute(C)
    answer = threads.with_one_blas_thread(
        lambda: refined(operator, factor, start, tol, extra_precision, MOST_SKETCH_STEPS)
    )
    return operator, factor, answer
