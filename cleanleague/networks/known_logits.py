"""Keeps the logits that players have computed, since a board game's openings come up again at nearly every step."""

import numpy as np

from cleanleague.networks.repeats import as_words, find_slot, hash_factors, slots_for
from cleanleague.util.jit import jit

MOST_ROWS, MOST_BYTES = 1 << 13, 1 << 21  # Of observations, unless one batch needs more.
_LEAST_ASKED, _MOST_NEW = 2000, 0.9
_STORED, _ASKED = range(2)

Table = tuple[np.ndarray, ...]  # Its counts and its hash slots, then each entry's observation, player and logits.


class KnownLogits:
    """A table by player and observation. It must be cleared whenever a player's weights change."""

    def __init__(self) -> None:
        self._counts, self._form = np.zeros(2, np.int64), (np.dtype(object), 0, 0)
        self._table: Table = ()

    def clear(self) -> None:
        self._counts[:] = 0

    def for_rows(self, obs: np.ndarray, num_logits: int) -> tuple[Table, np.ndarray] | None:
        """What `look_up` takes beside the players. Once repeats seem rare, it is None until the table is cleared."""
        stored, asked = self._counts.tolist()
        if asked > _LEAST_ASKED and stored > _MOST_NEW * asked:
            return None
        words = as_words(obs)
        height = max(min(MOST_ROWS, MOST_BYTES // words[0].nbytes), 1 << len(obs).bit_length())
        if self._form[:2] != (obs.dtype, words[0].nbytes) or height > self._form[2]:
            keys, logits = np.zeros((height, words.shape[1]), words.dtype), np.zeros((height, num_logits), np.float32)
            table = np.zeros(2, np.int64), slots_for(height), keys, np.zeros(height, np.int64), logits
            self._table, self._counts, self._form = table, table[0], (obs.dtype, words[0].nbytes, height)
        return self._table, words


@jit
def look_up(table: Table, words: np.ndarray, players: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
    """Each row's place among the logits, the first new place, and the logits. The caller fills those that it reads."""
    (counts, slots, keys, owners, logits), factors = table, hash_factors(words)
    if not counts[_STORED] or counts[_STORED] + len(words) > len(keys):
        counts[:], slots[:] = 0, -1
    places, first_new, count = np.empty(len(words), np.int64), counts[_STORED], counts[_STORED]
    for row, player in enumerate(players):
        slot = find_slot(slots, keys, words, row, factors, owners, player)
        if slots[slot] < 0:
            for column in range(words.shape[1]):
                keys[count, column] = words[row, column]
            slots[slot], owners[count], count = count, player, count + 1
        places[row] = slots[slot]
    counts[_STORED], counts[_ASKED] = count, counts[_ASKED] + len(words)
    return places, first_new, logits
