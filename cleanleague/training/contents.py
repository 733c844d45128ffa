"""The names in a run folder, and whether it holds any work."""

import contextlib
import re
import sqlite3
from pathlib import Path

from cleanleague.training.args import CONFIG_FILE

RUNS_FOLDER = Path("runs")
STATE_FILE = "resume.state"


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
