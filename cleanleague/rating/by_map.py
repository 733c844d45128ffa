"""Each player's record on each map, which an overall record hides when one map always goes badly."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from cleanleague.rating.seats import SeatRecord

MAP_COLUMNS = ("player", "opponent", "map", "games", "wins", "draws", "losses", "score")


class ByMap:
    """A score counts a draw as half a win."""

    def __init__(
        self, map_names: Sequence[str], totals: Iterable[tuple[str, str, int, int, int]], names: Mapping[str, str]
    ) -> None:
        """`totals` are the ledger's, and `names` has the players who are here, by their keys."""
        self.maps = list(dict.fromkeys(map_names))
        self.players = defaultdict[str, dict[str, SeatRecord]](self._no_games)
        self._pairs = defaultdict[tuple[str, str], dict[str, SeatRecord]](self._no_games)
        for first, second, number, outcome, count in totals:
            if first in names and second in names:
                for player, opponent, own in ((first, second, outcome), (second, first, -outcome)):
                    for records in (self.players[names[player]], self._pairs[names[player], names[opponent]]):
                        records[map_names[number]].add(own, count, own * count)

    def _no_games(self) -> dict[str, SeatRecord]:
        return {name: SeatRecord() for name in self.maps}

    def rows(self, ranked: Sequence[str]) -> list[tuple[object, ...]]:
        rank = {name: number for number, name in enumerate(ranked)}
        return [
            (*pair, name, each.games, each.wins, each.draws, each.losses, round(each.share, 4))
            for pair in sorted(self._pairs, key=lambda pair: (rank[pair[0]], rank[pair[1]]))
            for name, each in self._pairs[pair].items()
            if each.games
        ]
