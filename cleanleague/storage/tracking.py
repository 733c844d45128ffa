"""Metrics go to TensorBoard, which is the record, and to W&B, which mirrors it."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from torch.utils.tensorboard import SummaryWriter

from cleanleague.storage.wandb_mirror import WandbMirror

FLUSH_SECONDS = 10
MAX_WAITING_EVENTS = 1000  # So that a slow disk seldom holds training up.
_FILES = "events.out.tfevents.*"


class _QuietWriterThreads:
    """On a full disk the writer's thread dies with a traceback, though the writer's next call raises its error too."""

    def __init__(self) -> None:
        self._report = threading.excepthook

    def __call__(self, failure: threading.ExceptHookArgs) -> None:
        if type(failure.thread).__module__ != EventFileWriter.__module__ or not isinstance(failure.exc_value, OSError):
            self._report(failure)


class Tracker:
    def __init__(self, folder: Path, resumed_step: int | None, mirror: WandbMirror | None) -> None:
        """Readers drop the earlier points past `resumed_step`, which belong to training that was lost."""
        self.mirror, first_step = mirror, 0 if resumed_step is None else resumed_step + 1
        if not isinstance(threading.excepthook, _QuietWriterThreads):
            threading.excepthook = _QuietWriterThreads()
        earlier = set(folder.glob(_FILES))
        self._open(folder, first_step)
        # Files are read in the order of their names, which tell the time only to the second.
        if max(folder.glob(_FILES)) in earlier:
            self._writer.close()
            for misplaced in set(folder.glob(_FILES)) - earlier:
                misplaced.unlink()
            time.sleep(1)
            self._open(folder, first_step)

    def _open(self, folder: Path, first_step: int) -> None:
        self._writer = SummaryWriter(
            str(folder), purge_step=first_step, max_queue=MAX_WAITING_EVENTS, flush_secs=FLUSH_SECONDS
        )
        if first_step:  # TensorBoard takes the first start that it sees for the beginning, and later ones for restarts.
            restart = Event(session_log=SessionLog(status=SessionLog.START))
            self._writer._get_file_writer().add_event(restart, first_step)
        self.flush()

    def log(self, values: Mapping[str, float], step: int) -> None:
        """`step` may be earlier than steps that were logged before."""
        # As one event, since `add_scalar` would open the file once for each value.
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._writer._get_file_writer().add_summary(Summary(value=points), step)
        if self.mirror:
            self.mirror.log({**values, "global_step": step})

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            if self.mirror:
                self.mirror.close()
