"""Games that are played on positions: objects with the methods of OpenSpiel's `State`, which a search can copy."""

from collections.abc import Iterable
from typing import Any

Position = Any
CHANCE, SIMULTANEOUS = -1, -2  # In place of a seat, from `current_player`.


def chance_outcome(outcomes: Iterable[tuple[int, float]], roll: float) -> int:
    """The one that a roll from 0 to 1 picks. The last takes what is left."""
    for outcome, probability in outcomes:  # noqa: B007
        roll -= probability
        if roll < 0:
            break
    return outcome
