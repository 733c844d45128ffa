"""A network for Connect Four. One small network reads every column, so a mirrored board gets the mirrored policy.

Its inputs describe the open lines, those of four cells in which only one side has stones. They involve no search.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import require
from cleanleague.util.jit import jit

HEIGHT, WIDTH = 6, 7
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (-1, 1))
# [line, cell, (row from the bottom, column)]
_LINES = np.array(
    [
        [(row + step * up, column + step * right) for step in range(4)]
        for row, column, (up, right) in itertools.product(range(HEIGHT), range(WIDTH), _DIRECTIONS)
        if 0 <= row + 3 * up < HEIGHT and column + 3 * right < WIDTH
    ]
)

# Where each group of a column's inputs starts. A level counts up from the column's first empty cell, and a threat is
# an empty cell that would complete a line. The first three groups are given for each side.
_THREATS = 0  # For each level.
_OPEN_LINES = _THREATS + HEIGHT  # Through each of the first three levels, with one stone and with two.
_NEW_THREATS = _OPEN_LINES + 3 * 2  # That a stone on each of the first two levels would make, of five kinds.
_SIDE = _NEW_THREATS + 2 * 5
_PARITY = 2 * _SIDE  # For each side, its threats here on odd rows and on even ones.
_FILLED = _PARITY + 4  # The column's height, one-hot.
_PLACE = _FILLED + HEIGHT + 1  # Its distance from the centre, one-hot.
_MOVER = _PLACE + 4  # Whether the mover made the first move, and the share of the board that is filled.
NUM_INPUTS = _MOVER + 2


@jit
def _describe(boards: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """[board, column, input]"""
    described = np.zeros((len(boards), WIDTH, NUM_INPUTS), np.float32)
    heights, threats = np.empty(WIDTH, np.int64), np.empty((2, HEIGHT + 2, WIDTH), np.bool_)
    cells, stones = np.empty((HEIGHT, WIDTH), np.int64), np.empty(len(lines), np.int64)
    empty = np.empty((4, 2), np.int64)
    for number in range(len(boards)):
        inputs = described[number]
        heights[:], threats[:] = 0, False
        for row in range(HEIGHT):
            for column in range(WIDTH):
                own, other = boards[number, HEIGHT - 1 - row, column, 0], boards[number, HEIGHT - 1 - row, column, 1]
                cells[row, column] = 1 if own else 8 if other else 0  # A line's sum then holds both sides' counts.
                heights[column] += cells[row, column] > 0
        for line in range(len(lines)):
            stones[line] = 0
            for cell in range(4):
                stones[line] += cells[lines[line, cell, 0], lines[line, cell, 1]]
            if stones[line] == 3 or stones[line] == 24:
                for cell in range(4):
                    row, column = lines[line, cell, 0], lines[line, cell, 1]
                    threats[stones[line] // 24, row, column] |= cells[row, column] == 0

        for line in range(len(lines)):
            side = 1 if stones[line] >= 8 else 0
            count = stones[line] >> 3 * side
            if (side and stones[line] & 7) or count == 0 or count > 2:
                continue
            found = 0
            for cell in range(4):
                if cells[lines[line, cell, 0], lines[line, cell, 1]] == 0:
                    empty[found, 0], empty[found, 1] = lines[line, cell, 0], lines[line, cell, 1]
                    found += 1
            for cell in range(found):
                column, start = empty[cell, 1], side * _SIDE
                level = empty[cell, 0] - heights[column]
                if 0 <= level < 3:
                    inputs[column, start + _OPEN_LINES + 2 * level + count - 1] += 0.25 * count
                row, beside = empty[1 - cell % 2, 0], empty[1 - cell % 2, 1]  # With two stones, the other empty cell.
                if count == 2 and 0 <= level < 2 and not threats[side, row, beside]:
                    start += _NEW_THREATS + 5 * level
                    is_playable = beside == column or row == heights[beside]
                    inputs[column, start + (0 if is_playable else 1 + row % 2)] += 1
                    inputs[column, start + 3] += threats[side, row + 1, beside] | threats[side, row - 1, beside]
                    for below in range(heights[beside], row + 1):  # The other side's threat would come first.
                        inputs[column, start + 4] += threats[1 - side, below, beside]

        total = heights.sum()
        for column in range(WIDTH):
            for side in range(2):
                for row in range(heights[column], HEIGHT):
                    if threats[side, row, column]:
                        inputs[column, side * _SIDE + _THREATS + row - heights[column]] = 1
                        inputs[column, _PARITY + 2 * side + row % 2] = 1
            inputs[column, _FILLED + heights[column]] = inputs[column, _PLACE + abs(column - WIDTH // 2)] = 1
            inputs[column, _MOVER], inputs[column, _MOVER + 1] = 0.5 - total % 2, total / (HEIGHT * WIDTH)
    return described


class ColumnNet(FlatNetwork):
    """Each hidden layer after the first also reads a summary of all the columns, which the critic reads too."""

    agent = "columns"

    def __init__(self, game: Game, hidden_sizes: Sequence[int]) -> None:
        super().__init__(game)
        require(hidden_sizes, f"--hidden-sizes needs at least one width for {self.agent}.")
        check_hidden_sizes([2 * size for size in hidden_sizes], NUM_INPUTS, 1)
        self.config = {"hidden_sizes": list(hidden_sizes)}
        pairs = list(itertools.pairwise(hidden_sizes))
        self.first = nn.Linear(NUM_INPUTS, hidden_sizes[0])
        self.later = nn.ModuleList(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in pairs)
        self.summaries = nn.ModuleList(self._summary(inputs, outputs) for inputs, outputs in pairs)
        self.actor, self.critic = nn.Linear(hidden_sizes[-1], 1, bias=False), self._summary(hidden_sizes[-1], 1)

    @staticmethod
    def _summary(inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(inputs, 2 * inputs), nn.ReLU(), nn.Linear(2 * inputs, outputs))

    def initialise(self) -> None:
        gains = {self.actor: 0.01, self.critic[-1]: 0.1}
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def features(self, obs: Tensor) -> Tensor:
        """[board, column, unit]"""
        units: Tensor = self.first(self.tensor(_describe(obs.to("cpu", torch.int8).numpy(), _LINES))).relu_()
        for layer, summary in zip(self.later, self.summaries, strict=True):
            units = layer(units).add_(summary(units.mean(1))[:, None]).relu_()
        return units

    def logits(self, obs: Tensor) -> Tensor:
        logits: Tensor = self.actor(self.features(obs))[:, :, 0].T.contiguous()
        return logits

    def logits_and_values(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        units = self.features(obs)
        return self.actor(units)[:, :, 0].T.contiguous(), self.critic(units.mean(1))[:, 0]
