"""Many OpenSpiel games behind the ready-batch interface."""

from typing import Any

import numpy as np

from cleanleague.games.interface import Ending, LastStep, Result, Seat, SeatView
from cleanleague.games.openspiel.picture import draw, seat_text
from cleanleague.games.openspiel.table import Rules, Table
from cleanleague.games.openspiel.view import View
from cleanleague.games.table_batch import Sitting, TableBatch


class SpielSitting(Sitting):
    def __init__(self, rules: Rules, seats: tuple[Seat, ...], seed: int) -> None:
        super().__init__(Table(rules, seed), seats, seed)
        self._rules, self.state = rules, self.table.state

    def play(self, actions: dict[int, Any]) -> None:
        self.table.step({seat: int(action) for seat, action in actions.items()})

    def so_far(self, seat: int) -> tuple[float, int]:
        return self._rules.returns(self.state)[seat], self.table.ticks

    def result(self, index: int) -> Result:
        last_steps = [LastStep(*self.news(seat)) for seat in range(len(self.seats))]
        return Ending(index, self.state.returns(), self.table.ticks, last_steps).result(self._rules.seating, self.seed)


class SpielBatch(TableBatch[SpielSitting]):
    faults = (RuntimeError,)  # As OpenSpiel's own errors are.

    def __init__(self, rules: Rules, view: View, watched: bool) -> None:
        super().__init__(watched)
        self._rules, self._view = rules, view

    def sit_down(self, game: int, seats: tuple[Seat, ...], seed: int) -> SpielSitting:
        return SpielSitting(self._rules, seats, seed)

    def observe(self) -> tuple[np.ndarray, np.ndarray]:
        tensors = np.zeros((len(self.asked), self._view.size), np.float32)
        mask = np.zeros((len(self.asked), self._view.num_actions), np.int8)
        for row, (game, seat) in enumerate(self.asked):
            table = self.sittings[game].table
            tensors[row], mask[row, table.waiting[seat]] = self._view.tensor(table.state, seat), 1
        return self._view.arrange(tensors, [seat for _, seat in self.asked]), mask

    def clear_table(self, game: int) -> str:
        return f"In the game of seed {self.sittings[game].seed}:\n" if game in self.sittings else ""

    def advice(self) -> np.ndarray:
        return np.array([self.sittings[game].table.random_action(seat) for game, seat in self.asked], np.int64)

    def render(self, game: int) -> np.ndarray:
        return draw(self.sittings[game].state)

    def seat_view(self, game: int, seat: int) -> SeatView:
        state, legal = self.sittings[game].state, self.sittings[game].table.waiting.get(seat, ())
        return SeatView(seat_text(state, seat), {action: state.action_to_string(seat, action) for action in legal})
