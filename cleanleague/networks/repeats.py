"""Finds the equal rows of a batch. In a game as small as Leduc poker, a network need only see one in fifty."""

import math

import numpy as np

from cleanleague.util.jit import jit

_MIX = np.uint64(0x9E3779B97F4A7C15)
_LEAST_TRIED, _MOST_TRIED = 64, 1024
_LEAST_BOARDS = 200


@jit
def _first_equal(words: np.ndarray, most: int) -> np.ndarray:
    """A hash table of row numbers, at most half full."""
    last_slot = (4 << int(np.log2(most))) - 1
    slots, firsts, count = np.full(last_slot + 1, -1, np.int32), np.empty(len(words), np.int64), 0
    factors = np.cumprod(np.full(words.shape[1], _MIX))
    for row in range(len(words)):
        if count == row == min(max(_LEAST_TRIED, len(words) // 8), _MOST_TRIED):  # Nothing has repeated so far.
            return firsts[:0]
        code = np.uint64(0)
        for column in range(words.shape[1]):
            code += np.uint64(words[row, column]) * factors[column]
        slot = np.int64((code ^ code >> np.uint64(32)) * _MIX >> np.uint64(32)) & last_slot
        while slots[slot] >= 0:
            differs, other = False, words[slots[slot]]
            for column in range(words.shape[1]):
                differs |= words[row, column] != other[column]
            if not differs:
                break
            slot = (slot + 1) & last_slot
        if slots[slot] < 0:
            slots[slot], count = row, count + 1
            if count > most:
                return firsts[:0]
        firsts[row] = slots[slot]
    return firsts


def may_repeat(rows: np.ndarray, least_of_floats: int) -> bool:
    """Whether a search is likely to pay. Boards and cards mostly come as integers, and measurements as floats."""
    return len(rows) >= (least_of_floats if rows.dtype.kind == "f" else _LEAST_BOARDS)


def first_equal(rows: np.ndarray, most: int) -> np.ndarray | None:
    """For each row, the first with the same bits. It gives up at more than `most` kinds, or if repeats seem rare."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    firsts: np.ndarray = _first_equal(flat.view(f"u{math.gcd(flat[0].nbytes, 8)}"), most)
    return firsts if len(firsts) else None


@jit
def _number_kinds(firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    examples, kinds, count = np.empty_like(firsts), np.empty_like(firsts), 0
    for row, first in enumerate(firsts):
        examples[count], kinds[row] = row, count
        kinds[row] = kinds[first]
        count += first == row
    return examples[:count], kinds


def kinds_of(rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each kind, and each row's place among those. It gives up as `first_equal` does."""
    firsts = first_equal(rows, most)
    return None if firsts is None else _number_kinds(firsts)
