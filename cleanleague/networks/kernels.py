"""Compiled CPU code for small MLPs, where a call into torch costs more than the arithmetic."""

import math

import numpy as np

from cleanleague.networks.tiles import LANES, TILE_ROWS, add_product, add_sparse_product, aligned, is_sparse
from cleanleague.util.jit import jit

# Sums may be reordered, so that they vectorise, but NaN must still come through as NaN.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_f32 = np.float32


@jit(fastmath=FAST_MATH, error_model="numpy", inline="always")
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, cut at its twelfth term. Within 1e-6 of tanh, and it vectorises."""
    x = _f32(7.5) if x > _f32(7.5) else x
    x = _f32(-7.5) if x < _f32(-7.5) else x
    square = x * x
    top = _f32(78 / 316234143225) * square + _f32(75075 / 316234143225)
    top = (top * square + _f32(18378360 / 316234143225)) * square + _f32(1571349780 / 316234143225)
    top = (top * square + _f32(45831035250 / 316234143225)) * square + _f32(1.0)
    bottom = (_f32(1 / 316234143225) * square + _f32(3003 / 316234143225)) * square + _f32(1351350 / 316234143225)
    bottom = (bottom * square + _f32(192972780 / 316234143225)) * square + _f32(9820936125 / 316234143225)
    bottom = (bottom * square + _f32(151242416325 / 316234143225)) * square + _f32(1.0)
    return x * top / bottom


@jit(error_model="numpy", inline="always")
def exp_of_negative(x: np.float32) -> np.float32:
    """A power of two, times Taylor's series of the rest. Within 1e-6 of exp, and it vectorises."""
    power = np.rint((x if x > _f32(-80) else _f32(-80)) * _f32(1 / math.log(2)))
    rest = x - power * _f32(math.log(2))
    series = ((rest * _f32(1 / 720) + _f32(1 / 120)) * rest + _f32(1 / 24)) * rest + _f32(1 / 6)
    series = ((series * rest + _f32(1 / 2)) * rest + _f32(1)) * rest + _f32(1)
    return _f32(0) if x < _f32(-80) else series * np.int32(np.int32(power) + 127 << 23).view(_f32)


@jit(fastmath=FAST_MATH, error_model="numpy")
def add_bias_and_tanh(units: np.ndarray, bias: np.ndarray) -> None:
    """In place, on an array with a row for each unit and a column for each sample."""
    for unit in range(units.shape[0]):
        offset = bias[unit]
        for sample in range(units.shape[1]):
            units[unit, sample] = tanh(units[unit, sample] + offset)


@jit(fastmath=FAST_MATH, error_model="numpy")
def _logits_together(
    packed: np.ndarray, widths: np.ndarray, obs: np.ndarray, rows: np.ndarray, logits: np.ndarray
) -> None:
    """Of one player's rows. Each weight is then loaded once for several of them."""
    units = np.empty((len(rows), obs.shape[1]), _f32)
    for index, row in enumerate(rows):
        for column in range(obs.shape[1]):
            units[index, column] = obs[row, column]
    start, layer = 0, 1
    while widths[layer + 1]:
        num_inputs, width = widths[layer - 1], widths[layer]
        sums, bias, start = aligned(len(rows), width), packed[start : start + width], start + width
        for index in range(len(rows)):
            for unit in range(width):
                sums[index, unit] = bias[unit]
        factors = packed[start : start + num_inputs * width].reshape(num_inputs, width)
        if layer == 1 and is_sparse(units):
            add_sparse_product(units, factors, sums, np.bool_(False))
        else:
            add_product(units, factors, sums)
        flat = sums.reshape(-1)
        for index in range(len(flat)):
            flat[index] = tanh(flat[index])
        units, start, layer = sums, start + -(-num_inputs // 4) * 4 * width, layer + 1
    last = packed[start : start + widths[layer] * (units.shape[1] + 1)].reshape(widths[layer], -1)
    for index, row in enumerate(rows):
        for action in range(len(last)):
            logit = last[action, units.shape[1]]
            for column in range(units.shape[1]):
                logit += units[index, column] * last[action, column]
            logits[row, action] = logit


@jit
def _fits_tiles(widths: np.ndarray) -> bool:
    for layer in range(1, len(widths) - 1):
        if widths[layer + 1] and widths[layer] % LANES:
            return False
    return bool(widths[0])


@jit(fastmath=FAST_MATH, error_model="numpy")
def act_with_mlps(
    weights: np.ndarray,
    widths: np.ndarray,
    greedy: np.ndarray,
    players: np.ndarray,
    obs: np.ndarray,
    mask: np.ndarray,
    dice: np.ndarray,
    actions: np.ndarray,
    logprobs: np.ndarray,
    firsts: np.ndarray | None = None,
    logits: np.ndarray | None = None,
) -> None:
    """Choose each row's action with that row's own network, so a hundred opponents cost no more than one.

    `widths[player]` lists a network's layer widths, padded with zeros, and is all zero for a player that this
    function should skip. `weights[player]` holds its layers as `MLP.packed_actor` lays them out. Rows with
    the same number in `firsts` have the same observation, so a player's logits for it are used again.
    Given `logits`, it only fills those, for actions that are more than one pick.
    """
    widest = max(obs.shape[1], mask.shape[1])
    for player in players:
        for layer in range(widths.shape[1]):
            widest = max(widest, widths[player, layer])
    inputs, outputs = np.zeros(widest + 4, _f32), np.zeros(widest + 4, _f32)
    count = 0 if firsts is None else len(firsts)
    known, known_for = np.empty((count, mask.shape[1]), _f32), np.full(count, -1)
    together, is_together = np.empty(mask.shape, _f32), np.zeros(len(widths), np.bool_)
    rows_of = np.zeros(len(widths), np.int64)
    for player in players:
        rows_of[player] += firsts is None
    for player, num_rows in enumerate(rows_of):
        is_together[player] = num_rows >= TILE_ROWS and _fits_tiles(widths[player])
        if is_together[player]:
            _logits_together(weights[player], widths[player], obs, np.flatnonzero(players == player), together)
    for row, player in enumerate(players):
        if widths[player, 0] == 0:
            continue
        if is_together[player]:
            for action in range(mask.shape[1]):
                outputs[action] = together[row, action]
        elif firsts is not None and known_for[firsts[row]] == player:
            for action in range(mask.shape[1]):
                outputs[action] = known[firsts[row], action]
        else:
            for column in range(obs.shape[1]):
                inputs[column] = obs[row, column]
            # Unsigned indices spare the checks for negative ones, which would stop the loops from vectorising.
            start, layer = np.uint64(0), 0
            while True:
                num_inputs, width = widths[player, layer], np.uint64(widths[player, layer + 1])
                layer += 1
                if widths[player, layer + 1] == 0:
                    break
                for unit in range(width):
                    outputs[unit] = weights[player, start + unit]
                start += width
                for column in range(0, num_inputs, 4):
                    a, b, c, d = inputs[column], inputs[column + 1], inputs[column + 2], inputs[column + 3]
                    second, third, fourth = start + width, start + width + width, start + width + width + width
                    for unit in range(width):
                        outputs[unit] += (a * weights[player, start + unit] + b * weights[player, second + unit]) + (
                            c * weights[player, third + unit] + d * weights[player, fourth + unit]
                        )
                    start = fourth + width
                for unit in range(width):
                    inputs[unit] = tanh(outputs[unit])
            for action in range(mask.shape[1]):
                logit = weights[player, start + np.uint64(num_inputs)]
                for column in range(np.uint64(num_inputs)):
                    logit += inputs[column] * weights[player, start + column]
                start += np.uint64(num_inputs + 1)
                outputs[action] = logit
            if firsts is not None:
                known[firsts[row]], known_for[firsts[row]] = outputs[: mask.shape[1]], player
        if logits is not None:
            logits[row] = outputs[: mask.shape[1]]
            continue

        any_legal = False
        for action in range(mask.shape[1]):
            any_legal |= mask[row, action] != 0
        best = -1
        for action in range(mask.shape[1]):
            if (mask[row, action] or not any_legal) and (best < 0 or outputs[action] > outputs[best]):
                best = action

        highest, total = outputs[best], _f32(0.0)
        for action in range(mask.shape[1]):
            outputs[action] = math.exp(outputs[action] - highest) if mask[row, action] or not any_legal else 0.0
            total += outputs[action]
        if not greedy[player]:
            remaining = dice[row] * total
            for action in range(mask.shape[1]):
                remaining -= outputs[action]
                if remaining < 0:
                    best = action
                    break
        actions[row], logprobs[row] = best, math.log(outputs[best] / total)
