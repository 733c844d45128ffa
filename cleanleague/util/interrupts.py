"""Ctrl-C and SIGTERM as a KeyboardInterrupt that cannot get lost.

Python raises it wherever it happens to be. Compiled code then turns it into another exception, and a finaliser
swallows it. So the signal is noted too, and the code that carries on after an exception asks for it.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_received: list[int] = []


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
