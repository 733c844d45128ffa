"""Each learner's checkpoints in order, with the level that the leaderboard gives them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.leaderboard import LeaderboardRow
from cleanleague.rating.scores import FieldScore


class Level(NamedTuple):
    """A player's mu and sigma, or by score its field score and standard error."""

    value: float
    error: float


def levels_of(leaderboard: Sequence[LeaderboardRow], order: Mapping[str, FieldScore] | None) -> dict[str, Level]:
    if order:
        return {row.name: Level(*order[row.name][:2]) for row in leaderboard if row.name in order}
    return {row.name: Level(row.mu, row.sigma) for row in leaderboard}


def careers_of(
    entrants: Mapping[str, Entrant], levels: Mapping[str, Level]
) -> dict[tuple[str, str], list[tuple[Entrant, Level | None]]]:
    """By run and learner, oldest first. A copy has the level of the file that was rated in its place."""
    careers = defaultdict(list)
    for name, rated in entrants.items():
        for entrant in (rated, *rated.copies):
            if entrant.checkpoint:
                careers[entrant.run, entrant.checkpoint.player].append((entrant, levels.get(name)))
    return {key: sorted(points, key=lambda point: point[0].age) for key, points in careers.items()}
