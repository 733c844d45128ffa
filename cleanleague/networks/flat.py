"""The network of every game but microRTS: the game's input scaling, a torch module, and the mask."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks import column_inputs
from cleanleague.networks.adapter import GameAdapter
from cleanleague.networks.base import Network
from cleanleague.networks.board import CellActions
from cleanleague.networks.custom import build_module, module_class, stored_name
from cleanleague.networks.distributions import FlatActions
from cleanleague.networks.memory import SeatStates
from cleanleague.util.errors import UserError, require
from cleanleague.util.limits import MAX_MAPPED_INPUTS

MOST_LIGHT_WEIGHTS, LIGHT_ROWS = 100_000, 8000


class FlatNetwork(Network):
    """`module` is the script's `Agent`, or another class like it. Its layers and weights keep their names here."""

    module: nn.Module
    input_map: Tensor | None  # The game's. Like the adapter's statistics, it is saved with the weights.

    def __init__(self, game: Game, agent: str, config: Mapping[str, Any], kind: Any = None) -> None:
        """`kind` is the module's class, if it is not the one that `agent` names."""
        super().__init__()
        self.agent, self.config, self.layout = agent, dict(config), game.action_layout
        self.game_adapter = GameAdapter(game, **config["adapter"]) if config.get("adapter") else None
        self.memory_size = config["hidden_sizes"][-1] if config.get("recurrent") and config["hidden_sizes"] else 0
        self.row_shape = shape = self.game_adapter.row_shape if self.game_adapter else game.observation_space.shape
        trunk = config.get("trunk", agent)
        self.reads_columns = trunk == "columns"
        self._moves_planes = trunk in ("cnn", "resnet") and bool(self.game_adapter and self.game_adapter.planes_first)
        self.cell_actions, self._planes_axis = None, 1 if self._moves_planes else 3
        if numbering := config.get("cell_actions"):
            height, width = shape[1:] if self._moves_planes else shape[:2]
            self.cell_actions = CellActions(height, width, self.layout.num_logits, **numbering)
            self._own_planes = shape[self._planes_axis - 1]
            self.row_shape = shape = tuple(size + (axis == self._planes_axis) for axis, size in enumerate(shape, 1))
        input_map = None
        if (count := config.get("mapped_inputs")) is not None:
            require(count in range(1, MAX_MAPPED_INPUTS + 1), f"It may map 1 to {MAX_MAPPED_INPUTS} inputs.")
            input_map = torch.zeros(count, math.prod(shape) + 1)
        self.register_buffer("input_map", input_map)

        example, num_logits = torch.zeros(3, *shape), self.layout.num_logits
        self.input_shape = tuple(self.inputs(example).shape[1:])
        self.module = build_module(kind or module_class(agent, config), self.input_shape, num_logits, agent, config)
        # Whether a row costs next to nothing, beside the cost of a call.
        self.is_light = len(self.input_shape) == 1 and sum(map(torch.numel, self.parameters())) <= MOST_LIGHT_WEIGHTS
        self.eval()  # Only an update runs in training mode.
        with torch.no_grad():
            answer = self._call_module(torch.zeros(3, *self.input_shape), SeatStates(torch.zeros(3, self.memory_size)))
        shapes = [tuple(getattr(each, "shape", ())) for each in answer] if isinstance(answer, tuple | list) else []
        require(
            shapes[:2] in ([(3, num_logits), (3,)], [(3, num_logits), (3, 1)]),
            f"The forward() of {agent} must return logits of [batch, {num_logits}] and values of [batch].",
        )

    def __getattr__(self, name: str) -> Any:
        """`network.actor` is the module's."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "module":
                raise
            return getattr(self.module, name)

    def _wrapped(self) -> list[nn.Module]:
        return [self.module] if "module" in self._modules else []

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        return self.module.named_parameters(*args, **kwargs)

    def stored_names(self) -> dict[str, str]:
        return {name: stored_name(name, self.agent, self.config) for name in self.state_dict()}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """It takes the weights under their stored names too."""
        for name, stored in self.stored_names().items():
            if prefix + stored in state_dict:
                state_dict[prefix + name] = state_dict.pop(prefix + stored)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def with_moves(self, obs: Any, mask: Tensor) -> Any:
        if not self.cell_actions or obs.shape[1:] == self.row_shape:
            return obs
        plane = self.cell_actions.by_cell(mask).to(obs.dtype).amax(3)
        return torch.cat([obs, plane.unsqueeze(self._planes_axis)], self._planes_axis)

    def place(self, of_game: Sequence[np.ndarray], others: Sequence[np.ndarray] = ()) -> list[Tensor]:
        obs, *rest = super().place(of_game, others)
        return [self.with_moves(obs, rest[0]) if of_game[1:] else obs, *rest]

    def inputs(self, obs: Tensor) -> Tensor:
        """What the module reads, as [sample, *input_shape]."""
        return self.scaled(column_inputs.described(obs) if self.reads_columns else obs)

    def scaled(self, rows: Tensor) -> Tensor:
        """The part of `inputs` that depends on what this network has stored."""
        if self.cell_actions and rows.shape[1:] != self.row_shape:
            raise UserError("This network also reads the legal moves. Give it network.with_moves(obs, mask).")
        if self.cell_actions and self.game_adapter:
            rows, moves = rows.split(self._own_planes, self._planes_axis)
            rows = torch.cat([self.game_adapter(rows), moves.float()], self._planes_axis)
        else:
            rows = self.game_adapter(rows) if self.game_adapter else rows.float()
        if (input_map := self.input_map) is not None:
            return torch.addmm(input_map[:, -1], rows.flatten(1), input_map[:, :-1].T)
        return rows.permute(0, 2, 3, 1) if self._moves_planes else rows.contiguous()

    def _call_module(self, inputs: Tensor, states: SeatStates) -> Any:
        return self.module(inputs, states) if self.memory_size else self.module(inputs)

    def run(self, inputs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[tuple[Tensor, ...], Tensor]:
        """The module's outputs for scaled inputs, and the state after each row."""
        logits, values, *others = self._call_module(inputs, states := SeatStates(memory, positions))
        if self.memory_size and states.after is None:
            raise UserError(f"With --recurrent, the forward() of {self.agent} must pass `states` to its Memory.")
        logits = self.cell_actions.in_game_order(logits) if self.cell_actions else logits
        return (logits, values.flatten(), *others), memory if states.after is None else states.after

    def recall(self, obs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[Any, Tensor]:
        """With a memory this is the whole forward pass, and the other methods only read its outputs."""
        return self.run(self.inputs(obs), memory, positions) if self.memory_size else (obs, memory)

    def forward(self, obs: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """All that the module returns: logits as [sample, action], values, and any further outputs."""
        if isinstance(obs, tuple):
            return obs
        require(not self.memory_size, "A network with a memory takes network.recall(obs, memory)[0] in place of obs.")
        return self.run(self.inputs(obs), obs)[0]

    def policy_and_value(self, obs: Any, mask: Tensor) -> tuple[Any, ...]:
        logits, *others = self(self.with_moves(obs, mask))
        return FlatActions(self.layout, logits, mask), *others

    def act(self, obs: Any, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        policy = self.policy_and_value(obs, mask)[0]
        actions = policy.pick(greedy)
        return actions, policy.log_prob(actions)

    def values_in_parts(self, obs: Tensor, memory: Tensor, max_rows: int) -> Tensor:
        return super().values_in_parts(obs, memory, max(max_rows, LIGHT_ROWS * self.is_light))

    def value(self, obs: Any) -> Tensor:
        return self(obs)[1]
