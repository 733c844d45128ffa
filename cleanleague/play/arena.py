"""A batch of games, and who sits in each seat."""

from collections.abc import Callable

import numpy as np

from cleanleague.games.interface import GameBatch, Match, Ready, Result
from cleanleague.play.failures import Failures
from cleanleague.play.guarded import GuardedBatch
from cleanleague.play.roster import Roster
from cleanleague.util import interrupts
from cleanleague.util.jit import jit


@jit(boundscheck=True)
def _by_row(by_seat: np.ndarray, games: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """`by_seat[games, seats]`, in a third of numpy's time."""
    found = np.empty(len(games), by_seat.dtype)
    for row in range(len(games)):
        found[row] = by_seat[games[row], seats[row]]
    return found


class SeatMemory:
    """The state of each seat's recurrent network. A narrower network uses the first columns."""

    def __init__(self, num_games: int, num_seats: int = 2) -> None:
        self.states = np.zeros((num_games, num_seats, 0), np.float32)
        self.before = np.zeros((0, 0), np.float32)  # For each row that last acted, the state that it acted from.

    def reset(self, game: np.ndarray, width: int) -> None:
        if width > self.states.shape[2]:
            self.states = np.pad(self.states, ((0, 0), (0, 0), (0, width - self.states.shape[2])))
        self.states[game] = 0


class Arena:
    def __init__(
        self,
        roster: Roster,
        num_games: int,
        watched: bool = False,
        games: GameBatch | None = None,
        failures: Failures | None = None,
    ) -> None:
        """Without `games`, they run in this process."""
        self.games = games or GuardedBatch(roster.game, num_games, watched)
        self.game, self.num_games = roster.game, num_games
        self.matches: dict[int, Match] = {}
        self._freed: set[int] = set()  # Since `idle_games` last looked.
        self.memory = SeatMemory(num_games, roster.game.seating.count)
        self.on_drop: Callable[[int], None] = lambda game: None
        self._roster, self._failures = roster, failures or Failures()
        self._numbers = np.zeros((num_games, roster.game.seating.count), np.int64)

    def idle_games(self) -> list[int]:
        """The places that need a new game: the last one there has finished, or has failed and is now dropped."""
        interrupts.raise_if_received()  # Ctrl-C inside a game looks like a failure of that game.
        for game, report in self.games.take_failures():
            if self.matches.pop(game, None):
                self._failures.add(report)
                self.on_drop(game)
        idle, self._freed = self._freed.difference(self.matches), set()
        if len(idle) + len(self.matches) != self.num_games:  # Only then is it worth looking through every place.
            idle = set(range(self.num_games)).difference(self.matches)
        return sorted(idle)

    def start_alike(self, games: np.ndarray, players: tuple[str, str], seeds: list[int]) -> None:
        """Start a game in each of these places. The seeds must all pick the same split of the seats."""
        self._numbers[games], seats = self._roster.deal(Match(players, seeds[0]))
        if self._roster.memory_size:
            self.memory.reset(games, self._roster.memory_size)
        for game, seed in zip(games.tolist(), seeds, strict=True):
            self.matches[game] = Match(players, seed)
            self.games.start(game, seats, seed)

    def start(self, game: int, match: Match) -> None:
        self.start_alike(np.array([game]), match.players, [match.seed])

    def act(self, ready: Ready) -> tuple[np.ndarray, np.ndarray]:
        """Each ready seat's action, from the network that sits there, and its log-probability."""
        players = _by_row(self._numbers, ready.game, ready.seat)
        if not self._roster.memory_size:
            chosen = self._roster.act(players, ready.obs, ready.mask, None, ready.seat)
        else:
            chosen = self._act_from_memory(players, ready)
        if self._roster.searchers:
            self._roster.search(players, chosen[0], lambda row: self.games.position(int(ready.game[row])))
        return chosen

    def _act_from_memory(self, players: np.ndarray, ready: Ready) -> tuple[np.ndarray, np.ndarray]:
        self.memory.before = self.memory.states[ready.game, ready.seat]
        if self.game.options.deals:  # Each deal is a game of its own, as it is in a tournament.
            self.memory.before[ready.terminal] = 0
        after = self.memory.before.copy()
        chosen = self._roster.act(players, ready.obs, ready.mask, after, ready.seat)
        self.memory.states[ready.game, ready.seat] = after
        return chosen

    def finish(self, result: Result) -> Match:
        """Free a finished game's place, and say who played it."""
        self._failures.add_finished()
        self._freed.add(result.game)
        return self.matches.pop(result.game)
