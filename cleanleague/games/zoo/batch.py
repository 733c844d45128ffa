"""Many PettingZoo environments behind the ready-batch interface, stepped one after another."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cleanleague.games.interface import (
    Ending,
    Failure,
    GameBatch,
    LastStep,
    Ready,
    Result,
    Seat,
    SeatView,
    empty_rows,
    ready_of,
)
from cleanleague.games.views import observation_text
from cleanleague.games.zoo.table import Table
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import keeping_tracebacks, report_of

if TYPE_CHECKING:
    from cleanleague.games.zoo import ZooGame

MAX_TICKS = 1_000_000
MAX_TICKS_A_CALL = 100


class Sitting:
    """One game at a table: its bots, and what each of the caller's seats has been told so far."""

    def __init__(self, game: "ZooGame", table: Table, seats: tuple[Seat, ...], seed: int) -> None:
        self.table, self._game, self._seats = table, game, seats
        self._bots = {index: game.new_bot(seat.bot, index) for index, seat in enumerate(seats) if seat.bot}
        self.advisers = {index: game.new_bot(seat.adviser, index) for index, seat in enumerate(seats) if seat.adviser}
        self.dice, self._seed = np.random.default_rng(seed), seed
        self._told = [(0.0, 0)] * len(seats)
        table.reset(seed)

    def caller_seats(self) -> list[int]:
        return [seat for seat in self.table.waiting if seat not in self._bots]

    def ask_bot(self, seat: int) -> Any:
        """The choice of a waiting seat's bot or adviser, in our form."""
        codec, (obs, given) = self._game.cast.codecs[seat], self.table.waiting[seat]
        mask = codec.mask(obs, given)
        action = (self.advisers | self._bots)[seat](obs, mask[: codec.layout.num_flags], self.dice)
        legal = codec.ours(action, mask)
        if legal is None:
            name = self._seats[seat].bot or self._seats[seat].adviser
            raise UserError(f"The bot {name} chose {action!r}, which is not legal. Mend it.")
        return legal

    def step(self, actions: dict[int, Any]) -> None:
        """Adds the waiting bots' actions to the caller's `actions`, and plays them all."""
        for seat in self.table.waiting:
            if seat in self._bots:
                actions[seat] = self._game.cast.action(seat, self.ask_bot(seat))
        self.table.step(actions)
        heartbeat.beat()
        if self.table.ticks >= MAX_TICKS:
            raise UserError(f"A game has not ended after {MAX_TICKS:,} steps. Give it a time limit.")

    def news(self, seat: int) -> tuple[float, int]:
        """The reward and ticks since this was last asked."""
        table = self.table
        now, before = (table.returns[seat], table.left_at.get(seat, table.ticks)), self._told[seat]
        require(math.isfinite(now[0]), "The game paid a reward that is NaN or infinite. Mend its step().")
        self._told[seat] = now
        return now[0] - before[0], now[1] - before[1]

    def result(self, index: int) -> Result:
        table, game = self.table, self._game
        last_steps = [
            LastStep(*self.news(seat), game.cast.row(seat, table.cut_off[seat]) if seat in table.cut_off else None)
            for seat in range(len(self._seats))
        ]
        ending = Ending(index, table.returns, table.ticks, last_steps, game.rules.places(table))
        return ending.result(game.seating, self._seed, game.rank_by == "score")


class ZooBatch(GameBatch):
    def __init__(self, game: "ZooGame", num_games: int, watched: bool) -> None:
        self._game, self._watched = game, watched
        self._tables: dict[int, Table] = {}
        self._failures: list[Failure] = []
        self._sittings: dict[int, Sitting] = {}
        self._rows: list[tuple[int, int]] = []
        self._columns = empty_rows(game, game.seating.count * num_games)

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        try:
            if game not in self._tables:
                self._tables[game] = self._game.make_table(self._watched)
            self._sittings[game] = Sitting(self._game, self._tables[game], seats, seed)
        except (Exception, SystemExit) as error:
            self._drop(game, error)
        heartbeat.beat()

    def recv(self) -> Ready:
        cast, finished, self._rows = self._game.cast, [], []
        games, seats, observations, masks, rewards, ticks, _ = self._columns
        for game, sitting in sorted(self._sittings.items()):
            try:
                for _ in range(1 if self._watched else MAX_TICKS_A_CALL):
                    if not sitting.table.waiting or sitting.caller_seats():
                        break
                    sitting.step({})
                if not sitting.table.waiting:
                    finished.append(sitting.result(game))
                    del self._sittings[game]
            except (Exception, SystemExit) as error:
                self._drop(game, error)
                continue
            for seat in sitting.caller_seats():
                obs, given = sitting.table.waiting[seat]
                row = len(self._rows)
                games[row], seats[row], (rewards[row], ticks[row]) = game, seat, sitting.news(seat)
                observations[row], masks[row] = cast.row(seat, obs), cast.mask(seat, obs, given)
                self._rows.append((game, seat))
        return ready_of([column[: len(self._rows)] for column in self._columns], finished)

    def advice(self) -> np.ndarray:
        space = self._game.action_space
        actions = np.zeros((len(self._rows), *(space.shape or ())), space.dtype)
        for row, (game, seat) in enumerate(self._rows):
            if seat in self._sittings[game].advisers:
                advice = self._sittings[game].ask_bot(seat)
                actions.reshape(len(actions), -1)[row, : len(advice)] = advice
        return actions

    def send(self, actions: np.ndarray) -> None:
        by_game: dict[int, dict[int, Any]] = {}
        for (game, seat), action in zip(self._rows, actions, strict=True):
            by_game.setdefault(game, {})[seat] = self._game.cast.action(seat, action)
        for game, own in by_game.items():
            try:
                self._sittings[game].step(own)
            except (Exception, SystemExit) as error:
                self._drop(game, error)

    def take_failures(self) -> list[Failure]:
        failures, self._failures = self._failures, []
        return failures

    def render(self, game: int) -> np.ndarray:
        with keeping_tracebacks():
            frame = np.asarray(self._tables[game].env.render())
        require(
            frame.ndim == 3 and frame.shape[2] == 3, "The game's render() gives no RGB picture, so there is no video."
        )
        return frame.astype(np.uint8)

    def seat_view(self, game: int, seat: int) -> SeatView:
        """Its render() may show what this seat cannot see, so a person gets the observation itself."""
        waiting = self._sittings[game].table.waiting if game in self._sittings else {}
        codec = self._game.cast.codecs[seat]
        if seat not in waiting or not codec.layout.is_one_pick:
            return SeatView()
        names, legal = self._game.action_names, np.flatnonzero(codec.mask(*waiting[seat])).tolist()
        labels = {
            action: str(names[action] if action < len(names) else codec.action(np.array(action))) for action in legal
        }
        return SeatView(observation_text(waiting[seat][0]), labels)

    def close(self) -> None:
        for table in self._tables.values():
            table.discard()

    def _drop(self, game: int, error: BaseException) -> None:
        """Its environment may be in any state, so the next game here gets a new one."""
        if isinstance(error, UserError | MemoryError):
            raise error
        self._sittings.pop(game, None)
        if table := self._tables.pop(game, None):
            table.discard()
        origin = f"In the game of reset(seed={table.seed}):\n" if table else ""
        self._failures.append(Failure(game, origin + report_of(error)))
