"""Between our compact rows and the dense arrays of MicroRTS-Py's environments."""

import numpy as np

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import ACTION, HIDDEN, HIT_POINTS, OWNER, RESOURCES, TYPE, WALL, X, Y
from cleanleague.util.errors import require
from cleanleague.util.jit import jit

# The first plane of each one-hot group: hit points, resources, owner, unit type and action.
GROUPS = (0, 5, 10, 13, 21)
STOCK_PLANES = 27


@jit
def unit_planes(unit: np.ndarray) -> tuple[int, int, int, int, int]:
    """Which plane of each group a unit sets. An empty cell sets each group's first."""
    return (
        GROUPS[0] + min(unit[HIT_POINTS], 4),
        GROUPS[1] + min(unit[RESOURCES], 4),
        GROUPS[2] + unit[OWNER],
        GROUPS[3] + unit[TYPE] + 1,
        GROUPS[4] + unit[ACTION],
    )


@jit
def changes_from_empty(obs: np.ndarray, terrain: bool, visibility: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The planes of a free cell in plain view, how other cells differ from it, and where, as [(row, y, x), cell].

    Two planes for terrain and two for visibility may follow the 27.
    """
    empty = np.zeros(STOCK_PLANES + 2 * terrain + 2 * visibility, np.float32)
    for plane in GROUPS:
        empty[plane] = 1
    if terrain:
        empty[STOCK_PLANES] = 1
    if visibility:
        empty[-1] = 1
    shown, count = WALL * terrain | HIDDEN * visibility, 0
    for row in range(len(obs)):
        count += len(layout.units_of(obs[row])) + int(np.count_nonzero(layout.cells_of(obs[row]) & shown))
    changes, places, end = np.zeros((count, len(empty)), np.float32), np.empty((3, count), np.int64), 0
    for row in range(len(obs)):
        for (y, x), bits in np.ndenumerate(layout.cells_of(obs[row])):
            if bits & shown:
                if bits & shown & WALL:
                    changes[end, STOCK_PLANES], changes[end, STOCK_PLANES + 1] = -1, 1
                if bits & shown & HIDDEN:
                    changes[end, -1], changes[end, -2] = -1, 1
                places[0, end], places[1, end], places[2, end], end = row, y, x, end + 1
        for unit in layout.units_of(obs[row]):
            for group, plane in enumerate(unit_planes(unit)):
                changes[end, GROUPS[group]] -= 1
                changes[end, plane] += 1
            places[0, end], places[1, end], places[2, end], end = row, unit[Y], unit[X], end + 1
    return empty, changes, places


def occupied(planes: np.ndarray) -> np.ndarray:
    """Which cells hold a unit. The stock client sometimes leaves an empty cell all zero."""
    return np.asarray(planes[..., GROUPS[3] + 1 : GROUPS[4]].any(2))


def from_planes(planes: np.ndarray, flags: np.ndarray, fog: bool) -> tuple[np.ndarray, np.ndarray]:
    """An observation and a mask that hold what the stock arrays show. With `fog`, the last planes are visibility."""
    fits = planes.ndim == 3 and planes.shape[2] - 2 * fog in (STOCK_PLANES, STOCK_PLANES + 2)
    counts = f"{STOCK_PLANES + 2 * fog} or {STOCK_PLANES + 2 + 2 * fog}"
    require(fits, f"predict takes one observation of [height, width, {counts} planes], not {planes.shape}.")
    height, width, num_planes = planes.shape
    require(max(height, width) <= 255, f"A map may have up to 255 cells a side, not {height} x {width}.")
    require(
        flags.size == height * width * layout.NUM_FLAGS,
        f"predict needs the environment's mask, with {layout.NUM_FLAGS} flags for each of {height * width} cells.",
    )
    cells = np.zeros((height, width), np.uint8)
    if num_planes - 2 * fog > STOCK_PLANES:
        cells[planes[..., STOCK_PLANES + 1] > 0] |= WALL
    if fog:
        cells[planes[..., -2] > 0] |= HIDDEN
    values = [group.argmax(2) for group in np.split(planes[..., :STOCK_PLANES], GROUPS[1:], axis=2)]
    ys, xs = np.nonzero(occupied(planes))
    hit_points, resources, owners, types, actions = (group[ys, xs] for group in values)
    require(
        not (cells[ys, xs] & WALL).any(),
        "Planes 27 and 28 put units inside walls. If they show visibility, use an agent trained with --partial-obs.",
    )
    units = np.zeros((len(ys), layout.UNIT_BYTES), np.uint8)
    units[:, [X, Y, HIT_POINTS, RESOURCES, TYPE, ACTION]] = np.c_[xs, ys, hit_points, resources, types - 1, actions]
    units[:, OWNER] = np.where(types - 1 == layout.RESOURCE, layout.NOBODY, owners)
    header = np.zeros(layout.HEADER_BYTES, np.uint8)
    header[[layout.WIDTH, layout.HEIGHT]] = width, height
    header[[layout.NUM_UNITS_HIGH, layout.NUM_UNITS_LOW]] = divmod(len(units), 256)
    mask = np.packbits(flags.reshape(height, width, -1)[ys, xs] > 0, axis=1, bitorder="little")
    obs = np.concatenate([header, cells.ravel(), units.ravel()])
    require(layout.is_row(obs, mask), "The mask does not fit the observation. Give both from the same env and step.")
    return obs, mask
