"""Stands between a user's plain class and all that plays it, so that a slip in the rules gets one clear message."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cleanleague.games.positions import CHANCE
from cleanleague.games.views import observation_text
from cleanleague.util.errors import UserError, require

METHODS = ("current_player", "legal_actions", "apply_action", "is_terminal", "returns", "observation_tensor")


class CheckedPosition:
    """It also supplies the optional methods. `own` is the user's object."""

    __slots__ = ("apply_action", "is_terminal", "observation_tensor", "own")

    def __init__(self, own: Any) -> None:
        self.own, self.apply_action, self.is_terminal = own, own.apply_action, own.is_terminal
        self.observation_tensor = own.observation_tensor

    def _slip(self, what: str) -> UserError:
        return UserError(f"{type(self.own).__name__}.{what} The position was:\n{self}")

    def clone(self) -> "CheckedPosition":
        own = self.own
        if (twin := own.clone() if hasattr(own, "clone") else copy.deepcopy(own)) is None:
            raise self._slip("clone() gave None. Return the copy.")
        return CheckedPosition(twin)

    def current_player(self) -> int:
        is_number = isinstance(mover := self.own.current_player(), int | np.integer)
        if is_number and (mover >= 0 or (mover == CHANCE and hasattr(self.own, "chance_outcomes"))):
            return int(mover)
        raise self._slip(
            f"current_player() gave {mover!r}. Number the players from 0. -1 means chance, and needs chance_outcomes()."
        )

    def legal_actions(self) -> list[int]:
        if (listed := self.own.legal_actions()) is None or not (legal := list(listed)):
            raise self._slip(
                "legal_actions() gave none, though the game is not over. End it, or add an action to pass."
            )
        return legal

    def chance_outcomes(self) -> list[tuple[int, float]]:
        outcomes = list(self.own.chance_outcomes())
        if not all(isinstance(each, tuple | list) for each in outcomes) or abs(sum(p for _, p in outcomes) - 1) > 1e-4:
            raise self._slip("chance_outcomes() must give pairs of an outcome and its probability, which add up to 1.")
        return outcomes

    def returns(self) -> list[float]:
        returns = self.own.returns()
        is_list = isinstance(returns, Sequence) or getattr(returns, "ndim", 0) == 1
        if not (is_list and len(returns) >= 2 and all(map(math.isfinite, returns))):
            raise self._slip(f"returns() gave {returns!r}. It must list a number for each player, as in [1, -1].")
        return [*map(float, returns)]

    def action_to_string(self, player: int, action: int) -> str:
        return str(self.own.action_to_string(player, action) if hasattr(self.own, "action_to_string") else action)

    @property
    def has_text(self) -> bool:
        return type(self.own).__str__ is not object.__str__

    def __str__(self) -> str:
        return str(self.own) if self.has_text else observation_text(self.observation_tensor(0))


def is_position_class(kind: Any) -> bool:
    """Also one that lacks some of its methods, so that it can be told which."""
    is_env = hasattr(kind, "reset") and not all(hasattr(kind, name) for name in ("apply_action", "is_terminal"))
    is_env = is_env or any(base.__module__.startswith("pettingzoo.") for base in getattr(kind, "__mro__", ()))
    return isinstance(kind, type) and not is_env and any(hasattr(kind, name) for name in METHODS)


def check_methods(own: Any) -> None:
    missing = [f"{name}()" for name in METHODS if not callable(getattr(own, name, None))]
    missing += ["num_actions"] * (not hasattr(own, "num_actions"))
    require(not missing, f"it lacks {', '.join(missing)}. Add that, as in docs/own-game.md")
