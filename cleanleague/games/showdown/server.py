"""The server that this process starts for itself. It ends when the process does, however that happens."""

import atexit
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
_OWN_GROUP_ON_WINDOWS = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class Server:
    def __init__(self) -> None:
        command = [find_program("node"), *_NODE_FLAGS, str(Path(__file__).with_name("launch.js"))]
        folder = server_folder()
        with tempfile.TemporaryFile() as log:
            # Its own session keeps Ctrl-C from it, so that it lasts until the run has saved.
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                creationflags=_OWN_GROUP_ON_WINDOWS,
            )
            try:
                if not (port := self._read_port()).isdigit():
                    self.stop()  # It shares our position in the log.
                    log.seek(0)
                    output = log.read(4000).decode(errors="replace").strip()
                    raise UserError(f"Showdown's server did not start. It needs Node.js 18 or later.\n{output}")
            except BaseException:
                self.stop()
                raise
        self.address = parse_address(f"127.0.0.1:{port}")

    def _read_port(self) -> str:
        """A server that is late is ended, which ends the read too. Windows cannot `select` on a pipe."""
        assert self.process.stdout
        deadline = threading.Timer(START_SECONDS, self._end)
        deadline.start()
        try:
            return self.process.stdout.readline().decode().strip()
        finally:
            deadline.cancel()

    def _end(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.stdin.close()  # This reaches the server even if `node` is only a launcher for it.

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
