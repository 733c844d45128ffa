"""What each main exploiter had found when it was frozen, and whether that still works against the main agent."""

import contextvars
from dataclasses import dataclass

from cleanleague.games.interface import Game
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.rating.payoff import Payoff
from cleanleague.storage.checkpoints import MAIN, Checkpoint

TEST_GAMES, SLOW_TEST_GAMES = 200, 30


@dataclass
class Finding:
    snapshot: str
    player: str
    score: float  # Against its target, when it was frozen.
    is_hole: bool
    main_score: float | None = None  # That of `main` against it, in the latest test.
    closed_at: int | None = None
    main: str = MAIN  # The main agent that its target was a copy of.

    @property
    def verdict(self) -> str:
        return "no hole" if not self.is_hole else "open" if self.closed_at is None else "closed"


def score_against(game: Game, main: Checkpoint, exploiter: Checkpoint, by_score: bool, seed: int) -> float:
    """The main agent's score in fresh games from the game's real start, as matchmaking reckons scores."""
    matches = both_seats(game, MAIN, "exploiter", (SLOW_TEST_GAMES if game.slow else TEST_GAMES) // 2, seed)
    players = {MAIN: main, "exploiter": exploiter}
    # In a new context, the run's clock does not cut these games short.
    rows = contextvars.Context().run(play_matches, game, players, matches, quiet=True, openings=False)
    half, payoff = len(rows) // 2, Payoff.of(game, by_score)
    for row in (row for both in zip(rows[:half], rows[half:], strict=False) for row in both):  # Old results fade.
        payoff.add_row(MAIN, row)
    return payoff.record(MAIN, "exploiter").score
