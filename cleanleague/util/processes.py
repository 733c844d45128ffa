"""A worker process that answers messages, is ended if it hangs, and never outlives its parent."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Collection, Iterator
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from cleanleague.util import heartbeat

DEFAULT_TIMEOUT = 120.0
WATCH_SECONDS = 0.25
CONTEXT = multiprocessing.get_context("spawn")  # A forked child hangs in CUDA or a JVM.
_PR_SET_PDEATHSIG = 1
_BEATS, _ANSWERS = 0, 1
_spawning = threading.Lock()

Server = Callable[..., contextlib.AbstractContextManager[Callable[[Any], Any]]]


class WorkerLost(Exception):
    """The process died or hung, and whatever it held is gone."""


def _die_with_parent() -> None:
    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    if sys.platform == "linux":  # This also ends a process whose threads cannot run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=wait, daemon=True).start()


def portable(error: Exception) -> Exception:
    """Not every exception survives pickling, and none keeps its traceback."""
    text = traceback.format_exc()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(f"In a worker process:\n{text}")
    return error


def _answer_messages(connection: Connection, counts: Any, server: Server, arguments: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent deals with it.
    signal.signal(signal.SIGTERM, lambda *_: None)  # So may this. SIG_IGN would pass on to a game's own processes.
    _die_with_parent()
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1, all_threads=False)
    heartbeat.counts = counts
    with contextlib.suppress(EOFError, ConnectionError), server(*arguments) as answer:
        while True:
            message = connection.recv_bytes()
            reply: tuple[Any, Exception | None]
            try:
                reply = answer(pickle.loads(message)), None
            except Exception as error:
                reply = None, portable(error)
            counts[_ANSWERS] += 1
            connection.send_bytes(pickle.dumps(reply))


@contextlib.contextmanager
def _ready_to_spawn(with_script: bool) -> Iterator[None]:
    with _spawning, contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # Starting it would lift the mask.
            # A worker inherits the mask, so Ctrl-C cannot catch it while it is still importing.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        if not with_script:
            stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            sys.modules["__main__"] = types.ModuleType("__main__")
        yield


class Child:
    """`server(*arguments)` opens in the new process, and gives the function that answers each message.

    The thread that makes a child must last as long as it is needed. Without `with_script` the child does not
    import the running script, which spares it torch.
    """

    def __init__(self, server: Server, arguments: tuple[Any, ...], timeout: float, with_script: bool = True) -> None:
        self.connection, far_end = CONTEXT.Pipe()
        self._counts = CONTEXT.RawArray("q", 2)
        self._asked, self._timeout, self._hung = 0, timeout, False
        self._closed = threading.Event()
        self.process = CONTEXT.Process(target=_answer_messages, args=(far_end, self._counts, server, arguments))
        with _ready_to_spawn(with_script):
            self.process.start()
        far_end.close()
        threading.Thread(target=self._watch, daemon=True).start()

    def ask(self, message: Any) -> None:
        """A dead child shows only in `answer`."""
        pickled = pickle.dumps(message)
        self._asked += 1
        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(pickled)

    def answer(self) -> Any:
        """Waits for the oldest open question's. Raises what the child raised."""
        try:
            # A process that the game started may hold the connection open after the child has gone.
            while not with_answers([self], WATCH_SECONDS):
                if not self.process.is_alive():
                    raise EOFError
            value, error = self.connection.recv()
        except (EOFError, OSError):
            self.close()
            cause = f"made no progress for {self._timeout:g} s (--worker-timeout)" if self._hung else "died"
            raise WorkerLost(f"A worker process {cause}, with exit code {self.process.exitcode}.") from None
        if error:
            raise error
        return value

    def hang_up(self) -> None:
        """Let the child release what it holds and end by itself."""
        self._closed.set()
        self.connection.close()

    def close(self, patience: float = 0.2) -> None:
        self.hang_up()
        self.process.join(patience)
        self.kill()
        self.process.join()

    def kill(self) -> None:
        """Along with the processes that its games started, which it will have no chance to end."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in psutil.Process(self.process.pid).children(recursive=True) if self.process.is_alive() else ():
                with contextlib.suppress(psutil.Error):
                    each.kill()
        self.process.kill()

    def _watch(self) -> None:
        """Time is counted here and not read from a clock, so that suspending the whole run does not set it off."""
        seen, waited = self._counts[:], 0.0
        while not self._closed.wait(WATCH_SECONDS):
            counts = self._counts[:]
            waited = waited + WATCH_SECONDS if counts == seen and counts[_ANSWERS] < self._asked else 0.0
            seen = counts
            if waited > (self._timeout if counts[_BEATS] else max(self._timeout, DEFAULT_TIMEOUT)):  # Imports are slow.
                self._hung = True
                if hasattr(signal, "SIGUSR1") and self.process.pid and self.process.is_alive():
                    os.kill(self.process.pid, signal.SIGUSR1)  # It prints where it is stuck.
                    time.sleep(WATCH_SECONDS)
                self.kill()
                return


def with_answers(children: Collection[Child], timeout: float) -> list[Child]:
    """Those that have answered or hung up. multiprocessing's own `wait` costs more than a step of a fast game."""
    if not hasattr(select, "poll"):
        ready = wait([child.connection for child in children], timeout)
        return [child for child in children if child.connection in ready]
    by_number, poll = {child.connection.fileno(): child for child in children}, select.poll()
    for number in by_number:
        poll.register(number, select.POLLIN)
    return [by_number[number] for number, _ in poll.poll(1000 * timeout)]
