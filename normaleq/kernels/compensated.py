"""The gradient of the loss in twice the precision of float64, for dense X and one target.

Each product and each sum is kept with its own rounding error, which a fused multiply-add and
Knuth's two-sum give exactly: Dot2 of Ogita, Rump and Oishi (2005). A vector holds eight rows.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import host
from normaleq.kernels.copying import address, copy_block
from normaleq.kernels.passes import aligned_zeros
from normaleq.kernels.vectors import EIGHT, broadcast, fused, load, prefetch_far, store

_ROWS = 32  # in a strip, which is read twice from cache
_VECTOR, _COLUMN = 8 * EIGHT, 8 * _ROWS  # bytes


@host.part
def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


@host.part
def _add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """(high + low) + a·b, as another such pair."""
    product = a * b
    high, lost = _two_sum(high, product)
    return high, low + (lost + fused(a, b, broadcast(0.0) - product))


def _gradient(
    X: Array, y: Array, weights: Array, coef: Array, shift: Array, strip: Array, G: Array,
    squares: Array,
) -> None:  # fmt: skip
    """`coef` ends with the intercept, and −1 for y. G[j] gets the two parts of Σ w·r·(x − shift),
    eight rows apart, and its last row those of Σ w·r. `strip` is room for some rows of X, 1, y,
    the weights and the two parts of w·r.
    """
    (n, p), zero = X.shape, broadcast(0.0)
    no_shift, ones, out = np.zeros(p + _ROWS), np.ones(_ROWS), strip[None, :p].transpose(0, 2, 1)
    Z, R = address(strip), address(strip) + (p + 3) * _COLUMN
    jump = _ROWS * X.itemsize if X.strides[1] == X.itemsize else X.strides[1]
    for start in range(0, n, _ROWS):
        rows, ahead = min(_ROWS, n - start), address(X) + (start + _ROWS) * X.strides[0]
        copy_block(X, start, rows, no_shift, no_shift, ones, out)
        for i in range(_ROWS):
            strip[p + 1, i] = y[start + i] if i < rows else 0
            strip[p + 2, i] = 0 if i >= rows else weights[start + i] if len(weights) else 1
        for at in range(0, _COLUMN, _VECTOR):
            high = low = zero
            for j in range(p + 2):
                prefetch_far(ahead + j * jump + at * X.itemsize // 8)
                high, low = _add_product(high, low, load(Z + j * _COLUMN + at), broadcast(coef[j]))
            high, low = _two_sum(high, low)
            weight = load(Z + (p + 2) * _COLUMN + at)
            weighted, rest = _add_product(zero, weight * low, weight, high)
            store(R + at, weighted)
            store(R + _COLUMN + at, rest)
            store(address(squares), fused(weighted, high, load(address(squares))))
        for j in range(p + 1):
            place = address(G) + 2 * _VECTOR * j
            high, low = load(place), load(place + _VECTOR)
            for at in range(0, _COLUMN, _VECTOR):
                x = load(Z + j * _COLUMN + at)
                high, low = _add_product(
                    high, fused(x, load(R + _COLUMN + at), low), x, load(R + at)
                )
            store(place, high)
            store(place + _VECTOR, low)
    total = address(G) + 2 * _VECTOR * p
    for j in range(p):
        place, x = address(G) + 2 * _VECTOR * j, broadcast(-shift[j])
        low = fused(x, load(total + _VECTOR), load(place + _VECTOR))
        high, low = _add_product(load(place), low, x, load(total))
        store(place, high)
        store(place + _VECTOR, low)


@cache
def kernel(stored: str) -> Any:
    strided, plain = host.array("float64", 1, "A"), host.array("float64", 1)
    data, out = (
        (host.array(stored, 2, "A"), strided, strided),
        (numba.float64[:, ::1], numba.float64[:, :, ::1]),
    )
    return host.kernel(_gradient, *data, plain, plain, *out, numba.float64[::1])


def gradient(
    X: Array, Y: Array, weights: Array, coef: Array, intercept: Array, shift: Array
) -> list[tuple[Array, Array, Array]]:
    """Parts of [X − shift, 1]ᵀ·(w·r), each as a high and a low half, with a part of Σ w·r²."""
    k = Y.shape[1]
    G, squares = aligned_zeros((k, X.shape[1] + 1, 2, EIGHT), np.float64), np.zeros((k, EIGHT))
    strip = aligned_zeros((X.shape[1] + 5, _ROWS), np.float64)
    strip[X.shape[1]] = 1
    for t in range(k):
        extended = np.concatenate([coef[:, t], [intercept[t], -1.0]])
        kernel(X.dtype.name)(X, Y[:, t], weights, extended, shift, strip, G[t], squares[t])
    return [(G[:, :, 0, i].T, G[:, :, 1, i].T, squares[:, i]) for i in range(EIGHT)]
