"""Many battles behind the ready-batch interface. The server plays on while the caller thinks.

A fault in one battle drops that battle. A lost server raises an OSError, since every battle goes with it.
"""

import selectors
import time
import traceback

import numpy as np

from cleanleague.games.interface import Failure, GameBatch, Ready, Result, Seat
from cleanleague.games.showdown import layout
from cleanleague.games.showdown.link import answers
from cleanleague.games.showdown.picture import draw
from cleanleague.games.showdown.table import Side, Table
from cleanleague.util.errors import UserError

WAIT_SECONDS = 0.1  # The longest that `recv` waits for a seat.
STALL_SECONDS = 60.0


class ShowdownBatch(GameBatch):
    def __init__(self, address: str, watched: bool) -> None:
        self._address, self._watched = address, watched
        self._selector = selectors.DefaultSelector()
        self._tables: dict[int, Table] = {}
        self._asked: list[tuple[int, Table, Side]] = []
        self._failures: list[Failure] = []

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        """The server rolls its own dice, so the seed has no effect."""
        if game in self._tables and self._tables[game].running:
            self._drop(game)  # New users, so that nothing of the old battle can reach the new one.
        if game not in self._tables:
            self._tables[game] = Table(self._address)
            for side in self._tables[game].sides:
                self._selector.register(side.link.socket, selectors.EVENT_READ, (game, side))
        self._tables[game].start(seats)

    def recv(self) -> Ready:
        finished: list[Result] = []
        deadline, turns = time.monotonic() + WAIT_SECONDS, self._watched_turns()
        self._listen(0, finished)
        while not (finished or self._failures or self._waiting() or turns != self._watched_turns()):
            self._drop_stalled()
            # A film gets no frame of a battle in which nothing has happened.
            filming = self._watched and any(table.running for table in self._tables.values())
            if not filming and time.monotonic() >= deadline:
                break
            self._listen(WAIT_SECONDS if filming else deadline - time.monotonic(), finished)
        self._drop_stalled()
        self._asked = self._waiting()
        return self._rows(finished)

    def advice(self) -> np.ndarray:
        actions = np.zeros(len(self._asked), np.int64)
        for row, (_, _, side) in enumerate(self._asked):
            if side.adviser and side.view and side.battle:
                actions[row] = side.view.action(side.adviser(side.battle))
        return actions

    def send(self, actions: np.ndarray) -> None:
        if len(actions) != len(self._asked):
            raise ValueError(f"{len(self._asked)} seats are waiting, but {len(actions)} actions came.")
        for (game, table, side), action in zip(self._asked, actions.tolist(), strict=True):
            if self._tables.get(game) is table and side.view:  # It may have been started afresh since `recv`.
                side.choose(side.view.order(action))
                table.last_active = time.monotonic()
        self._asked = []

    def take_failures(self) -> list[Failure]:
        failures, self._failures = self._failures, []
        return failures

    def render(self, game: int) -> np.ndarray:
        table = self._tables.get(game)
        return draw([side.battle for side in table.sides] if table else [])

    def close(self) -> None:
        for game in list(self._tables):
            self._drop(game)
        self._selector.close()

    def _listen(self, seconds: float, finished: list[Result]) -> None:
        for key, _ in self._selector.select(seconds):
            game, side = key.data
            if (table := self._tables.get(game)) is None:  # Its other side has just failed.
                continue
            try:
                table.read(side)
                if result := table.take_result(game):
                    finished.append(result)
            except (OSError, UserError):
                raise
            except Exception:
                self._fail(game, traceback.format_exc())

    def _waiting(self) -> list[tuple[int, Table, Side]]:
        return [(game, table, side) for game, table in self._tables.items() for side in table.sides if side.view]

    def _watched_turns(self) -> list[int]:
        tables = self._tables.values() if self._watched else ()
        return [table.sides[0].battle.turn if table.sides[0].battle else 0 for table in tables]

    def _rows(self, finished: list[Result]) -> Ready:
        count = len(self._asked)
        games, seats, ticks = np.empty((3, count), np.int32)
        obs, rewards = np.empty((count, layout.OBSERVATION_SIZE), np.float32), np.empty(count, np.float32)
        mask = np.empty((count, layout.NUM_ACTIONS), np.int8)
        for row, (game, table, side) in enumerate(self._asked):
            assert side.view
            games[row], seats[row], obs[row], mask[row] = game, table.sides.index(side), side.view.obs, side.view.mask
            rewards[row], ticks[row] = side.since_last_choice()
        return Ready(games, seats, obs, mask, rewards, ticks, np.zeros(count, np.bool_), finished)

    def _drop_stalled(self) -> None:
        """Only after listening, so that a caller who has been away is not taken for a silent server."""
        long_ago = time.monotonic() - STALL_SECONDS
        stalled = [
            game
            for game, table in self._tables.items()
            if table.last_active < long_ago and table.running and not any(side.view for side in table.sides)
        ]
        if stalled and not answers(self._address):
            raise ConnectionError("The Showdown server has stopped answering.")
        for game in stalled:
            battle = self._tables[game].sides[0].battle
            where = f"in turn {battle.turn} of {battle.battle_tag}" if battle else "before the battle began"
            self._fail(game, f"The Showdown server was silent for {STALL_SECONDS:g} s {where}.")

    def _fail(self, game: int, report: str) -> None:
        if self._tables[game].running:
            self._failures.append(Failure(game, report))
        self._drop(game)

    def _drop(self, game: int) -> None:
        table = self._tables.pop(game)
        for side in table.sides:
            self._selector.unregister(side.link.socket)
        table.close()
