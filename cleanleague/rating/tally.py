"""Games summed by pair."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet


class Tally:
    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], list[int]] = {}  # Wins, draws and losses of the name that sorts first.
        # Of the games that have a score: their number, and the sums of that name's scores and of their squares.
        self.score_sums: dict[tuple[str, str], list[float]] = {}
        self.exact: set[tuple[str, str]] = set()  # Sorted pairs that have played every game that is possible.

    def add(self, player: str, opponent: str, outcome: int, count: int = 1, score: float | None = None) -> None:
        """Games that all ended alike."""
        pair, sign = ((player, opponent), 1) if player < opponent else ((opponent, player), -1)
        if count:
            self._counts.setdefault(pair, [0, 0, 0])[1 - sign * outcome] += count
        if count and score is not None:
            sums = self.score_sums.setdefault(pair, [0.0, 0.0, 0.0])
            sums[0] += count
            sums[1] += count * sign * score
            sums[2] += count * score**2

    def add_pair(self, other: "Tally", pair: tuple[str, str]) -> None:
        """Add another tally's games of this sorted pair."""
        for outcome, count in zip((1, 0, -1), other.record(*pair), strict=True):
            self.add(*pair, outcome, count)
        if pair in other.score_sums:
            self.score_sums[pair] = np.add(self.score_sums.get(pair, 0), other.score_sums[pair]).tolist()
        self.exact |= other.exact & {pair}

    def record(self, player: str, opponent: str) -> tuple[int, int, int]:
        """The player's wins, draws and losses against the opponent."""
        wins, draws, losses = self._counts.get((min(player, opponent), max(player, opponent)), (0, 0, 0))
        return (wins, draws, losses) if player < opponent else (losses, draws, wins)

    def pairs(self) -> Iterator[tuple[str, str, int, int, int]]:
        """Each pair that has met, once and in a fixed order, with the first one's wins, draws and losses."""
        for (player, opponent), (wins, draws, losses) in sorted(self._counts.items()):
            yield player, opponent, wins, draws, losses

    def totals(self) -> dict[str, list[int]]:
        """Each player's wins, draws and losses against everyone."""
        totals: dict[str, list[int]] = {}
        for player, opponent, *record in self.pairs():
            for name, counts in ((player, record), (opponent, record[::-1])):
                totals[name] = [old + new for old, new in zip(totals.get(name, (0, 0, 0)), counts, strict=True)]
        return totals

    def mean_scores(self) -> dict[str, float]:
        """Each player's, over whichever opponents it met. Those with no scored game are left out."""
        games, sums = Counter[str](), defaultdict[str, float](float)
        for pair, (count, total, _) in self.score_sums.items():
            for name, sign in zip(pair, (1, -1), strict=True):
                games[name] += int(count)
                sums[name] += sign * total
        return {name: sums[name] / count for name, count in games.items()}

    def table(self, players: Sequence[str]) -> np.ndarray:
        """[row player, column player, (wins, draws, losses)]"""
        records = [[self.record(player, opponent) for opponent in players] for player in players]
        return np.array(records, np.int64).reshape(len(players), len(players), 3)

    def groups(self, linked: Collection[str] = ()) -> list[set[str]]:
        """The sets of players with no game between one set and another. `linked` players share one scale."""
        groups = DisjointSet([*linked, *(name for pair in self._counts for name in pair)])
        for player, opponent in [*self._counts, *itertools.pairwise(linked)]:
            groups.merge(player, opponent)
        return list(groups.subsets())
