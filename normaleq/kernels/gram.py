"""ZᵀZ for Z = √w·[X − shift, 1, Y − shift], in one read of X and without the GIL.

Each block of rows is packed into panels, and multiplied while the next block is fetched. Row i of
G gets the products of column i with the columns up to it, but no target meets another.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import host
from normaleq.kernels.copying import address, copy_block, take_roots
from normaleq.kernels.host import VECTOR_BYTES
from normaleq.kernels.tiles import LINE, TILE_ROWS, TILE_VECTORS, add_tile, finish_panel
from normaleq.kernels.tuning import SUMMED_BLOCKS

_NOTHING = (0, 0, 0, 62, 0)  # to fetch


@host.part
def _pack_targets(
    Y: Array, start: int, rows: int, shift: Array, roots: Array, p: int, Z: Array
) -> None:
    """The ones and the targets follow X's columns. Rows of zeros make the count a multiple of 4."""
    width = Z.shape[2]
    for j in range(p, p + 1 + Y.shape[1]):
        panel, column = j // width, j % width
        if j == p:
            for i in range(rows):
                Z[panel, i, column] = roots[i]
        else:
            level = shift[j - 1]
            for i in range(rows):
                Z[panel, i, column] = (Y[start + i, j - p - 1] - level) * roots[i]
    for i in range(rows, (rows + 3) // 4 * 4):
        for panel in range(len(Z)):
            for column in range(width):
                Z[panel, i, column] = 0


@host.part
def _multiply(
    Z: Array, rows: int, integers: bool, G: Array, span: tuple[int, int, int], fetch: Any
) -> int:
    """Add a packed block of q columns to G, in the columns from `first` to `last`.

    Returns the number of steps that were taken, and could prefetch.
    """
    (q, first, last), size = span, Z.itemsize
    lanes, width, sizes = VECTOR_BYTES // size, LINE // size, (rows + 3) // 4 * 4
    depth, (ahead, _, step, bits, gap), steps = sizes >> integers, fetch, 0

    def column(j: int) -> Any:
        return address(Z) + j // width * Z.strides[0] + j % width * size

    for j in range(first, last, TILE_VECTORS * lanes):
        right = column(j), column(j + lanes), column(j + 2 * lanes)
        for i in range(j // TILE_ROWS * TILE_ROWS, q, TILE_ROWS):
            vectors = min(TILE_VECTORS, (min(i + TILE_ROWS, last) - j + lanes - 1) // lanes)
            add_tile(
                Z,
                (int(integers), TILE_ROWS >> (size == 8 and 2 * (q - i) <= TILE_ROWS), vectors),
                (column(i), right[0], right[1], right[2]),
                (depth, (Z.shape[1] - 1) * LINE),
                (address(G) + i * G.strides[0] + j * size, G.strides[0]),
                (ahead, steps * step, step, bits, gap),
            )
            steps += depth
    return steps


@host.part
def _next_block(X: Array, start: int, depth: int, steps: int) -> tuple[int, int, int, int, int]:
    """How `add_tile` should fetch the block from row `start`, spread over so many steps."""
    (down, across), p, bits = X.strides, X.shape[1], 0
    run, runs, stride = p * across, depth, down
    if across != X.itemsize:
        run, runs, stride = depth * down, p, across
    if stride < 2 * run:  # the gaps are not worth skipping
        run, runs = stride * runs, 1
    while 1 << bits < run:
        bits += 1
    length = run if runs == 1 else runs << bits
    step = min(LINE, -(-length // steps)) if steps else 0
    return address(X) + start * down, 0, step, bits if runs > 1 else 62, stride - (1 << bits)


@host.part
def _move(recent: Array, totals: Array) -> None:
    """Kahan's sum, with the total in totals[0] and what rounding took from it in totals[1]."""
    for i in range(recent.shape[0]):
        for j in range(recent.shape[1]):
            term = recent[i, j] + totals[1, i, j]
            total = totals[0, i, j] + term
            totals[1, i, j] = term - (total - totals[0, i, j])
            totals[0, i, j], recent[i, j] = total, 0


def _pack_and_multiply(
    X: Array, Y: Array, shift: Array, offsets: Array, weights: Array, integers: bool, blocks: Array,
    G: Array, totals: Array, squares: Array,
) -> None:  # fmt: skip
    """With an empty G, the blocks are only packed. With empty `totals`, G keeps the sum.

    `offsets` shift the rows, and may be empty. `squares` gets the targets' sums of squares in
    row 0; its other two rows are for `_move`.
    """
    (n, p), depth, width = X.shape, blocks.shape[2] - 1, blocks.shape[3]
    zeros, roots, q, steps = np.zeros(depth), np.ones(depth), p + 1 + Y.shape[1], 0
    for count, start in enumerate(range(0, n, depth)):
        Z, rows = blocks[count % len(blocks)], min(depth, n - start)
        take_roots(weights, start, rows, roots)
        for i in range(rows if len(offsets) else 0):
            zeros[i] = offsets[start + i]
        copy_block(X, start, rows, shift, zeros, roots, Z)
        _pack_targets(Y, start, rows, shift, roots, p, Z)
        for panel in range(0 if integers else p // width, len(Z)):
            sizes, place = ((rows + 3) // 4 * 4, depth * LINE), address(squares[2, 0])
            finish_panel(Z, address(Z[panel]), sizes, integers, place + 8 * width * panel)
        if len(G):
            fetch = _next_block(X, start + depth, depth, steps)
            steps = _multiply(Z, rows, integers, G, (q, 0, p + 1), fetch)
        if (count + 1) % (2 * SUMMED_BLOCKS) == 0 or start + depth >= n:
            _move(squares[2], squares)
            if totals.size:
                _move(G, totals)


def _multiply_packed(
    blocks: Array, n: int, integers: bool, G: Array, q: int, first: int, last: int
) -> None:
    """Add n packed rows to some columns of G, so that threads can share one G."""
    depth = blocks.shape[2] - 1
    for count, start in enumerate(range(0, n, depth)):
        rows = min(depth, n - start)
        _multiply(blocks[count], rows, integers, G, (q, first, last), _NOTHING)


@cache
def kernel(stored: str, real: str) -> Any:
    vector, sums = host.array("float64", 1, "A"), host.array("float64", 3, written=True)
    data = host.array(stored, 2, "A"), host.array("float64", 2, "A"), host.array("float64", 1)
    space = host.array(real, 4, written=True), host.array(real, 2, written=True)
    flag = numba.boolean
    return host.kernel(_pack_and_multiply, *data, vector, vector, flag, *space, sums, sums)


@cache
def shared_kernel() -> Any:
    blocks, G = host.array("float32", 4), host.array("float32", 2, written=True)
    return host.kernel(_multiply_packed, blocks, numba.intp, numba.boolean, G, *[numba.intp] * 3)
