"""The residual network for boards, and how a game's actions are matched to its cells."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.games.interface import Game, Seat
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.util.errors import require

LEAK = 0.1  # With so few channels, a plain ReLU loses most of them for good.
PLACED_CHANNELS = 4  # The summary reads these cell by cell, and all others only as their mean.
SAMPLE_GAMES, SAMPLE_STEPS = 8, 80


class ResidualTrunk(nn.Module):
    """Each of `hidden_sizes` is a residual 3 x 3 convolution with a quarter as many channels."""

    def __init__(self, shape: tuple[int, ...], hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        height, width, planes = shape
        check_hidden_sizes(hidden_sizes, height * width * PLACED_CHANNELS, 1)
        require(len({*hidden_sizes}) == 1, "--agent resnet needs --hidden-sizes that are all equal, as in 64 64 64.")
        self.channels = channels = max(PLACED_CHANNELS, hidden_sizes[0] // 4)
        self.first = nn.Conv2d(planes, channels, 3, padding=1, bias=False)
        self.cell_bias = nn.Parameter(torch.zeros(height, width, channels))  # It tells a corner from the centre.
        self.blocks = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in hidden_sizes)
        self.whole_board = nn.Linear(channels, channels, bias=False)
        self.summary = nn.Linear(channels + height * width * PLACED_CHANNELS, hidden_sizes[0])

    def forward(self, boards: Tensor) -> tuple[Tensor, Tensor]:
        """A summary of each board, and its features as [board, cell, channel]."""
        units = F.leaky_relu_(self.first(boards.permute(0, 3, 1, 2)).add_(self.cell_bias.permute(2, 0, 1)), LEAK)
        for number, block in enumerate(self.blocks):
            added = block(units).add_(units)
            if number == len(self.blocks) // 2:  # From here on, every cell knows how the whole board stands.
                added = added.add_(self.whole_board(_mean(_cells(units)))[:, :, None, None])
            units = F.leaky_relu_(added, LEAK)
        cells = _cells(units)
        placed = cells[..., :PLACED_CHANNELS].flatten(1) / cells.shape[1] ** 0.5
        return self.summary(torch.cat([_mean(cells), placed], 1)).tanh(), cells


def _cells(units: Tensor) -> Tensor:
    return units.permute(0, 2, 3, 1).flatten(1, 2)


def _mean(cells: Tensor) -> Tensor:
    return cells.sum(1) / cells.shape[1]  # The gradient of `mean` would be divided cell by cell.


class CellLogits(nn.Linear):
    """Each cell gives the logits of its own actions. Those that are left over, such as a pass, get 0."""

    def __init__(self, shape: tuple[int, ...], channels: Any, num_logits: int) -> None:
        super().__init__(channels, max(1, num_logits // (shape[0] * shape[1])), bias=False)
        self.num_logits = num_logits

    def forward(self, input: Tensor) -> Tensor:
        logits = super().forward(input).flatten(1)
        logits = logits if logits.shape[1] <= self.num_logits else logits[:, :0]  # Fewer actions than cells.
        return F.pad(logits, (0, self.num_logits - logits.shape[1]))


class CellActions:
    """A game numbers its actions by row, column and kind in the order of `axes`, starting from the action `first`."""

    def __init__(self, height: int, width: int, num_actions: int, axes: Sequence[int], first: int) -> None:
        self._sizes, self._axes = (height, width, num_actions // (height * width)), [*axes]
        self._first, self._count = first, math.prod(self._sizes)
        require(sorted(axes) == [0, 1, 2] and 0 <= first <= num_actions - self._count, "Its actions fit no cells.")

    def by_cell(self, masks: Tensor) -> Tensor:
        """As [board, row, column, kind]."""
        own = masks[:, self._first : self._first + self._count].unflatten(1, [self._sizes[axis] for axis in self._axes])
        return own.permute(0, *(1 + self._axes.index(axis) for axis in range(3)))

    def in_game_order(self, logits: Tensor) -> Tensor:
        """From the order of `CellLogits`."""
        if self._axes == [0, 1, 2] and not self._first:
            return logits
        own, rest = logits[:, : self._count].unflatten(1, self._sizes), logits[:, self._count :]
        own = own.permute(0, *(1 + axis for axis in self._axes)).flatten(1)
        return torch.cat([rest[:, : self._first], own, rest[:, self._first :]], 1)


def _random_turns(game: Game) -> tuple[np.ndarray, np.ndarray]:
    """Observations and masks from random play, which are the same in every process."""
    rng, found, idle = np.random.default_rng(0), [], list(range(SAMPLE_GAMES))
    with contextlib.closing(game.make_batch(SAMPLE_GAMES)) as batch:
        for step in range(SAMPLE_STEPS):
            for number in idle:
                batch.start(number, (Seat(),) * game.seating.count, step * SAMPLE_GAMES + number)
            ready = batch.recv()
            found.append((ready.obs.astype(np.float32), ready.mask.astype(np.float32)))
            batch.send((ready.mask + rng.random(ready.mask.shape)).argmax(1))
            idle = [each.game for each in ready.finished] + [each.game for each in batch.take_failures()]
    obs, masks = map(np.concatenate, zip(*found, strict=True))
    return obs, masks


def find_cell_actions(game: Game) -> dict[str, Any] | None:
    """The numbering under which a cell's contents best tell which of its actions are legal, as `CellActions` takes it.

    None if there are fewer actions than cells.
    """
    shape, num_actions = game.observation_space.shape, game.action_layout.num_logits
    height, width = shape[1:] if game.planes_first else shape[:2]
    if not game.action_layout.is_one_pick or num_actions < height * width:
        return None
    obs, masks = (each - each.mean(0) for each in _random_turns(game))
    contents = (np.moveaxis(obs, 1, 3) if game.planes_first else obs).reshape(len(obs) * height * width, -1)
    inverse = np.linalg.pinv((contents.T @ contents).astype(float), 1e-5)

    def explained(numbering: dict[str, Any]) -> float:
        legal = CellActions(height, width, num_actions, **numbering).by_cell(torch.from_numpy(masks))
        products = contents.T @ legal.reshape(len(contents), -1).numpy()
        return float(f"{(products * (inverse @ products)).sum():.3g}")  # Rounding must not break a tie.

    numberings = itertools.product((0, num_actions % (height * width)), itertools.permutations(range(3)))
    return max(({"axes": list(axes), "first": first} for first, axes in numberings), key=explained)
