"""The memory that a worker shares with its parent, and the worker's side of their exchange."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from cleanleague.games.interface import Failure, Game, Result, Seat, empty_rows
from cleanleague.games.traits import simulations_of
from cleanleague.play.guarded import GuardedBatch
from cleanleague.util.processes import CONTEXT

Start = tuple[int, tuple[Seat, ...], int]
_CALLER = -1  # In place of a bot's number. Lower numbers count the simulations of an unlisted MCTS.


class Order(NamedTuple):
    """Take the actions, start the new games, and run on to the next decisions."""

    shard: int
    num_actions: int | None  # None when no rows were handed out: the shard is new, or is to be built again.
    num_starts: int


class Reply(NamedTuple):
    shard: int
    num_rows: int
    finished: list[Result]
    failures: list[Failure]


class Buffers:
    """One shard's rows, actions and new games. They have no name in the file system, so nothing can be left behind."""

    def __init__(self, game: Game, num_games: int, blocks: list[Any] | None = None) -> None:
        self.game, self.num_games = game, num_games
        self._bots = list(game.bots)
        actions = np.zeros((0, *(game.action_space.shape or ())), game.action_space.dtype)
        models, num_seats = [*empty_rows(game, 0), actions, np.zeros(0, np.int64)], game.seating.count
        shapes = [*((num_seats * num_games, *model.shape[1:]) for model in models[:-1]), (num_games, 2 + 4 * num_seats)]
        sizes = [math.prod(shape) * model.itemsize for shape, model in zip(shapes, models, strict=True)]
        self._blocks = blocks or [CONTEXT.RawArray("B", size) for size in sizes]
        *self.rows, self.actions, self._starts = (
            np.frombuffer(block, model.dtype).reshape(shape)
            for block, model, shape in zip(self._blocks, models, shapes, strict=True)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, (self.game, self.num_games, self._blocks)

    def write_starts(self, starts: Sequence[Start]) -> None:
        """They go here so that an order is too small to block, whatever the worker is doing."""
        for row, (game, seats, seed) in enumerate(starts):
            assert not any(seat.adviser for seat in seats), "Workers give no advice."
            words = [game, seed]
            for seat in seats:
                bot = self._bots.index(seat.bot) if seat.bot in self._bots else _CALLER - simulations_of(seat.bot)
                words += bot, seat.action_repeat, seat.classic, seat.alert
            self._starts[row] = words

    def read_starts(self, count: int) -> Iterator[Start]:
        def seat(bot: int, action_repeat: int, classic: int, alert: int) -> Seat:
            name = None if bot == _CALLER else self._bots[bot] if bot >= 0 else f"mcts{_CALLER - bot}"
            return Seat(name, action_repeat, bool(classic), alert=bool(alert))

        for game, seed, *words in self._starts[:count].tolist():
            yield game, tuple(map(seat, words[::4], words[1::4], words[2::4], words[3::4])), seed


@contextlib.contextmanager
def step_shards(shards: list[Buffers]) -> Iterator[Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
    """Orders and replies travel as plain tuples, which pickle in a fraction of the time."""
    threadpoolctl.threadpool_limits(1)
    batches = [GuardedBatch(buffers.game, buffers.num_games) for buffers in shards]

    def step(message: tuple[Any, ...]) -> tuple[Any, ...]:
        order = Order(*message)
        buffers, batch = shards[order.shard], batches[order.shard]
        if order.num_actions is None:
            batch.close()
        else:
            batch.send(buffers.actions[: order.num_actions].copy())
        for start in buffers.read_starts(order.num_starts):
            batch.start(*start)
        ready = batch.recv()
        for source, target in zip(ready[:-1], buffers.rows, strict=True):
            target[: len(source)] = source
        return tuple(Reply(order.shard, len(ready.game), ready.finished, batch.take_failures()))

    with contextlib.ExitStack() as stack:
        for batch in batches:
            stack.callback(batch.close)
        yield step
