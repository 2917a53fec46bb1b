"""Sparse X, in CSR form. Centring is implicit, and only blocks of rows are ever made dense."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from normaleq.inputs import Array
from normaleq.kernels import blas, passes, threads
from normaleq.kernels.costs import USUAL, Costs, SparseCosts
from normaleq.kernels.tuning import BLOCK_BYTES, PLAIN, ROUNDOFF, SAMPLE_ROWS
from normaleq.problem import lanes
from normaleq.problem.columns import Columns
from normaleq.problem.sample import median_row, sample_index
from normaleq.problem.storage import Multiplier, Products, Storage


def _like(A: Any, values: Array) -> Any:
    """A matrix with A's pattern and other values. A constructor would copy or check the pattern."""
    B = type(A)(A.shape)
    B.data, B.indices, B.indptr = values, A.indices, A.indptr
    return B


def _rows_of(X: Any, first: int, last: int) -> Any:
    """Some rows of X, on its memory."""
    A, entries = sparse.csr_array((last - first, X.shape[1])), slice(*X.indptr[[first, last]])
    A.data, A.indices = X.data[entries], X.indices[entries]
    A.indptr = X.indptr[first : last + 1] - X.indptr[first]
    return A


def _transposed(A: Any) -> Any:
    B = sparse.csc_array(A.shape[::-1])
    B.data, B.indices, B.indptr = A.data, A.indices, A.indptr
    return B


@dataclass(frozen=True, eq=False)
class SparseStorage(Storage):
    by_rows = True
    sample_tells = False

    @classmethod
    def of(cls, X: Any, Y: Array, weights: Array | None, intercept: bool) -> Storage:
        """Features start unshifted, which keeps them sparse."""
        level = median_row(np.array(Y[sample_index(weights, len(Y), SAMPLE_ROWS)]))[0]
        shift = np.concatenate([np.zeros(X.shape[1]), level if intercept else np.zeros(len(level))])
        return cls(X, Y, weights, shift, None, repeats=True)

    def better_shift(self, delta: Array, cancelled: Array) -> Array:
        """Only a column whose mean outweighs its spread is shifted, and that is nearly full."""
        return np.asarray(self.shift + delta * cancelled)

    @cached_property
    def _shifted(self) -> Any:
        """X − shift in working units; X itself unless a column needs either."""
        X, (n, p, _) = self.X, self.shape
        if self.unit is not None:
            X = _like(X, X.data * self.unit[X.indices])
        if self.shift[:p].any():
            X = X - sparse.csr_array(np.ones((n, 1))) @ sparse.csr_array(self.shift[None, :p])
        return X

    @cached_property
    def _edges(self) -> list[int]:
        """Where each thread's rows start. The threads get equally many entries."""
        X, parts = self._shifted, threads.workers(self.X.nnz * 12)
        entries = np.arange(1, parts) * X.nnz // parts
        return [0, *np.searchsorted(X.indptr, entries).tolist(), X.shape[0]]

    @cached_property
    def _shares(self) -> list[tuple[slice, Any, Any]]:
        """Each thread's rows, their matrix and its transpose."""
        pairs = zip(self._edges, self._edges[1:], strict=False)
        blocks = [(slice(*pair), _rows_of(self._shifted, *pair)) for pair in pairs]
        return [(rows, A, _transposed(A)) for rows, A in blocks]

    def _over_shares(self, task: Any) -> list[Any]:
        shares = self._shares
        return threads.over_rows(lambda i, _: task(*shares[i]), len(shares), len(shares))

    def features(self, rows: Any) -> Array:
        block = self.X[rows].toarray()
        return np.asarray(block if self.unit is None else block * self.unit[: block.shape[1]])

    def in_place(self, columns: Columns) -> tuple[Any, Array] | None:
        return self._shifted, columns.delta[: columns.p]

    def rows_times(self, rows: slice, M: Array) -> tuple[Array, Array, Array]:
        root = (
            np.ones(rows.stop - rows.start) if self.weights is None else self.weights[rows] ** 0.5
        )
        product = _rows_of(self._shifted, rows.start, rows.stop) @ M[1:]
        product += M[0]
        product *= root[:, None]
        return root, product, (self.targets(rows) - self.shift[len(M) - 1 :]) * root[:, None]

    def sums(self, gram: Any = None) -> passes.Sums:
        n, p, _ = self.shape
        weights = np.ones(n) if self.weights is None else self.weights
        Y = self.targets(slice(None)) - self.shift[p:]
        weighted = Y * weights[:, None]

        def share(rows: slice, _: Any, A: Any) -> tuple[Array, Array, Array]:
            return A @ weights[rows], _like(A, A.data**2) @ weights[rows], A @ weighted[rows]

        totals, squares, cross = passes.add_up(self._over_shares(share))
        return passes.Sums(
            np.concatenate([totals, weighted.sum(axis=0)]),
            np.concatenate([squares, blas.dots(weighted, Y)]),
            cross,
            None if gram is None else self._gram(),
        )

    def _gram(self) -> Array:
        X, p = self._shifted, self.X.shape[1]
        G, transposed = np.zeros((p, p), order="F"), X.T.tocsr()
        if self.weights is not None:
            transposed.data = transposed.data * self.weights[transposed.indices]

        def share(first: int, last: int) -> None:
            for start in range(first, last, 512):
                band = slice(start, min(start + 512, last))
                (transposed[band] @ X).toarray(out=G.T[band])

        threads.over_rows(share, p, len(self._edges) - 1)
        return G

    def triangle(self, intercept: bool) -> Array:
        return passes.triangle(self.fill, *self.shape, intercept)

    @property
    def longest_sum(self) -> int:
        return passes.triangle_plan(*self.shape)[0]

    def multiplier(self, columns: Columns) -> Multiplier:
        def run(V: Array, level: Array, targets: bool) -> Products:
            vectors = V.shape[1]
            step = max(len(V), BLOCK_BYTES // vectors)  # rows whose residuals are held at once

            def share(rows: slice, A: Any, transposed: Any) -> Products:
                found = Products(np.zeros(V.shape), np.zeros(vectors), np.zeros(vectors))
                if A.shape[0] <= step:
                    self.add_products(found, A, transposed, rows, V, level, targets)
                    return found
                for start in range(rows.start, rows.stop, step):
                    part = slice(start, min(start + step, rows.stop))
                    A = _rows_of(self._shifted, part.start, part.stop)
                    self.add_products(found, A, _transposed(A), part, V, level, targets)
                return found

            return passes.add_up(self._over_shares(share))

        return Multiplier(run, self.sum_roundoff)

    def fast_multiplier(self, columns: Columns, single: bool) -> Multiplier:
        X, plain = self._shifted, self.multiplier(columns)
        if X.nnz < PLAIN:
            return plain
        from normaleq.kernels import compiled

        kernel = partial(compiled.sparse_kernel, X.indices.dtype.name)
        starts = X.indptr.astype(X.indices.dtype, copy=False)
        matrix = tuple(map(np.ascontiguousarray, (X.data, X.indices, starts)))
        edges = self._edges
        return lanes.multiplier(
            self, kernel, matrix, edges, plain, plain.roundoff, interleaved=True
        )

    def split(self, rounder: Array, base: Array, first: int, last: int) -> Iterator[Any]:
        """Only the stored entries are split, on the same grid but around zero."""
        (_, p, k), large = self.shape, rounder + base
        step = max(p, BLOCK_BYTES // (8 * k))
        for start in range(first, last, step):
            rows = slice(start, min(start + step, last))
            A = _rows_of(self._shifted, rows.start, rows.stop)
            grid = large[A.indices]
            high = (A.data + grid) - grid
            yield rows, _like(A, high), _like(A, A.data - high)

    def split_base(self, base: Array) -> Array:
        return self.shift[: len(base)]

    def magnitudes(self, which: Array) -> Array:
        X, Y, largest = self.X, self.Y, np.zeros(self.X.shape[1])
        if self.weights is not None:
            X, Y = X[self.weights > 0], Y[self.weights > 0]
        np.maximum.at(largest, X.indices, np.abs(X.data))
        return np.concatenate([largest, np.abs(Y).max(axis=0)])[which]

    @cached_property
    def _counts(self) -> Array:
        """How many entries each column has. SciPy adds them up one after another."""
        return np.bincount(self._shifted.indices, minlength=self.X.shape[1]).astype(float)

    @cached_property
    def sum_roundoff(self) -> float:
        """A sum of m terms errs by about √m·u, in a column that meets m/n of the residual."""
        typical = float(np.einsum("i,i", self._counts, self._counts)) / self.X.shape[0]
        return ROUNDOFF * (2 + typical**0.5 / 4)

    @property
    def gram_roundoff(self) -> float:
        return max(super().gram_roundoff, ROUNDOFF * float(self._counts.max()) / 4)

    @property
    def entries(self) -> int:
        return int(self.X.nnz)

    @cached_property
    def costs(self) -> Costs:
        lengths = np.diff(self.X.indptr).astype(float)
        pairs = float(np.einsum("i,i", lengths, lengths))
        return SparseCosts(*self.shape[:2], USUAL.features_per_pass, self.X.nnz, pairs)
