"""Copy a block of X, shifted and weighted, from either memory order into any layout.

Every dense pass but the gradient starts here. The block is moved in tiles of 8 × 8, which are
transposed in registers where the two layouts differ.
"""

from functools import cache
from itertools import product
from typing import Any

import numba
import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import host
from normaleq.kernels.vectors import DOUBLE, EIGHT, INT64, Writer

_FILLED_ROWS = 256  # at a time, so that a transposed block stays in cache


def _transposed(writer: Writer, lines: list[Any]) -> list[Any]:
    """Swap the off-diagonal blocks of size 1, then 2, then 4."""
    lines = list(lines)
    for size in 1, 2, 4:
        upper = [j + (EIGHT - size) * bool(j & size) for j in range(EIGHT)]
        for i in (i for i in range(EIGHT) if not i & size):
            pair = lines[i], lines[i + size]
            lines[i] = writer.pick(*pair, upper)
            lines[i + size] = writer.pick(*pair, [place + size for place in upper])
    return lines


@host.instructions
def _copy_tile(typing: Any, X: Any, out: Any, source: Any, target: Any, facts: Any) -> Any:
    """out = (X − shift − offset)·root for eight rows and columns. X and out give only their types.

    `source` and `target` are an address, the bytes between lines, and whether lines are columns.
    `source` ends with its last line. `facts` are the addresses of the shifts, offsets and roots.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        w, (stored, real) = Writer(builder), (context.get_value_type(A.dtype) for A in (X, out))
        (start, step, across, last), (place, stride, down), (shifts, offsets, roots) = (
            numba.core.cgutils.unpack_tuple(builder, value) for value in values[2:]
        )
        for from_columns, to_columns in product((0, 1), repeat=2):
            with w.when((across, down), (from_columns, to_columns)):
                at = [INT64(i) for i in range(EIGHT)]
                at = [w.call("llvm.smin.i64", i, last) for i in at] if from_columns else at
                lines = [w.load(w.offset(start, i, step), stored, EIGHT) for i in at]
                lines = [w.convert(line, DOUBLE) for line in lines]
                lines = _transposed(w, lines) if from_columns else lines
                shift = w.load(shifts, DOUBLE, EIGHT)
                for i, line in enumerate(lines):
                    offset, root = (
                        w.broadcast(w.load(w.offset(first, i, 8), DOUBLE), EIGHT)
                        for first in (offsets, roots)
                    )
                    lines[i] = builder.fmul(builder.fsub(builder.fsub(line, shift), offset), root)
                for i, line in enumerate(_transposed(w, lines) if to_columns else lines):
                    w.store(w.offset(place, i, stride), w.convert(line, real))

    addresses = (numba.types.UniTuple(numba.int64, count) for count in (4, 3, 3))
    return numba.void(X, out, *addresses), generate


@host.part
def address(A: Array) -> Any:
    return np.int64(A.ctypes.data)


@host.part
def copy_block(
    X: Array, start: int, rows: int, shift: Array, offsets: Array, roots: Array, out: Array
) -> None:
    """out[panel, i, j] gets row start + i of X, for the columns of each panel in turn.

    `out` has one panel, or panels of 8 or 16 columns. Any room that it has past the last column of
    X may get junk, and `shift` must cover that room too.
    """
    (n, p), (panels, _, width), (down, across) = X.shape, out.shape, X.strides
    from_columns, to_columns = int(across != X.itemsize), int(out.strides[2] != out.itemsize)
    bits = 62 if panels == 1 else 4 if width == 16 else 3
    tiled_rows, tiled = rows // EIGHT * EIGHT, min(p + EIGHT - 1, panels * width) // EIGHT * EIGHT
    if tiled > p and not from_columns:  # a tile reads past the end of a row, so not of the last
        tiled_rows = max(0, min(rows, n - start - EIGHT)) // EIGHT * EIGHT
    source, target = address(X) + start * down, address(out)
    step, stride = across if from_columns else down, out.strides[1 + to_columns]
    for outer in range(0, tiled if from_columns else tiled_rows, EIGHT):  # in the order of memory
        for inner in range(0, tiled_rows if from_columns else tiled, EIGHT):
            i, j = (inner, outer) if from_columns else (outer, inner)
            place = (j >> bits) * out.strides[0] + (j & (1 << bits) - 1) * out.strides[2]
            _copy_tile(
                X,
                out,
                (source + i * down + j * across, step, from_columns, p - 1 - j),
                (target + place + i * out.strides[1], stride, to_columns),
                (address(shift) + 8 * j, address(offsets) + 8 * i, address(roots) + 8 * i),
            )
    for j in range(tiled if tiled_rows == rows else 0, p):
        panel, column = j >> bits, j & (1 << bits) - 1
        for i in range(0 if j >= tiled else tiled_rows, rows):
            out[panel, i, column] = (X[start + i, j] - shift[j] - offsets[i]) * roots[i]


@host.part
def take_roots(weights: Array, start: int, rows: int, roots: Array) -> None:
    """√w for some rows. Empty `weights` stand for none, and `roots` then keeps its ones."""
    for i in range(rows if len(weights) else 0):
        roots[i] = np.sqrt(weights[start + i])


def _fill(X: Array, shift: Array, weights: Array, out: Array) -> None:
    offsets, roots = np.zeros(_FILLED_ROWS), np.ones(_FILLED_ROWS)
    for start in range(0, len(X), _FILLED_ROWS):
        rows = min(_FILLED_ROWS, len(X) - start)
        take_roots(weights, start, rows, roots)
        copy_block(X, start, rows, shift, offsets, roots, out[:, start:])


@cache
def fill_kernel(stored: str, real: str) -> Any:
    """fill(X, shift, weights, out[None]) writes √w·(X − shift) to `out`."""
    vectors = host.array("float64", 1), host.array("float64", 1, "A")
    return host.kernel(_fill, host.array(stored, 2, "A"), *vectors, host.array(real, 3, "A", True))
