"""Installs the Showdown server with npm, into a cache that any number of processes can share."""

import shutil
import subprocess
from pathlib import Path

import filelock

from cleanleague.util.cache import CACHE_SETTING, cache_folder
from cleanleague.util.errors import UserError, require

VERSION = "0.11.11"
# They pin the server and all that it needs. After a change to package.json, run this in their folder:
# npm install --package-lock-only --omit-lockfile-registry-resolved --ignore-scripts
_NPM_FILES = ("package.json", "package-lock.json")
COMMAND = "python -m cleanleague.games.showdown.install"
PACKAGE = Path("node_modules", "pokemon-showdown")
# The package comes built. Its optional parts and its scripts would compile code or download programs.
_NPM_FLAGS = "--omit=optional --omit=dev --ignore-scripts --no-audit --no-fund --no-update-notifier"
# Only launch.js sets this variable, so the installed copy cannot start with the server's own open defaults.
_CONFIG = "module.exports = require(process.env.CLEANLEAGUE_SHOWDOWN_CONFIG);\n"


def find_program(name: str) -> str:
    path = shutil.which(name)
    require(path, f"Showdown's server needs {name}, which is not on the PATH. Install Node.js 18 or later, with npm.")
    return str(path)


def server_folder() -> Path:
    folder = _folder()
    require(_is_whole(folder), f"Showdown's server is not installed in {folder.parent}. Run: {COMMAND}")
    return folder / PACKAGE


def install() -> Path:
    folder = _folder()
    if _is_whole(folder):  # Takes no lock, so a full cache may be read-only.
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_name(f"{folder.name}.lock")):
            if not _is_whole(folder):
                _fetch(folder)
    except OSError as error:
        raise UserError(
            f"Cannot install Showdown into {folder.parent} ({error}). Set {CACHE_SETTING} to another folder."
        ) from None
    return folder


def _folder() -> Path:
    return cache_folder() / f"pokemon-showdown-{VERSION}"


def _is_whole(folder: Path) -> bool:
    """Clusters sweep old files out of caches, one by one."""
    try:
        names = (folder / "files.txt").read_text(encoding="utf-8").splitlines()
    except (OSError, ValueError):
        return False
    return bool(names) and all((folder / name).is_file() for name in names)


def _fetch(folder: Path) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    command = [find_program("npm"), "ci", f"--prefix={partial}", *_NPM_FLAGS.split()]
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        for name in _NPM_FILES:
            shutil.copyfile(Path(__file__).with_name(name), partial / name)
        npm = subprocess.run(command, cwd=partial, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        require(
            npm.returncode == 0,
            f"npm could not install Showdown's server. Check the network and npm's registry.\n{npm.stderr.strip()}",
        )
        for name in ("logs", "config/chat-plugins"):
            (partial / PACKAGE / name).mkdir(parents=True, exist_ok=True)
        (partial / PACKAGE / "config" / "config.js").write_text(_CONFIG)
        names = (f"{path.relative_to(partial)}\n" for path in partial.rglob("*.js*") if path.is_file())
        (partial / "files.txt").write_text("".join(names), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


if __name__ == "__main__":
    from cleanleague.util.exits import run_script

    run_script(lambda: print(f"Showdown's server is installed in {install()}"))
