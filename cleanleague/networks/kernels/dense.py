"""The forward and backward pass of tanh layers and a linear one, in compiled CPU code.

`widths` are those of the inputs and of each layer. `parameters` are each layer's weight and bias, end to end.
`units` has a row for each sample, in which the layers' outputs lie side by side, each padded.
"""

import numpy as np

from cleanleague.networks.kernels.tiles import (
    LANES,
    aligned,
    borrowing,
    is_sparse,
    padded,
    product,
    room_for_nonzeros,
    sparse_product,
    transpose,
    zeroed,
)
from cleanleague.networks.kernels.vectors import Vector, clamp, load, prefetch, store, sum_of, zeros
from cleanleague.util.jit import jit

BLOCK = 48  # Samples that go through all the layers together, and stay in the first cache.
_f32 = np.float32


@jit(error_model="numpy", forceinline=True)
def tanh(x: Vector) -> Vector:
    """The ratio of two polynomials, fitted for the least worst error, which is below 1e-6."""
    x = clamp(x, -8.0, 8.0)
    square = x * x
    top = ((_f32(1.14204831e-5) * square + _f32(2.95025756e-3)) * square + _f32(0.129249538)) * square + _f32(1)
    bottom = (_f32(2.45676255e-7) * square + _f32(2.38562504e-4)) * square + _f32(2.38124107e-2)
    return x * top / ((bottom * square + _f32(0.462581832)) * square + _f32(1))


@borrowing
def width_of_units(widths: np.ndarray) -> int:
    total = 0
    for width in widths[1:]:
        total += padded(width)
    return total


@borrowing
def _is_one_sum(widths: np.ndarray, layer: int) -> bool:
    """As a critic's last layer is. A tile would be nearly all padding."""
    return bool(widths[layer] == 1 and 1 < layer == len(widths) - 1 and widths[layer - 1] % LANES == 0)


@jit
def pack(parameters: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """For `run_layers`. A layer is its bias and then a row for each input, all padded with zeros."""
    size = 0
    for layer in range(1, len(widths)):
        size += (1 + widths[layer - 1]) * padded(widths[layer])
    packed = rest = zeroed(1, size)[0]
    for layer in range(1, len(widths)):
        num_inputs, width = np.uint64(widths[layer - 1]), np.uint64(widths[layer])
        stride = np.uint64(padded(widths[layer]))
        for unit in range(width):
            rest[unit] = parameters[width * num_inputs + unit]
        weight = parameters[: width * num_inputs].reshape(widths[layer], -1)
        if _is_one_sum(widths, layer):  # Its weights are one long row.
            _copy(weight, rest[stride : stride + num_inputs].reshape(1, -1))
        else:
            transpose(weight, rest[stride : stride + num_inputs * stride].reshape(widths[layer - 1], -1))
        rest, parameters = rest[stride + num_inputs * stride :], parameters[width + num_inputs * width :]
    return packed


@borrowing
def run_layers(
    packed: np.ndarray, widths: np.ndarray, inputs: np.ndarray, units: np.ndarray, nonzeros: np.ndarray
) -> None:
    """Fills `units`. `nonzeros` is from `room_for_nonzeros`, for a block of the inputs."""
    skips_zeros = is_sparse(inputs[:, : widths[0]])
    for start in range(0, len(inputs), BLOCK):
        seen, rest, first_column = inputs[start : start + BLOCK, : widths[0]], packed, 0
        for layer in range(1, len(widths)):
            height, width = 1 + widths[layer - 1], padded(widths[layer])
            matrix, rest = rest[: height * width].reshape(height, width), rest[height * width :]
            sums = units[start : start + len(seen), first_column : first_column + width]
            first_column += width
            if layer == 1 and skips_zeros:
                sparse_product(seen, matrix[1:], matrix[:1], sums, nonzeros)
            elif _is_one_sum(widths, layer):
                for row in range(len(seen)):
                    total = zeros(LANES)
                    for part in range(seen.shape[1] // LANES):
                        total = total + load(seen, row, part * LANES, total) * load(matrix, 1 + part, 0, total)
                    sums[row, 0] = matrix[0, 0] + sum_of(total)
            else:
                product(seen, matrix[1:, :], matrix[:1, :], sums)
            for row in range(len(sums) if layer < len(widths) - 1 else 0):
                for column in range(0, width, LANES):
                    store(sums, row, column, tanh(load(sums, row, column, zeros(LANES))))
                    prefetch(sums, row + BLOCK, column)
            seen = sums


@jit
def forward(
    parameters: np.ndarray, widths: np.ndarray, inputs: np.ndarray, keeps_units: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs, and the units that `backward` needs. Units that are not kept never leave the cache."""
    packed, nonzeros = pack(parameters, widths), room_for_nonzeros(BLOCK, widths[0])
    units = aligned(len(inputs) if keeps_units else 8 * BLOCK, width_of_units(widths))
    outputs = np.empty((len(inputs), widths[-1]), _f32)
    for start in range(0, len(inputs), len(units)):
        run_layers(packed, widths, inputs[start : start + len(units)], units, nonzeros)
        _copy(units[:, -padded(widths[-1]) :], outputs[start:])
    return outputs, units


@borrowing
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """As much as the smaller one holds."""
    for row in range(np.uint64(min(len(source), len(target)))):
        for column in range(np.uint64(min(source.shape[1], target.shape[1]))):
            target[row, column] = source[row, column]


@jit
def backward(
    parameters: np.ndarray, widths: np.ndarray, inputs: np.ndarray, units: np.ndarray, given: np.ndarray
) -> np.ndarray:
    """The gradient of `parameters`, from the `given` gradient of the outputs."""
    layers, first, of_outputs = range(1, len(widths)), 0, zeroed(len(given), widths[-1])
    _copy(given, of_outputs)
    weights = [zeroed(0 if layer == 1 else widths[layer], widths[layer - 1]) for layer in layers]
    # The inputs are not padded and cannot stand on the right, so the first layer's comes out transposed.
    of_weights = [
        zeroed(widths[0], widths[1]) if layer == 1 else zeroed(widths[layer], widths[layer - 1]) for layer in layers
    ]
    of_biases = [zeroed(1, widths[layer]) for layer in layers]
    for layer in layers:
        size, width = widths[layer] * widths[layer - 1], widths[layer]
        _copy(parameters[first : first + size].reshape(width, -1), weights[layer - 1])
        first += size + width

    passed, nothing, ones = aligned(BLOCK, units.shape[1]), zeroed(1, units.shape[1]), np.ones((1, BLOCK), _f32)
    skips_zeros, nonzeros = is_sparse(inputs[:, : widths[0]]), room_for_nonzeros(widths[0], BLOCK)
    by_input = zeroed(widths[0], BLOCK)  # Only the first block to be done may be short, and it finds zeros beyond it.
    for start in range((len(inputs) - 1) // BLOCK * BLOCK, -1, -BLOCK):  # The last are still in the cache.
        gradient, end_column = of_outputs[start : start + BLOCK, :], units.shape[1] - of_outputs.shape[1]
        for layer in range(len(widths) - 1, 0, -1):
            of_weight, of_bias = of_weights[layer - 1][:, :], of_biases[layer - 1][:, :]
            product(ones[:, :], gradient, of_bias, of_bias)
            if layer == 1:
                seen = inputs[start : start + BLOCK, : widths[0]]
                if skips_zeros:
                    transpose(seen, by_input)
                    sparse_product(by_input, gradient, None, of_weight, nonzeros)
                else:
                    product(seen.T, gradient, of_weight, of_weight)
                break
            first_column = end_column - of_weight.shape[1]
            seen = units[start : start + BLOCK, first_column:end_column]
            earlier = passed[: len(gradient), first_column:end_column]
            product(gradient.T, seen, of_weight, of_weight, -BLOCK)  # The next block comes before this one.
            product(gradient, weights[layer - 1][:, :], nothing[:, :], earlier)
            for row in range(len(seen)):
                for column in range(0, seen.shape[1], LANES):
                    unit = load(seen, row, column, zeros(LANES))
                    store(earlier, row, column, load(earlier, row, column, unit) * (_f32(1) - unit * unit))
            gradient, end_column = earlier, first_column

    found = rest = np.empty_like(parameters)
    for layer in range(1, len(widths)):
        size, width = widths[layer] * widths[layer - 1], widths[layer]
        if layer == 1:
            transpose(of_weights[0], rest[:size].reshape(width, -1))
        else:
            _copy(of_weights[layer - 1], rest[:size].reshape(width, -1))
        _copy(of_biases[layer - 1], rest[size : size + width].reshape(1, -1))
        rest = rest[size + width :]
    return found
