"""How each learner has lately fared against each opponent."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cleanleague.util.released import moved_names

DECAY = 0.99  # Learners change, so a result fades over about a hundred later games of the same pair.


class PairRecord(NamedTuple):
    wins: float = 0.0
    draws: float = 0.0
    losses: float = 0.0
    games: int = 0  # Never decayed.
    score: float = 0.5  # (wins + draws / 2) / all three


_NO_GAMES = PairRecord()


class Payoff:
    def __init__(self, pooled: bool = False) -> None:
        """A `pooled` payoff holds its results back until all ranks book them together, after the update."""
        self._held: list[tuple[str, str, int]] | None = [] if pooled else None
        self.rows: defaultdict[str, dict[str, PairRecord]] = defaultdict(dict)

    def add(self, learner: str, opponent: str, outcome: int) -> None:
        if self._held is None:
            self.book(learner, opponent, outcome)
        else:
            self._held.append((learner, opponent, outcome))

    def take_held(self) -> list[tuple[str, str, int]]:
        assert self._held is not None
        held, self._held = self._held, []
        return held

    def book(self, learner: str, opponent: str, outcome: int) -> None:
        old = self.record(learner, opponent)
        wins, draws = DECAY * old.wins + (outcome > 0), DECAY * old.draws + (outcome == 0)
        losses = DECAY * old.losses + (outcome < 0)
        score = (wins + draws / 2) / (wins + draws + losses)
        self.rows[learner][opponent] = PairRecord(wins, draws, losses, old.games + 1, score)

    def record(self, learner: str, opponent: str) -> PairRecord:
        return self.rows[learner].get(opponent, _NO_GAMES)

    def scores(self, learner: str, opponents: Sequence[str]) -> np.ndarray:
        """The learner's score against each opponent: a draw is half a win, and it is 0.5 before any game."""
        row = self.rows[learner]
        return np.array([row.get(opponent, _NO_GAMES).score for opponent in opponents])

    def keep_only(self, opponents: Collection[str]) -> None:
        for learner, row in self.rows.items():
            self.rows[learner] = {name: record for name, record in row.items() if name in opponents}


__getattr__ = moved_names(__name__)
