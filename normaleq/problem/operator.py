"""The centred, weighted, scaled X as something to multiply by. Call that matrix A."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from normaleq.devices import beside
from normaleq.inputs import Array
from normaleq.kernels.tuning import BLOCK_BYTES
from normaleq.problem.columns import Columns
from normaleq.problem.storage import Multiplier, Storage

_STATISTICS = "shift", "delta", "norms", "mean"  # the fields of `Columns` that cover the targets


class Normal(NamedTuple):
    """For R = A·Z, less the centred targets where asked: a column for each of Z's."""

    product: Array  # AᵀR
    squares: Array  # ‖R‖², summed row by row, so a small R is measured accurately
    mean: Array  # of R before it was centred: the rounding error that the means have along Z


@dataclass(frozen=True, eq=False)
class Operator:
    """A storage, with the column facts that a pass over it measured."""

    storage: Storage
    columns: Columns
    inverse_scale: Array  # p × 1: θ = inverse_scale·z. It is the columns' own, unless changed.
    multiplier: Multiplier

    @classmethod
    def of(cls, storage: Storage, columns: Columns) -> Self:
        return cls(storage, columns, columns.inverse_scale, storage.multiplier(columns))

    def with_columns(self, columns: Columns) -> Self:
        return replace(self, columns=columns, inverse_scale=columns.inverse_scale)

    def for_targets(self, which: Array) -> Self:
        """With only some of the targets, in order."""
        columns, storage = self.columns, self.storage
        if len(which) == storage.shape[2]:
            return self
        storage, kept = storage.for_targets(which), np.r_[: columns.p, columns.p + which]
        statistics = {name: getattr(columns, name)[kept] for name in _STATISTICS}
        return self.of(storage, columns._replace(unit=storage.unit, **statistics))

    def with_zero_targets(self, count: int) -> Self:
        """Return this operator with `count` all-zero targets, so that its gradient is AᵀA·Z."""
        storage, columns, p = self.storage, self.columns, self.columns.p

        def pad_with_zeros(values: Array) -> Any:
            return np.pad(values[:p], (0, count))

        unit = None if storage.unit is None else np.r_[storage.unit[:p], np.ones(count)]
        Y = beside(storage.X, np.zeros((storage.shape[0], count)))
        storage = replace(storage, Y=Y, shift=pad_with_zeros(storage.shift), unit=unit)
        statistics = {name: pad_with_zeros(getattr(columns, name)) for name in _STATISTICS}
        return self.of(storage, columns._replace(unit=unit, **statistics))

    def levelled(self, mean: Array) -> Self:
        """With the targets' means moved to cancel this mean of a residual, given an intercept."""
        if not self.columns.centred:
            return self
        columns, delta = self.columns, self.columns.delta.copy()
        delta[columns.p :] -= mean
        return replace(self, columns=columns._replace(delta=delta, mean=columns.shift + delta))

    def for_iteration(self, single: bool = False) -> Self:
        """The same operator, ready for many products. `single` allows them to be in float32."""
        return replace(self, multiplier=self.storage.fast_multiplier(self.columns, single))

    @property
    def roundoff(self) -> float:
        """The relative rounding error of a product."""
        return self.multiplier.roundoff

    @property
    def penalty(self) -> Array:
        """The ridge on each z."""
        return np.asarray((self.columns.penalty**0.5 * self.inverse_scale) ** 2)

    def normal(self, Z: Array, targets: bool = False) -> Normal:
        """AᵀA·Z, or Aᵀ(A·Z − Y) with `targets`, in one pass. There is no ridge in it."""
        columns, V = self.columns, Z * self.inverse_scale
        p, centred = columns.p, columns.centred
        level = -np.einsum("i,ij->j", columns.delta[:p], V) if centred else np.zeros(V.shape[1])
        if targets:
            level += columns.delta[p:]
        G, totals, squares = self.multiplier.run(V, level, targets)
        if centred:
            G = np.subtract(G, np.multiply(columns.delta[:p, None], totals, out=V), out=V)
        mean = totals / columns.total if centred else np.zeros(len(totals))
        product = np.multiply(G, self.inverse_scale, out=V)
        return Normal(product, np.maximum(squares - totals * mean, 0), mean)

    def hessian_times(self, Z: Array) -> Array:
        """AᵀA·Z with the ridge: the Hessian of half the loss, times Z."""
        return np.asarray(self.normal(Z).product + self.penalty * Z)

    def gradient(self, Z: Array) -> Normal:
        """`normal` with the targets and the ridge: the gradient of half the loss at Z."""
        found = self.normal(Z, targets=True)
        if self.columns.ridge:
            found.product[:] += self.penalty * Z
        return found

    def device_gradient(self) -> Callable[[Any], Any] | None:
        """`gradient`, from and to the device and without waiting for it, if X is on one."""
        if (run := self.multiplier.on_device) is None:
            return None
        facts = self.inverse_scale, self.columns.delta, self.penalty
        inverse, delta, penalty = (beside(self.storage.X, fact) for fact in facts)
        p = self.columns.p

        def gradient(Z: Any) -> Any:
            G, totals, _ = run(V := Z * inverse, delta[p:] - delta[:p] @ V, True)
            return (G - delta[:p, None] * totals) * inverse + penalty * Z

        return gradient

    def row_blocks(self, least: int = 1) -> Iterator[Array]:
        """Dense blocks of [A, centred Y], each with at least `least` rows if there are so many."""
        (n, p, k), columns = self.storage.shape, self.columns
        step = max(least, BLOCK_BYTES // (8 * (1 + p + k)))
        for start in range(0, n, step):
            Z = np.empty((min(step, n - start), 1 + p + k))
            self.storage.fill(start, Z)
            block = Z[:, 1:] - Z[:, :1] * columns.delta
            block[:, :p] *= self.inverse_scale.T
            yield block

    def row_products(
        self, V: Array, first: int, last: int, step: int
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each block: its rows' numbers, the roots of their weights, the centred, weighted X
        times V in working units, and the centred, weighted Y. All but the first stay on
        X's device.
        """
        p, delta = self.columns.p, self.columns.delta
        M, delta = (beside(self.storage.X, a) for a in (np.r_[-delta[None, :p] @ V, V], delta))
        for start in range(first, last, step):
            rows = slice(start, min(start + step, last))
            root, product, Y = self.storage.rows_times(rows, M)
            yield np.arange(rows.start, rows.stop), root, product, Y - root[:, None] * delta[p:]
