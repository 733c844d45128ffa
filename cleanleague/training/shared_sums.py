"""Small exchanges among the ranks of one machine, in shared memory. Gloo would take as long as a minibatch."""

import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil

# A rank writes its values and then its count, and only x86 promises that others see those in that order.
IS_SUPPORTED = platform.machine() == "x86_64" and hasattr(os, "sched_yield")
MOST_BYTES = 1 << 19
SPIN_SECONDS = 0.05  # A core that goes idle is slow to wake, above all on a virtual machine, and most waits are short.
_HEADER_BYTES = 64  # A cache line: the number of the exchange, the size of its values, and the size that all must have.
_ANY_SIZE = -1


def file_size(count: int) -> int:
    return 2 * count * (_HEADER_BYTES + MOST_BYTES)


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class SharedSums:
    """Exchanges use two tables in turn. No rank can get two ahead, so none overwrites what another still reads."""

    def __init__(self, path: Path, rank: int, process_ids: Sequence[int], timeout: float) -> None:
        memory = np.asarray(np.memmap(path, np.uint8, "r+")).reshape(2, len(process_ids), -1)
        self._headers, self._values = memory[..., :_HEADER_BYTES].view(np.int64), memory[..., _HEADER_BYTES:]
        self._rank, self._timeout, self._exchanges = rank, timeout, 0
        self._processes = list(map(psutil.Process, process_ids))

    def add_up(self, own: np.ndarray) -> np.ndarray:
        """In the order of the ranks, so that each gets the same bits."""
        sizes, values = self._exchange(own.reshape(-1).view(np.uint8), own.nbytes)
        return np.asarray(values[:, : sizes[0]].view(own.dtype).sum(0).reshape(own.shape))

    def gather(self, own: bytes) -> list[bytes] | None:
        """Every rank's message. All get None if any is too long."""
        sizes, values = self._exchange(np.frombuffer(own, np.uint8), _ANY_SIZE)
        fits = max(sizes) <= MOST_BYTES
        return [row[:size].tobytes() for row, size in zip(values, sizes, strict=True)] if fits else None

    def _exchange(self, own: np.ndarray, required_size: int) -> tuple[list[int], np.ndarray]:
        """Each rank's size and bytes. It fails as Gloo does, with a RuntimeError."""
        self._exchanges += 1
        numbers, sizes, required = self._headers[self._exchanges % 2, :, :3].T
        values = self._values[self._exchanges % 2]
        values[self._rank, : len(own)] = own[:MOST_BYTES]
        sizes[self._rank], required[self._rank] = len(own), required_size
        numbers[self._rank] = self._exchanges
        started = time.monotonic()
        for other, process in enumerate(self._processes):
            while numbers[other] != self._exchanges:
                if (waited := time.monotonic() - started) < SPIN_SECONDS:
                    os.sched_yield()
                elif waited > self._timeout or (_has_ended(process) and numbers[other] != self._exchanges):
                    raise RuntimeError(f"rank {other} has {'timed out' if waited > self._timeout else 'gone'}")
                else:
                    time.sleep(0.001)
            if required[other] != required_size:
                raise RuntimeError(f"rank {other} is exchanging something else")
        return sizes.tolist(), values
