"""How each learner has lately fared against each opponent."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cleanleague.games.interface import Game, Match
from cleanleague.storage.ledger import LedgerRow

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


class _Game(NamedTuple):
    side: int
    outcome: int
    points: float


class Payoff:
    def __init__(
        self, pooled: bool = False, by_score: bool = False, prior_games: float = 0.0, num_splits: int = 0
    ) -> None:
        """A `pooled` payoff holds its results back until all ranks book them together, after the update.

        A score counts `prior_games` even games along with the real ones, so that one result rules nobody out.
        With `num_splits`, each game is judged along with one in which the players swapped seats. That cancels what
        the seats are worth.
        """
        self._by_score, self._prior_games, self._num_splits = by_score, prior_games, num_splits
        self._held: list[tuple[str, str, float]] | None = [] if pooled else None
        self._unpaired: defaultdict[tuple[str, str, int], deque[_Game]] = defaultdict(deque)
        self.rows: defaultdict[str, dict[str, PairRecord]] = defaultdict(dict)

    @classmethod
    def of(cls, game: Game, by_score: bool, prior_games: float = 0.0, pooled: bool = False) -> "Payoff":
        return cls(pooled, by_score, prior_games, len(game.seating.splits) if game.may_be_lopsided else 0)

    def add_row(self, learner: str, row: LedgerRow) -> None:
        sign, opponent = (1, row.second) if row.first == learner else (-1, row.first)
        self.add(learner, opponent, sign * row.outcome, sign * row.score, Match((row.first, row.second), row.seed))

    def add(
        self, learner: str, opponent: str, outcome: int, points: float | None = None, match: Match | None = None
    ) -> None:
        """`points` is the learner's score in the game's own units."""
        if self._num_splits and match and points is not None:
            waiting = self._unpaired[learner, opponent, match.seed % self._num_splits]
            results = self._pair_up(waiting, _Game(match.players.index(learner), outcome, points))
        else:
            results = [points if self._by_score and points is not None else outcome]
        for result in results:
            if self._held is None:
                self.book(learner, opponent, result)
            else:
                self._held.append((learner, opponent, result))

    def _pair_up(self, waiting: deque[_Game], game: _Game) -> list[float]:
        """Where each player has won once, the points decide both games."""
        if not waiting or waiting[0].side == game.side:
            waiting.append(game)
            return []
        other = waiting.popleft()
        points = round(game.points + other.points, 9) / 2
        if self._by_score:
            return [points] * 2
        return [(points > 0) - (points < 0)] * 2 if game.outcome * other.outcome < 0 else [other.outcome, game.outcome]

    def forget(self, learner: str) -> None:
        self.rows[learner].clear()
        for pair in [pair for pair in self._unpaired if pair[0] == learner]:
            del self._unpaired[pair]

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
        return np.array([row.get(opponent, _NO_GAMES).score for opponent in opponents], float)

    def keep_only(self, opponents: Collection[str]) -> None:
        for learner, row in self.rows.items():
            self.rows[learner] = {name: record for name, record in row.items() if name in opponents}
        for pair in [pair for pair in self._unpaired if pair[1] not in opponents]:
            del self._unpaired[pair]
