"""This machine's arithmetic over its bandwidth, as our own kernels find them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import host, packed, threads
from normaleq.kernels.costs import USUAL, Rates, best_seconds
from normaleq.kernels.tuning import MEASURED_BYTES

_ROWS, _FEATURES, _BLOCKS = 1024, 190, 4  # of each thread's Gram matrix
_FEWEST_FEATURES = 48  # with fewer, no machine's rates change the route
_measured: dict[int, float] = {}  # by the number of threads


def _measure(X: Array, parts: int) -> Rates:
    A, flat = np.ones((_ROWS, _FEATURES + 1)), X.ravel("K")[: 2 * MEASURED_BYTES // X.itemsize]

    def rows(first: int, last: int, whole: bool) -> Iterator[Any]:
        yield from [(A[:, :-1], A[:, -1:], np.empty(0))] * _BLOCKS

    def multiply() -> None:
        packed.gram_sums(rows, _ROWS * parts, np.zeros(_FEATURES + 1), _FEATURES, np.float64, 1)

    def read() -> None:
        threads.over_rows(lambda a, b: np.dot(flat[a:b], flat[a:b]), len(flat), parts)

    flops = parts * _BLOCKS * A.size * A.shape[1]
    return Rates(flops / best_seconds(multiply, 3), flat.nbytes / best_seconds(read, 1))


def features_per_pass(X: Array) -> float:
    """It is measured once in a process, on the first X that is too large for the cache. For a
    smaller X it follows from the width of the processor's vectors.
    """
    parts = threads.available()
    if X.nbytes < MEASURED_BYTES or X.shape[1] < _FEWEST_FEATURES:
        return USUAL.features_per_pass * (host.VECTOR_BYTES / 64) ** 0.5
    if parts not in _measured:
        if not (X.flags.forc and X.dtype in (np.float32, np.float64)):
            return USUAL.features_per_pass
        # In steps of √2, so that runs on one machine nearly always agree.
        _measured[parts] = 2 ** (round(2 * math.log2(_measure(X, parts).features_per_pass)) / 2)
    return _measured[parts]
