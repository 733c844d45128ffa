"""What every network offers to the scripts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.adapter import GameAdapter
from cleanleague.networks.transfer import upload
from cleanleague.util.errors import UserError, require
from cleanleague.util.limits import MAX_LAYERS, MAX_PARAMETERS


class Distribution(ABC):
    """A policy's distribution over the legal actions, for each sample of a batch."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self) -> Tensor: ...

    @property
    def logits(self) -> Tensor:
        """Every action's log-probability, as [sample, action]. Illegal ones are very low but finite."""
        raise UserError("This game has too many actions to list. Compare policies by log_prob, on the actions taken.")


class Network(nn.Module, ABC):
    """An actor and a critic. `build_network(game, self.agent, self.config)` builds another of the same shape."""

    agent: str
    config: dict[str, Any]
    plays_original = True  # Whether the game's original environment shows all that it needs.
    fixed_layers = False  # Whether it ignores --hidden-sizes.
    reads_on_host = False  # Whether it boils observations down on the CPU, and uploads only what is left.
    plays_alert = False  # Its seat's `alert`.
    memory_size = 0  # The width of each seat's state.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.game_adapter: GameAdapter | None = None  # New networks for a user's game have one.

    def __setattr__(self, name: str, value: Any) -> None:
        """`network.temperature = 2` sets the one that `Agent` reads, in every role."""
        is_own = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        holders = [] if is_own else [each for each in self._wrapped() if hasattr(each, name)]
        for each in holders:
            setattr(each, name, value)
        if not holders:
            super().__setattr__(name, value)

    def _wrapped(self) -> Sequence[nn.Module]:
        return ()

    @classmethod
    def for_training(cls, game: Game, hidden_sizes: Sequence[int]) -> Self:
        """The network of this kind that suits a new run."""
        return cls(game, hidden_sizes)

    @property
    def by_role(self) -> list["Network"]:
        """The network for each of the game's `roles`. In a game without roles, it is this one."""
        return [self]

    def blind_to(self, game: Game) -> list[str]:
        """What this game shows that the network has no inputs for."""
        return []

    def place(self, of_game: Sequence[np.ndarray], others: Sequence[np.ndarray] = ()) -> list[Tensor]:
        """Observations, masks and actions, then other arrays, each where this network reads it. It is one transfer."""
        if self.reads_on_host:
            return [*map(torch.as_tensor, of_game), *upload(others, self.device)]
        return upload([*map(np.asarray, of_game), *others], self.device)

    def with_moves(self, obs: Any, mask: Tensor) -> Any:
        """`resnet` reads one more plane, of the cells that have a legal action. Whatever takes a mask adds it."""
        return obs

    def tensor(self, array: np.ndarray) -> Tensor:
        """The array on this network's device."""
        return upload([array], self.device)[0]

    def recall(self, obs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[Any, Tensor]:
        """What `act`, `policy_and_value` and `value` take in place of `obs`, and the state after each row.

        `memory` is the state before each row. With `positions`, rows lie in chunks of one seat's decisions, and only
        the state of each chunk's first row is read.
        """
        return obs, memory

    @abstractmethod
    def act(self, obs: Tensor, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities."""

    @abstractmethod
    def policy_and_value(self, obs: Any, mask: Tensor) -> tuple[Any, ...]:
        """One forward pass. It returns a `Distribution`, the values, and whatever else `Agent.forward` returns."""

    def evaluate(self, obs: Any, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probabilities of the given actions, the entropies and the values."""
        policy, values, *_ = self.policy_and_value(obs, mask)
        return policy.log_prob(actions), policy.entropy(), values

    def action_log_probs(self, obs: Any, mask: Tensor) -> Tensor:
        return self.policy_and_value(obs, mask)[0].logits

    def log_probabilities(self, obs: Any, mask: Tensor) -> Tensor:
        return self.action_log_probs(obs, mask).T

    @abstractmethod
    def value(self, obs: Tensor) -> Tensor: ...

    def values_in_parts(self, obs: Tensor, memory: Tensor, max_rows: int) -> Tensor:
        """The values of a whole rollout, `max_rows` at a time unless the network is light. It calls `recall` itself."""
        parts = zip(obs.split(max_rows), memory.split(max_rows), strict=True)
        return torch.cat([self.value(self.recall(*part)[0]) for part in parts])

    def value_in_game_units(self, obs: Tensor) -> Tensor:
        """`value` with the normalising of rewards undone. A script's own --reward-scale is still in it."""
        values = self.value(obs)
        return values * self.game_adapter.reward_unit.to(values.dtype) if self.game_adapter else values

    def initialise(self) -> None:
        """Draw the weights that training starts from, unless the constructor has."""

    def stored_names(self) -> dict[str, str]:
        """For each name in `state_dict`, the name that a checkpoint stores it under."""
        return {name: name for name in self.state_dict()}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def check_hidden_sizes(hidden_sizes: Sequence[int], num_inputs: int, num_outputs: int) -> None:
    """A file from a stranger may ask for any size, so this comes before anything is allocated."""
    require(
        len(hidden_sizes) <= MAX_LAYERS
        and all(isinstance(size, int) and size > 0 for size in hidden_sizes)
        and 2 * sum(a * b for a, b in zip([num_inputs, *hidden_sizes], [*hidden_sizes, num_outputs], strict=True))
        <= MAX_PARAMETERS,
        f"--hidden-sizes takes up to {MAX_LAYERS} positive widths that make at most {MAX_PARAMETERS:,} weights.",
    )


def refuse_tracing(what: str) -> None:
    require(
        not torch.jit.is_tracing(),
        f"{what} outside torch, so a traced copy would repeat the example's answers. See export.py for what works.",
    )
