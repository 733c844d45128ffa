"""Batches of games spread over worker processes, which all of a run's batches share. Rows pass in shared memory."""

import atexit
import contextlib
import itertools
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from cleanleague.games.interface import Failure, Game, GameBatch, Ready, Result, Seat, empty_rows, ready_of
from cleanleague.games.traits import simulations_of
from cleanleague.play.guarded import GuardedBatch
from cleanleague.util.processes import CONTEXT, DEFAULT_TIMEOUT, Child, WorkerLost, with_answers

Start = tuple[int, tuple[Seat, ...], int]
_CALLER = -1  # In place of a bot's number. Lower numbers count the simulations of an unlisted MCTS.
LONGEST_WAIT_SECONDS = 0.25  # The caller gets a turn this often, to hear Ctrl-C.
SECONDS_TO_CLOSE = 2.0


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
def step_shards(shards: list[Buffers]) -> Iterator[Callable[[Any], tuple[Any, ...]]]:
    """Orders and replies travel as plain tuples, which pickle in a fraction of the time."""
    threadpoolctl.threadpool_limits(1)
    batches = [GuardedBatch(buffers.game, buffers.num_games) for buffers in shards]

    def step(order: tuple[int, int | None, int]) -> tuple[Any, ...]:
        """Takes the actions, starts the new games, and runs on to the next decisions."""
        shard, num_actions, num_starts = order
        buffers, batch = shards[shard], batches[shard]
        if num_actions is None:  # No rows were handed out: the shard is new, or is to be built again.
            batch.close()
        else:
            batch.send(buffers.actions[:num_actions].copy())
        for start in buffers.read_starts(num_starts):
            batch.start(*start)
        ready = batch.recv()
        for source, target in zip(ready[:-1], buffers.rows, strict=True):
            target[: len(source)] = source
        return tuple(Reply(shard, len(ready.game), ready.finished, batch.take_failures()))

    with contextlib.ExitStack() as stack:
        for batch in batches:
            stack.callback(batch.close)
        yield step


@dataclass(eq=False)
class Shard:
    """Some of one batch's games, which one worker steps together. Games go by their numbers within it."""

    worker: "Worker"
    number: int  # Within the worker.
    games: np.ndarray  # Their numbers within the batch.
    buffers: Buffers
    arrivals: deque["Shard"]  # The batch's shards that have replied, longest waiting first.
    failures: list[Failure]  # The batch's.
    running: set[int] = field(default_factory=set)
    starts: dict[int, Start] = field(default_factory=dict)  # Not yet sent.
    num_actions: int | None = None
    busy: bool = False
    reply: Reply | None = None
    unwanted: bool = False  # Whether the reply under way is about games that were dropped since.

    def drop_all(self, reports: list[str]) -> None:
        """The games take the reports in turn, while those last."""
        for game, report in zip(sorted(self.running), itertools.chain(reports, itertools.repeat("")), strict=False):
            self.failures.append(Failure(int(self.games[game]), report))
        self.running.clear()
        if self.reply:
            self.arrivals.remove(self)
        self.reply, self.num_actions, self.unwanted = None, None, self.busy


class Worker:
    """Its process starts when it is first needed, and again after it is lost."""

    def __init__(self, game: Game, timeout: float) -> None:
        self.shards: list[Shard] = []
        self.child: Child | None = None
        self._timeout = timeout
        self._needs_script = type(game).__module__ == "__main__" or game.name.startswith("__main__:")
        self._losses = 0  # Since it last finished a game.

    def dispatch(self, shard: Shard) -> None:
        if not self.child:
            buffers = [each.buffers for each in self.shards]
            self.child = Child(step_shards, (buffers,), self._timeout, self._needs_script)
        shard.buffers.write_starts(list(shard.starts.values()))
        self.child.ask((shard.number, shard.num_actions, len(shard.starts)))
        shard.running.update(shard.starts)
        shard.starts.clear()
        shard.busy = True

    def receive(self) -> None:
        assert self.child
        try:
            reply = Reply(*self.child.answer())
        except WorkerLost as error:
            self._losses += 1
            # One loss may be a single game's fault. A replacement that finishes nothing is everyone's.
            self.stop(str(error), blame_all=self._losses > 1)
            return
        shard = self.shards[reply.shard]
        if reply.finished:
            self._losses = 0
        if not shard.unwanted:
            shard.reply = reply
            shard.arrivals.append(shard)
        shard.busy = shard.unwanted = False

    def stop(self, report: str = "", blame_all: bool = False) -> None:
        if self.child:
            self.child.close(SECONDS_TO_CLOSE)
        self.child = None
        for shard in sorted(self.shards, key=lambda shard: not shard.busy):
            shard.busy, blamed = False, len(shard.running) if blame_all else 1
            shard.drop_all([report] * blamed)
            report = report if blame_all else ""


class GameWorkers:
    def __init__(
        self, game: Game, count: int, lock_step: bool, max_rows: int | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.game, self.lock_step, self.max_rows = game, lock_step, max_rows or sys.maxsize
        self.workers = [Worker(game, timeout) for _ in range(count)]

    def make_batch(self, num_games: int) -> GameBatch:
        return SpreadBatch(self, num_games)

    def close(self) -> None:
        for worker in self.workers:
            if worker.child:
                worker.child.hang_up()
        for worker in self.workers:
            worker.stop()


class SpreadBatch(GameBatch):
    """`recv` hands out the shards that have answered, or in lock-step waits for them all."""

    def __init__(self, pool: GameWorkers, num_games: int) -> None:
        self._pool = pool
        self._arrivals: deque[Shard] = deque()
        self._failures: list[Failure] = []
        self._handed: list[tuple[Shard, int]] = []
        self._order: np.ndarray | None = None
        self._look_for_deaths_at = 0.0
        self._shards: list[Shard] = []
        # With two shards, a worker steps one while the network runs on the other.
        count = min(num_games, len(pool.workers) * (1 if pool.lock_step else 2))
        for first, worker in zip(range(count), itertools.cycle(pool.workers)):
            worker.stop()  # A process can be given shared memory only as it starts.
            games = np.arange(first, num_games, count, dtype=np.int32)  # Dealt round, so each gets some bot envs.
            buffers = Buffers(pool.game, len(games))
            self._shards.append(Shard(worker, len(worker.shards), games, buffers, self._arrivals, self._failures))
            worker.shards.append(self._shards[-1])
        atexit.register(self.close)  # Or Python would wait for the workers of a batch that was left open.

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        own, first = divmod(game, len(self._shards))
        shard = self._shards[first]
        if own in shard.running:  # The worker would want actions for rows that no one will see.
            shard.drop_all([])
        self._failures[:] = [failure for failure in self._failures if failure.game != game]
        shard.starts[own] = (own, seats, seed)

    def recv(self) -> Ready:
        # Orders go out only now, so that the games started since `send` travel with the actions.
        for shard in self._shards:
            if (shard.running or shard.starts) and not (shard.busy or shard.reply):
                shard.worker.dispatch(shard)
        self._receive(0 if self._arrivals and not self._pool.lock_step else LONGEST_WAIT_SECONDS)
        if self._pool.lock_step and any(shard.busy or shard.starts for shard in self._shards):
            return self._hand_out(0)
        return self._hand_out(sys.maxsize if self._pool.lock_step else self._pool.max_rows)

    def send(self, actions: np.ndarray) -> None:
        if self._order is not None:
            actions = actions[self._order.argsort()]
        for shard, count in self._handed:
            shard.buffers.actions[:count], shard.num_actions, actions = actions[:count], count, actions[count:]

    def take_failures(self) -> list[Failure]:
        failures = sorted(self._failures)
        self._failures.clear()
        return failures

    def close(self) -> None:
        atexit.unregister(self.close)
        self._pool.close()

    def _receive(self, timeout: float) -> None:
        while busy := {s.worker.child: s.worker for s in self._shards if s.busy and s.worker.child}:
            answered = with_answers(busy, timeout)
            if time.monotonic() > self._look_for_deaths_at:  # A game's own process may hold a connection open.
                self._look_for_deaths_at = time.monotonic() + LONGEST_WAIT_SECONDS
                answered += [child for child in busy if child not in answered and not child.process.is_alive()]
            for child in answered:
                busy[child].receive()
            if not (answered and self._pool.lock_step):
                return

    def _hand_out(self, max_rows: int) -> Ready:
        parts, finished, self._handed, self._order = [], [], [], None
        while self._arrivals and max_rows > 0:
            shard = self._arrivals.popleft()
            reply, shard.reply = shard.reply, None
            assert reply
            games, *columns = (column[: reply.num_rows] for column in shard.buffers.rows)
            parts.append([shard.games[games], *columns])
            finished += [result._replace(game=int(shard.games[result.game])) for result in reply.finished]
            self._failures += [Failure(int(shard.games[game]), report) for game, report in reply.failures]
            shard.running -= {each.game for each in reply.finished} | {each.game for each in reply.failures}
            self._handed.append((shard, reply.num_rows))
            max_rows -= reply.num_rows
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)] or empty_rows(self._pool.game, 0)
        if self._pool.lock_step:  # As one process would give them, so that the number of workers changes nothing.
            self._order = columns[0].argsort(kind="stable")
            columns = [column[self._order] for column in columns]
            finished.sort(key=lambda result: result.game)
        return ready_of(columns, finished)
