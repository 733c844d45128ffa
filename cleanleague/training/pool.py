"""Which frozen opponent leaves a full pool."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Snapshot(NamedTuple):
    name: str
    player: str  # The learner that it was taken from.
    global_step: int


def least_needed(snapshots: Sequence[Snapshot], scores: np.ndarray) -> Snapshot:
    """The one to drop from `snapshots`, which run from oldest to newest. `scores` are the main agent's against them.

    The newest, the oldest and the hardest third stay, in that order of right. Of the rest, the one goes whose
    neighbours lie closest together, so that the survivors spread evenly over the run.
    """
    newest = len(snapshots) - 1
    hardest = np.argsort(scores, kind="stable")[: len(snapshots) // 3].tolist()
    protected = list(dict.fromkeys([newest, 0, *hardest]))[:newest]
    steps = [snapshot.global_step for snapshot in snapshots]
    candidates = [index for index in range(newest) if index not in protected]
    return snapshots[min(candidates, key=lambda index: steps[index + 1] - steps[max(index - 1, 0)])]
