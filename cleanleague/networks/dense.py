"""An MLP's forward and backward pass in compiled CPU code. Rows are samples, and are padded with zeros."""

import math

import numpy as np

from cleanleague.networks.kernels import FAST_MATH, exp_of_negative, tanh
from cleanleague.networks.tiles import add_product, add_sparse_product, aligned, is_sparse
from cleanleague.util.jit import jit

BLOCK = 48  # Samples that go through a layer together, and stay in the first cache.
_f32 = np.float32


@jit
def padded(matrix: np.ndarray) -> np.ndarray:
    copy = aligned(*matrix.shape)
    copy[:] = 0
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            copy[row, column] = matrix[row, column]
    return copy


@jit(fastmath=FAST_MATH, error_model="numpy")
def forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, is_hidden: bool) -> np.ndarray:
    """One layer. A hidden one ends in a tanh."""
    weights, biases = padded(weight.T), padded(bias.reshape(1, -1))
    outputs, skips_zeros = aligned(len(inputs), len(weight)), inputs.shape[1] == len(weights) and is_sparse(inputs)
    if len(weight) == 1 and not is_hidden:  # A tile would be nearly all padding, which nothing reads.
        for row in range(len(inputs)):
            total = bias[0]
            for column in range(weight.shape[1]):
                total += inputs[row, column] * weight[0, column]
            outputs[row, 0] = total
        return outputs
    for start in range(0, len(inputs), BLOCK):
        block = outputs[start : start + BLOCK]
        for row in range(len(block)):
            for unit in range(block.shape[1]):
                block[row, unit] = biases[0, unit]
        if skips_zeros:
            add_sparse_product(inputs[start : start + BLOCK], weights, block, np.bool_(False))
        else:
            add_product(inputs[start : start + BLOCK, : len(weights)], weights, block)
        units = block.reshape(-1)
        for index in range(len(units) if is_hidden else 0):
            units[index] = tanh(units[index])
    return outputs


@jit(fastmath=FAST_MATH, error_model="numpy")
def backward(
    gradient: np.ndarray, inputs: np.ndarray, weight: np.ndarray, is_first: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the gradient of a layer's sums: those of its weight, of its bias, and of the sums of the layer before."""
    (num_outputs, num_inputs), weights = weight.shape, padded(weight)
    # Only a hidden layer's inputs are padded, and can stand on the right. With few outputs that is much faster.
    of_weight = aligned(num_inputs, num_outputs) if is_first else aligned(num_outputs, num_inputs)
    of_bias, earlier = np.zeros(gradient.shape[1], _f32), aligned(0 if is_first else len(inputs), num_inputs)
    of_weight[:], skips_zeros = 0, is_first and is_sparse(inputs)
    for start in range(0, len(inputs), BLOCK):
        block, seen = gradient[start : start + BLOCK], inputs[start : start + BLOCK]
        if skips_zeros:
            add_sparse_product(seen, block, of_weight, np.bool_(True))
        elif is_first:
            add_product(seen[:, :num_inputs].T, block, of_weight)
        else:
            add_product(block[:, :num_outputs].T, seen, of_weight)
        for row in range(len(block)):
            for unit in range(block.shape[1]):
                of_bias[unit] += block[row, unit]
        if not is_first:
            passed = earlier[start : start + BLOCK]
            slopes, units = passed.reshape(-1), seen.reshape(-1)
            for index in range(len(slopes)):
                slopes[index] = 0
            add_product(block[:, :num_outputs], weights, passed)
            for index in range(len(slopes)):
                slopes[index] *= _f32(1) - units[index] * units[index]
    unpadded = of_weight[:, :num_outputs].T.copy() if is_first else of_weight[:, :num_inputs].copy()
    return unpadded, of_bias[:num_outputs], earlier


@jit(fastmath=FAST_MATH, error_model="numpy")
def softmax(logits: np.ndarray, mask: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
    """The log-probabilities of `actions` and the entropies, then all probabilities and their logarithms.

    The last two are [action, sample], so that the loops run along the samples and vectorise.
    """
    num_samples, num_actions = mask.shape
    chances, logs = np.empty((num_actions, num_samples), _f32), np.empty((num_actions, num_samples), _f32)
    most_legal, highest, picked = np.empty(num_samples, _f32), np.empty(num_samples, _f32), np.empty(num_samples, _f32)
    totals, entropies = np.zeros(num_samples, _f32), np.zeros(num_samples, _f32)
    for row in range(num_samples):
        most_legal[row] = highest[row] = -np.inf
        for action in range(num_actions):
            logs[action, row], chances[action, row] = logits[row, action], mask[row, action]  # Flags, for now.
    for action in range(num_actions):
        for row in range(num_samples):
            most_legal[row] = max(most_legal[row], chances[action, row])
    for action in range(num_actions):
        for row in range(num_samples):
            logs[action, row] -= _f32(1e9) * _f32(chances[action, row] != most_legal[row])
            highest[row] = max(highest[row], logs[action, row])
    for action in range(num_actions):
        for row in range(num_samples):
            logs[action, row] -= highest[row]
            chances[action, row] = exp_of_negative(logs[action, row])
            totals[row] += chances[action, row]
    log_totals = np.empty(num_samples, _f32)
    for row in range(num_samples):
        log_totals[row] = math.log(totals[row])
    for action in range(num_actions):
        for row in range(num_samples):
            logs[action, row] -= log_totals[row]
            chances[action, row] /= totals[row]
            entropies[row] -= chances[action, row] * logs[action, row]
    for row in range(num_samples):
        if not 0 <= actions[row] < num_actions:
            raise IndexError("An action is out of range.")
        picked[row] = logs[actions[row], row]
    return picked, entropies, chances, logs


@jit(fastmath=FAST_MATH, error_model="numpy")
def softmax_backward(
    of_picked: np.ndarray,
    of_entropies: np.ndarray,
    actions: np.ndarray,
    entropies: np.ndarray,
    chances: np.ndarray,
    logs: np.ndarray,
) -> np.ndarray:
    of_logits = np.empty_like(logs)
    for action in range(len(logs)):
        for row in range(logs.shape[1]):
            pull = of_picked[row] + of_entropies[row] * (logs[action, row] + entropies[row])
            of_logits[action, row] = of_picked[row] * _f32(actions[row] == action) - chances[action, row] * pull
    rows: np.ndarray = padded(of_logits.T)
    return rows
