"""Readers for the files in which other programs keep their results."""

from typing import NamedTuple


class Games(NamedTuple):
    """Games between two players that all ended alike. Outcome and score are the first player's."""

    player: str
    opponent: str
    outcome: int
    times: int = 1
    score: float | None = None
