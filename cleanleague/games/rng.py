"""Random numbers for compiled games."""

from typing import Any

import numpy as np

from cleanleague.util.jit import jit

DICE = np.dtype([("rng", "u8")])
BOT_STREAM = 0x5851F42D4C957F2D


@jit
def uniform(owner: Any, low: float, high: float) -> float:
    """SplitMix64 on the owner's own state, so that a game depends on its seed and on nothing else in the batch."""
    owner.rng += np.uint64(0x9E3779B97F4A7C15)
    bits = owner.rng
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * float(bits >> np.uint64(11)) / 2.0**53
