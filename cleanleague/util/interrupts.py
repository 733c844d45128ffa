"""Ctrl-C and SIGTERM as a KeyboardInterrupt that cannot get lost.

Python raises it wherever it happens to be. Compiled code then turns it into another exception, and a finaliser
swallows it. So the signal is noted too, and the code that carries on after an exception asks for it.
"""

import contextlib
import os
import select
import signal
import stat
import threading
from collections.abc import Iterator
from types import FrameType

_received: list[int] = []
_STDOUT, _STDERR = 1, 2
_PATIENCE_MILLISECONDS = 200  # The reader got the signal when we did, and may still be on its way out.


def exit_status(number: int) -> int:
    """A W&B sweep stops a run early with a signal, and its agent gives up after a few statuses above 0."""
    return 0 if os.environ.get("WANDB_SWEEP_ID") else 128 + number


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    raise KeyboardInterrupt(number)


def raise_if_received() -> None:
    if _received:
        raise KeyboardInterrupt(_received[0])


@contextlib.contextmanager
def noted() -> Iterator[None]:
    """An exception that leaves the block after a signal is a KeyboardInterrupt, whatever it had been turned into."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _interrupt)  # So that workers and servers are closed, as after Ctrl-C.
        # A background job goes on ignoring Ctrl-C.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    except Exception:
        raise_if_received()
        raise
    finally:
        _received.clear()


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
    """Sends standard error to the terminal, and standard output to standard error, if their pipes are broken.

    Ctrl-C reaches every program of a pipeline, so under `| tee` a script's last words would have no reader.
    """
    if _has_lost_its_reader(_STDERR):
        try:
            terminal = os.open("/dev/tty", os.O_WRONLY)
        except OSError:  # A batch job has none.
            terminal = os.open(os.devnull, os.O_WRONLY)
        os.dup2(terminal, _STDERR)
        os.close(terminal)
    if _has_lost_its_reader(_STDOUT):
        os.dup2(_STDERR, _STDOUT)
