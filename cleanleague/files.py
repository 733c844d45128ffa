"""Writing files so that a reader, or a crash, never meets half of one."""

import os
from pathlib import Path

from cleanleague.errors import require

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
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def require_format(path: Path, found: int, newest: int) -> None:
    """Refuse a file that a later release wrote, since it could be misread."""
    require(
        found <= newest,
        f"{path} has format version {found}, and this cleanleague reads up to {newest}. Upgrade cleanleague.",
    )
