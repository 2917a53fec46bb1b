"""The inner loops of the Gram matrix, as vector instructions for Numba.

A block of rows Z lies in panels that are one cache line wide, so each loop reads straight through
memory. A tile of ZᵀZ stays in registers while the rows go by (Goto and van de Geijn, 2008).
"""

from itertools import product
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils

from normaleq.kernels import host
from normaleq.kernels.host import HAS_INTEGER_DOTS, REGISTERS, VECTOR_BYTES
from normaleq.kernels.tuning import INTEGER_LENGTH, LINE
from normaleq.kernels.vectors import DOUBLE, FLOAT, INT32, INT64, Writer

TILE_ROWS, TILE_VECTORS = REGISTERS // 4, 3  # which leaves registers for the operands
_ROUNDER = 1.5 * 2**23  # adding this to a float32 leaves the nearest integer in its low bits


def _integer_dots(w: Writer, a: Any, b: Any, total: Any) -> Any:
    """total += a₀·b₀ + a₁·b₁, where each lane of a and b holds two 16-bit integers."""
    if llvmlite.binding.llvm_version_info[0] >= 22:
        pairs = ir.VectorType(ir.IntType(16), VECTOR_BYTES // 2)
        a, b = w.builder.bitcast(a, pairs), w.builder.bitcast(b, pairs)
    return w.call(f"llvm.x86.avx512.vpdpwssd.{8 * VECTOR_BYTES}", total, a, b)


def _write_tile(w: Writer, real: Any, form: tuple[int, int, int], operands: Any) -> None:
    integers, height, vectors = form
    (left, *right), (depth, scales), (G, stride), (ahead, done, step, bits, gap) = operands
    builder, kind, size = w.builder, INT32 if integers else real, 8 if real == DOUBLE else 4
    lanes, multiply_add = VECTOR_BYTES // size, _integer_dots if integers else Writer.multiply_add
    cells = {
        (i, v): (w.variable(kind, lanes), w.offset(w.offset(G, i, stride), v * VECTOR_BYTES))
        for i in range(height)
        for v in range(vectors)
    }
    for _, place in cells.values():
        w.prefetch(place, 2)
    with cgutils.for_range(builder, depth) as loop:
        # The next block of X arrives meanwhile. It lies in runs of 2^bits bytes, `gap` apart.
        byte = w.offset(done, loop.index, step)
        w.prefetch(
            w.offset(builder.add(ahead, byte), builder.lshr(byte, bits), gap), 1 + (size < 8)
        )
        row = [w.load(w.offset(start, loop.index, LINE), kind, lanes) for start in right[:vectors]]
        for i in range(height):
            value = w.load(w.offset(w.offset(left, loop.index, LINE), i * size), kind)
            value = w.broadcast(value, lanes)
            for v, entries in enumerate(row):
                total = cells[i, v][0]
                builder.store(multiply_add(w, value, entries, builder.load(total)), total)
    for (i, v), (total, place) in cells.items():
        found = builder.load(total)
        if integers:
            own = w.broadcast(w.load(w.offset(builder.add(left, scales), i * size), FLOAT), lanes)
            found = builder.fmul(builder.sitofp(found, own.type), own)
            found = builder.fmul(found, w.load(builder.add(right[v], scales), FLOAT, lanes))
        w.store(place, builder.fadd(w.load(place, real, lanes), found))


@host.instructions
def add_tile(
    typing: Any, Z: Any, form: Any, columns: Any, rows: Any, place: Any, fetch: Any
) -> Any:
    """Add to a tile of G the products of a few columns of Z with up to three vectors of them.

    Args:
        Z: Only its type is used.
        form: Whether Z holds integers, how many columns, and how many vectors.
        columns: The addresses of the first column, and of the three vectors.
        rows: How many a panel has, and the bytes from its start to the scales of its integers.
        place: The address of the tile, and the bytes between its rows.
        fetch: What to prefetch: an address, the bytes done, those for each row, `bits` and `gap`.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        real = context.get_value_type(Z.dtype)
        asked, *operands = (cgutils.unpack_tuple(builder, value) for value in values[1:])
        kinds = range(1 + (HAS_INTEGER_DOTS and real == FLOAT))
        heights = (TILE_ROWS, TILE_ROWS // 2)[: 1 + (real == DOUBLE)]
        for one in product(kinds, heights, range(1, TILE_VECTORS + 1)):
            with Writer(builder).when(asked, one):
                _write_tile(Writer(builder), real, one, operands)

    numbers = (numba.types.UniTuple(numba.int64, count) for count in (3, 4, 2, 2, 5))
    return numba.void(Z, *numbers), generate


def _squares(w: Writer, real: Any, lanes: int, panel: Any, depth: Any) -> Any:
    """The sum of squares of each column of a panel. Its depth is a multiple of 4."""
    builder, totals = w.builder, [w.variable(real, lanes) for _ in range(4)]
    with cgutils.for_range(builder, builder.lshr(depth, INT64(2))) as loop:
        for i, total in enumerate(totals):
            row = w.load(w.offset(w.offset(panel, loop.index, 4 * LINE), i * LINE), real, lanes)
            builder.store(w.multiply_add(row, row, builder.load(total)), total)
    a, b, c, d = map(builder.load, totals)
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))


def _write_integers(w: Writer, panel: Any, depth: Any, scales: Any, squares: Any) -> None:
    """Scale each column to one length, which no product can overflow, and round it, in place."""
    builder, lanes = w.builder, LINE // 4

    def constant(value: Any, kind: Any = FLOAT) -> Any:
        return w.broadcast(kind(value), lanes)

    length = w.call(f"llvm.sqrt.v{lanes}f32", builder.fadd(squares, constant(2.0**-120)))
    up = builder.fdiv(constant(INTEGER_LENGTH), length)
    w.store(builder.add(panel, scales), builder.fdiv(length, constant(INTEGER_LENGTH)))
    with cgutils.for_range(builder, builder.lshr(depth, INT64(1))) as loop:
        rows = [w.offset(w.offset(panel, loop.index, 2 * LINE), i * LINE) for i in (0, 1)]
        rounded = [w.multiply_add(w.load(at, FLOAT, lanes), up, constant(_ROUNDER)) for at in rows]
        even, odd = (builder.bitcast(one, ir.VectorType(INT32, lanes)) for one in rounded)
        low, high = (
            builder.and_(even, constant(0xFFFF, INT32)),
            builder.shl(odd, constant(16, INT32)),
        )
        w.store(w.offset(panel, loop.index, LINE), builder.or_(low, high))


@host.instructions
def finish_panel(typing: Any, Z: Any, panel: Any, rows: Any, integers: Any, sums: Any) -> Any:
    """Add each column's sum of squares to the float64 `sums`. With `integers`, also turn each two
    rows into one of pairs of 16-bit integers. `rows` is as for `add_tile`.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        w, real, lanes = Writer(builder), context.get_value_type(Z.dtype), 512 // Z.dtype.bitwidth
        _, start, sizes, wanted, place = values
        depth, scales = cgutils.unpack_tuple(builder, sizes)
        squares = _squares(w, real, lanes, start, depth)
        w.store(place, builder.fadd(w.load(place, DOUBLE, lanes), w.convert(squares, DOUBLE)))
        if real == FLOAT:
            with builder.if_then(wanted):
                _write_integers(w, start, depth, scales, squares)

    pair = numba.types.UniTuple(numba.int64, 2)
    return numba.void(Z, numba.int64, pair, numba.boolean, numba.int64), generate
