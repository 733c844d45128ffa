"""How soon attackers learn to beat a checkpoint. Unlike their final score, that does not saturate."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats

from cleanleague.games.interface import Game
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.payoff import Payoff
from cleanleague.storage.checkpoints import MAIN
from cleanleague.storage.ledger import LEDGER_FILE, training_games

GOAL = 0.7
LEAST_GAMES = 100  # Before a score is believed. The first games to end are also the shortest.
MAX_POINTS = 200


class Attack(NamedTuple):
    steps: int  # When its score first passed the goal, or else all that it had.
    has_reached: bool
    curve: Sequence[Sequence[float]]  # Steps and scores.


def read_attack(game: Game, folder: Path, attacker: Entrant, by_score: bool) -> Attack:
    """From an attacker's training games, which are scored as a league scores those of an exploiter."""
    run, payoff, curve = (folder / attacker.name).parent, Payoff.of(game, by_score), []
    for step, rows in itertools.groupby(training_games(run / LEDGER_FILE), lambda row: row.training_step or 0):
        for row in rows:
            payoff.add_row(MAIN, row)
        curve += [(step, round(each.score, 3)) for each in payoff.rows[MAIN].values() if each.games >= LEAST_GAMES]
    reached = next((step for step, score in curve if score > GOAL), None)
    return Attack(reached or attacker.age[0], reached is not None, curve[:: 1 + len(curve) // MAX_POINTS])


class StepsToExploit(NamedTuple):
    """The geometric mean over the attackers, with its 95% interval. One who never got there counts with its budget."""

    steps: int
    low: int | None
    high: int | None  # Unknown unless all of them got there.
    reached: int
    attackers: int

    @classmethod
    def of(cls, attacks: Sequence[Attack]) -> "StepsToExploit":
        logs, reached = np.log([each.steps for each in attacks]), sum(each.has_reached for each in attacks)
        low = high = None
        if len(logs) > 1:
            factor = math.exp(scipy.stats.t.ppf(0.975, len(logs) - 1) * scipy.stats.sem(logs))
            low, high = (round(math.exp(logs.mean()) * each) for each in (1 / factor, factor))
        return cls(round(math.exp(logs.mean())), low, high if reached == len(logs) else None, reached, len(logs))

    def __str__(self) -> str:
        if self.reached < self.attackers:
            return f"over {self.steps:,} ({self.reached} of {self.attackers} got there)"
        return f"{self.steps:,}" + (f" ({self.low:,} to {self.high:,})" if self.high else "")
