"""What Connect Four's network reads: the open lines, those of four cells in which only one side has stones.

It involves no search. There is a compiled form, and one in torch's own operations that can be exported.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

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


def describe(boards: np.ndarray) -> np.ndarray:
    return _describe(boards.astype(np.int8, copy=False), _LINES)


def described(boards: Tensor) -> Tensor:
    """A tracer or an exporter sees only torch's own operations, and would leave compiled code out of its graph."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not boards.is_cpu:
        return describe_in_torch(boards)
    return torch.from_numpy(describe(boards.numpy()))


_CELLS = _LINES[..., 0] * WIDTH + _LINES[..., 1]
_ONE_HOT = np.eye(HEIGHT * WIDTH, dtype=np.float32)
_IN_LINE = _ONE_HOT[_CELLS].sum(1)  # [line, cell]
# Each ordered pair of a line's cells: where a stone would go, and the cell that would then be a threat.
_PAIR_LINES, _STONES, _GAPS = np.array(
    [(line, *pair) for line, cells in enumerate(_CELLS) for pair in itertools.permutations(cells, 2)]
).T.copy()


def describe_in_torch(boards: Tensor) -> Tensor:
    """Every tensor here is [board, side, row, column], or has 1 in place of some of those."""
    in_line, pair_lines, stones_at, gaps = (
        torch.from_numpy(each).to(boards.device, non_blocking=True) for each in (_IN_LINE, _PAIR_LINES, _STONES, _GAPS)
    )
    rows, columns = torch.arange(HEIGHT, device=boards.device)[:, None], torch.arange(WIDTH, device=boards.device)
    stones = (boards != 0).float().permute(0, 3, 1, 2).flip(2)
    empty = 1 - stones.sum(1, keepdim=True)
    heights = HEIGHT - empty.sum(2, keepdim=True)
    levels = [(rows - heights == level).float() for level in range(HEIGHT)]
    counts = stones.flatten(2) @ in_line.T
    lines_with = {count: ((counts == count) & (counts.flip(1) == 0)).float() for count in (1, 2, 3)}
    through = {count: (lines @ in_line).unflatten(2, (HEIGHT, WIDTH)) * empty for count, lines in lines_with.items()}
    threats = (through[3] > 0).float()

    def at(cells: Tensor, places: Tensor) -> Tensor:
        return cells.flatten(2).index_select(2, places)

    made = lines_with[2].index_select(2, pair_lines) * at(empty, stones_at) * at(empty * (1 - threats), gaps)
    playable = torch.maximum(at(levels[0], gaps), (stones_at % WIDTH == gaps % WIDTH).float())
    on_odd_row, padded = (gaps // WIDTH % 2).float(), torch.nn.functional.pad(threats, (0, 0, 1, 1))
    stacked = torch.maximum(padded[:, :, 2:], padded[:, :, :-2])
    kinds = [playable, (1 - playable) * (1 - on_odd_row), (1 - playable) * on_odd_row, at(stacked, gaps)]
    kinds.append(at(threats.flip(1).cumsum(2), gaps))
    to_cells = (stones_at[:, None] == torch.arange(HEIGHT * WIDTH, device=boards.device)).float()
    new_threats = [((made * kind) @ to_cells).unflatten(2, (HEIGHT, WIDTH)) for kind in kinds]

    by_cell = [threats * level for level in levels]
    by_cell += [0.25 * count * through[count] * level for level in levels[:3] for count in (1, 2)]
    by_cell += [kind * level for level in levels[:2] for kind in new_threats]
    by_side = torch.stack([each.sum(2) for each in by_cell], 2).flatten(1, 2)
    parity = torch.stack([threats[:, :, first::2].amax(2) for first in (0, 1)], 2).flatten(1, 2)
    heights, total = heights[:, 0], stones.sum((1, 2, 3))[:, None, None]
    others = [heights == filled for filled in range(HEIGHT + 1)]
    others += [(columns - WIDTH // 2).abs() == distance for distance in range(4)]
    rest = [each.float().expand_as(heights) for each in (*others, 0.5 - total % 2, total / (HEIGHT * WIDTH))]
    return torch.cat([by_side, parity, *rest], 1).transpose(1, 2)
