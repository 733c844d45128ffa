"""Ratings as the rows of a leaderboard."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cleanleague.rating.fit import Rating


class LeaderboardRow(NamedTuple):
    name: str
    mu: float
    sigma: float
    trueskill: float
    games: int
    wins: int
    draws: int
    losses: int


LEADERBOARD_COLUMNS = LeaderboardRow._fields


def leaderboard_rows(ratings: Mapping[str, Rating], totals: Mapping[str, Sequence[int]]) -> list[LeaderboardRow]:
    """Best first. `totals` holds wins, draws and losses."""
    rows = []
    for name, rating in ratings.items():
        wins, draws, losses = totals.get(name, (0, 0, 0))
        rows.append(LeaderboardRow(name, *rating, rating.trueskill, wins + draws + losses, wins, draws, losses))
    return sorted(rows, key=lambda row: (-round(row.trueskill, 6), row.name))
