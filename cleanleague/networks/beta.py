"""Continuous actions, as unit values drawn from Beta distributions (Chou et al. 2017).

A Gaussian would have to be clipped to the bounds, after which its density is no longer that of the action played.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Beta

from cleanleague.games.actions import MARGIN

START_WEIGHT = 2.0  # Beta(2, 2). A narrower start explores too little where rewards are sparse.
MAX_LOGIT = 14.0  # The standard deviation is then under a thousandth of the range.


class _Positive(torch.autograd.Function):
    """A ReLU that still passes the gradient that leads back. Otherwise a mode that once reached a bound would stay."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return values.relu()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.where((ctx.saved_tensors[0] > 0) | (gradient < 0), 0)


def modes_and_weights(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each Beta's mode before it is clamped, its alpha and its beta, as [sample, number]."""
    places, sharpness = logits.T.double().chunk(2, 1)
    modes, weight = 0.5 + places, START_WEIGHT * sharpness.clamp(max=MAX_LOGIT).exp()
    positive = _Positive.apply if logits.requires_grad else torch.relu
    return modes, 1 + weight * positive(modes), 1 + weight * positive(1 - modes)


class UnitValues:
    """From logits of [logit, sample]: one for each number's mode, and then one for how sharp each peak is.

    A logit of -0.5 or 0.5 puts the mode on a bound. One beyond that presses the draws closer to it.
    """

    def __init__(self, logits: Tensor) -> None:
        self._modes, high, low = modes_and_weights(logits)
        self._beta = Beta(high, low, validate_args=False)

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
