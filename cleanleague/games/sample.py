"""What a few random games show about a user's game: its results, its teams, and what its seats can see."""

import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cleanleague.games.seating import Seating

NUM_GAMES, MAX_TICKS, MAX_SECONDS = 64, 1_500, 3.0
MORE_FOR_TEAMS = 4  # Where teams are in question, it takes many whole games to find them.
MAX_VIEWS, MAX_NUMBERS, VIEWS_A_SEAT = 1_000, 4_000_000, 40  # The last is for each game.
LEAST_VIEWS, LEAST_ACCURACY, LEAST_GAMES = 40, 0.98, 10
MOST_OWN_SHARE = 0.2  # In a cooperative game, how much the seats' returns may differ, against how much the games' do.
PARTNER_SIGMAS = 3.5


def _move_together(values: np.ndarray) -> np.ndarray:
    """For each pair of columns, whether their rank correlation is too high to be luck, by Fisher's test."""
    values = values.round(9)
    ranks = np.sign(values[:, None] - values).sum(1)  # Within each column. Ties share their mean rank.
    with np.errstate(divide="ignore", invalid="ignore"):  # A constant column moves with no other.
        correlation = np.corrcoef(ranks.T)
    least = math.tanh(PARTNER_SIGMAS / math.sqrt(len(values) - 3)) if len(values) >= LEAST_GAMES else 1 - 1e-9
    return correlation >= least


class Sample:
    def __init__(self, seating: Seating) -> None:
        self._seating, self._ticks, self._deadline = seating, 0, math.inf
        self._effort = MORE_FOR_TEAMS if seating.may_hide_teams else 1
        self._games: list[list[list[float]]] = []  # The returns so far, as [game, tick, seat].
        self._standings: list[Sequence[float]] = []  # Of the games that ended. Higher is better.
        self._views: list[tuple[int, np.ndarray]] = []
        self._distinct_views = defaultdict[int, set[int]](set)
        self._moves, self._most_moves = Counter[int](), Counter[int]()  # By seat, in one game.

    def seeds(self) -> Iterator[int]:
        """Begins a game for each seed."""
        for seed in itertools.takewhile(lambda _: self.wants_more, range(NUM_GAMES)):
            self._games.append([])
            self._moves.clear()
            yield seed

    @property
    def wants_more(self) -> bool:
        return self._ticks < self._effort * MAX_TICKS and time.monotonic() < self._deadline

    def add_view(self, seat: int, view: np.ndarray) -> None:
        self._moves[seat] += 1
        self._most_moves[seat] = max(self._most_moves[seat], self._moves[seat])
        self._distinct_views[seat].add(hash(view.tobytes()))
        if self._moves[seat] <= VIEWS_A_SEAT and len(self._views) < min(MAX_VIEWS, MAX_NUMBERS / view.size):
            self._views.append((seat, view.astype(float).ravel()))

    def add_tick(self, returns: Sequence[float]) -> None:
        self._games[-1].append(list(returns))
        self._ticks += 1
        if self._ticks == 3:  # By now the game has compiled whatever it needs.
            self._deadline = time.monotonic() + self._effort * MAX_SECONDS

    def add_ending(self, returns: Sequence[float], places: Sequence[float] | None) -> None:
        self._standings.append(returns if places is None else [-place for place in places])

    def _returns(self, tick: int = -1) -> np.ndarray:
        """As [game, seat], at that tick from each game's end."""
        rows = [[[0.0] * self._seating.count, *game][tick] for game in self._games if game]
        return np.array(rows).reshape(-1, self._seating.count)

    def pays_in_sizes(self) -> bool:
        """Whether there is more to the returns than a win, a draw and a loss.

        In doubt there is, since the score also orders a game of plain wins rightly.
        """
        returns = self._returns()
        if len(self._standings) < LEAST_GAMES and not (self._standings and np.isin(returns, (-1, 0, 0.5, 1)).all()):
            return True
        returns = (returns / (np.abs(returns).max() or 1)).round(6)
        return len(np.unique(returns)) > 3 or len({*np.ptp(returns, axis=1).round(6)} - {0}) > 1

    def shares_reward(self) -> bool:
        """A shared reward may have small penalties of each seat's own on top, as for bumping into another."""
        ends = self._returns().round(9)
        if self._seating.is_cooperative or not len(ends):
            return self._seating.is_cooperative
        gaps, spread = np.ptp(ends, axis=1), ends.mean(1).std()
        if not spread:  # Equal sums in every game may be a wage for each step, while nobody has won yet.
            return False
        differ_in_play = any(np.ptp(each) > 1e-9 for game in self._games for each in game[:-1])
        if gaps.any() and not differ_in_play:  # A wage for each step, and then a prize for the winner.
            return False
        return bool(gaps.min() == 0 and gaps.mean() <= MOST_OWN_SHARE * spread)

    def partners(self) -> tuple[str, str] | None:
        """Two seats that are taken for rivals, although they win and lose together."""
        if not self._seating.may_hide_teams or len(self._standings) < 2:
            return None
        # What a seat earns on its own may drown its team's prize in the returns, but seldom in the last reward.
        for values in (np.array(self._standings, float), self._returns() - self._returns(-2)):
            # Without each game's mean, a wage that all seats earn makes no partners.
            together = _move_together(values) & _move_together(values - values.mean(1, keepdims=True))
            for one, other in np.argwhere(np.triu(together, 1)):
                return self._seating.names[one], self._seating.names[other]
        return None

    def blind_seats(self, has_chance: bool = False) -> list[str]:
        """Those whose view never changed. A seat that only ever opens the game has nothing to see."""
        fixed = [seat for seat, views in sorted(self._distinct_views.items()) if len(views) == 1]
        hides_all = has_chance and len(fixed) == self._seating.count and len(self._standings) > 1
        return [self._seating.names[seat] for seat in fixed if hides_all or self._most_moves[seat] > 1]

    def hides_seat(self) -> bool:
        """Whether a linear fit to the earlier views fails to name the seat of the later ones.

        In doubt it does, since a network loses little by being told its seat.
        """
        if len(self._views) < LEAST_VIEWS or self._distinct_views[0] & self._distinct_views[1]:
            return True
        seats, views = (np.array(column) for column in zip(*self._views, strict=True))
        spread, split = np.ptp(views, axis=0), 3 * len(views) // 4
        views = (views - views.mean(0))[:, spread > 0] / spread[spread > 0]
        products = views @ views[:split].T + 1
        weights = np.linalg.solve(products[:split] + 1e-3 * np.eye(split), 2.0 * seats[:split] - 1)
        return bool(np.mean((products[split:] @ weights > 0) == seats[split:]) < LEAST_ACCURACY)
