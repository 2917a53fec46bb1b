"""Eight float64 values as one value in Numba, and the helpers that write vector instructions.

A compiler vectorises plain loops only where it can prove that to be safe and thinks that it pays.
With these, a kernel says so itself. Places in memory are plain addresses.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

EIGHT = 8
INT32, INT64, FLOAT, DOUBLE = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


class Writer:
    """LLVM's instruction builder, with the few operations that the kernels are made of."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset(self, address: Any, count: Any, size: Any = 1) -> Any:
        count, size = (INT64(v) if isinstance(v, int) else v for v in (count, size))
        return self.builder.add(address, self.builder.mul(count, size))

    def load(self, address: Any, kind: Any, lanes: int = 0) -> Any:
        kind = ir.VectorType(kind, lanes) if lanes else kind
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, address: Any, value: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def pick(self, a: Any, b: Any, places: Sequence[int]) -> Any:
        """Entries of the two vectors, as if they lay end to end."""
        mask = ir.Constant(ir.VectorType(INT32, len(places)), list(places))
        return self.builder.shuffle_vector(a, b, mask)

    def broadcast(self, value: Any, lanes: int) -> Any:
        zero = ir.Constant(ir.VectorType(value.type, lanes), None)
        return self.pick(self.builder.insert_element(zero, value, INT32(0)), zero, [0] * lanes)

    def convert(self, vector: Any, real: Any) -> Any:
        wanted = ir.VectorType(real, vector.type.count)
        if vector.type == wanted:
            return vector
        return (self.builder.fpext if real == DOUBLE else self.builder.fptrunc)(vector, wanted)

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        """Fused, where the processor can."""
        product = self.builder.fmul(a, b, flags=["contract"])
        return self.builder.fadd(total, product, flags=["contract"])

    def call(self, name: str, *values: Any) -> Any:
        """An operation of LLVM's whose result is of the type of its first operand."""
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def prefetch(self, address: Any, level: int = 1) -> None:
        """Ask for a line to be brought into this level of cache. A wrong address is harmless."""
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, INT32, INT32, INT32])
        hint = self.builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        to_read, keep, data = INT32(0), INT32(4 - level), INT32(1)
        self.builder.call(hint, [self.builder.inttoptr(address, byte), to_read, keep, data])

    def when(self, values: Sequence[Any], numbers: Sequence[int]) -> Any:
        """A `with` block whose instructions run only if each value equals its number."""
        pairs = zip(values, map(INT64, numbers), strict=True)
        tests = (self.builder.icmp_signed("==", *pair) for pair in pairs)
        return self.builder.if_then(reduce(self.builder.and_, tests))

    def variable(self, kind: Any, lanes: int) -> Any:
        """A vector that starts at zero, and that LLVM keeps in a register."""
        return cgutils.alloca_once_value(
            self.builder, ir.Constant(ir.VectorType(kind, lanes), None)
        )


class _Vector(numba.types.Type):
    pass


_VECTOR, _ADDRESS = _Vector("eight float64"), numba.int64


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(DOUBLE, EIGHT))


def _instruction(signature: Any, write: Callable[..., Any]) -> Any:
    """`write(writer, *operands)` as a function of one to three operands that Numba can call."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return write(Writer(builder), *values)

    def one(typing: Any, a: Any) -> Any:
        return signature, generate

    def two(typing: Any, a: Any, b: Any) -> Any:
        return signature, generate

    def three(typing: Any, a: Any, b: Any, c: Any) -> Any:
        return signature, generate

    declarations: Any = one, two, three
    return intrinsic(declarations[len(signature.args) - 1])


load = _instruction(_VECTOR(_ADDRESS), lambda w, at: w.load(at, DOUBLE, EIGHT))
store = _instruction(numba.void(_ADDRESS, _VECTOR), Writer.store)
broadcast = _instruction(_VECTOR(numba.float64), lambda w, value: w.broadcast(value, EIGHT))
prefetch = _instruction(numba.void(_ADDRESS), Writer.prefetch)
prefetch_far = _instruction(numba.void(_ADDRESS), lambda w, at: w.prefetch(at, 2))
# a·b + c with one rounding, on any processor.
fused = _instruction(_VECTOR(*[_VECTOR] * 3), lambda w, *v: w.call("llvm.fma.v8f64", *v))


def _define(symbol: Any, name: str) -> None:
    apply = _instruction(_VECTOR(_VECTOR, _VECTOR), lambda w, *v: getattr(w.builder, name)(*v))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants it spelt as the lambda is
        return (lambda a, b: apply(a, b)) if a == b == _VECTOR else None

    overload(symbol, jit_options={"forceinline": True})(choose)


for _symbol, _name in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"):
    _define(_symbol, _name)
