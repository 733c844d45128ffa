"""Finds the equal rows of a batch. In a game as small as Leduc poker, a network need only see one in fifty."""

import numpy as np

from cleanleague.util.jit import jit

_MIX = np.uint64(0x9E3779B97F4A7C15)


@jit
def find_equal_rows(words: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, and each row's place among those. Both are empty if there are over `most` kinds."""
    slots, factors = np.full(4 << int(np.log2(most)), -1, np.int32), np.cumprod(np.full(words.shape[1], _MIX))
    firsts, kinds, count = np.empty(most, np.int64), np.empty(len(words), np.int64), 0
    for row in range(len(words)):
        code = np.uint64(0)
        for column in range(words.shape[1]):
            code += np.uint64(words[row, column]) * factors[column]
        slot = np.int64((code ^ code >> np.uint64(32)) * _MIX >> np.uint64(32)) & len(slots) - 1
        while slots[slot] >= 0:
            other, differs = firsts[slots[slot]], False
            for column in range(words.shape[1]):
                differs |= words[row, column] != words[other, column]
            if not differs:
                break
            slot = slot + 1 & len(slots) - 1
        if slots[slot] < 0:
            if count == most:
                return firsts[:0], kinds[:0]
            slots[slot], firsts[count], count = count, row, count + 1
        kinds[row] = slots[slot]
    return firsts[:count], kinds
