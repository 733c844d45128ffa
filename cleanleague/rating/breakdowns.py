"""Each player's record by seat and by map, which an overall record hides when one of them always goes badly."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cleanleague.games.seating import Seating
from cleanleague.rating.scores import signed
from cleanleague.storage.ledger import GameKind, SeatTotal

SEAT_COLUMNS = ("name", "seat", "games", "wins", "draws", "losses", "score")
MAP_COLUMNS = ("player", "opponent", "map", "games", "wins", "draws", "losses", "score")
LEAST_GAMES = 20
UNEVEN_SHARE, LOPSIDED_SHARE = 0.6, 0.9


@dataclass
class Record:
    wins: int = 0
    draws: int = 0
    losses: int = 0
    points: float = 0.0

    def add(self, outcome: int, count: int, points: float) -> None:
        self.wins += count * (outcome > 0)
        self.draws += count * (outcome == 0)
        self.losses += count * (outcome < 0)
        self.points += points

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def share(self) -> float:
        return (self.wins + self.draws / 2) / self.games if self.games else 0.5

    @property
    def score(self) -> float:
        return self.points / self.games

    def __str__(self) -> str:
        return f"{self.wins}-{self.draws}-{self.losses} ({signed(self.score)})" if self.games else "-"


class BySeat:
    """A team wins a game by coming first alone, and draws it by sharing that place."""

    def __init__(self, seating: Seating, totals: Iterable[SeatTotal], names: Mapping[str, str]) -> None:
        self.seats = [f"seat {name}" if name.isdigit() else name for name in seating.team_names]
        self.measure = "score" if seating.count == 2 else "return"
        self.overall = [Record() for _ in self.seats]
        self.players = defaultdict[str, list[Record]](lambda: [Record() for _ in self.seats])
        team_of = {seat: number for number, team in enumerate(seating.teams) for seat in team}
        for each in totals:
            team = seating.teams[number := team_of[each.seat]]
            for records in (self.overall, self.players[names[each.player]]):
                records[number].add(each.outcome, each.games * (each.seat == team[0]), each.points / len(team))

    @property
    def is_uneven(self) -> bool:
        return any(each.games >= LEAST_GAMES and each.share > UNEVEN_SHARE for each in self.overall)

    def rows(self, names: Iterable[str]) -> list[tuple[object, ...]]:
        return [
            (name, seat, each.games, each.wins, each.draws, each.losses, float(f"{each.score:.6g}"))
            for name in names
            for seat, each in zip(self.seats, self.players.get(name, ()), strict=False)
            if each.games
        ]

    def warning(self, by_score: bool, hides_returns: bool) -> str:
        seat, best = max(zip(self.seats, self.overall, strict=True), key=lambda pair: pair[1].wins)
        if (decided := best.wins + best.losses) < LEAST_GAMES or best.wins < LOPSIDED_SHARE * decided:
            return ""
        advice = "The order goes by the score over all seats."
        if hides_returns or not by_score:
            fix = 'set RANK_BY = "score" in its module' if hides_returns else "use --rank-by score"
            advice = f"If its returns show by how much a game was won, {fix}."
        return (
            f"This game is lopsided: whoever plays {seat} wins {best.wins / decided:.0%} of the games that are not "
            f"drawn, so wins and TrueSkill hardly tell the players apart. {advice}"
        )


class ByMap:
    """A score counts a draw as half a win."""

    def __init__(self, map_names: Sequence[str], totals: Mapping[GameKind, int], names: Mapping[str, str]) -> None:
        self.maps = list(dict.fromkeys(map_names))
        self.players = defaultdict[str, dict[str, Record]](self._no_games)
        self._pairs = defaultdict[tuple[str, str], dict[str, Record]](self._no_games)
        for (first, second, outcome, _, _, start), count in totals.items():
            for player, opponent, own in ((first, second, outcome), (second, first, -outcome)):
                for records in (self.players[names[player]], self._pairs[names[player], names[opponent]]):
                    records[map_names[start]].add(own, count, own * count)

    def _no_games(self) -> dict[str, Record]:
        return {name: Record() for name in self.maps}

    def rows(self, ranked: Sequence[str]) -> list[tuple[object, ...]]:
        rank = {name: number for number, name in enumerate(ranked)}
        return [
            (*pair, name, each.games, each.wins, each.draws, each.losses, round(each.share, 4))
            for pair in sorted(self._pairs, key=lambda pair: (rank[pair[0]], rank[pair[1]]))
            for name, each in self._pairs[pair].items()
            if each.games
        ]
