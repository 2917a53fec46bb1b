"""What one pass over the rows learnt about the columns, and the scaling that follows from it.

Three sets of units appear. The user's; working units, which differ by a power of two and only
for columns whose squares would overflow or vanish; and scaled units, in which each centred
column has length one. Coefficients are called θ in the first two, and z in the last.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels.tuning import (
    LIGHTEST_FEATURE,
    RANK_CAP,
    RANK_FLOOR,
    RANK_PER_OFFSET,
    RANK_SLOPE,
    ROUNDOFF,
)


def unit_for(largest: Array) -> Array:
    """The powers of two that bring these magnitudes near 1."""
    return np.asarray(np.ldexp(1.0, np.clip(-np.frexp(largest)[1], -1020, 1020)))


def require_ridge_in_range(largest: float, ridge: float) -> None:
    """`largest` is the magnitude of the largest feature."""
    if 0 < largest < LIGHTEST_FEATURE * ridge**0.5:
        raise ValueError(
            "The ridge outweighs the squares of X, with their weights, by more than float64 can "
            "hold. Rescale X or the weights, or lower the ridge."
        )


class Columns(NamedTuple):
    """Means and lengths of the columns of [X, Y], features first.

    The mean is kept as `shift + delta`: a float near it and a small remainder. One float alone
    would lose the digits that matter when the mean dwarfs the spread.
    """

    p: int
    rows: int  # that have weight
    centred: bool  # whether there is an intercept. Without one, every mean is taken as zero.
    total: float  # of the weights
    shift: Array
    delta: Array
    norms: Array  # of the centred, weighted columns
    unit: Array | None  # working units over the user's; None if they are the same
    ridge: float
    mean: Array
    constant: Array  # a mask of the features
    constants: int
    penalty: Any  # ridge on each feature, in working units
    scale: Array  # p × 1: z = scale·θ. It includes the ridge, and is 0 for a constant.
    inverse_scale: Array

    @classmethod
    def of(
        cls,
        p: int,
        rows: int,
        centred: bool,
        total: float,
        shift: Array,
        delta: Array,
        norms: Array,
        unit: Array | None,
        ridge: float,
    ) -> Self:
        mean = shift + delta
        # A column that varies only in its last bit, like shares that sum to one, is constant.
        constant = norms[:p] <= np.abs(mean[:p]) * (2 * ROUNDOFF * total**0.5)
        constants = int(np.count_nonzero(constant))
        penalty = ridge if unit is None else (ridge**0.5 * unit[:p, None]) ** 2
        scale = np.hypot(norms[:p, None], penalty**0.5) if ridge else norms[:p, None]
        inverse = 1 / scale
        if constants:
            scale, inverse = (np.where(constant[:, None], 0.0, s) for s in (scale, inverse))
        measured = p, rows, centred, total, shift, delta, norms, unit, ridge
        return cls(*measured, mean, constant, constants, penalty, scale, inverse)

    def changed(self, ridge: float, delta: Array | None = None) -> Self:
        """The same columns under another ridge, and perhaps with better means."""
        delta = self.delta if delta is None else delta
        sizes = self.p, self.rows, self.centred, self.total
        return self.of(*sizes, self.shift, delta, self.norms, self.unit, ridge)

    @property
    def most_rank(self) -> int:
        return self.rows - self.centred

    @property
    def offsets(self) -> Array:
        """Each feature's mean, in standard deviations."""
        return np.abs(self.mean[: self.p]) * self.inverse_scale[:, 0] * self.total**0.5

    @property
    def user_scale(self) -> Array:
        return self.scale[:, 0] if self.unit is None else self.scale[:, 0] / self.unit[: self.p]

    @property
    def rank_tolerance(self) -> float:
        """The rule for rank: a combination z of scaled columns is zero if ‖X·z‖ ≤ this times ‖z‖.

        It is the rounding error of one row, which does not depend on n. That includes the
        rounding of the data: Kelvin is Celsius plus 273.15 only to 1e-14.
        """
        arithmetic = ROUNDOFF * max(RANK_FLOOR, RANK_SLOPE * self.p**0.5)
        storage = RANK_PER_OFFSET * ROUNDOFF * float(self.offsets.max())
        return max(arithmetic, min(storage, RANK_CAP))

    def dummy_sets(self, witness: Array) -> list[range]:
        """The runs of 0/1 columns that add up to one in every row, as a full set of dummies does.

        Such a column has a variance of mean·(1 − mean), and their means add up to one. `witness` is
        a vector that is orthogonal to the null space, and so adds up to zero over the run.
        """
        if self.unit is not None or not self.centred:
            return []
        mean, variance = self.mean[: self.p], self.norms[: self.p] ** 2 / self.total
        binary = np.abs(variance - mean * (1 - mean)) <= 1e-9 * variance + 1e-15
        edges = np.cumsum(np.r_[0, np.where(binary, np.abs(mean), 2)])
        ends, sets = np.searchsorted(edges, edges[:-1] + 1 - 1e-9).clip(max=self.p), list[range]()
        for start in np.flatnonzero(np.abs(edges[ends] - edges[:-1] - 1) < 1e-9).tolist():
            run, free = range(start, ends[start]), not sets or start >= sets[-1].stop
            if free and not self.constant[start] and len(run) > 1:
                part = witness[start : run.stop]
                sets += [run] * bool(abs(part.sum()) <= 1e-6 * np.abs(part).sum())
        return sets

    def intercept(self, coef: Array) -> Array:
        return np.asarray(self.mean[self.p :] - np.einsum("i,ij->j", self.mean[: self.p], coef))

    def in_user_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        if self.unit is None:
            return coef, intercept
        exponents = np.frexp(self.unit)[1]
        features, targets = exponents[: self.p, None], exponents[self.p :]
        return np.ldexp(coef, features - targets), intercept / self.unit[self.p :]
