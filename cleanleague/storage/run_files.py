"""The names in a run folder, and whether it holds any work."""

import contextlib
import hashlib
import json
import os
import re
import sqlite3
from pathlib import Path
from typing import Any

from cleanleague.util import limits
from cleanleague.util.errors import UserError, require
from cleanleague.util.files import require_format, require_size

RUNS_FOLDER = Path("runs")
STATE_FILE = "resume.state"
ANCHORS_FILE = "anchors.csv"
FINDINGS_FILE = "exploiters.csv"
FINDINGS_COLUMNS = ("snapshot", "score", "main_score", "verdict", "closed_at")
CONFIG_FILE = "config.json"
CONFIG_VERSION = 1


def kept_copy(word: str, kind: str = "maps") -> Path:
    """Where in its folder a run keeps the file that was named by `word`."""
    return Path(kind, hashlib.sha256(os.fsencode(word)).hexdigest()[:8], Path(word).name)


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    require(path.is_file(), f"{folder} has no {CONFIG_FILE}, so it is not a run. Give --resume a folder under runs/.")
    require_size(path, limits.MAX_CONFIG_BYTES, "Restore it, or start a new run with --pretrain.")
    try:
        config: dict[str, Any] = json.loads(path.read_bytes())
        require_format(path, config["format_version"], CONFIG_VERSION)
        config["args"] = dict(config["args"])
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or start a new run with --pretrain.") from None
    return config


def _has_games(ledger: Path) -> bool:
    if not ledger.exists():
        return False
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        has_table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'games'").fetchone()
        return bool(has_table and database.execute("SELECT 1 FROM games").fetchone())


def holds_training(folder: Path) -> bool:
    """False for a run that was killed before its first save, which has at most its config and starting weights."""
    players = [path.relative_to(folder) for name in ("models", "pool") for path in (folder / name).glob("[!.]*")]
    only_starts = all(re.fullmatch(r"pool/main\d*_0\.safetensors", path.as_posix()) for path in players)
    is_unused = not players or (only_starts and (folder / CONFIG_FILE).exists())
    return (folder / STATE_FILE).exists() or not is_unused or _has_games(folder / "ledger.sqlite")
