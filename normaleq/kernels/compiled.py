"""Products with X for the iterative methods, compiled by Numba.

A kernel computes r = (X − shift)·v + level − y and then (X − shift)ᵀ·(w·r), for one vector v or
for four, in one read of X and without the GIL. Importing this module loads the compiler, so
small problems never do.

Vectors are rows here: `V` and `G` have a row for each vector, and `Y` for each target. The first
len(Y) vectors have a target. `sums` gets Σ w·r and Σ w·r². Empty `weights` stand for none.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from normaleq.inputs import Array
from normaleq.kernels import host
from normaleq.kernels.copying import address
from normaleq.kernels.simd import LINES, add_row, axpys, dots
from normaleq.kernels.tuning import BLOCK_BYTES, BYTES_AHEAD, ENTRIES_AHEAD, LANES, SUMMED_ROWS
from normaleq.kernels.vectors import prefetch

_inlined = register_jitable(inline="always")


@_inlined
def four_from(first: int, end: int) -> tuple[int, int, int, int]:
    """Four lines in a row. Past the end the last one repeats, and the caller gives it no weight."""
    return first, min(first + 1, end - 1), min(first + 2, end - 1), min(first + 3, end - 1)


@_inlined
def move(recent: Array, total: Array) -> None:
    """Summing in two levels keeps the rounding error from growing with the number of rows."""
    for t in range(recent.shape[0]):
        for j in range(recent.shape[1]):
            total[t, j] += recent[t, j]
            recent[t, j] = 0


def _row_major(
    X: Array, shift: Array, V: Array, Y: Array, y_shift: Array, level: Array, weights: Array,
    first: int, last: int, G: Array, sums: Array,
) -> None:  # fmt: skip
    lanes, p = V.shape
    R, recent, recent_sums = np.zeros((LANES, LINES), V.dtype), np.zeros_like(V), sums.copy()
    group = LINES * X.strides[0]
    span = 0, p, -(-BYTES_AHEAD // group) * group
    for i in range(first, last, LINES):
        rows = four_from(i, last)
        if lanes == 1:
            dots(X, rows, span, shift, 1, V, R)
        else:
            dots(X, rows, span, shift, LANES, V, R)
        for t in range(lanes):
            total = squares = 0.0
            for line in range(LINES):
                r = R[t, line] + level[t]
                if t < len(Y):
                    r -= Y[t, rows[line]] - y_shift[t]
                weight = 0.0 if i + line >= last else weights[i + line] if len(weights) else 1.0
                R[t, line] = weight * r
                total += weight * r
                squares += weight * r * r
            recent_sums[0, t] += total
            recent_sums[1, t] += squares
        if lanes == 1:
            axpys(X, rows, span, shift, 1, recent, R)
        else:
            axpys(X, rows, span, shift, LANES, recent, R)
        if (i + LINES - first) % SUMMED_ROWS == 0 or i + LINES >= last:
            move(recent, G)
            move(recent_sums, sums)


def _column_major(
    X: Array, shift: Array, V: Array, Y: Array, y_shift: Array, level: Array, weights: Array,
    first: int, last: int, G: Array, sums: Array,
) -> None:  # fmt: skip
    """A tile of rows is read twice from cache, while the next one is fetched.

    With many columns a tile that fits is too scattered to be read at full speed, and a tall one
    is read from memory both times.
    """
    (lanes, p), columns_of_X = V.shape, X.T
    height = min(BLOCK_BYTES // (p * X.itemsize) // 64 * 64, 1024)
    height, ahead = (max(height, 128), max(height, 128)) if height else (8192, 64)
    R, four = np.empty((lanes, height), V.dtype), np.zeros((LANES, LINES), V.dtype)
    for start in range(first, last, height):
        rows = min(height, last - start)
        span, R[:] = (start, rows, ahead * X.itemsize), 0
        for j in range(0, p, LINES):
            at = four_from(j, p)
            shifts = shift[at[0]], shift[at[1]], shift[at[2]], shift[at[3]]
            for t in range(lanes):
                for line in range(LINES):
                    four[t, line] = V[t, j + line] if j + line < p else 0
            if lanes == 1:
                axpys(columns_of_X, at, span, shifts, 1, R, four)
            else:
                axpys(columns_of_X, at, span, shifts, LANES, R, four)
        for t in range(lanes):
            total = squares = 0.0
            for i in range(rows):
                r = R[t, i] + level[t]
                if t < len(Y):
                    r -= Y[t, start + i] - y_shift[t]
                R[t, i] = weighted = weights[start + i] * r if len(weights) else r
                total += weighted
                squares += weighted * r
            sums[0, t] += total
            sums[1, t] += squares
        for j in range(0, p, LINES):
            at = four_from(j, p)
            shifts = shift[at[0]], shift[at[1]], shift[at[2]], shift[at[3]]
            if lanes == 1:
                dots(columns_of_X, at, span, shifts, 1, R, four)
            else:
                dots(columns_of_X, at, span, shifts, LANES, R, four)
            for t in range(lanes):
                for line in range(min(LINES, p - j)):
                    G[t, j + line] += four[t, line]


def _sparse(
    values: Array, columns: Array, starts: Array, V: Array, Y: Array, y_shift: Array,
    level: Array, weights: Array, first: int, last: int, G: Array, sums: Array,
) -> None:  # fmt: skip
    """X is CSR, and already shifted. Here V and G have a column a vector, so that the entries
    that one value of X meets share a cache line. Unsigned indices need no check for wrapping.
    """
    lanes, R, recent_sums = V.shape[1], np.zeros((1, LANES)), sums.copy()
    beyond_cache = V.nbytes > BLOCK_BYTES // 4
    for i in range(first, last):
        entries = range(np.uint64(starts[i]), np.uint64(starts[i + 1]))
        if beyond_cache and starts[i + 1] + ENTRIES_AHEAD <= len(columns):
            for entry in entries:
                offset = columns[entry + np.uint64(ENTRIES_AHEAD)] * V.strides[0]
                prefetch(address(V) + offset)
                prefetch(address(G) + offset)
        if lanes == 1:
            dot = 0.0
            for entry in entries:
                dot += values[entry] * V[np.uint64(columns[entry]), 0]
            R[0, 0] = dot
        else:
            for t in range(LANES):
                R[0, t] = 0
            for entry in entries:
                add_row(R, 0, V, columns[entry], values[entry])
        weighted = 0.0
        for t in range(lanes):
            r = R[0, t] + level[t]
            if t < len(Y):
                r -= Y[t, i] - y_shift[t]
            R[0, t] = weighted = weights[i] * r if len(weights) else r
            recent_sums[0, t] += weighted
            recent_sums[1, t] += weighted * r
        if lanes == 1:
            for entry in entries:
                G[np.uint64(columns[entry]), 0] += values[entry] * weighted
        else:
            for entry in entries:
                add_row(G, columns[entry], R, 0, values[entry])
        if i % SUMMED_ROWS == 0 or i + 1 == last:
            move(recent_sums, sums)


def _compile(function: Callable[..., None], matrix: tuple[Any, ...], real: str) -> Any:
    """Compile for one type of X, or load the code from disk."""
    vector, vectors, out = host.array("float64", 1), host.array(real, 2), numba.float64[:, ::1]
    targets = host.array("float64", 2, "A"), vector, vector, host.array("float64", 1, "A")
    types = *matrix, vectors, *targets, numba.intp, numba.intp, out, out
    return host.kernel(function, *types, fastmath={"contract"})


@cache
def dense_kernel(by_rows: bool, stored: str, real: str) -> Any:
    """The kernel for X of dtype `stored`, with arithmetic in `real`."""
    matrix = host.array(stored, 2, "A"), host.array(real, 1)
    return _compile(_row_major if by_rows else _column_major, matrix, real)


@cache
def sparse_kernel(index: str) -> Any:
    return _compile(
        _sparse, (host.array("float64", 1), host.array(index, 1), host.array(index, 1)), "float64"
    )
