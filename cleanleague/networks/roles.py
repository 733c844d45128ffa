"""One player made of a network for each role, for a game whose seats have different spaces."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import Network
from cleanleague.networks.compiled import refuse_tracing
from cleanleague.networks.transfer import download, upload

ILLEGAL = -1e9  # The log-probability in the columns by which a role has fewer actions than another.


class Part(NamedTuple):
    """One role's rows of a batch."""

    network: Network
    game: Game
    rows: Tensor
    inputs: Any

    def flags(self, mask: Tensor) -> Tensor:
        return mask[self.rows, : self.game.action_layout.num_logits]

    def actions(self, actions: Tensor) -> Tensor:
        layout = self.game.action_layout
        own = actions[self.rows, 0 if layout.is_one_pick else slice(layout.width)]
        return own if layout.num_continuous else own.long()


class RoleNetworks(Network):
    """It takes the game's padded rows, and hands each to its role's network."""

    def __init__(self, game: Game, networks: Sequence[Network]) -> None:
        super().__init__()
        self.networks, self._roles = nn.ModuleList(networks), game.roles
        self.agent = next((each.agent for each in networks if each.agent != "mlp"), "mlp")
        self.config = {**networks[0].config, "roles": [each.config for each in networks]}
        self.memory_size = max(each.memory_size for each in networks)
        (self._action_width,), (self._num_logits,) = game.action_space.shape or (), game.mask_space.shape or ()

    @property
    def by_role(self) -> list[Network]:
        return [each for each in self.networks if isinstance(each, Network)]

    def initialise(self) -> None:
        for network in self.by_role:
            network.initialise()

    def recall(self, obs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[list[Part], Tensor]:
        """A chunk holds one seat's decisions, so a role's rows still lie in whole chunks."""
        parts, states = [], []
        for part in self._split(obs):
            own = None if positions is None else positions[part.rows.cpu()]
            inputs, state = part.network.recall(part.inputs, memory[part.rows], own)
            parts.append(part._replace(inputs=inputs))
            states.append(state)
        return parts, _joined(parts, states)

    def act(self, obs: Any, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        def act(part: Part) -> tuple[Tensor, Tensor]:
            actions, logprobs = part.network.act(part.inputs, part.flags(mask), greedy)
            return _padded(actions.reshape(len(actions), -1).float(), self._action_width), logprobs

        actions, logprobs = self._each(obs, act)
        return actions, logprobs

    def evaluate(self, obs: Any, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logprobs, entropies, values = self._each(
            obs, lambda part: part.network.evaluate(part.inputs, part.flags(mask), part.actions(actions))
        )
        return logprobs, entropies, values

    def action_log_probs(self, obs: Any, mask: Tensor) -> Tensor:
        def own(part: Part) -> list[Tensor]:
            return [_padded(part.network.action_log_probs(part.inputs, part.flags(mask)), self._num_logits, ILLEGAL)]

        return self._each(obs, own)[0]

    def value(self, obs: Any) -> Tensor:
        return self._each(obs, lambda part: [part.network.value(part.inputs)])[0]

    def value_in_game_units(self, obs: Any) -> Tensor:
        return self._each(obs, lambda part: [part.network.value_in_game_units(part.inputs)])[0]

    def forward(self, obs: Any) -> tuple[Tensor, ...]:
        """All that the roles' networks return. Only their logits may differ in width."""

        def own(part: Part) -> list[Tensor]:
            logits, *others = part.network(part.inputs)
            return [_padded(logits, self._num_logits, ILLEGAL), *others]

        return tuple(self._each(obs, own))

    def _split(self, obs: Tensor) -> list[Part]:
        refuse_tracing("A checkpoint with roles sorts its rows")
        seats, parts = download([obs[:, -1]])[0].astype(np.int64), []
        for role, network in zip(self._roles, self.by_role, strict=True):
            if len(own := np.flatnonzero(role.owns(seats[:, None]))):
                (rows,) = upload([own], obs.device)
                views, adapter = role.views(obs[rows]), network.game_adapter
                views = adapter.with_seats(views, np.searchsorted(role.seats, seats[own])) if adapter else views
                parts.append(Part(network, role.game, rows, views))
        return parts

    def _each(self, obs: Tensor | list[Part], call: Callable[[Part], Sequence[Tensor]]) -> list[Tensor]:
        parts = self._split(obs) if isinstance(obs, Tensor) else obs
        return [_joined(parts, column) for column in zip(*map(call, parts), strict=True)]


def _padded(values: Tensor, width: int, filler: float = 0.0) -> Tensor:
    return F.pad(values, (0, width - values.shape[1]), value=filler)


def _joined(parts: Sequence[Part], values: Sequence[Tensor]) -> Tensor:
    """In the order of the batch."""
    return values[0] if len(parts) == 1 else torch.cat(list(values))[torch.cat([part.rows for part in parts]).argsort()]
