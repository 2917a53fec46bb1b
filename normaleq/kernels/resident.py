"""A matrix that stays on a device, for code whose vectors are on the host.

Products and triangular solves go to the device and come back. Anything else that is asked of it,
such as a pivoted factorisation, gets a copy on the host.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from normaleq.devices import Device, to_host
from normaleq.inputs import Array


@dataclass(eq=False)
class Resident:
    device: Device
    values: Any

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(to_host(self.values), dtype, order="F")

    def __getitem__(self, index: Any) -> Array:
        return np.array(to_host(self.values[index]))

    def __matmul__(self, V: Array) -> Array:
        return np.asarray(to_host(self.values @ self._put(V)))

    def _put(self, V: Array) -> Any:
        return self.device.put(V, self.values.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def dtype(self) -> Any:
        return np.dtype(np.float32 if self.values.dtype == self.device.xp.float32 else np.float64)

    @property
    def T(self) -> Resident:
        return Resident(self.device, self.values.T)

    def copy(self, order: str = "F") -> Resident:
        """The values are shared, since factoring them makes new ones."""
        return Resident(self.device, self.values)

    def astype(self, dtype: Any) -> Resident:
        xp = self.device.xp
        return Resident(self.device, xp.astype(self.values, getattr(xp, np.dtype(dtype).name)))

    def diagonal(self) -> Array:
        return np.array(to_host(self.values.diagonal()))

    def standardise(self, mean: Array, total: float, factors: Array) -> None:
        """From sums of products, the Gram matrix of the centred columns times their factors."""
        G, mean, factors = self.values, self._put(mean), self._put(factors)
        step = self.device.block_rows(len(G), len(G))
        for start in range(0, len(G), step):
            rows = slice(start, start + step)
            G[rows] -= total * mean[rows, None] * mean
            G[rows] *= factors[rows] * factors.T
        places = self.device.xp.arange(len(G), device=self.device.place)
        G[places, places] = 1

    def factor(self) -> bool:
        """Become R, where RᵀR is this matrix. False if it is not positive definite."""
        if (R := self.device.cholesky(self.values)) is not None:
            self.values = R
        return R is not None

    def invert_gram(self) -> None:
        """From R, become (RᵀR)⁻¹."""
        self.values = self.device.gram_inverse(self.values)

    def divide(self, B: Array, *transposed: bool) -> Array:
        """B divided by this triangle, or by its transpose, once for each flag."""
        V = self._put(B)
        for flag in transposed:
            V = self.device.divide(self.values, V, flag)
        return np.array(to_host(V))
