"""X as a PyTorch tensor or a CuPy array. Every pass over it runs on its device.

A pass hands back p numbers for each target, or a p × p matrix that stays on the device.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from normaleq import devices, memory
from normaleq.devices import Device, to_host
from normaleq.errors import NotEnoughMemory
from normaleq.inputs import Array
from normaleq.kernels import device_rates
from normaleq.kernels.blas import lengths
from normaleq.kernels.costs import Costs, DeviceCosts
from normaleq.kernels.passes import Sums
from normaleq.kernels.resident import Resident
from normaleq.kernels.tuning import (
    DEVICE_PANEL,
    DEVICE_PANELS,
    DEVICE_SAMPLE_ROWS,
    DEVICE_SMALL_MATRIX,
    DEVICE_SUMMED_ROWS,
    DEVICE_THIN,
    INTEGER_LENGTH,
    LARGEST_IMPLICIT_OFFSET,
    ROUNDOFF,
    SAMPLE_ROWS,
    UNSHIFTED_OFFSET,
)
from normaleq.problem.columns import Columns
from normaleq.problem.sample import median_row, sample_index
from normaleq.problem.storage import Multiplier, Products, Storage


@dataclass(frozen=True, eq=False)
class DeviceStorage(Storage):
    """X and Y are on the device. The weights, the shift and the units have a copy on each side."""

    on_device = True
    by_rows = False  # a gradient reads X twice, in either order

    @classmethod
    def of(cls, X: Any, Y: Any, weights: Array | None, intercept: bool) -> Storage:
        """If no mean is far from zero, X is not shifted, and so no block of it need be copied."""
        device, (n, p) = devices.of(X), X.shape
        rows = sample_index(weights, n, SAMPLE_ROWS)
        sample = device.xp.concat([device.widened(X[rows]), Y[rows]], axis=1)
        shift, repeats = median_row(np.array(to_host(sample)))
        if not intercept:
            return cls(X, Y, weights, np.zeros(len(shift)), None, repeats)
        more = device.widened(X[sample_index(weights, n, min(DEVICE_SAMPLE_ROWS, n // 16 + 32))])
        mean, squares = device.xp.mean(more, axis=0), device.xp.mean(more * more, axis=0)
        shift[:p] *= not bool((mean * mean * (1 + UNSHIFTED_OFFSET**-2) <= squares).all())
        return cls(X, Y, weights, shift, None, repeats)

    @cached_property
    def device(self) -> Device:
        return devices.of(self.X)

    @cached_property
    def _there(self) -> tuple[Any, ...]:
        """The weights, the shift and the units."""
        facts = self.weights, self.shift, self.unit
        return tuple(None if values is None else self.device.put(values) for values in facts)

    @property
    def narrow_precision(self) -> Any:
        return np.float16 if self.device.multiplies_halves else None

    @cached_property
    def costs(self) -> Costs:
        per_pass = device_rates.features_per_pass(self.device, 8 * self.entries)
        return DeviceCosts(*self.shape[:2], per_pass, not self.device.is_host)

    @property
    def entries(self) -> int:
        return math.prod(self.X.shape)

    def solving[T](self, task: Callable[[], T]) -> T:
        with np.errstate(all="ignore"), self.device.working():
            return task()

    def workers(self, size: int) -> int:
        return 1

    def require(self, needed: float, what: str) -> None:
        if self.device.is_host:
            memory.require(needed, what)
        elif needed > memory.NOT_WORTH_ASKING and needed > (free := self.device.free_bytes()):
            raise NotEnoughMemory(
                f"{what} needs {memory.describe(needed)} on {self.device}, and "
                f"{memory.describe(free)} is free. method='cg' needs almost none."
            )

    # ---- Blocks of rows

    @cached_property
    def _step(self) -> int:
        n, p, k = self.shape
        return self.device.block_rows(n, p + k)

    def _slices(self, step: int = 0, first: int = 0, last: int | None = None) -> list[slice]:
        step, last = step or self._step, self.shape[0] if last is None else last
        return [slice(start, min(start + step, last)) for start in range(first, last, step)]

    @cached_property
    def _is_plain(self) -> bool:
        """Whether a block of Z's features is a view of X, and so takes no memory."""
        unchanged = self.weights is None and self.unit is None
        shifted = self.shift[: self.X.shape[1]].any()
        return bool(unchanged and not shifted and self.X.dtype == self.device.xp.float64)

    def _block(self, rows: Any, shifted: bool = True) -> Any:
        """Some rows of X, in float64 and working units: a view, where they need no change."""
        (_, shift, unit), p = self._there, self.X.shape[1]
        A = self.device.widened(self.X[rows])
        A = A if unit is None else A * unit[:p]
        return A - shift[:p] if shifted and self.shift[:p].any() else A

    def _targets(self, rows: slice) -> Any:
        (_, shift, unit), p = self._there, self.X.shape[1]
        return (self.Y[rows] if unit is None else self.Y[rows] * unit[p:]) - shift[p:]

    def _weighted(self, rows: slice) -> tuple[Any, Any, Any]:
        """Some rows of Z: its first column, its features and its targets."""
        A, Y, weights = self._block(rows), self._targets(rows), self._there[0]
        if weights is None:
            return self.device.zeros(len(A), 1) + 1, A, Y
        root = weights[rows, None] ** 0.5
        return root, A * root, Y * root

    def features(self, rows: Any) -> Array:
        return np.asarray(to_host(self._block(rows, shifted=False)))

    def targets(self, rows: Any) -> Array:
        Y = np.asarray(to_host(self.Y[rows]))
        return Y if self.unit is None else Y * self.unit[self.X.shape[1] :]

    def _raw(self, rows: slice, features: Array, targets: Array) -> Array:
        parts = self.device.widened(self.X[rows][:, features]), self.Y[rows][:, targets]
        return np.asarray(to_host(self.device.xp.concat(parts, axis=1)))

    def sample(self, count: int) -> Array:
        rows = sample_index(self.weights, len(self.X), count)
        return np.array(to_host(self.device.widened(self.X[rows])))

    # ---- Passes

    def _transposed_times(self, A: Any, B: Any) -> Any:
        """AᵀB. A thin one is summed in runs of rows, which bounds its rounding and fills a GPU."""
        runs = len(A) // DEVICE_SUMMED_ROWS
        if runs < 2 or A.shape[1] > DEVICE_THIN:
            return A.T @ B
        xp, whole = self.device.xp, runs * DEVICE_SUMMED_ROWS
        left, right = (xp.reshape(M[:whole], (runs, DEVICE_SUMMED_ROWS, -1)) for M in (A, B))
        return xp.sum(xp.matrix_transpose(left) @ right, axis=0) + A[whole:].T @ B[whole:]

    def _panels(self) -> list[tuple[slice, slice]]:
        """The rows and the columns of the blocks that cover the upper half of a Gram matrix."""
        p = self.X.shape[1]
        width = DEVICE_PANEL * (1 + p // (DEVICE_PANELS * DEVICE_PANEL))
        return [(slice(start + width), slice(start, start + width)) for start in range(0, p, width)]

    def _half_gram(self, totals: Array, squares: Array) -> Resident:
        """XᵀX from float16 columns of one length, in which no entry can overflow.

        Tensor cores round every sum towards zero. That would add up over the products of the means,
        so the columns are centred here, and the means put back afterwards.
        """
        (n, p, _), device, weights = self.shape, self.device, self._there[0]
        total = n if self.weights is None else float(self.weights.sum())
        sizes = (np.sqrt(squares) + (squares == 0)) / INTEGER_LENGTH
        mean, factors = device.put(totals / total), device.put(1 / sizes)
        G = device.zeros(p, p, dtype=device.xp.float32)
        for rows in self._slices(max(self._step * (4 if self._is_plain else 1), min(p, 2048))):
            if weights is None:
                H = device.halved(self._block(rows), mean, factors)
            else:
                A = (self._block(rows) - mean) * weights[rows, None] ** 0.5
                H = device.halved(A, 0 * mean, factors)
            for above, panel in self._panels():
                G[above, panel] += device.half_product(H[:, above].T, H[:, panel])
        found = Resident(device, G)
        found.standardise(totals / total / sizes, -total, sizes[:, None])
        return found

    def sums(self, gram: Any = None) -> Sums:
        (_, p, k), device, xp = self.shape, self.device, self.device.xp
        G = device.zeros(p, p) if gram is np.float64 else None
        S, of_targets = device.zeros(p, 2 + k), device.zeros(2, k)  # totals, XᵀY and squares
        step = self._rows_at_once(k) if self._is_plain else self._step
        for rows in self._slices(step if G is None else max(step, min(p, 2048))):
            root, A, Y = self._weighted(rows)
            S[:, :-1] += self._transposed_times(A, xp.concat([root, Y], axis=1))
            of_targets += xp.stack([xp.sum(root * Y, axis=0), xp.sum(Y * Y, axis=0)])
            if G is None:
                S[:, -1] += device.squared_lengths(A)
            else:
                for above, panel in self._panels():
                    G[above, panel] += self._transposed_times(A[:, above], A[:, panel])
        if G is not None:
            S[:, -1] = G.diagonal()
        S, (totals, squares) = to_host(S), to_host(of_targets)
        matrix: Any = None if G is None else Resident(device, G)
        if gram is np.float16:
            matrix = self._half_gram(S[:, 0], S[:, -1])
        if matrix is not None and p <= DEVICE_SMALL_MATRIX:
            matrix = np.asarray(matrix)
        return Sums(np.r_[S[:, 0], totals], np.r_[S[:, -1], squares], S[:, 1:-1], matrix)

    @property
    def longest_sum(self) -> int:
        n, p, k = self.shape
        return min(n, max(self._step, 2 * (1 + p + k)) + 1 + p + k)

    def triangle(self, intercept: bool) -> Array:
        (_, p, k), xp, R = self.shape, self.device.xp, None
        for rows in self._slices(max(self._step, 2 * (1 + p + k))):
            Z = xp.concat(self._weighted(rows)[1 - intercept :], axis=1)
            R = self.device.triangle(Z if R is None else xp.concat([R, Z]))
        T, order = np.array(to_host(R), order="F"), intercept + p
        if k > 1 and len(T) > order:
            T[order, order:] = lengths(T[order:, order:])
        return T[: order + 1]

    @property
    def _longest_product(self) -> int:
        """In rows. Where values repeat, the roundings of a long sum would add up."""
        n, p, _ = self.shape
        if p <= DEVICE_THIN or not self.repeats:
            return n
        return min(n, max(8 * DEVICE_SUMMED_ROWS, self._step))

    def _rows_at_once(self, vectors: int) -> int:
        """For X where it lies. Each row also needs a number for every vector."""
        return self._longest_product if vectors * 16 <= max(self.X.shape[1], 64) else self._step

    @property
    def sum_roundoff(self) -> float:
        """A GPU may add a sum's terms one after another."""
        n, p, _ = self.shape
        terms = min(n, 2 * DEVICE_SUMMED_ROWS) if p <= DEVICE_THIN else self._longest_product
        return max(super().sum_roundoff, ROUNDOFF * (terms if self.repeats else terms**0.5) / 16)

    def multiplier(self, columns: Columns) -> Multiplier:
        """X is used where it lies, with the shift taken off afterwards, unless that loses much."""
        (weights, shift, _), p, xp = self._there, columns.p, self.device.xp
        offsets = columns.offsets
        plain = self.X.dtype == xp.float64 and self.unit is None
        in_place = plain and offsets.max() <= LARGEST_IMPLICIT_OFFSET
        shifted = bool(self.shift[:p].any())

        def there(V: Any, level: Any, targets: bool) -> tuple[Any, Any, Any]:
            G, totals, squares = 0, 0, 0
            level = level - shift[:p] @ V if in_place and shifted else level
            for rows in self._slices(self._rows_at_once(V.shape[1]) if in_place else self._step):
                A = self.X[rows] if in_place else self._block(rows)
                R = A @ V + level
                if targets:
                    R -= self._targets(rows)
                weighted = R if weights is None else R * weights[rows, None]
                G = G + self._transposed_times(A, weighted)
                totals = totals + xp.sum(weighted, axis=0)
                squares = squares + xp.sum(weighted * R, axis=0)
            return G - shift[:p, None] * totals if in_place and shifted else G, totals, squares

        def run(V: Array, level: Array, targets: bool) -> Products:
            given = self.device.put(np.concatenate([V, level[None]]))
            G, totals, squares = there(given[:-1], given[-1], targets)
            found = to_host(xp.concat([G, totals[None], squares[None]]))
            return Products(found[:-2], found[-2], found[-1])

        implicit = float(np.mean(offsets**2)) ** 0.5 if in_place else 0.0
        return Multiplier(run, self.sum_roundoff * (1 + implicit), there)

    def in_place(self, columns: Columns) -> tuple[Any, Array] | None:
        return Resident(self.device, self._block(slice(None))), columns.delta[: columns.p]

    def rows_times(self, rows: slice, M: Any) -> tuple[Any, Any, Any]:
        root, A, Y = self._weighted(rows)
        return root[:, 0], A @ M[1:] + root * M[:1], Y

    def split(self, rounder: Array, base: Array, first: int, last: int) -> Iterator[Any]:
        large, origin = self.device.put(rounder), self.device.put(base)
        for rows in self._slices(min(self._step, 2**16), first, last):
            A = self._block(rows, shifted=False)
            high = (A + large) - large
            yield rows, Resident(self.device, high - origin), Resident(self.device, A - high)

    def may_not_be_finite(self) -> bool:
        return False  # the device finds out within its first pass, which is short
