"""Ctrl-C reaches every program of a pipeline, so under `| tee` a script's last words would have no reader."""

import os
import select
import stat

_STDOUT, _STDERR = 1, 2
_PATIENCE_MILLISECONDS = 200  # The reader got the signal when we did, and may still be on its way out.


def _has_lost_its_reader(descriptor: int) -> bool:
    try:
        if not hasattr(select, "poll") or not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return False
    except OSError:  # The script was started without this stream.
        return False
    poll = select.poll()
    poll.register(descriptor, 0)  # Errors and hang-ups are reported without being asked for.
    return bool(poll.poll(_PATIENCE_MILLISECONDS))


def reconnect_output() -> None:
    """Sends standard error to the terminal, and standard output to standard error, if their pipes are broken."""
    if _has_lost_its_reader(_STDERR):
        try:
            terminal = os.open("/dev/tty", os.O_WRONLY)
        except OSError:  # A batch job has none.
            terminal = os.open(os.devnull, os.O_WRONLY)
        os.dup2(terminal, _STDERR)
        os.close(terminal)
    if _has_lost_its_reader(_STDOUT):
        os.dup2(_STDERR, _STDOUT)
