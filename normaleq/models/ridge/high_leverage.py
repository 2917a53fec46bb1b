"""Leave-one-out for rows whose leverage is near 1, such as the only member of a category.

Their residual r and their 1 − h are both tiny, so subtraction would lose the digits of each. The
SVD still scores them under most penalties, with an error bound. Under any penalty for which the
bound is too large, one `Tableau` scores them all.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from normaleq.devices import to_host
from normaleq.inputs import Array
from normaleq.kernels import blas
from normaleq.kernels.tuning import ROUNDOFF
from normaleq.models.ridge.equations import compute_tableau_residuals, gather_rows
from normaleq.models.ridge.leave_one_out import ShrinkageFactors, get_loo_tolerance
from normaleq.problem import Operator, Problem


def check_error_bounds(
    problem: Problem, residuals: Array, errors: Array, root_weights: Array, other_squares: Array
) -> Array:
    """Return, for each penalty, whether the `errors` of all the weighted `residuals` are tolerable.

    An error is compared with its residual, or with the RMS residual of all rows if that is larger.
    """
    rms = np.sqrt((other_squares + (residuals**2).sum(axis=1)) / problem.total)
    sizes = np.maximum(np.abs(residuals), rms[:, None] * root_weights[:, None])
    is_tolerable = (errors <= get_loo_tolerance(problem) * sizes) & np.isfinite(sizes)
    return np.asarray(is_tolerable.all(axis=(1, 2)))


def _find_singletons(X: Array, nonzero_counts: Array) -> Array:
    """Return a mask of the rows of X that hold a column's only nonzero value.

    Each alone fixes a direction. That also holds once the rows found earlier are removed.
    """
    is_singleton = np.zeros(len(X), bool)
    while (is_new := X[:, nonzero_counts == 1].any(axis=1) & ~is_singleton).any():
        is_singleton |= is_new
        nonzero_counts = nonzero_counts - np.count_nonzero(X[is_new], axis=0)
    return is_singleton


class _UnpenalisedRows(NamedTuple):
    """1 − h and r of the high-leverage rows without a penalty, and their absolute errors."""

    one_minus_leverage: Array
    residuals: Array
    leverage_errors: Array
    residual_errors: Array


@dataclass(frozen=True, eq=False)
class HighLeverageRows:
    """Some rows of U, from the SVD of X without a penalty."""

    problem: Problem
    operator: Operator
    basis: Array  # X·basis = U
    singular_values: Array
    C: Array  # UᵀY
    error: float  # of a row of U, in the 2-norm
    dependent_columns: Array | None
    rows: Array
    root_weights: Array
    U: Array
    block_height: int  # rows per block in a pass over X

    def compute_loo_residuals(self, ridges: Array, other_squares: Array) -> Array:
        """Return weighted residuals in working units, as penalties × rows × targets.

        `other_squares` are the other rows' summed squares, as penalties × targets.
        """
        residuals, errors = self._score_by_svd(ridges, self._unpenalised)
        is_accurate = check_error_bounds(
            self.problem, residuals, errors, self.root_weights, other_squares
        )
        if not is_accurate.all():
            residuals[~is_accurate] = compute_tableau_residuals(
                self.problem, self.operator.columns, self.rows, ridges[~is_accurate]
            )
        return residuals

    @cached_property
    def _unpenalised(self) -> _UnpenalisedRows:
        """Use h·(1 − h) = Σ Hᵢⱼ² and h·rᵢ = −Σ Hᵢⱼ·rⱼ over j ≠ i, for the hat matrix H."""
        (n, p, k), columns, count = self.operator.storage.shape, self.operator.columns, len(self.U)
        squares, sums, max_residuals = np.zeros(count), np.zeros((count, k)), np.zeros(k)
        if len(self.singular_values) == columns.most_rank:  # every row is interpolated
            return _UnpenalisedRows(squares, sums, squares, sums)
        V, level = self.basis @ np.hstack([self.U.T, self.C]), columns.centred / columns.total
        for block in self.operator.row_products(V, 0, n, self.block_height):
            block_rows, root_weights, products, Y = map(to_host, block)
            H = products[:, :count] + np.outer(root_weights, self.root_weights * level)
            H[block_rows[:, None] == self.rows] = 0
            residuals = Y - products[:, count:]
            squares += blas.dots(H, H)
            sums -= H.T @ residuals
            max_residuals = np.maximum(max_residuals, np.abs(residuals).max(axis=0))
        # Column i of H is X·z. Its rounding error is proportional to ‖z‖ in scaled units.
        Z, X = V[:, :count] * columns.scale, gather_rows(self.operator.storage.X, self.rows)
        z_norms = np.hypot(1, blas.lengths(Z))
        # If X·z is zero in the other rows by their own rank rule, row i alone fixes a direction.
        remaining_norms, counts = self._compute_remaining_norms(X), self._count_nonzeros()
        limits = columns.rank_tolerance * blas.lengths(Z * remaining_norms.T)
        is_nonzero = ~(
            (np.sqrt(squares) + ROUNDOFF * z_norms <= limits) | _find_singletons(X, counts)
        )
        leverage = (1 + np.sqrt(1 - 4 * squares)) / 2
        residual_errors = np.outer(4 * ROUNDOFF * z_norms, max_residuals)
        residual_errors += np.outer(self.error * (np.sqrt(squares) + self.error), columns.norms[p:])
        if self.dependent_columns is not None:
            # An outlier can make columns look dependent that are independent without its row.
            suspects = self.dependent_columns[counts[self.dependent_columns] > 1]
            is_outlier = (remaining_norms[:, suspects] == 0).any(axis=1)
            is_nonzero[is_outlier], residual_errors[is_outlier] = True, np.inf
        return _UnpenalisedRows(
            is_nonzero * squares / leverage,
            is_nonzero[:, None] * sums / leverage[:, None],
            is_nonzero * self.error * (2 * np.sqrt(squares) + self.error),
            is_nonzero[:, None] * residual_errors,
        )

    def _count_nonzeros(self) -> Array:
        """Return each column's number of nonzero values in the rows with weight."""
        storage = self.operator.storage
        is_nonzero = storage.X != 0
        if storage.weights is not None:
            is_nonzero = is_nonzero[np.flatnonzero(storage.weights)]
        return np.asarray(to_host(is_nonzero.sum(0)))

    def _compute_remaining_norms(self, X: Array) -> Array:
        """Return, for each row of X, lower bounds on the scaled column norms without that row."""
        columns, weights = self.operator.columns, self.root_weights[:, None] ** 2
        X = X if columns.unit is None else X * columns.unit[: columns.p]
        scaled = (X - columns.mean[: columns.p]) * columns.inverse_scale.T
        margins = 1 - columns.centred * weights / columns.total
        remaining = np.maximum(margins - weights * scaled**2 - ROUNDOFF**0.5, 0)
        return np.asarray(np.sqrt(remaining / np.maximum(margins, ROUNDOFF)))

    def _score_by_svd(self, ridges: Array, base: _UnpenalisedRows) -> tuple[Array, Array]:
        """Return the leave-one-out residuals and first-order bounds on their errors."""
        columns, root_ridges = self.operator.columns, np.sqrt(ridges)
        lengths = np.hypot(self.singular_values[:, None], root_ridges)
        residuals = np.empty((len(ridges), *base.residuals.shape))
        errors, is_interpolated = np.empty_like(residuals), base.leverage_errors == 0
        # If r and 1 − h are exactly zero without a penalty, the common factor λ cancels.
        min_lengths = lengths.min(axis=0, initial=np.inf)
        for mask, numerators in (is_interpolated, min_lengths), (~is_interpolated, root_ridges):
            if not mask.any():
                continue
            fractions, U = (numerators / lengths) ** 2, self.U[mask]
            rows = _UnpenalisedRows(*(values[mask] for values in base))
            shrinkage = ShrinkageFactors(fractions, self.C, fractions, None)
            scores = shrinkage.score_rows(U, rows.one_minus_leverage, rows.residuals, True)
            residuals[:, mask] = scores.residuals
            squared = fractions.T**2
            shrunk_norms = np.sqrt(squared @ (U * U).T)[:, :, None]  # of f·U, for each row
            numerator_errors = rows.residual_errors + self.error * (
                np.sqrt(squared @ self.C**2)[:, None] + shrunk_norms * columns.norms[columns.p :]
            )
            denominator_errors = rows.leverage_errors[:, None] + 2 * self.error * shrunk_norms
            denominators = rows.one_minus_leverage + fractions.T @ (U * U).T
            errors[:, mask] = numerator_errors + np.abs(residuals[:, mask]) * denominator_errors
            errors[:, mask] /= denominators[:, :, None]
        return residuals, errors
