"""A product of small matrices, for compiled code.

BLAS copies both matrices before it multiplies them, and leaves a layer's bias and tanh to further passes over memory.
With layers this small, those cost as much as the product.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cleanleague.util.jit import jit

TILE_ROWS, LANES = 6, 16  # A tile of sums fills twelve of AVX2's sixteen registers.
WIDE_LANES = 64 if binding.get_host_cpu_features().get("avx512f") else LANES  # Or 24 of AVX-512's 32.


def _tile_adder(lanes: int) -> Any:
    @intrinsic
    def add_tile(_: Any, left: Any, right: Any, sums: Any, row: Any, column: Any) -> Any:
        """One tile of `sums += left @ right`. numba's own loops would not keep the tile in registers."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            kinds, (row, column), vector = signature.args, values[3:], ir.VectorType(ir.FloatType(), lanes)
            arrays = [context.make_array(kinds[n])(context, builder, values[n]) for n in range(3)]

            def address(number: int, *indices: Any) -> Any:
                pointer = cgutils.get_item_pointer(context, builder, kinds[number], arrays[number], indices)
                return builder.bitcast(pointer, vector.as_pointer()) if number else pointer

            height, depth = cgutils.unpack_tuple(builder, arrays[0].shape)
            last, rows = builder.sub(height, row.type(1)), [builder.add(row, row.type(n)) for n in range(TILE_ROWS)]
            rows = [
                builder.select(builder.icmp_signed("<", each, last), each, last) for each in rows
            ]  # Repeat the last.
            totals = [
                cgutils.alloca_once_value(builder, builder.load(address(2, each, column), align=4)) for each in rows
            ]
            first_lane = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
            with cgutils.for_range(builder, depth) as loop:
                factors = builder.load(address(1, loop.index, column), align=4)
                for each, total in zip(rows, totals, strict=True):
                    one = builder.insert_element(vector(None), builder.load(address(0, each, loop.index)), row.type(0))
                    product = builder.fmul(builder.shuffle_vector(one, one, first_lane), factors, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for each, total in zip(rows, totals, strict=True):
                builder.store(builder.load(total), address(2, each, column), align=4)

        is_fit = right.layout == sums.layout == "C" and left.dtype == right.dtype == sums.dtype == types.float32
        return (types.void(left, right, sums, types.intp, types.intp), emit) if is_fit else None

    return add_tile


_add_tile, _add_wide_tile = _tile_adder(LANES), _tile_adder(WIDE_LANES)


@jit
def add_product(left: np.ndarray, right: np.ndarray, sums: np.ndarray) -> None:
    """`sums += left @ right`. The width of `right` and of `sums` is a multiple of `LANES`."""
    wide_columns = sums.shape[1] // WIDE_LANES * WIDE_LANES
    for column in range(0, wide_columns, WIDE_LANES):
        for row in range(0, len(left), TILE_ROWS):
            _add_wide_tile(left, right, sums, row, column)
    for column in range(wide_columns, sums.shape[1], LANES):
        for row in range(0, len(left), TILE_ROWS):
            _add_tile(left, right, sums, row, column)


@jit
def aligned(height: int, width: int) -> np.ndarray:
    """An empty, padded matrix whose rows begin on cache lines."""
    width = -(-width // LANES) * LANES
    memory = np.empty(height * width + LANES, np.float32)
    start = (LANES - np.int64(memory.ctypes.data) // 4 % LANES) % LANES
    return memory[start : start + height * width].reshape(height, width)
