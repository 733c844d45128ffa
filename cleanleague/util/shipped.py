"""Finds the shipped agents. Their folder lies beside the package, both in a checkout and where pip installs it."""

from pathlib import Path

FOLDER = Path(__file__).parents[2] / "pretrained"


def or_shipped(path: Path) -> Path:
    """`pretrained/NAME` means the shipped agent of that name, unless the working directory has such a file."""
    if path.parent == Path(FOLDER.name) and not path.exists() and (FOLDER / path.name).is_file():
        return FOLDER / path.name
    return path
