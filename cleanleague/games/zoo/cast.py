"""Each seat's codec, read from an environment or a checkpoint, and the rows that all the seats share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pettingzoo
from gymnasium import spaces

from cleanleague.games.plain.checked import METHODS
from cleanleague.games.zoo.codec import Codec, describe, describe_action
from cleanleague.games.zoo.table import seeded_reset
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_SEATS
from cleanleague.util.user_code import keeping_tracebacks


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


def present_cast(env: Any) -> Cast:
    agents = getattr(env, "possible_agents", None) or ()
    require(len(agents) >= 2, f"it has {len(agents)} possible_agents, and self-play needs two or more")
    require(len(agents) <= MAX_SEATS, f"it has {len(agents):,} possible_agents. Give it at most {MAX_SEATS:,}")
    seats = [
        {"observation": describe(env.observation_space(agent)), "action": describe_action(env.action_space(agent))}
        for agent in agents
    ]
    kinds = [each for seat, each in enumerate(seats) if seats.index(each) == seat]
    return Cast([(Codec(**kind), [seat for seat, each in enumerate(seats) if each == kind]) for kind in kinds])


def _way_forward(env: Any) -> str:
    if hasattr(env, "getNextState"):
        return (
            "For an alpha-zero-general Game, write a plain class that holds its board and player: legal_actions() from "
            "getValidMoves, apply_action() from getNextState, is_terminal() and returns() from getGameEnded, "
            "observation_tensor() from getCanonicalForm, and num_actions from getActionSize. See docs/own-game.md"
        )
    if hasattr(env, "step") and hasattr(env, "reset"):
        return (
            "A Gym game has one agent, and self-play needs every seat. If its players take turns, move its rules into "
            "a plain class, with step() as apply_action() and no opponent inside. If they move at once, make it a "
            "ParallelEnv, whose step() takes an action for each. See docs/own-game.md"
        )
    return f"For a turn-based game, name a class with num_actions, {'(), '.join(METHODS)}(). See docs/own-game.md"


def read_cast(env: Any) -> Cast:
    """Resets the game only if it must: a reset may hang, and the trial games can survive that."""
    is_zoo = isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
    require(is_zoo, f"it gives a {type(env).__name__}, not a PettingZoo AECEnv or ParallelEnv. {_way_forward(env)}")
    with keeping_tracebacks():
        try:
            return present_cast(env)
        except Exception as error:
            try:
                seeded_reset(env)(0)
            except Exception as in_reset:
                raise (error if isinstance(error, ValueError) else in_reset) from None
        return present_cast(env)
