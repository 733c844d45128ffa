"""One PettingZoo environment, turn-based or parallel, as seats that wait for actions."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pettingzoo

from cleanleague.games.zoo.codec import MASK_KEY
from cleanleague.util.errors import UserError, require

MAX_EMPTY_GAMES = 8  # In a row. A deal of cards may settle a game before anyone moves, but not every time.


class Table:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Any] = list(env.possible_agents)
        self._parallel = isinstance(env, pettingzoo.ParallelEnv)
        self._action_type = env.action_space(self.agents[0]).dtype
        self._empty_games = self.seed = 0

    def reset(self, seed: int) -> None:
        self.waiting: dict[int, tuple[Any, Any]] = {}  # By seat: the observation, and the mask from info.
        self.cut_off: dict[int, Any] = {}  # The last observation of each seat that a clock stopped.
        self.returns = [0.0, 0.0]
        self.ticks = 0
        self.seed = seed % 2**32  # NumPy's old generator takes no larger seed.
        answer = self.env.reset(seed=self.seed)
        if self._parallel:
            is_pair = isinstance(answer, tuple | list) and len(answer) == 2
            require(is_pair, "A parallel game's reset() must return its observations and its infos.")
            self._list_waiting(*answer)
        else:
            self._find_mover()
        self._empty_games = 0 if self.waiting else self._empty_games + 1
        require(
            self._empty_games < MAX_EMPTY_GAMES and len(self.agents) == len(self.env.possible_agents),
            "The game is over before anyone has moved. Its reset() must set agents to a copy of possible_agents, "
            "and clear terminations and truncations.",
        )

    def step(self, actions: Mapping[int, Any]) -> None:
        """Takes an action for each waiting seat. The game is over when none is left waiting."""
        self.ticks += 1
        actions = {seat: a.astype(self._action_type) if isinstance(a, np.ndarray) else a for seat, a in actions.items()}
        if not self._parallel:
            self.env.step(*actions.values())
            self._find_mover()
            return
        observations, rewards, ended, cut_off, infos = self.env.step({self.agents[s]: a for s, a in actions.items()})
        for seat, agent in enumerate(self.agents):
            self.returns[seat] += float(rewards.get(agent, 0))
            if cut_off.get(agent) and not ended.get(agent) and agent in observations:
                self.cut_off[seat] = observations[agent]
        self._list_waiting(observations, infos)
        for seat, agent in enumerate(self.agents):  # Not every game takes its finished agents off the list.
            if ended.get(agent) or cut_off.get(agent):
                self.waiting.pop(seat, None)

    def discard(self) -> None:
        with contextlib.suppress(Exception):  # It may be broken.
            self.env.close()

    def _list_waiting(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        self.waiting = {
            seat: (observations[agent], infos.get(agent, {}).get(MASK_KEY))
            for seat, agent in enumerate(self.agents)
            if agent in self.env.agents and agent in observations
        }

    def _find_mover(self) -> None:
        """`last` gives an agent all that it earned since its own move, and a finished agent gets one more look."""
        self.waiting = {}
        while self.env.agents and not self.waiting:
            seat = self.agents.index(self.env.agent_selection)
            obs, reward, ended, cut_off, info = self.env.last()
            self.returns[seat] += float(reward)
            # Many games forget to clear this, and would pay the same reward again at every later turn.
            self.env._cumulative_rewards[self.env.agent_selection] = 0
            if not (ended or cut_off):
                self.waiting[seat] = (obs, info.get(MASK_KEY))
                continue
            if not ended:
                self.cut_off[seat] = obs
            before = len(self.env.agents)
            self.env.step(None)
            if len(self.env.agents) == before:
                raise UserError(
                    "The game's step(None) must remove a finished agent. Begin step() with PettingZoo's usual "
                    "check of terminations and truncations, which calls self._was_dead_step(action)."
                )
