"""Lets a restarted torchrun job find its unfinished run."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from cleanleague.storage.run_files import RUNS_FOLDER, STATE_FILE
from cleanleague.util.errors import require
from cleanleague.util.files import write_atomically

MARKER_FILE = ".launch"
_DRIFTED = " drifted"
command: list[str] = []  # The script and the flags that were last parsed.


def _launch_id() -> str:
    """The same for every attempt of one torchrun command. Its count of restarts leaves out changes of membership."""
    job = os.environ["TORCHELASTIC_RUN_ID"]
    if job == "none":  # What --rdzv-id is when it is left out.
        job = f"{os.getppid()} {psutil.Process(os.getppid()).create_time()}"
    return hashlib.sha256(repr((job, command)).encode()).hexdigest()


def mark_unfinished(folder: Path, drifted: bool = False) -> None:
    """A run whose ranks drifted apart is not restarted, which would give them the same weights and hide the fault."""
    if command:
        write_atomically(folder / MARKER_FILE, _launch_id() + _DRIFTED * drifted)


def mark_finished(folder: Path) -> None:
    (folder / MARKER_FILE).unlink(missing_ok=True)


def unfinished_run(run_dir: Sequence[str]) -> Path | None:
    for folder in [Path(word).expanduser() for word in run_dir if word != "None"] or RUNS_FOLDER.glob("*"):
        marker = folder / MARKER_FILE
        text = marker.read_text(errors="replace") if os.access(marker, os.R_OK) else ""
        require(text != _launch_id() + _DRIFTED, f"The ranks of {folder} drifted apart, so it is not restarted.")
        if text == _launch_id() and (folder / STATE_FILE).is_file():
            return folder
    return None
