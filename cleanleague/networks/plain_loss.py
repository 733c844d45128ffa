"""PPO's three usual terms and their gradient, in compiled CPU code."""

import numpy as np

from cleanleague.networks.series import FAST_MATH
from cleanleague.util.jit import jit

STATISTICS = ("policy_loss", "value_loss", "entropy", "old_approx_kl", "approx_kl", "clipfrac")
_f32 = np.float32


@jit(fastmath=FAST_MATH, error_model="numpy")
def mean_and_std(values: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for index in range(len(values)):
        total += values[index]
    mean = total / len(values)
    for index in range(len(values)):
        squares += (values[index] - mean) ** 2
    return mean, np.sqrt(squares / len(values))


@jit(fastmath=FAST_MATH, error_model="numpy")
def terms(
    outputs: tuple[np.ndarray, ...],
    columns: tuple[np.ndarray, ...],
    moments: tuple[float, float],
    coefficients: tuple[float, float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """The `STATISTICS`, and the loss's gradient for each of `outputs`, which are those of `evaluate`."""
    (logprobs, entropies, values), (old_logprobs, old_values, advantages) = outputs, columns
    (mean, std), (clip_coef, ent_coef, vf_coef), count = moments, coefficients, len(logprobs)
    lowest, highest, gradients = _f32(1 - clip_coef), _f32(1 + clip_coef), np.empty((3, count), _f32)
    policy = squares = entropy = old_kl = kl = clipped = 0.0
    for row in range(count):
        log_ratio = logprobs[row] - old_logprobs[row]
        ratio, advantage = np.exp(log_ratio), (advantages[row] - mean) / (std + 1e-8)
        clipped_ratio = lowest if ratio < lowest else highest if ratio > highest else ratio
        gain, clipped_gain = ratio * advantage, clipped_ratio * advantage
        error, is_held = values[row] - (old_values[row] + advantages[row]), clipped_gain < gain
        gradients[0, row] = 0 if is_held else -gain / count
        gradients[1, row], gradients[2, row] = -ent_coef / count, vf_coef * error / count
        policy, squares = policy - (clipped_gain if is_held else gain), squares + error * error
        entropy, clipped = entropy + entropies[row], clipped + (ratio != clipped_ratio)
        old_kl, kl = old_kl - log_ratio, kl + (ratio - 1.0 - log_ratio)
    statistics = np.empty(len(STATISTICS), _f32)
    for index, total in enumerate((policy, squares / 2, entropy, old_kl, kl, clipped)):
        statistics[index] = total / count
    return statistics, gradients
