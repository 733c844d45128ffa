"""Clipping gradients, which for a small network takes torch as long as the optimiser's step."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.addresses import addresses_of, numbers_at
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
    gradients = gradients_of(parameters)
    if len(addresses := addresses_of(gradients)):
        _clip(addresses, float(max_norm))
    else:
        torch.nn.utils.clip_grad_norm_(parameters, max_norm)


@jit(fastmath=FAST_MATH)
def _clip(addresses: np.ndarray, max_norm: float) -> None:
    total = 0.0
    for row in addresses:
        gradient, squares = numbers_at(row), np.float32(0)
        for index in range(len(gradient)):
            squares += gradient[index] * gradient[index]
        total += np.float64(squares)
    factor = np.float32(max_norm / (np.sqrt(total) + 1e-6))
    if not factor >= 1:  # A NaN spreads, as it does in torch.
        for row in addresses:
            gradient = numbers_at(row)
            for index in range(len(gradient)):
                gradient[index] *= factor
