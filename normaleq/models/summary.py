"""Some rows reduced to what a fit needs of them, in O(p²) numbers. Summaries add up."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels.blas import lengths, merged_triangle, stacked_triangle
from normaleq.kernels.tuning import BLOCK_BYTES, TARGET
from normaleq.linalg import factorise, ladder, rank
from normaleq.methods.outcome import Outcome, from_factor
from normaleq.problem import Columns, Problem
from normaleq.problem.columns import require_ridge_in_range, unit_for

# More rows may move the answer, so the factor must be as accurate as the answer is.
NEEDS = ladder.Needs(factor=TARGET)


@dataclass(frozen=True)
class Summary:
    """The rows' mean, as `shift + delta`, and the triangle [R, QᵀY] of their centred columns."""

    features: int
    rows: int
    total: float  # of the weights
    shift: Array
    delta: Array
    triangle: Array
    # The longest sum in a QR whose weak directions were not measured on X. Pickles from 0.1.0
    # lack this, and none of theirs were.
    unchecked_sum: int | None = None

    @classmethod
    def _in_user_units(cls, problem: Problem, columns: Columns, T: Array, unchecked: int) -> Self:
        unit = 1.0 if columns.unit is None else columns.unit
        total, T = problem.total / problem.weight_unit, T / (unit * problem.weight_unit**0.5)
        means = columns.shift / unit, columns.delta / unit
        return cls(problem.p, problem.n, total, *means, T, unchecked)

    @classmethod
    def of_fit(cls, problem: Problem, fit: ladder.Fit) -> Self:
        """From a fit that has met `NEEDS`."""
        columns = fit.operator.columns
        T = np.hstack([fit.factor.root() * columns.scale.T, fit.rotated_targets()])
        if fit.factor.dependence is not None and len(T):
            T = stacked_triangle([T], problem.p)
        return cls._in_user_units(problem, columns, T, 0)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        if problem.wide:  # there is no answer yet for a factor to be checked by
            operator, T = problem.triangle()
            return cls._in_user_units(problem, operator.columns, T, problem.n)
        return cls.of_fit(problem, ladder.climb(problem, replace(NEEDS, extra_precision=False)))

    @property
    def _unchecked(self) -> int:
        if self.unchecked_sum is not None:
            return self.unchecked_sum
        order = self.triangle.shape[1] + 1
        return min(self.rows, max(BLOCK_BYTES // (16 * order), 16 * order))

    def __add__(self, other: Summary) -> Summary:
        """Pool the means, and add a row for the gap between them (Chan, Golub and LeVeque)."""
        heavy, light = (self, other) if self.total >= other.total else (other, self)
        total, p = heavy.total + light.total, self.features
        gap = (light.shift - heavy.shift) + (light.delta - heavy.delta)
        between = gap[None] * (heavy.total / total * light.total) ** 0.5
        delta = heavy.delta + gap * (light.total / total)
        shift = heavy.shift + delta
        triangle = merged_triangle(heavy.triangle, light.triangle, between, p)
        delta -= shift - heavy.shift
        unchecked = max(self._unchecked, other._unchecked)
        return Summary(p, self.rows + other.rows, total, shift, delta, triangle, unchecked)

    def uncentred(self) -> Summary:
        mean, zero = (self.shift + self.delta)[None] * self.total**0.5, np.zeros_like(self.shift)
        T = stacked_triangle([self.triangle, mean], self.features)[: self.features]
        return replace(self, shift=zero, delta=zero, triangle=T)

    def solve(self, intercept: bool, ridge: float) -> Outcome:
        whole, p = self if intercept else self.uncentred(), self.features
        largest = np.abs(whole.triangle).max(axis=0, initial=0)
        require_ridge_in_range(largest[:p].max(), ridge)
        largest[:p] = np.maximum(largest[:p], ridge**0.5)
        unit = unit_for(largest)
        T, shift, delta = whole.triangle * unit, whole.shift * unit, whole.delta * unit
        sizes = p, self.rows, intercept, self.total
        columns = Columns.of(*sizes, shift, delta, lengths(T), unit, ridge)
        roundoff = rank.householder_roundoff(self._unchecked)
        factor, C, _ = factorise.triangular_system(T, columns, roundoff)
        outcome = from_factor("qr", columns, factor, factor.back_substitute(C))
        return outcome._replace(
            reason=f"one pass over {self.rows:,} rows, merged by Householder QR"
        )
