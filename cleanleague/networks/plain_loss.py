"""PPO's three usual terms through the compiled MLP, as a single step of autograd."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.compiled import Passes, with_graph
from cleanleague.networks.series import FAST_MATH
from cleanleague.util.jit import jit

STATISTICS = ("policy_loss", "value_loss", "entropy", "old_approx_kl", "approx_kl", "clipfrac")
_f32 = np.float32


@jit(fastmath=FAST_MATH, error_model="numpy")
def terms(
    outputs: tuple[np.ndarray, ...],
    columns: tuple[np.ndarray, ...],
    moments: tuple[float, float],
    coefficients: tuple[float, float, float],
) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, its `STATISTICS`, and its gradient for each of `outputs`, which are those of `evaluate`."""
    (logprobs, entropies, values), (old_logprobs, old_values, advantages) = outputs, columns
    (mean, std), (clip_coef, ent_coef, vf_coef), count = moments, coefficients, len(logprobs)
    lowest, highest, gradients = _f32(1 - clip_coef), _f32(1 + clip_coef), np.empty((3, count), _f32)
    policy = squares = entropy = old_kl = kl = clipped = 0.0
    for row in range(count):
        log_ratio = logprobs[row] - old_logprobs[row]
        ratio, advantage = np.exp(log_ratio), (advantages[row] - mean) / (std + 1e-8)
        clipped_ratio = lowest if ratio < lowest else highest if ratio > highest else ratio
        gain, clipped_gain = ratio * advantage, clipped_ratio * advantage
        error, is_held = values[row] - (old_values[row] + advantages[row]), clipped_gain < gain
        gradients[0, row] = 0 if is_held else -gain / count
        gradients[1, row], gradients[2, row] = -ent_coef / count, vf_coef * error / count
        policy, squares = policy - (clipped_gain if is_held else gain), squares + error * error
        entropy, clipped = entropy + entropies[row], clipped + (ratio != clipped_ratio)
        old_kl, kl = old_kl - log_ratio, kl + (ratio - 1.0 - log_ratio)
    statistics = np.empty(len(STATISTICS), _f32)
    for index, total in enumerate((policy, squares / 2, entropy, old_kl, kl, clipped)):
        statistics[index] = total / count
    return (policy - ent_coef * entropy + vf_coef * squares / 2) / count, statistics, gradients


class PlainLoss(torch.autograd.Function):
    """Gives the loss and its statistics by name. `targets` are the arguments of `terms` that follow the outputs.

    `in_torch` finds the same loss from the outputs, with a graph of its own.
    """

    @staticmethod
    def forward(
        ctx: Any, passes: Passes, targets: tuple[Any, ...], in_torch: Callable[..., Tensor], *parameters: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        ctx.save_for_backward(*passes.tensors)
        loss, statistics, ctx.of_outputs = terms(passes.forward(), *targets)
        ctx.passes, ctx.in_torch = passes, in_torch
        return torch.scalar_tensor(loss), dict(zip(STATISTICS, torch.from_numpy(statistics).unbind(), strict=True))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _, passes = ctx.saved_tensors, ctx.passes  # Reading them makes torch check that none has been changed.
        if torch.is_grad_enabled():
            return None, None, None, *with_graph([ctx.in_torch(passes.in_torch())], passes.parameters, gradients)
        return None, None, None, *passes.backward(*ctx.of_outputs * gradients[0].item())
