"""Files: writing them so that a reader or a crash never meets half of one, checking them, and the cache folder."""

import contextlib
import os
from pathlib import Path

import platformdirs

from cleanleague.util.errors import require

PARTIAL_SUFFIX = ".partial"
CACHE_SETTING = "CLEANLEAGUE_CACHE"
# Among the many code pages that chardet knows, a few accented names would be too little to choose by.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Or chardet would take a short text for binary, just for DOS's end-of-file mark or a terminal's colour code.
_BLANK_CONTROLS = bytes.maketrans(b"\x1a\x1b", b"  ")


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


def cache_folder() -> Path:
    """Where engines, compiled code and the records of what this user has named are kept."""
    return Path(os.environ.get(CACHE_SETTING) or platformdirs.user_cache_dir("cleanleague")).expanduser().absolute()


def encoding_of(content: bytes) -> str | None:
    """Python's name for the encoding, or None for what is not text. A damaged file may still fail to decode."""
    import chardet  # Imported late, since most runs read no file of the user's.

    whole = content.translate(_BLANK_CONTROLS)
    return chardet.detect(whole, max_bytes=len(whole) + 1, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
