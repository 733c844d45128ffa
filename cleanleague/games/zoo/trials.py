"""Finds out by trial what has chance in it, what a step costs, and which slips a game has."""

import contextlib
import itertools
import multiprocessing
import pickle
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Seat
from cleanleague.games.sample import Sample
from cleanleague.games.zoo.batch import ZooSitting
from cleanleague.games.zoo.cast import present_cast
from cleanleague.games.zoo.masks import MASK_KEY
from cleanleague.games.zoo.table import Table
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.processes import Child, WorkerLost

if TYPE_CHECKING:
    from cleanleague.games.zoo import ZooGame

HUNG_SECONDS = 20.0
PROBES, MOST_PROBES, EXTRA_SECONDS = 4, 24, 0.25  # A quick game gets more of them.
PROBE_TICKS, LEAST_PROBE_TICKS, PROBE_SECONDS = 200, 10, 0.5  # A slow game gets shorter probes.
EXACT_IN_FLOAT32 = 2**24
ENDED, CUT_SHORT, FAILED = "ended", "cut short", "failed"  # The last item of a trace.
IGNORES_SEED = (
    "ignores its seed: the same seed and moves gave different games. So --seed cannot repeat a result. "
    "Draw all chance from a generator that reset(seed) makes."
)
BLURRED = "has values in its observation that float32 cannot tell apart. Subtract their offset."


class Findings(NamedTuple):
    """The defaults are the cautious guesses: chance everywhere, and slow enough for workers."""

    random: bool = True  # Repeats of a game without any chance must count only once.
    steady_bots: tuple[str, ...] = ()  # Those without chance.
    step_seconds: float = 1.0
    cpu_share: float = 1.0  # Low for a game that mostly waits, as on a simulator elsewhere.
    hides_seat: bool = True
    spaces: dict[str, Any] | None = None  # If they are others after a reset than before it.
    mended: bool = False  # Whether PettingZoo's usual loop would miss its mask, or miss or repeat a reward.
    replays: bool = False  # Whether each new copy of it deals the same series of games, whatever the seeds.
    slips: tuple[str, ...] = ()  # Each follows the game's name in a warning.
    pays_in_sizes: bool = True
    shares_reward: bool = False
    partners: tuple[str, str] | None = None
    blind_seats: tuple[str, ...] = ()


@contextlib.contextmanager
def _run_trials() -> Iterator[Callable[[Any], Findings]]:
    yield lambda game: Trials(game).run()


def find_out(game: "ZooGame") -> Findings:
    """In another process, since a game that hangs or crashes must not take the script with it."""
    is_in_script = sys.modules.get(game.name.partition(":")[0]) is sys.modules["__main__"]
    if is_in_script or multiprocessing.current_process().daemon:  # Neither can have one.
        return Trials(game).run()
    with contextlib.closing(Child(_run_trials, (), HUNG_SECONDS, with_script=False)) as child:
        child.ask(game)
        try:
            return child.answer()
        except WorkerLost:
            warn(f"A trial game of {game.name} hung or crashed. It is taken to have chance in it, and to need workers.")
            return Findings()


def _probes(least: int) -> Iterator[int]:
    yield from range(least)
    deadline = time.monotonic() + EXTRA_SECONDS
    yield from itertools.takewhile(lambda _: time.monotonic() < deadline, range(least, MOST_PROBES))


def _global_dice() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


class Trials:
    def __init__(self, game: "ZooGame") -> None:
        self._game, self._sample = game, Sample(game.seating)
        self._table: Table | None = None
        self._costs: list[tuple[float, float]] = []
        self._ticks = PROBE_TICKS
        self._rolled: set[str] = set()  # Bots that have used their generator, however rarely it changes a move.
        self._ranges: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # Of each seat's values, before they are float32.
        self._has_spaces = self._mended = False
        self._late_spaces: dict[str, Any] | None = None

    def run(self) -> Findings:
        game, sample, dice = self._game, self._sample, _global_dice()
        ignores_seed, replays = self._try_seeds()
        for seed in sample.seeds():
            self._trace("random", seed, seed, seed, sample)
        shows_chance = ignores_seed or any(self._differ("random", n, (2 * n, n), (2 * n + 1, n)) for n in range(PROBES))
        has_chance = shows_chance or _global_dice() != dice or self._keeps_dice()
        steady_bots = tuple(bot for bot in game.rules.bots if self._is_steady(bot))
        wall, cpu = (statistics.median(column) for column in zip(*self._costs or [(0.0, 0.0)], strict=True))
        self._discard_table()
        return Findings(
            random=has_chance,
            steady_bots=steady_bots,
            step_seconds=wall,
            cpu_share=min(1.0, cpu / wall) if wall else 1.0,
            hides_seat=game.has_unlike_seats or sample.hides_seat(),
            spaces=self._late_spaces,
            mended=self._mended,
            replays=replays,
            slips=(*[IGNORES_SEED] * ignores_seed, *[BLURRED] * self._is_blurred()),
            pays_in_sizes=sample.pays_in_sizes(),
            shares_reward=sample.shares_reward(),
            partners=sample.partners(),
            blind_seats=tuple(sample.blind_seats(shows_chance)),
        )

    def _try_seeds(self) -> tuple[bool, bool]:
        """Whether the game ignores its seed, and whether it then replays one series of games in each new copy."""
        first = [self._trace("random", n + 1, n + 1, n + 1) for n in _probes(2)]  # `if seed:` would take 0 for none.
        again = [self._trace("random", n + 1, n + 1, n + 1) for n in range(len(first))]
        self._discard_table()
        anew = [self._trace("random", n + 1, n + 1, n + 1) for n in range(len(first))]
        whole = [games for games in zip(first, again, anew, strict=True) if all(g[-1] != FAILED for g in games)]
        differs_again, differs_anew = (any(games[0] != games[other] for games in whole) for other in (1, 2))
        return differs_again or differs_anew, differs_again and not differs_anew

    def _keeps_dice(self) -> bool:
        """Chance may wait where random play never comes. Such a game holds a generator, or something of its seed."""
        states = []
        try:
            table = self._table = self._table or self._game.make_table()
            for seed in (1, 2):
                table.reset(seed)
                states.append(pickle.dumps(vars(table.env.unwrapped)))
        except (Exception, SystemExit):  # What cannot be looked into may hold anything.
            return True
        return states[0] != states[1] or b"random" in states[1]  # A generator is pickled with its module's name.

    def _is_steady(self, bot: str) -> bool:
        dice, differs = _global_dice(), any(self._differ(bot, n, (n, 2 * n), (n, 2 * n + 1)) for n in range(PROBES))
        return not (differs or bot in self._rolled or _global_dice() != dice)

    def _is_blurred(self) -> bool:
        for low, high in self._ranges.values():
            size = np.maximum(np.abs(low), np.abs(high))
            if ((size > EXACT_IN_FLOAT32) & (low < high) & (high - low < 16 * size / EXACT_IN_FLOAT32)).any():
                return True
        return False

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
        """A game that the trial cut short may differ later."""
        seen = self._trace(bot, moves_seed, *first)
        return seen[-1] == CUT_SHORT or seen != self._trace(bot, moves_seed, *second)

    def _look(self, sitting: ZooSitting, sample: Sample | None) -> Iterator[int]:
        """A hash of each waiting seat's view."""
        table = sitting.table
        for seat, (obs, info) in table.waiting.items():
            view = self._game.cast.codecs[seat].observation(obs)
            yield hash(view.tobytes() + sitting.mask(seat).tobytes())
            if not sample:
                continue
            sample.add_view(seat, view)
            has_usual_mask = any(isinstance(place, dict) and MASK_KEY in place for place in (obs, info))
            self._mended |= not (has_usual_mask or sitting.mask(seat).all())
            with contextlib.suppress(ValueError, LookupError, TypeError):  # Our codec is more lenient.
                values = np.asarray(spaces.flatten(table.env.observation_space(table.agents[seat]), obs), float)
                low, high = self._ranges.get(seat, (values, values))
                self._ranges[seat] = np.minimum(low, values), np.maximum(high, values)

    def _trace(self, bot: str, moves_seed: int, seed: int, bot_seed: int, sample: Sample | None = None) -> list[Any]:
        """All that one game of the bot against random moves shows. For a `sample`, it may be a long one."""
        game, trace = self._game, list[Any]()
        table = self._table = self._table or game.make_table()
        seats = game.seating.deal((Seat(), Seat(bot)) if moves_seed % 2 else (Seat(bot), Seat()), moves_seed // 2)
        try:
            sitting = ZooSitting(game, table, seats, seed)
            self._check_spaces(table.env)
            sitting.dice, moves = np.random.default_rng([bot_seed, 1]), np.random.default_rng([moves_seed, 3])
            unrolled, deadline = sitting.dice.bit_generator.state, time.monotonic() + PROBE_SECONDS
            is_first, codecs = not self._costs, game.cast.codecs
            while table.waiting and (sample.wants_more if sample else table.ticks < self._ticks):
                trace += self._look(sitting, sample)
                actions = {own: codecs[own].layout.random(sitting.mask(own), moves) for own in sitting.caller_seats()}
                wall, cpu = time.perf_counter(), time.thread_time()
                sitting.step(actions)
                self._costs.append((time.perf_counter() - wall, time.thread_time() - cpu))
                if is_first and time.monotonic() > deadline and table.ticks >= LEAST_PROBE_TICKS:
                    self._ticks = table.ticks
                self._mended |= table.mended
                trace.append((*table.returns, repr(table.last_actions)))
                if sample:
                    sample.add_tick(table.returns)
            if sitting.dice.bit_generator.state != unrolled:
                self._rolled.add(bot)
            if table.waiting:
                return [*trace, CUT_SHORT]
            places = game.rules.places(table)
            if sample:
                sample.add_ending(table.returns, places)
            return [*trace, places, ENDED]
        except UserError:
            raise
        except (Exception, SystemExit):  # Real games will meet it too, and report it.
            self._discard_table()
            return [*trace, FAILED]
