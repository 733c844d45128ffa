"""`numba.njit` with a cache that is safe to leave on.

numba builds callees and constants into a function, yet watches only that function's own file. So compiled code is kept
here in a folder that is named after all the source it can reach: its own folder, those round it, and the games.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numba
from numba.core.caching import FunctionCache

from cleanleague.util.files import cache_folder

PACKAGE = Path(__file__).absolute().parents[1]
MAX_FOLDERS = 40  # One version of the package fills about seven.
LOCK_SECONDS = 10  # After that, a process compiles for itself.
_SOURCE = "[!.]*.py"  # Editors keep their locks in hidden files.


class _LockedFiles:
    """numba numbers a function's files by its index, so two writers at once could swap two signatures' code for good.

    Each file holds its own key too, since a writer may be killed after the index names a file that is left over.
    """

    def __init__(self, files: Any, folder: str) -> None:
        self._files, self.flush = files, files.flush
        self._lock = filelock.FileLock(Path(folder, ".lock"), timeout=LOCK_SECONDS)

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError), self._lock:  # On a full disk, the next run compiles again.
            self._files.save(key, (key, data))

    def load(self, key: Any) -> Any:
        found = None
        with contextlib.suppress(OSError), self._lock:
            found = self._files.load(key)
        return found[1] if found and found[0] == key else None


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _LockedFiles(self._cache_file, self.cache_path)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # Its folder may have gone, with no way to make it again.
            super().save_overload(signature, compiled)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Use it as `@jit`, or with njit's options. Where nothing can be written, each process compiles for itself."""
    if function is None:
        return functools.partial(jit, **options)
    compiled = numba.njit(**options)(function)
    users_setting = numba.config.CACHE_DIR
    try:
        with contextlib.suppress(OSError, RuntimeError):  # numba's word for having nowhere to write.
            if folder := _folder_for(Path(function.__code__.co_filename).absolute().parent):
                numba.config.CACHE_DIR = str(folder)
                cache = _Cache(function)
                if Path(cache.cache_path).is_relative_to(folder):  # Or numba has turned to a place of its own.
                    compiled._cache = cache
    finally:
        numba.config.CACHE_DIR = users_setting
    return compiled


def _folder_for(home: Path) -> Path | None:
    """None after an edit during this process, whose modules may then be a mix of old and new."""
    files = {**_sources_in(PACKAGE / "games", f"**/{_SOURCE}")}
    for folder in (home, *(parent for parent in home.parents if parent.is_relative_to(PACKAGE))):
        files |= _sources_in(folder, _SOURCE)
    if any(file.stat().st_mtime_ns != modified for file, (modified, _) in files.items()):
        return None
    digest = hashlib.sha256(b"".join(digest for _, digest in files.values()))
    return _writable_folder(f"{digest.hexdigest()[:20]}-keyed")  # Earlier releases cannot read these files.


@functools.cache
def _sources_in(folder: Path, pattern: str) -> dict[Path, tuple[int, bytes]]:
    """Each file's time and hash, as this process first saw them."""
    files = sorted(folder.glob(pattern))
    return {file: (file.stat().st_mtime_ns, hashlib.sha256(file.read_bytes()).digest()) for file in files}


@functools.cache
def _writable_folder(name: str) -> Path | None:
    chosen = [Path(numba.config.CACHE_DIR).absolute() / "cleanleague-compiled"] if numba.config.CACHE_DIR else []
    for base in (*chosen, PACKAGE / "__pycache__" / "compiled", cache_folder() / "compiled"):
        folder = base / name
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        with contextlib.suppress(OSError):  # Another process may be clearing out too.
            os.utime(folder)
            for unused in sorted(base.iterdir(), key=os.path.getmtime)[:-MAX_FOLDERS]:
                shutil.rmtree(unused)
        return folder
    return None
