"""Signs that a game cannot be rated: its results do not tell the players apart, or it does not end."""

import json
import time
from collections import defaultdict
from dataclasses import dataclass

from cleanleague.games.interface import Game, Ready
from cleanleague.rating.tally import Tally
from cleanleague.util import heartbeat
from cleanleague.util.errors import UserError, warn

EARLY_GAMES = 50
WARN_SECONDS, SLOW_WARN_SECONDS = 30, 900
LEAST_STEPS, WARN_STEPS = 100, 20_000  # Under the first, the time may have gone on starting an engine.
MAX_STEPS, MAX_STEPS_ONCE_ONE_ENDED = 100_000, 1_000_000


@dataclass
class Symptoms:
    """Counts over the games that were just played. It gives one warning at most."""

    games: int = 0
    draws: int = 0
    truncated: int = 0
    paid: bool = False
    has_warned: bool = False
    ends_by_clock: bool = False  # Whether that is as it should be, since the score is the result.

    def see(self, ready: Ready, actions: object) -> None:
        self.paid = self.paid or bool(ready.reward.any())
        for result in ready.finished:
            self.games += 1
            self.draws += not result.outcome
            self.truncated += any(step.cut_off_obs is not None for step in result.last_steps)
            self.paid = self.paid or any(step.reward for step in result.last_steps)

    def add(self, other: "Symptoms") -> None:
        self.games += other.games
        self.draws += other.draws
        self.truncated += other.truncated
        self.paid |= other.paid

    def warn_early(self) -> None:
        if self.games >= EARLY_GAMES:
            self._warn(self.draws == self.games, self.truncated == self.games, not self.paid, self.games)

    def warn_at_end(self, tally: Tally) -> None:
        """For a tournament too short for `warn_early`. Of earlier and imported games, only the draws are known."""
        records = [record for _, _, *record in tally.pairs()]
        total = sum(map(sum, records))
        all_seen = self.games == total
        if total:
            all_drawn = total == sum(draws for _, draws, _ in records)
            self._warn(all_drawn, all_seen and self.truncated == total, all_seen and not self.paid, total)

    def _warn(self, all_drawn: bool, all_truncated: bool, none_paid: bool, games: int) -> None:
        is_cut_short = all_truncated and (all_drawn or not self.ends_by_clock)
        signs = [
            (all_drawn, "every game is a draw", "how the game decides its winner"),
            (is_cut_short, "every game is truncated", "its time limit, and that it terminates when it is over"),
            (none_paid, "no game has paid a reward", "that it pays its rewards"),
        ]
        found = [sign[1:] for sign in signs if sign[0]]
        if found and not self.has_warned:
            self.has_warned = True
            facts, checks = zip(*found, strict=True)
            effect = " The ratings cannot tell the players apart." * all_drawn
            warn(
                f"After {games:,} games, {' and '.join(facts)}.{effect} "
                f"Unless you expect that of these players, check {', and '.join(checks)}."
            )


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
        history, name, slow = self._history, self._game.name, self._game.slow
        if any_ended:
            self._steps, history.has_ended = 0, True
            return
        if not self._steps:
            self._since = time.monotonic()
        self._steps += max(1, (beats - 1) / max(num_running, 1))
        if self._steps < LEAST_STEPS:
            return
        limit = MAX_STEPS_ONCE_ONE_ENDED if history.has_ended or slow else MAX_STEPS
        if self._steps >= limit:
            history.failure = f"A game of {name} has not ended after {limit:,} steps. Give it a time limit."
            raise UserError(history.failure)
        seconds = time.monotonic() - self._since
        is_late = seconds > SLOW_WARN_SECONDS if slow else seconds > WARN_SECONDS or self._steps >= WARN_STEPS
        if is_late and not (self._quiet or history.has_warned):
            history.has_warned = True
            warn(
                f"No game has ended in the last {self._steps:,.0f} steps ({seconds:.0f} s) of rating {name}. "
                f"If a game can go on for ever, give it a time limit. Rating stops at {limit:,} steps."
            )
