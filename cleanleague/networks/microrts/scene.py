"""A table of a microRTS board's units, with what the rules and the paths say about each."""

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ACTION, HIT_POINTS, OWNER, REACH, SPAN, TARGET, TICKS_LEFT, TYPE, X, Y
from cleanleague.networks.microrts import paths
from cleanleague.util.jit import jit

# By unit type, from the engine's table.
COST = (0, 10, 5, 1, 2, 2, 2)
FULL_HEALTH = (1, 10, 4, 1, 4, 4, 1)
DAMAGE = (0, 0, 0, 1, 2, 4, 1)
RANGE_SQUARED = (0, 0, 0, 1, 1, 1, 9)
MOVE_TICKS = (0, 0, 0, 10, 8, 12, 10)
BUILD_TICKS = (1, 250, 200, 50, 80, 120, 100)
ATTACK_TICKS = 5

# How a unit fights. The first three can move.
AS_WORKER, AS_MELEE, AS_RANGED, AS_BUILDING, AS_PILE = range(5)
STYLE_OF = (AS_PILE, AS_BUILDING, AS_BUILDING, AS_WORKER, AS_MELEE, AS_MELEE, AS_RANGED)

# The columns that follow the observation's own. NEXT is where it will stand once its action is done, THREAT is the
# damage that is on its way to it, and the last columns are its distance in each field.
SIDE, STYLE, CELL, NEXT_X, NEXT_Y, THREAT, STEPS = range(layout.UNIT_BYTES, layout.UNIT_BYTES + 7)
OURS, THEIRS, NEITHER = 0, 1, -1


@jit
def stays_for(units: np.ndarray, unit: int, ticks: int) -> bool:
    """Whether a blow that lands in so many ticks still finds it in its cell. A move counts only when it ends."""
    return bool(units[unit, ACTION] != layout.MOVE or units[unit, TICKS_LEFT] > ticks)


@jit
def aims_at(units: np.ndarray, attacker: int, victim: int) -> bool:
    x = units[attacker, X] + units[attacker, TARGET] % SPAN - REACH
    y = units[attacker, Y] + units[attacker, TARGET] // SPAN - REACH
    return bool(units[attacker, ACTION] == layout.ATTACK and x == units[victim, X] and y == units[victim, Y])


@jit
def apart(units: np.ndarray, first: int, second: int) -> int:
    """In steps, if nothing is in the way."""
    return int(abs(units[first, X] - units[second, X]) + abs(units[first, Y] - units[second, Y]))


@jit
def strength(units: np.ndarray, unit: int) -> float:
    """Roughly how many workers it is worth in a fight."""
    kind = units[unit, TYPE]
    if units[unit, STYLE] != AS_MELEE:
        return float(COST[kind] * (DAMAGE[kind] > 0))
    return float(1 + min(units[unit, HIT_POINTS], FULL_HEALTH[kind]) / 2)


@jit
def read_scene(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table as [unit, column], and the ground and the fields of paths.py."""
    listed, stride = layout.units_of(obs), paths.stride_of(obs)
    units = np.zeros((len(listed), STEPS + paths.NUM_FIELDS), np.int64)
    for unit in range(len(units)):
        for column in range(layout.UNIT_BYTES):
            units[unit, column] = listed[unit, column]
    ground = paths.ground_of(obs, units)
    fields = paths.distance_fields(obs, units, ground)
    for unit in range(len(units)):
        x, y, moves = units[unit, X], units[unit, Y], units[unit, ACTION] == layout.MOVE
        units[unit, SIDE], units[unit, STYLE] = units[unit, OWNER] - 1, STYLE_OF[units[unit, TYPE]]
        units[unit, CELL] = paths.cell_at(stride, x, y)
        units[unit, NEXT_X] = x + moves * (units[unit, TARGET] % SPAN - REACH)
        units[unit, NEXT_Y] = y + moves * (units[unit, TARGET] // SPAN - REACH)
        for field in range(paths.NUM_FIELDS):
            units[unit, STEPS + field] = paths.steps_from(fields, field, stride, units[unit, CELL])
        for victim in range(len(units) if units[unit, ACTION] == layout.ATTACK else 0):
            if aims_at(units, unit, victim) and stays_for(units, victim, units[unit, TICKS_LEFT]):
                units[victim, THREAT] += DAMAGE[units[unit, TYPE]]
    return units, ground, fields
