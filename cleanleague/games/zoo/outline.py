"""What a checkpoint knows of a PettingZoo game: enough to choose actions, with none of the user's code imported."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.views import has_planes_first
from cleanleague.games.zoo.codec import Codec
from cleanleague.util.errors import UserError


class ZooOutline(Game):
    has_action_repeat, normalised, knows_win_reward = False, True, False

    def __init__(self, name: str, codec: Codec) -> None:
        self.name = name
        super().__init__()
        self.use_codec(codec)

    def use_codec(self, codec: Codec) -> None:
        self.codec, self.observation_unit = codec, codec.divisors
        self.planes_first = has_planes_first(codec.observation_space.shape)
        self.agents = ("cnn", "mlp") if len(codec.observation_space.shape) == 3 else ("mlp",)

    @property
    def observation_space(self) -> spaces.Box:
        return self.codec.observation_space

    @property
    def action_space(self) -> spaces.Space[Any]:
        return self.codec.action_space

    @property
    def mask_space(self) -> spaces.Space[Any]:
        return self.codec.mask_space

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def conditions(self) -> dict[str, Any]:
        return {"spaces": self.codec.description}

    def differences(self, conditions: Mapping[str, Any]) -> list[str]:
        """Bounds mean nothing to a network that normalises its inputs."""
        if conditions.get("spaces") == self.codec.description:
            return []
        with contextlib.suppress(LookupError, TypeError, ValueError):  # A stranger's file may hold anything.
            if self.codec.is_like(conditions["spaces"]):
                return [] if conditions.get("normalised") else ["when the game's observations had other bounds"]
        return ["when the game had other spaces"]

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        raise UserError(f"Playing {self.name} needs its code. Name it with --env-id.")

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.codec.observation(obs), self.codec.mask(obs, mask)

    def original_action(self, action: np.ndarray, obs: Any = None) -> Any:
        return self.codec.action(action)
