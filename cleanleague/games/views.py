"""How a seat's view is read: which axis holds a board's planes, and its text for a person."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MOST_BOARD_CELLS = 400  # Go has 361.
MOST_COLOURS = 4  # A picture's channels, or a stack of frames.


def has_planes_first(shape: tuple[int, ...]) -> bool:
    """Planes are last, as in PettingZoo, unless the last two axes clearly make the better board."""
    if len(shape) != 3 or shape[2] == 1:
        return False
    first, middle, last = shape
    is_squarer = max(middle / last, last / middle) < max(first / middle, middle / first)
    are_many = abs(middle - last) == 1 and first >= 1.5 * max(middle, last) and last > MOST_COLOURS
    return is_squarer and (middle == last or first <= MOST_COLOURS or are_many)


def is_board(shape: tuple[int, ...], planes_first: bool = False) -> bool:
    """Whether it suits the residual network: it is no strip, and no picture with a cell for each pixel."""
    sides = shape[1:] if planes_first else shape[:2]
    return len(shape) == 3 and min(sides) >= 3 and sides[0] * sides[1] <= MOST_BOARD_CELLS


def board_sentence(shape: tuple[int, ...], planes_first: bool) -> str:
    *cells, planes = (*shape[1:], shape[0]) if planes_first else shape
    return (
        f"The board is read as {cells[0]} x {cells[1]} cells with {planes} plane{'s' * (planes != 1)}, planes "
        f"{'first' if planes_first else 'last'}. If that is wrong, set PLANES_FIRST = {not planes_first} in the "
        "game's module, or planes_first in a Game."
    )


def observation_text(obs: Any) -> str:
    """For a person to read. A board is given plane by plane."""
    if isinstance(obs, Mapping):
        parts = {key: observation_text(value) for key, value in obs.items() if key != "action_mask"}
        return "\n".join(f"{key}:\n" * (len(parts) > 1) + text for key, text in parts.items())
    if isinstance(obs, tuple):
        return "\n".join(map(observation_text, obs))
    array = np.asarray(obs)
    if array.ndim == 3 and not has_planes_first(array.shape):
        array = array.transpose(2, 0, 1)
    return np.array2string(array + 0, 72, precision=3, suppress_small=True, threshold=10_000)
