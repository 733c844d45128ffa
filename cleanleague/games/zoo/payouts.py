"""What the rewards of a few random games show: whether anyone has an opponent, and whether results come in sizes."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from cleanleague.games.seating import NO_OPPONENT, Seating

MOST_OWN_SHARE = 0.2  # In a cooperative game, how much the seats' returns may differ, against how much the games' do.


class Payouts:
    def __init__(self, seating: Seating, games: Sequence[Sequence[Sequence[float]]]) -> None:
        """`games` holds the returns so far, as [game, tick, seat]."""
        self._seating = seating
        self._ticks = np.array([each for game in games for each in game]).reshape(-1, seating.count).round(9)
        self._ends = np.array([game[-1] for game in games if game]).reshape(-1, seating.count).round(9)
        self._differ_in_play = any(np.ptp(each) > 1e-9 for game in games for each in game[:-1])

    @property
    def come_in_sizes(self) -> bool:
        """There is more to them than a win, a draw and a loss."""
        return len(np.unique(self._ends)) > 3

    @property
    def are_shared(self) -> bool:
        """A shared reward may have small penalties of each seat's own on top, as for bumping into another."""
        if self._seating.is_cooperative or len(np.unique(self._ticks)) < 2:
            return self._seating.is_cooperative
        gaps, spread = np.ptp(self._ends, axis=1), self._ends.mean(1).std()
        if not spread:  # Equal sums in every game may be a wage for each step, while nobody has won yet.
            return False
        if gaps.any() and not self._differ_in_play:  # A wage for each step, and then a prize for the winner.
            return False
        return bool(gaps.min() == 0 and gaps.mean() <= MOST_OWN_SHARE * spread)

    def slips(self, has_judge: bool) -> Iterator[str]:
        """Each follows the game's name in a warning."""
        seating, ends = self._seating, self._ends.T
        if self.are_shared and (seating.is_cooperative or not has_judge):
            yield NO_OPPONENT
            return
        for (one, *_), (other, *_) in itertools.combinations(seating.teams, 2) if len(seating.teams) > 2 else ():
            if len(set(ends[one])) > 1 and (ends[one] == ends[other]).all():
                yield (
                    f"paid {seating.names[one]!r} and {seating.names[other]!r} alike in every trial game, yet they are "
                    "taken for rivals. If they are a team, list the teams in TEAMS."
                )
                return
