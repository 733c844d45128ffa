"""The distribution over actions that a network's logits stand for."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Beta

from cleanleague.games.actions import MARGIN, ActionLayout
from cleanleague.networks.base import Distribution
from cleanleague.util.errors import require

ILLEGAL = -1e9  # The log-probability of an illegal action. It is finite, so that an entropy or a KL needs no mask.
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
    """Continuous actions, as values from 0 to 1 that are drawn from Beta distributions (Chou et al. 2017).

    A Gaussian would have to be clipped to the bounds, after which its density is no longer that of the action played.
    The logits are [logit, sample]: one for each number's mode, and then one for how sharp each peak is.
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
        return self._beta.log_prob(values.double().clamp(MARGIN / 2, 1 - MARGIN / 2)).sum(1).to(torch.float32)

    def entropy(self) -> Tensor:
        return self._beta.entropy().sum(1).to(torch.float32)


class FlatActions(Distribution):
    """A categorical distribution for each discrete part of an action, and then its continuous numbers.

    A part whose mask is empty allows everything. Samples are kept as columns, since torch is then several times
    faster at a softmax over a few actions.
    """

    def __init__(self, layout: ActionLayout, logits: Tensor, mask: Tensor) -> None:
        self._layout, self._parts, start = layout, [], 0
        logits, legal = logits.T, mask.T.to(logits.dtype, memory_format=torch.contiguous_format)
        for size in layout.sizes:
            own, flags = (each if size == len(each) else each[start : start + size] for each in (logits, legal))
            self._parts.append(torch.add((flags.amax(0) - flags).mul_(ILLEGAL), own).log_softmax(0))
            start += size
        self._numbers = UnitValues(logits[start:]) if layout.num_continuous else None

    @property
    def logits(self) -> Tensor:
        require(not self._numbers, "Continuous actions cannot be listed. Compare policies on the actions taken.")
        return torch.cat(self._parts).T

    def pick(self, greedy: bool) -> Tensor:
        picks = [part.argmax(0) if greedy else torch.multinomial(part.exp().T, 1)[:, 0] for part in self._parts]
        picks += [self._numbers.pick(greedy)] if self._numbers else []
        return picks[0] if self._layout.is_one_pick else torch.column_stack(picks)

    def log_prob(self, actions: Tensor) -> Tensor:
        picks = [actions] if self._layout.is_one_pick else list(actions.T[: len(self._parts)].long())
        terms = [part.gather(0, pick[None]).squeeze(0) for part, pick in zip(self._parts, picks, strict=True)]
        terms += [self._numbers.log_prob(actions[:, len(picks) :])] if self._numbers else []
        return functools.reduce(torch.add, terms)

    def entropy(self) -> Tensor:
        terms = [-(part.exp() * part).sum(0) for part in self._parts]
        return functools.reduce(torch.add, terms + ([self._numbers.entropy()] if self._numbers else []))
