"""Many games of OpenSpiel's, or of a plain class, behind the ready-batch interface."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from cleanleague.games.interface import Ending, Game, LastStep, Result, Seat, SeatView
from cleanleague.games.positions import CHANCE, SIMULTANEOUS, Position, chance_outcome
from cleanleague.games.positions.picture import draw
from cleanleague.games.rng import BOT_STREAM, DICE, uniform
from cleanleague.games.table_batch import Sitting, TableBatch

NO_ACTION = -1  # For a seat that has no part in a simultaneous move.


def choices(state: Position) -> dict[int, list[int]]:
    """The legal actions of each seat that must act now."""
    if state.is_terminal():
        return {}
    if (mover := state.current_player()) == SIMULTANEOUS:
        return {seat: legal for seat in range(state.num_players()) if (legal := state.legal_actions(seat))}
    return {mover: state.legal_actions()} if mover >= 0 else {}


def play(state: Position, actions: Mapping[int, int]) -> None:
    if state.current_player() == SIMULTANEOUS:
        state.apply_actions([actions.get(seat, NO_ACTION) for seat in range(state.num_players())])
    else:
        state.apply_action(*actions.values())


class Table:
    """One game in play. It draws its dice exactly as a `TreeBatch` does, so a seed gives both the same game."""

    def __init__(self, state: Position, seed: int) -> None:
        self.state, self.ticks = state, 0
        self._chance_dice, self._bot_dice = np.array([(seed,), (seed ^ BOT_STREAM,)], DICE)
        self._deal()

    def random_action(self, seat: int) -> int:
        legal = self.waiting[seat]
        return legal[int(uniform(self._bot_dice, 0.0, 1.0) * len(legal))]

    def step(self, actions: Mapping[int, int]) -> None:
        """A waiting seat that is given no action plays at random."""
        chosen = {seat: actions[seat] if seat in actions else self.random_action(seat) for seat in self.waiting}
        for seat, action in chosen.items():
            if action not in self.waiting[seat]:
                raise ValueError("An action is outside its mask.")  # The game might crash, or play it.
        play(self.state, chosen)
        self.ticks += 1
        self._deal()

    def _deal(self) -> None:
        state = self.state
        while not (waiting := choices(state)) and not state.is_terminal():
            if state.current_player() != CHANCE:
                raise RuntimeError(f"The game has not ended, but nobody can move in this position:\n{state}")
            state.apply_action(chance_outcome(state.chance_outcomes(), uniform(self._chance_dice, 0.0, 1.0)))
        self.waiting = waiting


class PositionGame(Game):
    """A tick is a move by one seat, or by several at once."""

    has_action_repeat, frames_per_second = False, 2
    faults: tuple[type[BaseException], ...]  # The exceptions that drop one game and leave the others running.

    @abstractmethod
    def new_position(self, seed: int) -> Position: ...

    @abstractmethod
    def seat_view(self, position: Position, seat: int, names: dict[int, str]) -> SeatView:
        """What a person in that seat may see. `names` are the position's own for the seat's legal actions."""


class PositionSitting(Sitting):
    def __init__(self, game: PositionGame, seats: tuple[Seat, ...], seed: int) -> None:
        super().__init__(Table(game.new_position(seed), seed), seats, seed)
        self._game, self.state = game, self.table.state

    def play(self, actions: dict[int, Any]) -> None:
        self.table.step({seat: int(action) for seat, action in actions.items()})

    def so_far(self, seat: int) -> tuple[float, int]:
        return self._game.payoffs(self.state)[seat], self.table.ticks

    def result(self, index: int) -> Result:
        last_steps = [LastStep(*self.news(seat)) for seat in range(len(self.seats))]
        ending = Ending(index, self._game.payoffs(self.state), self.table.ticks, last_steps)
        return ending.result(self._game.seating, self.seed)


class PositionBatch(TableBatch[PositionSitting]):
    """Its only bot is `random`."""

    def __init__(self, game: PositionGame, watched: bool) -> None:
        super().__init__(watched)
        self._game, self.faults = game, game.faults

    def sit_down(self, game: int, seats: tuple[Seat, ...], seed: int) -> PositionSitting:
        return PositionSitting(self._game, seats, seed)

    def observe(self) -> tuple[np.ndarray, np.ndarray]:
        tables = [(self.sittings[game].table, seat) for game, seat in self.asked]
        return self._game.rows_of([(table.state, seat, table.waiting[seat]) for table, seat in tables])

    def clear_table(self, game: int) -> str:
        return f"In the game of seed {self.sittings[game].seed}:\n" if game in self.sittings else ""

    def advice(self) -> np.ndarray:
        return np.array([self.sittings[game].table.random_action(seat) for game, seat in self.asked], np.int64)

    def position(self, game: int) -> Position:
        return self.sittings[game].state

    def render(self, game: int) -> np.ndarray:
        return draw(self.sittings[game].state)

    def seat_view(self, game: int, seat: int) -> SeatView:
        state, legal = self.sittings[game].state, self.sittings[game].table.waiting.get(seat, ())
        return self._game.seat_view(state, seat, {each: state.action_to_string(seat, each) for each in legal})
