"""Signs that a game's results cannot tell its players apart."""

from dataclasses import dataclass

from cleanleague.games.interface import Ready
from cleanleague.rating.tally import Tally
from cleanleague.util.errors import warn

EARLY_GAMES = 50


@dataclass
class Symptoms:
    """Counts over the games that were just played. It gives one warning at most."""

    games: int = 0
    draws: int = 0
    truncated: int = 0
    paid: bool = False
    has_warned: bool = False
    ends_by_clock: bool = False  # Whether that is as it should be, since the score is the result.

    def see(self, ready: Ready, actions: object) -> None:
        self.paid = self.paid or bool(ready.reward.any())
        for result in ready.finished:
            self.games += 1
            self.draws += not result.outcome
            self.truncated += any(step.cut_off_obs is not None for step in result.last_steps)
            self.paid = self.paid or any(step.reward for step in result.last_steps)

    def add(self, other: "Symptoms") -> None:
        self.games += other.games
        self.draws += other.draws
        self.truncated += other.truncated
        self.paid |= other.paid

    def warn_early(self) -> None:
        if self.games >= EARLY_GAMES:
            self._warn(self.draws == self.games, self.truncated == self.games, not self.paid, self.games)

    def warn_at_end(self, tally: Tally) -> None:
        """For a tournament too short for `warn_early`. Of earlier and imported games, only the draws are known."""
        records = [record for _, _, *record in tally.pairs()]
        total = sum(map(sum, records))
        all_seen = self.games == total
        if total:
            all_drawn = total == sum(draws for _, draws, _ in records)
            self._warn(all_drawn, all_seen and self.truncated == total, all_seen and not self.paid, total)

    def _warn(self, all_drawn: bool, all_truncated: bool, none_paid: bool, games: int) -> None:
        signs = [
            (all_drawn, "every game is a draw", "how the game decides its winner"),
            (
                all_truncated and (all_drawn or not self.ends_by_clock),
                "every game is truncated",
                "its time limit, and that it terminates when it is over",
            ),
            (none_paid, "no game has paid a reward", "that it pays its rewards"),
        ]
        found = [sign[1:] for sign in signs if sign[0]]
        if found and not self.has_warned:
            self.has_warned = True
            facts, checks = zip(*found, strict=True)
            effect = " The ratings cannot tell the players apart." * all_drawn
            warn(
                f"After {games:,} games, {' and '.join(facts)}.{effect} "
                f"Unless you expect that of these players, check {', and '.join(checks)}."
            )
