"""Continuous actions, as unit values drawn from Beta distributions (Chou et al. 2017).

A Gaussian would have to be clipped to the bounds, after which its density is no longer that of the action played.
"""

import torch
from torch import Tensor
from torch.distributions import Beta

from cleanleague.games.actions import MARGIN

MAX_LOGIT = 14.0  # The standard deviation is then under a thousandth of the range.


class UnitValues:
    """From two logits for each number, as [logit, sample]. Both shapes stay above 1, so there is one mode."""

    def __init__(self, logits: Tensor) -> None:
        self._high, self._low = logits.T.double().clamp(-MAX_LOGIT, MAX_LOGIT).exp().chunk(2, 1)
        self._beta = Beta(1 + self._high, 1 + self._low, validate_args=False)

    def pick(self, greedy: bool) -> Tensor:
        """[sample, number]"""
        values = self._high / (self._high + self._low) if greedy else self._beta.sample()
        return values.clamp(MARGIN, 1 - MARGIN).float()

    def log_prob(self, values: Tensor) -> Tensor:
        log_prob: Tensor = self._beta.log_prob(values.double().clamp(MARGIN / 2, 1 - MARGIN / 2))
        return log_prob.sum(1).to(torch.float32)

    def entropy(self) -> Tensor:
        entropy: Tensor = self._beta.entropy()
        return entropy.sum(1).to(torch.float32)
