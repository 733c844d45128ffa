"""Finds out how a bot of the user's must be rated: whether it thinks by the clock, and whether it has dice."""

import contextlib
import functools

from cleanleague.games.interface import Bot, GameOptions, Seat
from cleanleague.games.microrts import MicroRTS
from cleanleague.games.microrts.batch import MicroRTSBatch
from cleanleague.games.microrts.bots import BOTS
from cleanleague.games.microrts.own_bots import OwnBot, is_timed

TRIAL_TICKS = 1500
TRIAL_RIVALS = ("lightRushAI", "workerRushAI")


def _trace(game: MicroRTS, seats: tuple[Seat, Seat], seed: int) -> list[bytes]:
    with contextlib.closing(MicroRTSBatch(game, 1, watched=False)) as batch:
        batch.start(0, seats, seed)
        views = []
        while not batch.recv().finished:
            views.append(batch.look(0, 0).tobytes())
        return views


@functools.cache
def try_out(bot: OwnBot) -> Bot:
    """A bot that repeats these games is taken to repeat all, so that its repeats do not count as new evidence."""
    if is_timed(bot):
        return Bot(random=True, timed=True)
    game = MicroRTS(GameOptions(max_ticks=TRIAL_TICKS))
    game.own_bots, game.bots = {bot.key: bot}, {**BOTS, bot.key: Bot(random=True)}
    seatings = [(Seat(bot.key), Seat(rival)) for rival in TRIAL_RIVALS]
    return Bot(random=any(_trace(game, seats, 0) != _trace(game, seats, 1) for seats in seatings))
