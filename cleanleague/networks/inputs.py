"""What a network reads in place of the raw observation."""

import math

import torch
from torch import Tensor

from cleanleague.games.interface import Game
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_MAPPED_INPUTS


class MappedInputs(FlatNetwork):
    """Applies the game's `input_map`. It is saved with the weights, so a checkpoint outlives a change to the game's."""

    input_map: Tensor | None

    def __init__(self, game: Game, mapped_inputs: int | None) -> None:
        super().__init__(game)
        self.config, self.input_shape = {}, game.observation_space.shape
        input_map = None
        if mapped_inputs is not None:
            require(mapped_inputs in range(1, MAX_MAPPED_INPUTS + 1), f"It may map 1 to {MAX_MAPPED_INPUTS} inputs.")
            input_map = torch.zeros(mapped_inputs, math.prod(self.input_shape) + 1)
            self.config["mapped_inputs"], self.input_shape = mapped_inputs, (mapped_inputs,)
        self.register_buffer("input_map", input_map)

    def take_input_map(self, game: Game) -> None:
        if self.input_map is not None:
            self.input_map = torch.tensor(game.input_map, dtype=torch.float32)

    def inputs(self, obs: Tensor) -> Tensor:
        """What the layers read, as [sample, *input_shape]."""
        if self.input_map is None:
            return obs if obs.is_floating_point() else obs.float()
        weights, offsets = self.input_map[:, :-1], self.input_map[:, -1:]
        with torch.autocast("cuda" if obs.is_cuda else "cpu", enabled=False):  # It magnifies small differences.
            return torch.addmm(offsets, weights, obs.flatten(1).to(weights.dtype).T).T


def count_mapped_inputs(game: Game) -> int | None:
    return None if game.input_map is None else len(game.input_map)
