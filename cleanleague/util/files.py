"""Writing files so that a reader, or a crash, never meets half of one."""

import contextlib
import os
from pathlib import Path

from cleanleague.util.errors import require

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        with contextlib.suppress(OSError):  # So that the new name outlasts a power cut. Not every system allows it.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def plain_name(name: str) -> str:
    """For a name from a file that becomes part of a path, and so must not lead out of its folder."""
    if Path(name).name != name:
        raise ValueError(f"{name!r} is not a plain name")
    return name


def remove_partial_files(folder: Path) -> None:
    """Those that a killed writer left. Only the holder of the folder's lock may call this."""
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()


def require_size(path: Path, most_bytes: int, advice: str) -> None:
    require(path.stat().st_size <= most_bytes, f"{path} is larger than the limit of {most_bytes >> 20:,} MB. {advice}")


def require_format(path: Path, found: int, newest: int) -> None:
    """Refuse a file that a later release wrote, since it could be misread."""
    require(
        found <= newest,
        f"{path} has format version {found}, and this cleanleague reads up to {newest}. Upgrade cleanleague.",
    )
