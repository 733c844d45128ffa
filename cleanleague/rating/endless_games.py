"""Notices games that do not end."""

import json
import time
from collections import defaultdict
from dataclasses import dataclass

from cleanleague.games.interface import Game
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError, warn

WARN_SECONDS, SLOW_WARN_SECONDS = 30, 900
LEAST_STEPS, WARN_STEPS = 100, 20_000  # Under the first, the time may have gone on starting an engine.
MAX_STEPS, MAX_STEPS_ONCE_ONE_ENDED = 100_000, 1_000_000


@dataclass
class _History:
    has_ended: bool = False
    has_warned: bool = False
    failure: str = ""


_histories = defaultdict[str, _History](_History)  # By game, over all of this process's jobs.


class StallWatch:
    """It warns by the clock, but gives up by steps, so that a busy machine cannot change a result."""

    def __init__(self, game: Game, quiet: bool = False) -> None:
        self._game, self._quiet = game, quiet
        self._history = _histories[json.dumps([game.name, dict(game.settings)], default=str)]
        if self._history.failure and not self._history.has_ended:  # Every later job would wait as long in vain.
            raise UserError(self._history.failure)
        self._steps, self._since, self._beats = 0.0, 0.0, heartbeat.counts[0]

    def step(self, num_running: int, any_ended: bool) -> None:
        """Call it after each `recv`."""
        # A batch whose bots take many steps in one call beats at each step of each game.
        beats, self._beats = heartbeat.counts[0] - self._beats, heartbeat.counts[0]
        history, name = self._history, self._game.name
        if any_ended:
            self._steps, history.has_ended = 0, True
            return
        if not self._steps:
            self._since = time.monotonic()
        self._steps += max(1, (beats - 1) / max(num_running, 1))
        if self._steps < LEAST_STEPS:
            return
        limit = MAX_STEPS_ONCE_ONE_ENDED if history.has_ended or self._game.slow else MAX_STEPS
        if self._steps >= limit:
            history.failure = f"A game of {name} has not ended after {limit:,} steps. Give it a time limit."
            raise UserError(history.failure)
        seconds = time.monotonic() - self._since
        is_late = (
            seconds > SLOW_WARN_SECONDS if self._game.slow else seconds > WARN_SECONDS or self._steps >= WARN_STEPS
        )
        if is_late and not (self._quiet or history.has_warned):
            history.has_warned = True
            warn(
                f"No game has ended in the last {self._steps:,.0f} steps ({seconds:.0f} s) of rating {name}. "
                f"If a game can go on for ever, give it a time limit. Rating stops at {limit:,} steps."
            )
