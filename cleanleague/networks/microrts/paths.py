"""Distances by path, from every cell of a microRTS board to the nearest unit of each kind that matters.

Cells are numbered in reading order on the board with a wall all round it, so that every cell has four neighbours.
"""

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ACTION, MINE, OWNER, TYPE, X, Y
from cleanleague.util.jit import jit

# A field holds the distances to one goal.
PILE, MY_BASE, ENEMY_BASE, ENEMY_BARRACKS, ENEMY_WORKER, ENEMY_FIGHTER = range(6)
NUM_FIELDS, NUM_BOARD_FIELDS = 6, 3
# A distance includes SEALED if a pile must be harvested away first.
SEALED, NO_PATH = 1 << 20, 1 << 22
# The ground holds the extra steps that a cell costs. With these, paths lead round units that will not make way.
WALLED, FREE, STANDING, BUILT, PILED = -1, 0, 3, 8, 20
_TURN = 1 << 17  # An entry in the queue is a cell, plus this for each turn that the search has waited there.


@jit
def stride_of(obs: np.ndarray) -> int:
    return int(obs[layout.WIDTH]) + 2


@jit
def cell_at(stride: int, x: int, y: int) -> int:
    return (y + 1) * stride + x + 1


@jit
def ground_of(obs: np.ndarray, units: np.ndarray) -> np.ndarray:
    cells, stride = layout.cells_of(obs), stride_of(obs)
    ground = np.full((len(cells) + 2) * stride, WALLED, np.int8)
    for y in range(len(cells)):
        line, start = cells[y], cell_at(stride, 0, y)
        for x in range(len(line)):
            ground[np.uintp(start + x)] = WALLED if line[x] & layout.WALL else FREE
    for unit in range(len(units)):
        kind, cost = units[unit, TYPE], FREE if units[unit, ACTION] == layout.MOVE else STANDING
        cost = PILED if kind == layout.RESOURCE else BUILT if kind < layout.WORKER else cost
        ground[cell_at(stride, units[unit, X], units[unit, Y])] = cost
    return ground


@jit
def _field_of(owner: int, kind: int) -> int:
    if kind == layout.RESOURCE:
        return PILE
    if owner == MINE:
        return MY_BASE if kind == layout.BASE else -1
    return min(ENEMY_BASE + kind - layout.BASE, ENEMY_FIGHTER)


@jit
def _spread(ground: np.ndarray, stride: int, queue: np.ndarray, end: int, distance: np.ndarray) -> None:
    """A breadth-first search from the `end` cells in the queue. It goes through piles only when all else is done."""
    head, num_piles = 0, 0
    while head < end:
        while head < end:
            entry = queue[np.uintp(head)]
            head += 1
            cell = np.uintp(entry & (_TURN - 1))
            steps = distance[cell] + 1
            if ground[cell] <= entry // _TURN:
                for offset in (-stride, 1, stride, -1):  # Without branches, which a CPU could not foresee.
                    near = np.uintp(np.intp(cell) + offset)
                    is_new = distance[near] == NO_PATH
                    distance[near] = steps if is_new else distance[near]
                    queue[np.uintp(end)] = near
                    end += is_new
            elif ground[cell] == PILED:
                num_piles += 1
                queue[-num_piles] = cell
            else:
                distance[cell], queue[end] = steps, entry + _TURN
                end += 1
        for number in range(num_piles):
            pile = queue[-1 - number]
            distance[pile] = distance[pile] % SEALED + SEALED + STANDING
            queue[end + number] = pile + PILED * _TURN
        end, num_piles = end + num_piles, 0


@jit
def _furthest_hidden(obs: np.ndarray, from_home: np.ndarray) -> int:
    """Where an enemy's base is most likely to be, under fog. It is -1 if all is in view."""
    cells, stride, found, most = layout.cells_of(obs), stride_of(obs), -1, -1
    for y in range(len(cells)):
        for x in range(cells.shape[1]):
            if cells[y, x] == layout.HIDDEN and from_home[cell_at(stride, x, y)] > most:
                found, most = cell_at(stride, x, y), from_home[cell_at(stride, x, y)]
    return found


@jit
def distance_fields(obs: np.ndarray, units: np.ndarray, ground: np.ndarray, num_fields: int) -> np.ndarray:
    """[field, cell]. A cell's own extra steps count, so read a unit's distance with `steps_from`."""
    fields, stride = np.empty((num_fields, len(ground)), np.int32), stride_of(obs)
    queue = np.empty(len(ground) + (BUILT + 2) * len(units) + 1, np.int32)
    for field in range(num_fields):
        distance, end = fields[field], 0
        for cell in range(len(ground)):
            distance[cell] = NO_PATH + (ground[cell] == WALLED)
        for unit in range(len(units)):
            if _field_of(units[unit, OWNER], units[unit, TYPE]) == field:
                queue[end], end = cell_at(stride, units[unit, X], units[unit, Y]), end + 1
        if field == ENEMY_BASE and not end:
            queue[0] = _furthest_hidden(obs, fields[MY_BASE])
            end = int(queue[0] >= 0)
        for source in range(end):
            distance[queue[source]] = 0
            queue[source] += PILED * _TURN
        _spread(ground, stride, queue, end, distance)
    return fields


@jit
def steps_from(fields: np.ndarray, field: int, stride: int, cell: int) -> int:
    across = min(fields[field, cell - 1], fields[field, cell + 1])
    return int(min(NO_PATH, 1 + min(across, fields[field, cell - stride], fields[field, cell + stride])))
