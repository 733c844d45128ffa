"""How much of a core's arithmetic a training speed stands for."""

import functools
import itertools
import timeit
from collections.abc import Sequence

import numpy as np
import threadpoolctl

SIDE = 2048
SLIME_TRUNK = (14, 64, 64)


@functools.cache
def peak_flops() -> float:
    """What one core reaches in float32, by BLAS on large matrices."""
    large = np.ones((SIDE, SIDE), np.float32)
    with threadpoolctl.threadpool_limits(1):
        return 2 * SIDE**3 / min(timeit.repeat(lambda: large @ large, number=1, repeat=5))


def forward_flops(widths: Sequence[int]) -> int:
    return 2 * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


def ppo_flops(trunk: Sequence[int], num_actions: int, epochs: int) -> int:
    """For one decision. Actor and critic run once, and each epoch costs three passes, less the inputs' gradient.

    This is the work of plain dense layers, whether or not equal rows are skipped.
    """
    both = forward_flops([*trunk, num_actions]) + forward_flops([*trunk, 1])
    return both + epochs * (3 * both - 2 * forward_flops(trunk[:2]))


def share_of_peak(flops_a_second: float) -> str:
    return f"{flops_a_second / peak_flops():.1%} of the core's {peak_flops() / 1e9:.0f} GFLOP/s"
