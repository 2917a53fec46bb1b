"""Centring, scaling, weights and ridge, dealt with once for every method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs

from normaleq import devices
from normaleq.inputs import Array, Data, is_sparse
from normaleq.kernels import passes
from normaleq.kernels.blas import add_product, dots, householder, lengths
from normaleq.kernels.resident import Resident
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    LANES,
    LARGEST_JUNK,
    LONG_WORK,
    PLAIN,
    ROUNDOFF,
    SAFE_SQUARES,
    SKETCH_COPIES,
    SMALL,
)
from normaleq.problem.columns import Columns, require_ridge_in_range, unit_for
from normaleq.problem.operator import Operator
from normaleq.problem.storage import Storage

# A pass gives its result, and the sums and the sums of squares of the shifted columns.
type Pass[T] = Callable[[Storage], tuple[T, Array, Array]]


def scale_gram(G: Array, factors: Array) -> None:
    """Scale the rows and columns of G's upper half, and put ones on its diagonal."""
    factors = factors.astype(G.dtype, copy=False)
    for start in range(0, len(G), 256):
        stop = start + 256
        band = G[:stop, start:stop]
        band *= factors[:stop]
        band *= factors[start:stop].T
    G.flat[:: len(G) + 1] = 1


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise Σ wᵢ·(xᵢ·θ + b − yᵢ)² + ridge·‖θ‖², for n rows with weight and k targets."""

    data: Data
    storage: Storage  # with a first guess at the means
    n: int
    p: int
    k: int
    intercept: bool
    ridge: float
    total: float  # of the weights
    weight_unit: float  # the power of four that the weights and the ridge were multiplied by

    @property
    def wide(self) -> bool:
        """Whether there are too few rows to fix every coefficient."""
        return self.n - self.intercept < self.p

    @property
    def small(self) -> bool:
        return self.n * self.p <= SMALL

    def solving[T](self, task: Callable[[], T]) -> T:
        """Run a solve of this problem, with its threads."""
        return self.storage.solving(task)

    def measure(self) -> tuple[Operator, Array]:
        """The operator A and the scaled AᵀY, from the cheapest pass that gives them."""
        operator, _, B = self._sums(None)
        return operator, B

    def operator(self) -> Operator:
        """As `measure`, without AᵀY, which with many targets costs more than all the rest."""
        if self.k <= LANES:
            return self.measure()[0]

        def run(storage: Storage) -> tuple[None, Array, Array]:
            sums, p = storage.for_targets(np.arange(1)).sums(), self.p
            Y = storage.targets(slice(None)) - storage.shift[p:]
            weighted = Y if storage.weights is None else Y * storage.weights[:, None]
            totals, squares = weighted.sum(axis=0), dots(weighted, Y)
            return None, np.r_[sums.totals[:p], totals], np.r_[sums.squares[:p], squares]

        return self._measured(run, np.float64)[0]

    def gram(self, dtype: Any = np.float64) -> tuple[Operator, Any, Array]:
        """The scaled normal equations G·z = B, with the ridge. Only G's upper half is valid.

        G has ones on its diagonal, so a constant column has the equation z = 0.
        """
        needed = max(4, np.dtype(dtype).itemsize) * self.p * (self.p + 2048)
        self._before_long_work(needed, f"The Gram matrix of {self.p:,} features")
        operator, G, B = self._sums(dtype)
        delta = operator.columns.delta[: self.p]
        if isinstance(G, Resident):
            G.standardise(delta, self.total, operator.inverse_scale)
            return operator, G, B
        if self.intercept:
            get_blas_funcs("syr", dtype=G.dtype)(-self.total, delta, a=G, overwrite_a=True)
        scale_gram(G, operator.inverse_scale)
        return operator, G, B

    def triangle(self) -> tuple[Operator, Array]:
        """[R, QᵀY] of the centred X, unscaled and without the ridge, by Householder QR."""
        needed = passes.triangle_bytes(*self.storage.shape)
        self._before_long_work(needed, f"QR of {self.n:,} rows and {self.p:,} features")

        def run(storage: Storage) -> tuple[Array, Array, Array]:
            R = storage.triangle(self.intercept)
            if not self.intercept:
                return R, np.zeros(R.shape[1]), lengths(R) ** 2
            # Reflecting the column of ones first centres the others.
            return R[1:, 1:], R[0, 0] * R[0, 1:], lengths(R[:, 1:]) ** 2

        operator, T = self._measured(run, np.float64)
        return operator, T[: self.p]

    def sketch(self, rows: int) -> tuple[Operator, Array]:
        """As `triangle`, but of a random sketch with about so many rows. Lengths are kept to within
        about √(p/rows), and columns that depend on each other still do.
        """
        self._before_long_work(8 * rows * (self.p + self.k), f"A sketch of {self.p:,} features")
        operator, band = self.operator(), min(-(-rows // SKETCH_COPIES), 2**15)
        columns, (n, p, _) = operator.columns, self.storage.shape
        # Drawn from the data, so that it repeats and yet no input is unlucky in advance.
        rng = np.random.default_rng(np.concatenate([columns.norms, columns.mean]).view(np.uint32))
        places = rng.integers(0, 2 * band, (n, SKETCH_COPIES), np.uint16)
        Z = operator.storage.sketch(places, band * SKETCH_COPIES)
        if self.intercept:
            add_product(Z[:, 1:], Z[:, :1], columns.delta[None], -1.0)
        # Uneven rows keep values from repeating, whose roundings would add up in the QR.
        Z *= rng.uniform(0.95, 1.05, (len(Z), 1)) / SKETCH_COPIES**0.5
        return operator, householder(Z[:, 1:], p)[:p]

    def _before_long_work(self, needed: int, what: str) -> None:
        """Neither a lack of memory nor a NaN should wait for minutes of arithmetic to be found."""
        self.storage.require(needed, what)
        if self.p >= LONG_WORK and self.storage.may_not_be_finite():
            self.data.require_finite()

    def _sums(self, gram: Any) -> tuple[Operator, Any, Array]:
        def run(storage: Storage) -> tuple[passes.Sums, Array, Array]:
            sums = storage.sums(gram)
            return sums, sums.totals, sums.squares

        operator, sums = self._measured(run, gram or np.float64)
        cross = sums.cross - sums.totals[: self.p, None] * operator.columns.delta[self.p :]
        return operator, sums.gram, cross * operator.inverse_scale

    def _measured[T](self, run: Pass[T], dtype: Any) -> tuple[Operator, T]:
        """Run a pass, and again if its units or its shift prove unsafe."""
        storage = self.storage
        for retries_left in range(4, -1, -1):
            result, totals, squares = run(storage)
            if retries_left and (rescaled := self._in_safe_units(storage, squares, dtype)):
                storage = rescaled
                continue
            delta = totals / self.total if self.intercept else np.zeros(len(totals))
            centred = squares - totals * delta
            cancelled = centred < 0.25 * squares  # more than two bits were lost
            if not cancelled.any():
                break
            if retries_left:
                storage = replace(storage, shift=storage.better_shift(delta, cancelled))
            centred[centred < 64 * ROUNDOFF * squares] = 0
        sizes = self.p, self.n, self.intercept, self.total
        facts = storage.shift, delta, np.sqrt(centred), storage.unit
        return Operator.of(storage, Columns.of(*sizes, *facts, self.ridge)), result

    def _in_safe_units(self, storage: Storage, squares: Array, dtype: Any) -> Storage | None:
        """The storage with extreme columns brought near 1 by powers of two; None if none is."""
        low, high = SAFE_SQUARES["float64" if dtype is np.float64 else "float32"]
        if low * self.total < squares.min() and squares.max() < high * self.total:
            return None
        if not np.isfinite(squares).all():
            self.data.require_finite()
            extreme = np.ones(len(squares), bool)  # in QR, one overflow spoils the other columns
        else:
            extreme = (squares <= low * self.total) | (squares >= high * self.total)
            extreme &= (squares > 0) | (np.abs(storage.shift) < low**0.25)  # else plainly constant
        which = np.flatnonzero(extreme)
        if not len(which):
            return None
        largest = storage.magnitudes(which)
        if not (squares[: self.p] > low * self.total).any():
            require_ridge_in_range(largest[which < self.p].max(initial=0), self.ridge)
        # An all-zero column needs no unit. Any other must keep its ridge within range.
        penalised = (which < self.p) & (largest > 0)
        largest = np.where(penalised, np.maximum(largest, self.ridge**0.5), largest)
        before = np.ones(len(squares)) if storage.unit is None else storage.unit
        unit = before.copy()
        unit[which] = unit_for(largest)
        if (unit == before).all():
            return None
        return replace(storage, shift=storage.shift / before * unit, unit=unit)


def _has_wild_junk(data: Data, idle: Array) -> bool:
    """Whether the rows `idle`, which have no weight, hold values that a zero might not cancel."""
    step = max(1, BLOCK_BYTES // (8 * (data.X.shape[1] + data.Y.shape[1])))
    for start in range(0, len(idle), step):
        for block in data.X[idle[start : start + step]], data.Y[idle[start : start + step]]:
            if not max(float(block.max()), -float(block.min())) <= LARGEST_JUNK:
                return True
    return False


def prepare(data: Data, intercept: bool, ridge: float) -> Problem:
    """Choose the storage. Large dense X is copied only to be rid of wild rows without weight."""
    X, Y, weights = data.X, data.Y, data.weights
    (n, p), k = X.shape, Y.shape[1]
    total, weight_unit = float(n), 1.0
    if weights is not None:
        idle = np.flatnonzero(weights == 0)
        n -= len(idle)
        cheap_to_copy = is_sparse(X) or n <= p or X.shape[0] * p <= PLAIN
        if len(idle) and (cheap_to_copy or _has_wild_junk(data, idle)):
            data.require_finite()
            X, Y, weights = (values[weights > 0] for values in (X, Y, weights))
        if not 1e-3 < weights.max() < 1e3:
            weight_unit = 4.0 ** min(500, -(int(np.frexp(weights.max())[1]) // 2))
            require_ridge_in_range(float(np.finfo(float).max), ridge * weight_unit)
            weights = weights * weight_unit
        total = float(weights.sum())
    kind: type[Storage] = Storage
    if is_sparse(X) and X.shape[0] * p <= PLAIN // 2:
        X = X.toarray()
    if devices.holds(X):
        from normaleq.problem.device import DeviceStorage

        kind = DeviceStorage
    elif is_sparse(X):
        from normaleq.problem.sparse import SparseStorage

        kind = SparseStorage
    elif X.shape[0] * (p + k) > PLAIN:
        from normaleq.problem.dense import DenseStorage  # it loads the compiler

        kind = DenseStorage
    storage = kind.of(X, Y, weights, intercept)
    return Problem(data, storage, n, p, k, intercept, ridge * weight_unit, total, weight_unit)
