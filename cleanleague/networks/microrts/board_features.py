"""What the general GridNet knows of a board as a whole. None of it depends on which way up the map is."""

import itertools

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ACTION, HIT_POINTS, RESOURCES, TICKS_LEFT, TYPE
from cleanleague.networks.microrts import paths, scene
from cleanleague.networks.microrts.scene import AS_BUILDING, AS_WORKER, NEITHER, OURS, SIDE, STEPS, STYLE
from cleanleague.util.jit import jit


def first_columns(*sizes: int) -> tuple[int, ...]:
    return (0, *itertools.accumulate(sizes))


NEARNESS = 4  # The columns that `put_nearness` fills.
COUNT_STEPS, STOCK_STEPS = np.array([1, 2, 3, 5]), np.array([1, 2, 3, 5, 7, 10])
ATTACK_ZONES, HOME_ZONES = np.array([2, 5, 9, 15, 25]), np.array([2, 5, 9])
CLOCK_SPANS = (200, 600, 2000, 8000)

# Each side has these columns,
COUNTS, HEALTH, BUILDS, STOCK, WORK, ADVANCE, GUARD, CONTACT, DOOMED, SUPPLY, NEAR_PILES, SIDE_FEATURES = first_columns(
    6 * 5, 3, 6 * 2, 7, 2, 2 * 6, 2 * 4, 3 * 4, 1, NEARNESS, 1
)
# and these follow.
CLOCK, SIZE, GAP, PILES, LEADS, BOARD_FEATURES = (
    2 * SIDE_FEATURES + first for first in first_columns(len(CLOCK_SPANS), 3, NEARNESS, 2, 4)
)


@jit
def put_nearness(features: np.ndarray, first: int, steps: int) -> None:
    """A distance by path, on three scales, and whether piles seal the way. All are 0 if there is no way."""
    if steps < paths.NO_PATH:
        plain = max(1, steps % paths.SEALED)
        features[first], features[first + 1], features[first + 2] = 1 / plain, 6 / (6 + plain), 24 / (24 + plain)
        features[first + 3] = steps >= paths.SEALED


@jit
def put_amount(features: np.ndarray, first: int, amount: float, thresholds: np.ndarray) -> None:
    """Whether it reaches each threshold, and then the amount itself."""
    for number in range(len(thresholds)):
        features[first + number] = amount >= thresholds[number]
    features[first + len(thresholds)] = np.sqrt(min(amount, 100) / (2 * thresholds[-1]))


@jit
def _zone(steps: int, limits: np.ndarray) -> int:
    zone = 0
    for limit in limits:
        zone += steps > limit
    return zone


@jit
def _add_mover(units: np.ndarray, unit: int, own: np.ndarray) -> None:
    side, fights = units[unit, SIDE], units[unit, STYLE] != AS_WORKER
    own[ADVANCE + 6 * fights + _zone(units[unit, STEPS + paths.ENEMY_BASE - side], ATTACK_ZONES)] += 1
    own[GUARD + 4 * fights + _zone(units[unit, STEPS + paths.MY_BASE + side], HOME_ZONES)] += 1
    own[WORK] += units[unit, RESOURCES] > 0
    own[WORK + 1] += units[unit, ACTION] == layout.HARVEST
    nearest = 6
    for other in range(len(units)):
        if units[other, SIDE] == 1 - side and units[other, STYLE] < AS_BUILDING:
            nearest = min(nearest, scene.apart(units, unit, other))
    if nearest < 6:
        own[CONTACT + 4 * units[unit, STYLE] + min(nearest, 4) - 1] += 1


@jit
def _put_side(units: np.ndarray, side: int, own: np.ndarray) -> tuple[float, float]:
    """Returns what its units cost, and their strength."""
    worth, might, supply = 0.0, 0.0, paths.NO_PATH
    for unit in range(len(units)):
        kind = units[unit, TYPE]
        if units[unit, SIDE] == NEITHER:
            home, away = units[unit, STEPS + paths.MY_BASE + side], units[unit, STEPS + paths.ENEMY_BASE - side]
            own[NEAR_PILES] += units[unit, RESOURCES] * (home <= min(away, 8)) / 20
        if units[unit, SIDE] != side:
            continue
        health = min(1.0, units[unit, HIT_POINTS] / scene.FULL_HEALTH[kind])
        worth, might = worth + scene.COST[kind] * health, might + scene.strength(units, unit)
        own[COUNTS + 5 * (kind - 1)] += 1
        own[HEALTH + min(kind - 1, 2)] += 1 - health
        own[DOOMED] += scene.COST[kind] * (units[unit, scene.THREAT] >= units[unit, HIT_POINTS])
        product = units[unit, layout.PRODUCT]
        if units[unit, ACTION] == layout.PRODUCE and product:
            own[BUILDS + 2 * (product - 1)] += 1
            own[BUILDS + 2 * product - 1] += max(0, 1 - units[unit, TICKS_LEFT] / scene.BUILD_TICKS[product])
        if kind == layout.BASE:
            supply = min(supply, units[unit, STEPS + paths.PILE])
        if kind >= layout.WORKER:
            _add_mover(units, unit, own)
    for column in range(HEALTH, SIDE_FEATURES):  # Sums would otherwise dwarf the rest on a large map.
        own[column] = 0.7 * np.sqrt(own[column])
    for first in range(COUNTS, HEALTH, 5):
        put_amount(own, first, float(own[first]), COUNT_STEPS)
    put_nearness(own, SUPPLY, supply)
    return worth, might


@jit
def put_board(obs: np.ndarray, units: np.ndarray, features: np.ndarray) -> None:
    """`features` are zeros so far."""
    worth, might = _put_side(units, OURS, features[:SIDE_FEATURES])
    their_worth, their_might = _put_side(units, scene.THEIRS, features[SIDE_FEATURES : 2 * SIDE_FEATURES])
    put_amount(features, STOCK, float(obs[layout.UNSPENT_STOCK]), STOCK_STEPS)
    put_amount(features, SIDE_FEATURES + STOCK, float(obs[layout.ENEMY_STOCK]), STOCK_STEPS)
    for number, span in enumerate(CLOCK_SPANS):
        features[CLOCK + number] = min(1.0, int(obs[layout.CLOCK]) * layout.CLOCK_TICKS / span)
    side = np.sqrt(float(obs[layout.WIDTH]) * float(obs[layout.HEIGHT]))
    features[SIZE], features[SIZE + 1] = min(side / 32, 1.0), min(8 / side, 1.0)
    features[SIZE + 2] = min(obs[layout.STOCK] / 20, 2.0)
    gap, left = paths.NO_PATH, 0
    for unit in range(len(units)):
        left += units[unit, RESOURCES] * (units[unit, SIDE] == NEITHER)
        if units[unit, SIDE] == OURS and units[unit, STYLE] == AS_BUILDING:
            gap = min(gap, units[unit, STEPS + paths.ENEMY_BASE])
    put_nearness(features, GAP, gap)
    features[PILES], features[PILES + 1] = min(left / 20, 1.0), min(left / 200, 1.5)
    features[LEADS], features[LEADS + 1] = np.tanh((worth - their_worth) / 20), np.tanh((might - their_might) / 4)
    features[LEADS + 2] = (worth - their_worth) / (worth + their_worth + 1)
    features[LEADS + 3] = (might - their_might) / (might + their_might + 1)


@jit
def board_features(obs: np.ndarray) -> np.ndarray:
    """[row, feature]"""
    features = np.zeros((len(obs), BOARD_FEATURES), np.float32)
    for row in range(len(obs)):
        put_board(obs[row], scene.read_scene(obs[row])[0], features[row])
    return features
