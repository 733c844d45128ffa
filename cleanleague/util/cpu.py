"""How many cores a process has, and how it should use them."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def usable_cores() -> int:
    """Those that this process may run on, or fewer if a container limits its CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(1, int(quota) // int(period)))
    return cores


def tune_process(num_threads: int) -> None:
    """Keep to the given threads, since idle ones spin, and have glibc reuse a minibatch's memory."""
    import scipy.linalg  # noqa: F401  (Compiled code calls its BLAS, which must be loaded to be limited.)
    import torch  # Late, so that game workers can start without it.

    threadpoolctl.threadpool_limits(num_threads, "blas")
    torch.set_num_threads(num_threads)
    if platform.libc_ver()[0] == "glibc":  # By default it returns each freed tensor to the system.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Or the records of short games would have Python search them, and all of torch, for garbage time and again."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
