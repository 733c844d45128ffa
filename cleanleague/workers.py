"""Worker processes that never outlive their parent, and the CPU settings that every process wants."""

import contextlib
import ctypes
import multiprocessing
import os
import platform
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import threadpoolctl
import torch

T = TypeVar("T")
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


def _start_worker(lifeline: Connection) -> None:
    def exit_when_cut() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent deals with it.
    threading.Thread(target=exit_when_cut, daemon=True).start()
    tune_process(1)


class Workers:
    """Spawned, since a forked child hangs in CUDA or a JVM. With a count of 0, jobs run at once in this process."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._executor = None
        if count:
            context = multiprocessing.get_context("spawn")
            self._far_end, self._lifeline = context.Pipe(duplex=False)
            self._executor = ProcessPoolExecutor(count, context, _start_worker, (self._far_end,))

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._executor is None:
            future: Future[T] = Future()
            future.set_result(job(*arguments))
            return future
        if not hasattr(signal, "pthread_sigmask"):
            return self._executor.submit(job, *arguments)
        # A worker inherits the mask, so Ctrl-C cannot catch it while it is still importing.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return self._executor.submit(job, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def close(self) -> None:
        """End the workers now, whatever they are doing."""
        if self._executor:
            self._lifeline.close()
            self._executor.shutdown(cancel_futures=True)
            self._far_end.close()
