"""Reads a PettingZoo game's spaces."""

from typing import Any

import pettingzoo

from cleanleague.games.plain.checked import METHODS
from cleanleague.games.zoo.cast import Cast
from cleanleague.games.zoo.codec import describe, describe_action
from cleanleague.games.zoo.seeds import seeded_reset
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_SEATS
from cleanleague.util.user_code import keeping_tracebacks


def present_cast(env: Any) -> Cast:
    agents = getattr(env, "possible_agents", None) or ()
    require(len(agents) >= 2, f"it has {len(agents)} possible_agents, and self-play needs two or more")
    require(len(agents) <= MAX_SEATS, f"it has {len(agents):,} possible_agents. Give it at most {MAX_SEATS:,}")
    return Cast.of_seats(
        [
            {"observation": describe(env.observation_space(agent)), "action": describe_action(env.action_space(agent))}
            for agent in agents
        ]
    )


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
