"""The names in a run folder, and what they tell without opening anything."""

from pathlib import Path

RUNS_FOLDER = Path("runs")
STATE_FILE = "resume.state"


def holds_training(folder: Path) -> bool:
    """False for a run that was killed before its first save, which has at most its starting weights."""
    players = (path for name in ("models", "pool") for path in (folder / name).glob("[!.]*"))
    return (folder / STATE_FILE).exists() or any(
        path.parent.name == "models" or not path.stem.endswith("_0") for path in players
    )
