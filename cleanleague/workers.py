"""A pool of processes for jobs, and the CPU settings that every process wants."""

import atexit
import contextlib
import ctypes
import os
import platform
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol, TypeVar

import threadpoolctl
import torch

from cleanleague.processes import DEFAULT_TIMEOUT, Child, WorkerLost

T = TypeVar("T")
Job = tuple[Callable[..., Any], tuple[Any, ...]]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    """Those that this process may run on, or fewer if a container limits its CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(1, int(quota) // int(period)))
    return cores


def tune_process(num_threads: int) -> None:
    """Keep to the given threads, since idle ones spin, and have glibc reuse a minibatch's memory."""
    threadpoolctl.threadpool_limits(num_threads, "blas")
    torch.set_num_threads(num_threads)
    if platform.libc_ver()[0] == "glibc":  # By default it returns each freed tensor to the system.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


@contextlib.contextmanager
def _run_jobs() -> Iterator[Callable[[Job], Any]]:
    tune_process(1)
    yield lambda job: job[0](*job[1])


class JobRunner(Protocol):
    """Where a tournament's games are played: `Workers` on this machine, or `RayWorkers` on a cluster."""

    @property
    def count(self) -> int: ...

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]: ...

    def close(self) -> None: ...


class Workers:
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
