"""A minibatch's statistics. On a CPU each takes one compiled call, where torch's would outlast a small network."""

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.compiled import is_watched
from cleanleague.networks.gradients import as_arrays
from cleanleague.networks.series import FAST_MATH
from cleanleague.util.jit import jit


@jit(fastmath=FAST_MATH, error_model="numpy")
def moments_of(values: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for index in range(len(values)):
        total += values[index]
    mean = total / len(values)
    for index in range(len(values)):
        squares += (values[index] - mean) ** 2
    return mean, np.sqrt(squares / len(values))


def mean_and_std(values: Tensor) -> tuple[Tensor, Tensor]:
    """`values.mean()` and `values.std(correction=0)`."""
    if is_watched() or values.requires_grad or not (arrays := as_arrays([values])):
        return values.mean(), values.std(correction=0)
    mean, std = moments_of(*arrays)
    return torch.scalar_tensor(mean), torch.scalar_tensor(std)


@jit(fastmath=FAST_MATH, error_model="numpy")
def _ratio_means(log_ratio: np.ndarray, ratio: np.ndarray, clipped_ratio: np.ndarray) -> tuple[float, float, float]:
    old_kl = kl = clipped = 0.0
    for index in range(len(ratio)):
        old_kl -= log_ratio[index]
        kl += ratio[index] - 1.0 - log_ratio[index]
        clipped += ratio[index] != clipped_ratio[index]
    return old_kl / len(ratio), kl / len(ratio), clipped / len(ratio)


def ratio_statistics(log_ratio: Tensor, ratio: Tensor, clipped_ratio: Tensor) -> dict[str, Tensor]:
    """CleanRL's two estimates of how far the policy has moved, and the share of the ratios that were clipped."""
    log_ratio, ratio, clipped_ratio = log_ratio.detach(), ratio.detach(), clipped_ratio.detach()
    is_plain = not is_watched() and log_ratio.shape == ratio.shape == clipped_ratio.shape
    if is_plain and (arrays := as_arrays([log_ratio, ratio, clipped_ratio])):
        means = [*map(torch.scalar_tensor, _ratio_means(*arrays))]
    else:
        means = [-log_ratio.mean(), (ratio - 1 - log_ratio).mean(), (ratio != clipped_ratio).float().mean()]
    return dict(zip(("old_approx_kl", "approx_kl", "clipfrac"), means, strict=True))
