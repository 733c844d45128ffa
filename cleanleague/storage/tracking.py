"""Metrics go to TensorBoard, which is the record, and to W&B, which mirrors it."""

from collections.abc import Mapping
from pathlib import Path

from cleanleague.storage.events import EventFile
from cleanleague.storage.wandb_mirror import WandbMirror


class Tracker:
    def __init__(self, folder: Path, resumed_step: int | None, mirror: WandbMirror | None) -> None:
        # Points past the restored step belong to training that was lost.
        self._events = EventFile(folder, 0 if resumed_step is None else resumed_step + 1)
        self.mirror = mirror

    def log(self, values: Mapping[str, float], step: int) -> None:
        """`step` may be earlier than steps that were logged before."""
        self._events.add_scalars(values, step)
        if self.mirror:
            self.mirror.log({**values, "global_step": step})

    def flush(self) -> None:
        self._events.flush()

    def close(self) -> None:
        try:
            self._events.close()
        finally:
            if self.mirror:
                self.mirror.close()
