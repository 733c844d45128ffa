"""PettingZoo's Texas hold'em with a bot that never folds or raises."""

from typing import Any

from cleanleague.games.registry import make_registered

CALL, CHECK = 0, 3
BOTS = {"always_call": lambda obs, mask, rng: CALL if mask[CALL] else CHECK}


def env(**kwargs: Any) -> Any:
    return make_registered("classic/texas_holdem-v4", **kwargs)
