"""Finds out how a bot of the user's must be rated: whether it thinks by the clock, and whether it has dice."""

import contextlib
import functools
import itertools

from cleanleague.games.interface import Result, Seat
from cleanleague.games.microrts import MicroRTS
from cleanleague.games.microrts.batch import MicroRTSBatch
from cleanleague.games.microrts.bots import BOTS
from cleanleague.games.microrts.jvm import is_timed
from cleanleague.games.microrts.maps import Map
from cleanleague.games.microrts.own_bots import OwnBot
from cleanleague.games.traits import Bot, GameOptions

TRIAL_TICKS = 1500  # Games are played to their end, and repeated for about this long.


def _trace(game: MicroRTS, seats: tuple[Seat, Seat], seed: int) -> tuple[list[bytes], Result]:
    with contextlib.closing(MicroRTSBatch(game, 1, watched=False)) as batch:
        batch.start(0, seats, seed)
        views: list[bytes] = []
        while not (finished := batch.recv().finished):
            views.append(batch.look(0, 0, see_all=True).tobytes())
        return views, finished[0]  # A short game may end before its first view.


def _repeats(game: MicroRTS, seats: tuple[Seat, Seat], map_number: int) -> bool:
    """A short game may come out the same by chance, so it is played more often."""
    seeds = itertools.count(map_number, len(game.maps))  # A seed picks its map.
    first = _trace(game, seats, next(seeds))
    num_repeats = max(1, TRIAL_TICKS // first[1].ticks)
    return all(_trace(game, seats, next(seeds)) == first for _ in range(num_repeats))


@functools.cache
def try_out(bot: OwnBot, maps: tuple[Map, ...], partial_obs: bool) -> Bot:
    """A bot that repeats these whole games is taken to repeat all, so that its repeats do not count as new evidence."""
    if is_timed(bot):
        return Bot(random=True, timed=True)
    game = MicroRTS(GameOptions(partial_obs=partial_obs))
    game.maps, game.own_bots, game.bots = list(maps), {bot.key: bot}, {**BOTS, bot.key: Bot(random=True)}
    seatings = [(Seat(bot.key), Seat("POLightRush")), (Seat("POWorkerRush"), Seat(bot.key))]
    trials = itertools.product(seatings, range(len(maps)))
    return Bot(random=not all(_repeats(game, *trial) for trial in trials))
