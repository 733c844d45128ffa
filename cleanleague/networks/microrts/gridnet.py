"""The two GridNets that MicroRTS-Py published (Huang et al. 2021), with their layers numbered as in its files."""

import itertools
import math
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.games.microrts import MicroRTS, layout
from cleanleague.games.microrts.planes import STOCK_PLANES, changes_from_empty
from cleanleague.networks.microrts.orders import Acting, OrderNetwork, places_of
from cleanleague.networks.packed import on_host
from cleanleague.util.errors import UserError, require

PUBLISHED_SIDE = 16
CELLS_AT_ONCE = 32_768  # On a CPU, a larger piece of the batch no longer fits in the cache.
MAX_BYTES = 64 << 20  # The larger network takes 3.4 MB.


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

    def value(self, obs: Tensor) -> Tensor:
        return self._run(on_host(obs), None)[1]

    def logits_and_values(self, obs: Tensor, acting: Acting) -> tuple[Tensor, Tensor]:
        return self._run(on_host(obs), acting)

    def _run(self, obs: np.ndarray, acting: Acting | None) -> tuple[Tensor, Tensor]:
        """Rows go through in pieces of one map size each, so that no row's result depends on its neighbours."""
        *hidden, last = self.actor
        pieces, codes, patches = self._pieces(obs), [], []
        units = [np.flatnonzero(np.isin(acting.rows if acting else (), rows)) for rows in pieces]
        arrays = [np.concatenate(pieces).argsort(), np.concatenate(units).argsort()]
        for rows, own in zip(pieces, units, strict=True):
            arrays += self._changes(obs[rows])
            arrays += self._taps(obs, rows, acting.rows[own], acting.slots[own]) if acting else []
        sent = iter(self.tensors(*arrays))
        row_order, unit_order = next(sent), next(sent)
        for rows in pieces:
            code = self._first_convolution(len(rows), layout.cells_of(obs[rows[0]]).shape, itertools.islice(sent, 4))
            for layer in list(self.encoder)[2:]:
                code = layer(code)
            fits = code.shape[2:] == (self._code_side, self._code_side)
            codes.append(code if fits else F.adaptive_avg_pool2d(code, self._code_side))
            if acting:
                for layer in hidden:
                    code = layer(code)
                sources, used, channels = next(sent), next(sent), code.shape[1]
                taps = code.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, sources)
                patches.append((taps * used).view(-1, 9 * channels))
        values = self.critic(torch.cat(codes))[:, 0].index_select(0, row_order)
        if not acting:
            return values.new_empty(0), values
        assert isinstance(last, nn.ConvTranspose2d)
        logits = F.linear(torch.cat(patches), last.weight.permute(1, 2, 3, 0).flatten(1), last.bias)
        return logits.index_select(0, unit_order), values

    def _changes(self, obs: np.ndarray) -> list[np.ndarray]:
        """An empty cell's planes, how the other cells differ from it, and the outputs that each of those reaches."""
        height, width = layout.cells_of(obs[0]).shape
        empty, changes, places = changes_from_empty(obs, **self.config)
        rows, ys, xs = places[:, :, None, None]
        ys, xs = ys + 1 - np.arange(3)[:, None], xs + 1 - np.arange(3)
        inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
        return [empty, changes, (((rows * height + ys) * width + xs) * inside).ravel(), inside.reshape(-1, 1)]

    def _first_convolution(self, num_rows: int, shape: tuple[int, ...], sent: Iterable[Tensor]) -> Tensor:
        """Most cells are empty, and convolution is linear: add what the others change to an empty map's result."""
        first, (height, width), (empty, changes, targets, inside) = self.encoder[1], shape, sent
        assert isinstance(first, nn.Conv2d)
        effects = (changes @ first.weight.permute(1, 2, 3, 0).flatten(1)).view(-1, first.out_channels) * inside
        background = first(empty[None, :, None, None].expand(1, -1, height, width))
        code = background.flatten(2)[0].T.repeat(num_rows, 1).index_add_(0, targets, effects)
        return code.view(num_rows, height, width, -1).permute(0, 3, 1, 2)

    def _pieces(self, obs: np.ndarray) -> list[np.ndarray]:
        sizes = obs[:, layout.WIDTH].astype(np.int64) << 8 | obs[:, layout.HEIGHT]
        pieces = []
        for size in np.unique(sizes).tolist():
            rows = np.flatnonzero(sizes == size)
            num_cells = len(rows) * (size >> 8) * (size & 255) if self.device.type == "cpu" else 1
            pieces += np.array_split(rows, min(len(rows), math.ceil(num_cells / CELLS_AT_ONCE)))
        return pieces

    def _taps(self, obs: np.ndarray, piece: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> list[np.ndarray]:
        """Which inputs the last transposed convolution reads for these units alone, and whether each tap counts.

        With stride 2 and padding 1, tap k carries input i to output 2i + k - 1. Other taps get zeros.
        """
        shrink = 2 ** len(self.channels)
        height, width = (math.ceil(side / shrink) * shrink // 2 for side in layout.cells_of(obs[piece[0]]).shape)
        ys, xs = places_of(obs, rows, slots)
        y, odd_y = np.divmod(ys[:, None, None] + 1 - np.arange(3)[:, None], 2)
        x, odd_x = np.divmod(xs[:, None, None] + 1 - np.arange(3), 2)
        used = (odd_y == 0) & (odd_x == 0) & (y < height) & (x < width)
        sources = ((np.searchsorted(piece, rows)[:, None, None] * height + y) * width + x) * used
        return [sources.ravel(), used.reshape(-1, 1)]


class LargeGridNet(GridNet):
    agent = "gridnet-large"
    channels = (32, 64, 128, 256)
    published_with_terrain = False
    ends_with_relu = False


def read_state_dict(path: Path) -> tuple[str, dict[str, bool], dict[str, np.ndarray]]:
    """The agent's name, config and weights, from a `.pt` file of MicroRTS-Py's. Only its shapes say which it holds."""
    advice = "Only the state dict of one of MicroRTS-Py's GridNets can be read from a .pt file."
    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
        require(size <= MAX_BYTES, f"{path} holds more than {MAX_BYTES >> 20} MB. {advice}")
        with warnings.catch_warnings(action="ignore"):
            tensors = torch.load(path, map_location="cpu", weights_only=True)  # Refuses to run any code in the file.
        tensors.pop("mask_value", None)
        # A tensor's shape can claim far more numbers than the file holds.
        require(4 * sum(each.numel() for each in tensors.values()) <= MAX_BYTES, f"{path} is too large. {advice}")
        weights = {name: tensor.detach().float().contiguous().numpy() for name, tensor in tensors.items()}
        extra_planes = weights["encoder.1.weight"].shape[1] - STOCK_PLANES
    except UserError:
        raise
    except Exception:  # What a damaged pickle raises is anyone's guess.
        raise UserError(f"{path} is damaged, or holds something else. {advice}") from None
    require(extra_planes in (0, 2, 4), f"{path} takes {STOCK_PLANES + extra_planes} planes, not 27, 29 or 31. {advice}")
    agent = LargeGridNet.agent if "encoder.10.weight" in weights else GridNet.agent
    return agent, {"terrain": extra_planes >= 2, "visibility": extra_planes == 4}, weights
