"""The centred, weighted X in the user's units, for a method that works on its rows. Call it C."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import blas as wrapped

from normaleq import memory
from normaleq.devices import to_host
from normaleq.inputs import Array, is_sparse
from normaleq.kernels import blas, passes, threads
from normaleq.problem.operator import Operator


@dataclass(frozen=True, eq=False)
class Transposed:
    """C = root·(X − mean), where X is the user's own. In a copy, X is C and there is no mean."""

    operator: Operator
    X: Any
    mean: Array | None
    root: Array  # √w, as a column

    @classmethod
    def of(cls, operator: Operator, copy: bool) -> Transposed:
        storage, columns = operator.storage, operator.columns
        n, p, k = storage.shape
        root = np.ones((n, 1)) if storage.weights is None else np.sqrt(storage.weights)[:, None]
        if not copy and (found := storage.in_place(columns)):
            return cls(operator, *found, root)
        memory.require(8 * n * (p + k + n), f"Solving {n:,} rows of {p:,} features")
        Z = np.empty((n, 1 + p + k), order="C" if storage.by_rows else "F")
        passes.fill_in_parallel(storage.fill, 0, Z)
        X, delta = Z[:, 1 : p + 1], columns.delta[None, :p]
        if columns.centred and storage.by_rows:
            blas.add_product(X.T, delta.T, root.T, -1.0)
        elif columns.centred:
            blas.add_product(X, root, delta, -1.0)
        X[:, np.flatnonzero(columns.constant)] = 0
        return cls(operator, X, None, root)

    def targets(self) -> Array:
        """Y, centred and weighted."""
        columns = self.operator.columns
        Y = self.operator.storage.targets(slice(None)) - columns.shift[columns.p :]
        return np.asfortranarray((Y - columns.delta[columns.p :]) * self.root)

    def _product(self, A: Any, B: Array) -> Array:
        """AᵀB, with each thread on its own columns of A."""
        if not isinstance(A, np.ndarray):
            return np.asarray(A.T @ B)
        B = np.asfortranarray(B)
        parts = threads.workers(A.nbytes // 2) if threads.held() else 1
        shares = threads.over_rows(
            lambda a, b: blas.transposed_times(A[:, a:b], B), len(A.T), parts
        )
        return np.concatenate(shares)

    def times(self, V: Array) -> Array:
        """C·V, where V is zero for the constant columns."""
        product = self._product(self.X.T, V)
        if self.mean is None:
            return product
        return np.asarray((product - np.einsum("i,ij->j", self.mean, V)) * self.root)

    def transposed_times(self, R: Array) -> Array:
        """Cᵀ·R."""
        if self.mean is None:
            return self._product(self.X, R)
        weighted = R * self.root
        product = np.asfortranarray(self._product(self.X, weighted))
        wrapped.dger(-1.0, self.mean, weighted.sum(axis=0), a=product, overwrite_a=True)
        product[self.operator.columns.constant] = 0
        return np.asarray(product)

    def gram(self, precision: Any) -> Array:
        """The upper half of C·Cᵀ. Only a copy can give it by the BLAS."""
        n = len(self.root)
        if self.mean is None and precision is np.float64:
            blas.add_gram(K := np.zeros((n, n), order="F"), self.X.T)
            return K
        if self.mean is not None and not isinstance(self.X, np.ndarray):
            rows = self.X if is_sparse(self.X) else self.X.values
            K, along = to_host(rows @ rows.T), self.X @ self.mean
            K = (K.toarray() if is_sparse(K) else K).T
            K -= along - self.mean @ self.mean
            K -= along[:, None]
        else:
            from normaleq.kernels import packed

            K = packed.row_gram(self.X, self.mean, precision)
        if self.mean is not None and self.operator.storage.weights is not None:
            K *= self.root
            K *= self.root.T
        return K

    def triangle(self) -> Array:
        """R with RᵀR = C·Cᵀ, by Householder QR of Cᵀ. This must be a copy."""

        def fill(start: int, out: Array) -> None:
            out[:, 1:] = self.X.T[start : start + len(out)]

        return passes.triangle(fill, self.X.shape[1], len(self.X), 0, intercept=False)
