"""Lists every legal order of every acting unit in a batch of microRTS rows, with the features that it is scored by."""

from typing import NamedTuple

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ATTACK, HARVEST, MOVE, PRODUCE, REACH, RETURN, SPAN, WAIT, X, Y
from cleanleague.networks.microrts import paths, scene
from cleanleague.networks.microrts.board_features import BOARD_FEATURES, put_board
from cleanleague.networks.microrts.orders import FIRST_FLAGS
from cleanleague.networks.microrts.unit_features import (
    KINDS,
    LEGAL,
    PLACE_FEATURES,
    UNIT_FEATURES,
    put_cell,
    put_unit,
    put_victim,
)
from cleanleague.util.jit import jit

DIRECTIONS = ((0, -1), (1, 0), (0, 1), (-1, 0))
PRODUCT_PART, TARGET_PART = 5, 6
AS_ATTACK = 4  # Among the kinds of order. A product's kind is this plus its type.
GO, BUILD = range(2)  # A place has a score for each. An attack uses the first.
NOWHERE = -1
# The columns of the table of options. VALUE is a direction or a target.
UNIT, KIND, SCORE, TYPE, VALUE, PRODUCT = range(6)


class Options(NamedTuple):
    boards: np.ndarray  # [row, feature]
    units: np.ndarray  # [acting unit, feature]
    places: np.ndarray  # [place, feature]
    place_units: np.ndarray  # Whose each place is.
    table: np.ndarray  # [column, option], by unit. KIND and SCORE index all units' kinds, and all places' scores.


@jit
def _count(legal: np.ndarray) -> tuple[int, int]:
    """The most places and options."""
    targets = products = 0
    for unit in range(legal.shape[1]):
        for flag in range(FIRST_FLAGS[PRODUCT_PART], FIRST_FLAGS[TARGET_PART]):
            products += legal[flag, unit]
        for flag in range(FIRST_FLAGS[TARGET_PART], layout.NUM_FLAGS if legal[ATTACK, unit] else 0):
            targets += legal[flag, unit]
    return 4 * legal.shape[1] + targets, 13 * legal.shape[1] + 4 * products + targets


@jit
def _victim_at(units: np.ndarray, me: int, target: int) -> int:
    x, y = units[me, X] + target % SPAN - REACH, units[me, Y] + target // SPAN - REACH
    for other in range(len(units)):
        if units[other, X] == x and units[other, Y] == y and units[other, scene.SIDE] == scene.THEIRS:
            return other
    return NOWHERE  # Under fog, a unit can reach further than it sees.


@jit
def _add(table: np.ndarray, end: int, unit: int, score: int, kind: int, value: int, product: int) -> int:
    table[UNIT, end], table[SCORE, end] = unit, score
    table[KIND, end] = unit * KINDS + (AS_ATTACK + product if kind >= PRODUCE else kind)
    table[TYPE, end], table[VALUE, end], table[PRODUCT, end] = kind, value, product
    return end + 1


@jit
def list_options(obs: np.ndarray, rows: np.ndarray, slots: np.ndarray, legal: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of `Options`. An order that has no place gets the score after the last, which is 0."""
    most_places, most_options = _count(legal)
    boards = np.zeros((len(obs), BOARD_FEATURES), np.float32)
    features = np.zeros((len(rows), UNIT_FEATURES), np.float32)
    places, place_units = np.zeros((most_places, PLACE_FEATURES), np.float32), np.empty(most_places, np.int64)
    table = np.empty((PRODUCT + 1, most_options), np.int64)
    unit, place, end, none, nowhere = np.int64(0), np.int64(0), np.int64(0), np.int64(0), np.int64(NOWHERE)
    for row in range(len(obs)):
        own_obs = obs[row]
        view = scene.read_scene(own_obs)
        units, stride = view[0], paths.stride_of(own_obs)
        put_board(own_obs, units, boards[row])
        while unit < len(rows) and rows[unit] == row:
            me, flags, first = slots[unit], legal[:, unit], end
            around = put_unit(own_obs, units, view[1], me, features[unit])
            if flags[WAIT]:
                end = _add(table, end, unit, nowhere, np.int64(WAIT), none, none)
            for direction in range(4):
                for kind in range(HARVEST, RETURN + 1):
                    if flags[kind] and flags[FIRST_FLAGS[kind] + direction]:
                        end = _add(table, end, unit, nowhere, kind, direction, none)
                moves = flags[MOVE] and flags[FIRST_FLAGS[MOVE] + direction]
                builds = flags[PRODUCE] and flags[FIRST_FLAGS[PRODUCE] + direction]
                if moves:
                    end = _add(table, end, unit, 2 * place + GO, np.int64(MOVE), direction, none)
                for product in range(1, len(layout.UNIT_TYPES) if builds else 0):
                    if flags[FIRST_FLAGS[PRODUCT_PART] + product]:
                        end = _add(table, end, unit, 2 * place + BUILD, np.int64(PRODUCE), direction, product)
                if moves or builds:
                    put_cell(view, stride, me, around, DIRECTIONS[direction], places[place])
                    place_units[place], place = unit, place + 1
            for target in range(SPAN * SPAN if flags[ATTACK] else 0):
                if flags[FIRST_FLAGS[TARGET_PART] + target]:
                    end = _add(table, end, unit, 2 * place + GO, np.int64(ATTACK), target, none)
                    victim = _victim_at(units, me, target)
                    if victim != NOWHERE:
                        put_victim(units, me, victim, places[place])
                    place_units[place], place = unit, place + 1
            for option in range(first, end):
                features[unit, LEGAL + table[KIND, option] % KINDS] = 1
            unit += 1
    used = np.empty((len(table), end), np.int64)
    for option in range(end):
        for column in range(len(table)):
            used[column, option] = 2 * place if table[column, option] == NOWHERE else table[column, option]
    return boards, features, places[:place], place_units[:place], used


@jit
def _part_of(kind: int) -> int:
    """The part of an action that holds its direction or target."""
    return TARGET_PART if kind == ATTACK else kind


@jit
def find_taken(table: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Each unit's option, or NOWHERE if its order is illegal. `orders` is [unit, part]."""
    taken = np.full(len(orders), NOWHERE, np.int64)
    for option in range(table.shape[1]):
        unit, kind = table[UNIT, option], table[TYPE, option]
        is_same = orders[unit, 0] == kind and orders[unit, _part_of(kind)] == table[VALUE, option]
        if is_same and (kind != PRODUCE or orders[unit, PRODUCT_PART] == table[PRODUCT, option]):
            taken[unit] = option
    return taken


@jit
def choose(table: np.ndarray, logits: np.ndarray, dice: np.ndarray, greedy: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's order as [unit, part], and its log-probability."""
    orders, logprobs = np.zeros((len(dice), len(layout.PART_SIZES)), np.uint8), np.zeros(len(dice), np.float32)
    end = 0
    for unit in range(len(dice)):
        first = best = end
        while end < len(logits) and table[UNIT, end] == unit:
            best, end = end if logits[end] > logits[best] else best, end + 1
        total = 0.0
        for option in range(first, end):
            total += np.exp(logits[option] - logits[best])
        pick, left = best, dice[unit] * total
        for option in range(first, first if greedy else end):
            left -= np.exp(logits[option] - logits[best])
            if left < 0:
                pick = option
                break
        kind = table[TYPE, pick]
        orders[unit, _part_of(kind)], orders[unit, PRODUCT_PART] = table[VALUE, pick], table[PRODUCT, pick]
        orders[unit, 0], logprobs[unit] = kind, logits[pick] - logits[best] - np.log(total)
    return orders, logprobs
