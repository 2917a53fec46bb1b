"""A triangular factor of the scaled columns, and the solves with it."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from normaleq.inputs import Array
from normaleq.kernels import blas
from normaleq.kernels.resident import Resident
from normaleq.linalg.minimum_norm import Dependence, NullSpace
from normaleq.linalg.spectrum import extreme_singular_values
from normaleq.problem import Columns


class Solver(Protocol):
    """What refinement needs of a factor: its extreme singular values, and a solve with RᵀR."""

    @property
    def largest(self) -> float: ...
    @property
    def smallest(self) -> float: ...
    @property
    def condition(self) -> float: ...
    def solve(self, B: Array) -> Array: ...


class Factor(NamedTuple):
    """R, where RᵀR is the Gram matrix of the independent scaled columns, with any ridge.

    Only R's upper triangle is valid. A constant column may count as independent here, with the
    equation z = 0.
    """

    R: Any  # an array, or a `Resident` on X's device
    largest: float  # singular value of R
    smallest: float
    p: int
    dependence: Dependence | None = None  # None if R has every column, in order
    null_space: NullSpace | None = None  # None if no column depends on others

    @classmethod
    def of(cls, R: Any, p: int | None = None, dependence: Dependence | None = None) -> Self:
        R = R if isinstance(R, Resident) else np.asfortranarray(R)
        return cls(R, *extreme_singular_values(R), p or len(R), dependence)

    @property
    def condition(self) -> float:
        return self.largest / self.smallest if self.smallest else np.inf

    @property
    def tied(self) -> Array | None:
        """The columns that take part in a dependence, if any do."""
        return None if self.null_space is None else self.null_space.tied

    def rank(self, columns: Columns) -> int:
        if self.dependence is None:
            return self.p - columns.constants
        return int(np.count_nonzero(~columns.constant[self.dependence.basic]))

    def gather(self, B: Array) -> Array:
        """The rows of B that belong to the independent columns."""
        return B if self.dependence is None else B[self.dependence.basic]

    def spread(self, Z: Array) -> Array:
        """Rows for the independent columns, as rows for all, with zeros for the others."""
        if self.dependence is None:
            return Z
        full = np.zeros((self.p, Z.shape[1]))
        full[self.dependence.basic] = Z
        return full

    def shortest(self, Z: Array) -> Array:
        """From coefficients of the independent columns, the minimum-norm ones of all."""
        Z = self.spread(Z)
        return Z if self.null_space is None else self.null_space.shortest(Z)

    def back_substitute(self, C: Array) -> Array:
        """The minimum-norm Z with R·Z = C."""
        return self.shortest(blas.divide(self.R, C) if len(self.R) else C)

    def forward_substitute(self, B: Array) -> Array:
        """C with Rᵀ·C = B, for the rows of B that belong to the independent columns."""
        B = self.gather(B)
        return blas.divide(self.R, B, True) if len(self.R) else B

    def solve(self, B: Array) -> Array:
        """The minimum-norm Z with RᵀR·Z = B, by two triangular solves."""
        R, B, size = self.R, self.gather(B), 1.0
        if not len(R):
            return self.shortest(B)
        if R.dtype == np.float32:  # a small correction would underflow
            size = np.abs(B).max(axis=0) + 1e-300
            B = (B / size).astype(np.float32)
        if isinstance(R, Resident):
            return self.shortest(R.divide(B, True, False) * size)
        if B.shape[1] == 1 and len(R) > 64:  # potrs is slow with one right-hand side
            trsv = get_blas_funcs("trsv", dtype=R.dtype)
            return self.shortest(trsv(R, trsv(R, B[:, 0], trans=1))[:, None] * size)
        return self.shortest(get_lapack_funcs("potrs", dtype=R.dtype)(R, B)[0] * size)

    def inverse(self) -> Array:
        """R⁻¹."""
        inverse = np.tril(self.R.T).T
        if len(inverse):
            blas.invert_triangle(inverse)
        return inverse

    def root(self) -> Array:
        """R with a column for every feature, in the features' order."""
        R = np.triu(self.R)
        if self.dependence is None:
            return R
        root = np.zeros((len(R), self.p))
        root[:, self.dependence.basic] = R
        root[:, self.dependence.free] = R @ self.dependence.mix
        return root
