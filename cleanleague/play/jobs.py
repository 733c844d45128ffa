"""Runs jobs, such as a tournament's games, in processes on this machine."""

import atexit
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from cleanleague.util.cpu import tune_process
from cleanleague.util.processes import DEFAULT_TIMEOUT, Child, WorkerLost

T = TypeVar("T")
Job = tuple[Callable[..., Any], tuple[Any, ...]]


@contextlib.contextmanager
def _run_jobs() -> Iterator[Callable[[Job], Any]]:
    tune_process(1)
    yield lambda job: job[0](*job[1])


class JobRunner(Protocol):
    """Where a tournament's games are played: `LocalRunner` on this machine, or `RayRunner` on a cluster."""

    @property
    def count(self) -> int: ...

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]: ...

    def close(self) -> None: ...


class LocalRunner:
    """A job whose process dies or hangs ends in `WorkerLost`, and the next job gets a new process.

    With a count of 0, jobs run at once in this process.
    """

    def __init__(self, count: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.count, self._timeout = count, timeout
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Job] | None] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._tend_one_process, daemon=True) for _ in range(count)]
        self._children: set[Child] = set()
        self._closed, self._lock = False, threading.Lock()
        for thread in self._threads:
            thread.start()
        atexit.register(self.close)  # Or Python would wait for the workers of a pool that was left open.

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        if self.count:
            self._jobs.put((future, (job, arguments)))
        else:
            future.set_result(job(*arguments))
        return future

    def close(self) -> None:
        """End the workers now, whatever they are doing."""
        atexit.unregister(self.close)
        with self._lock:
            self._closed = True
            for child in self._children:
                child.kill()
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _tend_one_process(self) -> None:
        child = None
        while item := self._jobs.get():
            future, job = item
            try:
                with self._lock:
                    if self._closed:
                        future.cancel()
                        continue
                    child = child or Child(_run_jobs, (), self._timeout)
                    self._children.add(child)
                child.ask(job)
                future.set_result(child.answer())
            except Exception as error:
                if child and isinstance(error, WorkerLost):
                    with self._lock:
                        self._children.remove(child)
                    child = None
                future.set_exception(error)
        if child:
            child.close()
