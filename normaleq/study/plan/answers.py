"""What a judge must know of a real problem, worked out off the clock."""

import math
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, lsqr

from normaleq.api import solve
from normaleq.errors import SolveError
from normaleq.inputs import Array, check, is_sparse
from normaleq.kernels import blas
from normaleq.linalg.factor import Factor
from normaleq.problem import prepare
from normaleq.study.cells import Row
from normaleq.study.plan.judges import HeldOut, Reference
from normaleq.study.plan.peers import centred_and_scaled

AGREEMENT = 1e-7  # the most by which the two methods may differ
_SVD_FLOPS = 1e10  # np², up to which a tall problem of full rank is checked by the SVD


def _second_answer(X: Any, y: Array, unique: bool) -> Array:
    """By LAPACK's SVD or by SciPy's LSQR, and none of normaleq's solvers."""
    (n, p), y = X.shape, y - y.mean()
    A, mean, inverse = centred_and_scaled(X)
    tight: Any = {"atol": 1e-15, "btol": 1e-15, "conlim": 0, "iter_lim": 50_000}
    if is_sparse(X):
        return np.asarray(lsqr(A, y, **tight)[0] * inverse)
    A = X - mean
    A *= inverse
    if n < p or n * p * p < _SVD_FLOPS or not unique:
        return np.asarray(linalg.lstsq(A, y, 1e-12, overwrite_a=True)[0] * inverse)
    # A Cholesky factor only preconditions LSQR here, so a shift that keeps it regular is harmless.
    R = np.zeros((p, p), order="F")
    blas.add_gram(R, A)
    R.flat[:: p + 1] += 1e-10
    blas.cholesky(R)

    def divide(v: Array, trans: int = 0) -> Array:
        return np.asarray(linalg.solve_triangular(R, v, trans, check_finite=False))

    AR = LinearOperator((n, p), lambda v: A @ divide(v), lambda r: divide(r @ A, 1), dtype=float)
    return np.asarray(divide(lsqr(AR, y, **tight | {"atol": 1e-12, "iter_lim": 200})[0]) * inverse)


def lengths_of(X: Any) -> Array:
    """Of the centred columns; 0 for a constant one."""
    problem = prepare(check(X, np.zeros(X.shape[0])), True, 0.0)
    return problem.solving(problem.operator).columns.user_scale


def mean_eigenvalue(lengths: Array) -> float:
    """Of XᵀX, from the lengths of X's columns: the unit in which penalties are tried."""
    return float(np.mean(lengths[lengths > 0] ** 2)) if lengths.any() else 1.0


def least_squares(X: Any, y: Array) -> Row:
    """The default solver's answer, once a second method has agreed with it."""
    with warnings.catch_warnings(action="ignore"):
        fit = solve(X, y)
    scale = lengths_of(X)
    unique = bool(fit.rank == np.count_nonzero(scale))
    gap = Reference(X, y, fit.coef, scale, unique).error(_second_answer(X, y, unique))
    if not gap <= AGREEMENT:
        raise SolveError(f"two methods for the reference answer differ by {gap:.0e}")
    facts = {"collinear": not unique, "condition_found": fit.condition, "reference_gap": gap}
    return {"coef": fit.coef, "scale": scale, "unique": unique, "facts": facts}


def ridge_solver(X: Any, y: Array) -> Callable[[float], Array]:
    """Exact ridge coefficients for any penalty. Tall dense X is read once for them all."""
    if is_sparse(X) or len(X) <= X.shape[1]:
        return lambda ridge: solve(X, y, ridge=ridge, tol=1e-8).coef
    problem = prepare(check(X, y), True, 0.0)
    operator, G, B = problem.solving(problem.gram)
    inverse = operator.inverse_scale

    def coefficients(ridge: float) -> Array:
        R = G.copy(order="F")
        R.flat[:: len(R) + 1] += ridge * inverse[:, 0] ** 2
        if not blas.cholesky(R):
            return solve(X, y, ridge=ridge).coef
        return np.asarray((Factor(R, 1, 1, len(R)).solve(B) * inverse)[:, 0])

    return coefficients


def _beyond_rounding(error: float, judge: HeldOut) -> float:
    """Where y has no noise, an error of six digits is as good as the best."""
    return max(error, 1e-12 * float(np.var(judge.y_test)), 1e-300)


def best_ridge(judge: HeldOut, given: float | None = None) -> Row:
    """Walk downhill by factors of ten in the penalty, then try the half steps on either side.

    A penalty that suits the longest column erases the shortest, and the error is flat in between.
    So the walk starts from the better of two penalties: one for the mean column, one for that.
    """
    began, X = time.perf_counter(), judge.X
    if given is not None:
        least = judge.error(solve(X, judge.y, ridge=given).coef) + 1
        return {"ridge": given, "best": _beyond_rounding(least, judge), "facts": {"ridge": given}}
    lengths, coefficients = lengths_of(X), ridge_solver(X, judge.y)
    unit = mean_eigenvalue(lengths)
    shortest = round(math.log10(np.min(lengths[lengths > 0] ** 2 / unit, initial=1)))

    @cache
    def error(power: float) -> float:
        if not shortest - 9 < power < 5:
            return math.inf
        try:
            return judge.error(coefficients(unit * 10**power)) + 1
        except SolveError:
            return math.inf

    power = min(-2.0, shortest - 2.0, key=error)
    for step in 1, 0.5:
        while (better := min(power, power + step, power - step, key=error)) != power:
            power = better
    facts = {"ridge": unit * 10**power, "penalty_seconds": time.perf_counter() - began}
    return {"ridge": facts["ridge"], "best": _beyond_rounding(error(power), judge), "facts": facts}
