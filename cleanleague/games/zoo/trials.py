"""Finds out by trial what has chance in it, and what a step costs."""

import itertools
import statistics
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cleanleague.errors import UserError
from cleanleague.games.interface import Bot, Seat
from cleanleague.games.zoo.batch import Sitting
from cleanleague.games.zoo.table import Table

if TYPE_CHECKING:
    from cleanleague.games.zoo import ZooGame

PROBES, PROBE_TICKS = 4, 200


class Findings(NamedTuple):
    random: bool  # Repeats of a game without any chance must count only once.
    bots: dict[str, Bot]
    step_seconds: float
    cpu_share: float  # Low for a game that mostly waits, as on a simulator elsewhere.


class Trials:
    def __init__(self, game: "ZooGame") -> None:
        self._game = game
        self._table: Table | None = None
        self._costs: list[tuple[float, float]] = []

    def run(self, bots: list[str]) -> Findings:
        random = any(self._differ("random", n, (2 * n, n), (2 * n + 1, n)) for n in range(PROBES))
        found = {
            bot: Bot(random=any(self._differ(bot, n, (n, 2 * n), (n, 2 * n + 1)) for n in range(PROBES)))
            for bot in bots
        }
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
            while table.waiting and table.ticks < PROBE_TICKS:
                yield [codec.observation(obs).tobytes() for obs, _ in table.waiting.values()]
                masks = {own: codec.mask(*table.waiting[own]) for own in sitting.caller_seats()}
                actions = {own: codec.random_action(mask, moves) for own, mask in masks.items()}
                wall, cpu = time.perf_counter(), time.thread_time()
                sitting.step(actions)
                self._costs.append((time.perf_counter() - wall, time.thread_time() - cpu))
                yield *table.returns, repr(actions)
            yield None if table.waiting else game.judge(table)
        except UserError:
            raise
        except Exception:  # Real games will meet it too, and report it.
            table.discard()
            self._table = None
            yield "failed"
