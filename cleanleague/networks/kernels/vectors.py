"""A row of float32 numbers as one value in compiled code, which the processor keeps in its vector registers.

numba's own loops would go through memory at each step, and would use only half of an AVX-512 register.
Nothing here checks an index, and a matrix's columns must lie side by side in memory.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any  # `Lanes`, which exists only in compiled code.
_FLAGS = ["contract"]  # A product and a sum may become one instruction.
_READ_DATA_SOON = (0, 2, 1)  # LLVM's codes for a prefetch into the second cache.


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes{count}")
        self.count = count


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.count))


def _spread(builder: Any, value: Any, like: Any) -> Any:
    """A single number in every lane."""
    if value.type == like:
        return value
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), like.count), None)
    one = builder.insert_element(like(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, first_lane)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def result(left: Any, right: Any) -> Lanes | None:
        kinds = {left, right} - {types.float32}
        return kinds.pop() if len(kinds) == 1 and isinstance(*kinds, Lanes) else None  # type: ignore[call-arg]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        like = context.get_value_type(signature.return_type)
        return getattr(builder, instruction)(*(_spread(builder, each, like) for each in values), flags=_FLAGS)

    type_callable(operation)(lambda _: result)
    for pair in ((Lanes, Lanes), (Lanes, types.float32), (types.float32, Lanes)):
        lower_builtin(operation, *pair)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Lanes) -> Any:
    """The first three arguments are a matrix, a row and a column."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = builder.mul(values[1], cgutils.unpack_tuple(builder, array.strides)[0])
    row = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    number = builder.gep(builder.bitcast(row, array.data.type), [values[2]])
    return builder.bitcast(number, context.get_value_type(vector).as_pointer())


def _is_matrix(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == 2 and kind.dtype == types.float32 and kind.layout != "F"


@intrinsic(prefer_literal=True)
def zeros(_: Any, count: Any) -> Any:
    """`count` is a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = Lanes(count.literal_value)
    return vector(count), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any, like: Any) -> Any:
    """As many numbers as `like` has, from this column on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, like), align=4)

    return (like(matrix, types.intp, types.intp, like), emit) if _is_matrix(matrix) else None


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values, vector), align=4)

    return (types.void(matrix, types.intp, types.intp, vector), emit) if _is_matrix(matrix) else None


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Asks for a line of the cache ahead of its use. It may lie outside the matrix."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, number = _address(context, builder, signature, values, Lanes(1)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *map(number, _READ_DATA_SOON)])

    return (types.void(matrix, types.intp, types.intp), emit) if _is_matrix(matrix) else None


@intrinsic
def clamp(_: Any, vector: Any, lowest: Any, highest: Any) -> Any:
    """A NaN stays one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, low, high = (_spread(builder, each, values[0].type) for each in values)
        value = builder.select(builder.fcmp_ordered(">", low, value), low, value)
        return builder.select(builder.fcmp_ordered("<", high, value), high, value)

    return vector(vector, types.float32, types.float32), emit


@intrinsic
def interleave(_: Any, first: Any, second: Any) -> Any:
    """Their lanes in turn, as two vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [lane + offset for lane in range(first.count) for offset in (0, first.count)]
        halves = (ir.VectorType(ir.IntType(32), first.count)(order[at : at + first.count]) for at in (0, first.count))
        return context.make_tuple(builder, signature.return_type, [builder.shuffle_vector(*values, h) for h in halves])

    return types.UniTuple(first, 2)(first, first), emit


@intrinsic
def sum_of(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), values[0].type])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{vector.count}f32")
        return builder.call(reduce, [ir.FloatType()(0), values[0]], fastmath=["reassoc"])

    return types.float32(vector), emit


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """A bit for each lane, from the lowest up."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered("!=", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.count)), ir.IntType(64))

    return types.uint64(vector), emit
