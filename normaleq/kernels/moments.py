"""The sums of the columns without XᵀX, in one read of dense X, for one or two targets."""

from functools import cache
from typing import Any

import numba
import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import host
from normaleq.kernels.compiled import four_from, move
from normaleq.kernels.passes import Sums, aligned_zeros
from normaleq.kernels.simd import LINES, axpys_and_squares, dots_and_squares
from normaleq.kernels.tuning import BYTES_AHEAD, LANES, SUMMED_ROWS

MOST_TARGETS = LANES - 2  # the other two lanes give the sums and the sums of squares


def _moments(X: Array, Y: Array, weights: Array, shift: Array, G: Array, of_Y: Array) -> None:
    """With d = x − shift, the rows of G get Σ w·d, Σ w·d·y for each target, and Σ w·d²."""
    (n, p), k, by_rows = X.shape, Y.shape[1], X.strides[1] == X.itemsize
    R, four = np.zeros((LANES, 4 * SUMMED_ROWS)), np.zeros((LANES, LINES))
    recent, x_shift, height = np.zeros_like(G), shift[:p], SUMMED_ROWS * (1 if by_rows else 4)
    for start in range(0, n, height):
        rows = min(height, n - start)
        for i in range(rows):
            R[0, i] = R[LANES - 1, i] = weights[start + i] if len(weights) else 1
        for t in range(k):
            total = squares = 0.0
            for i in range(rows):
                d = Y[start + i, t] - shift[p + t]
                R[1 + t, i] = weighted = R[0, i] * d
                total, squares = total + weighted, squares + weighted * d
            of_Y[0, t] += total
            of_Y[1, t] += squares
        if by_rows:
            span = 0, p, -(-BYTES_AHEAD // (LINES * X.strides[0])) * LINES * X.strides[0]
            for i in range(0, rows, LINES):
                for t in range(LANES):
                    for line in range(LINES):
                        four[t, line] = R[t, i + line] if i + line < rows else 0
                axpys_and_squares(X, four_from(start + i, n), span, x_shift, LANES, recent, four)
            move(recent, G)
        else:
            for j in range(0, p, LINES):
                at, span = four_from(j, p), (start, rows, LINES * X.strides[1])
                shifts = shift[at[0]], shift[at[1]], shift[at[2]], shift[at[3]]
                dots_and_squares(X.T, at, span, shifts, LANES, R, four)
                for t in range(LANES):
                    for line in range(min(LINES, p - j)):
                        G[t, j + line] += four[t, line]


@cache
def kernel(stored: str) -> Any:
    data = host.array(stored, 2, "A"), host.array("float64", 2, "A"), host.array("float64", 1, "A")
    out = numba.float64[:, ::1]
    return host.kernel(_moments, *data, host.array("float64", 1), out, out)


def sums(blocks: Any, shift: Array, p: int) -> Sums:
    """Of some blocks of (X, Y, weights)."""
    k = len(shift) - p
    G, of_Y = aligned_zeros((LANES, p), np.float64), np.zeros((2, k))
    for X, Y, weights in blocks:
        kernel(X.dtype.name)(X, Y, weights, shift, G, of_Y)
    return Sums(np.append(G[0], of_Y[0]), np.append(G[-1], of_Y[1]), G[1 : 1 + k].T)
