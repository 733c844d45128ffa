"""Counts the games that ended without a result, and says when there are too many to go on."""

import itertools
from collections import deque

from cleanleague.util.errors import UserError, warn

WINDOW = 100


class GamesFailing(UserError):
    """Most of the latest games failed."""


class Failures:
    def __init__(self, quiet: bool = False) -> None:
        self.dropped = 0
        self.first_report = ""
        self._quiet = quiet
        self._failed: deque[bool] = deque(maxlen=WINDOW)

    def add_finished(self, count: int = 1) -> None:
        if self._failed:  # Games before the first failure make no difference.
            self._failed.extend(itertools.repeat(False, count))

    def add(self, report: str) -> None:
        """A game without a report only went down with another, so it is counted but not blamed."""
        self.dropped += 1
        if not report:
            return
        self.show(report)
        self._failed.append(True)
        if sum(self._failed) > WINDOW // 2:
            cause = next(line for line in reversed(report.strip().splitlines()) if not line.startswith(" "))
            raise GamesFailing(f"Most of the last {WINDOW} games failed. Mend the cause. The latest: {cause}")

    def show(self, report: str) -> None:
        if report and not self.first_report:
            self.first_report = report
            if not self._quiet:
                warn(f"A game failed, and was dropped. Later ones are only counted.\n{report.rstrip()}")
