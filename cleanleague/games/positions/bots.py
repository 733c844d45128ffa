"""Plays the seats that need a whole position: those of MCTS and of the user's bots, and a rated game's opening."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cleanleague.games.interface import Failure, Game, GameBatch, Ready, Seat, SeatView, ready_of
from cleanleague.games.positions import Position
from cleanleague.games.positions.mcts import mcts_move
from cleanleague.games.traits import simulations_of
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError

OwnBot = Callable[[Position, np.random.Generator], int]


@dataclass
class _Helped:
    seats: tuple[Seat, ...]
    rng: np.random.Generator
    opening_left: int


class PositionBots(GameBatch):
    """To the batch inside, these seats are the caller's. Their rows never reach the real caller."""

    def __init__(self, batch: GameBatch, game: Game, own_bots: Mapping[str, OwnBot] | None = None) -> None:
        self.batch, self._game, self._own_bots = batch, game, own_bots or {}
        self._inside: dict[tuple[Seat, ...], tuple[Seat, ...] | None] = {}  # None for seats that need no help.
        self._helped: dict[int, _Helped] = {}
        self._rows: list[tuple[int, int]] = []  # The game and the seat, while any game is helped.
        self._is_callers, self._masks = np.zeros(0, np.bool_), np.zeros((0, 0))

    def _plays(self, bot: str | None) -> bool:
        return bot in self._own_bots or bool(bot and self._game.is_mcts(bot))

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        if seats not in self._inside:
            names = [[None if self._plays(bot) else bot for bot in (seat.bot, seat.adviser)] for seat in seats]
            inside = tuple(Seat(bot, adviser=adviser) for bot, adviser in names)
            is_helped = any(seat.opening or self._plays(seat.bot) or self._plays(seat.adviser) for seat in seats)
            self._inside[seats] = inside if is_helped else None
        if changed := self._inside[seats]:
            self._helped[game] = _Helped(seats, np.random.default_rng(seed), seats[0].opening)
        elif self._helped:
            self._helped.pop(game, None)
        self.batch.start(game, changed or seats, seed)

    def recv(self) -> Ready:
        ready, self._rows = self.batch.recv(), []
        if not self._helped:
            return ready
        for result in ready.finished:
            self._helped.pop(result.game, None)
        self._rows, self._masks = list(zip(ready.game.tolist(), ready.seat.tolist(), strict=True)), ready.mask
        helped = ((self._helped.get(game), seat) for game, seat in self._rows)
        self._is_callers = np.array([not (own and (own.opening_left or own.seats[n].bot)) for own, n in helped], bool)
        return ready_of([column[self._is_callers] for column in ready[:-1]], ready.finished)

    def _move(self, row: int, bot: str | None) -> int:
        """With no bot, it is a random one."""
        game, legal = self._rows[row][0], np.flatnonzero(self._masks[row] == self._masks[row].max()).tolist()
        rng = self._helped[game].rng
        heartbeat.beat()
        if not bot:
            return int(legal[rng.integers(len(legal))])
        position = self.batch.position(game)
        if bot not in self._own_bots:
            return mcts_move(self._game, position, simulations_of(bot), random.Random(int(rng.integers(2**62))))
        action = self._own_bots[bot](position.clone(), rng)
        if not (isinstance(action, int | np.integer) and action in legal):
            raise UserError(f"The bot {bot} chose {action!r}, which is not among the legal actions, {legal}. Mend it.")
        return int(action)

    def send(self, actions: np.ndarray) -> None:
        if self._rows:
            given, actions = actions, np.zeros(len(self._rows), np.int64)
            actions[self._is_callers] = given
            for row in np.flatnonzero(~self._is_callers).tolist():
                game, seat = self._rows[row]
                own = self._helped[game]
                actions[row] = self._move(row, None if own.opening_left else own.seats[seat].bot)
                own.opening_left = max(0, own.opening_left - 1)
        self.batch.send(actions)

    def advice(self) -> np.ndarray:
        actions = self.batch.advice()
        for row, (game, seat) in enumerate(self._rows):
            if game in self._helped and self._plays(adviser := self._helped[game].seats[seat].adviser):
                actions[row] = self._move(row, adviser)
        return actions[self._is_callers] if self._rows else actions

    def position(self, game: int) -> Position:
        return self.batch.position(game)

    def render(self, game: int) -> np.ndarray:
        return self.batch.render(game)

    def seat_view(self, game: int, seat: int) -> SeatView:
        return self.batch.seat_view(game, seat)

    def take_failures(self) -> list[Failure]:
        return self.batch.take_failures()

    def close(self) -> None:
        self.batch.close()
