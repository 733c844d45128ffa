"""Games of so many in a row, on bitboards. Each column has a spare bit on top, so that no line wraps round."""

from typing import NamedTuple

import numpy as np

from cleanleague.util.jit import jit

RANDOM, BLOCK_WIN = 0, -1  # A bot's depth, for the two that do not search.
_WIN = 100


class Rules(NamedTuple):
    height: int
    width: int
    in_a_row: int
    gravity: bool  # Whether an action names a column rather than a cell.
    num_actions: int


@jit
def bit_at(rules: Rules, row: int, column: int) -> int:
    """Row 0 is the top, as in PettingZoo."""
    return 1 << (column * (rules.height + 1) + rules.height - 1 - row)


@jit
def move_bit(rules: Rules, taken: int, action: int) -> int:
    """The cell that an action fills, or 0 if it is not legal."""
    if not rules.gravity:
        return bit_at(rules, action // rules.width, action % rules.width) & ~taken
    bottom = bit_at(rules, rules.height - 1, action)
    return (taken + bottom) & ((bottom << rules.height) - bottom)


@jit
def has_line(rules: Rules, marks: int) -> bool:
    for stride in (1, rules.height, rules.height + 1, rules.height + 2):
        run = marks
        for _ in range(rules.in_a_row - 1):
            run &= run >> stride
        if run:
            return True
    return False


@jit
def value_to_mover(rules: Rules, mine: int, theirs: int, depth: int) -> int:
    """Negamax with alpha-beta pruning: above 0 for a forced win within `depth` moves, and higher the sooner.

    It keeps its own stack, since numba cannot cache a function that calls itself.
    """
    own, other, action, alpha, beta, any_move = 0, 1, 2, 3, 4, 5
    stack = np.zeros((depth + 1, 6), np.int64)
    level, top = 0, stack[0]
    top[own], top[other], top[alpha], top[beta] = mine, theirs, -_WIN, _WIN
    while True:
        top = stack[level]
        if level < depth and top[action] < rules.num_actions and top[alpha] < top[beta]:
            bit = move_bit(rules, top[own] | top[other], top[action])
            top[action] += 1
            top[any_move] |= bit
            if bit and has_line(rules, top[own] | bit):
                top[alpha], top[action] = max(top[alpha], _WIN - 1 - level), rules.num_actions
            elif bit:
                level += 1
                below = stack[level]
                below[own], below[other], below[action], below[any_move] = top[other], top[own] | bit, 0, 0
                below[alpha], below[beta] = -top[beta], -top[alpha]
            continue
        value = top[alpha] if top[any_move] else 0
        if level == 0:
            return int(value)
        level -= 1
        stack[level, alpha] = max(stack[level, alpha], -value)


@jit
def _liked_actions(rules: Rules, mine: int, theirs: int, depth: int) -> np.ndarray:
    liking = np.full(rules.num_actions, -2 * _WIN)
    for action in range(rules.num_actions):
        bit = move_bit(rules, mine | theirs, action)
        if not bit:
            continue
        if depth == RANDOM:
            liking[action] = 0
        elif has_line(rules, mine | bit):
            liking[action] = _WIN
        elif depth == BLOCK_WIN:
            liking[action] = has_line(rules, theirs | bit)
        else:
            liking[action] = -value_to_mover(rules, theirs, mine | bit, depth - 1)
    return liking == liking.max()


@jit
def _pick(liked: np.ndarray, dice: float) -> int:
    best = np.flatnonzero(liked)
    return int(best[int(dice * len(best))])


@jit
def bot_action(rules: Rules, mine: int, theirs: int, depth: int, dice: float) -> int:
    """`dice`, from 0 to 1, picks evenly among the moves that the bot likes best."""
    return _pick(_liked_actions(rules, mine, theirs, depth), dice)


@jit
def perfect_action(rules: Rules, mine: int, theirs: int, solved: np.ndarray, dice: float) -> int:
    """`solved` has a row for each position of a small board, so that each is searched only once."""
    position = 0
    for action in range(rules.num_actions):
        bit = move_bit(rules, 0, action)
        position = 3 * position + (mine & bit != 0) + 2 * (theirs & bit != 0)
    if not solved[position].any():
        solved[position] = _liked_actions(rules, mine, theirs, rules.num_actions)
    return _pick(solved[position], dice)
