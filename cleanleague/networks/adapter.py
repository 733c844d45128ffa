"""Fits a user's game to a network: it normalises the observations, reads the seat, and holds the critic's unit."""

import contextlib
from collections.abc import Iterator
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


def shape_with_seat(shape: tuple[int, ...], planes_first: bool, num_seats: int) -> tuple[int, ...]:
    """The seat's flags are more features of a vector, or more planes of a board."""
    axis, num_flags = 0 if planes_first else len(shape) - 1, seat_flags(num_seats).shape[1]
    return tuple(size + num_flags * (index == axis) for index, size in enumerate(shape))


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
        self.row_shape = shape_with_seat(self.shape, self.planes_first, game.seating.count) if told_seat else self.shape
        self._axis, flags = 1 if self.planes_first else len(self.shape), seat_flags(game.seating.count)
        self._flags = (
            flags.reshape(len(flags), *(-1 if axis == self._axis else 1 for axis in range(1, len(self.shape) + 1)))
            if told_seat
            else flags
        )
        unit = torch.tensor(np.broadcast_to(game.observation_unit, self.shape), dtype=torch.float32)
        self.register_buffer("unit", unit, persistent=False)
        self.register_buffer("centre", torch.zeros(self.shape))
        self.register_buffer("scale", unit.clone())
        self.register_buffer("reward_unit", torch.ones((), dtype=torch.float64))
        for names, shape in (
            (("mean", "variance", "step"), self.shape),
            (("count", "return_count", "return_square"), ()),
        ):
            for name in names:
                self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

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

    def shift_and_gain(self) -> tuple[Tensor, Tensor]:
        """An input is (row - shift) * gain. Subtracting first keeps the detail of values that are far from zero."""
        shift, gain = self.centre / self.unit, self.unit / self.scale.clamp(min=LEAST_SCALE)
        return self._widened(shift, 0.5), self._widened(gain, 2.0)  # The seat's flags become -1 and 1.

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        if self.told_seat and rows.shape[1:] == self.shape:
            rows = self.with_seats(rows, None)
        if not self.normalise:
            return rows
        shift, gain = self.shift_and_gain()
        return ((rows.reshape(-1, *self.row_shape) - shift) * gain).clamp(-MAX_INPUT, MAX_INPUT)

    def _widened(self, values: Tensor, flag: float) -> Tensor:
        if not self.told_seat:
            return values
        padding = [0, 0] * (len(self.shape) - 1) * self.planes_first + [0, self._flags[0].size]
        return nn.functional.pad(values, padding, value=flag)


@contextlib.contextmanager
def unnormalised(adapter: GameAdapter | None) -> Iterator[None]:
    """For checks of the layers alone."""
    was_on = bool(adapter and adapter.normalise)
    if adapter:
        adapter.normalise = False
    try:
        yield
    finally:
        if adapter:
            adapter.normalise = was_on
