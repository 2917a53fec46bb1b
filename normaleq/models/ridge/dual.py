"""More features than rows: θ = Xᵀa, where (X·Xᵀ + λ)·a = y, for many penalties λ.

Without a penalty every row is fitted exactly, so λ cancels from r = λ·a and from 1 − h. The error
at a row that is left out is aᵢ over the i-th diagonal entry of the inverse.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas as wrapped

from normaleq import memory
from normaleq.errors import SolveError
from normaleq.inputs import Array, is_sparse
from normaleq.kernels import blas, threads
from normaleq.kernels.tuning import FEW_PENALTIES, PATH_CONDITION, PATH_FLOOR, ROUNDOFF, TARGET
from normaleq.linalg import factorise
from normaleq.linalg.factor import Factor, Solver
from normaleq.methods import wide
from normaleq.methods.outcome import Outcome
from normaleq.models.ridge.leave_one_out import (
    LooScores,
    ShrinkageFactors,
    combine_scores,
    get_loo_tolerance,
)
from normaleq.problem import Operator, Problem
from normaleq.problem.transposed import Transposed

_DEPENDENT = "the rows are nearly dependent"


class _Eigen(NamedTuple):
    """X·Xᵀ plus a penalty, as U·diag(squares)·Uᵀ."""

    U: Array
    squares: Array

    @property
    def largest(self) -> float:
        return float(self.squares[-1]) ** 0.5

    @property
    def smallest(self) -> float:
        return max(float(self.squares[0]), 1e-300) ** 0.5

    @property
    def condition(self) -> float:
        return self.largest / self.smallest

    def solve(self, B: Array) -> Array:
        return np.asarray(self.U @ (self.U.T @ B / self.squares[:, None]))


@dataclass(frozen=True, eq=False)
class Dual:
    """A few penalties get a Cholesky factor each. More share the eigenvectors of X·Xᵀ."""

    problem: Problem
    rows: Transposed
    Y: Array
    factor: Callable[[float], Solver]
    lifted: float  # the eigenvalue that √w was given, in place of the 0 that centring left it

    @classmethod
    def of(cls, problem: Problem, ridges: Array) -> Self:
        n, few = problem.n, len(set(ridges.tolist())) <= FEW_PENALTIES
        memory.require(8 * n * n * (3 + few * len(ridges)), f"X·Xᵀ of {n:,} rows")
        operator, storage = problem.operator(), problem.storage
        if operator.columns.unit is not None or n <= problem.intercept:
            raise SolveError("the magnitudes are extreme")
        if operator.columns.constants == problem.p:
            raise SolveError("every column is constant")
        rows = Transposed.of(
            operator, copy=not (is_sparse(storage.X) or storage.on_device or threads.held())
        )
        K, lifted = rows.gram(np.float64), 0.0
        if problem.intercept:  # as the largest eigenvalue it is easy to drop
            lifted = float(K.trace()) / n if few else 3 * float(blas.dots(K, K).sum()) ** 0.5
            wrapped.dsyr(lifted / problem.total, rows.root[:, 0], a=K, overwrite_a=True)
        factors: dict[float, Solver] = {}
        if few:
            for ridge in ridges.tolist():
                G = K.copy(order="F")
                G.flat[:: n + 1] += ridge
                factors[ridge] = factorise.cholesky_factor(G)
        else:
            squares, U = blas.eigen(K)
            U, squares = U[:, : n - problem.intercept], squares[: n - problem.intercept]
            factors = {ridge: _Eigen(U, squares + ridge) for ridge in ridges.tolist()}
        if not (condition := factors[float(ridges.min())].condition) <= PATH_CONDITION:
            raise SolveError(_DEPENDENT)
        # Eigenvectors, unlike a Cholesky factor, mix the heavy rows' errors into the light rows.
        growth = 1 if few else min(condition, float(rows.root.max() / rows.root.min()))
        if condition**2 * growth > PATH_CONDITION**2:
            raise SolveError("the weights span too many decades")
        return cls(problem, rows, rows.targets(), factors.__getitem__, lifted)

    @property
    def operator(self) -> Operator:
        return self.rows.operator

    def estimates(self, ridges: Array) -> Array:
        """Features × penalties × targets, unrefined and in working units."""
        A = np.hstack([self.factor(ridge).solve(self.Y) for ridge in ridges.tolist()])
        return self.rows.transposed_times(A).reshape(self.problem.p, len(ridges), -1)

    def predictions(self, X: Array, ridges: Array) -> Iterator[Array]:
        """For new rows, from their products with the fitted ones, and so without coefficients."""
        columns = self.operator.columns
        cross = self.rows.times(((X - columns.mean[: columns.p]) * ~columns.constant).T).T
        first = self.factor(float(ridges[0]))
        if isinstance(first, _Eigen):
            cross, C = cross @ first.U, first.U.T @ self.Y
        for factor in map(self.factor, ridges.tolist()):
            A = C / factor.squares[:, None] if isinstance(factor, _Eigen) else factor.solve(self.Y)
            yield cross @ A + columns.mean[columns.p :]

    def refined(self, ridge: float, targets: Array) -> Outcome:
        """The answer for some of the targets."""
        operator, factor = self.operator.for_targets(targets), self.factor(ridge)
        rows = replace(self.rows, operator=operator.with_columns(operator.columns.changed(ridge)))
        problem = replace(self.problem, k=len(targets), ridge=ridge)
        rate = ROUNDOFF * factor.condition**2
        return wide.refined(problem, rows, factor, rate, TARGET, PATH_FLOOR)

    def score_leave_one_out(self, ridges: Array, keep_residuals: bool) -> LooScores:
        factors, n = self._get_loo_factors(ridges), len(self.Y)
        if not isinstance(first := factors[0], _Eigen):
            return LooScores.from_residuals(self.iter_loo_residuals(ridges), keep_residuals)
        squares = np.column_stack([factor.squares for factor in factors])  # type: ignore[attr-defined]
        shrinkage = ShrinkageFactors.from_fractions(squares[0] / squares, first.U.T @ self.Y)

        def score_chunk(start: int, stop: int) -> tuple[Array, LooScores]:
            U, zeros = first.U[start:stop], np.zeros(stop - start)
            return np.arange(start, stop), shrinkage.score_rows(U, zeros, None, keep_residuals)

        worker_count = threads.workers(8 * n * self.Y.size)
        return combine_scores(threads.over_rows(score_chunk, n, worker_count), n)

    def iter_loo_residuals(self, ridges: Array) -> Iterator[Array]:
        """Yield each penalty's weighted residuals, as rows × targets."""
        factors = self._get_loo_factors(ridges)
        if not isinstance(first := factors[0], _Eigen):
            yield from map(self._compute_loo_residuals, factors, ridges, strict=True)
            return
        C, U_squared = first.U.T @ self.Y, first.U**2
        for factor in factors:
            assert isinstance(factor, _Eigen)
            fractions = factor.squares[0] / factor.squares
            residuals = first.U @ (fractions[:, None] * C)
            residuals /= (U_squared @ fractions)[:, None]
            yield residuals

    def _get_loo_factors(self, ridges: Array) -> list[Solver]:
        """Return each penalty's factor, or raise SolveError if one is too inaccurate."""
        problem, condition = self.problem, self.factor(float(ridges.min())).condition
        # The intercept alone gives a row the leverage weight/total, which is subtracted from 1.
        margin = 1 - problem.intercept * float(self.rows.root.max()) ** 2 / problem.total
        if not ROUNDOFF * condition**2 <= get_loo_tolerance(problem) * margin:
            raise SolveError(f"its condition of {condition**2:.0e} is too large for leave-one-out")
        return [self.factor(ridge) for ridge in ridges.tolist()]

    def _compute_loo_residuals(self, factor: Solver, ridge: float) -> Array:
        assert isinstance(factor, Factor)
        inverse, problem = factor.inverse(), self.problem
        diagonal = blas.dots(inverse.T, inverse.T)[:, None]
        if problem.intercept:
            diagonal -= self.rows.root**2 / (problem.total * (self.lifted + ridge))
        half = wrapped.dtrmm(1.0, inverse, self.Y, trans_a=True)
        return np.asarray(wrapped.dtrmm(1.0, inverse, half, overwrite_b=True) / diagonal)
