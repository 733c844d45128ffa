"""Each seat's codec, and the rows that all the seats share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from cleanleague.games.zoo.codec import Codec


class Cast:
    """Seats with equal spaces form a role. With one role the rows are its own, and otherwise as `Role` describes."""

    def __init__(self, roles: Sequence[tuple[Codec, Sequence[int]]]) -> None:
        self.roles = [(codec, tuple(map(int, seats))) for codec, seats in roles]
        by_seat = {seat: codec for codec, seats in self.roles for seat in seats}
        self.codecs = [by_seat[seat] for seat in range(sum(len(seats) for _, seats in self.roles))]
        self.has_roles, first = len(roles) > 1, self.codecs[0]
        self.observation_space, self.mask_space = first.observation_space, first.mask_space
        self.action_space = first.action_space
        if self.has_roles:
            size = max(math.prod(codec.observation_space.shape) for codec in self.codecs)
            self.observation_space = spaces.Box(-np.inf, np.inf, (size + 1,), np.float32)
            self.mask_space = spaces.MultiBinary(max(codec.layout.num_logits for codec in self.codecs))
            self.action_space = spaces.Box(0, np.inf, (max(codec.layout.width for codec in self.codecs),), np.float32)

    @classmethod
    def of_seats(cls, descriptions: Sequence[dict[str, Any]]) -> Self:
        kinds = [each for seat, each in enumerate(descriptions) if descriptions.index(each) == seat]
        return cls([(Codec(**kind), [n for n, each in enumerate(descriptions) if each == kind]) for kind in kinds])

    @classmethod
    def of_conditions(cls, conditions: Mapping[str, Any]) -> Self:
        if "roles" in conditions:
            return cls([(Codec(**role["spaces"]), role["seats"]) for role in conditions["roles"]])
        return cls([(Codec(**conditions["spaces"]), range(len(conditions.get("seats", "01"))))])

    @property
    def conditions(self) -> dict[str, Any]:
        """What a checkpoint records."""
        if not self.has_roles:
            return {"spaces": self.codecs[0].description}
        return {"roles": [{"spaces": codec.description, "seats": list(seats)} for codec, seats in self.roles]}

    def is_like(self, conditions: Mapping[str, Any]) -> bool:
        """Whether those spaces differ from these in nothing but the bounds of their observations."""
        if not self.has_roles:
            return "spaces" in conditions and self.codecs[0].is_like(conditions["spaces"])
        others = conditions.get("roles", ())
        return len(others) == len(self.roles) and all(
            list(seats) == other["seats"] and codec.is_like(other["spaces"])
            for (codec, seats), other in zip(self.roles, others, strict=True)
        )

    def row(self, seat: int, obs: Any) -> np.ndarray:
        own = self.codecs[seat].observation(obs)
        if not self.has_roles:
            return own
        row = np.zeros(self.observation_space.shape, np.float32)
        row[: own.size], row[-1] = own.ravel(), seat
        return row

    def action(self, seat: int, action: np.ndarray) -> Any:
        codec = self.codecs[seat]
        return codec.actions.original(action[: codec.layout.width] if self.has_roles and action.ndim else action)
