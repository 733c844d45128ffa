"""Continuous actions, as unit values drawn from Beta distributions (Chou et al. 2017).

A Gaussian would have to be clipped to the bounds, after which its density is no longer that of the action played.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Beta

from cleanleague.games.actions import MARGIN

MAX_LOGIT = 14.0  # The standard deviation is then under a thousandth of the range.


class _ClampedMode(torch.autograd.Function):
    """Beyond a bound, the gradient that leads back still passes. A sigmoid that got there early would stay for good."""

    @staticmethod
    def forward(ctx: Any, modes: Tensor) -> Tensor:
        ctx.save_for_backward(modes)
        return modes.clamp(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (modes,) = ctx.saved_tensors
        return gradient.where(((modes > 0) | (gradient < 0)) & ((modes < 1) | (gradient > 0)), 0)


class UnitValues:
    """From logits of [logit, sample]: one for each number's mode, and then one for how sharp each peak is."""

    def __init__(self, logits: Tensor) -> None:
        modes, sharpness = logits.T.double().chunk(2, 1)
        self._modes: Tensor = _ClampedMode.apply(0.5 + modes / 4)
        weight = 2 * sharpness.clamp(max=MAX_LOGIT).exp()
        self._beta = Beta(1 + weight * self._modes, 1 + weight * (1 - self._modes), validate_args=False)

    def pick(self, greedy: bool) -> Tensor:
        """[sample, number]"""
        values = self._modes if greedy else self._beta.sample()
        return values.clamp(MARGIN, 1 - MARGIN).float()

    def log_prob(self, values: Tensor) -> Tensor:
        log_prob: Tensor = self._beta.log_prob(values.double().clamp(MARGIN / 2, 1 - MARGIN / 2))
        return log_prob.sum(1).to(torch.float32)

    def entropy(self) -> Tensor:
        entropy: Tensor = self._beta.entropy()
        return entropy.sum(1).to(torch.float32)
