"""A network as one function of plain tensors, from the game's own observation to its probabilities, for export."""

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.actions import MARGIN
from cleanleague.games.interface import Game
from cleanleague.networks.distributions import modes_and_weights
from cleanleague.networks.flat import FlatNetwork


class Graph(nn.Module):
    """It takes the tensors named in `input_names` and gives those in `output_names`, each with a batch axis."""

    unit: Tensor

    def __init__(self, game: Game, network: FlatNetwork, reward_scale: float, seat: int | None = None) -> None:
        """`game` is as the network's role sees it. With a `seat`, the graph plays only that one of its seats.

        A `reward_scale` of 0 is one that is not known, so no value is given.
        """
        super().__init__()
        self.game, self.network, self.seat, self._reward_scale = game, network, seat, reward_scale
        self._shape, layout = game.observation_space.shape, game.action_layout
        self.register_buffer("unit", torch.tensor(np.asarray(game.observation_unit), dtype=torch.float32))
        is_told = bool(network.game_adapter and network.game_adapter.told_seat)
        has_memory = network.memory_size > 0
        self.input_names = ["obs", *["mask"] * bool(layout.sizes), *["seat"] * (is_told and seat is None)]
        self.input_names += ["memory"] * has_memory
        self.output_names = ["probabilities"] * bool(layout.sizes) + ["value"] * bool(reward_scale)
        self.output_names += ["next_memory"] * has_memory
        self.output_names += ["mode", "alpha", "beta"] * bool(layout.num_continuous)
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, network, layout = dict(zip(self.input_names, tensors, strict=True)), self.network, self.network.layout
        rows, adapter = given["obs"].reshape(-1, *self._shape) / self.unit, network.game_adapter
        rows = adapter.with_seats(rows, given.get("seat", self.seat)) if adapter else rows
        rows = network.with_moves(rows, given["mask"]) if layout.sizes else rows
        inputs, memory = network.recall(rows, given.get("memory", rows))
        logits, values, *_ = network(inputs)
        found = {"value": values * (adapter.reward_unit.float() if adapter else 1) / (self._reward_scale or 1)}
        found["next_memory"] = memory
        if layout.sizes:
            picks, legal = logits[:, : layout.num_flags], given["mask"].float()
            parts = zip(picks.split(layout.sizes, 1), legal.split(layout.sizes, 1), strict=True)
            masked = [own + 1e9 * (flags - flags.amax(1, keepdim=True)) for own, flags in parts]
            found["probabilities"] = torch.cat([part.softmax(1) for part in masked], 1)
        if layout.num_continuous:
            modes, alpha, beta = (each.float() for each in modes_and_weights(logits.T[layout.num_flags :]))
            found |= {"mode": modes.clamp(MARGIN, 1 - MARGIN), "alpha": alpha, "beta": beta}
        return tuple(found[name] for name in self.output_names)
