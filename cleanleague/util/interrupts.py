"""Ctrl-C and SIGTERM as a KeyboardInterrupt that cannot get lost.

Python raises it wherever it happens to be. Compiled code then turns it into another exception, and a finaliser
swallows it. So the signal is noted too, and the code that carries on after an exception asks for it.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_received: list[int] = []
_SIGNS_OF_A_SCRIPT = {"run_script", "cleanleague.cli.commands"}


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _end_before_start(number: int, frame: FrameType | None) -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"Interrupted while starting. Nothing was changed.\n")
    if any(caller.f_globals.get("__name__") == "importlib._bootstrap" for caller in _callers(frame)):
        os._exit(128 + number)  # A library that is half imported may swallow an exception, or crash on it.
    sys.exit(128 + number)


def cover_imports() -> None:
    """Ctrl-C ends a script without a traceback from here until `run_script`. Other programs are left as they are."""
    is_script = any(
        caller.f_globals.get("__name__") == "__main__" and _SIGNS_OF_A_SCRIPT.intersection(caller.f_code.co_names)
        for caller in _callers(sys._getframe())
    )
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_script and is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _end_before_start)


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
        if signal.getsignal(signal.SIGINT) in (signal.default_int_handler, _end_before_start):
            signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    except Exception:
        raise_if_received()
        raise
    finally:
        _received.clear()
