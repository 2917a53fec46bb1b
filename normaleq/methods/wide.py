"""More features than rows: θ = Xᵀa, where (X·Xᵀ + ridge)·a = y, in the user's units.

Any θ of that form is the shortest that fits as it does. So a factor of the n × n matrix need only
be good enough for refinement, and as on the ladder, the cheapest is tried first. None is trusted
unless it shows the rows to be independent.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas, threads
from normaleq.kernels.costs import Costs
from normaleq.kernels.tuning import (
    DUAL_CONDITION,
    EXTRA_PRECISION,
    MOST_REFINEMENTS,
    NARROW_ROUNDOFF,
    OWN_MATRIX_FEATURES,
    ROUNDOFF,
    SLOWEST_RATE,
    TARGET,
)
from normaleq.linalg import factorise, refine
from normaleq.linalg.factor import Factor, Solver
from normaleq.linalg.refine import relative
from normaleq.linalg.routes import Route
from normaleq.methods.outcome import Outcome, Settings
from normaleq.problem import Columns, Problem
from normaleq.problem.transposed import Transposed

_DEPENDENT = "the rows are nearly dependent"


def _by_cholesky(problem: Problem, C: Transposed, precision: Any) -> tuple[Factor, float]:
    """A factor, and the most that a step of refinement with it leaves of the error."""
    K = C.gram(precision)
    longest = float(K.diagonal().max()) ** 0.5
    if problem.intercept:  # centring made √w a null vector; neither Y nor Xᵀ sees it
        size = float(K.trace()) / len(K) / problem.total
        get_blas_funcs("syr", dtype=K.dtype)(size, C.root[:, 0], a=K, overwrite_a=True)
    K.flat[:: len(K) + 1] += problem.ridge
    if not blas.cholesky(K):
        raise SolveError(_DEPENDENT)
    factor, moved = Factor.of(K), NARROW_ROUNDOFF[np.dtype(precision).name] * longest
    rate = factorise.squaring_error(factor) + moved / (factor.smallest + 1e-300)
    if not rate <= SLOWEST_RATE[K.dtype.name]:
        raise SolveError(_DEPENDENT)
    return factor, rate


def _by_householder(problem: Problem, C: Transposed) -> tuple[Factor, float]:
    R = C.triangle()
    if problem.intercept:
        size = (float(blas.dots(R, R).mean()) / problem.total) ** 0.5
        R = blas.stacked_triangle([R, size * C.root.T])
    if len(R) < problem.n or not (factor := Factor.of(R)).condition <= DUAL_CONDITION:
        raise SolveError(_DEPENDENT)
    return factor, 1.0


class _Woodbury(NamedTuple):
    """A solver for the scaled columns, from the factor of K = X·Xᵀ + λ.

    It rests on (XᵀX + λ)⁻¹ = (I − XᵀK⁻¹X)/λ.
    """

    C: Transposed
    of_rows: Solver
    largest: float
    smallest: float

    @property
    def condition(self) -> float:
        return self.largest / self.smallest

    def solve(self, B: Array) -> Array:
        C, columns = self.C, self.C.operator.columns
        G = B * columns.scale
        G -= C.transposed_times(self.of_rows.solve(C.times(G)))
        return np.asarray(G * (columns.scale / columns.ridge))


def _refined_as_tall(C: Transposed, factor: Solver, A: Array, coef: Array, tol: float) -> Outcome:
    """Dependent rows make a as large as y/ridge, and refining a cannot see how Xᵀa was rounded.
    So θ itself is refined, with the gradient in extra precision.
    """
    operator, columns = C.operator, C.operator.columns
    solver = _Woodbury(C, factor, columns.p**0.5, columns.ridge**0.5 / columns.scale.max())
    residuals = columns.ridge * blas.lengths(A)
    floor = ROUNDOFF * refine.least_squares_condition(solver, residuals, coef * columns.scale)
    rate = 2 * ROUNDOFF * factor.largest**2 / columns.ridge
    if rate <= SLOWEST_RATE["float64"] and floor * EXTRA_PRECISION <= tol:
        start = refine.Refined(coef, columns.intercept(coef))
        found, converged = refine.in_extra_precision(operator, solver, start, 1.0, tol / 4, 0.0)
        if converged:
            outcome = _outcome(columns, found.coef, found.how, found.steps)
            return outcome._replace(intercept=found.intercept)
    raise SolveError(_DEPENDENT)


def _outcome(columns: Columns, coef: Array, how: str, steps: int) -> Outcome:
    reason = f"with more features than rows, X·Xᵀ is the smaller matrix; {how}"
    varying = np.flatnonzero(~columns.constant)
    tied = varying if len(varying) > columns.most_rank else None
    return Outcome(columns, coef, "cholesky", columns.most_rank, None, tied, reason, steps)


def refined(
    problem: Problem, C: Transposed, factor: Solver, rate: float, tol: float, allowed: float
) -> Outcome:
    """Refine until the scaled coefficients stop moving. Rounding X would move them as far as the
    steps then do. With a ridge, rows may be dependent, and rounding may move them by `allowed`.
    """
    columns, Y = C.operator.columns, C.targets()
    floor = allowed / 4 if problem.ridge else 4 * ROUNDOFF * factor.condition
    A = factor.solve(Y)
    coef, previous, size = C.transposed_times(A), np.inf, 1.0
    growth = max(factor.condition, factor.largest * relative(A, coef))
    if problem.ridge and ROUNDOFF * growth > allowed:
        return _refined_as_tall(C, factor, A, coef, allowed)
    for step in range(MOST_REFINEMENTS):
        stalled, left = not size < previous / 4, size * max(rate, 4 * size / previous)
        done = size <= max(tol / 4, floor * stalled) or left <= tol / 16
        if done if step else rate <= tol / 2:
            break
        if stalled or step + 1 == MOST_REFINEMENTS:
            raise SolveError("refinement did not converge")
        change = factor.solve(Y - C.times(coef) - problem.ridge * A)
        A, update = A + change, C.transposed_times(change)
        coef += update
        previous, size = size, relative(update * columns.scale, coef * columns.scale)
    return _outcome(columns, coef, "refined against X", step)


def routes(problem: Problem, settings: Settings) -> Iterator[Route[Outcome]]:
    (n, p, k), storage, tol = problem.storage.shape, problem.storage, settings.tol or TARGET
    operator = cache(problem.operator)
    rows = cache(lambda copy: Transposed.of(operator(), copy))

    def solve(factorise: Callable[[Problem, Transposed], tuple[Factor, float]], copy: bool) -> Any:
        if operator().columns.unit is not None:
            raise SolveError("the magnitudes are extreme")
        factor, rate = factorise(problem, rows(copy))
        return refined(problem, rows(copy), factor, rate, tol, tol)

    def cholesky(precision: Any, packed: bool) -> Callable[[], Outcome]:
        run = partial(
            solve, partial(_by_cholesky, precision=precision), not (packed or storage.on_device)
        )
        return partial(threads.with_one_blas_thread, run) if packed else run

    if precision := storage.is_compiled and storage.narrow_precision:
        costs = Costs(p, n, storage.costs.per_pass)  # a step reads X twice
        cheaper = costs.gram(precision, 0) + 4 * costs.products(k) < costs.gram(np.float64, 0)
        if cheaper and (precision is np.int16 or threads.splits_rows(p, n)):
            yield Route(f"{np.dtype(precision).name} Cholesky of X·Xᵀ", cholesky(precision, True))
    yield Route(
        "Cholesky of X·Xᵀ", cholesky(np.float64, bool(precision) and n <= OWN_MATRIX_FEATURES)
    )
    if not problem.ridge:
        yield Route("QR of Xᵀ", lambda: solve(_by_householder, True)._replace(method="qr"))
