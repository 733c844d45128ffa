"""The compiled parts of acting: the logits of many plain MLPs, and the draw of an action from any network's."""

import math

import numpy as np

from cleanleague.networks.kernels.dense import BLOCK, run_layers, width_of_units
from cleanleague.networks.kernels.tiles import aligned, padded, room_for_nonzeros
from cleanleague.util.jit import jit


@jit(error_model="numpy")
def mlp_logits(weights: np.ndarray, widths: np.ndarray, players: np.ndarray, obs: np.ndarray) -> np.ndarray:
    """Each row's logits under its own player's row of `weights`, which is from `dense.pack`."""
    ends, order = np.bincount(players).cumsum(), np.empty(len(players), np.int64)
    starts = ends.copy()
    for row in range(len(players) - 1, -1, -1):
        starts[players[row]] -= 1
        order[starts[players[row]]] = row
    inputs, units = aligned(BLOCK, widths[0]), aligned(BLOCK, width_of_units(widths))
    logits, first = np.empty((len(players), widths[-1]), np.float32), np.uint64(units.shape[1] - padded(widths[-1]))
    nonzeros = room_for_nonzeros(BLOCK, widths[0])
    for player in range(len(ends)):
        for start in range(starts[player], ends[player], BLOCK):
            rows = order[start : min(start + BLOCK, ends[player])]
            for index in range(np.uint64(len(rows))):
                for column in range(np.uint64(obs.shape[1])):
                    inputs[index, column] = obs[np.uint64(rows[index]), column]
            run_layers(weights[player], widths, inputs[: len(rows)], units, nonzeros)
            for index in range(np.uint64(len(rows))):
                for action in range(np.uint64(logits.shape[1])):
                    logits[np.uint64(rows[index]), action] = units[index, first + action]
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
