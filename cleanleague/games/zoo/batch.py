"""Many PettingZoo environments behind the ready-batch interface."""

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from cleanleague.games.interface import Ending, LastStep, Result, Seat, SeatView, empty_rows
from cleanleague.games.positions.picture import plain_text
from cleanleague.games.table_batch import Sitting, TableBatch
from cleanleague.games.views import observation_text
from cleanleague.games.zoo.table import Table
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import keeping_tracebacks

if TYPE_CHECKING:
    from cleanleague.games.zoo import ZooGame


class ZooSitting(Sitting):
    def __init__(self, game: "ZooGame", table: Table, seats: tuple[Seat, ...], seed: int) -> None:
        super().__init__(table, seats, seed)
        names = {index: name for index, seat in enumerate(seats) if (name := seat.bot or seat.adviser)}
        self._game, self._bots = game, {index: game.new_bot(name, index) for index, name in names.items()}
        self.dice = np.random.default_rng(seed)
        table.reset(seed)

    def mask(self, seat: int) -> np.ndarray:
        return self._game.cast.codecs[seat].mask_in(*self.table.waiting[seat])

    def ask_bot(self, seat: int) -> np.ndarray:
        """The choice of a waiting seat's bot or adviser, in our form."""
        codec, mask = self._game.cast.codecs[seat], self.mask(seat)
        action = self._bots[seat](self.table.waiting[seat][0], mask[: codec.layout.num_flags], self.dice)
        if (legal := codec.actions.ours(action, mask)) is None:
            name = self.seats[seat].bot or self.seats[seat].adviser
            raise UserError(f"The bot {name} chose {action!r}, which is not legal. Mend it.")
        return legal

    def play(self, actions: dict[int, Any]) -> None:
        actions = actions | {seat: self.ask_bot(seat) for seat in self.table.waiting if self.seats[seat].bot}
        self.table.step({seat: self._game.cast.action(seat, action) for seat, action in actions.items()})

    def so_far(self, seat: int) -> tuple[float, int]:
        return self.table.returns[seat], self.table.left_at.get(seat, self.table.ticks)

    def result(self, index: int) -> Result:
        table, game = self.table, self._game
        last_steps = [
            LastStep(*self.news(seat), game.cast.row(seat, table.cut_off[seat]) if seat in table.cut_off else None)
            for seat in range(len(self.seats))
        ]
        ending = Ending(index, table.returns, table.ticks, last_steps, game.rules.places(table))
        return ending.result(game.seating, self.seed, game.rank_by == "score")


class ZooBatch(TableBatch[ZooSitting]):
    faults = (Exception, SystemExit)

    def __init__(self, game: "ZooGame", watched: bool) -> None:
        super().__init__(watched)
        self._game = game
        self._tables: dict[int, Table] = {}

    def sit_down(self, game: int, seats: tuple[Seat, ...], seed: int) -> ZooSitting:
        if game not in self._tables:
            self._tables[game] = self._game.make_table(self.watched)
        return ZooSitting(self._game, self._tables[game], seats, seed)

    def observe(self) -> tuple[np.ndarray, np.ndarray]:
        observations, masks = empty_rows(self._game, len(self.asked))[2:4]
        for row, (game, seat) in enumerate(self.asked):
            sitting = self.sittings[game]
            observations[row], mask = self._game.cast.row(seat, sitting.table.waiting[seat][0]), sitting.mask(seat)
            masks[row, : len(mask)] = mask
        return observations, masks

    def clear_table(self, game: int) -> str:
        """Its environment may be in any state, so the next game here gets a new one."""
        if not (table := self._tables.pop(game, None)):
            return ""
        table.discard()
        return f"In the game of reset(seed={table.seed}):\n"

    def advice(self) -> np.ndarray:
        space = self._game.action_space
        actions = np.zeros((len(self.asked), *(space.shape or ())), space.dtype)
        for row, (game, seat) in enumerate(self.asked):
            if self.sittings[game].seats[seat].adviser:
                advice = self.sittings[game].ask_bot(seat)
                actions.reshape(len(actions), -1)[row, : len(advice)] = advice
        return actions

    def render(self, game: int) -> np.ndarray:
        with keeping_tracebacks():
            frame = np.asarray(self._tables[game].env.render())
        require(
            frame.ndim == 3 and frame.shape[2] == 3, "The game's render() gives no RGB picture, so there is no video."
        )
        return frame.astype(np.uint8)

    def seat_view(self, game: int, seat: int) -> SeatView:
        """Unless nothing is hidden, render() may show too much, and so may observe() in another seat's turn."""
        table, zoo, codec = self._tables[game], self._game, self._game.cast.codecs[seat]
        seen, row, text, env = table.waiting.get(seat, [None])[0], None, "", table.env.unwrapped
        with contextlib.suppress(Exception):  # A game need not show anything to an agent that is not moving.
            if seen is None and (zoo.shows_everything or not table.waiting):
                seen = table.env.observe(table.agents[seat])
            if seen is not None:
                row = np.array(zoo.cast.row(seat, seen))
                text = observation_text(seen) if row.ndim == 1 else ""
        if zoo.shows_everything and "ansi" in getattr(env, "metadata", {}).get("render_modes", ()):
            mode, env.render_mode = getattr(env, "render_mode", None), "ansi"
            text, env.render_mode = plain_text(str(env.render() or text)), mode
        is_listed, names = seat in table.waiting and codec.layout.is_one_pick, zoo.action_names
        legal = np.flatnonzero(self.sittings[game].mask(seat)).tolist() if is_listed else []
        labels = {n: str(names[n] if n < len(names) else codec.actions.original(np.array(n))) for n in legal}
        return SeatView(text, labels, row)

    def close(self) -> None:
        for table in self._tables.values():
            table.discard()
