"""The server that this process starts for itself. It ends when the process does, however that happens."""

import atexit
import os
import selectors
import subprocess
import tempfile
import threading
from pathlib import Path

from cleanleague.games.showdown.install import find_program, server_folder
from cleanleague.games.showdown.link import answers, parse_address
from cleanleague.util.errors import UserError

START_SECONDS = 120
# A battle makes much short-lived garbage, which a larger nursery collects far more cheaply.
_NODE_FLAGS = ("--max-semi-space-size=32",)


class Server:
    def __init__(self) -> None:
        command = [find_program("node"), *_NODE_FLAGS, str(Path(__file__).with_name("launch.js"))]
        folder = server_folder()
        with tempfile.TemporaryFile() as log:
            # Its own session keeps Ctrl-C from it, so that it lasts until the run has saved.
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, start_new_session=True
            )
            try:
                if not (port := self._read_port()).isdigit():
                    output = os.pread(log.fileno(), 4000, 0).decode(errors="replace").strip()
                    raise UserError(f"Showdown's server did not start. It needs Node.js 18 or later.\n{output}")
            except BaseException:
                self.stop()
                raise
        self.address = parse_address(f"127.0.0.1:{port}")

    def _read_port(self) -> str:
        assert self.process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self.process.stdout, selectors.EVENT_READ)
            return self.process.stdout.readline().decode().strip() if selector.select(START_SECONDS) else ""

    def stop(self) -> None:
        with self.process:
            self.process.kill()


_own: Server | None = None
_lock = threading.Lock()


def own_server() -> Server:
    """One for all the batches of this process. It starts at the first call, and again if it has died or hung."""
    global _own
    with _lock:
        if _own is None or _own.process.poll() is not None or not answers(_own.address):
            stop_own_server()
            _own = Server()
        return _own


def own_address() -> str | None:
    """Starts nothing."""
    return _own.address if _own else None


@atexit.register
def stop_own_server() -> None:
    global _own
    if _own:
        _own.stop()
        _own = None
