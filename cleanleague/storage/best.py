"""best.json, which names the checkpoint to keep, and how a run's folder leads to that checkpoint."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from cleanleague.storage.checkpoints import MAIN
from cleanleague.storage.run_files import has_later_model
from cleanleague.util.errors import UserError, printable, require, warn
from cleanleague.util.files import require_format, write_atomically

BEST_FILE, FORMAT_VERSION = "best.json", 1


def write_best(folder: Path, name: str, path: Path, **facts: Any) -> None:
    """The relative path still holds when a run is moved or copied along with its ratings."""
    best = {"format_version": FORMAT_VERSION, "name": name, "path": str(path.resolve()), **facts}
    best |= {"relative_path": os.path.relpath(path.resolve(), folder.resolve()), "sha256": _digest(path)}
    write_atomically(folder / BEST_FILE, json.dumps(best, indent=2) + "\n")


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def rated_best(given: Path) -> Path | None:
    """The checkpoint that a best.json names, or that the newest rating chose from among those in a folder."""
    named = [each for each in (given, given / BEST_FILE) if each.name == BEST_FILE and each.is_file()]
    nearby = [given / "models", given, *given.absolute().parents[:3]] if given.is_dir() else []
    found = [file for folder in nearby for file in folder.glob(f"ratings/*/{BEST_FILE}")]
    for file in named or sorted(found, key=lambda file: -file.stat().st_mtime):
        try:
            best = json.loads(file.read_bytes())
            require_format(file, best.get("format_version", 1), FORMAT_VERSION)
            path = (file.parent / best.get("relative_path", best["path"])).resolve()
            path, rated_step = path if path.exists() else Path(best["path"]), int(best.get("last_step", 2**63))
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{file} is damaged ({error!r}). Delete it, or rate the checkpoints again.") from None
        if not named and not path.resolve().is_relative_to(given.resolve()):
            continue
        if not named and best.get("only_evals"):
            warn(f"{file} chose only among those in --evals, so it is not followed. Rate the whole run again.")
            continue
        is_same = path.is_file() and best.get("sha256") in (None, _digest(path))
        require(is_same, f"{file} chose {path}, which has since gone or changed. Rate the run again, or name a file.")
        if not best.get("only_evals") and has_later_model(path.parent.parent, MAIN, rated_step):
            warn(f"The run has later models than {file} knows. Rate it again to give them a chance.")
        print(printable(f"Taking {path}, the checkpoint to keep by {file}."), flush=True)
        return path
    return None


def checkpoint_for(given: Path) -> Path:
    """A checkpoint stands for itself, and a rated run for its best."""
    best = rated_best(given)
    require(
        best or not given.is_dir(),
        f"No rating has chosen a checkpoint of {given}. Name a file, or run: trueskill_eval.py --models-dir {given}",
    )
    return best or given
