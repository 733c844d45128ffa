"""Finds out by trial what has chance in it, and what a step costs."""

import contextlib
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cleanleague.games.interface import Bot, Seat
from cleanleague.games.zoo.batch import Sitting
from cleanleague.games.zoo.table import Table
from cleanleague.util.errors import UserError, warn
from cleanleague.util.processes import Child, WorkerLost

if TYPE_CHECKING:
    from cleanleague.games.zoo import ZooGame

HUNG_SECONDS = 20.0
PROBES = 4
PROBE_TICKS, LEAST_PROBE_TICKS, PROBE_SECONDS = 200, 10, 0.5  # A slow game gets shorter probes.


class Findings(NamedTuple):
    random: bool  # Repeats of a game without any chance must count only once.
    bots: dict[str, Bot]
    step_seconds: float
    cpu_share: float  # Low for a game that mostly waits, as on a simulator elsewhere.


@contextlib.contextmanager
def _run_trials() -> Iterator[Callable[[Any], Findings]]:
    yield lambda question: Trials(question[0]).run(question[1])


def unknown(bots: list[str]) -> Findings:
    """The cautious guess: chance everywhere, and slow enough for workers."""
    return Findings(True, dict.fromkeys(bots, Bot(random=True)), 1.0, 1.0)


def find_out(game: "ZooGame", bots: list[str]) -> Findings:
    """In another process, since a game that hangs or crashes must not take the script with it."""
    is_in_script = sys.modules.get(game.name.partition(":")[0]) is sys.modules["__main__"]
    if is_in_script or multiprocessing.current_process().daemon:  # Neither can have one.
        return Trials(game).run(bots)
    with contextlib.closing(Child(_run_trials, (), HUNG_SECONDS, with_script=False)) as child:
        child.ask((game, bots))
        try:
            findings: Findings = child.answer()
        except WorkerLost:
            warn(f"A trial game of {game.name} hung or crashed. It is taken to have chance in it, and to need workers.")
            return unknown(bots)
    return findings


class Trials:
    def __init__(self, game: "ZooGame") -> None:
        self._game = game
        self._table: Table | None = None
        self._costs: list[tuple[float, float]] = []
        self._ticks = PROBE_TICKS
        self._rolled: set[str] = set()  # Bots that have used their generator, however rarely it changes a move.

    def run(self, bots: list[str]) -> Findings:
        random = any(self._differ("random", n, (2 * n, n), (2 * n + 1, n)) for n in range(PROBES))
        differ = {bot: any(self._differ(bot, n, (n, 2 * n), (n, 2 * n + 1)) for n in range(PROBES)) for bot in bots}
        found = {bot: Bot(random=differ[bot] or bot in self._rolled) for bot in bots}
        if self._table:
            self._table.discard()
        wall, cpu = (statistics.median(column) for column in zip(*self._costs or [(0.0, 0.0)], strict=True))
        return Findings(random, found, wall, min(1.0, cpu / wall) if wall else 1.0)

    def _differ(self, bot: str, moves_seed: int, first: tuple[int, int], second: tuple[int, int]) -> bool:
        seen = list(self._trace(bot, moves_seed, *first))
        return any(a != b for a, b in itertools.zip_longest(seen, self._trace(bot, moves_seed, *second)))

    def _trace(self, bot: str, moves_seed: int, env_seed: int, bot_seed: int) -> Iterator[Any]:
        game, codec = self._game, self._game.codec
        table = self._table = self._table or Table(game.make_env(watched=False))
        seats = (Seat(), Seat(bot)) if moves_seed % 2 else (Seat(bot), Seat())
        try:
            sitting = Sitting(game, table, seats, env_seed)
            sitting.dice, moves = np.random.default_rng(bot_seed), np.random.default_rng(moves_seed)
            unrolled, deadline = sitting.dice.bit_generator.state, time.monotonic() + PROBE_SECONDS
            is_first = not self._costs
            while table.waiting and table.ticks < self._ticks:
                yield [codec.observation(obs).tobytes() for obs, _ in table.waiting.values()]
                masks = {own: codec.mask(*table.waiting[own]) for own in sitting.caller_seats()}
                actions = {own: codec.random_action(mask, moves) for own, mask in masks.items()}
                wall, cpu = time.perf_counter(), time.thread_time()
                sitting.step(actions)
                self._costs.append((time.perf_counter() - wall, time.thread_time() - cpu))
                if sitting.dice.bit_generator.state != unrolled:
                    self._rolled.add(bot)
                if is_first and time.monotonic() > deadline and table.ticks >= LEAST_PROBE_TICKS:
                    self._ticks = table.ticks
                yield *table.returns, repr(actions)
            yield None if table.waiting else game.judge(table)
        except UserError:
            raise
        except Exception:  # Real games will meet it too, and report it.
            table.discard()
            self._table = None
            yield "failed"
