"""Starts games with moves that the caller never sees: random ones, or those of an earlier game."""

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Failure, Game, GameBatch, Ready, Seat, ready_of
from cleanleague.util.errors import require

RANDOM, MAX_MOVES = -1, 256


class Openings(GameBatch):
    """It also keeps the first `MAX_MOVES` moves of each game, apart from those of bots."""

    def __init__(self, batch: GameBatch, game: Game, num_games: int, rng: np.random.Generator) -> None:
        require(
            isinstance(game.action_space, spaces.Discrete),
            f"A random opening needs Discrete actions and no roles, unlike {game.name}. Leave out --opening-moves.",
        )
        self.moves_left = np.zeros(num_games, np.int64)  # Set it after `start`.
        self._moves = np.full((num_games, MAX_MOVES + 1), RANDOM)  # The last column takes all later moves.
        self._played, self._batch, self._rng = np.zeros(num_games, np.int64), batch, rng
        self._games = self._actions = np.zeros(0, np.int64)
        self._is_callers = np.zeros(0, np.bool_)

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        self.moves_left[game] = self._played[game] = 0
        self._moves[game] = RANDOM
        self._batch.start(game, seats, seed)

    def replay(self, game: int, moves: np.ndarray) -> None:
        """Call it after `start`."""
        self._moves[game, : len(moves)], self.moves_left[game] = moves, len(moves)

    def moves(self, game: int) -> np.ndarray:
        return self._moves[game, : self._played[game]].copy()

    def recv(self) -> Ready:
        ready = self._batch.recv()
        is_ours = self.moves_left[ready.game] > 0
        games, mask = ready.game[is_ours], ready.mask[is_ours]
        self.moves_left[games] -= 1
        self._games, self._actions, self._is_callers = ready.game, np.zeros(len(is_ours), np.int64), ~is_ours
        played = self._played[games]
        planned, random = self._moves[games, played], ((mask != 0) + self._rng.random(mask.shape)).argmax(1)
        self._actions[is_ours] = np.where((planned == RANDOM) | (played == MAX_MOVES), random, planned)
        return ready_of([column[self._is_callers] for column in ready[:-1]], ready.finished)

    def send(self, actions: np.ndarray) -> None:
        self._actions[self._is_callers], played = actions, self._played[self._games]
        self._moves[self._games, played], self._played[self._games] = self._actions, np.minimum(played + 1, MAX_MOVES)
        self._batch.send(self._actions)

    def take_failures(self) -> list[Failure]:
        return self._batch.take_failures()

    def close(self) -> None:
        self._batch.close()
