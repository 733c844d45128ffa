"""A masked softmax in compiled CPU code. Its arrays are [action, sample], so that loops along the samples vectorise.

A sample's logits are in the row of `logits` that `rows` names, which equal samples may share.
"""

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.series import FAST_MATH, exp_of_negative, log_of_sum
from cleanleague.networks.tiles import zeroed
from cleanleague.util.jit import jit

_f32 = np.float32


def in_torch(logits: Tensor, flags: Tensor) -> Tensor:
    """The logarithms that `probabilities` gives. Both arguments are floats of [action, sample]."""
    return torch.add(logits, flags - flags.amax(0), alpha=1e9).log_softmax(0)


@jit(fastmath=FAST_MATH, error_model="numpy")
def probabilities(logits: np.ndarray, rows: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With their logarithms. An empty mask allows everything."""
    num_samples, num_actions = mask.shape
    chances, logs = np.empty((num_actions, num_samples), _f32), np.empty((num_actions, num_samples), _f32)
    most_legal, highest, totals = np.empty(num_samples, _f32), np.empty(num_samples, _f32), np.zeros(num_samples, _f32)
    for sample in range(np.uint64(num_samples)):
        most_legal[sample] = highest[sample] = -np.inf
        row = np.uint64(rows[sample])
        for action in range(np.uint64(num_actions)):
            logs[action, sample], chances[action, sample] = logits[row, action], mask[sample, action]  # Flags, for now.
    for action in range(num_actions):
        for sample in range(num_samples):
            most_legal[sample] = max(most_legal[sample], chances[action, sample])
    for action in range(num_actions):
        for sample in range(num_samples):
            logs[action, sample] -= _f32(1e9) * _f32(chances[action, sample] != most_legal[sample])
            highest[sample] = max(highest[sample], logs[action, sample])
    for action in range(num_actions):
        for sample in range(num_samples):
            logs[action, sample] -= highest[sample]
            chances[action, sample] = exp_of_negative(logs[action, sample])
            totals[sample] += chances[action, sample]
    log_totals = np.empty(num_samples, _f32)
    for sample in range(num_samples):
        log_totals[sample] = log_of_sum(totals[sample])
    for action in range(num_actions):
        for sample in range(num_samples):
            logs[action, sample] -= log_totals[sample]
            chances[action, sample] /= totals[sample]
    return chances, logs


@jit(fastmath=FAST_MATH, error_model="numpy")
def picked_and_entropies(chances: np.ndarray, logs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-probabilities of `actions`, and the entropies."""
    picked, entropies = np.empty(len(actions), _f32), np.zeros(len(actions), _f32)
    for action in range(len(logs)):
        for sample in range(len(actions)):
            entropies[sample] -= chances[action, sample] * logs[action, sample]
    for sample in range(len(actions)):
        if not 0 <= actions[sample] < len(logs):
            raise IndexError("An action is out of range.")
        picked[sample] = logs[actions[sample], sample]
    return picked, entropies


@jit(fastmath=FAST_MATH, error_model="numpy")
def backward(
    of_picked: np.ndarray,
    of_entropies: np.ndarray,
    chances: np.ndarray,
    logs: np.ndarray,
    actions: np.ndarray,
    entropies: np.ndarray,
) -> np.ndarray:
    """The gradient of each sample's logits."""
    of_logits = np.empty_like(logs)
    for action in range(len(logs)):
        for sample in range(len(actions)):
            pull = of_picked[sample] + of_entropies[sample] * (logs[action, sample] + entropies[sample])
            of_logits[action, sample] = (
                of_picked[sample] * _f32(actions[sample] == action) - chances[action, sample] * pull
            )
    return of_logits


@jit
def sum_by_row(of_samples: np.ndarray, rows: np.ndarray, num_rows: int) -> np.ndarray:
    """From [output, sample] to padded rows."""
    sums: np.ndarray = zeroed(num_rows, len(of_samples))
    for sample in range(np.uint64(len(rows))):
        for output in range(np.uint64(len(of_samples))):
            sums[np.uint64(rows[sample]), output] += of_samples[output, sample]
    return sums
