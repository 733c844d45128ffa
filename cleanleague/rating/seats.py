"""Each player's record in each seat or team, which an overall record hides when one side always wins."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cleanleague.games.seating import Seating
from cleanleague.rating.scores import signed

SEAT_COLUMNS = ("name", "seat", "games", "wins", "draws", "losses", "score")
LEAST_GAMES = 20
UNEVEN_SHARE, LOPSIDED_SHARE = 0.6, 0.9


@dataclass
class SeatRecord:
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
    """A match counts for each team that a player held in it."""

    def __init__(
        self, seating: Seating, totals: Iterable[tuple[str, str, int, int, int, float]], names: Mapping[str, str]
    ) -> None:
        """`totals` are a ledger's `split_totals`, and `names` has the players who are here, by their keys."""
        self.seats = [f"seat {name}" if name.isdigit() else name for name in seating.team_names]
        self.overall = [SeatRecord() for _ in self.seats]
        self.players = defaultdict[str, list[SeatRecord]](lambda: [SeatRecord() for _ in self.seats])
        for *keys, split, outcome, count, points in totals:
            for number, team in enumerate(seating.teams) if all(key in names for key in keys) else ():
                side = seating.splits[split][team[0]]
                for records in (self.overall, self.players[names[str(keys[side])]]):
                    records[number].add((1 - 2 * side) * outcome, count, (1 - 2 * side) * points)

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

    def warning(self, by_score: bool) -> str:
        seat, best = max(zip(self.seats, self.overall, strict=True), key=lambda pair: pair[1].wins)
        if (decided := best.wins + best.losses) < LEAST_GAMES or best.wins < LOPSIDED_SHARE * decided:
            return ""
        advice = (
            "The order goes by the score over all seats."
            if by_score
            else "If its results come in sizes, use --rank-by score."
        )
        return (
            f"This game is lopsided: whoever plays {seat} wins {best.wins / decided:.0%} of the games that are not "
            f"drawn, so wins and TrueSkill hardly tell the players apart. {advice}"
        )
