"""A product of small matrices, for compiled code.

BLAS copies both matrices before it multiplies them, and leaves a layer's bias and tanh to further passes over memory.
With layers this small, those cost as much as the product.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from cleanleague.util.jit import jit

TILE_ROWS, LANES = 6, 16  # A tile of sums fills twelve of AVX2's sixteen registers.
WIDE_LANES = 64 if binding.get_host_cpu_features().get("avx512f") else LANES  # Or 24 of AVX-512's 32.
SPARSE_SHARE = 0.25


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


def _strip_adder(lanes: int) -> Any:
    @intrinsic
    def add_strip(_: Any, factor: Any, source: Any, source_row: Any, sums: Any, row: Any, column: Any) -> Any:
        """Some lanes of `sums[row] += factor * source[source_row]`. numba's loop would first test for an overlap."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            vector, places = ir.VectorType(ir.FloatType(), lanes), []
            for number in (1, 3):
                kind, indices = signature.args[number], [values[number + 1], values[5]]
                array = context.make_array(kind)(context, builder, values[number])
                pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
                places.append(builder.bitcast(pointer, vector.as_pointer()))
            one = builder.insert_element(vector(None), values[0], values[5].type(0))
            factors = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))
            product = builder.fmul(factors, builder.load(places[0], align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(places[1], align=4), product, flags=["contract"]), places[1], 4)

        is_fit = source.layout == sums.layout == "C" and source.dtype == sums.dtype == types.float32
        return (types.void(types.float32, source, types.intp, sums, types.intp, types.intp), emit) if is_fit else None

    return add_strip


_add_tile, _add_wide_tile = _tile_adder(LANES), _tile_adder(WIDE_LANES)
_add_strip, _add_wide_strip = _strip_adder(LANES), _strip_adder(WIDE_LANES)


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
def is_sparse(matrix: np.ndarray) -> bool:
    """Mostly zeros, as a board's planes and a hand of cards are. A few rows tell, since only speed depends on it."""
    filled = seen = 0
    for row in range(0, len(matrix), len(matrix) // 8 + 1):
        for column in range(matrix.shape[1]):
            filled, seen = filled + (matrix[row, column] != 0), seen + 1
    return filled < SPARSE_SHARE * seen


@jit
def add_sparse_product(left: np.ndarray, right: np.ndarray, sums: np.ndarray, transposed: np.bool_) -> None:
    """As `add_product`, for `left` or its transpose, but it passes over the zeros in `left`.

    numba would compile it once for each literal `transposed`, so that is numpy's type.
    """
    wide_columns = sums.shape[1] // WIDE_LANES * WIDE_LANES
    for row in range(len(left)):
        for start in range(0, left.shape[1], 64):
            nonzero = np.uint64(0)  # As bits, since a branch on each number would be mispredicted.
            for bit in range(np.uint64(min(64, left.shape[1] - start))):
                nonzero |= np.uint64(left[row, np.uint64(start) + bit] != 0) << bit
            while nonzero:
                place = start + np.int64(trailing_zeros(nonzero))
                nonzero &= nonzero - np.uint64(1)
                factor, (source, target) = left[row, place], (row, place) if transposed else (place, row)
                for column in range(0, wide_columns, WIDE_LANES):
                    _add_wide_strip(factor, right, source, sums, target, column)
                for column in range(wide_columns, sums.shape[1], LANES):
                    _add_strip(factor, right, source, sums, target, column)


@jit
def aligned(height: int, width: int) -> np.ndarray:
    """An empty, padded matrix whose rows begin on cache lines."""
    width = -(-width // LANES) * LANES
    memory = np.empty(height * width + LANES, np.float32)
    start = (LANES - np.int64(memory.ctypes.data) // 4 % LANES) % LANES
    return memory[start : start + height * width].reshape(height, width)
