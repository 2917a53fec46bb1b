"""One pass over the rows of Z = √w·[1, X − shift, Y − shift]: its sums or its QR triangle.

Z is never stored. `fill(start, out)` writes some of its rows into a reused buffer.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas, threads
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    GRAM_ROWS,
    LINE,
    THREAD_BYTES,
)

Fill = Callable[[int, Array], None]

_LEAST_ROWS = 256  # in a block
_kept = threading.local()


class Sums(NamedTuple):
    """Weighted sums over the shifted rows, before centring."""

    totals: Array  # of each column of [X, Y]
    squares: Array
    cross: Array  # XᵀY
    gram: Any = None  # XᵀX, upper half


def _aligned(space: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Some of these bytes from the start of a cache line, so that no vector lies across two."""
    return np.ndarray(shape, dtype, space, -space.__array_interface__["data"][0] % LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _aligned(np.zeros(size + LINE, np.uint8), shape, dtype)


def scratch(shape: tuple[int, ...], dtype: Any, reuse: bool = True) -> Array:
    """Aligned space. With `reuse`, it is valid only until this thread asks again.

    A small one is then kept between calls, because fresh pages cost as much as a small solve.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize + LINE
    if not reuse or size > 2 * BLOCK_BYTES:
        return _aligned(np.empty(size, np.uint8), shape, dtype)
    if len(getattr(_kept, "space", ())) < size:
        _kept.space = np.empty(size, np.uint8)
    return _aligned(_kept.space, shape, dtype)


def buffer(rows: int, columns: int, dtype: Any, by_rows: bool) -> Array:
    """`scratch` for a block of rows. Columns a power of two apart would share cache sets."""
    if by_rows:
        return scratch((rows, columns), dtype)
    return scratch((columns, rows + 16 * (rows % 128 == 0)), dtype).T[:rows]


def fill_in_parallel(fill: Fill, start: int, out: Array) -> None:
    parts = threads.workers(out.nbytes // 4)
    threads.over_rows(lambda a, b: fill(start + a, out[a:b]), len(out), parts)


def _block_rows(n: int, columns: int, itemsize: int, parts: int, least: int) -> int:
    """Rows that suit the cache and, over all the threads, hold no more than a 25th of X.

    With smaller blocks than `THREAD_BYTES`, the threads would spend their time waiting for the GIL.
    """
    frugal = max(n * 8 // (25 * itemsize * parts), THREAD_BYTES // (columns * itemsize))
    return min(n, max(min(max(BLOCK_BYTES // (columns * itemsize), least), frugal), _LEAST_ROWS))


def add_up[Arrays: tuple[Any, ...]](shares: list[Arrays]) -> Arrays:
    """The first tuple of arrays, with the others added to it."""
    for other in shares[1:]:
        for mine, theirs in zip(shares[0], other, strict=True):
            if mine is not None:
                mine += theirs
    return shares[0]


def _check_gram(G: Array, A: Array) -> None:
    """Test G = AᵀA with other kernels than made it: the sum of its entries is ‖A·1‖²."""
    ones, limits = np.ones(len(G), G.dtype), np.finfo(G.dtype)
    across = blas.transposed_times(A.T, ones[:, None])
    expected, diagonal = float(blas.dots(across, across)[0]), float(G.trace())
    found = float(get_blas_funcs("symv", dtype=G.dtype)(1.0, G, ones).sum())
    # Values that overflow or underflow are no fault of the kernel's, and are dealt with later.
    allowed = 64 * limits.eps * (len(G) + len(A)) * (expected + diagonal)
    if abs(found - expected) > allowed > limits.tiny**0.5:
        raise SolveError("the BLAS computed XᵀX wrongly")


def _no_sums(p: int, k: int) -> Sums:
    return Sums(np.zeros(p + k), np.zeros(p + k), np.zeros((p, k), order="F"))


def _add_column_sums(into: Sums, Z: Array, squared_from: int = 0) -> None:
    p = len(into.cross)
    into.totals[:] += blas.transposed_times(Z[:, 1:], Z[:, :1])[:, 0]
    into.cross[:] += blas.transposed_times(Z[:, 1 : p + 1], Z[:, p + 1 :])
    into.squares[squared_from:] += blas.dots(*[Z[:, 1 + squared_from :]] * 2)


def sums(fill: Fill, n: int, p: int, k: int, dtype: Any, by_rows: bool) -> Sums:
    """The sums, by the BLAS; with XᵀX too, if `dtype` is given. It suits many columns."""
    q, real = 1 + p + k, dtype or np.float64
    own_rows = dtype is None or threads.splits_rows(n, p)
    parts = threads.workers(n * q * 8) if own_rows else 1
    step = _block_rows(n, q, np.dtype(real).itemsize, parts, GRAM_ROWS if k <= 4 * p else 0)
    step = step if own_rows else max(step, GRAM_ROWS // 2)

    def share(first: int, last: int) -> Sums:
        space, found = buffer(min(step, last - first), q, real, by_rows), _no_sums(p, k)
        G = None if dtype is None else np.zeros((p, p), dtype, order="F")
        for start in range(first, last, step):
            fill_in_parallel(fill, start, Z := space[: last - start])
            _add_column_sums(found, Z, squared_from=0 if G is None else p)
            if G is not None:
                blas.add_gram(G, Z[:, 1 : p + 1])
                if not start and (dtype is np.float32 or last > 2 * step):
                    _check_gram(G, Z[:, 1 : p + 1])
        if G is not None:
            found.squares[:p] = G.diagonal()
        return found._replace(gram=G)

    return add_up(threads.over_rows(share, n, parts))


def triangle_plan(n: int, p: int, k: int) -> tuple[int, int]:
    """Rows a block, and threads. Merging the blocks' triangles costs about p rows for each."""
    order, q = p + 2, 1 + p + k
    step = max(BLOCK_BYTES // (16 * q), min(16 * order, max(3 * order, 2**28 // q)))
    parts = min(threads.workers(n * q * 16), n // (2 * order)) if threads.splits_rows(n, p) else 1
    return min(n, step), max(1, parts)


def triangle_bytes(n: int, p: int, k: int) -> int:
    step, parts = triangle_plan(n, p, k)
    return 8 * (1 + p + k) * (parts * step * (1 if step == n else 3) + 2 * min(n, p + 2))


def triangle(fill: Fill, n: int, p: int, k: int, intercept: bool) -> Array:
    """R of Z, by Householder QR of row blocks and then of their triangles.

    Without an intercept the column of ones is left out. The targets are as in `blas.householder`.
    """
    (step, parts), columns = triangle_plan(n, p, k), intercept + p

    def share(first: int, last: int) -> Array:
        space = buffer(min(step, last - first), 1 + p + k, np.float64, by_rows=False)
        pieces: list[Array] = []
        for start in range(first, last, step):
            Z = space[: last - start]
            fill_in_parallel(fill, start, Z)
            pieces.append(blas.householder(Z[:, 1 - intercept :], columns))
            if len(pieces) * (p + 2) >= step and len(pieces) > 1:
                pieces = [blas.stacked_triangle(pieces, columns)]
        return pieces[0] if len(pieces) == 1 else blas.stacked_triangle(pieces, columns)

    return _merged(threads.over_rows(share, n, parts), columns)


def _merged(triangles: list[Array], columns: int) -> Array:
    """In pairs, each pair on a thread, so that the merging takes log₂ of the threads' number."""
    if len(triangles) == 1:
        return triangles[0]

    def merge(pair: int, _: int) -> Array:
        return blas.stacked_triangle(triangles[2 * pair : 2 * pair + 2], columns)

    pairs = len(triangles) // 2
    return _merged(threads.over_rows(merge, pairs, pairs) + triangles[2 * pairs :], columns)
