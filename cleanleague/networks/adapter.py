"""Fits a user's game to a network: it normalises the observations, reads the seat, and holds the critic's unit."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.games.seating import seat_flags
from cleanleague.util.errors import require

MAX_INPUT = 10.0  # A value that is far outside all that was seen must not swamp the others.
LEAST_SCALE = 1e-30


def adapter_settings(game: Game) -> dict[str, bool] | None:
    """The arguments of a new network's adapter, if it needs one. A game with an input map scales its own inputs."""
    if not game.normalised:
        return None
    is_unmapped = game.input_map is None
    told_seat = is_unmapped and bool(game.observation_space.shape) and game.hides_seat
    return {"normalise": is_unmapped, "told_seat": told_seat, "planes_first": bool(game.planes_first)}


def without_seats(rows: Any, shape: tuple[int, ...]) -> Any:
    return rows[(slice(None), *map(slice, shape))]


class GameAdapter(nn.Module):
    """Its buffers are saved with the weights. They are in the game's own units, so its bounds may change."""

    unit: Tensor  # What the game's rows have been divided by today. It is not saved.
    centre: Tensor  # The layers read (observation - centre) / scale.
    scale: Tensor
    reward_unit: Tensor  # The reward that the critic counts as 1.
    # The running statistics that those three come from. `training/normalising.py` moves them.
    count: Tensor
    mean: Tensor
    variance: Tensor
    step: Tensor
    return_count: Tensor
    return_square: Tensor

    def __init__(self, game: Game, normalise: bool, told_seat: bool, planes_first: bool) -> None:
        super().__init__()
        self.normalise, self.told_seat, self.planes_first = bool(normalise), bool(told_seat), bool(planes_first)
        self.shape = game.observation_space.shape
        self._axis, flags = 1 if self.planes_first else len(self.shape), seat_flags(game.seating.count)
        # The seat's flags are more features of a vector, or more planes of a board.
        on_axis = [axis == self._axis and self.told_seat for axis in range(1, len(self.shape) + 1)]
        self.row_shape = tuple(size + flags.shape[1] * on for size, on in zip(self.shape, on_axis, strict=True))
        self._flags = flags.reshape(len(flags), *(-1 if on else 1 for on in on_axis)) if told_seat else flags
        unit = torch.tensor(np.broadcast_to(game.observation_unit, self.shape), dtype=torch.float32)
        self.register_buffer("unit", unit, persistent=False)
        self.register_buffer("centre", torch.zeros(self.shape))
        self.register_buffer("scale", unit.clone())
        self.register_buffer("reward_unit", torch.ones((), dtype=torch.float64))
        for name in ("mean", "variance", "step"):
            self.register_buffer(name, torch.zeros(self.shape, dtype=torch.float64))
        for name in ("count", "return_count", "return_square"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def with_seats(self, rows: Any, seats: Any) -> Any:
        """An array or a tensor of the game's rows, as this network takes them."""
        if not self.told_seat:
            return rows
        require(
            seats is not None,
            "A network that is told its seat got observations without one. "
            "Pass them through network.game_adapter.with_seats(obs, seats).",
        )
        if isinstance(rows, Tensor):
            sizes = [-1 if axis == self._axis else size for axis, size in enumerate(rows.shape)]
            flags = torch.from_numpy(self._flags).to(rows)[seats]
            return torch.cat([rows, flags.expand(sizes)], self._axis)
        told = np.empty((len(rows), *self.row_shape), rows.dtype)
        told[(*[slice(None)] * self._axis, slice(self.shape[self._axis - 1], None))] = self._flags[seats]
        without_seats(told, self.shape)[:] = rows
        return told

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        if self.told_seat and rows.shape[1:] == self.shape:
            rows = self.with_seats(rows, None)
        if not self.normalise:
            return rows
        # Subtracting first keeps the detail of values that are far from zero. The seat's flags become -1 and 1.
        shift = self._widened(self.centre / self.unit, 0.5)
        gain = self._widened(self.unit / self.scale.clamp(min=LEAST_SCALE), 2.0)
        return ((rows.reshape(-1, *self.row_shape) - shift) * gain).clamp(-MAX_INPUT, MAX_INPUT)

    def _widened(self, values: Tensor, flag: float) -> Tensor:
        if not self.told_seat:
            return values
        padding = [0, 0] * (len(self.shape) - 1) * self.planes_first + [0, self._flags[0].size]
        return nn.functional.pad(values, padding, value=flag)
