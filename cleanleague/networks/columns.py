"""A network for Connect Four. One small network reads every column, so a mirrored board gets the mirrored policy."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.column_inputs import NUM_INPUTS, describe, describe_in_torch
from cleanleague.networks.compiled import is_watched
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import require


class ColumnNet(FlatNetwork):
    """Each hidden layer after the first also reads a summary of all the columns, which the critic reads too."""

    agent = "columns"

    def __init__(self, game: Game, hidden_sizes: Sequence[int]) -> None:
        super().__init__(game)
        require(hidden_sizes, f"--hidden-sizes needs at least one width for {self.agent}.")
        check_hidden_sizes([2 * size for size in hidden_sizes], NUM_INPUTS, 1)
        self.config = {"hidden_sizes": list(hidden_sizes)}
        pairs = list(itertools.pairwise(hidden_sizes))
        self.first = nn.Linear(NUM_INPUTS, hidden_sizes[0])
        self.later = nn.ModuleList(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in pairs)
        self.summaries = nn.ModuleList(self._summary(inputs, outputs) for inputs, outputs in pairs)
        self.actor, self.critic = nn.Linear(hidden_sizes[-1], 1, bias=False), self._summary(hidden_sizes[-1], 1)

    @staticmethod
    def _summary(inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(inputs, 2 * inputs), nn.ReLU(), nn.Linear(2 * inputs, outputs))

    def initialise(self) -> None:
        gains = {self.actor: 0.01, self.critic[-1]: 0.1}
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def features(self, obs: Tensor) -> Tensor:
        """[board, column, unit]"""
        inputs = describe_in_torch(obs) if is_watched() else self.tensor(describe(obs.to("cpu", torch.int8).numpy()))
        units: Tensor = self.first(inputs).relu_()
        for layer, summary in zip(self.later, self.summaries, strict=True):
            units = layer(units).add_(summary(units.mean(1))[:, None]).relu_()
        return units

    def logits(self, obs: Tensor) -> Tensor:
        logits: Tensor = self.actor(self.features(obs))[:, :, 0].T.contiguous()
        return logits

    def logits_and_values(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        units = self.features(obs)
        return self.actor(units)[:, :, 0].T.contiguous(), self.critic(units.mean(1))[:, 0]
