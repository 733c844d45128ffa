"""Ratings as the rows of a leaderboard, and as each learner's curve over its training."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.fit import Rating
from cleanleague.rating.scores import FieldScore


class LeaderboardRow(NamedTuple):
    name: str
    mu: float
    sigma: float
    trueskill: float
    games: int
    wins: int
    draws: int
    losses: int
    score: float | None = None  # The mean over its games. None if they came without scores.
    run: str = ""
    step: int | None = None


LEADERBOARD_COLUMNS = LeaderboardRow._fields


def leaderboard_rows(
    ratings: Mapping[str, Rating],
    totals: Mapping[str, Sequence[int]],
    mean_scores: Mapping[str, float] | None = None,
    entrants: Mapping[str, Entrant] | None = None,
    order: Mapping[str, FieldScore] | None = None,
) -> list[LeaderboardRow]:
    """Best first: those in `order` by that, and then the others by TrueSkill. `totals` holds wins, draws and losses."""
    rows = []
    for name, rating in ratings.items():
        wins, draws, losses = totals.get(name, (0, 0, 0))
        entrant = (entrants or {}).get(name, Entrant(name))
        record = (wins + draws + losses, wins, draws, losses)
        score, step = (mean_scores or {}).get(name), entrant.checkpoint.global_step if entrant.checkpoint else None
        rows.append(LeaderboardRow(name, *rating, rating.trueskill, *record, score, entrant.run, step))
    scores = {name: round(score.mean, 9) for name, score in (order or {}).items()}
    return sorted(rows, key=lambda row: (-scores.get(row.name, -math.inf), -round(row.trueskill, 6), row.name))


class Level(NamedTuple):
    """A player's mu and sigma, or by score its field score and standard error."""

    value: float
    error: float


def learning_curves(
    entrants: Mapping[str, Entrant], levels: Mapping[str, Level]
) -> dict[tuple[str, str], list[tuple[Entrant, Level | None]]]:
    """By run and learner, oldest first. A copy has the level of the file that was rated in its place."""
    curves = defaultdict(list)
    for name, rated in entrants.items():
        for entrant in (rated, *rated.copies):
            if entrant.checkpoint:
                curves[entrant.run, entrant.checkpoint.player].append((entrant, levels.get(name)))
    return {key: sorted(points, key=lambda point: point[0].age) for key, points in curves.items()}
