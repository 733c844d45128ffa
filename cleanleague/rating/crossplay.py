"""What a table of everyone against everyone shows that one rating hides."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.fit import BETA, fit_ratings
from cleanleague.rating.nash import game_value, max_entropy_nash
from cleanleague.rating.scores import DOUBT_GAMES, Z_95, fit_scores, pair_scores, signed
from cleanleague.rating.tally import Tally

MAX_LISTED = 5
RESAMPLES = 100
GAME_ERROR = 2.5 * BETA  # Of a difference in skill, as one lopsided game shows it.
LEAST_GAMES = 5  # In a table with gaps, predictions bring each pair up to this many.
FALSE_CYCLE_CHANCE = 0.05  # For the whole table.


class Score(NamedTuple):
    """(wins + draws / 2) / games, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


class MeanScore(Score):
    """The game's own score, a game, with its 95% interval."""

    def __str__(self) -> str:
        return f"{signed(self.value)} ({signed(self.low)} to {signed(self.high)})"


class NashRow(NamedTuple):
    name: str
    nash_weight: float
    nash_score: float  # The margin against the equilibrium: 0 for its members, and less for others.


class Cycle(NamedTuple):
    players: tuple[str, str, str]  # Each beats the next, and the last beats the first.
    weakest: Score


class Comparison(NamedTuple):
    player: str
    opponent: str
    score: Score


@functools.lru_cache(1 << 16)
def wilson_score(wins: int, draws: int, losses: int) -> Score:
    """Wilson's interval, as Tango (1998) extended it to three outcomes. Draws narrow it."""
    if not (games := wins + draws + losses):
        return Score(0.5, 0.0, 1.0)

    def highest(won: float, lost: float) -> float:
        """The highest margin that passes a score test, whose variance is the likeliest one for that margin."""
        passes, fails = won - lost, 1.0
        for _ in range(40):
            margin = (passes + fails) / 2
            slope = won + lost - (2 - won + lost) * margin
            variance = (slope + abs(slope**2 + 8 * lost * margin * (1 - margin)) ** 0.5) / 2 + margin * (1 - margin)
            is_near = games * (margin - won + lost) ** 2 <= Z_95**2 * variance
            passes, fails = (margin, fails) if is_near else (passes, margin)
        return passes

    won, lost = wins / games, losses / games
    return Score((wins + draws / 2) / games, (1 - highest(lost, won)) / 2, (1 + highest(won, lost)) / 2)


class PairScores:
    """Each player's `Score` against each opponent that it has met."""

    def __init__(self, tally: Tally, by_score: bool) -> None:
        self.tally, self.by_score, self.estimates = tally, by_score, pair_scores(tally) if by_score else {}
        self.even = 0.0 if by_score else 0.5  # The value of a `Score` between equals.

    def get(self, player: str, opponent: str) -> Score | None:
        pair, record = (min(player, opponent), max(player, opponent)), self.tally.record(player, opponent)
        if estimate := self.estimates.get(pair):
            mean, reach = estimate.mean if player < opponent else -estimate.mean, Z_95 * estimate.error
            return MeanScore(mean, mean - reach, mean + reach)
        if self.by_score or not any(record):
            return None
        score = wilson_score(*record)
        return Score(*3 * [score.value]) if pair in self.tally.exact else score

    def clearly_beats(self, player: str, opponent: str) -> bool:
        return (score := self.get(player, opponent)) is not None and score.low > self.even


class CrossPlay:
    """A margin is (wins - losses) / games, or `by_score` the mean score."""

    def __init__(
        self, tally: Tally, players: Sequence[str], entrants: Mapping[str, Entrant], by_score: bool = False
    ) -> None:
        self.players, self.by_score, self._tally = list(players), by_score, tally
        self._scores = PairScores(tally, by_score)
        self.even = self._scores.even
        self.counts = tally.table(players)
        self.games = self.counts.sum(-1)
        self._margins = (self.counts[..., 0] - self.counts[..., 2]) / np.maximum(self.games, 1)
        self._errors, self._is_exact = np.zeros(self.games.shape), np.zeros(self.games.shape, bool)
        place = {name: index for index, name in enumerate(players)}
        for a, b in ((place[a], place[b]) for a, b in tally.exact if a in place and b in place):
            self._is_exact[a, b] = self._is_exact[b, a] = True
        if by_score:
            self.games[:], self._margins[:] = 0, 0
            for (first, second), each in self._scores.estimates.items():
                if first in place and second in place:
                    cells = [place[first], place[second]], [place[second], place[first]]
                    self._margins[cells] = each.mean, -each.mean
                    self._errors[cells], self.games[cells] = each.error, each.games
        self.unplayed_pairs = int(np.triu(self.games == 0, 1).sum())
        self._runs: defaultdict[str, list[int]] = defaultdict(list)
        self._main_agents: defaultdict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for index, name in enumerate(players):
            if (entrant := entrants.get(name)) and (checkpoint := entrant.checkpoint):
                self._runs[entrant.run].append(index)
                if entrant.in_series and checkpoint.is_main:  # Exploiters forget on purpose.
                    self._main_agents[entrant.run, checkpoint.player].append((checkpoint.global_step, index))

    def score(self, player: int, opponent: int) -> Score:
        return self._scores.get(self.players[player], self.players[opponent]) or wilson_score(0, 0, 0)

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        """Every pair that has met, from both sides."""
        met = np.argwhere(self.games).tolist()
        return [Comparison(self.players[a], self.players[b], self.score(a, b)) for a, b in met]

    def _distances(self) -> np.ndarray:
        """Each player's standard error relative to the field's core, if one game's were 1.

        Unlike a rating's own error, it adds up along a chain of players who have only met each other.
        """
        games = self.games.astype(float)
        covariance = np.linalg.inv(np.diag(games.sum(1) + 0.01) - games)
        core = games.sum(1) / (games.sum() or 1)
        variances: np.ndarray = covariance.diagonal() - 2 * covariance @ core + core @ covariance @ core
        return variances.clip(0) ** 0.5

    def _cautious_strengths(self) -> np.ndarray:
        distances = dict(zip(self.players, self._distances(), strict=True))
        if not self.by_score:
            ratings = fit_ratings(self._tally, self.players)
            doubts = {
                name: max(ratings[name].sigma, min(GAME_ERROR * far, 2 * BETA)) for name, far in distances.items()
            }
            return np.array([ratings[name].mu - 3 * doubts[name] for name in self.players])
        met = self.games > 0
        game_error = np.median(self._errors[met] * np.sqrt(self.games[met])) if met.any() else 0
        cautious = {
            name: each.mean - 3 * max(each.error, game_error * min(distances.get(name, 0), 1))
            for name, each in fit_scores(self._tally).items()
        }
        unknown = min(cautious.values(), default=0) - np.abs(self._margins).max()
        return np.array([cautious.get(name, unknown) for name in self.players])

    def _predicted_margins(self, strengths: np.ndarray) -> np.ndarray:
        leads = np.subtract.outer(strengths, strengths)
        return leads * (1 - 1 / len(leads)) if self.by_score else special.erf(leads / (2 * BETA))

    def _filled_margins(self) -> np.ndarray:
        """To count unplayed pairs as even would make a player unbeatable by staying away.

        Cautious ratings predict them instead, so a player with little to show is expected to lose.
        """
        strengths, has_met = self._cautious_strengths(), self.games > 0
        played = np.where(self._is_exact, 1, np.minimum(self.games / LEAST_GAMES, 1))
        margins = played * self._margins + (1 - played) * self._predicted_margins(strengths)
        # An unbeaten player is as good as its best victim. Otherwise others would gain by beating it on paper alone.
        best_victim = np.where(has_met & (margins > 0), strengths, -np.inf).max(1)
        strengths = np.where((self._margins >= 0).all(1), np.maximum(strengths, best_victim), strengths)
        return np.where(has_met, margins, self._predicted_margins(strengths))

    @functools.cached_property
    def nash(self) -> list[NashRow]:
        margins = self._filled_margins() if self.unplayed_pairs else self._margins
        weights = max_entropy_nash(margins / (np.abs(margins).max() or 1))
        scores = (margins @ weights).round(9) + 0.0
        rows = map(NashRow, self.players, weights.round(9).tolist(), scores.tolist())
        return sorted(rows, key=lambda row: (-round(row.nash_score, 6), -row.nash_weight, row.name))

    def _sure_wins(self) -> np.ndarray:
        """Who beats whom so clearly that even in a table of this size, a ring of such wins is no fluke.

        A false ring needs a false link, so Bonferroni's correction may count triples or pairs, whichever are fewer.
        """
        wins, losses = self.counts[..., 0], self.counts[..., 2]
        if self.by_score:
            p_values = special.ndtr(-self._margins / np.maximum(self._errors, 1e-100))
            could_be_sure = self.games >= DOUBT_GAMES
        else:
            p_values = np.where(self._is_exact, 0, special.betainc(np.maximum(wins, 1), losses + 1, 0.5))  # Sign test.
            could_be_sure = wins + losses >= -np.log2(FALSE_CYCLE_CHANCE / 2)
        could_be_sure |= self._is_exact
        links = could_be_sure.astype(float)
        looks = min((links @ links * links).sum() / 6, (could_be_sure & ~self._is_exact).sum() / 2)
        return could_be_sure & (self._margins > 0) & (p_values <= FALSE_CYCLE_CHANCE / 2 / max(looks, 1))

    @functools.cached_property
    def cycles(self) -> list[Cycle]:
        """Triples that surely beat each other in a ring, ranked by how sure their least sure link is."""
        size, sure = len(self.players), self._sure_wins()
        lows = np.full((size, size), -np.inf)
        lows[sure] = [self.score(a, b).low for a, b in np.argwhere(sure).tolist()]
        found = []
        for a in range(size):  # A ring is found once, from its first player.
            beaten, beating = (a + 1 + np.flatnonzero(wins[a + 1 :]) for wins in (sure[a], sure[:, a]))
            weakest = np.minimum(np.minimum.outer(lows[a, beaten], lows[beating, a]), lows[np.ix_(beaten, beating)])
            rings = np.argwhere(weakest > -np.inf)
            for row, column in rings[np.argsort(-weakest[tuple(rings.T)], kind="stable")[:MAX_LISTED]]:
                b, c = int(beaten[row]), int(beating[column])
                links = (self.score(a, b), self.score(b, c), self.score(c, a))
                names = (self.players[a], self.players[b], self.players[c])
                found.append(Cycle(names, min(links, key=lambda link: link.low)))
        return sorted(found, key=lambda cycle: -cycle.weakest.low)[:MAX_LISTED]

    @functools.cached_property
    def forgetting(self) -> list[Comparison]:
        """Each main checkpoint that clearly loses to an earlier self, with the one that it does worst against."""
        found = []
        for snapshots in self._main_agents.values():
            for step, later in snapshots:
                scores = [
                    (self.score(later, index), index)
                    for earlier, index in snapshots
                    if earlier < step and self.games[later, index]
                ]
                if scores and (worst := min(scores, key=lambda item: item[0].high))[0].high < self.even:
                    found.append(Comparison(self.players[later], self.players[worst[1]], worst[0]))
        return sorted(found, key=lambda comparison: comparison.score.high)

    @functools.cached_property
    def populations(self) -> list[Comparison]:
        """Relative population performance (Balduzzi et al. 2019): each run's best mix against the other's."""
        found = []
        rng = np.random.default_rng(0)
        for run, other in itertools.combinations(self._runs, 2):
            value = game_value(self._margins[np.ix_(self._runs[run], self._runs[other])])
            if value < 0:
                run, other, value = other, run, -value
            tables = self._resampled(np.ix_(self._runs[run], self._runs[other]), rng)
            low, high = np.quantile([game_value(table) for table in tables], [0.025, 0.975])
            margins = (value, float(min(low, value)), float(max(high, value)))
            score = MeanScore(*margins) if self.by_score else Score(*((margin + 1) / 2 for margin in margins))
            found.append(Comparison(run, other, score))
        return found

    def _resampled(self, cells: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        """Tables of margins that these games could as well have come from."""
        margins, counts = self._margins[cells], self.counts[cells]
        if self.by_score:
            return rng.normal(margins, self._errors[cells], (RESAMPLES, *margins.shape))
        # The prior keeps a clean sweep of a few games from looking certain.
        draws = rng.gamma(counts + np.array([0.5, 1e-9, 0.5]), size=(RESAMPLES, *counts.shape))
        return np.where(self._is_exact[cells], margins, (draws[..., 0] - draws[..., 2]) / draws.sum(-1))
