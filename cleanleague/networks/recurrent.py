"""Networks with a GRU. Their heads read both the present observation and the state, so memory only adds."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.cnn import CNN
from cleanleague.networks.compiled import refuse_tracing
from cleanleague.networks.custom import CustomNetwork
from cleanleague.networks.inputs import AdapterSettings, MappedInputs
from cleanleague.networks.transfer import upload
from cleanleague.util.errors import require
from cleanleague.util.user_code import is_user_code


class Memory(nn.Module):
    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        check_hidden_sizes([3 * width], num_features, width)
        self.gru = nn.GRU(num_features, width)

    def initialise(self) -> None:
        for name, weight in self.gru.named_parameters():
            for gate in weight.detach().chunk(3):
                (nn.init.zeros_ if "bias" in name else nn.init.orthogonal_)(gate)
        update_gate = self.gru.get_parameter("bias_hh_l0").detach().chunk(3)[1]
        # Units start out keeping their state for 2 to 50 steps, so that a distant cause can be found at all.
        update_gate.copy_(torch.linspace(0, 4, len(update_gate)))

    def forward(self, features: Tensor, before: Tensor, positions: Tensor | None) -> Tensor:
        """The state after each row. `positions` stays on the CPU, since it sets the shapes."""
        after: Tensor
        if positions is None:
            after = self.gru(features[None], before[None].contiguous())[0][0]
            return after
        refuse_tracing("A memory finds its chunks")
        begins = positions.numpy() == 0
        begins[0] = True  # A minibatch may start in the middle of a chunk.
        starts, chunk = np.flatnonzero(begins), begins.cumsum() - 1
        steps = np.arange(len(begins)) - starts[chunk]
        places, firsts = upload([steps * len(starts) + chunk, starts], features.device)
        padded = features.new_zeros((steps.max() + 1) * len(starts), features.shape[1])
        padded = padded.index_copy(0, places, features).unflatten(0, (-1, len(starts)))
        after = self.gru(padded, before.index_select(0, firsts)[None])[0]
        return after.flatten(0, 1).index_select(0, places)


def _tanh_layers(widths: Sequence[int]) -> list[nn.Module]:
    return [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())]


class RecurrentNetwork(MappedInputs):
    """The hidden layers of mlp or cnn, or the user's own features, then a GRU, then an actor and a critic."""

    def __init__(
        self,
        game: Game,
        agent: str,
        hidden_sizes: Sequence[int],
        mapped_inputs: int | None = None,
        adapter: AdapterSettings = None,
    ) -> None:
        super().__init__(game, mapped_inputs, adapter)
        self.agent, shape = agent, self.input_shape
        self.config |= {"hidden_sizes": list(hidden_sizes), "recurrent": True}
        check_hidden_sizes(hidden_sizes, math.prod(shape), sum(self.part_sizes))
        self.encoder: Any
        if is_user_code(agent):
            self.encoder = CustomNetwork(game, agent, hidden_sizes, mapped_inputs, adapter).module
            has_features = callable(getattr(self.encoder, "features", None))
            require(
                has_features, f"For --recurrent, give {agent} a method features(obs) whose output the GRU can read."
            )
        elif agent == CNN.agent:
            self.encoder = CNN(game, hidden_sizes, adapter).trunk
        else:
            self.encoder = nn.Sequential(nn.Flatten(), *_tanh_layers([math.prod(shape), *hidden_sizes]))
        with torch.no_grad():
            num_features = self._features(torch.zeros(2, *shape)).shape[1]
        width = self.memory_size = hidden_sizes[-1]
        self.memory = Memory(num_features, width)
        self.actor, self.critic = (
            nn.Sequential(*_tanh_layers([num_features + width, width]), nn.Linear(width, outputs))
            for outputs in (sum(self.part_sizes), 1)
        )

    def initialise(self) -> None:
        gains = {self.actor[-1]: 0.01, self.critic[-1]: 1.0}
        for part in (self.actor, self.critic, *[self.encoder] * (not is_user_code(self.agent))):
            for layer in part.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                    nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                    nn.init.zeros_(layer.bias)
        self.memory.initialise()

    def recall(self, obs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        features = self._features(self.inputs(obs).float())
        after = self.memory(features, memory, positions)
        return torch.cat([features, after], 1), after

    def logits(self, obs: Tensor) -> Tensor:
        logits: Tensor = self.actor(obs).T.contiguous()
        return logits

    def value(self, obs: Tensor) -> Tensor:
        values: Tensor = self.critic(obs)[:, 0]
        return values

    def _features(self, obs: Tensor) -> Tensor:
        if is_user_code(self.agent):
            return torch.flatten(self.encoder.features(obs), 1)
        features: Tensor = self.encoder(self.channels_first(obs) if self.agent == CNN.agent else obs)
        return features
