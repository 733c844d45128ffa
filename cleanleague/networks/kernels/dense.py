"""The forward and backward pass of tanh layers and a linear one.

`widths` are those of the inputs and of each layer. `weights` are each layer's weight and bias, end to end.
"""

import numpy as np

from cleanleague.util.jit import jit

BLOCK = 192  # This many rows go through all the layers at once, so that they stay in the CPU's cache.
_f32 = np.float32
# Sums may be reordered, so that they vectorise, but NaN must still come through as NaN.
_vectorised = jit(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


@_vectorised
def _tanh(x: np.float32) -> np.float32:
    """A ratio of polynomials whose error is below 1e-6. The C library's tanh would stop a loop from vectorising."""
    x = _f32(-8) if x < _f32(-8) else _f32(8) if x > _f32(8) else x
    square = x * x
    top = ((_f32(1.14204831e-5) * square + _f32(2.95025756e-3)) * square + _f32(0.129249538)) * square + _f32(1)
    bottom = (_f32(2.45676255e-7) * square + _f32(2.38562504e-4)) * square + _f32(2.38124107e-2)
    return x * top / ((bottom * square + _f32(0.462581832)) * square + _f32(1))


@jit
def _layers(weights: np.ndarray, widths: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Views of each layer's weight and bias."""
    layers = []
    for layer in range(1, len(widths)):
        width, size = widths[layer], widths[layer] * widths[layer - 1]
        layers.append((weights[:size].reshape(width, -1), weights[size : size + width]))
        weights = weights[size + width :]
    return layers


@_vectorised
def forward(weights: np.ndarray, widths: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, and each layer's outputs."""
    units, layers = [inputs], _layers(weights, widths)
    for width in widths[1:]:
        units.append(np.empty((len(inputs), width), _f32))
    for start in range(0, len(inputs), BLOCK):
        for layer, (weight, bias) in enumerate(layers):
            sums = units[layer + 1][start : start + BLOCK]
            np.dot(units[layer][start : start + BLOCK], weight.T, sums)
            for row in range(len(sums)):
                for unit in range(len(bias)):
                    sums[row, unit] += bias[unit]
            flat = sums.reshape(-1)
            for index in range(len(flat) if layer < len(layers) - 1 else 0):
                flat[index] = _tanh(flat[index])
    return units


@_vectorised
def backward(
    weights: np.ndarray, widths: np.ndarray, units: tuple[np.ndarray, ...], of_outputs: np.ndarray
) -> np.ndarray:
    """The gradient of `weights`, from that of the last layer's outputs."""
    found, of_block, ones = np.zeros_like(weights), np.empty_like(weights), np.ones(BLOCK, _f32)
    layers, of_layers = _layers(weights, widths), _layers(of_block, widths)
    for start in range(0, len(of_outputs), BLOCK):
        gradient = of_outputs[start : start + BLOCK]
        for layer in range(len(layers) - 1, -1, -1):
            (of_weight, of_bias), inputs = of_layers[layer], units[layer][start : start + BLOCK]
            np.dot(gradient.T, inputs, of_weight)
            np.dot(ones[: len(gradient)], gradient, of_bias)
            if layer:
                gradient = np.dot(gradient, layers[layer][0])
                flat, seen = gradient.reshape(-1), inputs.reshape(-1)
                for index in range(len(flat)):
                    flat[index] *= _f32(1) - seen[index] * seen[index]
        for index in range(len(found)):
            found[index] += of_block[index]
    return found
