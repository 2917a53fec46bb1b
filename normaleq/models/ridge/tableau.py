"""Leave-one-out residuals whose accuracy does not depend on the weights or the column units.

Ridge regression is weighted least squares on n data equations and p penalty equations θⱼ = 0, whose
weight is λ. Choose p of the equations as a basis, and express the others in it, so that the
weighted matrix becomes [I; T]. With K = I + T·Tᵀ and d = b_nonbasic − T·b_basic, every equation has

    residual = zᵀ·K⁻¹·d,    1 − leverage = zᵀ·K⁻¹·z,

where z is a unit vector for a nonbasic equation, and minus its column of T for a basic one. No
leverage is subtracted from 1. Exchanging equations until no entry of T is large makes K
well-conditioned for any weights, and a leverage near 1 appears as a small column of T, which keeps
its relative accuracy.

The exchanges are Gaussian elimination with rook pivoting. Each entry carries the magnitude of the
terms that formed it. An entry within rounding error of that magnitude is an exact zero, so exactly
dependent rows and columns stay dependent.
"""

from typing import Any, NamedTuple

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    TABLEAU_MAX_ENTRY,
    TABLEAU_OUTLIER_RATIO,
    TABLEAU_ZERO_RIDGE,
)
from normaleq.problem.columns import unit_for

_WEIGHT_RANGE = 1e-150, 1e150  # of a penalty equation, so that ratios of weights stay finite


class Equations(NamedTuple):
    """The data equations A·θ = Y. With an intercept, its column is the last of A."""

    A: Array
    Y: Array
    root_weights: Array
    magnitudes: Array  # the error of an entry of A is at most `tolerance` times its magnitude
    tolerance: float
    has_intercept: bool


class Tableau:
    """The unweighted nonbasic equations as combinations of the basic ones.

    Equations are numbered with the data first, then the penalties, then the intercept.
    """

    def __init__(self, equations: Equations) -> None:
        row_count, column_count = equations.A.shape
        column_units = unit_for(equations.magnitudes.max(axis=0))
        self._entries = np.multiply(equations.A, column_units, order="C")
        self._magnitudes = np.multiply(equations.magnitudes, column_units, order="C")
        self._tolerance = equations.tolerance
        self._nonbasic = np.arange(row_count)
        self._basic = row_count + np.arange(column_count)
        self._row_count, self._column_units = row_count, column_units
        # The first pivots must be data equations, so the penalties start with the least weight.
        self._root_weights = np.r_[equations.root_weights, np.full(column_count, _WEIGHT_RANGE[0])]
        self._target_units = unit_for(np.abs(equations.Y).max(axis=0))
        self._targets = equations.Y * (equations.root_weights[:, None] * self._target_units)
        smallest_entry = np.abs(equations.A).min(initial=1.0, where=equations.A != 0)
        self._min_root_ridge = TABLEAU_ZERO_RIDGE * smallest_entry * equations.root_weights.min()
        self._exchange_outliers(column_count - equations.has_intercept)
        if equations.has_intercept:
            self._eliminate_intercept()

    def compute_loo_residuals(self, ridges: Array, rows: Array) -> Array:
        """Return the unweighted residuals of the equations `rows`, as penalties × rows × targets.

        The penalties are visited in decreasing order, so each basis is close to the previous one.
        """
        residuals = np.empty((len(ridges), len(rows), len(self._target_units)))
        for index in np.argsort(-ridges).tolist():
            root_ridge = max(ridges[index] ** 0.5, self._min_root_ridge)
            penalty_weights = np.clip(root_ridge * self._column_units, *_WEIGHT_RANGE)
            self._root_weights[self._row_count :] = penalty_weights
            residuals[index] = self._score_rows(self._exchange_until_bounded(), rows)
        return residuals

    def _exchange_outliers(self, feature_count: int) -> None:
        """Pivot first on each entry that dominates its column.

        Another pivot in its row would add multiples of it to the column's small entries.
        """
        if self._row_count < 3:
            return
        weighted = np.abs(self._entries[:, :feature_count])
        weighted *= self._root_weights[: self._row_count, None]
        second, first = np.partition(weighted, -2, axis=0)[-2:]
        ratios = np.divide(first, second, out=np.zeros(feature_count), where=second > 0)
        rows = weighted.argmax(axis=0)
        remaining = self._row_count - 1  # one row must stay for the intercept
        for column in np.argsort(-ratios)[: np.count_nonzero(ratios > TABLEAU_OUTLIER_RATIO)]:
            row = rows[column]
            if (
                remaining
                and self._nonbasic[row] == row
                and self._weigh_column(column).argmax() == row
            ):
                self._exchange_equations(row, column)
                remaining -= 1

    def _eliminate_intercept(self) -> None:
        """Move the intercept out of the basis and drop its equation, which has no weight."""
        column = len(self._basic) - 1
        self._exchange_equations(row := int(self._weigh_column(column).argmax()), column)
        self._entries, self._magnitudes, self._nonbasic = (
            np.delete(array, row, axis=0)
            for array in (self._entries, self._magnitudes, self._nonbasic)
        )

    def _flush_rounding_errors(self, index: tuple[int | slice, int | slice]) -> Array:
        """Zero the entries at `index` that are within rounding error, and return a view of all."""
        entries, magnitudes = self._entries[index], self._magnitudes[index]
        is_zero = np.abs(entries) <= self._tolerance * magnitudes
        entries[is_zero] = magnitudes[is_zero] = 0
        return entries

    def _weigh_column(self, column: int) -> Array:
        """Return the absolute values of a column of T."""
        entries = np.abs(self._flush_rounding_errors((slice(None), column)))
        weights = self._root_weights
        return np.asarray(entries * weights[self._nonbasic] / weights[self._basic[column]])

    def _weigh_row(self, row: int) -> Array:
        """Return the absolute values of a row of T."""
        entries = np.abs(self._flush_rounding_errors((row, slice(None))))
        weights = self._root_weights
        return np.asarray(entries * weights[self._nonbasic[row]] / weights[self._basic])

    def _find_rook_pivot(self, column: int) -> tuple[int, int] | None:
        """Return an entry of T that is the largest in its row and its column, from `column` on.

        Return None if no entry of `column` exceeds TABLEAU_MAX_ENTRY.
        """
        while True:
            in_column = self._weigh_column(column)
            if not in_column[row := int(in_column.argmax())] > TABLEAU_MAX_ENTRY:
                return None
            in_row = self._weigh_row(row)
            if not in_row.max() > in_row[column]:
                return row, column
            column = int(in_row.argmax())

    def _exchange_until_bounded(self) -> Array:
        """Return T, with no entry above TABLEAU_MAX_ENTRY.

        Each exchange multiplies the determinant of the basis by more than that, so the loop ends.
        """
        while True:
            T = self._flush_rounding_errors((slice(None), slice(None)))
            T = T * self._root_weights[self._nonbasic, None]
            T /= self._root_weights[self._basic]
            maxima = np.maximum(T.max(axis=0), -T.min(axis=0))
            if not (count := np.count_nonzero(maxima > TABLEAU_MAX_ENTRY)):
                return T
            for column in np.argsort(-maxima)[: min(count, len(T))].tolist():
                if pivot := self._find_rook_pivot(column):
                    self._exchange_equations(*pivot)

    def _exchange_equations(self, row: int, column: int) -> None:
        """Swap the nonbasic equation at `row` with the basic equation at `column`."""
        entries, magnitudes = self._entries, self._magnitudes
        pivot_row = self._flush_rounding_errors((row, slice(None))).copy()
        pivot, row_sizes = pivot_row[column], np.abs(pivot_row)
        amplification = magnitudes[row, column] / abs(pivot)
        row_magnitudes = np.maximum(magnitudes[row], row_sizes * amplification)
        multipliers = self._flush_rounding_errors((slice(None), column)) / pivot
        multiplier_magnitudes = np.maximum(
            magnitudes[:, column] / abs(pivot), np.abs(multipliers) * amplification
        )
        updated, step = np.flatnonzero(multipliers), max(1, BLOCK_BYTES // (64 * len(pivot_row)))
        for start in range(0, len(updated), step):
            rows: Any = updated[start : start + step]
            if rows[-1] - rows[0] < len(rows):  # a slice is updated in place
                rows = slice(rows[0], rows[-1] + 1)
            entries[rows] -= multipliers[rows, None] * pivot_row
            terms = np.abs(multipliers[rows, None]) * row_magnitudes
            np.maximum(terms, multiplier_magnitudes[rows, None] * row_sizes, out=terms)
            magnitudes[rows] = np.maximum(terms, magnitudes[rows], out=terms)
        entries[row], magnitudes[row] = -pivot_row / pivot, row_magnitudes / abs(pivot)
        entries[:, column], magnitudes[:, column] = multipliers, multiplier_magnitudes
        entries[row, column], magnitudes[row, column] = 1 / pivot, amplification / abs(pivot)
        self._nonbasic[row], self._basic[column] = self._basic[column], self._nonbasic[row]

    def _score_rows(self, T: Array, rows: Array) -> Array:
        nonbasic_data = np.flatnonzero(self._nonbasic < self._row_count)
        basic_data = np.flatnonzero(self._basic < self._row_count)
        D = -(T[:, basic_data] @ self._targets[self._basic[basic_data]])
        D[nonbasic_data] += self._targets[self._nonbasic[nonbasic_data]]
        positions = np.argsort(np.concatenate([self._nonbasic, self._basic]))[rows]
        is_basic = positions >= len(T)
        Z = np.zeros((len(T), len(rows)), order="F")
        Z[:, is_basic] = -T[:, positions[is_basic] - len(T)]
        Z[positions[~is_basic], ~is_basic] = 1
        scales = np.abs(Z).max(axis=0)  # so that the squares of a small column do not underflow
        R = np.eye(len(T), order="F")
        blas.add_gram(R, T.T)
        if not blas.cholesky(R):
            raise SolveError("the ratios of the weights, the ridges and X overflow float64")
        Z, D = blas.divide(R, Z / scales, True), blas.divide(R, D, True)
        divisors = blas.dots(Z, Z) * scales * self._root_weights[rows]
        return np.asarray(Z.T @ D / divisors[:, None] / self._target_units)
