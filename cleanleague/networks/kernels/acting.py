"""The compiled parts of acting: the logits of many plain MLPs, and the draw of an action from any network's."""

import math

import numpy as np

from cleanleague.networks.kernels.dense import forward
from cleanleague.util.jit import jit


@jit
def mlp_logits(weights: np.ndarray, widths: np.ndarray, players: np.ndarray, obs: np.ndarray) -> np.ndarray:
    """Each row's logits under its own player's row of `weights`."""
    ends, order = np.bincount(players).cumsum(), np.empty(len(players), np.int64)
    starts, logits = ends.copy(), np.empty((len(players), widths[-1]), np.float32)
    for row, player in enumerate(players):
        starts[player] -= 1
        order[starts[player]] = row
    for player in np.flatnonzero(starts < ends):
        rows = order[starts[player] : ends[player]]
        inputs = np.empty((len(rows), widths[0]), np.float32)
        for index, row in enumerate(rows):
            for column in range(widths[0]):
                inputs[index, column] = obs[row, column]
        outputs = forward(weights[player], widths, inputs)[-1]
        for index, row in enumerate(rows):
            for action in range(widths[-1]):
                logits[row, action] = outputs[index, action]
    return logits


@jit(error_model="numpy")
def draw_actions(
    logits: np.ndarray, mask: np.ndarray, players: np.ndarray, greedy: np.ndarray, dice: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One pick for each row, and its log-probability. An empty mask allows everything."""
    actions, logprobs = np.empty(len(logits), np.int64), np.empty(len(logits), np.float32)
    legal, totals = np.empty(mask.shape[1], np.int64), np.empty(mask.shape[1])
    for row in range(len(logits)):
        count = 0
        for action in range(len(legal)):
            legal[count] = action
            count += mask[row, action] != 0
        if not count:
            legal[:], count = np.arange(len(legal)), len(legal)
        best, total = legal[0], 0.0
        for place in range(1, count):
            best = legal[place] if logits[row, legal[place]] > logits[row, best] else best
        for place in range(count):
            total = totals[place] = total + math.exp(logits[row, legal[place]] - logits[row, best])
        passed = 0
        for place in range(count - 1):  # Counting spares a branch that could not be predicted.
            passed += totals[place] <= dice[row] * total
        actions[row] = best if greedy[players[row]] else legal[passed]
        logprobs[row] = logits[row, actions[row]] - logits[row, best] - math.log(total)
    return actions, logprobs
