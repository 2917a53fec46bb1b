"""Share the compiled Gram pass among threads, and turn what it leaves into `Sums`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import gram, passes, threads
from normaleq.kernels.host import VECTOR_BYTES
from normaleq.kernels.passes import Sums, aligned_zeros
from normaleq.kernels.tiles import LINE, TILE_VECTORS
from normaleq.kernels.tuning import PACKED_ROWS, SLAB_ROWS, SUMMED_BLOCKS

# rows(first, last, whole) gives blocks of X, Y and the weights, as the kernels can read them, and
# perhaps a shift for each row. With `whole` it gives a single block.
Rows = Callable[[int, int, bool], Iterator[tuple[Array, ...]]]

# Beyond this many, the BLAS's `syrk` is as fast. Other processors may have matrix units for it.
MOST_FEATURES = 1100 if VECTOR_BYTES > 16 else 256
_NONE, _NO_TOTALS = np.empty(0), np.empty((0, 0, 0))


class _Space:
    """One thread's packed rows. With a number of `blocks`, it holds those for others to read."""

    def __init__(self, shift: Array, p: int, precision: Any, blocks: int = 0) -> None:
        self.q, self.integers = len(shift) + 1, precision is np.int16
        self.real = np.dtype(np.float64 if precision is np.float64 else np.float32)
        width = LINE // self.real.itemsize
        panels, depth = -(-self.q // width), PACKED_ROWS[np.dtype(precision).name]
        self.shift = np.concatenate([shift, np.zeros(width)])
        self.blocks = passes.scratch((blocks or 1, panels, depth + 1, width), self.real, not blocks)
        self.blocks[:, -1] = 0  # the other panels are written whole
        self.shape = panels * width, (p // width + 1) * width
        self.squares = np.zeros((3, 1, panels * width))

    def add(self, block: tuple[Array, ...], G: Array, totals: Array) -> None:
        X, Y, weights, offsets = (*block, _NONE)[:4]
        run = gram.kernel(X.dtype.name, self.real.name)
        sums = G, totals, self.squares
        run(X, Y, self.shift, offsets, weights, self.integers, self.blocks, *sums)

    def total(self, blocks: Iterator[Any], long: bool) -> tuple[Array, Array]:
        """G and the sums of squares. A `long` pass sums in two levels, at thrice the memory."""
        G = aligned_zeros(self.shape, self.real)
        totals = np.zeros((2, *self.shape)) if long else _NO_TOTALS
        for block in blocks:
            self.add(block, G, totals)
        return totals[0] if long else G, self.squares[0, 0]


def _with_own_matrices(
    rows: Rows, n: int, shift: Array, p: int, precision: Any
) -> tuple[Array, Array]:
    parts = threads.workers(n * len(shift) * max(8, p // 8))
    many_blocks = n > 2 * SUMMED_BLOCKS * PACKED_ROWS["float64"] * parts
    long = many_blocks and n > 50 * p * parts

    def share(first: int, last: int) -> tuple[Array, Array]:
        return _Space(shift, p, precision).total(rows(first, last, False), long)

    return passes.add_up(threads.over_rows(share, n, parts))


def _with_one_matrix(rows: Rows, n: int, shift: Array, p: int) -> tuple[Array, Array]:
    """The threads pack a slab of rows as integers together. Each then adds to its own columns."""
    parts, depth = threads.available(), PACKED_ROWS["int16"]
    each = depth * max(1, min(SLAB_ROWS, n // 8) // (depth * parts))
    spaces = [_Space(shift, p, np.int16, blocks=each // depth) for _ in range(parts)]
    G, no_matrix = aligned_zeros(spaces[0].shape, np.float32), np.empty((0, 0), np.float32)
    # The first columns of a lower triangle are the longest, so they are shared out by area.
    step = TILE_VECTORS * LINE // 4
    edges = [round(p * (1 - (1 - i / parts) ** 0.5) / step) * step for i in range(parts)]
    edges = [min(edge, p // step * step) for edge in edges] + [p + 1]
    for start in range(0, n, each * parts):
        firsts = [min(n, start + each * part) for part in range(parts + 1)]

        def pack(part: int, _: int, firsts: list[int] = firsts) -> None:
            for block in rows(firsts[part], firsts[part + 1], True):
                spaces[part].add(block, no_matrix, _NO_TOTALS)

        def multiply(part: int, _: int, firsts: list[int] = firsts) -> None:
            for space, count in zip(spaces, np.diff(firsts), strict=True):
                gram.shared_kernel()(space.blocks, count, True, G, space.q, *edges[part : part + 2])

        threads.over_rows(pack, parts, parts)
        threads.over_rows(multiply, parts, parts)
    return G, np.sum([space.squares[0, 0] for space in spaces], axis=0)


def _corner(G: Array, p: int, dtype: Any) -> Array:
    """G[:p, :p] transposed and contiguous, in G's own memory if that is worth the trouble."""
    if G.dtype != dtype or p <= 512:
        return np.array(G[:p, :p], dtype).T
    corner = G.reshape(-1)[: p * p].reshape(p, p)
    for first in range(0, p, 64):
        band = slice(first, min(first + 64, p)), slice(min(first + 64, p))
        corner[band] = G[band]
    return corner.T


def gram_sums(rows: Rows, n: int, shift: Array, p: int, precision: Any, weight: float) -> Sums:
    """The sums and XᵀX, from rows in `precision`. `weight` is that of all the rows."""
    _check_kernel(precision)
    return _gram_sums(rows, n, shift, p, precision, weight)


def _gram_sums(rows: Rows, n: int, shift: Array, p: int, precision: Any, weight: float) -> Sums:
    if precision is np.int16 and not threads.splits_rows(n, p):
        G, squares = _with_one_matrix(rows, n, shift, p)
    else:
        G, squares = _with_own_matrices(rows, n, shift, p, precision)
    targets = slice(p + 1, len(shift) + 1)
    totals = np.concatenate([G[p, :p], G[targets, p]], dtype=np.float64)
    if precision is np.int16:  # the ones were rounded too, and centring must use them as they are
        totals *= (weight / G[p, p]) ** 0.5
    squares = np.concatenate([G.diagonal()[:p], squares[targets]], dtype=np.float64)
    cross = np.array(G[targets, :p].T, np.float64)
    return Sums(totals, squares, cross, _corner(G, p, "f8" if precision is np.float64 else "f4"))


def row_gram(X: Array, mean: Array | None, precision: Any) -> Array:
    """The upper half of (X − mean)·(X − mean)ᵀ."""
    n, p = X.shape

    def rows(first: int, last: int, whole: bool) -> Iterator[Any]:
        part = slice(first, last)
        yield X.T[part], np.empty((last - first, 0)), _NONE, _NONE if mean is None else mean[part]

    return np.asarray(gram_sums(rows, p, np.zeros(n), n, precision, p).gram)


@cache
def _check_kernel(precision: Any) -> None:
    """Test the compiled code against NumPy once, since a one-pass answer rests on it alone."""
    Z = np.cos(np.arange(300 * 54.0) ** 2).reshape(300, 54)
    X, Y = Z[:, :-1], Z[:, -1:]

    def rows(first: int, last: int, whole: bool) -> Iterator[Any]:
        yield X[first:last], Y[first:last], _NONE

    found = _gram_sums(rows, len(Z), np.zeros(54), 53, precision, len(Z))
    if not np.abs(np.triu(found.gram - np.einsum("ij,ik", X, X))).max() < 0.1:
        raise SolveError("the compiled kernel computed XᵀX wrongly")
