"""The residual of each row under a fit to the other rows, without refitting.

It is rᵢ/(1 − hᵢ), for the residual r and the leverage h of the fit to every row (Allen, 1974).
Shrinking each direction of that fit by the fraction f adds U·(f·UᵀY) to r, and U²·f to 1 − h.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from normaleq import devices
from normaleq.inputs import Array
from normaleq.kernels.blas import dots
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    CURVE_ACCURACY,
    LOO_TOLERANCE,
    PATH_CURVES,
    SMALL_LOO_TOLERANCE,
)
from normaleq.problem import Problem


def get_loo_tolerance(problem: Problem) -> float:
    """Return the relative error bound of a residual above which a slower strategy takes over."""
    return SMALL_LOO_TOLERANCE if problem.small else LOO_TOLERANCE


class LooScores(NamedTuple):
    """Leave-one-out residuals in working units, each times the square root of its row's weight."""

    squares: Array  # penalties × targets: summed over the rows
    residuals: Array | None  # penalties × rows × targets, if requested

    @classmethod
    def from_residuals(cls, residuals: Iterable[Array], keep_residuals: bool) -> Self:
        """`residuals` has an array of rows × targets for each penalty."""
        kept = np.array(list(residuals)) if keep_residuals else None
        return cls(
            np.array([dots(one, one) for one in (residuals if kept is None else kept)]), kept
        )


@dataclass(frozen=True, eq=False)
class ShrinkageFactors:
    """The fraction of each direction that each penalty removes, as `fractions` = `curves`·`mix`.

    With many targets, each curve costs a large product. The fractions are smooth in the penalty, so
    a few curves often reproduce them all to within rounding.
    """

    fractions: Array  # directions × penalties
    C: Array  # UᵀY
    curves: Array
    mix: Array | None

    @classmethod
    def from_fractions(cls, fractions: Array, C: Array) -> Self:
        if C.shape[1] >= PATH_CURVES and fractions.size:
            sizes = fractions.max(axis=0) + 1e-300
            left, values, right = np.linalg.svd(fractions / sizes, full_matrices=False)
            count = max(1, int(np.count_nonzero(values > CURVE_ACCURACY * values[0])))
            if count * (len(fractions) + len(sizes)) < 0.9 * fractions.size:
                return cls(fractions, C, left[:, :count] * values[:count], right[:count] * sizes)
        return cls(fractions, C, fractions, None)

    def to_device_of(self, array: Any) -> Self:
        mix = None if self.mix is None else devices.beside(array, self.mix)
        fractions, C, curves = (
            devices.beside(array, values) for values in (self.fractions, self.C, self.curves)
        )
        return type(self)(fractions, C, curves, mix)

    def score_rows(
        self, U: Array, one_minus_leverage: Array, residual: Array | None, keep_residuals: bool
    ) -> LooScores:
        """Score some rows of U, given their 1 − h and their residuals before any shrinkage."""
        (rows, rank), penalties, k = U.shape, self.fractions.shape[1], self.C.shape[1]
        inverse = 1 / (self.fractions.T @ (U * U).T + one_minus_leverage)
        squares = np.empty((penalties, k))
        loo_residuals = np.empty((penalties, rows, k)) if keep_residuals else None
        xp, space = devices.namespace(U), BLOCK_BYTES * (64 if devices.holds(U) else 1)
        step = max(8, space // (8 * rows * penalties))
        for start in range(0, k, step):
            targets = slice(start, min(start + step, k))
            width, count = targets.stop - start, self.curves.shape[1]
            removed = self.curves.T[:, None] * self.C.T[targets]
            R = (removed.reshape(count * width, rank) @ U.T).reshape(count, width * rows)
            R = (R if self.mix is None else self.mix.T @ R).reshape(penalties, width, rows)
            if residual is not None:
                R += xp.reshape(xp.reshape(residual.T[targets], (-1,)), (width, rows))  # contiguous
            R *= inverse[:, None]
            squares[:, targets] = devices.to_host(xp.vecdot(R, R))
            if loo_residuals is not None:
                loo_residuals[:, :, targets] = devices.to_host(R).swapaxes(1, 2)
        return LooScores(squares, loo_residuals)


def combine_scores(parts: list[tuple[Array, LooScores]], row_count: int) -> LooScores:
    """Merge the scores of disjoint sets of rows, each given with its row indices."""
    squares = np.sum([part.squares for _, part in parts], axis=0)
    if parts[0][1].residuals is None:
        return LooScores(squares, None)
    residuals = np.zeros((len(squares), row_count, squares.shape[1]))
    for rows, part in parts:
        residuals[:, rows] = part.residuals
    return LooScores(squares, residuals)
