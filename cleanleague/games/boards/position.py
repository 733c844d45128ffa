"""One board of tic-tac-toe or Connect Four, which a search can copy and play on."""

import functools

import numpy as np

from cleanleague.games.boards.rules import Rules, bit_at, has_line


@functools.cache
def cell_bits(rules: Rules) -> np.ndarray:
    return np.array([bit_at(rules, *cell) for cell in np.ndindex(rules.height, rules.width)])


@functools.cache
def _action_bits(rules: Rules) -> list[tuple[int, int]]:
    """For each action, the lowest of the cells that it may fill, and all of them."""
    cells = cell_bits(rules).reshape(rules.height if rules.gravity else 1, -1)
    return list(zip(cells[-1].tolist(), cells.sum(0).tolist(), strict=True))


class BoardPosition:
    """It is plain Python, since a call into compiled code would cost more than a move."""

    __slots__ = ("_actions", "_is_lost", "_moves", "_rules", "other", "own")

    def __init__(self, rules: Rules, own: int, other: int) -> None:
        """The marks of the seat that moves next come first."""
        self._rules, self._actions, self.own, self.other = rules, _action_bits(rules), own, other
        self._moves, self._is_lost = (own | other).bit_count(), has_line.py_func(rules, other)

    def clone(self) -> "BoardPosition":
        return BoardPosition(self._rules, self.own, self.other)

    def current_player(self) -> int:
        return self._moves % 2

    def legal_actions(self) -> list[int]:
        taken = self.own | self.other
        return [action for action, (lowest, cells) in enumerate(self._actions) if (taken + lowest) & cells]

    def apply_action(self, action: int) -> None:
        lowest, cells = self._actions[action]
        self.own, self.other = self.other, self.own | (((self.own | self.other) + lowest) & cells)
        self._moves, self._is_lost = self._moves + 1, has_line.py_func(self._rules, self.other)

    def is_terminal(self) -> bool:
        return self._is_lost or self._moves == self._rules.height * self._rules.width

    def returns(self) -> list[float]:
        first = float(self._is_lost) * (1 if self._moves % 2 else -1)
        return [first, -first]
