"""The torch module that a flat network wraps: a script's `Agent`, the user's own class, or a stock one.

The stock ones load checkpoints of the built-in networks, where no trainer's `Agent` is at hand.
"""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.board import CellLogits
from cleanleague.networks.kernels.layer import FusedSequential
from cleanleague.networks.memory import Memory, SeatStates
from cleanleague.networks.trunks import TRUNKS, dense_layers, summary_layers
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import import_named, is_user_code


def _head(widths: Sequence[int], num_outputs: int) -> nn.Sequential:
    return FusedSequential(*dense_layers(widths, nn.Tanh), nn.Linear(widths[-1], num_outputs))


def _draw_weights(agent: Any, parts: Sequence[nn.Module]) -> None:
    gains = {agent.actor[-1]: 0.01, getattr(agent, "by_cell", None): 0.01, agent.critic[-1]: 1.0}
    for layer in (layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear | nn.Conv2d)):
        nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


class StockAgent(nn.Module):
    """It computes what the trainers' `Agent` does as it is shipped. pretrain.py, which has no `Agent`, trains it."""

    def __init__(
        self, shape: tuple[int, ...], num_logits: int, hidden_sizes: Sequence[int], trunk: str, recurrent: bool
    ) -> None:
        super().__init__()
        has_trunk = trunk != "mlp" or recurrent
        self.trunk = TRUNKS[trunk](shape, hidden_sizes) if has_trunk else nn.Flatten()
        self.memory = Memory(hidden_sizes[-1], hidden_sizes[-1]) if recurrent else None
        widths = (
            [hidden_sizes[-1] * (1 + recurrent), hidden_sizes[-1]] if has_trunk else [math.prod(shape), *hidden_sizes]
        )
        self.actor, self.critic = _head(widths, 1 if trunk == "columns" else num_logits), _head(widths, 1)
        self.by_cell = CellLogits(shape, self.trunk.channels, num_logits) if trunk == "resnet" else None
        _draw_weights(self, [self])

    def forward(self, obs: Tensor, states: SeatStates | None = None) -> tuple[Tensor, Tensor]:
        features = self.memory(self.trunk(obs), states) if self.memory else self.trunk(obs)
        if self.by_cell:
            summary, cells = features
            return self.actor(summary) + self.by_cell(cells), self.critic(summary).flatten()
        return self.actor(features).flatten(1), self.critic(features).flatten(1).mean(1)


class HeadlessAgent(nn.Module):
    """`cnn` and `columns` as checkpoints up to version 3 hold them, with no tanh layer after the trunk."""

    def __init__(self, shape: tuple[int, ...], num_logits: int, hidden_sizes: Sequence[int], trunk: str) -> None:
        super().__init__()
        self.trunk, self._by_column = TRUNKS[trunk](shape, hidden_sizes), trunk == "columns"
        width = self.trunk(torch.zeros(1, *shape)).shape[-1]
        self.actor = nn.Linear(width, 1, bias=False) if self._by_column else nn.Linear(width, num_logits)
        self.critic = summary_layers(width, 1) if self._by_column else nn.Linear(width, 1)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(obs)
        return self.actor(features).flatten(1), self.critic(features.mean(1) if self._by_column else features)


class WithMemory(nn.Module):
    """Puts a memory and new heads behind the `features` of a user's module, which has no memory of its own."""

    def __init__(self, encoder: Any, shape: tuple[int, ...], num_logits: int, width: int) -> None:
        super().__init__()
        self.encoder, num_features = encoder, encoder.features(torch.zeros(2, *shape)).flatten(1).shape[1]
        self.memory = Memory(num_features, width)
        self.actor, self.critic = (_head([num_features + width, width], outputs) for outputs in (num_logits, 1))
        _draw_weights(self, [self.actor, self.critic])

    def forward(self, obs: Tensor, states: SeatStates) -> tuple[Tensor, Tensor]:
        features = self.memory(self.encoder.features(obs).flatten(1), states)
        return self.actor(features), self.critic(features)


def stored_name(name: str, agent: str, config: Mapping[str, Any]) -> str:
    """What checkpoints call the weight that a `FlatNetwork` has under this name. Ledgers hold hashes of these names."""
    if is_user_code(agent) and ("trunk" in config or not config.get("recurrent")):
        return name
    name = name.removeprefix("module.")
    if config.get("recurrent"):
        return re.sub(r"^trunk\.", "encoder.", name)
    if agent == "mlp":  # Only the layers with weights are numbered.
        return re.sub(r"\d+", lambda number: str(int(number[0]) // 2), name)
    return name.removeprefix("trunk.") if agent == "columns" else name


def takes(kind: Any, *arguments: str) -> bool:
    return inspect.signature(kind).parameters.keys() >= set(arguments)


def module_class(agent: str, config: Mapping[str, Any]) -> Any:
    if is_user_code(agent):
        return import_named(agent)
    return StockAgent if agent == "mlp" or config.keys() & {"trunk", "recurrent"} else HeadlessAgent


def build_module(kind: Any, shape: tuple[int, ...], num_logits: int, agent: str, config: Mapping[str, Any]) -> Any:
    """A class is given those of `hidden_sizes`, `trunk` and `recurrent` that it takes."""
    hidden_sizes, recurrent = tuple(config.get("hidden_sizes", ())), bool(config.get("recurrent"))
    options: dict[str, Any] = {"hidden_sizes": hidden_sizes} if "hidden_sizes" in config else {}
    if "trunk" in config or not is_user_code(agent):
        options |= {"trunk": config.get("trunk", agent), "recurrent": recurrent}
    options = {name: value for name, value in options.items() if takes(kind, name)}
    require(
        hidden_sizes or kind is HeadlessAgent or not (recurrent or options.get("trunk", "mlp") != "mlp"),
        "A trunk or a memory takes its width from --hidden-sizes. Give at least one.",
    )
    try:
        inspect.signature(kind).bind(shape, num_logits, **options)
    except TypeError:
        raise UserError(
            f"{kind.__name__} must take two arguments, the observation's shape and the number of logits. "
            "It may also take hidden_sizes, and both trunk and recurrent."
        ) from None
    check_hidden_sizes(hidden_sizes, math.prod(shape) if options.get("trunk") == "mlp" else 1, num_logits)
    module = kind(shape, num_logits, **options)
    is_module = isinstance(module, nn.Module) and list(module.parameters())
    require(is_module, f"{kind.__name__} must be a torch.nn.Module with weights.")
    if recurrent and "recurrent" not in options:
        has_features = callable(getattr(module, "features", None))
        require(has_features, f"For --recurrent, give {kind.__name__} a method features(obs) for the GRU to read.")
        return WithMemory(module.eval(), shape, num_logits, hidden_sizes[-1])
    return module
