"""Clipping gradients, which for a small network takes torch as long as the optimiser's step."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.series import FAST_MATH
from cleanleague.util.jit import jit


def as_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Flat views for compiled code. Empty unless each is dense, contiguous, of float32 and on the CPU."""
    try:
        arrays = [each.numpy().ravel() for each in tensors if each.dtype is torch.float32 and each.is_contiguous()]
    except (TypeError, RuntimeError):  # Trying is several times faster than asking.
        return []
    return arrays if len(arrays) == len(tensors) else []


def gradients_of(weights: Iterable[Tensor]) -> list[Tensor]:
    return [gradient for weight in weights if (gradient := weight.grad) is not None]


def clip_gradients(parameters: Sequence[Tensor], max_norm: float) -> None:
    """`torch.nn.utils.clip_grad_norm_`, in one pass over a CPU's gradients."""
    if not (arrays := as_arrays(gradients_of(parameters))):
        torch.nn.utils.clip_grad_norm_(parameters, max_norm)
        return
    factor = max_norm / (sum(map(_sum_of_squares, arrays)) ** 0.5 + 1e-6)
    for each in arrays if not factor >= 1 else ():  # A NaN spreads, as it does in torch.
        _scale(each, factor)


@jit(fastmath=FAST_MATH)
def _sum_of_squares(values: np.ndarray) -> float:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index] * values[index]
    return float(total)


@jit
def _scale(values: np.ndarray, factor: float) -> None:
    values *= np.float32(factor)
