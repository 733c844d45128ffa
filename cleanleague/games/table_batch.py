"""A batch of games that run in Python, each at its own table, stepped one after another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import numpy as np

from cleanleague.games.interface import Failure, GameBatch, Ready, Result, Seat
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import report_of

MAX_TICKS = 1_000_000
MAX_TICKS_A_CALL = 100

# One step of a whole batch can take minutes, so a trainer gets a turn after each game's, in which it may stop.
between_games: ContextVar[Callable[[], None]] = ContextVar("between_games", default=lambda: None)


class Sitting(ABC):
    """One game: who sits where, and what each of the caller's seats has been told so far."""

    def __init__(self, table: Any, seats: tuple[Seat, ...], seed: int) -> None:
        """The table has `ticks`, and lists in `waiting` the seats that must act. With none, the game is over."""
        self.table, self.seats, self.seed = table, seats, seed
        self._told = [(0.0, 0)] * len(seats)

    @abstractmethod
    def play(self, actions: dict[int, Any]) -> None:
        """Adds the waiting bots' actions to the caller's, and plays them all."""

    @abstractmethod
    def so_far(self, seat: int) -> tuple[float, int]:
        """The seat's return, and the ticks that it has lived through."""

    @abstractmethod
    def result(self, index: int) -> Result: ...

    def caller_seats(self) -> list[int]:
        return [seat for seat in self.table.waiting if not self.seats[seat].bot]

    def step(self, actions: dict[int, Any]) -> None:
        self.play(actions)
        heartbeat.beat()
        if self.table.ticks >= MAX_TICKS:
            raise UserError(f"A game has not ended after {MAX_TICKS:,} steps. Give it a time limit.")

    def news(self, seat: int) -> tuple[float, int]:
        """The reward and ticks since this was last asked."""
        before, now = self._told[seat], self.so_far(seat)
        require(math.isfinite(now[0]), "The game paid a reward that is NaN or infinite. Mend its step().")
        self._told[seat] = now
        return now[0] - before[0], now[1] - before[1]


S = TypeVar("S", bound=Sitting)


class TableBatch(GameBatch, Generic[S]):
    faults: tuple[type[BaseException], ...]  # The exceptions that drop one game and leave the others running.

    def __init__(self, watched: bool) -> None:
        self.watched = watched
        self.sittings: dict[int, S] = {}  # A finished game stays, so that it can be shown.
        self.asked: list[tuple[int, int]] = []  # The game and the seat of each row of the last `recv`.
        self._running: set[int] = set()
        self._failures: list[Failure] = []

    @abstractmethod
    def sit_down(self, game: int, seats: tuple[Seat, ...], seed: int) -> S: ...

    @abstractmethod
    def observe(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations and masks of the seats in `asked`."""

    @abstractmethod
    def clear_table(self, game: int) -> str:
        """Clears up after a fault, and returns a line that says which game it was."""

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        self._running.add(game)
        try:
            self.sittings[game] = self.sit_down(game, seats, seed)
        except self.faults as error:
            self._drop(game, error)
        heartbeat.beat()
        between_games.get()()

    def recv(self) -> Ready:
        finished, self.asked = [], []
        for game in sorted(self._running):
            sitting = self.sittings[game]
            try:
                for _ in range(1 if self.watched else MAX_TICKS_A_CALL):
                    if sitting.caller_seats() or not sitting.table.waiting:
                        break
                    sitting.step({})
                    between_games.get()()
                if not sitting.table.waiting:
                    finished.append(sitting.result(game))
                    self._running.remove(game)
                self.asked += [(game, seat) for seat in sitting.caller_seats()]
            except self.faults as error:
                self._drop(game, error)
        games, seats = np.array(self.asked, np.int32).reshape(-1, 2).T.copy()
        rewards, ticks = np.array([self.sittings[game].news(seat) for game, seat in self.asked]).reshape(-1, 2).T
        news = rewards.astype(np.float32), ticks.astype(np.int32), np.zeros(len(games), np.bool_)
        return Ready(games, seats, *self.observe(), *news, finished)

    def send(self, actions: np.ndarray) -> None:
        by_game: dict[int, dict[int, Any]] = {}
        for (game, seat), action in zip(self.asked, actions, strict=True):
            by_game.setdefault(game, {})[seat] = action
        for game, own in by_game.items():
            try:
                self.sittings[game].step(own)
            except self.faults as error:
                self._drop(game, error)
            between_games.get()()

    def take_failures(self) -> list[Failure]:
        failures, self._failures = self._failures, []
        return failures

    def _drop(self, game: int, error: BaseException) -> None:
        if isinstance(error, UserError | MemoryError):
            raise error
        self._running.remove(game)
        self._failures.append(Failure(game, self.clear_table(game) + report_of(error)))
