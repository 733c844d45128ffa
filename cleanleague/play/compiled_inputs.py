"""What the compiled MLPs read in a user's game, where each has its own statistics and may be told its seat."""

from collections.abc import Iterator

import numpy as np

from cleanleague.networks.adapter import MAX_INPUT, GameAdapter
from cleanleague.networks.transfer import download


class CompiledInputs:
    """Does `GameAdapter`'s work for many players at once. The first layer cannot take it in: float32 is too coarse."""

    def __init__(self) -> None:
        self._layouts: dict[tuple[int, ...], GameAdapter] = {}  # An example for each shape of row that has a seat.
        self._shapes: dict[int, tuple[int, ...]] = {}  # By player, if it is told its seat.
        self._maps = np.zeros((0, 2, 0), np.float32)  # By player, the shift and the gain of each input.
        self._limits = np.zeros((0, 1), np.float32)

    def refresh(self, number: int, adapter: GameAdapter | None, num_inputs: int) -> None:
        more_players, more_inputs = max(0, number + 1 - len(self._maps)), max(0, num_inputs - self._maps.shape[2])
        if more_players or more_inputs:
            self._maps = np.pad(self._maps, ((0, more_players), (0, 0), (0, more_inputs)))
            self._limits = np.pad(self._limits, ((0, more_players), (0, 0)))
        self._maps[number], self._limits[number] = [[0], [1]], np.inf
        self._shapes.pop(number, None)
        if adapter and adapter.normalise:
            self._maps[number, :, :num_inputs] = [each.ravel() for each in download(adapter.shift_and_gain())]
            self._limits[number] = MAX_INPUT
        if adapter and adapter.told_seat:
            self._shapes[number] = adapter.row_shape
            self._layouts.setdefault(adapter.row_shape, adapter)

    def groups(
        self, rows: np.ndarray, players: np.ndarray, obs: np.ndarray, seats: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Splits these rows into groups whose inputs have one width, and gives each group's rows and inputs."""
        for shape, adapter in self._layouts.items():
            is_own = np.zeros(len(self._maps), np.bool_)
            is_own[[number for number, own in self._shapes.items() if own == shape]] = True
            own_rows, rows = rows[is_own[players[rows]]], rows[~is_own[players[rows]]]
            if len(own_rows):
                told = adapter.with_seats(obs[own_rows], None if seats is None else seats[own_rows])
                yield own_rows, self._inputs(players[own_rows], told)
        if len(rows):
            yield rows, self._inputs(players[rows], obs[rows])

    def _inputs(self, players: np.ndarray, obs: np.ndarray) -> np.ndarray:
        flat = obs.reshape(len(obs), -1).astype(np.float32)
        maps, limits = self._maps[players, :, : flat.shape[1]], self._limits[players]
        with np.errstate(over="ignore"):
            inputs: np.ndarray = np.minimum(np.maximum((flat - maps[:, 0]) * maps[:, 1], -limits), limits)
        return inputs
