"""The whole tree of a board game as small as tic-tac-toe, with its bots' policies."""

import functools

import numpy as np

from cleanleague.games.boards.rules import Rules, _liked_actions, has_line, move_bit
from cleanleague.games.tree import NODE, TERMINAL, Tree
from cleanleague.util.jit import jit


@jit
def _have_lines(rules: Rules, marks: np.ndarray) -> np.ndarray:
    return np.array([has_line(rules, each) for each in marks])


@jit
def _bot_policy(rules: Rules, positions: np.ndarray, depth: int) -> np.ndarray:
    policy = np.zeros((len(positions), rules.num_actions))
    for row, (mine, theirs) in enumerate(positions):
        liked = _liked_actions(rules, mine, theirs, depth)
        policy[row] = liked / liked.sum()
    return policy


@functools.cache
def board_tree(rules: Rules, depths: tuple[tuple[str, int], ...]) -> Tree:
    """Built a move at a time, for a board without gravity. `depths` pairs each bot with its depth."""
    cells = np.array([move_bit(rules, 0, action) for action in range(rules.num_actions)])
    level, marks = np.zeros(1, NODE), np.zeros((1, 2), np.int64)  # The mover's marks come first.
    levels, returns, positions, start, num_positions = [], [], [], 0, 0
    for moves in range(rules.num_actions + 1):
        seat, lost = moves % 2, _have_lines(rules, marks[:, 1].copy())
        free = (marks.sum(1, keepdims=True) & cells == 0) & ~lost[:, None]
        counts, playing = free.sum(1), free.any(1)
        returns.append(np.outer(lost, [1.0, -1.0] if seat else [-1.0, 1.0]))
        level["mover"], level["ticks"] = np.where(playing, seat, TERMINAL), moves
        level["first_child"], level["num_children"] = start + len(level) + counts.cumsum() - counts, counts
        level["infoset"] = start + np.arange(len(level))  # Nothing is hidden.
        keys = marks[playing, 0] << 32 | marks[playing, 1]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        level["infostate"][playing] = num_positions + inverse
        levels.append(level)
        positions.append(marks[playing][first])

        parents, actions = np.nonzero(free)
        marks = np.stack([marks[parents, 1], marks[parents, 0] | cells[actions]], 1)
        below = np.zeros(len(parents), NODE)
        below["parent"], below["action"] = start + parents, actions
        level, start, num_positions = below, start + len(level), num_positions + len(first)

    table = np.concatenate(positions)
    planes = table[:, None, :] & cells[:, None] != 0
    obs, mask = planes.reshape(-1, rules.height, rules.width, 2), ~planes.any(2)
    bots = {name: _bot_policy(rules, table, depth) for name, depth in depths}
    return Tree(
        np.concatenate(levels, dtype=NODE), np.concatenate(returns), obs.astype(np.int8), mask.astype(np.int8), bots
    )
