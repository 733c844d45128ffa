"""Many OpenSpiel games behind the ready-batch interface, stepped one after another."""

import traceback

import numpy as np

from cleanleague.games.interface import Ending, Failure, GameBatch, LastStep, Ready, Result, Seat, SeatView
from cleanleague.games.openspiel.picture import draw, seat_text
from cleanleague.games.openspiel.table import Rules, Table
from cleanleague.games.openspiel.view import View
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError

MAX_TICKS = 1_000_000


class Sitting(Table):
    """A game with its players, and what each of the caller's seats has been told so far."""

    def __init__(self, rules: Rules, seats: tuple[Seat, ...], seed: int) -> None:
        super().__init__(rules, seed)
        self.seed, self.running, self._rules, self._seats = seed, True, rules, seats
        self._told = [(0.0, 0)] * len(seats)

    def caller_seats(self) -> list[int]:
        return [seat for seat in self.waiting if not self._seats[seat].bot]

    def news(self, seat: int) -> tuple[float, int]:
        """The reward and ticks since this was last asked."""
        now, before = (self._rules.returns(self.state)[seat], self.ticks), self._told[seat]
        self._told[seat] = now
        return now[0] - before[0], now[1] - before[1]

    def result(self, index: int) -> Result:
        last_steps = [LastStep(*self.news(seat)) for seat in range(len(self._seats))]
        return Ending(index, self.state.returns(), self.ticks, last_steps).result(self._rules.seating, self.seed)


class SpielBatch(GameBatch):
    def __init__(self, rules: Rules, view: View, watched: bool) -> None:
        self._rules, self._view, self._watched = rules, view, watched
        self._sittings: dict[int, Sitting] = {}
        self._failures: list[Failure] = []
        self._rows: list[tuple[int, int]] = []

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        self._sittings[game] = Sitting(self._rules, seats, seed)

    def recv(self) -> Ready:
        finished, rows = [], []
        for game, sitting in sorted(self._sittings.items()):
            if not sitting.running:
                continue
            try:
                self._play_bots(sitting)
                if not sitting.waiting:
                    finished.append(sitting.result(game))
                    sitting.running = False
                rows += [
                    (game, seat, *sitting.news(seat), self._view.tensor(sitting.state, seat), sitting.waiting[seat])
                    for seat in sitting.caller_seats()
                ]
            except RuntimeError:  # As OpenSpiel's own errors are.
                self._drop(game)
        self._rows = [row[:2] for row in rows]
        games, seats, ticks = np.zeros((3, len(rows)), np.int32)
        rewards, tensors = np.zeros(len(rows), np.float32), np.zeros((len(rows), self._view.size), np.float32)
        mask = np.zeros((len(rows), self._view.num_actions), np.int8)
        for index, row in enumerate(rows):
            games[index], seats[index], rewards[index], ticks[index], tensors[index], legal = row
            mask[index, legal] = 1
        obs = self._view.arrange(tensors, seats)
        return Ready(games, seats, obs, mask, rewards, ticks, np.zeros(len(rows), np.bool_), finished)

    def advice(self) -> np.ndarray:
        return np.array([self._sittings[game].random_action(seat) for game, seat in self._rows], np.int64)

    def send(self, actions: np.ndarray) -> None:
        by_game: dict[int, dict[int, int]] = {}
        for (game, seat), action in zip(self._rows, actions.tolist(), strict=True):
            by_game.setdefault(game, {})[seat] = action
        for game, own in by_game.items():
            try:
                self._sittings[game].step(own)
            except RuntimeError:
                self._drop(game)
            heartbeat.beat()

    def take_failures(self) -> list[Failure]:
        failures, self._failures = self._failures, []
        return failures

    def render(self, game: int) -> np.ndarray:
        return draw(self._sittings[game].state)

    def seat_view(self, game: int, seat: int) -> SeatView:
        state, legal = self._sittings[game].state, self._sittings[game].waiting.get(seat, ())
        return SeatView(seat_text(state, seat), {action: state.action_to_string(seat, action) for action in legal})

    def _play_bots(self, sitting: Sitting) -> None:
        while sitting.ticks < MAX_TICKS:
            if not sitting.waiting or sitting.caller_seats():
                return
            sitting.step({})
            heartbeat.beat()
            if self._watched:
                return
        raise UserError(f"A game has not ended after {MAX_TICKS:,} moves. Give it a shorter horizon.")

    def _drop(self, game: int) -> None:
        sitting = self._sittings[game]
        sitting.running = False
        self._failures.append(Failure(game, f"In the game of seed {sitting.seed}:\n{traceback.format_exc()}"))
