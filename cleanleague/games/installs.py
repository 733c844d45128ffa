"""Puts a game's engine or server, once, into a cache that any number of processes can share."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock

from cleanleague.util.errors import UserError
from cleanleague.util.files import CACHE_SETTING

LIST_FILE = "files.txt"  # A line for each file: its size, which earlier releases left out for Showdown, and its name.


def is_installed(folder: Path) -> bool:
    """Clusters sweep old files out of caches, one by one."""
    try:
        lines = (folder / LIST_FILE).read_text(encoding="utf-8").splitlines()
        listed = [line.split(" ", 1) if line[:1].isdigit() else ["", line] for line in lines]
        return bool(listed) and all(size in ("", str((folder / name).stat().st_size)) for size, name in listed)
    except (OSError, ValueError):
        return False


def install_once(title: str, folder: Path, fill: Callable[[Path], Iterable[Path]]) -> Path:
    """`fill` is given an empty folder, and returns the files in it that must not go missing."""
    if is_installed(folder):  # Takes no lock, so a full cache may be read-only.
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_name(f"{folder.name}.lock")):
            if not is_installed(folder):
                _replace(folder, fill)
    except OSError as error:
        raise UserError(
            f"Cannot unpack {title} into {folder.parent} ({error}). Set {CACHE_SETTING} to another folder."
        ) from None
    return folder


def _replace(folder: Path, fill: Callable[[Path], Iterable[Path]]) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        lines = [f"{file.stat().st_size} {file.relative_to(partial)}\n" for file in fill(partial)]
        (partial / LIST_FILE).write_text("".join(lines), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
