"""Finds where a run's models stand among the MCTS bots, in a small share of the run's time."""

import contextlib
import time
from pathlib import Path

from cleanleague.games.interface import Game
from cleanleague.games.table_batch import between_games
from cleanleague.rating.breakdowns import Record
from cleanleague.rating.matches import nth_match, play_matches
from cleanleague.storage.checkpoints import load_checkpoint

RUNGS = ("mcts10", "mcts100", "mcts1000", "mcts10000")
SHARE = 0.1  # Of the run's time. Half of it is kept for the last model.
FEW_GAMES, MOST_GAMES = 10, 100  # Against one rung.
BEATEN = 0.7  # After a few games with this score, the next rung is tried.


class _OutOfTime(BaseException):
    """It is no `Exception`, which would count as a game's failure."""


def climb(game: Game, path: Path, agent: str, seed: int, first: int, seconds: float) -> tuple[dict[str, Record], float]:
    """From the rung numbered `first`, for no more than `seconds`. Returns the records, and the time left over."""
    deadline, checkpoint, records = time.monotonic() + seconds, load_checkpoint(path, agent), dict[str, Record]()

    def stop_if_late() -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    with contextlib.ExitStack() as stack, contextlib.suppress(_OutOfTime):
        stack.callback(between_games.reset, between_games.set(stop_if_late))
        for bot in filter(game.is_mcts, RUNGS[first:]):
            outcomes: list[int] = []
            for number in range(MOST_GAMES // 2):  # A pair at a time, so that the seats stay even.
                pair = [
                    nth_match(game, seats, number, seed) for seats in ((checkpoint.key, bot), (bot, checkpoint.key))
                ]
                rows = play_matches(game, {checkpoint.key: checkpoint}, pair, quiet=True)
                outcomes += [-row.outcome if row.first == bot else row.outcome for row in rows]
                if outcomes:
                    records[bot] = Record(*map(outcomes.count, (1, 0, -1)))
                if len(outcomes) >= FEW_GAMES and records[bot].share >= BEATEN and bot != RUNGS[-1]:
                    break
            else:
                break
    return records, deadline - time.monotonic()


class Ladder:
    """Decides which models climb, from where and for how long."""

    def __init__(self) -> None:
        self.records: dict[str, dict[str, Record]] = {}  # By model.
        self._spent: float | None = None
        self._least_seconds, self._first = 1.0, 0

    def allow(self, seconds: float, progress: tuple[float, float]) -> tuple[int, float] | None:
        """`climb`'s last two arguments, for a model that was saved at `seconds`. None if it has to go without."""
        if self._spent is None:  # A resumed run has had its earlier share.
            self._spent = SHARE / 2 * seconds * progress[0] / (progress[1] or 1)
        is_last = progress[1] >= 1
        allowed = SHARE * seconds * (1 if is_last else 0.5) - self._spent
        if allowed < (0.5 if is_last else self._least_seconds):
            return None
        self._spent += allowed
        return self._first, allowed

    def add(self, model: str, records: dict[str, Record], seconds_left: float) -> None:
        self._spent = (self._spent or 0) - seconds_left
        self.records |= {model: records} if records else {}
        played = [bot for bot, record in records.items() if record.games >= FEW_GAMES]
        if played:
            self._first = max(0, RUNGS.index(played[-1]) - (records[played[-1]].share < 1 - BEATEN))
            self._first += records[played[-1]].share >= 0.9 and played[-1] == RUNGS[0]
        else:  # So fewer models climb, each with the time for a result.
            self._least_seconds *= 2

    @property
    def latest(self) -> str:
        """For the progress line."""
        records = next(reversed(self.records.values()), {})
        return "".join(f"  {bot} {each.share:.0%} of {each.games}" for bot, each in records.items())

    def sentence(self, model: str) -> str:
        if not (records := self.records.get(model)):
            return "The run was too short to meet MCTS in a tenth of its time. Rate it with --bots mcts100.\n"
        parts = [
            f"{each.share:.0%} against {bot} ({each.wins}-{each.draws}-{each.losses})" for bot, each in records.items()
        ]
        return f"On the MCTS ladder it scores {', '.join(parts)}, in wins, draws and losses.\n"
