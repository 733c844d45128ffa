"""Games summed by pair."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet


class Tally:
    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], list[int]] = {}  # Wins, draws and losses of the name that sorts first.

    def add(self, player: str, opponent: str, outcome: int, count: int = 1) -> None:
        if player > opponent:
            player, opponent, outcome = opponent, player, -outcome
        if count:
            self._counts.setdefault((player, opponent), [0, 0, 0])[1 - outcome] += count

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

    def table(self, players: Sequence[str]) -> np.ndarray:
        """[row player, column player, (wins, draws, losses)]"""
        records = [[self.record(player, opponent) for opponent in players] for player in players]
        return np.array(records, np.int64).reshape(len(players), len(players), 3)

    def count_groups(self, linked: Collection[str] = ()) -> int:
        """How many sets of players there are with no game between the sets. `linked` players share one scale."""
        groups = DisjointSet(name for pair in self._counts for name in pair)
        for player, opponent in [*self._counts, *itertools.pairwise(name for name in linked if name in groups)]:
            groups.merge(player, opponent)
        return int(groups.n_subsets)
