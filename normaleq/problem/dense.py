"""Large dense X of any dtype and layout. Compiled kernels read it, by several threads, in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from normaleq import memory
from normaleq.inputs import Array
from normaleq.kernels import (
    blas,
    compensated,
    compiled,
    copying,
    host,
    moments,
    packed,
    passes,
    rates,
    scatter,
    threads,
)
from normaleq.kernels.costs import Costs
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    LANES,
    LARGEST_IMPLICIT_OFFSET,
    PACKED_TARGETS,
    SAFE_SQUARES,
    SINGLE_ROUNDOFF,
)
from normaleq.problem import exact, lanes
from normaleq.problem.columns import Columns
from normaleq.problem.storage import Multiplier, Products, Storage

_NO_WEIGHTS = np.empty(0)


def _readable(X: Array) -> bool:
    """Whether a kernel can read X where it lies."""
    floats = X.dtype in (np.float32, np.float64) and X.flags.aligned
    return floats and X.itemsize in X.strides and min(X.strides) > 0


def _as_readable(X: Array) -> Array:
    return X if _readable(X) else np.array(X, np.float64, order="K", copy=True)


@dataclass(frozen=True, eq=False)
class DenseStorage(Storage):
    is_compiled = True

    @property
    def narrow_precision(self) -> Any:
        return np.int16 if host.HAS_INTEGER_DOTS else np.float32

    @cached_property
    def costs(self) -> Costs:
        return Costs(*self.shape[:2], rates.features_per_pass(self.X))

    @property
    def _is_readable(self) -> bool:
        return self.unit is None and _readable(self.X)

    @staticmethod
    def _times(A: Any, B: Array) -> Array:
        """The BLAS is quickest when the long side of the result is contiguous."""
        return np.asarray(np.matmul(A, B, order="F"))

    def _columns(self, rows: slice, columns: slice) -> Array:
        """A part of X in working units, converted only if a kernel could not read it."""
        X, p = self.X[rows, columns], self.X.shape[1]
        return _as_readable(X if self.unit is None else X * self.unit[:p][columns])

    def _weights(self, rows: slice = slice(None)) -> Array:
        return _NO_WEIGHTS if self.weights is None else self.weights[rows]

    def _blocks(self, first: int, last: int, whole: bool = False) -> Iterator[tuple[Array, ...]]:
        """X, Y and the weights of some rows: at once, unless X must be converted."""
        n, p = self.X.shape
        converted = max(min(256, n // 32 + 1), BLOCK_BYTES // (8 * p))
        step = last - first if whole or self._is_readable else converted
        for start in range(first, last, max(1, step)):
            rows = slice(start, min(start + step, last))
            yield self._columns(rows, slice(None)), self.targets(rows), self._weights(rows)

    @staticmethod
    def _copy(A: Array, shift: Array, weights: Array, out: Array) -> None:
        """out = √w·(A − shift)."""
        copying.fill_kernel(A.dtype.name, out.dtype.name)(A, shift, weights, out[None])

    def _copy_features(self, start: int, out: Array, weighted: bool) -> None:
        for X, _, weights in self._blocks(start, start + len(out)):
            self._copy(X, self.shift, weights if weighted else _NO_WEIGHTS, out[: len(X)])
            out = out[len(X) :]

    def fill(self, start: int, out: Array) -> None:
        rows, p = slice(start, start + len(out)), self.X.shape[1]
        out[:, 0] = 1 if self.weights is None else np.sqrt(self.weights[rows])
        self._copy_features(start, out[:, 1 : p + 1], weighted=True)
        Y = _as_readable(self.targets(rows))
        self._copy(Y, self.shift[p:], self._weights(rows), out[:, p + 1 :])

    def sums(self, gram: Any = None) -> passes.Sums:
        n, p, k = self.shape
        if gram is None and k <= moments.MOST_TARGETS:

            def share(first: int, last: int) -> passes.Sums:
                return moments.sums(self._blocks(first, last), self.shift, p)

            return passes.add_up(threads.over_rows(share, n, threads.workers(n * p * 4)))
        own = p <= packed.MOST_FEATURES and k <= PACKED_TARGETS and threads.splits_rows(n, p)
        if gram is np.int16 or (gram and own):
            weight = n if self.weights is None else float(self.weights.sum())
            return packed.gram_sums(self._blocks, n, self.shift, p, gram, weight)
        return passes.sums(self.fill, n, p, k, gram, self.by_rows)

    def sketch(self, places: Array, rows: int) -> Array:
        (n, p, k), every = self.shape, slice(None)
        out = np.empty((rows, 1 + p + k), order="F")
        starts = [*range(0, p, scatter.STRIP), *range(p, p + k, scatter.STRIP), -1]

        def share(first: int, last: int) -> None:
            for j in starts[first:last]:
                if j < 0:
                    A, shift = np.ones((n, 1)), np.zeros(1)
                elif j < p:
                    A, shift = self._columns(every, slice(j, j + scatter.STRIP)), self.shift[j:]
                else:
                    A = _as_readable(self.targets(every)[:, j - p :][:, : scatter.STRIP])
                    shift = self.shift[j:]
                found = scatter.sketched(A, shift[: A.shape[1]], self._weights(), places, rows)
                self._copy(
                    found, np.zeros(A.shape[1]), _NO_WEIGHTS, out[:, j + 1 :][:, : len(found.T)]
                )

        threads.over_rows(share, len(starts), threads.workers(self.X.size * 64))
        return out

    def exact_sums(self, coef: Array, intercept: Array) -> list[Any] | None:
        (n, p, k), shift = self.shape, self.shift[: len(coef)]
        if k > LANES:  # with more, the BLAS's products of split numbers are the quicker
            return None

        def share(first: int, last: int) -> Any:
            blocks = self._blocks(first, last)
            return exact.added(
                part
                for block in blocks
                for part in compensated.gradient(*block, coef, intercept, shift)  # type: ignore[call-arg]
            )

        return threads.over_rows(share, n, threads.workers(n * p * 16))

    def triangle(self, intercept: bool) -> Array:
        return passes.triangle(self.fill, *self.shape, intercept)

    @property
    def longest_sum(self) -> int:
        return passes.triangle_plan(*self.shape)[0]

    def may_not_be_finite(self) -> bool:
        if not (blas.addressable(self.X) and np.isfinite(self.Y).all()):
            return True
        return not np.isfinite(blas.transposed_times(self.X, np.ones((len(self.X), 1)))).all()

    def in_place(self, columns: Columns) -> tuple[Any, Array] | None:
        readable = self._is_readable and blas.addressable(self.X)
        near_zero = columns.offsets.max() <= LARGEST_IMPLICIT_OFFSET
        return (self.X, columns.mean[: columns.p]) if readable and near_zero else None

    def _blas_multiplier(self, columns: Columns) -> Multiplier:
        """Products by the BLAS, a block of rows at a time, which suits many vectors.

        X is used where it lies if it can be, and the shift is taken off afterwards. That loses a
        factor of mean over spread in accuracy, so blocks with large means are shifted first.
        """
        (n, p, _), offsets = self.shape, columns.offsets
        in_place, shift = self.in_place(columns) is not None, self.shift[:p]

        def run(V: Array, level: Array, targets: bool) -> Products:
            vectors = V.shape[1]
            step = BLOCK_BYTES // (8 * (p + 4 * vectors))
            step = max(step, 16 if self.by_rows and vectors == 1 else 512)
            if in_place:
                level = level - np.einsum("i,ij->j", shift, V)

            def share(first: int, last: int) -> Products:
                found = Products(np.zeros(V.shape, order="F"), np.zeros(vectors), np.zeros(vectors))
                height = 1 if in_place else min(step, last - first)
                space = passes.buffer(height, p, np.float64, self.by_rows)
                for start in range(first, last, step):
                    rows = slice(start, min(start + step, last))
                    A = self.X[rows] if in_place else space[: last - start]
                    if not in_place:
                        self._copy_features(start, A, weighted=False)
                    self.add_products(found, A, A.T, rows, V, level, targets)
                return found

            parts = threads.workers(n * p * 2 * min(vectors, 8))
            shares = threads.with_one_blas_thread(lambda: threads.over_rows(share, n, parts))
            found = passes.add_up(shares)
            if in_place:
                found.normal[:] -= shift[:, None] * found.totals
            return found

        implicit = float(np.mean(offsets**2)) ** 0.5 if in_place else 0.0
        return Multiplier(run, self.sum_roundoff * (1 + implicit))

    def _compiled(self, X: Array, shift: Array, columns: Columns, roundoff: float) -> Multiplier:
        (n, p), by_rows = X.shape, X.strides[1] == X.itemsize
        parts = threads.workers(n * p * 4)
        edges = [n * part // parts for part in range(parts + 1)]
        kernel = partial(compiled.dense_kernel, by_rows, X.dtype.name, shift.dtype.name)
        for_many = self._blas_multiplier(columns)
        return lanes.multiplier(
            self, kernel, (X, shift), edges, for_many, roundoff, shift.dtype.type
        )

    def multiplier(self, columns: Columns) -> Multiplier:
        if not self._is_readable:
            return self._blas_multiplier(columns)
        return self._compiled(self.X, self.shift[: columns.p], columns, self.sum_roundoff)

    def fast_multiplier(self, columns: Columns, single: bool) -> Multiplier:
        if not (single and self._suits_a_float32_copy(columns)):
            return self.multiplier(columns)
        copy = np.empty(self.X.shape, np.float32)
        passes.fill_in_parallel(partial(self._copy_features, weighted=False), 0, copy)
        # A float32 product rounds X, the vector and two long sums.
        return self._compiled(copy, np.zeros(columns.p, np.float32), columns, 4 * SINGLE_ROUNDOFF)

    def _suits_a_float32_copy(self, columns: Columns) -> bool:
        squares = columns.norms[: columns.p][~columns.constant] ** 2 / columns.total
        low, high = SAFE_SQUARES["float32"]
        in_range = low < squares.min(initial=1) and squares.max(initial=1) < high
        mapped = isinstance(self.X.base, np.memmap)
        return bool(in_range and not mapped and memory.fits(4 * self.X.size))
