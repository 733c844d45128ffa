"""The frozen opponents: who is in the pool, who leaves a full one, and their files."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cleanleague.play.roster import Roster
from cleanleague.storage.checkpoints import SUFFIX, Checkpoint
from cleanleague.util.errors import require
from cleanleague.util.files import plain_name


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


def snapshot_files(folder: Path) -> list[Path]:
    """Any other file in the pool is the user's, and is left alone."""
    return [path for path in (folder / "pool").glob(f"[!.]*_*{SUFFIX}") if path.stem.rpartition("_")[2].isdecimal()]


class Pool:
    """Its members are seated in the roster, and lie in `unwritten` until the run's folder has them."""

    def __init__(self, roster: Roster) -> None:
        self.snapshots: list[Snapshot] = []  # Oldest first.
        self.fixed_opponents: list[str] = []
        self.unwritten: dict[Path, Checkpoint] = {}  # By path within the run folder.
        self._roster = roster

    def add_fixed(self, name: str, checkpoint: Checkpoint) -> None:
        self._roster.add_checkpoint(name, checkpoint)
        self.fixed_opponents.append(name)
        self.unwritten[Path("opponents", name + SUFFIX)] = checkpoint

    def add_snapshot(self, name: str, checkpoint: Checkpoint) -> None:
        self._seat_snapshot(name, checkpoint)  # Its weights are in place before it is listed.
        self.unwritten[Path("pool", name + SUFFIX)] = checkpoint
        self.snapshots.append(Snapshot(name, checkpoint.player, checkpoint.global_step))

    def _seat_snapshot(self, name: str, checkpoint: Checkpoint) -> None:
        # It samples as the learner does. A greedy copy would beat the very learner that it was taken from.
        self._roster.add(name, checkpoint.build(self._roster.game), checkpoint.action_repeat, False, checkpoint.classic)

    def write_files(self, folder: Path) -> None:
        for path, checkpoint in self.unwritten.items():
            checkpoint.save(folder / path)
        self.unwritten.clear()

    def remove_old_files(self, folder: Path, learners: Collection[str]) -> None:
        for path in snapshot_files(folder):
            if path.stem not in self._roster.members and path.stem.rpartition("_")[0] in learners:
                path.unlink()

    def state(self) -> dict[str, Any]:
        return {"snapshots": [list(snapshot) for snapshot in self.snapshots], "fixed_opponents": self.fixed_opponents}

    def restore(self, state: dict[str, Any], folder: Path, load: Callable[[Path, bool], Checkpoint]) -> None:
        def read(subfolder: str, name: str) -> Checkpoint:
            path = folder / subfolder / (plain_name(name) + SUFFIX)
            require(path.is_file(), f"{path} is missing from the run. Put it back, or start anew with --pretrain.")
            return load(path, subfolder == "opponents")

        self.snapshots[:] = [Snapshot(*snapshot) for snapshot in state["snapshots"]]
        self.fixed_opponents[:] = state["fixed_opponents"]
        for snapshot in self.snapshots:
            self._seat_snapshot(snapshot.name, read("pool", snapshot.name))
        for name in self.fixed_opponents:
            self._roster.add_checkpoint(name, read("opponents", name))
