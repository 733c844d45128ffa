"""Installs the Showdown server with npm, into a cache that any number of processes can share."""

import shutil
import subprocess
from pathlib import Path

from cleanleague.games.installs import install_once, is_installed
from cleanleague.util.errors import require
from cleanleague.util.exits import run_script
from cleanleague.util.files import cache_folder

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
    require(is_installed(folder), f"Showdown's server is not installed in {folder.parent}. Run: {COMMAND}")
    return folder / PACKAGE


def install() -> Path:
    return install_once("Showdown", _folder(), _fetch)


def _folder() -> Path:
    return cache_folder() / f"pokemon-showdown-{VERSION}"


def _fetch(folder: Path) -> list[Path]:
    command = [find_program("npm"), "ci", f"--prefix={folder}", *_NPM_FLAGS.split()]
    for name in _NPM_FILES:
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    npm = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    require(
        npm.returncode == 0,
        f"npm could not install Showdown's server. Check the network and npm's registry.\n{npm.stderr.strip()}",
    )
    for name in ("logs", "config/chat-plugins"):
        (folder / PACKAGE / name).mkdir(parents=True, exist_ok=True)
    (folder / PACKAGE / "config" / "config.js").write_text(_CONFIG)
    return [path for path in folder.rglob("*.js*") if path.is_file()]


if __name__ == "__main__":
    run_script(lambda: print(f"Showdown's server is installed in {install()}"))
