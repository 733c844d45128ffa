"""How a worker shows its parent that a long call is still getting somewhere."""

from typing import Any

counts: Any = [0]  # A worker replaces this with memory that its parent can read.


def beat() -> None:
    counts[0] += 1
