"""What a checkpoint knows of a PettingZoo game: enough to choose actions, with none of the user's code imported."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.actions import ActionLayout
from cleanleague.games.interface import Game, GameBatch, Role
from cleanleague.games.seating import TWO_SEATS, Seating
from cleanleague.games.views import has_planes_first
from cleanleague.games.zoo.cast import Cast
from cleanleague.games.zoo.codec import Codec, without_bounds
from cleanleague.games.zoo.masks import MASK_KEY
from cleanleague.util.errors import UserError


class ZooOutline(Game):
    has_action_repeat, normalised, knows_win_reward, guesses_planes = False, True, False, True

    def __init__(self, name: str, codec: Codec | Cast, seating: Seating = TWO_SEATS) -> None:
        self.name, self.seating = name, seating
        super().__init__()
        self.use_cast(codec if isinstance(codec, Cast) else Cast([(codec, range(seating.count))]))

    def use_cast(self, cast: Cast) -> None:
        self.cast, self.codec, self.mask_space = cast, cast.codecs[0], cast.mask_space
        self.observation_unit = 1.0 if cast.has_roles else self.codec.divisors
        self.planes_first = has_planes_first(cast.observation_space.shape)
        has_board = any(len(codec.observation_space.shape) == 3 for codec in cast.codecs)
        self.agents = ("cnn", "mlp", *["resnet"] * (not cast.has_roles)) if has_board else ("mlp",)
        self.roles = [self._role(codec, seats) for codec, seats in cast.roles] if cast.has_roles else []

    def _role(self, codec: Codec, seats: tuple[int, ...]) -> Role:
        return Role(ZooOutline(self.name, codec, Seating([self.seating.names[seat] for seat in seats])), seats)

    @property
    def observation_space(self) -> spaces.Box:
        return self.cast.observation_space

    @property
    def action_space(self) -> spaces.Space[Any]:
        return self.cast.action_space

    @property
    def action_layout(self) -> ActionLayout:
        return self.codec.layout

    @property
    def conditions(self) -> dict[str, Any]:
        return self.cast.conditions

    def differences(self, conditions: Mapping[str, Any]) -> list[str]:
        """The bounds of observations mean nothing to a network that normalises its inputs."""
        if all(conditions.get(key) == own for key, own in self.cast.conditions.items()):
            return []
        with contextlib.suppress(LookupError, TypeError, ValueError):  # A stranger's file may hold anything.
            if self.cast.is_like(conditions):
                return [] if conditions.get("normalised") else ["when the game's observations had other bounds"]
        return ["when the game had other spaces"]

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        raise UserError(f"Playing {self.name} needs its code. Name it with --env-id.")

    @property
    def original_shape(self) -> tuple[int, ...]:
        return self.codec.original_shape

    @property
    def coding(self) -> dict[str, Any]:
        return {
            "observation": without_bounds(self.codec.description["observation"]),
            "action": self.codec.description["action"],
        }

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.codec.observation(obs), self.codec.mask_in(obs, {MASK_KEY: mask})

    def original_action(self, action: np.ndarray, obs: Any = None) -> Any:
        return self.codec.actions.original(action)
