"""Gradient clipping, which for a small network takes torch as long as the optimiser's step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def clip_gradients(parameters: Sequence[Tensor], max_norm: float) -> None:
    """`torch.nn.utils.clip_grad_norm_`, in one pass over a CPU's gradients."""
    gradients = [gradient for weight in parameters if (gradient := weight.grad) is not None]
    if not all(
        each.is_cpu and each.dtype == torch.float32 and not (each.is_sparse or each.requires_grad) for each in gradients
    ):
        torch.nn.utils.clip_grad_norm_(parameters, max_norm)
        return
    arrays = [each.numpy() for each in gradients]
    factor = max_norm / (sum(float(np.vdot(each, each)) for each in arrays) ** 0.5 + 1e-6)
    if not factor >= 1:  # A NaN spreads, as it does in torch.
        with np.errstate(invalid="ignore"):
            for each in arrays:
                each *= factor
