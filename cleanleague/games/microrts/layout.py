"""The bytes of an observation, a mask and an action. Rows.java and Choice.java write and read them.

An observation is a header, a byte for each cell, and then the units in reading order. It states its own size, so
a network needs no other word on the map. A mask and an action have an entry for each place in that list of units.
"""

import numpy as np

from cleanleague.util.jit import jit

# The header. Every number in an observation stops at 255.
WIDTH, HEIGHT, STOCK, UNSPENT_STOCK, ENEMY_STOCK, CLOCK, NUM_UNITS_LOW, NUM_UNITS_HIGH = range(8)
HEADER_BYTES = 8
CLOCK_TICKS = 32

# A cell's bits.
WALL, HIDDEN = 1, 2

# A unit's bytes. The last four describe the action that it is busy with.
X, Y, OWNER, TYPE, HIT_POINTS, RESOURCES, ACTION, TARGET, PRODUCT, TICKS_LEFT = range(10)
UNIT_BYTES = 10
NOBODY, MINE, ENEMY = range(3)
UNIT_TYPES = ("Resource", "Base", "Barracks", "Worker", "Light", "Heavy", "Ranged")
RESOURCE, BASE, BARRACKS, WORKER, LIGHT, HEAVY, RANGED = range(7)
WAIT, MOVE, HARVEST, RETURN, PRODUCE, ATTACK = range(6)
REACH, SPAN = 3, 7  # A target is (dy + REACH) * SPAN + dx + REACH.

# An action is MicroRTS-Py's: its type, a direction for each of move, harvest, return and produce, the product,
# and the target. A mask has a flag for each value of each part, packed eight to a byte, lowest bit first.
PART_SIZES = (6, 4, 4, 4, 4, 7, 49)
TYPE_THAT_USES = (MOVE, HARVEST, RETURN, PRODUCE, PRODUCE, ATTACK)  # For each part after the type itself.
NUM_FLAGS = sum(PART_SIZES)
MASK_BYTES = 10


def observation_size(num_cells: int, max_units: int) -> int:
    return HEADER_BYTES + num_cells + max_units * UNIT_BYTES


@jit
def cells_of(obs: np.ndarray) -> np.ndarray:
    """One observation's cells, as [y, x]."""
    height, width = np.int64(obs[HEIGHT]), np.int64(obs[WIDTH])
    return obs[HEADER_BYTES : HEADER_BYTES + height * width].reshape(height, width)


@jit
def units_of(obs: np.ndarray) -> np.ndarray:
    """One observation's units, as [unit, byte]."""
    start = HEADER_BYTES + np.int64(obs[HEIGHT]) * np.int64(obs[WIDTH])
    count = np.int64(obs[NUM_UNITS_LOW]) + 256 * np.int64(obs[NUM_UNITS_HIGH])
    return obs[start : start + count * UNIT_BYTES].reshape(count, UNIT_BYTES)


def flags_of(mask: np.ndarray) -> np.ndarray:
    """The last axis, from bytes to flags."""
    return np.unpackbits(mask, axis=-1, count=NUM_FLAGS, bitorder="little")


def is_row(obs: np.ndarray, mask: np.ndarray) -> bool:
    """Compiled code checks no bounds, so a row that did not come from the driver is checked here."""
    if not (obs.dtype == mask.dtype == np.uint8 and obs.size >= HEADER_BYTES and mask.shape[1:] == (MASK_BYTES,)):
        return False
    width, height, *_, low, high = obs[:HEADER_BYTES].tolist()
    if width * height == 0 or obs.size < observation_size(width * height, low + 256 * high):
        return False
    units, acting = units_of(np.ascontiguousarray(obs)), np.flatnonzero(mask[:, 0])
    limits = [width, height, ENEMY + 1, len(UNIT_TYPES), 256, 256, ATTACK + 1, SPAN * SPAN, len(UNIT_TYPES), 256]
    if (units >= limits).any() or (acting >= len(units)).any() or (units[acting, OWNER] != MINE).any():
        return False
    flags = np.split(flags_of(mask[acting]), np.cumsum(PART_SIZES[:-1]), 1)
    has_parts = all((flags[part].any(1) >= flags[0][:, kind]).all() for part, kind in enumerate(TYPE_THAT_USES, 1))
    only_piles_are_unowned = np.array_equal(units[:, OWNER] == NOBODY, units[:, TYPE] == RESOURCE)
    return has_parts and bool(flags[0].any(1).all()) and only_piles_are_unowned
