"""What a table of everyone against everyone shows that one rating hides."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.nash import game_value, max_entropy_nash
from cleanleague.rating.tally import Tally

Z_95 = 1.959964
MAX_LISTED = 5
RESAMPLES = 100


class Score(NamedTuple):
    """(wins + draws / 2) / games, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


class NashRow(NamedTuple):
    name: str
    nash_weight: float
    nash_score: float  # (wins - losses) / games against the equilibrium: 0 for its members, and less for others.


class Cycle(NamedTuple):
    players: tuple[str, str, str]  # Each beats the next, and the last beats the first.
    weakest: Score


class Comparison(NamedTuple):
    player: str
    opponent: str
    score: Score


def wilson_score(wins: int, draws: int, losses: int) -> Score:
    """Wilson's interval. Counting a draw as half a win makes it a little too wide, never too narrow."""
    games = wins + draws + losses
    if not games:
        return Score(0.5, 0.0, 1.0)
    score, pull = (wins + draws / 2) / games, Z_95**2 / games
    centre = (score + pull / 2) / (1 + pull)
    radius = Z_95 * (score * (1 - score) / games + pull / games / 4) ** 0.5 / (1 + pull)
    return Score(score, max(centre - radius, 0.0), min(centre + radius, 1.0))


def _margins(counts: np.ndarray) -> np.ndarray:
    """(wins - losses) / games. A pair that has not met counts as even."""
    margins: np.ndarray = (counts[..., 0] - counts[..., 2]) / np.maximum(counts.sum(-1), 1)
    return margins


class CrossPlay:
    def __init__(self, tally: Tally, players: Sequence[str], entrants: Mapping[str, Entrant]) -> None:
        self.players = list(players)
        self.counts = tally.table(players)
        self.unplayed_pairs = int(np.triu(self.counts.sum(-1) == 0, 1).sum())
        self._margins = _margins(self.counts)
        self._runs: defaultdict[str, list[int]] = defaultdict(list)
        self._careers: defaultdict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for index, name in enumerate(players):
            if (entrant := entrants.get(name)) and (checkpoint := entrant.checkpoint):
                self._runs[entrant.run].append(index)
                if entrant.in_series and checkpoint.is_main:  # Exploiters forget on purpose.
                    self._careers[entrant.run, checkpoint.player].append((checkpoint.global_step, index))

    def score(self, player: int, opponent: int) -> Score:
        return wilson_score(*self.counts[player, opponent].tolist())

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        """Every pair that has met, from both sides."""
        met = np.argwhere(self.counts.any(-1)).tolist()
        return [Comparison(self.players[a], self.players[b], self.score(a, b)) for a, b in met]

    @functools.cached_property
    def nash(self) -> list[NashRow]:
        weights = max_entropy_nash(self._margins)
        scores = (self._margins @ weights).round(9) + 0.0
        rows = map(NashRow, self.players, weights.round(9).tolist(), scores.tolist())
        return sorted(rows, key=lambda row: (-round(row.nash_score, 6), -row.nash_weight, row.name))

    @functools.cached_property
    def cycles(self) -> list[Cycle]:
        """Triples that beat each other in a ring, ranked by how sure their least sure link is."""
        size = len(self.players)
        lows = np.array([[self.score(a, b).low for b in range(size)] for a in range(size)])
        lows[self._margins <= 0] = -1
        found = []
        for a in range(size):  # A ring is found once, from its first player.
            later = slice(a + 1, size)
            weakest = np.minimum(np.minimum(lows[a, later, None], lows[later, later]), lows[None, later, a])
            for flat in np.argsort(-weakest, axis=None, kind="stable")[:MAX_LISTED]:
                b, c = (a + 1 + int(offset) for offset in np.unravel_index(flat, weakest.shape))
                if weakest.flat[flat] >= 0:
                    links = (self.score(a, b), self.score(b, c), self.score(c, a))
                    names = (self.players[a], self.players[b], self.players[c])
                    found.append(Cycle(names, min(links, key=lambda link: link.low)))
        return sorted(found, key=lambda cycle: -cycle.weakest.low)[:MAX_LISTED]

    @functools.cached_property
    def forgetting(self) -> list[Comparison]:
        """Each main checkpoint that clearly loses to an earlier self, with the one that it does worst against."""
        found = []
        for career in self._careers.values():
            for step, later in career:
                scores = [(self.score(later, index), index) for earlier, index in career if earlier < step]
                if scores and (worst := min(scores, key=lambda item: item[0].high))[0].high < 0.5:
                    found.append(Comparison(self.players[later], self.players[worst[1]], worst[0]))
        return sorted(found, key=lambda comparison: comparison.score.high)

    @functools.cached_property
    def populations(self) -> list[Comparison]:
        """Relative population performance (Balduzzi et al. 2019): each run's best mix against the other's."""
        found = []
        rng = np.random.default_rng(0)
        for run, other in itertools.combinations(self._runs, 2):
            counts = self.counts[np.ix_(self._runs[run], self._runs[other])]
            value = game_value(_margins(counts))
            if value < 0:
                run, other, value, counts = other, run, -value, counts.transpose(1, 0, 2)[..., ::-1]
            # The prior keeps a clean sweep of a few games from looking certain.
            draws = rng.gamma(counts + np.array([0.5, 1e-9, 0.5]), size=(RESAMPLES, *counts.shape))
            values = [game_value((table[..., 0] - table[..., 2]) / table.sum(-1)) for table in draws]
            low, high = np.quantile(values, [0.025, 0.975])
            score = Score(*(float(margin + 1) / 2 for margin in (value, min(low, value), max(high, value))))
            found.append(Comparison(run, other, score))
        return found
