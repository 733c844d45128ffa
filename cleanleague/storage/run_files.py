"""The names in a run folder, and whether it holds any work."""

import contextlib
import hashlib
import json
import os
import re
import sqlite3
from pathlib import Path
from typing import Any

from cleanleague.games.interface import Game
from cleanleague.util import limits
from cleanleague.util.errors import reading_file, require
from cleanleague.util.files import require_format, require_size

RUNS_FOLDER = Path("runs")
STATE_FILE = "resume.state"
ANCHORS_FILE = "anchors.csv"
FINDINGS_FILE = "exploiters.csv"
FINDINGS_COLUMNS = ("snapshot", "score", "main_score", "verdict", "closed_at")
CONFIG_FILE = "config.json"
CONFIG_VERSION = 1
RATED_IN = "rated in"  # The note in a run's ledger that says to which game its anchors and live ratings belong.


def kept_copy(word: str, kind: str = "maps") -> Path:
    """Where in its folder a run keeps the file that was named by `word`."""
    return Path(kind, hashlib.sha256(os.fsencode(word)).hexdigest()[:8], Path(word).name)


def read_config(folder: Path, fix: str = "Restore it, or start a new run with --pretrain.") -> dict[str, Any]:
    path = folder / CONFIG_FILE
    require(path.is_file(), f"{folder} has no {CONFIG_FILE}, so it is not a run. Give --resume a folder under runs/.")
    require_size(path, limits.MAX_CONFIG_BYTES, fix)
    content = path.read_bytes()
    with reading_file(lambda error: f"{path} is damaged ({error}). {fix}"):
        config: dict[str, Any] = json.loads(content)
        require_format(path, config["format_version"], CONFIG_VERSION)
        config["args"] = dict(config["args"])
    return config


def _ledger_rows(folder: Path, query: str) -> list[Any]:
    """No rows if the run has no ledger yet."""
    if not (ledger := folder / "ledger.sqlite").exists():
        return []
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        has_tables = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'games'").fetchone()
        return database.execute(query).fetchall() if has_tables else []


def rules_of(game: Game) -> Any:
    """The game's name and settings, in the form that a ledger has them."""
    return json.loads(json.dumps({"game": game.name, **game.settings}))


def was_rated_in(folder: Path, game: Game) -> bool:
    """Whether a run's anchors and live ratings are those of this game, with its rules and bots as they are now."""
    noted = _ledger_rows(folder, f"SELECT json FROM notes WHERE name = '{RATED_IN}'")
    # An older run has no note. Its anchors can be trusted if it was only ever rated in this game.
    played = "SELECT json FROM settings WHERE id IN (SELECT settings FROM games WHERE training_step IS NULL)"
    return [json.loads(text) for (text,) in noted or _ledger_rows(folder, played)] == [rules_of(game)]


def has_later_model(folder: Path | None, player: str, step: int) -> bool:
    saved = (path.stem.rpartition("_") for path in folder.glob("models/*")) if folder else ()
    return any(name == player and number.isdecimal() and int(number) > step for name, _, number in saved)


def holds_training(folder: Path) -> bool:
    """False for a run that was killed before its first save, which has at most its config and starting weights."""
    players = [path.relative_to(folder) for name in ("models", "pool") for path in (folder / name).glob("[!.]*")]
    only_starts = all(re.fullmatch(r"pool/main\d*_0\.safetensors", path.as_posix()) for path in players)
    is_unused = not players or (only_starts and (folder / CONFIG_FILE).exists())
    return (folder / STATE_FILE).exists() or not is_unused or bool(_ledger_rows(folder, "SELECT 1 FROM games LIMIT 1"))
