"""Finds the equal rows of a batch. In a game as small as Leduc poker, a network need only see one in fifty."""

import math

import numpy as np

from cleanleague.networks.tiles import inlined
from cleanleague.util.jit import jit

_MIX = np.uint64(0x9E3779B97F4A7C15)
_LEAST_TRIED, _MOST_TRIED = 64, 1024
_LEAST_BOARDS = 200


@jit
def slots_for(most: int) -> np.ndarray:
    """An empty hash table of row numbers, which `most` of them leave at most half full."""
    return np.full(4 << int(np.log2(most)), -1, np.int32)


@jit
def hash_factors(words: np.ndarray) -> np.ndarray:
    return np.cumprod(np.full(words.shape[1], _MIX))


@inlined
def find_slot(
    slots: np.ndarray,
    keys: np.ndarray,
    words: np.ndarray,
    row: int,
    factors: np.ndarray,
    owners: np.ndarray | None,
    owner: int,
) -> int:
    """The slot whose row of `keys` equals this row of `words`, and has this owner if there are any. Or an empty one."""
    code, last_slot = np.uint64(owner), len(slots) - 1
    for column in range(words.shape[1]):
        code += np.uint64(words[row, column]) * factors[column]
    slot = np.int64((code ^ code >> np.uint64(32)) * _MIX >> np.uint64(32)) & last_slot
    while slots[slot] >= 0:
        other = np.uint64(slots[slot])
        differs = False if owners is None else owners[other] != owner
        for column in range(words.shape[1]):
            differs |= words[row, column] != keys[other, column]
        if not differs:
            break
        slot = (slot + 1) & last_slot
    return int(slot)


@jit
def _first_equal(words: np.ndarray, most: int) -> np.ndarray:
    slots, factors, firsts, count = slots_for(most), hash_factors(words), np.empty(len(words), np.int64), 0
    for row in range(len(words)):
        if count == row == min(max(_LEAST_TRIED, len(words) // 8), _MOST_TRIED):  # Nothing has repeated so far.
            return firsts[:0]
        slot = find_slot(slots, words, words, row, factors, None, 0)
        if slots[slot] < 0:
            slots[slot], count = row, count + 1
            if count > most:
                return firsts[:0]
        firsts[row] = slots[slot]
    return firsts


def may_repeat(rows: np.ndarray, least_of_floats: int) -> bool:
    """Whether a search is likely to pay. Boards and cards mostly come as integers, and measurements as floats."""
    return len(rows) >= (least_of_floats if rows.dtype.kind == "f" else _LEAST_BOARDS)


def as_words(rows: np.ndarray) -> np.ndarray:
    """Each row's bits, in the longest whole numbers that divide it."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    return flat.view(f"u{math.gcd(flat[0].nbytes, 8)}")


@jit
def _number_kinds(firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    examples, kinds, count = np.empty_like(firsts), np.empty_like(firsts), 0
    for row, first in enumerate(firsts):
        examples[count], kinds[row] = row, count
        kinds[row] = kinds[first]
        count += first == row
    return examples[:count], kinds


def kinds_of(rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each kind, and each row's place among those. Rows of one kind have the same bits.

    It gives up at more than `most` kinds, or if repeats seem rare.
    """
    firsts = _first_equal(as_words(rows), most)
    return _number_kinds(firsts) if len(firsts) else None
