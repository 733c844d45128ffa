"""A batch of games in this process that is built again when it raises."""

import contextlib
from typing import Any

import numpy as np

from cleanleague.games.interface import Failure, Game, GameBatch, Ready, Seat, empty_rows, ready_of
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError
from cleanleague.util.user_code import report_of


class GuardedBatch(GameBatch):
    """A `UserError` passes through: it says what to mend, and another try would only meet it again."""

    def __init__(self, game: Game, num_games: int, watched: bool = False) -> None:
        self._game, self._shape = game, (num_games, watched)
        self._batch: GameBatch | None = None
        self._running: set[int] = set()
        self._failures: list[Failure] = []
        self._num_rows = 0

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        self._running.add(game)
        try:
            self._batch = self._batch or self._game.make_batch(*self._shape)
            self._batch.start(game, seats, seed)
        except (Exception, SystemExit) as error:
            self._give_up(error)

    def recv(self) -> Ready:
        heartbeat.beat()
        self._num_rows = 0
        if self._batch:
            try:
                ready = self._batch.recv()
                self._num_rows = len(ready.game)
                self._running.difference_update([result.game for result in ready.finished])
                return ready
            except (Exception, SystemExit) as error:
                self._give_up(error)
        return ready_of(empty_rows(self._game, 0), [])

    def advice(self) -> np.ndarray:
        if self._batch:
            try:
                return self._batch.advice()
            except (Exception, SystemExit) as error:
                self._give_up(error)
        space = self._game.action_space
        return np.zeros((self._num_rows, *(space.shape or ())), space.dtype)  # Their games are gone.

    def send(self, actions: np.ndarray) -> None:
        if self._batch:
            try:
                self._batch.send(actions)
            except (Exception, SystemExit) as error:
                self._give_up(error)

    def take_failures(self) -> list[Failure]:
        self._collect_failures()
        failures, self._failures = self._failures, []
        return failures

    def position(self, game: int) -> Any:
        assert self._batch
        return self._batch.position(game)

    def render(self, game: int) -> np.ndarray:
        assert self._batch
        return self._batch.render(game)

    def close(self) -> None:
        batch, self._batch = self._batch, None
        self._running.clear()
        if batch:
            with contextlib.suppress(SystemExit):  # Games written with pygame often end that way.
                batch.close()

    def _collect_failures(self) -> None:
        for failure in self._batch.take_failures() if self._batch else ():
            self._running.discard(failure.game)
            self._failures.append(failure)

    def _give_up(self, error: BaseException) -> None:
        if isinstance(error, UserError | MemoryError):
            raise error
        report = report_of(error)
        self._collect_failures()
        # Which game raised is not known, so one takes the blame.
        self._failures += [Failure(game, "" if n else report) for n, game in enumerate(sorted(self._running))]
        with contextlib.suppress(Exception):
            self.close()
