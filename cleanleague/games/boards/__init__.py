"""Tic-tac-toe and Connect Four, with PettingZoo's observations and actions. A tick is a move, and a win pays 1."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.boards.batch import COLOURS, BoardBatch
from cleanleague.games.boards.position import BoardPosition, cell_bits
from cleanleague.games.boards.rules import BLOCK_WIN, RANDOM, Rules
from cleanleague.games.boards.tree import board_tree
from cleanleague.games.interface import Game, GameBatch, Turn, legal_masks
from cleanleague.games.positions.bots import PositionBots
from cleanleague.games.traits import OPENING_MOVES, Bot, BotsWithMcts
from cleanleague.games.tree import Tree
from cleanleague.util.errors import require


class BoardGame(Game):
    rules: Rules
    depths: Mapping[str, int]  # Of each bot's search, in moves by either side.
    agents: tuple[str, ...] = ("mlp", "cnn", "resnet")
    why_no_search = ""
    training_bots = ("block_win",)
    random = False
    has_action_repeat = False
    frames_per_second = 2
    seat_colours, shows_everything = COLOURS, True

    @functools.cached_property
    def bots(self) -> Mapping[str, Bot]:  # type: ignore[override]
        return BotsWithMcts(dict.fromkeys(self.depths, Bot(random=True)), self)

    @property
    def settings(self) -> dict[str, Any]:
        return {"rules": 1}  # Raise it when a bot's play changes.

    @functools.cached_property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(0, 1, (self.rules.height, self.rules.width, 2), np.int8)

    @functools.cached_property
    def action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self.rules.num_actions)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        return PositionBots(BoardBatch(self.rules, self.depths, num_games, watched), self)

    def payoffs(self, position: BoardPosition) -> Sequence[float]:
        return position.returns()

    def rows_of(self, turns: Sequence[Turn]) -> tuple[np.ndarray, np.ndarray]:
        marks = np.array([(position.own, position.other) for position, _, _ in turns]).reshape(-1, 1, 2)
        planes = (marks & cell_bits(self.rules)[:, None] != 0).astype(np.int8)
        return planes.reshape(-1, *self.observation_space.shape), legal_masks(turns, self.rules.num_actions)

    def position_of(self, obs: Any) -> BoardPosition:
        planes = self.read_original(obs, None)[0] != 0
        own, other = (cell_bits(self.rules) @ planes.reshape(-1, 2)).tolist()
        position, taken = BoardPosition(self.rules, own, other), planes.sum(2)
        require(
            taken.max() <= 1 and not (self.rules.gravity and (taken[:-1] > taken[1:]).any()),
            "No game reaches this board. Give the top row first, with one mark to a cell.",
        )
        require(not position.is_terminal(), "This game is over. Give a board on which there is a move to make.")
        return position

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(obs, Mapping):
            obs, mask = obs.get("observation"), obs.get("action_mask") if mask is None else mask
        board, given = super().read_original(obs, mask)
        free = board.sum(2) == 0
        return board, given * (free[0] if self.rules.gravity else free.ravel())


class TicTacToe(BoardGame):
    name = "tictactoe"
    exploit_steps = 3_000_000
    rules = Rules(height=3, width=3, in_a_row=3, gravity=False, num_actions=9)
    depths = MappingProxyType({"random": RANDOM, "block_win": BLOCK_WIN, "perfect": 9})
    families = ("all but slimevolley", "tictactoe")

    @property
    def tree(self) -> Tree:
        return board_tree(self.rules, tuple(self.depths.items()))


class ConnectFour(BoardGame):
    name = "connect4"
    agents = ("mlp", "cnn", "columns", "resnet")
    opening_moves = OPENING_MOVES
    rules = Rules(height=6, width=7, in_a_row=4, gravity=True, num_actions=7)
    depths = MappingProxyType({"random": RANDOM, "block_win": BLOCK_WIN, "search4": 4, "search6": 6})
    engine_bots = tuple(depths)
    families = ("all but slimevolley", "connect4")
