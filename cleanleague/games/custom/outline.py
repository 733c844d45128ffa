"""What a checkpoint knows of a user's batched game: enough to choose actions, with none of its code imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.actions import Bounds, describe_box
from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.seating import TWO_SEATS, Seating
from cleanleague.util.errors import UserError


def describe_arrays(game: Game) -> dict[str, Any]:
    space, actions = game.observation_space, game.action_space
    if isinstance(actions, spaces.Box):
        return {"shape": list(space.shape), "actions": [], "bounds": describe_box(actions)}
    sizes = game.action_layout.sizes
    return {"shape": list(space.shape), "actions": sizes[0] if isinstance(actions, spaces.Discrete) else list(sizes)}


class BatchedOutline(Game):
    agents = ("mlp", "cnn", "resnet")

    def __init__(self, name: str, arrays: Mapping[str, Any], seating: Seating = TWO_SEATS) -> None:
        self.name, self._shape, self._sizes = name, tuple(map(int, arrays["shape"])), arrays["actions"]
        self.seating, self._bounds = seating, Bounds(arrays["bounds"]) if "bounds" in arrays else None
        self._described_bounds = arrays.get("bounds")
        super().__init__()
        assert 0 < np.prod(self._shape, dtype=float) + np.sum(self._sizes, dtype=float) < 1e8

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, self._shape, np.float32)

    @property
    def action_space(self) -> spaces.Space[Any]:
        if self._bounds:
            return spaces.Box(0, 1, self._bounds.shape)
        return spaces.Discrete(self._sizes) if isinstance(self._sizes, int) else spaces.MultiDiscrete(self._sizes)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        raise UserError(f"Playing {self.name} needs its code. Name it with --env-id.")

    @property
    def coding(self) -> dict[str, Any]:
        return {"action": self._described_bounds} if self._bounds else {}

    def original_action(self, action: np.ndarray, obs: Any = None) -> Any:
        return self._bounds.from_units(action) if self._bounds else super().original_action(action, obs)
