"""What the general GridNet knows of an acting unit, and of each place that one of its orders can be aimed at.

A place is a free cell beside the unit, or an enemy within its reach. Nothing says in which direction it lies, only
what going there would change. So one set of weights serves all four directions, on any map.
"""

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ACTION, HIT_POINTS, RESOURCES, TICKS_LEFT, TYPE, X, Y
from cleanleague.networks.microrts import paths, scene
from cleanleague.networks.microrts.board_features import NEARNESS, STOCK_STEPS, first_columns, put_amount, put_nearness
from cleanleague.networks.microrts.paths import ENEMY_BASE, ENEMY_WORKER, MY_BASE, NO_PATH, NUM_FIELDS, PILE
from cleanleague.networks.microrts.scene import (
    AS_BUILDING,
    AS_RANGED,
    AS_WORKER,
    CELL,
    NEITHER,
    NEXT_X,
    NEXT_Y,
    OURS,
    SIDE,
    STEPS,
    STYLE,
    THEIRS,
)
from cleanleague.util.jit import jit

ROLES = 7  # The six types, and a worker that carries a resource.
KINDS = 11  # Of order: wait, move, harvest, return, attack, and one for each product.
GOALS = NUM_FIELDS + 2  # The last two are the nearest enemy that can move, and the nearest of any kind.
PULLS = 8  # Toward each side's workers, fighters and the rest, then the intruder, and then the nearest enemy.
RINGS, RANK_STEPS = (2, 5, 10), np.array([1, 2, 3])
NEARBY = 6  # No other unit can matter to the next move.

# A unit and each of its free cells start with the same columns: its role, and what it would meet in that cell.
ROLE, DUELS, IN_THEIR_REACH, IN_MY_REACH, HELPLESS, FRINGE, FRIENDS, BESIDE, SHARED = first_columns(
    ROLES, 3 * 4 * 5, 3, 4, 3, 2, 4, 4
)
HEALTH, LEGAL, DISTANCES, CROWD, ODDS, RANKS, FRONT, INTRUDER, STOCK, UNIT_FEATURES = (
    SHARED + first for first in first_columns(3, KINDS, GOALS * NEARNESS, 3 * 12, 3, 3 * 4, 2, 3, 7)
)
GAINS, NEAR, PULL, DETOUR, VICTIM, FATE, PLACE_FEATURES = (
    SHARED + first for first in first_columns(GOALS, GOALS, PULLS, 1, ROLES, 14)
)


@jit
def role_of(units: np.ndarray, unit: int) -> int:
    return int(ROLES if units[unit, RESOURCES] else units[unit, TYPE]) - 1


@jit
def _goal_steps(steps: np.ndarray, goal: int) -> int:
    """`steps` has a distance for each field."""
    if goal < NUM_FIELDS:
        return int(steps[goal])
    nearest = NO_PATH
    for field in range(ENEMY_WORKER if goal == NUM_FIELDS else ENEMY_BASE, NUM_FIELDS):
        nearest = min(nearest, steps[field])
    return nearest


@jit
def _put_tactics(units: np.ndarray, me: int, nearby: np.ndarray, x: int, y: int, features: np.ndarray) -> None:
    """Whoever strikes first wins most duels, so each enemy counts by where it will be, and by when it gets there."""
    my_type = units[me, TYPE]
    arrival = 0 if x == units[me, X] and y == units[me, Y] else scene.MOVE_TICKS[my_type]
    early, just_before, together = (arrival - 5, arrival - 1, arrival) if arrival else (4, 5, 8)
    for other in nearby:
        kind, style, left = units[other, TYPE], units[other, STYLE], units[other, TICKS_LEFT]
        dx, dy = units[other, NEXT_X] - x, units[other, NEXT_Y] - y
        steps, square = max(1, abs(dx) + abs(dy)), dx * dx + dy * dy
        if units[other, SIDE] == OURS:
            if style < AS_BUILDING and steps <= 2:
                features[FRIENDS + 2 * (style != AS_WORKER) + steps - 1] += 0.5
            features[BESIDE + 2] += style == AS_BUILDING and steps == 1
            continue
        features[IN_MY_REACH + style] += square <= scene.RANGE_SQUARED[my_type]
        if style == AS_BUILDING or steps > 5:
            continue
        timing = 1 + (left > early) + (left > just_before) + (left > together) if left else 0
        features[DUELS + (style * 4 + min(steps, 4) - 1) * 5 + timing] += 1 if steps < 4 else 0.5
        if square <= scene.RANGE_SQUARED[kind]:
            features[IN_THEIR_REACH + style] += min(1.0, scene.DAMAGE[kind] / max(1, units[me, HIT_POINTS]))
        elif style == AS_RANGED and square <= 17:
            features[FRINGE] += 1
        features[FRINGE + 1] += my_type == layout.RANGED and 9 < square <= 17
        is_in_reach = (units[other, X] - x) ** 2 + (units[other, Y] - y) ** 2 <= scene.RANGE_SQUARED[my_type]
        if is_in_reach and left > arrival and scene.stays_for(units, other, arrival + scene.ATTACK_TICKS):
            features[HELPLESS + style] += 1


@jit
def _put_ground(ground: np.ndarray, stride: int, cell: int, features: np.ndarray) -> None:
    for offset in (-stride, 1, stride, -1):
        features[BESIDE] += 0.5 * (ground[cell + offset] == paths.WALLED)
        features[BESIDE + 1] += 0.5 * (ground[cell + offset] == paths.PILED)
        features[BESIDE + 3] += 0.25 * (ground[cell + offset] == paths.FREE)


@jit
def _round_trip(units: np.ndarray, unit: int) -> int:
    return int(units[unit, STEPS + PILE] + units[unit, STEPS + MY_BASE])


@jit
def _put_ranks(units: np.ndarray, me: int, features: np.ndarray) -> None:
    """Who is better placed to harvest, or nearer the enemy. Without these, units alike would all do the same."""
    everywhere = around = at_work = ahead = movers = 0
    my_trip, my_front = _round_trip(units, me), _goal_steps(units[me, STEPS:], GOALS - 1)
    for other in range(len(units)):
        if other == me or units[other, SIDE] != OURS or units[other, STYLE] == AS_BUILDING:
            continue
        movers, ahead = movers + 1, ahead + (_goal_steps(units[other, STEPS:], GOALS - 1) < my_front)
        if units[other, STYLE] == AS_WORKER:
            is_near, is_working = scene.apart(units, me, other) <= 8, units[other, RESOURCES] > 0
            is_working |= units[other, ACTION] == layout.HARVEST
            is_better = is_working or _round_trip(units, other) < my_trip
            everywhere, around = everywhere + is_better, around + (is_better and is_near)
            at_work += is_working and is_near
    for number, rank in enumerate((everywhere, around, at_work)):
        put_amount(features, RANKS + 4 * number, float(rank), RANK_STEPS)
    features[FRONT], features[FRONT + 1] = 1 / (1 + ahead), ahead / (1 + movers)


@jit
def _put_crowd(units: np.ndarray, me: int, features: np.ndarray, pulls: np.ndarray, nearby: np.ndarray) -> int:
    """Also fills `pulls`, as [group, (x, y)], and `nearby`. Returns how many are nearby."""
    num_nearby, nearest, intruder, closest, least_steps = 0, -1, -1, NO_PATH, NO_PATH
    for other in range(len(units)):
        side, style, steps = units[other, SIDE], units[other, STYLE], scene.apart(units, me, other)
        if other == me or side == NEITHER:
            continue
        if steps <= NEARBY:
            nearby[num_nearby], num_nearby = other, num_nearby + 1
        for ring in range(len(RINGS)):
            features[CROWD + 12 * ring + 6 * side + units[other, TYPE] - 1] += steps <= RINGS[ring]
        dx, dy = units[other, NEXT_X] - units[me, X], units[other, NEXT_Y] - units[me, Y]
        group = 3 * side + (style != AS_WORKER) + (style == AS_BUILDING)
        weight = 1 / (1 + dx * dx + dy * dy) ** 2
        pulls[group, 0], pulls[group, 1] = pulls[group, 0] + weight * dx, pulls[group, 1] + weight * dy
        if side == THEIRS and style < AS_BUILDING:
            if dx * dx + dy * dy < closest:
                nearest, closest = other, dx * dx + dy * dy
            if units[other, STEPS + MY_BASE] < least_steps:
                intruder, least_steps = other, units[other, STEPS + MY_BASE]
    for group, other in ((PULLS - 2, intruder), (PULLS - 1, nearest)):
        if other >= 0:
            pulls[group, 0], pulls[group, 1] = units[other, X] - units[me, X], units[other, Y] - units[me, Y]
    if intruder >= 0:
        features[INTRUDER] = 6 / (6 + least_steps)
        features[INTRUDER + 1] = 6 / (6 + scene.apart(units, me, intruder))
        features[INTRUDER + 2] = np.tanh((least_steps - units[me, STEPS + MY_BASE]) / 3)
    for ring in range(len(RINGS)):
        first, mine, theirs = CROWD + 12 * ring, scene.strength(units, me), 0.0
        for kind, worth in ((layout.WORKER, 1), (layout.LIGHT, 3), (layout.HEAVY, 3), (layout.RANGED, 2)):
            mine, theirs = mine + worth * features[first + kind - 1], theirs + worth * features[first + 5 + kind]
        features[ODDS + ring] = (mine - theirs) / (mine + theirs + 1)
    for column in range(CROWD, ODDS):
        features[column] = 0.6 * np.sqrt(features[column])
    return num_nearby


@jit
def put_unit(
    obs: np.ndarray, units: np.ndarray, ground: np.ndarray, me: int, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fills all but the LEGAL columns. Returns the pulls and the nearby units, for `put_cell`."""
    pulls, nearby = np.zeros((PULLS, 2)), np.empty(len(units), np.int64)
    nearby = nearby[: _put_crowd(units, me, features, pulls, nearby)]
    for group in range(PULLS):
        length = np.sqrt(pulls[group, 0] ** 2 + pulls[group, 1] ** 2) + 1e-9
        pulls[group, 0], pulls[group, 1] = pulls[group, 0] / length, pulls[group, 1] / length
    hit_points = max(1, units[me, HIT_POINTS])
    features[ROLE + role_of(units, me)] = 1
    features[HEALTH] = min(1.0, hit_points / scene.FULL_HEALTH[units[me, TYPE]])
    features[HEALTH + 1], features[HEALTH + 2] = hit_points <= 2, min(1.0, units[me, scene.THREAT] / hit_points)
    for goal in range(GOALS):
        put_nearness(features, DISTANCES + goal * NEARNESS, _goal_steps(units[me, STEPS:], goal))
    put_amount(features, STOCK, float(obs[layout.UNSPENT_STOCK]), STOCK_STEPS)
    _put_tactics(units, me, nearby, units[me, X], units[me, Y], features)
    _put_ground(ground, paths.stride_of(obs), units[me, CELL], features)
    _put_ranks(units, me, features)
    return pulls, nearby


@jit
def put_cell(
    view: tuple[np.ndarray, np.ndarray, np.ndarray],
    stride: int,
    me: int,
    around: tuple[np.ndarray, np.ndarray],
    step: tuple[int, int],
    features: np.ndarray,
) -> None:
    """`view` is from `read_scene`, and `around` from `put_unit`."""
    (units, ground, fields), (pulls, nearby), (dx, dy) = view, around, step
    cell = units[me, CELL] + dy * stride + dx
    features[ROLE + role_of(units, me)] = 1
    _put_tactics(units, me, nearby, units[me, X] + dx, units[me, Y] + dy, features)
    _put_ground(ground, stride, cell, features)
    from_here, from_there = units[me, STEPS:], fields[cell]
    for goal in range(GOALS):
        steps = _goal_steps(from_there, goal)
        if steps < NO_PATH:
            features[GAINS + goal] = max(-1, min(1, _goal_steps(from_here, goal) - steps))
            features[NEAR + goal] = 1 / max(1, steps)
    for group in range(PULLS):
        features[PULL + group] = dx * pulls[group, 0] + dy * pulls[group, 1]
    features[DETOUR] = 4 / (4 + from_there[PILE] + from_there[MY_BASE])


@jit
def put_victim(units: np.ndarray, me: int, victim: int, features: np.ndarray) -> None:
    my_type, kind, action = units[me, TYPE], units[victim, TYPE], units[victim, ACTION]
    left_over = units[victim, HIT_POINTS] - units[victim, scene.THREAT]
    stays = scene.stays_for(units, victim, scene.ATTACK_TICKS)
    helpers = 0
    for other in range(len(units)):
        square = (units[other, X] - units[victim, X]) ** 2 + (units[other, Y] - units[victim, Y]) ** 2
        is_free = units[other, SIDE] == OURS and other != me and units[other, ACTION] == layout.WAIT
        helpers += is_free and square <= scene.RANGE_SQUARED[units[other, TYPE]]
    square = (units[me, X] - units[victim, X]) ** 2 + (units[me, Y] - units[victim, Y]) ** 2
    features[ROLE + role_of(units, me)] = features[VICTIM + role_of(units, victim)] = 1
    fate = (
        left_over <= 0,
        0 < left_over <= scene.DAMAGE[my_type] and stays,
        not stays,
        action == layout.MOVE and stays,
        action == layout.ATTACK,
        scene.aims_at(units, victim, me),
        action == layout.PRODUCE,
        units[victim, TICKS_LEFT] == 0,
        square <= scene.RANGE_SQUARED[kind],
        helpers > 0,
    )
    for number, value in enumerate(fate):
        features[FATE + number] = value
    features[FATE + 10] = min(1.0, max(0, left_over) / scene.FULL_HEALTH[kind])
    features[FATE + 11], features[FATE + 12] = square / 9, 3 / (3 + units[victim, STEPS + MY_BASE])
    features[FATE + 13] = 1
