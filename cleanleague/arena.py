"""A batch of games, and who sits in each seat."""

from typing import NamedTuple

import numpy as np

from cleanleague.games.interface import Ready, Result
from cleanleague.roster import Roster


class Match(NamedTuple):
    """One game to play. Its players, by seat, are fixed from start to result."""

    players: tuple[str, str]
    seed: int


class Arena:
    def __init__(self, roster: Roster, num_games: int, watched: bool = False) -> None:
        self.games = roster.game.make_batch(num_games, watched)
        self.num_games = num_games
        self.matches: dict[int, Match] = {}
        self._roster = roster
        self._numbers = np.zeros((num_games, 2), np.int64)

    def idle_games(self) -> list[int]:
        if len(self.matches) == self.num_games:
            return []
        return [game for game in range(self.num_games) if game not in self.matches]

    def start(self, game: int, match: Match) -> None:
        first, second = match.players
        self.matches[game] = match
        self._numbers[game] = self._roster.number(first), self._roster.number(second)
        self.games.start(game, (self._roster.seat(first), self._roster.seat(second)), match.seed)

    def act(self, ready: Ready) -> tuple[np.ndarray, np.ndarray]:
        """Each ready seat's action, from the network that sits there, and its log-probability."""
        return self._roster.act(self._numbers[ready.game, ready.seat], ready.obs, ready.mask)

    def finish(self, result: Result) -> Match:
        """Free a finished game's place, and say who played it."""
        return self.matches.pop(result.game)
