"""The rows of a problem, and the passes over them, written plainly.

Every pass works on Z = √w·[1, X − shift, Y − shift] and returns what it finds. Here Z is simply
stored, which is the quickest way for a small problem. `DenseStorage` and `SparseStorage` give the
same results without that copy, and are tested against this class.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from normaleq import memory
from normaleq.inputs import Array
from normaleq.kernels import blas, threads
from normaleq.kernels.costs import USUAL, Costs
from normaleq.kernels.passes import Sums, buffer
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    GRAM_GROWTH,
    REPEATS_GROWTH,
    ROUNDOFF,
    SAMPLE_ROWS,
)
from normaleq.problem.columns import Columns
from normaleq.problem.sample import median_row, sample_index


class Products(NamedTuple):
    """For r = (X − shift)·V + level, less the shifted Y where asked: a column for each vector."""

    normal: Array  # (X − shift)ᵀ·(w·r)
    totals: Array  # Σ w·r
    squares: Array  # Σ w·r²


class Multiplier(NamedTuple):
    """A way to compute `Products` from V, the level and whether to subtract Y."""

    run: Callable[[Array, Array, bool], Products]
    roundoff: float  # its relative error
    on_device: Callable[..., Any] | None = None  # the same, from and to X's device


@dataclass(frozen=True, eq=False)
class Storage:
    X: Any
    Y: Array
    weights: Array | None
    shift: Array  # of the columns of [X, Y], in working units
    unit: Array | None = None  # working units over the user's
    repeats: bool = False  # whether values repeat, which makes the roundings of a sum add up

    sample_tells = True  # whether a few rows say how the columns are correlated
    is_compiled = False  # whether compiled kernels read it
    on_device = False

    @classmethod
    def of(cls, X: Any, Y: Array, weights: Array | None, intercept: bool) -> Storage:
        """Shifted by a first guess at the means, if there is an intercept."""
        (n, p), rows = X.shape, sample_index(weights, len(X), SAMPLE_ROWS)
        sample = np.concatenate([X[rows], Y[rows]], 1, dtype=np.float64)
        # With many more features than rows, sorting the sample would cost more than a pass.
        shift, repeats = (sample.mean(axis=0), False) if p > max(n, 256) else median_row(sample)
        return cls(X, Y, weights, shift if intercept else np.zeros(len(shift)), None, repeats)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Stored rows, features and targets."""
        return *self.X.shape, self.Y.shape[1]

    def for_targets(self, which: Array) -> Self:
        """The same rows with only some of the targets."""
        p = self.X.shape[1]
        kept = np.concatenate([np.arange(p), p + which])
        unit = None if self.unit is None else self.unit[kept]
        return replace(self, Y=self.Y[:, which], shift=self.shift[kept], unit=unit)

    def solving[T](self, task: Callable[[], T]) -> T:
        """Run a solve of these rows, with its threads."""
        return threads.solving(task, *self.shape)

    def workers(self, size: int) -> int:
        """How many threads should share a pass over `size` bytes."""
        return threads.workers(size)

    def require(self, needed: float, what: str) -> None:
        """Refuse work that needs more memory than is free where X lies."""
        memory.require(needed, what)

    @property
    def narrow_precision(self) -> Any:
        """The type in which a rough Gram matrix is quickest, if there is one."""
        return None

    @property
    def by_rows(self) -> bool:
        return bool(abs(self.X.strides[1]) <= abs(self.X.strides[0]))

    def features(self, rows: Any) -> Array:
        """Some rows of X, dense and in working units."""
        return self.X[rows] if self.unit is None else self.X[rows] * self.unit[: self.X.shape[1]]

    def targets(self, rows: Any) -> Array:
        return self.Y[rows] if self.unit is None else self.Y[rows] * self.unit[self.X.shape[1] :]

    def sample(self, count: int) -> Array:
        """A copy of about `count` rows of X."""
        return np.array(self.X[sample_index(self.weights, len(self.X), count)], np.float64)

    def fill(self, start: int, out: Array) -> None:
        """Write rows of Z to `out`."""
        rows, p = slice(start, start + len(out)), self.X.shape[1]
        out[:, 0] = 1
        np.subtract(self.features(rows), self.shift[:p], out=out[:, 1 : p + 1])
        np.subtract(self.targets(rows), self.shift[p:], out=out[:, p + 1 :])
        if self.weights is not None:
            out *= np.sqrt(self.weights[rows, None])

    @cached_property
    def _Z(self) -> Array:
        n, p, k = self.shape
        Z = np.empty((n, 1 + p + k), order="C" if self.by_rows and p > 12 else "F")
        self.fill(0, Z)
        return Z

    def sums(self, gram: Any = None) -> Sums:
        """The sums of the columns; with XᵀX too, if `gram` gives its dtype."""
        Z, p = self._Z, self.X.shape[1]
        if gram is not None and Z.shape[1] <= 2 * p + 4:  # with few targets, one product will do
            S = Z.T @ Z
            return Sums(
                S[0, 1:], S.diagonal()[1:], S[1 : p + 1, p + 1 :], S[1 : p + 1, 1 : p + 1].copy().T
            )
        root, X, Y = Z[:, 0], Z[:, 1 : p + 1], Z[:, p + 1 :]
        if gram is None:
            return Sums(root @ Z[:, 1:], blas.dots(Z, Z)[1:], X.T @ Y)
        G = (X.T @ X).T
        return Sums(root @ Z[:, 1:], np.concatenate([G.diagonal(), blas.dots(Y, Y)]), X.T @ Y, G)

    def triangle(self, intercept: bool) -> Array:
        """R of Z, as `blas.householder` gives it. Without an intercept the ones are left out."""
        Z = np.array(self._Z[:, 1 - intercept :], order="F")
        return blas.householder(Z, intercept + self.X.shape[1])

    def sketch(self, places: Array, rows: int) -> Array:
        """S·Z, column-major. S has `rows` rows, in one band for each column of `places`.

        Row i of Z goes to row places[i, band] // 2 of each band, negated if that number is odd.
        """
        from scipy import sparse

        (n, bands), (_, p, k) = places.shape, self.shape
        out, step = np.zeros((rows, 1 + p + k), order="F"), max(rows, BLOCK_BYTES // (8 * p))
        for start in range(0, n, step):
            drawn = places[start : start + step].astype(np.intp)
            self.fill(start, Z := np.empty((len(drawn), 1 + p + k)))
            at = (drawn // 2 + np.arange(bands) * (rows // bands)).ravel()
            entries = (1.0 - 2 * (drawn % 2)).ravel(), at, np.arange(len(Z) + 1) * bands
            out += sparse.csc_array(entries, shape=(rows, len(Z))) @ Z
        return out

    def in_place(self, columns: Columns) -> tuple[Any, Array] | None:
        """X and its means, if a product may use it where it lies and take those off afterwards."""
        return None

    def rows_times(self, rows: slice, M: Array) -> tuple[Array, Array, Array]:
        """For some rows of Z: its first column, the columns before Y times M, and Y."""
        (_, p, k), count = self.shape, rows.stop - rows.start
        self.fill(rows.start, Z := buffer(count, 1 + p + k, np.float64, self.by_rows))
        return Z[:, 0].copy(), Z[:, : p + 1] @ M, Z[:, p + 1 :]

    def exact_sums(self, coef: Array, intercept: Array) -> list[Any] | None:
        """The parts that `exact.residual` adds up, if a compiled kernel can give them."""
        return None

    def multiplier(self, columns: Columns) -> Multiplier:
        Z, p = self._Z, self.X.shape[1]
        A, Y = Z[:, : p + 1], Z[:, p + 1 :]

        def run(V: Array, level: Array, targets: bool) -> Products:
            R = A @ np.concatenate([level[None], V])
            if targets:
                R -= Y
            G = A.T @ R
            return Products(G[1:], G[0], blas.dots(R, R))

        return Multiplier(run, self.sum_roundoff)

    @staticmethod
    def _times(A: Any, B: Array) -> Array:
        return np.asarray(A @ B)

    def add_products(
        self, into: Products, A: Any, At: Any, rows: slice, V: Array, level: Array, targets: bool
    ) -> None:
        """Add what a block A of rows gives, for the storages that work in blocks. At is Aᵀ."""
        R = self._times(A, V)
        R += level
        if targets:
            R -= self.targets(rows) - self.shift[len(V) :]
        weighted = R if self.weights is None else R * self.weights[rows, None]
        into.normal[:] += self._times(At, weighted)
        into.totals[:] += np.einsum("ij->j", weighted)
        into.squares[:] += blas.dots(weighted, R)

    def fast_multiplier(self, columns: Columns, single: bool) -> Multiplier:
        """For many products in a row. `single` allows a float32 copy of X."""
        return self.multiplier(columns)

    def split(self, rounder: Array, base: Array, first: int, last: int) -> Iterator[Any]:
        """Blocks of rows as (rows, high, low), where X = high + low + `split_base(base)` exactly.

        Adding and subtracting `rounder` puts each column on a coarse grid, which `base` is on too.
        """
        _, p, k = self.shape
        step = max(64, BLOCK_BYTES // (32 * (p + k)))
        order: Any = "C" if self.by_rows and p > 24 else "F"
        spaces = [np.empty((min(step, last - first), p), order=order) for _ in range(2)]
        for start in range(first, last, step):
            rows = slice(start, min(start + step, last))
            high, low = (space[: last - start] for space in spaces)
            low[...] = self.features(rows)
            np.add(low, rounder, out=high)
            high -= rounder
            low -= high
            high -= base
            yield rows, high, low

    def split_base(self, base: Array) -> Array:
        return base

    def _raw(self, rows: slice, features: Array, targets: Array) -> Array:
        """Some columns of [X, Y], in the user's units."""
        return np.concatenate([self.X[rows, features], self.Y[rows, targets]], axis=1)

    def magnitudes(self, which: Array) -> Array:
        """The largest absolute value in each chosen column of [X, Y], in the user's units."""
        (n, p, _), largest = self.shape, np.zeros(len(which))
        features, targets = which[which < p], which[which >= p] - p
        step = max(1, BLOCK_BYTES // (8 * len(which)))
        for start in range(0, n, step):
            rows = slice(start, start + step)
            block = self._raw(rows, features, targets)
            if self.weights is not None:
                block = block[self.weights[rows] > 0]
            np.maximum(largest, np.abs(block).max(axis=0, initial=0), out=largest)
        return largest

    def varies(self, which: Array) -> bool:
        """Whether any of these features differs from its shift in a row that has weight."""
        unit = 1.0 if self.unit is None else self.unit[which]
        step = max(1, BLOCK_BYTES // (8 * len(which)))
        for start in range(0, len(self.X), step):
            rows = slice(start, start + step)
            differs = (self._raw(rows, which, which[:0]) * unit != self.shift[which]).any(axis=1)
            if (differs if self.weights is None else differs & (self.weights[rows] > 0)).any():
                return True
        return False

    def better_shift(self, delta: Array, cancelled: Array) -> Array:
        """The shift for another pass, after the `cancelled` columns proved far from their mean."""
        return np.asarray(self.shift + delta)

    def may_not_be_finite(self) -> bool:
        """False only if a quick look shows every value to be finite."""
        return True

    @property
    def sum_roundoff(self) -> float:
        """The relative error of a product with Xᵀ."""
        return ROUNDOFF * (REPEATS_GROWTH if self.repeats else 1)

    @property
    def gram_roundoff(self) -> float:
        """A cautious error for an entry of the scaled Gram matrix."""
        return GRAM_GROWTH * self.sum_roundoff

    @property
    def longest_sum(self) -> int:
        """The most terms that Householder QR adds up in a row."""
        return int(self.X.shape[0])

    @property
    def entries(self) -> int:
        """How many numbers a pass over X reads."""
        return int(self.X.size)

    @property
    def costs(self) -> Costs:
        return Costs(*self.shape[:2], USUAL.features_per_pass)
