"""One player made of a network for each role, for a game whose seats have different spaces."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import Distribution, Network, refuse_tracing
from cleanleague.networks.distributions import ILLEGAL
from cleanleague.networks.transfer import download


class Part(NamedTuple):
    """One role's rows of a batch."""

    network: Network
    game: Game
    host_rows: np.ndarray
    rows: Tensor
    inputs: Any

    def flags(self, mask: Tensor) -> Tensor:
        return mask[self.rows, : self.game.action_layout.num_logits]

    def actions(self, actions: Tensor) -> Tensor:
        layout = self.game.action_layout
        own = actions[self.rows, 0 if layout.is_one_pick else slice(layout.width)]
        return own if layout.num_continuous else own.long()


class _ByRole(Distribution):
    def __init__(self, parts: list[Part], policies: Sequence[Distribution], num_logits: int) -> None:
        self._parts, self._policies, self._num_logits = parts, policies, num_logits

    @property
    def logits(self) -> Tensor:
        return _joined(self._parts, [_padded(each.logits, self._num_logits, ILLEGAL) for each in self._policies])

    def log_prob(self, actions: Tensor) -> Tensor:
        pairs = zip(self._parts, self._policies, strict=True)
        return _joined(self._parts, [policy.log_prob(part.actions(actions)) for part, policy in pairs])

    def entropy(self) -> Tensor:
        return _joined(self._parts, [policy.entropy() for policy in self._policies])


class RoleNetworks(Network):
    """It takes the game's padded rows, and hands each to its role's network."""

    def __init__(self, game: Game, networks: Sequence[Network]) -> None:
        super().__init__()
        self.agent = next((each.agent for each in networks if each.agent != "mlp"), "mlp")
        self.config = {**networks[0].config, "roles": [each.config for each in networks]}
        self.memory_size = max(each.memory_size for each in networks)
        (self._action_width,), (self._num_logits,) = game.action_space.shape or (), game.mask_space.shape or ()
        self.networks, self._roles = nn.ModuleList(networks), game.roles

    @property
    def by_role(self) -> list[Network]:
        return [each for each in self.networks if isinstance(each, Network)]

    def _wrapped(self) -> list[nn.Module]:
        return [each for role in self.by_role for each in role._wrapped()] if "networks" in self._modules else []

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """Each role's weights under its `Agent`'s own names, so that one name selects a layer in every role."""
        for network in self.by_role:
            yield from network.named_parameters(*args, **kwargs)

    def stored_names(self) -> dict[str, str]:
        return {
            f"networks.{role}.{name}": f"networks.{role}.{stored}"
            for role, network in enumerate(self.by_role)
            for name, stored in network.stored_names().items()
        }

    def place(self, of_game: Sequence[np.ndarray], others: Sequence[np.ndarray] = ()) -> list[Tensor]:
        """Observations stay on the host, where finding each role's rows makes no GPU wait."""
        return [torch.as_tensor(of_game[0]), *super().place(of_game[1:], others)]

    def recall(self, obs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[list[Part], Tensor]:
        """A chunk holds one seat's decisions, so a role's rows still lie in whole chunks."""
        parts, states = [], []
        for part in self._split(obs):
            own = None if positions is None else positions[part.host_rows]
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

    def policy_and_value(self, obs: Any, mask: Tensor) -> tuple[Any, ...]:
        parts = self._split(obs) if isinstance(obs, Tensor) else obs
        answers = [part.network.policy_and_value(part.inputs, part.flags(mask)) for part in parts]
        policies, *others = zip(*answers, strict=True)
        return _ByRole(parts, policies, self._num_logits), *(_joined(parts, column) for column in others)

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
                views, adapter = role.views(obs[own]), network.game_adapter
                views = adapter.with_seats(views, np.searchsorted(role.seats, seats[own])) if adapter else views
                parts.append(Part(network, role.game, own, self.tensor(own), views.to(self.device, non_blocking=True)))
        return parts

    def _each(self, obs: Tensor | list[Part], call: Callable[[Part], Sequence[Tensor]]) -> list[Tensor]:
        parts = self._split(obs) if isinstance(obs, Tensor) else obs
        return [_joined(parts, column) for column in zip(*map(call, parts), strict=True)]


def _padded(values: Tensor, width: int, filler: float = 0.0) -> Tensor:
    return F.pad(values, (0, width - values.shape[1]), value=filler)


def _joined(parts: Sequence[Part], values: Sequence[Tensor]) -> Tensor:
    """In the order of the batch."""
    return values[0] if len(parts) == 1 else torch.cat(list(values))[torch.cat([part.rows for part in parts]).argsort()]
