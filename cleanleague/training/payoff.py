"""How each learner has lately fared against each opponent."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cleanleague.util.released import moved_names

DECAY = 0.99  # Learners change, so a result fades over about a hundred later games of the same pair.
SCORE_DECAY = 0.999  # Payoffs that come in sizes are noisier, and need ten times the games.


class PairRecord(NamedTuple):
    """When players are ranked by score, `wins` and `losses` sum the points won and lost, and `draws` stays 0."""

    wins: float = 0.0
    draws: float = 0.0
    losses: float = 0.0
    games: int = 0  # Never decayed.
    score: float = 0.5  # (wins + draws / 2) / all three, drawn toward 0.5 by the prior.


_NO_GAMES = PairRecord()


class Payoff:
    def __init__(self, pooled: bool = False, by_score: bool = False, prior_games: float = 0.0) -> None:
        """A `pooled` payoff holds its results back until all ranks book them together, after the update.

        A score counts `prior_games` even games along with the real ones, so that one result rules nobody out.
        """
        self._by_score, self._prior_games = by_score, prior_games
        self._held: list[tuple[str, str, float]] | None = [] if pooled else None
        self.rows: defaultdict[str, dict[str, PairRecord]] = defaultdict(dict)

    def add(self, learner: str, opponent: str, outcome: int, points: float | None = None) -> None:
        """`points` is the learner's score in the game's own units."""
        result = points if self._by_score and points is not None else outcome
        if self._held is None:
            self.book(learner, opponent, result)
        else:
            self._held.append((learner, opponent, result))

    def take_held(self) -> list[tuple[str, str, float]]:
        assert self._held is not None
        held, self._held = self._held, []
        return held

    def book(self, learner: str, opponent: str, result: float) -> None:
        old, decay = self.record(learner, opponent), SCORE_DECAY if self._by_score else DECAY
        wins, losses = decay * old.wins + max(result, 0), decay * old.losses + max(-result, 0)
        draws = decay * old.draws + (result == 0 and not self._by_score)
        score = (wins + draws / 2) / (wins + draws + losses) if wins or draws or losses else 0.5
        if self._prior_games:
            evidence = (1 - decay ** (old.games + 1)) / (1 - decay)
            score = 0.5 + (score - 0.5) * evidence / (evidence + self._prior_games)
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
