"""The layers that an `Agent`'s actor and critic share, in a game with a board or in front of a memory."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from torch import Tensor, nn

from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.board import ResidualTrunk

CHANNELS = 32
MAX_CELLS = 400  # A Go board keeps its full detail. Anything larger is halved until it is no larger.


def dense_layers(widths: Sequence[int], activation: type[nn.Module]) -> list[nn.Module]:
    return [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), activation())]


class DenseTrunk(nn.Sequential):
    def __init__(self, shape: tuple[int, ...], hidden_sizes: Sequence[int]) -> None:
        super().__init__(nn.Flatten(), *dense_layers([math.prod(shape), *hidden_sizes], nn.Tanh))


class BoardLinear(nn.Linear):
    """A dense layer over [board, channel, cell]. It reorders its weights, since reordering the boards costs more."""

    def forward(self, input: Tensor) -> Tensor:
        by_cell = self.weight.unflatten(1, (CHANNELS, -1)).mT.flatten(1)
        return nn.functional.linear(input.mT.flatten(1), by_cell, self.bias)


class ConvTrunk(nn.Sequential):
    """Two or more 3 x 3 convolutions over a board of [row, column, plane], and then dense layers."""

    def __init__(self, shape: tuple[int, ...], hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        height, width, channels = shape
        while len(self) < 4 or height * width > MAX_CELLS:
            stride = 2 if height * width > MAX_CELLS else 1
            self.extend([nn.Conv2d(channels, CHANNELS, 3, stride, padding=1), nn.ReLU(inplace=True)])
            height, width, channels = math.ceil(height / stride), math.ceil(width / stride), CHANNELS
        check_hidden_sizes(hidden_sizes, height * width * channels, 1)
        self.append(nn.Flatten(2 if hidden_sizes else 1))
        if hidden_sizes:
            self.extend([BoardLinear(height * width * channels, hidden_sizes[0]), nn.ReLU()])
            self.extend(dense_layers(hidden_sizes, nn.ReLU))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2))


class ColumnTrunk(nn.Module):
    """For Connect Four. The same layers read every column, so a mirrored board gets the mirrored policy.

    Each layer after the first also reads a summary of all the columns. The features are [board, column, unit].
    """

    def __init__(self, shape: tuple[int, ...], hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        check_hidden_sizes([2 * size for size in hidden_sizes], shape[-1], 1)
        pairs = list(itertools.pairwise(hidden_sizes))
        self.first = nn.Linear(shape[-1], hidden_sizes[0])
        self.later = nn.ModuleList(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in pairs)
        self.summaries = nn.ModuleList(summary_layers(inputs, outputs) for inputs, outputs in pairs)

    def forward(self, columns: Tensor) -> Tensor:
        units: Tensor = self.first(columns).relu_()
        for layer, summary in zip(self.later, self.summaries, strict=True):
            units = layer(units).add_(summary(units.mean(1))[:, None]).relu_()
        return units


def summary_layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 2 * inputs), nn.ReLU(), nn.Linear(2 * inputs, outputs))


# Checkpoints name these, so they cannot be replaced. A trunk of your own goes into `Agent`.
TRUNKS: Mapping[str, Callable[[tuple[int, ...], Sequence[int]], nn.Module]]
TRUNKS = MappingProxyType({"mlp": DenseTrunk, "cnn": ConvTrunk, "columns": ColumnTrunk, "resnet": ResidualTrunk})
