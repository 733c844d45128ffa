"""A small convolutional network for boards and pictures, whose actor and critic share all but the last layer."""

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.inputs import AdapterSettings, MappedInputs

CHANNELS = 32
MAX_CELLS = 400  # A Go board keeps its full detail. Anything larger is halved until it is no larger.


class CNN(MappedInputs):
    agent = "cnn"

    def __init__(self, game: Game, hidden_sizes: Sequence[int], adapter: AdapterSettings = None) -> None:
        super().__init__(game, None, adapter)
        self.config = {"hidden_sizes": list(hidden_sizes), **self.config}
        height, width, channels = self.input_shape
        if self.game_adapter and self.game_adapter.planes_first:
            channels, height, width = self.input_shape
        self.trunk = nn.Sequential()
        while len(self.trunk) < 4 or height * width > MAX_CELLS:
            stride = 2 if height * width > MAX_CELLS else 1
            self.trunk += nn.Sequential(nn.Conv2d(channels, CHANNELS, 3, stride, padding=1), nn.ReLU())
            height, width, channels = math.ceil(height / stride), math.ceil(width / stride), CHANNELS
        check_hidden_sizes(hidden_sizes, height * width * channels, sum(self.part_sizes))
        widths = [height * width * channels, *hidden_sizes]
        self.trunk.append(nn.Flatten())
        for inputs, outputs in itertools.pairwise(widths):
            self.trunk += nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())
        self.actor, self.critic = nn.Linear(widths[-1], sum(self.part_sizes)), nn.Linear(widths[-1], 1)

    def initialise(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.orthogonal_(
                    layer.weight, 0.01 if layer is self.actor else 1 if layer is self.critic else 2**0.5
                )
                nn.init.zeros_(layer.bias)

    def features(self, obs: Tensor) -> Tensor:
        features: Tensor = self.trunk(self.channels_first(self.inputs(obs).float()))
        return features

    def logits_and_values(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(obs)
        return self.actor(features).T.contiguous(), self.critic(features)[:, 0]
