"""Acting with small MLPs in compiled CPU code, where a call into torch costs more than the arithmetic."""

import numpy as np

from cleanleague.networks.dense import run_layers, width_of_units
from cleanleague.networks.known_logits import Table, look_up
from cleanleague.networks.series import FAST_MATH, tanh
from cleanleague.networks.softmax import probabilities
from cleanleague.networks.tiles import aligned, borrowing, padded, room_for_nonzeros
from cleanleague.util.jit import jit

_f32 = np.float32
_ROWS_AT_ONCE = 96


@jit(fastmath=FAST_MATH, error_model="numpy")
def add_bias_and_tanh(units: np.ndarray, bias: np.ndarray) -> None:
    """In place, on an array with a row for each unit and a column for each sample."""
    for unit in range(units.shape[0]):
        offset = bias[unit]
        for sample in range(units.shape[1]):
            units[unit, sample] = tanh(units[unit, sample] + offset)


@borrowing
def _count_widths(widths: np.ndarray) -> int:
    count = 0
    while count < len(widths) and widths[count]:
        count += 1
    return count


@jit
def _by_player(
    players: np.ndarray, num_players: int, places: np.ndarray, first_new: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first row to have each new place, sorted by player, and where each player's begin."""
    rows, starts, count = np.empty(len(players), np.int64), np.zeros(num_players + 2, np.int64), 0
    for row, place in enumerate(places):
        rows[count] = row
        count += place == first_new + count
    for row in rows[:count]:
        starts[players[row] + 2] += 1
    for player in range(num_players):
        starts[player + 2] += starts[player + 1]
    order = np.empty(count, np.int64)
    for row in rows[:count]:
        order[starts[players[row] + 1]] = row
        starts[players[row] + 1] += 1
    return order, starts


@borrowing
def _fill_logits(
    packed: np.ndarray,
    widths: np.ndarray,
    obs: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    logits: np.ndarray,
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Of one player's rows. Each weight is then loaded once for several of them."""
    (inputs, units, nonzeros), first_logit = room, np.uint64(width_of_units(widths) - padded(widths[-1]))
    for start in range(0, len(rows), len(inputs)):
        own = rows[start : start + len(inputs)]
        for index in range(np.uint64(len(own))):
            for column in range(np.uint64(obs.shape[1])):
                inputs[index, column] = obs[np.uint64(own[index]), column]
        run_layers(packed, widths, inputs[: len(own)], units, nonzeros)
        for index in range(np.uint64(len(own))):
            for action in range(np.uint64(logits.shape[1])):
                logits[np.uint64(targets[own[index]]), action] = units[index, first_logit + action]


@borrowing
def _likeliest(logits: np.ndarray, mask: np.ndarray) -> int:
    best = 0
    for action in range(1, len(mask)):
        if (mask[action] != 0, logits[action]) > (mask[best] != 0, logits[best]):
            best = action
    return best


@jit(error_model="numpy")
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
    known: tuple[Table, np.ndarray] | None = None,
    logits: np.ndarray | None = None,
) -> None:
    """Choose each row's action with that row's own network, so a hundred opponents cost little more than one.

    `widths[player]` lists a network's layer widths, padded with zeros, and is all zero for a player that this
    function should skip. `weights[player]` holds its layers as `MLP.packed_actor` lays them out. `known` is
    from `KnownLogits.for_rows`, and then only the logits that it lacks are computed.
    Given `logits`, it only fills those, for actions that are more than one pick.
    """
    if known is None:
        sources, first_new, found = np.arange(len(players)), 0, np.zeros(mask.shape, _f32)
    else:
        sources, first_new, found = look_up(known[0], known[1], players)
    (order, starts), widest = _by_player(players, len(widths), sources, first_new), 0
    for player in range(len(widths)):
        if starts[player] < starts[player + 1]:
            widest = max(widest, width_of_units(widths[player]))
    height = min(len(players), _ROWS_AT_ONCE)
    room = aligned(height, obs.shape[1]), aligned(height, widest), room_for_nonzeros(height, obs.shape[1])
    for player in range(len(widths)):
        if starts[player] < starts[player + 1] and widths[player, 0]:
            rows, count = order[starts[player] : starts[player + 1]], _count_widths(widths[player])
            _fill_logits(weights[player], widths[player, :count], obs, rows, sources, found, room)
    if logits is not None:
        logits[:] = found[sources]
        return

    (chances, logs), num_actions = probabilities(found, sources, mask), mask.shape[1]
    for row, player in enumerate(players):
        if widths[player, 0]:
            pick, remaining = 0, dice[row]
            for action in range(num_actions):  # Counting spares a branch that could not be predicted.
                remaining -= chances[action, row]
                pick += remaining >= 0
            if greedy[player] or pick == num_actions or not chances[pick, row] > 0:  # By rounding, or with a NaN.
                pick = _likeliest(found[sources[row]], mask[row])
            actions[row], logprobs[row] = pick, logs[pick, row]
