"""A policy with a logit for each value of each discrete part of an action, and two for each continuous number."""

import torch
from torch import Tensor

from cleanleague.games.interface import Game
from cleanleague.networks import softmax
from cleanleague.networks.base import Network
from cleanleague.networks.beta import UnitValues
from cleanleague.util.errors import require


class FlatNetwork(Network):
    """Logits have a column for each sample: a softmax over a few actions is then ten times faster."""

    def __init__(self, game: Game) -> None:
        super().__init__()
        self.layout = layout = game.action_layout
        self.one_part = layout.is_one_pick
        self.part_sizes = [*layout.sizes, *[2 * layout.num_continuous] * bool(layout.num_continuous)]

    # A subclass gives either `logits_and_values`, or both `logits` and `value`.

    def logits(self, obs: Tensor) -> Tensor:
        """[flag, sample]"""
        return self.logits_and_values(obs)[0]

    def value(self, obs: Tensor) -> Tensor:
        return self.logits_and_values(obs)[1]

    def logits_and_values(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        return self.logits(obs), self.value(obs)

    def log_probabilities(self, obs: Tensor, mask: Tensor) -> Tensor:
        """[action, sample]. Scripts want `action_log_probs`, which has the usual layout."""
        require(
            not self.layout.num_continuous,
            "Continuous actions cannot be listed. Compare policies by evaluate(), on the actions taken.",
        )
        return torch.cat(self._parts(self.logits(obs), mask))

    def forward(self, obs: Tensor) -> tuple[Tensor, ...]:
        """As the scripts' `Agent` gives them: logits of [sample, action], and values."""
        logits, values = self.logits_and_values(obs)
        return logits.T, values

    def action_log_probs(self, obs: Tensor, mask: Tensor) -> Tensor:
        return self.log_probabilities(obs, mask).T

    def act(self, obs: Tensor, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        return self.choose(self.logits(obs), mask, greedy)

    def choose(self, logits: Tensor, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities. It reads no weights, so the logits may be another network's."""
        parts = self._parts(logits, mask)
        picks = [part.argmax(0) if greedy else torch.multinomial(part.exp().T, 1)[:, 0] for part in parts]
        if not self.layout.num_continuous:
            return picks[0] if self.one_part else torch.stack(picks, 1), self._total(parts, picks)
        units = UnitValues(logits[self.layout.num_flags :])
        values = units.pick(greedy)
        return torch.column_stack([*picks, values]), self._total(parts, picks, units.log_prob(values))

    def evaluate(self, obs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, values = self.logits_and_values(obs)
        parts = self._parts(logits, mask)
        if self.layout.num_continuous:
            units, picks = UnitValues(logits[self.layout.num_flags :]), list(actions.T[: len(parts)].long())
            entropy = sum((-(part.exp() * part).sum(0) for part in parts), units.entropy())
            return self._total(parts, picks, units.log_prob(actions[:, len(parts) :])), entropy, values
        logprobs = parts[0] if self.one_part else torch.cat(parts)
        entropy = -(logprobs.exp() * logprobs).sum(0)
        return self._total(parts, [actions] if self.one_part else list(actions.T)), entropy, values

    def _parts(self, logits: Tensor, mask: Tensor) -> list[Tensor]:
        """The log-probabilities in each discrete part. One with an empty mask allows everything."""
        legal = mask.T.to(logits.dtype, memory_format=torch.contiguous_format)
        pairs = (
            [(logits, legal)]
            if self.one_part
            else zip(
                logits.split(self.part_sizes), legal.split(self.part_sizes)[: len(self.layout.sizes)], strict=False
            )
        )
        return [softmax.in_torch(own, flags) for own, flags in pairs]

    def _total(self, parts: list[Tensor], picks: list[Tensor], *others: Tensor) -> Tensor:
        first, *rest = (
            *(part.gather(0, pick[None]).squeeze(0) for part, pick in zip(parts, picks, strict=True)),
            *others,
        )
        return sum(rest, first)
