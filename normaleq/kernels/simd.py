"""The two inner loops of a dense product, as vector instructions for Numba.

Both work on four lines of a matrix A at once: four rows of row-major X, or four columns of
column-major X. Each entry is loaded once, and used for every vector while it is in a register.
A compiler does not find that arrangement by itself.

    dots:   out[t, line] = Σⱼ (A[line, j] − shift)·V[t, j]
    axpys:  G[t, j]     += Σ_line (A[line, j] − shift)·R[t, line]

`shift` is an array with an entry for each j, or a tuple with an entry for each line.
`span` is the first j, their count, and how many bytes ahead to prefetch. Each loop prefetches for
two of the lines, so that memory is busy through both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from normaleq.kernels.host import VECTOR_BYTES
from normaleq.kernels.tuning import LANES
from normaleq.kernels.vectors import INT32, INT64, Writer

LINES = 4


class _Loop:
    """Writes the instructions of one loop along four lines."""

    def __init__(self, context: Any, builder: Any, types: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        A, lines, span, shift, _, long, short = zip(types, values, strict=True)
        self.writer = Writer(builder)
        self.start, self.length, self.ahead = cgutils.unpack_tuple(builder, span[1])
        self.real = context.get_value_type(long[0].dtype)
        self.width = VECTOR_BYTES * 8 // long[0].dtype.bitwidth
        self.lanes = types[4].literal_value
        lanes = [INT64(t) for t in range(self.lanes)]
        self.lines = [
            builder.gep(self._row(A, line), [self.start])
            for line in cgutils.unpack_tuple(builder, lines[1])
        ]
        self.long = [self._row(long, t) for t in lanes]
        self.short = [self._row(short, t) for t in lanes]
        self.shift = shift

    def _row(self, array: tuple[Any, Any], row: Any) -> Any:
        fields = self.context.make_array(array[0])(self.context, self.builder, array[1])
        offset = self.builder.mul(row, self.builder.extract_value(fields.strides, 0))
        return cgutils.pointer_add(self.builder, fields.data, offset)

    def vector_at(self, pointer: Any, j: Any, width: int) -> Any:
        place = self.builder.gep(pointer, [j])
        return self.builder.bitcast(place, ir.VectorType(pointer.type.pointee, width).as_pointer())

    def load(self, pointer: Any, j: Any, width: int) -> Any:
        value = self.builder.load(self.vector_at(pointer, j, width), align=1)
        wanted = ir.VectorType(self.real, width)
        return value if value.type == wanted else self.builder.fpext(value, wanted)

    def total(self, vector: Any) -> Any:
        """The sum of a vector's entries, by adding its halves."""
        while (half := vector.type.count // 2) >= 1:
            masks = [
                ir.Constant(ir.VectorType(INT32, half), list(range(i, i + half))) for i in (0, half)
            ]
            vector = self.builder.fadd(
                *(self.builder.shuffle_vector(vector, vector, m) for m in masks)
            )
        return self.builder.extract_element(vector, INT32(0))

    def shifted(self, j: Any, width: int, fetched: slice) -> list[Any]:
        """The lines' entries from j. What lies `ahead` of some lines is asked for meanwhile."""
        for line in self.lines[fetched]:
            place = self.builder.ptrtoint(self.builder.gep(line, [j]), INT64)
            self.writer.prefetch(self.builder.add(place, self.ahead))
        if isinstance(self.shift[0], numba.types.Array):
            shifts = [self.load(self._row(self.shift, j.type(0)), j, width)] * LINES
        else:
            scalars = cgutils.unpack_tuple(self.builder, self.shift[1])
            shifts = [self.writer.broadcast(scalar, width) for scalar in scalars]
        pairs = zip(self.lines, shifts, strict=True)
        return [self.builder.fsub(self.load(line, j, width), shift) for line, shift in pairs]

    def run(self, body: Callable[[Any, int], None]) -> None:
        """`body(j, width)` over whole vectors, and then over the entries that are left."""
        length = self.length
        whole = self.builder.and_(length, length.type(-self.width))
        for start, stop, width in (length.type(0), whole, self.width), (whole, length, 1):
            with cgutils.for_range_slice(self.builder, start, stop, length.type(width)) as (j, _):
                body(j, width)


def _dots(squared: bool, context: Any, builder: Any, signature: Any, values: Any) -> None:
    loop = _Loop(context, builder, signature.args, values)
    cells = [(t, line) for t in range(loop.lanes) for line in range(LINES)]
    sums = {
        (*cell, width): cgutils.alloca_once_value(
            builder, ir.Constant(ir.VectorType(loop.real, width), None)
        )
        for cell in cells
        for width in (loop.width, 1)
    }

    def body(j: Any, width: int) -> None:
        entries = loop.shifted(j, width, slice(LINES if squared else 2))
        vectors = [loop.load(v, j, width) for v in loop.long]
        for t, line in cells:
            place, entry = sums[t, line, width], entries[line]
            entry = builder.fmul(entry, entry) if squared and t == LANES - 1 else entry
            builder.store(loop.writer.multiply_add(entry, vectors[t], builder.load(place)), place)

    loop.run(body)
    for t, line in cells:
        parts = [loop.total(builder.load(sums[t, line, width])) for width in (loop.width, 1)]
        builder.store(builder.fadd(*parts), builder.gep(loop.short[t], [INT32(line)]))


def _axpys(squared: bool, context: Any, builder: Any, signature: Any, values: Any) -> None:
    loop = _Loop(context, builder, signature.args, values)
    factors = [
        [builder.load(builder.gep(row, [INT32(line)])) for line in range(LINES)]
        for row in loop.short
    ]

    def body(j: Any, width: int) -> None:
        entries = loop.shifted(j, width, slice(0 if squared else 2, LINES))
        for G, row in zip(loop.long, factors, strict=True):
            total = loop.load(G, j, width)
            for entry, factor in zip(entries, row, strict=True):
                entry = builder.fmul(entry, entry) if squared and G is loop.long[-1] else entry
                total = loop.writer.multiply_add(entry, loop.writer.broadcast(factor, width), total)
            builder.store(total, loop.vector_at(G, j, width), align=1)

    loop.run(body)


def _callable_from_numba(generate: Callable[..., None]) -> Any:
    def declare(
        typing: Any, A: Any, lines: Any, span: Any, shift: Any, lanes: Any, long: Any, short: Any
    ) -> Any:
        numbers = numba.types.UniTuple(numba.int64, 3)
        return numba.void(A, lines, numbers, shift, lanes, long, short), generate

    return intrinsic(prefer_literal=True)(declare)


dots = _callable_from_numba(partial(_dots, False))  # (A, lines, span, shift, lanes, V, out)
axpys = _callable_from_numba(partial(_axpys, False))  # (A, lines, span, shift, lanes, G, R)
# In these, the last lane takes the square of each shifted entry. Each prefetches all four lines.
dots_and_squares = _callable_from_numba(partial(_dots, True))
axpys_and_squares = _callable_from_numba(partial(_axpys, True))


def _add_row(typing: Any, out: Any, i: Any, A: Any, j: Any, factor: Any) -> Any:
    """out[i] += factor·A[j], for contiguous float64 arrays of `LANES` columns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), LANES)

        def row(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, values[at]).data
            return builder.gep(builder.bitcast(data, kind.as_pointer()), [values[at + 1]])

        factors = ir.Constant(kind, None)
        for lane in range(LANES):
            factors = builder.insert_element(factors, values[4], INT32(lane))
        product = builder.fmul(factors, builder.load(row(2), align=1), flags=["contract"])
        total = builder.fadd(builder.load(row(0), align=1), product, flags=["contract"])
        builder.store(total, row(0), align=1)

    return numba.void(out, numba.uintp, A, numba.uintp, factor), generate


add_row: Any = intrinsic(_add_row)  # (out, i, A, j, factor)
