"""TensorBoard's event files. torch's writer uses a thread, which on a full disk dies with a traceback of its own."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FLUSH_SECONDS = 10.0


class EventFile:
    def __init__(self, folder: Path, first_step: int) -> None:
        """Readers drop the points of earlier files from `first_step` on."""
        seconds, rest = divmod(time.time_ns(), 10**9)
        self._path = folder / f"events.out.tfevents.{seconds}.{rest:09}.{os.getpid()}"  # They are read in this order.
        self._waiting = io.BytesIO()
        self._add(Event(file_version="brain.Event:2"))
        # TensorBoard takes the first start that it sees for the beginning, and only later ones for restarts.
        for step in (first_step, first_step) if first_step else (0,):
            self._add(Event(step=step, session_log=SessionLog(status=SessionLog.START)))
        self.flush()

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._add(Event(step=step, summary=Summary(value=points)))
        if time.monotonic() > self._flush_at:
            self.flush()

    def flush(self) -> None:
        self._flush_at = time.monotonic() + FLUSH_SECONDS
        records, self._waiting = self._waiting.getvalue(), io.BytesIO()
        if records:
            with self._path.open("ab") as file:
                file.write(records)

    def _add(self, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._waiting).write(event.SerializeToString())
