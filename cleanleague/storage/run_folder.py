"""A run's folder: its name, its lock, its config and its resume state."""

import contextlib
import importlib.metadata
import io
import json
import platform
import sys
import time
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import psutil
import torch

from cleanleague.games.interface import Game
from cleanleague.games.names import folder_name
from cleanleague.storage.run_files import (
    CONFIG_FILE,
    CONFIG_VERSION,
    RUNS_FOLDER,
    STATE_FILE,
    holds_training,
    kept_copy,
)
from cleanleague.util.errors import UserError, is_out_of_memory, reading_file, require
from cleanleague.util.files import remove_partial_files, require_format, require_size, write_atomically
from cleanleague.util.version import VERSION

STATE_VERSION = 2  # Version 1, which names the weights as checkpoints do, reads as it is.


def new_run_folder(env_id: str, exp_name: str, seed: int) -> Path:
    stamp = int(time.time())
    while True:  # A sweep may start several runs with one name and seed in the same second.
        path = RUNS_FOLDER / f"{folder_name(env_id)}__{exp_name}__{seed}__{stamp}"
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            stamp += 1


def read_state(folder: Path) -> dict[str, Any]:
    path = folder / STATE_FILE
    advice = "Start a new run from one of its models with --pretrain."
    require(path.is_file(), f"{folder} has no {STATE_FILE} to resume from. {advice}")
    require_size(path, psutil.virtual_memory().total, advice)
    with reading_file(lambda _: f"{path} is damaged or was not written by cleanleague. {advice}"):
        with zipfile.ZipFile(path) as archive:  # Ours are never compressed, and torch does not test the checksums.
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size or archive.testzip():
                raise ValueError
        with warnings.catch_warnings(action="ignore"):
            state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        require_format(path, int(state["format_version"]), STATE_VERSION)
    return state


@contextlib.contextmanager
def reading_state(folder: Path) -> Iterator[None]:
    """For the code that takes a state apart, since a file that loads may still hold anything."""
    try:
        yield
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, AssertionError) as error:
        if is_out_of_memory(error) or str(error).startswith("CUDA error"):  # The machine's fault, and not the file's.
            raise
        raise UserError(
            f"{folder / STATE_FILE} does not fit this run or this script ({' '.join(repr(error).split())[:200]}). "
            "Start a new run from one of its models with --pretrain."
        ) from None


class RunFolder:
    """Held by one trainer at a time."""

    def __init__(self, path: Path, resuming: bool) -> None:
        self.path = path
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self.path / ".lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another trainer is using {self.path}. Stop it first, or use another folder.") from None
        if not resuming and holds_training(self.path):
            self.close()
            raise UserError(f"{self.path} already holds a run. Carry it on with --resume, or use another --run-dir.")
        for name in (".", "models", "pool", "opponents"):
            remove_partial_files(self.path / name)

    def write_config(self, run_id: str, flags: dict[str, Any], world_size: int, training_bots: Sequence[str]) -> None:
        versions = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "numba")}
        config = {
            "format_version": CONFIG_VERSION,
            "run_id": run_id,
            "script": Path(sys.argv[0]).name,
            "world_size": world_size,
            "needs_gpu": bool(flags["cuda"]),
            "args": flags | {"resume": None},
            "training_bots": training_bots,
            "versions": {"cleanleague": VERSION, "python": platform.python_version(), **versions},
        }
        write_atomically(self.path / CONFIG_FILE, json.dumps(config, indent=2) + "\n")

    def keep_maps(self, game: Game) -> None:
        for word, content in game.own_files.items():
            if not Path(word).is_relative_to(self.path / "maps"):
                write_atomically(self.path / kept_copy(word), content)

    def write_state(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save({"format_version": STATE_VERSION, **state}, buffer)
        write_atomically(self.path / STATE_FILE, buffer.getvalue())

    def close(self) -> None:
        self._lock.release()
