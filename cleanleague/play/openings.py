"""Starts games with random moves, which the caller never sees, so that a learner meets more kinds of position."""

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Failure, Game, GameBatch, Ready, Seat, ready_of
from cleanleague.util.errors import require


class RandomOpenings(GameBatch):
    def __init__(self, batch: GameBatch, game: Game, num_games: int, rng: np.random.Generator) -> None:
        require(
            isinstance(game.action_space, spaces.Discrete),
            f"A random opening needs Discrete actions and no roles, unlike {game.name}. Leave out --opening-moves.",
        )
        self.moves_left = np.zeros(num_games, np.int64)  # Set it after `start`.
        self._batch, self._rng = batch, rng
        self._actions, self._is_callers = np.zeros(0, np.int64), np.zeros(0, np.bool_)

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        self.moves_left[game] = 0
        self._batch.start(game, seats, seed)

    def recv(self) -> Ready:
        ready = self._batch.recv()
        is_random = self.moves_left[ready.game] > 0
        self.moves_left[ready.game[is_random]] -= 1
        mask = ready.mask[is_random]
        self._actions, self._is_callers = np.zeros(len(is_random), np.int64), ~is_random
        self._actions[is_random] = ((mask != 0) + self._rng.random(mask.shape)).argmax(1)
        return ready_of([column[self._is_callers] for column in ready[:-1]], ready.finished)

    def send(self, actions: np.ndarray) -> None:
        self._actions[self._is_callers] = actions
        self._batch.send(self._actions)

    def take_failures(self) -> list[Failure]:
        return self._batch.take_failures()

    def close(self) -> None:
        self._batch.close()
