"""Turns microRTS observations into lists of facts for the compact GridNet. A fact is a row of an embedding table."""

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import (
    ACTION,
    HIT_POINTS,
    MINE,
    NOBODY,
    OWNER,
    REACH,
    RESOURCES,
    SPAN,
    TICKS_LEFT,
    TYPE,
    X,
    Y,
)
from cleanleague.networks.microrts.board_features import first_columns
from cleanleague.networks.microrts.scene import apart
from cleanleague.util.jit import jit

# A kind is a resource pile, or a side's base, barracks, worker, light, heavy, ranged or laden worker.
ROLES, KINDS = 7, 15
# The groups of which each unit knows the nearest.
PILE, MY_BASE, MY_BARRACKS, MY_MOVER, ENEMY_BUILDING, ENEMY_MOVER = range(6)
GROUPS = 6
WORKERS, AIMED_ACTIONS = (layout.WORKER, ROLES), (layout.MOVE, layout.PRODUCE, layout.ATTACK)
GROUP_OF_KIND = np.array([PILE, MY_BASE, MY_BARRACKS, *5 * [MY_MOVER], *2 * [ENEMY_BUILDING], *5 * [ENEMY_MOVER]])
RINGS, DISTANCES, HEADINGS, PLACES, NEAR = 11, 10, 18, 64, SPAN * SPAN


# What a unit knows of itself and of what lies around it.
(LEGAL, MY_STOCK, MY_HEALTH, MY_PLACE, OTHER, BUSY, AIMED_AT, HEALTH, HEADING, DISTANCE, RANK, WALL, UNIT_FACTS) = (
    first_columns(
        layout.NUM_FLAGS,
        ROLES * 12,
        ROLES * 5,
        ROLES * PLACES,
        KINDS * RINGS * RINGS,
        2 * 4 * NEAR,
        2 * 3 * 2 * NEAR,
        2 * 4 * NEAR,
        ROLES * GROUPS * HEADINGS,
        ROLES * GROUPS * DISTANCES,
        ROLES * 5,
        25,
    )
)
# What is known of the board as a whole.
STOCK, CLOCK, LEFT, COUNT, PLACE, STATE, ACTIVITY, PRODUCT, THREAT, ERRAND, BOARD_FACTS = first_columns(
    3 * 16, 24, 16, KINDS * 12, KINDS * PLACES, KINDS * 11, KINDS * 6, 2 * 7 * 4, KINDS * DISTANCES * 2, 2 * DISTANCES
)


@jit
def _read(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    units = layout.units_of(obs).astype(np.int64)
    kinds = np.zeros(len(units), np.int64)
    for index, unit in enumerate(units):
        if unit[OWNER] != NOBODY:
            laden = unit[TYPE] == layout.WORKER and unit[RESOURCES] > 0
            kinds[index] = (ROLES if laden else unit[TYPE]) + ROLES * (unit[OWNER] != MINE)
    return units, kinds


@jit
def _ring(offset: int) -> int:
    """Exact within reach, and coarser further out."""
    far = abs(offset)
    far = far if far <= REACH else REACH + 1 + (far > 6)
    return RINGS // 2 + (far if offset > 0 else -far)


@jit
def _distance(steps: int) -> int:
    return steps if steps < 6 else 6 + (steps > 7) + (steps > 11) + (steps > 16)


@jit
def _place(obs: np.ndarray, x: int, y: int) -> int:
    return int(8 * y // obs[layout.HEIGHT] * 8 + 8 * x // obs[layout.WIDTH])


@jit
def _near(dx: int, dy: int) -> int:
    return (dy + REACH) * SPAN + dx + REACH if abs(dx) <= REACH and abs(dy) <= REACH else -1


@jit
def _find_nearest(units: np.ndarray, kinds: np.ndarray, me: int, nearest: np.ndarray, steps: np.ndarray) -> None:
    nearest[:], steps[:] = -1, 1000
    for other in range(len(units)):
        group, away = GROUP_OF_KIND[kinds[other]], apart(units, me, other)
        if other != me and away < steps[group]:
            nearest[group], steps[group] = other, away


@jit
def _add_own(obs: np.ndarray, unit: np.ndarray, role: int, legal: np.ndarray, facts: np.ndarray, end: int) -> int:
    facts[end] = MY_STOCK + role * 12 + min(obs[layout.UNSPENT_STOCK], 11)
    facts[end + 1] = MY_HEALTH + role * 5 + min(unit[HIT_POINTS], 4)
    facts[end + 2] = MY_PLACE + role * PLACES + _place(obs, unit[X], unit[Y])
    end += 3
    for flag in range(layout.NUM_FLAGS):
        if legal[flag]:
            facts[end], end = LEGAL + flag, end + 1
    cells = layout.cells_of(obs)
    for cell in range(25):
        y, x = unit[Y] + cell // 5 - 2, unit[X] + cell % 5 - 2
        if not (0 <= y < cells.shape[0] and 0 <= x < cells.shape[1]) or cells[y, x] & layout.WALL:
            facts[end], end = WALL + cell, end + 1
    return end


@jit
def _add_nearest(units: np.ndarray, kinds: np.ndarray, me: int, facts: np.ndarray, end: int) -> int:
    nearest, steps, role = np.empty(GROUPS, np.int64), np.empty(GROUPS, np.int64), kinds[me] - 1
    _find_nearest(units, kinds, me, nearest, steps)
    for group, other in enumerate(nearest):
        if other >= 0:
            dx, dy = units[other, X] - units[me, X], units[other, Y] - units[me, Y]
            heading = (np.sign(dx) * 3 + np.sign(dy) + 4) * 2 + (abs(dx) > abs(dy))
            facts[end] = HEADING + (role * GROUPS + group) * HEADINGS + heading
            facts[end + 1] = DISTANCE + (role * GROUPS + group) * DISTANCES + _distance(steps[group])
            end += 2
    workers_nearer_my_pile = 0
    for rival, kind in enumerate(kinds):
        if kind in WORKERS and nearest[PILE] >= 0:
            workers_nearer_my_pile += apart(units, rival, nearest[PILE]) < steps[PILE]
    facts[end] = RANK + role * 5 + min(workers_nearer_my_pile, 4)
    return end + 1


@jit
def _add_others(units: np.ndarray, kinds: np.ndarray, me: int, facts: np.ndarray, end: int) -> int:
    for other, kind in enumerate(kinds):
        if other == me:
            continue
        dx, dy = units[other, X] - units[me, X], units[other, Y] - units[me, Y]
        facts[end], end = OTHER + (kind * RINGS + _ring(dy)) * RINGS + _ring(dx), end + 1
        if kind == 0:
            continue
        side, near, left = (kind - 1) // ROLES, _near(dx, dy), units[other, TICKS_LEFT]
        if near >= 0:
            facts[end], end = BUSY + (side * 4 + (left > 0) + (left > 4) + (left > 5)) * NEAR + near, end + 1
            if units[other, HIT_POINTS] > 1:
                facts[end], end = HEALTH + (side * 4 + min(units[other, HIT_POINTS] - 2, 3)) * NEAR + near, end + 1
        action, target = units[other, ACTION], units[other, layout.TARGET]
        aimed_at = _near(dx + target % SPAN - REACH, dy + target // SPAN - REACH)
        if aimed_at >= 0 and action in AIMED_ACTIONS:
            aim = side * 3 + (action > layout.MOVE) + (action > layout.PRODUCE)
            facts[end], end = AIMED_AT + (aim * 2 + (left > 5)) * NEAR + aimed_at, end + 1
    return end


@jit
def unit_facts(
    obs: np.ndarray, rows: np.ndarray, slots: np.ndarray, legal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every acting unit's facts in one array, and where each unit's start."""
    room = 0
    for row in rows:
        room += 4 * len(layout.units_of(obs[row])) + 128
    facts, starts, end, index = np.empty(room, np.int32), np.empty(len(rows), np.int32), 0, 0
    for row in range(len(obs)):
        units, kinds = _read(obs[row])
        while index < len(rows) and rows[index] == row:
            me, starts[index] = slots[index], end
            end = _add_own(obs[row], units[me], kinds[me] - 1, legal[:, index], facts, end)
            end = _add_nearest(units, kinds, me, facts, end)
            end = _add_others(units, kinds, me, facts, end)
            index += 1
    return facts[:end], starts


@jit
def board_facts(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every row's facts in one array, and where each row's start."""
    room = 0
    for row in range(len(obs)):
        room += 5 * len(layout.units_of(obs[row])) + KINDS + 5
    facts, starts, end = np.empty(room, np.int32), np.empty(len(obs), np.int32), 0
    nearest, steps, counts = np.empty(GROUPS, np.int64), np.empty(GROUPS, np.int64), np.empty(KINDS, np.int64)
    for row in range(len(obs)):
        units, kinds = _read(obs[row])
        starts[row], counts[:], resources_left = end, 0, 0
        for index, kind in enumerate(kinds):
            unit = units[index]
            counts[kind] += 1
            facts[end], end = PLACE + kind * PLACES + _place(obs[row], unit[X], unit[Y]), end + 1
            if kind == 0:
                resources_left += unit[RESOURCES]
                continue
            if unit[TYPE] != layout.WORKER:
                facts[end], end = STATE + kind * 11 + min(unit[HIT_POINTS], 10), end + 1
            if unit[ACTION] == layout.PRODUCE:
                order = (kind > ROLES) * 7 + unit[layout.PRODUCT]
                facts[end], end = PRODUCT + order * 4 + min(unit[TICKS_LEFT] // 30, 3), end + 1
            elif unit[ACTION] != layout.MOVE:
                facts[end], end = ACTIVITY + kind * 6 + unit[ACTION], end + 1
            _find_nearest(units, kinds, index, nearest, steps)
            foe = min(steps[ENEMY_BUILDING:].min() if kind <= ROLES else steps[MY_BASE:ENEMY_BUILDING].min(), 99)
            facts[end], end = THREAT + (kind * DISTANCES + _distance(foe)) * 2 + (unit[TICKS_LEFT] > 0), end + 1
            if kind in WORKERS:
                errand = steps[MY_BASE] if kind == ROLES else steps[PILE]
                facts[end], end = ERRAND + (kind == ROLES) * DISTANCES + _distance(errand), end + 1
        for kind in range(1, KINDS):
            facts[end], end = COUNT + kind * 12 + min(counts[kind], 11), end + 1
        for number, field in enumerate((layout.STOCK, layout.UNSPENT_STOCK, layout.ENEMY_STOCK)):
            facts[end], end = STOCK + number * 16 + min(obs[row, field], 15), end + 1
        facts[end] = CLOCK + min(obs[row, layout.CLOCK] // 3, 23)
        facts[end + 1] = LEFT + min((resources_left + 7) // 8, 15)
        end += 2
    return facts[:end], starts
