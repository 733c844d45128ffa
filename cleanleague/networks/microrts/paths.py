"""Distances by path, from every cell of a microRTS board to the nearest unit of each kind that matters.

Cells are numbered in reading order on the board with a wall all round it, so that every cell has four neighbours.
"""

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ACTION, MINE, OWNER, TYPE, X, Y
from cleanleague.util.jit import jit

# A field holds the distances to one goal.
PILE, MY_BASE, ENEMY_BASE, ENEMY_BARRACKS, ENEMY_WORKER, ENEMY_FIGHTER = range(6)
NUM_FIELDS = 6
LANES = 8  # A cell's fields lie side by side, padded to one vector of the CPU's.
# A distance includes SEALED for each pile that must be harvested away first.
SEALED, NO_PATH = 1 << 18, 1 << 28
# The ground holds the steps that a cell costs. With these, paths lead round units that will not make way.
FREE, STANDING, BUILT, PILED, WALLED = 1, 4, 9, SEALED + 4, NO_PATH


@jit
def stride_of(obs: np.ndarray) -> int:
    return int(obs[layout.WIDTH]) + 2


@jit
def cell_at(stride: int, x: int, y: int) -> int:
    return (y + 1) * stride + x + 1


@jit
def ground_of(obs: np.ndarray, units: np.ndarray) -> np.ndarray:
    cells, stride = layout.cells_of(obs), stride_of(obs)
    ground = np.full((len(cells) + 2) * stride, WALLED, np.int32)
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
def _relax(distances: np.ndarray, neighbours: np.ndarray, costs: np.ndarray) -> None:
    for index in range(len(distances)):
        distances[index] = min(distances[index], np.int32(neighbours[index] + costs[index]))


@jit
def _sweep(distances: np.ndarray, costs: np.ndarray, line: int) -> int:
    """Carries distances right and left along each line, on the way down and up again. Returns the sum of them all."""
    for start in range(line, len(distances) - line, line):
        own, own_costs = distances[start : start + line], costs[start : start + line]
        _relax(own, distances[start - line : start], own_costs)
        for index in range(line - LANES):
            own[index + LANES] = min(own[index + LANES], np.int32(own[index] + own_costs[index + LANES]))
    for start in range(len(distances) - 2 * line, 0, -line):
        own, own_costs = distances[start : start + line], costs[start : start + line]
        _relax(own, distances[start + line : start + 2 * line], own_costs)
        for back in range(line - LANES):
            at = np.uintp(line - LANES - 1 - back)  # Unsigned, or each use would be checked for wrapping.
            own[at] = min(own[at], np.int32(own[at + np.uintp(LANES)] + own_costs[at]))
    total = 0
    for index in range(len(distances)):
        total += distances[index]
    return total


@jit
def _furthest_hidden(obs: np.ndarray, units: np.ndarray) -> int:
    """Where an enemy's base is most likely to be, under fog. It is 0, a corner of the wall, if all is in view."""
    cells, home, found, most = layout.cells_of(obs), 0, 0, -1
    for unit in range(len(units)):
        if units[unit, OWNER] == MINE and (units[home, OWNER] != MINE or units[unit, TYPE] < units[home, TYPE]):
            home = unit
    for y in range(len(cells) if len(units) else 0):
        for x in range(cells.shape[1]):
            steps = abs(x - units[home, X]) + abs(y - units[home, Y])
            if cells[y, x] == layout.HIDDEN and steps > most:
                found, most = cell_at(stride_of(obs), x, y), steps
    return found


@jit
def distance_fields(obs: np.ndarray, units: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """[cell, field]. A cell's own cost counts, so read a unit's distance with `steps_from`."""
    fields, costs = np.full((len(ground), LANES), NO_PATH, np.int32), np.empty((len(ground), LANES), np.int32)
    for cell in range(len(ground)):
        for lane in range(LANES):
            costs[cell, lane] = ground[cell]
    stride, sees_base = stride_of(obs), False
    for unit in range(len(units)):
        field = _field_of(units[unit, OWNER], units[unit, TYPE])
        sees_base |= field == ENEMY_BASE
        if field >= 0:
            fields[cell_at(stride, units[unit, X], units[unit, Y]), field] = 0
    if not sees_base:
        fields[_furthest_hidden(obs, units), ENEMY_BASE] = 0
    before, after = -1, 0
    while after != before:  # A path needs another sweep for each turn that it takes round an obstacle.
        before, after = after, _sweep(fields.reshape(-1), costs.reshape(-1), stride * LANES)
    return fields


@jit
def steps_from(fields: np.ndarray, field: int, stride: int, cell: int) -> int:
    across = min(fields[cell - 1, field], fields[cell + 1, field])
    return int(min(NO_PATH, 1 + min(across, fields[cell - stride, field], fields[cell + stride, field])))
