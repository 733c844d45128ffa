"""Ctrl-C and SIGTERM as a KeyboardInterrupt that cannot get lost.

Python raises it wherever it happens to be. Compiled code then turns it into another exception, and a finaliser
swallows it. So the signal is noted too, and the code that carries on after an exception asks for it.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_received: list[int] = []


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
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job goes on ignoring it.
            signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    except Exception:
        raise_if_received()
        raise
    finally:
        _received.clear()
