"""The two GridNets that MicroRTS-Py published (Huang et al. 2021), with their layers numbered as in its files."""

import itertools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.errors import require
from cleanleague.games.interface import Game
from cleanleague.games.microrts import MicroRTS, layout
from cleanleague.games.microrts.planes import STOCK_PLANES, changes_from_empty
from cleanleague.networks.orders import Acting, OrderNetwork, places_of

PUBLISHED_SIDE = 16
CELLS_AT_ONCE = 32_768  # On a CPU, a larger piece of the batch no longer fits in the cache.


def _planes_needed(game: Game) -> dict[str, bool]:
    assert isinstance(game, MicroRTS)
    return {"terrain": any(1 in each.walls for each in game.maps), "visibility": game.options.partial_obs}


class GridNet(OrderNetwork):
    agent = "gridnet"
    fixed_layers = True
    channels: tuple[int, ...] = (32, 64)
    published_with_terrain = True
    ends_with_relu = True

    def __init__(self, game: Game, terrain: bool, visibility: bool) -> None:
        super().__init__()
        require(isinstance(terrain, bool) and isinstance(visibility, bool), "Its planes are not described.")
        self.config = {"terrain": terrain, "visibility": visibility}
        self.encoder = nn.Sequential(nn.Identity())
        for inputs, outputs in itertools.pairwise([STOCK_PLANES + 2 * terrain + 2 * visibility, *self.channels]):
            self.encoder += nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, 1), nn.ReLU())
        if not self.ends_with_relu:
            del self.encoder[-1]
        self.actor = nn.Sequential()
        for inputs, outputs in itertools.pairwise([*reversed(self.channels), layout.NUM_FLAGS]):
            self.actor += nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, output_padding=1), nn.ReLU())
        del self.actor[-1]
        self._code_side = PUBLISHED_SIDE >> len(self.channels)
        inputs = self.channels[-1] * self._code_side**2
        self.critic = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 1))

    @classmethod
    def for_training(cls, game: Game, hidden_sizes: Sequence[int]) -> Self:
        needed = _planes_needed(game)
        return cls(game, cls.published_with_terrain or needed["terrain"], needed["visibility"])

    def blind_to(self, game: Game) -> list[str]:
        return [planes for planes, needed in _planes_needed(game).items() if needed and not self.config[planes]]

    def initialise(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, 1.0 if layer is self.critic[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def logits(self, obs: np.ndarray, acting: Acting) -> Tensor:
        return self._run(obs, acting)[0]

    def value(self, obs: Tensor) -> Tensor:
        return self._run(obs.cpu().numpy(), None)[1]

    def logits_and_values(self, obs: Tensor, acting: Acting) -> tuple[Tensor, Tensor]:
        return self._run(obs.cpu().numpy(), acting)

    def _run(self, obs: np.ndarray, acting: Acting | None) -> tuple[Tensor, Tensor]:
        """Rows go through in pieces of one map size each, so that no row's result depends on its neighbours."""
        *hidden, last = self.actor
        pieces, codes, patches, units = self._pieces(obs), [], [], []
        for rows in pieces:
            code = self._first_convolution(obs[rows])
            for layer in list(self.encoder)[2:]:
                code = layer(code)
            fits = code.shape[2:] == (self._code_side, self._code_side)
            codes.append(code if fits else F.adaptive_avg_pool2d(code, self._code_side))
            if acting:
                for layer in hidden:
                    code = layer(code)
                own = np.flatnonzero(np.isin(acting.rows, rows))
                ys, xs = places_of(obs, acting.rows[own], acting.slots[own])
                patches.append(self._patches(code, np.searchsorted(rows, acting.rows[own]), ys, xs))
                units.append(own)
        values = self.critic(torch.cat(codes))[self.tensor(np.concatenate(pieces).argsort()), 0]
        if not acting:
            return values.new_empty(0), values
        assert isinstance(last, nn.ConvTranspose2d)
        logits = F.linear(torch.cat(patches), last.weight.permute(1, 2, 3, 0).flatten(1), last.bias)
        return logits[self.tensor(np.concatenate(units).argsort())], values

    def _first_convolution(self, obs: np.ndarray) -> Tensor:
        """Most cells are empty, and convolution is linear: add what the others change to an empty map's result."""
        first, (height, width) = self.encoder[1], layout.cells_of(obs[0]).shape
        assert isinstance(first, nn.Conv2d)
        empty, changes, places = changes_from_empty(obs, **self.config)
        rows, ys, xs = places[:, :, None, None]
        ys, xs = ys + 1 - np.arange(3)[:, None], xs + 1 - np.arange(3)
        inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
        targets = ((rows * height + ys) * width + xs) * inside
        effects = self.tensor(changes) @ first.weight.permute(1, 2, 3, 0).flatten(1)
        effects = effects.view(-1, first.out_channels) * self.tensor(inside.reshape(-1, 1))
        background = first(self.tensor(empty)[None, :, None, None].expand(1, -1, height, width))
        code = background.flatten(2)[0].T.repeat(len(obs), 1).index_add_(0, self.tensor(targets.ravel()), effects)
        return code.view(len(obs), height, width, -1).permute(0, 3, 1, 2)

    def _pieces(self, obs: np.ndarray) -> list[np.ndarray]:
        sizes = obs[:, layout.WIDTH].astype(np.int64) << 8 | obs[:, layout.HEIGHT]
        pieces = []
        for size in np.unique(sizes).tolist():
            rows = np.flatnonzero(sizes == size)
            num_cells = len(rows) * (size >> 8) * (size & 255) if self.device.type == "cpu" else 1
            pieces += np.array_split(rows, min(len(rows), math.ceil(num_cells / CELLS_AT_ONCE)))
        return pieces

    def _patches(self, code: Tensor, rows: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> Tensor:
        """What the last transposed convolution reads for these cells alone, as [unit, tap and channel].

        With stride 2 and padding 1, tap k carries input i to output 2i + k - 1. Other taps get zeros.
        """
        _, channels, height, width = code.shape
        y, odd_y = np.divmod(ys[:, None, None] + 1 - np.arange(3)[:, None], 2)
        x, odd_x = np.divmod(xs[:, None, None] + 1 - np.arange(3), 2)
        used = (odd_y == 0) & (odd_x == 0) & (y < height) & (x < width)
        sources = ((rows[:, None, None] * height + y) * width + x) * used
        taps = code.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, self.tensor(sources.ravel()))
        return (taps * self.tensor(used.reshape(-1, 1))).view(len(rows), 9 * channels)


class LargeGridNet(GridNet):
    agent = "gridnet-large"
    channels = (32, 64, 128, 256)
    published_with_terrain = False
    ends_with_relu = False
