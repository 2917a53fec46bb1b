"""S·Z for a sparse sign matrix S: each row of Z is added to, or taken from, a few rows of S·Z.

A strip of columns is done at a time, so that its part of S·Z stays in cache.
"""

from functools import cache
from typing import Any

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import host
from normaleq.kernels.copying import address, copy_block, take_roots
from normaleq.kernels.passes import aligned_zeros
from normaleq.kernels.vectors import broadcast, fused, load, prefetch_far, store

STRIP = 16  # columns: two vectors
_ROWS = 64


def _scatter(
    X: Array, shift: Array, weights: Array, places: Array, block: Array, out: Array
) -> None:
    offsets, roots, signs = np.zeros(_ROWS), np.ones(_ROWS), np.array([1.0, -1.0])
    band = len(out) // places.shape[1] * out.strides[0]
    down, by_rows = X.strides[0], X.strides[1] == X.itemsize
    for start in range(0, len(X), _ROWS):
        rows = min(_ROWS, len(X) - start)
        take_roots(weights, start, rows, roots)
        copy_block(X, start, rows, shift, offsets, roots, block)
        for i in range(rows):
            if by_rows:  # a strip of a row is too short for the hardware to see it coming
                for byte in 0, 64, STRIP * X.itemsize - 1:
                    prefetch_far(address(X) + (start + i + _ROWS) * down + byte)
            row = address(block) + i * block.strides[1]
            left, right = load(row), load(row + 64)
            for copy in range(places.shape[1]):
                drawn = np.int64(places[start + i, copy])
                place = address(out) + copy * band + (drawn >> 1) * out.strides[0]
                sign = broadcast(signs[drawn & 1])
                store(place, fused(sign, left, load(place)))
                store(place + 64, fused(sign, right, load(place + 64)))


@cache
def kernel(stored: str) -> Any:
    data = host.array(stored, 2, "A"), host.array("float64", 1), host.array("float64", 1, "A")
    space = host.array("float64", 3, written=True), host.array("float64", 2, written=True)
    return host.kernel(_scatter, *data, host.array("uint16", 2), *space)


def sketched(X: Array, shift: Array, weights: Array, places: Array, rows: int) -> Array:
    """S·√w·(X − shift) for up to `STRIP` columns. `Storage.sketch` says what `places` are."""
    block, out = (aligned_zeros(shape, np.float64) for shape in ((1, _ROWS, STRIP), (rows, STRIP)))
    kernel(X.dtype.name)(X, np.concatenate([shift, np.zeros(STRIP)]), weights, places, block, out)
    return out[:, : X.shape[1]]
