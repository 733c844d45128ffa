"""A thousand throws of rock-paper-scissors, with the 43 competition bots that come with OpenSpiel."""

import functools
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from pettingzoo import ParallelEnv

THROWS = pyspiel.ROSHAMBO_NUM_THROWS
RANK_BY, SHAPES = "score", np.eye(3, dtype=np.int8)
REPEATED = pyspiel.load_game(f"repeated_game(stage_game=matrix_rps(),num_repetitions={THROWS})")


class Roshambo(ParallelEnv):
    """A player sees its own last throw and then the other's, each one-hot."""

    possible_agents = ("first", "second")

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.MultiBinary(6)

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.Discrete(3)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents, self.throws = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, np.zeros(6, np.int8)), {}

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        self.throws += 1
        one, other, over = actions["first"], actions["second"], self.throws == THROWS
        lead = float((one - other + 1) % 3 - 1)
        obs = {"first": SHAPES[[one, other]].ravel(), "second": SHAPES[[other, one]].ravel()}
        self.agents = [] if over else self.agents
        return obs, {"first": lead, "second": -lead}, dict.fromkeys(obs, over), dict.fromkeys(obs, False), {}


class CompetitionBot:
    """It reads the history from a state of OpenSpiel's, in which it always has the first seat."""

    name: str

    @functools.cached_property
    def _inside(self) -> tuple[Any, Any]:
        return pyspiel.make_roshambo_bot(0, self.name), REPEATED.new_initial_state()

    def __call__(self, obs: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> int:
        bot, state = self._inside
        if obs.any():
            state.apply_actions((np.flatnonzero(obs) % 3).tolist())
        return int(bot.step(state))


BOTS = {name: type(name, (CompetitionBot,), {"name": name}) for name in pyspiel.roshambo_bot_names()}
