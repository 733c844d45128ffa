"""Finds out by trial what has chance in it, what a step costs, and which slips a game has."""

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
from cleanleague.games.seating import NO_OPPONENT
from cleanleague.games.views import hides_seat
from cleanleague.games.zoo.batch import Sitting
from cleanleague.games.zoo.payouts import Payouts
from cleanleague.games.zoo.spaces import Ranges, present_cast
from cleanleague.games.zoo.table import Table
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.processes import Child, WorkerLost

if TYPE_CHECKING:
    from cleanleague.games.zoo import ZooGame

HUNG_SECONDS = 20.0
PROBES, MOST_PROBES, EXTRA_SECONDS = 4, 24, 0.25  # A quick game gets more of them.
PAYOUT_GAMES, LEAST_PAYOUT_GAMES, PAYOUT_TICKS = 24, 3, 600
SLOW_STEP_SECONDS = 0.01  # It would take too long to learn what a slower game's views show.
PROBE_TICKS, LEAST_PROBE_TICKS, PROBE_SECONDS = 200, 10, 0.5  # A slow game gets shorter probes.
IGNORES_SEED = (
    "ignores its seed: the same seed and moves gave different games. So --seed cannot repeat a result, and games may "
    "be copies of each other. Draw all chance from a generator that reset(seed) makes."
)


class Findings(NamedTuple):
    random: bool  # Repeats of a game without any chance must count only once.
    bots: dict[str, Bot]
    step_seconds: float
    cpu_share: float  # Low for a game that mostly waits, as on a simulator elsewhere.
    hides_seat: bool = True
    spaces: dict[str, Any] | None = None  # If they are others after a reset than before it.
    mended: bool = False  # Whether it pays rewards that PettingZoo's usual loop would miss or count twice.
    replays: bool = False  # Whether each new copy of it deals the same series of games, whatever the seeds.
    slips: tuple[str, ...] = ()  # Each follows the game's name in a warning.
    pays_in_sizes: bool = True  # In doubt it does, since the score also orders a game of plain wins rightly.
    is_cooperative: bool = False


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


def _probes(least: int) -> Iterator[int]:
    yield from range(least)
    deadline = time.monotonic() + EXTRA_SECONDS
    yield from itertools.takewhile(lambda _: time.monotonic() < deadline, range(least, MOST_PROBES))


class Trials:
    def __init__(self, game: "ZooGame") -> None:
        self._game = game
        self._table: Table | None = None
        self._costs: list[tuple[float, float]] = []
        self._ticks = PROBE_TICKS
        self._rolled: set[str] = set()  # Bots that have used their generator, however rarely it changes a move.
        self._ranges = Ranges()
        self._has_spaces = self._mended = False
        self._late_spaces: dict[str, Any] | None = None
        self._returns: list[list[float]] = []  # After each tick of the last game.

    def run(self, bots: list[str]) -> Findings:
        ignores_seed, replays = self._try_seeds()
        random = ignores_seed or any(self._differ("random", n, (2 * n, n), (2 * n + 1, n)) for n in _probes(PROBES))
        differ = {bot: any(self._differ(bot, n, (n, 2 * n), (n, 2 * n + 1)) for n in range(PROBES)) for bot in bots}
        found = {bot: Bot(random=differ[bot] or bot in self._rolled) for bot in bots}
        wall, cpu = (statistics.median(column) for column in zip(*self._costs or [(0.0, 0.0)], strict=True))
        is_slow = wall > SLOW_STEP_SECONDS
        if self._game.trials_choose_rank_by and not is_slow:  # A busy machine must not change that choice.
            self._ticks = PROBE_TICKS
        payouts = self._payouts(0 if is_slow else PAYOUT_TICKS)
        self._discard_table()
        slips = (*[IGNORES_SEED] * ignores_seed, *self._ranges.slips(), *payouts.slips(self._game.rules.has_judge))
        habits = (is_slow or hides_seat(self._game), self._late_spaces, self._mended, replays, slips)
        cpu_share = min(1.0, cpu / wall) if wall else 1.0
        return Findings(random, found, wall, cpu_share, *habits, is_slow or payouts.come_in_sizes, NO_OPPONENT in slips)

    def _payouts(self, num_ticks: int) -> Payouts:
        games: list[list[list[float]]] = []
        for seed in range(PAYOUT_GAMES):
            if seed >= LEAST_PAYOUT_GAMES and sum(map(len, games)) >= num_ticks:
                break
            if [*self._trace("random", seed, seed, PAYOUT_GAMES + seed)][-1] != "failed":
                games.append(self._returns)
        return Payouts(self._game.seating, games)

    def _try_seeds(self) -> tuple[bool, bool]:
        """Whether the game ignores its seed, and whether it then replays one series of games in each new copy."""

        def trace(seed: int) -> list[Any]:
            return list(self._trace("random", seed, seed, seed))

        first = [trace(seed + 1) for seed in _probes(2)]  # Not 0, which `if seed:` would take for none.
        again = [trace(seed + 1) for seed in range(len(first))]
        self._discard_table()
        anew = [trace(seed + 1) for seed in range(len(first))]
        whole = [games for games in zip(first, again, anew, strict=True) if all(g[-1] != "failed" for g in games)]
        differs_again, differs_anew = (any(games[0] != games[other] for games in whole) for other in (1, 2))
        return differs_again or differs_anew, differs_again and not differs_anew

    def _discard_table(self) -> None:
        if self._table:
            self._table.discard()
        self._table = None

    def _check_spaces(self, env: Any) -> None:
        """Those that the game gave before its first reset may have been placeholders."""
        game = self._game
        try:
            cast = present_cast(env)
            require(
                not self._has_spaces or game.cast.is_like(cast.conditions),
                "its spaces change from game to game. Give it the largest ones, with padding and an action mask",
            )
        except UserError as error:
            raise UserError(f"{game.name} cannot be played: {error}.") from None
        if not game.cast.is_like(cast.conditions):
            game.use_cast(cast)
            self._late_spaces = cast.conditions | {"seats": game.seating.names}
        self._has_spaces = True

    def _differ(self, bot: str, moves_seed: int, first: tuple[int, int], second: tuple[int, int]) -> bool:
        seen = list(self._trace(bot, moves_seed, *first))
        return any(a != b for a, b in itertools.zip_longest(seen, self._trace(bot, moves_seed, *second)))

    def _trace(self, bot: str, moves_seed: int, env_seed: int, bot_seed: int) -> Iterator[Any]:
        game = self._game
        table = self._table = self._table or game.make_table()
        seats = game.seating.deal((Seat(), Seat(bot)) if moves_seed % 2 else (Seat(bot), Seat()), moves_seed // 2)
        self._returns = []
        try:
            sitting = Sitting(game, table, seats, env_seed)
            self._check_spaces(table.env)
            codecs, spaces = game.cast.codecs, [table.env.observation_space(agent) for agent in table.agents]
            sitting.dice, moves = np.random.default_rng(bot_seed), np.random.default_rng(moves_seed)
            unrolled, deadline = sitting.dice.bit_generator.state, time.monotonic() + PROBE_SECONDS
            is_first = not self._costs
            while table.waiting and table.ticks < self._ticks:
                yield [codecs[seat].observation(obs).tobytes() for seat, (obs, _) in table.waiting.items()]
                for seat, (obs, _) in table.waiting.items():
                    self._ranges.add(spaces[seat], obs, f"{table.agents[seat]}'s " if game.roles else "")
                masks = {own: codecs[own].mask(*table.waiting[own]) for own in sitting.caller_seats()}
                actions = {own: codecs[own].random_action(mask, moves) for own, mask in masks.items()}
                wall, cpu = time.perf_counter(), time.thread_time()
                sitting.step(actions)
                self._costs.append((time.perf_counter() - wall, time.thread_time() - cpu))
                if sitting.dice.bit_generator.state != unrolled:
                    self._rolled.add(bot)
                if is_first and time.monotonic() > deadline and table.ticks >= LEAST_PROBE_TICKS:
                    self._ticks = table.ticks
                self._mended |= table.mended
                self._returns.append(list(table.returns))
                yield *table.returns, repr(actions)
            yield None if table.waiting else game.rules.places(table)
        except UserError:
            raise
        except (Exception, SystemExit):  # Real games will meet it too, and report it.
            self._discard_table()
            yield "failed"
