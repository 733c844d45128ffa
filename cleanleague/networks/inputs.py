"""What a network reads in place of the raw observation."""

import inspect
import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from cleanleague.games.interface import Game
from cleanleague.networks.adapter import GameAdapter, adapter_settings, shape_with_seat, without_seats
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_MAPPED_INPUTS

AdapterSettings = dict[str, bool] | None
_READERS = {"features", "logits", "value", "logits_and_values", "forward", "act", "evaluate", "recall"}


class MappedInputs(FlatNetwork):
    """Applies the game's `input_map`, or a `GameAdapter`. Both are saved with the weights.

    A subclass whose constructor takes `adapter` passes that on, sizes its layers by `input_shape`, and feeds them
    `inputs(obs)`.
    """

    input_map: Tensor | None

    def __init__(self, game: Game, mapped_inputs: int | None, adapter: AdapterSettings = None) -> None:
        super().__init__(game)
        self.config, self.input_shape = {}, game.observation_space.shape
        self._shape = self.input_shape
        self._shape_with_seat = (
            shape_with_seat(self._shape, game.planes_first, game.seating.count) if game.normalised else None
        )
        if adapter is not None:
            self.game_adapter = GameAdapter(game, **adapter)
            self.config["adapter"], self.input_shape = adapter, self.game_adapter.row_shape
        self.row_shape = self.input_shape  # With the seat, if the network is told it.
        input_map = None
        if mapped_inputs is not None:
            require(mapped_inputs in range(1, MAX_MAPPED_INPUTS + 1), f"It may map 1 to {MAX_MAPPED_INPUTS} inputs.")
            input_map = torch.zeros(mapped_inputs, math.prod(self.input_shape) + 1)
            self.config["mapped_inputs"], self.input_shape = mapped_inputs, (mapped_inputs,)
        self.register_buffer("input_map", input_map)

    @classmethod
    def for_training(cls, game: Game, hidden_sizes: Sequence[int]) -> Self:
        adapter = adapter_settings(game) if cls.takes_adapter() else None
        return cls(game, hidden_sizes, **({"adapter": adapter} if adapter else {}))  # type: ignore[arg-type]

    @classmethod
    def takes_adapter(cls) -> bool:
        """Not a subclass that only inherits that argument, and has methods that may read the raw observation."""
        heirs = cls.__mro__[: next(index for index, kind in enumerate(cls.__mro__) if "__init__" in vars(kind))]
        return "adapter" in inspect.signature(cls).parameters and not any(_READERS & vars(h).keys() for h in heirs)

    def channels_first(self, inputs: Tensor) -> Tensor:
        """A board's `inputs` as convolutions take them."""
        return inputs if self.game_adapter and self.game_adapter.planes_first else inputs.permute(0, 3, 1, 2)

    def take_input_map(self, game: Game) -> None:
        if self.input_map is not None:
            self.input_map = torch.tensor(game.input_map, dtype=torch.float32)

    def inputs(self, obs: Tensor) -> Tensor:
        """What the layers read, as [sample, *input_shape]."""
        if self._shape_with_seat and self.row_shape != self._shape_with_seat == obs.shape[1:]:
            obs = without_seats(obs, self._shape)  # A teacher gets the rows of a learner that is told its seat.
        if self.game_adapter:
            obs = self.game_adapter(obs)
        if (input_map := self.input_map) is None:
            return obs if obs.is_floating_point() else obs.float()
        return self.mapped(obs, input_map)

    def mapped(self, obs: Tensor, input_map: Tensor) -> Tensor:
        rows, weights, offsets = obs.flatten(1).to(input_map.dtype), input_map[:, :-1], input_map[:, -1]
        device = "cuda" if rows.is_cuda else "cpu"
        if not torch.is_autocast_enabled(device):
            return torch.addmm(offsets, rows, weights.T)
        with torch.autocast(device, enabled=False):  # It magnifies small differences.
            return torch.addmm(offsets, rows, weights.T)


def count_mapped_inputs(game: Game) -> int | None:
    return None if game.input_map is None else len(game.input_map)
