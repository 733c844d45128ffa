"""Batches of games spread over worker processes, which all of a run's batches share."""

import atexit
import itertools
import sys
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from cleanleague.games.interface import Failure, Game, GameBatch, Ready, Seat, empty_rows, ready_of
from cleanleague.play.shared_memory import Buffers, Order, Reply, Start, step_shards
from cleanleague.util.processes import DEFAULT_TIMEOUT, Child, WorkerLost, with_answers

LONGEST_WAIT_SECONDS = 0.25  # The caller gets a turn this often, to hear Ctrl-C.
SECONDS_TO_CLOSE = 2.0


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
        self.child.ask(tuple(Order(shard.number, shard.num_actions, len(shard.starts))))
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

    def render(self, game: int) -> np.ndarray:
        raise NotImplementedError("Games are filmed in one process.")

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
