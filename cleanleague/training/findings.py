"""What each exploiter had found when it was frozen, and whether the main agent has since closed that hole."""

from dataclasses import astuple, dataclass
from typing import Any

from cleanleague.storage.checkpoints import MAIN
from cleanleague.training.payoff import Payoff

LEAST_GAMES = 50  # Before the main agent's score against a snapshot is believed.
EVEN_SCORE = 0.5


@dataclass
class Finding:
    snapshot: str
    player: str
    score: float  # Its lowest against its targets, when it was frozen.
    is_hole: bool
    main_score: float | None = None  # The main agent's latest against it.
    closed_at: int | None = None

    @property
    def global_step(self) -> int:
        return int(self.snapshot.rpartition("_")[2])

    @property
    def verdict(self) -> str:
        return "no hole" if not self.is_hole else "open" if self.closed_at is None else "closed"


class Findings(list[Finding]):
    """Oldest first."""

    def latest(self, player: str) -> Finding | None:
        return next((each for each in reversed(self) if each.player == player), None)

    def follow(self, payoff: Payoff, global_step: int) -> None:
        """A hole is closed once the main agent is level with the snapshot that found it."""
        for each in self:
            if (record := payoff.record(MAIN, each.snapshot)).games >= LEAST_GAMES:
                each.main_score = record.score
                if each.is_hole and each.closed_at is None and record.score >= EVEN_SCORE:
                    each.closed_at = global_step

    def state(self) -> list[list[Any]]:
        return [list(astuple(each)) for each in self]
