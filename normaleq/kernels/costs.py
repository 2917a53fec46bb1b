"""The one cost model: a job takes its reads of X at the machine's bandwidth, and its arithmetic at
the machine's rate. `auto` chooses its routes by it, and the study plans and states its law by it.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from normaleq.kernels.tuning import DEVICE_PANELS, LANES, SKETCH_COPIES

# How many times as many numbers of each type are multiplied in a given time.
_SPEED = {np.float64: 1, np.float32: 2, np.int16: 4, np.float16: 2}
# The shares of the rate of a matrix product that LAPACK's factorisations reach.
_CHOLESKY, _HOUSEHOLDER = 0.7, 0.75
# Those that reach LAPACK's pivoted QR and its SVD, half of whose work is on single vectors.
# They were timed on Gaussian matrices, as was the minimum norm of wide X, in reads of it.
_PIVOTED, _SINGULAR, _WIDE_NORM = 0.15, 0.33, 600
_OVERHEAD = 180_000  # entries that could be read in the time that Python takes around a product
_GPU_OVERHEAD = 3e7  # the same on a GPU, at 0.1 ms and over 2 TB/s
_TENSOR_CORES = 8  # times float64's rate, at the least
_SKETCH_DIGITS = 11  # that the iterations after a sketch must gain, on a typical hard problem


class Rates(NamedTuple):
    flops: float  # float64 operations a second
    bytes: float

    @property
    def features_per_pass(self) -> float:
        """For how many features XᵀX takes as long as one read of X."""
        return 8 * self.flops / self.bytes

    def seconds(self, flops: float, bytes: float) -> float:
        return flops / self.flops + bytes / self.bytes


USUAL = Rates(1.4e11, 4e10)  # for planning, and for problems too small to be worth measuring


def best_seconds(job: Callable[[], Any], times: int) -> float:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


@dataclass(frozen=True)
class Costs:
    """The jobs on n rows of p features, in the time of one read of dense float64 X."""

    n: int
    p: int
    per_pass: float  # `Rates.features_per_pass`

    @property
    def _dense_read(self) -> float:
        """One read of X stored densely, in the unit of these costs."""
        return 1.0

    def unit_seconds(self, rates: Rates) -> float:
        return rates.seconds(0, 8 * self.n * self.p) / self._dense_read

    def _arithmetic(self, flops: float) -> float:
        return flops / (self.n * self.p * self.per_pass) * self._dense_read

    def products(self, vectors: int) -> float:
        """AᵀA times some vectors."""
        reads = min(1.15 * math.ceil(vectors / LANES), 2 + 4.5 * vectors / self.per_pass)
        return reads + 2 * _OVERHEAD / (self.n * self.p)

    def gram(self, precision: Any = np.float64, targets: int = 1) -> float:
        """Forming XᵀX and XᵀY, and factoring the first."""
        n, p, speed = self.n, self.p, _SPEED[precision]
        factoring = p * p / (3 * n * _CHOLESKY * min(speed, 2))
        packing = 1.2 if precision is np.int16 else 0.8
        return packing + ((p + 2 * targets) / speed + factoring) / self.per_pass

    def triangle(self) -> float:
        """Householder QR, whose reflections also sweep each block many times."""
        short, long = sorted((self.n, self.p))
        flops = 2 * short * short * (long - short / 3)
        return 12 * self._dense_read + self._arithmetic(flops / _HOUSEHOLDER)

    def targets(self, count: int) -> float:
        """Applying Q to them."""
        return self._arithmetic(4 * self.n * min(self.n, self.p) * count)

    def inverting(self) -> float:
        return self._arithmetic(2 * self.p**3 / (3 * _CHOLESKY))

    def pivoting(self) -> float:
        """QR of the triangle again, to find its rank and the minimum norm."""
        order = min(self.n, self.p)
        shortest = _WIDE_NORM * self._dense_read * (self.p > self.n)
        return shortest + self._arithmetic(2 * order * order * (self.p - order / 3) / _PIVOTED)

    def singular_values(self) -> float:
        """Of the triangle. On a small one, the iteration takes longer than the reduction."""
        order = min(self.n, self.p)
        return self._arithmetic(8 / 3 * order * order * (order + 2300) / _SINGULAR)

    def sketch(self, rows: int, targets: int = 1) -> float:
        """Sketching to so many rows, their QR, and iterations that gain √(rows/p) each."""
        steps = 2 * _SKETCH_DIGITS / math.log10(rows / self.p) + 3
        factoring = self.triangle() * rows / self.n
        return 1.5 + 0.75 * SKETCH_COPIES + factoring + steps * self.products(targets)

    def sketch_rows(self) -> int:
        """The quickest size that keeps within an eleventh of X's memory, if one is so small."""
        sizes = [self.p * times for times in (4, 6, 8, 12, 16, 24, 32, 64, 128, 256)]
        # Each row of X also needs its places, and each thread a strip of the sketch.
        most = self.n * max(self.p / 11 - 2, self.p / 25) / (self.p + 40)
        frugal = [rows for rows in sizes if rows <= min(most, 2**15 * SKETCH_COPIES)]
        return min(frugal or sizes[:1], key=self.sketch)


@dataclass(frozen=True)
class SparseCosts(Costs):
    """In the time of one product with sparse X and its transpose."""

    entries: int
    pairs: float  # of entries that share a row

    @property
    def _dense_read(self) -> float:
        """An entry is met out of order, and costs as much as five of a dense X's."""
        return self.n * self.p / (_OVERHEAD + 5 * self.entries + 6 * self.n + 36 * self.p)

    def products(self, vectors: int) -> float:
        return 0.5 + 0.5 * vectors

    def gram(self, precision: Any = np.float64, targets: int = 1) -> float:
        n, p = self.n, self.p
        forming = (12 * self.pairs + 48 * self.entries + 36 * p * p) / (n * p)
        return (forming + p * p / (3 * n * _CHOLESKY * self.per_pass)) * self._dense_read


@dataclass(frozen=True)
class DeviceCosts(Costs):
    """For tensors, whose products are not fused: each reads X twice."""

    is_gpu: bool

    def products(self, vectors: int) -> float:
        overhead = _GPU_OVERHEAD if self.is_gpu else _OVERHEAD
        return 2 + 4.5 * vectors / self.per_pass + 2 * overhead / (self.n * self.p)

    def gram(self, precision: Any = np.float64, targets: int = 1) -> float:
        """The panels overlap the lower half, and the other sums take passes of their own.

        Rounding to float16 takes more passes still. Tensor cores then do nearly all the rest.
        """
        whole = super().gram(precision, targets)
        if precision is not np.float16:
            return whole * (1 + 2 / DEVICE_PANELS) + (3 if self.is_gpu else 1)
        return whole + 5 - self.is_gpu * (1 / 2 - 1 / _TENSOR_CORES) * self.p / self.per_pass
