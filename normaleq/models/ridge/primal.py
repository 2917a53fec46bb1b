"""The directions of X from the ladder's factor: by eigenvalues where the least penalty makes that
safe, and otherwise by the SVD.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas as wrapped
from scipy.linalg import lapack

from normaleq import memory
from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas
from normaleq.kernels.tuning import (
    EVEN_UNITS,
    GRAM_GROWTH,
    MAX_SVD_ORDER,
    PATH_ACCURACY,
    PATH_CONDITION,
    PATH_MAX_CORRECTION,
    PATH_RANGE,
    PATH_SCALE_RATIO,
    ROUNDOFF,
    TARGET,
)
from normaleq.linalg import ladder, refine
from normaleq.linalg.factor import Factor
from normaleq.methods.outcome import Outcome
from normaleq.problem import Columns, Operator, Problem


class _Inverse(NamedTuple):
    """Stands in for the triangular factor of one penalty, in refinement."""

    root: Array  # root·rootᵀ is the inverse of the scaled Gram matrix, with its ridge
    smallest: float
    condition: float

    @property
    def largest(self) -> float:
        return self.smallest * self.condition

    def solve(self, B: Array) -> Array:
        return np.asarray(self.root @ (self.root.T @ B))


def _compute_left_svd(R: Array, graded: bool) -> tuple[Array, Array]:
    """Return U and σ of the square matrix R.

    If the columns are `graded` in very different units, only Jacobi's method keeps the digits of
    the small singular values (Demmel and Veselić, 1992).
    """
    if not R.size:
        return np.empty((len(R), 0)), np.empty(0)
    if not graded:
        U, values, _, failed = lapack.dgesdd(R, full_matrices=False)
        if not failed:
            return U, values
    values, U, _, scaling, _, failed = lapack.dgejsv(R, joba=2, jobr=0, jobp=0)
    if failed:
        raise SolveError("LAPACK's SVD did not converge")
    return U, values * (scaling[0] / scaling[1])


def _compute_square_root(factor: Factor, columns: Columns, unit: float) -> Array:
    """Return S with S·Sᵀ = R·Rᵀ and independent columns, for the factor R of X/`unit`.

    A dependent column is folded into the columns that it depends on. Left in R, its rounding error
    would act as one more feature, which can outweigh a real feature in smaller units.
    """
    sizes, root = columns.user_scale / unit, factor.root()
    is_independent = ~columns.constant
    if factor.null_space is not None:
        basic, free, _ = factor.null_space.dependence
        is_independent[free] = False
        # [B, B·M] and B·Tᵀ have the same outer product if TᵀT = I + M·Mᵀ. With B's columns in
        # decreasing units, the triangle T adds only smaller columns to each.
        order = np.argsort(-sizes[basic])
        basic, M = basic[order], factor.null_space.in_units[order]
        T = blas.stacked_triangle([np.eye(len(M)), M.T])
        root[:, basic] = (root[:, basic] * sizes[basic]) @ T.T
        sizes[basic] = 1
    return np.asarray(root[:, is_independent] * sizes[is_independent])


@dataclass(frozen=True, eq=False)
class Primal:
    """The fit under the penalty `base`, as a sum over directions. Others shrink each of those."""

    problem: Problem
    base: float
    basis: Array  # V/values, in working units, so that X·basis is U
    values: Array  # √(σ² + base)
    C: Array  # UᵀY
    error: float  # how far U may be from orthonormal
    share_error: float | None  # that of the share that a penalty keeps; None after the SVD
    fit: ladder.Fit  # under the penalty `base`
    rotation: Array  # basis is the factor's inverse times this orthogonal matrix
    svd_error: float = 0.0  # of a row of U, including the error of `rotation`

    @classmethod
    def by_eigenvalues(cls, problem: Problem, ridges: Array) -> Self:
        """Those of the inverse, which are 1/(σ² + base). Rounding spoils only the smallest of them,
        whose directions no penalty here shrinks, so the columns may be in any units.
        """
        memory.require(48 * problem.p**2, f"The eigenvectors of {problem.p:,} features")
        base, accuracy = float(ridges.min()), GRAM_GROWTH * ROUNDOFF * PATH_CONDITION**2
        fit = ladder.climb(replace(problem, ridge=base), ladder.Needs(accuracy, accuracy, False))
        columns, factor = fit.operator.columns, fit.factor
        if columns.unit is not None or not factor.rank(columns):
            raise SolveError("the magnitudes are extreme")
        T = np.asfortranarray(factor.shortest(factor.inverse()) * columns.inverse_scale)
        span = (float(ridges.max()) - base) * float(blas.dots(T, T).max())
        if not span <= PATH_RANGE:
            raise SolveError("the penalties span too much")
        blas.add_gram(M := np.zeros((T.shape[1],) * 2, order="F"), T)
        inverses, W = blas.eigen(M)
        values = np.maximum(inverses, ROUNDOFF * inverses[-1]) ** -0.5
        basis = wrapped.dtrmm(1.0, T, W) if factor.dependence is None else wrapped.dgemm(1.0, T, W)
        error = ROUNDOFF * factor.condition ** (1 if fit.method == "qr" else 2)
        share_error = ROUNDOFF * (float(ridges.max()) - base) * float(inverses[-1])
        C = blas.transposed_times(W, np.asfortranarray(fit.rotated_targets()))
        return cls(problem, base, basis, values, C, error, share_error, fit, W)

    @classmethod
    def by_singular_values(cls, problem: Problem) -> Self:
        """The factor has decided the rank, so no penalty is too small, and 0 is allowed."""
        if (order := min(problem.n, problem.p)) > MAX_SVD_ORDER:
            raise SolveError(
                f"its order of {order:,} exceeds LAPACK's 32-bit limit of {MAX_SVD_ORDER:,}"
            )
        memory.require(56 * order * problem.p, f"The SVD of {problem.p:,} features")
        fit = ladder.climb(problem, ladder.Needs(PATH_ACCURACY, TARGET, False))
        columns, factor = fit.operator.columns, fit.factor
        varying, rank = ~columns.constant, factor.rank(columns)
        sizes = columns.user_scale[varying]
        largest = sizes.max(initial=0) or 1.0
        spread = largest / sizes.min(initial=largest)
        plain = GRAM_GROWTH * ROUNDOFF * factor.condition
        graded = spread > EVEN_UNITS and plain * spread > TARGET
        U, values = _compute_left_svd(_compute_square_root(factor, columns, largest), graded)
        # R⁻¹·U is V/σ, and makes X·basis orthonormal whatever the SVD's own error.
        U = U[:, :rank]
        Z = factor.back_substitute(U) if rank else np.zeros((problem.p, 0))
        basis, C = Z * columns.inverse_scale, U.T @ fit.rotated_targets()
        error = max(plain, min(plain * factor.condition, TARGET) * (fit.method == "cholesky"))
        # The minimum-norm basis can be worse conditioned than the factor's independent columns.
        condition = blas.lengths(Z).max(initial=0) * GRAM_GROWTH
        if rank and not graded:
            condition = max(condition, values[0] / values[rank - 1])
        svd_error = max(error, ROUNDOFF * condition)
        return cls(problem, 0.0, basis, values[:rank] * largest, C, error, None, fit, U, svd_error)

    @property
    def operator(self) -> Operator:
        return self.fit.operator

    def _lengths(self, ridges: Array) -> Array:
        """√(σ² + λ), for each direction and penalty."""
        return np.asarray(np.hypot(self.values[:, None], np.sqrt(ridges - self.base)))

    def compute_shrinkage_fractions(self, ridges: Array) -> Array:
        """Return the fraction of the fit that each penalty removes, as directions × penalties."""
        return np.asarray((np.sqrt(ridges - self.base) / self._lengths(ridges)) ** 2)

    def estimates(self, ridges: Array) -> Array:
        """Features × penalties × targets, unrefined and in working units."""
        kept = (self.values[:, None] / self._lengths(ridges)) ** 2
        shape = len(ridges), self.problem.k
        return (
            self.basis
            @ (kept[:, :, None] * self.C[:, None]).reshape(len(kept), shape[0] * shape[1])
        ).reshape(-1, *shape)

    def refined(self, ridge: float, targets: Array) -> Outcome:
        """The answer for some of the targets, as accurate as `solve` gives it."""
        operator = self.operator.for_targets(targets)
        operator = operator.with_columns(columns := operator.columns.changed(ridge))
        if (columns.scale * self.operator.columns.inverse_scale).max() > PATH_SCALE_RATIO:
            raise SolveError("the ridge outweighs a column by more than the basis can resolve")
        problem, needs = replace(self.problem, k=len(targets), ridge=ridge), ladder.Needs()
        lengths = self._lengths(np.array([ridge]))[:, 0]
        root = self.basis * (self.values / lengths) * columns.scale
        Z = root @ (self.C[:, targets] * (self.values / lengths)[:, None])
        smallest = float(blas.dots(root, root).max(initial=0) or 1) ** -0.5
        if not smallest:
            raise SolveError("the magnitudes are extreme")
        factor, error = self.fit.factor, self.error + (self.share_error or 0)
        inverse = _Inverse(root, smallest, factor.largest / smallest)
        as_good_as_qr = error <= max(TARGET, GRAM_GROWTH**2 * ROUNDOFF * inverse.condition)
        if self.fit.method == "qr" and as_good_as_qr:
            answer = ladder.refined_householder(problem, operator, inverse, Z, needs)
        elif max(ladder.gram_error(operator, inverse, Z), error) <= TARGET:
            answer = refine.unrefined(operator, Z)
        else:
            rate = min(GRAM_GROWTH * error, 0.01)
            answer = ladder.refined_cholesky(problem, operator, inverse, Z, needs, rate)
        if (
            answer.steps
            and not refine.relative(answer.coef * columns.scale - Z, Z) <= PATH_MAX_CORRECTION
        ):
            raise SolveError("refinement with the shared decomposition diverged")
        rank, tied = factor.rank(columns), factor.tied
        facts = rank, inverse.condition, tied, f"one decomposition for every penalty; {answer.how}"
        return Outcome(columns, answer.coef, "svd", *facts, answer.steps, answer.intercept)
