"""What a checkpoint knows of a user's batched game: enough to choose actions, with none of its code imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch
from cleanleague.util.errors import UserError


def describe_arrays(game: Game) -> dict[str, Any]:
    space, actions = game.observation_space, game.action_space
    assert isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)
    sizes = int(actions.n) if isinstance(actions, spaces.Discrete) else actions.nvec.tolist()
    return {"shape": list(space.shape), "actions": sizes}


class BatchedOutline(Game):
    agents = ("mlp", "cnn")

    def __init__(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.name, self._shape, self._sizes = name, tuple(map(int, arrays["shape"])), arrays["actions"]
        super().__init__()
        assert 0 < np.prod(self._shape, dtype=float) + np.sum(self._sizes, dtype=float) < 1e8

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, self._shape, np.float32)

    @property
    def action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self._sizes) if isinstance(self._sizes, int) else spaces.MultiDiscrete(self._sizes)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        raise UserError(f"Playing {self.name} needs its code. Name it with --env-id.")
