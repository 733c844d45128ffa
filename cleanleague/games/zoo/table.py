"""One PettingZoo environment, turn-based or parallel, as seats that wait for actions."""

import contextlib
import copy
import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pettingzoo

from cleanleague.games.zoo.masks import MASK_KEY, mask_method
from cleanleague.games.zoo.turns import Turns
from cleanleague.util.errors import UserError, require

NUM_SEEDS = 2**31  # Games written in C or Java take a signed 32-bit seed.
MAX_EMPTY_GAMES = 8  # In a row. A deal of cards may settle a game before anyone moves, but not every time.


def seeded_reset(env: Any) -> Callable[[int], Any]:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        return lambda seed: env.reset()
    except ValueError:  # Some compiled methods have no signature to check.
        pass
    return lambda seed: env.reset(seed=seed)


def reseed(env: Any, seed: int) -> None:
    """Seeds the global generators, and those that the game holds as attributes."""
    seeds = np.random.default_rng([seed, 2])  # The bots draw from the seed itself.
    for held in (random, np.random, *vars(env.unwrapped).values()):
        if isinstance(held, np.random.Generator):
            held.bit_generator.state = type(held.bit_generator)(seeds.integers(NUM_SEEDS)).state
        elif held is random or held is np.random or isinstance(held, random.Random | np.random.RandomState):
            held.seed(int(seeds.integers(NUM_SEEDS)))


class Table:
    def __init__(self, env: Any, reseeds: bool = False) -> None:
        """`reseeds` is for a game that seeds its own generators once, and so deals the same games at every table."""
        self.env = env
        self.agents: list[Any] = list(getattr(env, "possible_agents", None) or ())
        self._parallel = isinstance(env, pettingzoo.ParallelEnv)
        self._reset, self._reseeds = seeded_reset(env), reseeds
        self._turns: Turns | None = None
        self._action_types: list[Any] = []
        self._ask_mask = mask_method(env)
        self._empty_games = self.seed = 0

    @property
    def mended(self) -> bool:
        """Whether this game has paid a reward that PettingZoo's usual loop would miss or count twice."""
        return bool(self._turns and self._turns.mended)

    def reset(self, seed: int) -> None:
        self.waiting: dict[int, tuple[Any, Any]] = {}  # By seat: the observation and the info.
        self.cut_off: dict[int, Any] = {}  # The last observation of each seat that a clock stopped.
        self.left_at: dict[int, int] = {}  # The tick at which each seat that is out of the game left it.
        self.ticks = 0
        self.seed = seed % NUM_SEEDS
        if self._reseeds:
            reseed(self.env, self.seed)
        answer = self._reset(self.seed)
        if not self._action_types:  # Some games know their agents and spaces only now.
            self.agents = self.agents or list(self.env.possible_agents)
            self._action_types = [self.env.action_space(agent).dtype for agent in self.agents]
        self.returns = [0.0] * len(self.agents)
        if self._parallel:
            is_pair = isinstance(answer, tuple | list) and len(answer) == 2
            require(is_pair, "A parallel game's reset() must return its observations and its infos.")
            self._wait_for(self._present(*answer))
        else:
            self._turns = Turns(self.env, self.agents, self.returns, self.cut_off)
            self._wait_for(self._turns.find_mover())
        self._empty_games = 0 if self.waiting else self._empty_games + 1
        require(
            self._empty_games < MAX_EMPTY_GAMES and len(self.agents) == len(self.env.possible_agents),
            "The game is over before anyone has moved. Its reset() must set agents to a copy of possible_agents, "
            "and clear terminations and truncations.",
        )

    def step(self, actions: Mapping[int, Any]) -> None:
        """Takes an action for each waiting seat. The game is over when none is left waiting."""
        self.ticks += 1
        kinds = self._action_types
        actions = {seat: a.astype(kinds[seat]) if isinstance(a, np.ndarray) else a for seat, a in actions.items()}
        self.last_actions = actions
        if self._turns:
            self._turns.step(*actions.values())
            self._wait_for(self._turns.find_mover())
            for seat in self._turns.retired:
                self.left_at.setdefault(seat, self.ticks)
            return
        # In the agents' order, whoever plays them, since many games go by the dict's values.
        answer = self.env.step({self.agents[seat]: actions[seat] for seat in sorted(actions)})
        if self.ticks == 1:
            self._check_answer(answer)
        observations, rewards, ended, cut_off, infos = answer
        for seat, agent in enumerate(self.agents):
            self.returns[seat] += float(rewards.get(agent, 0))
            if cut_off.get(agent) and not ended.get(agent) and agent in observations:
                self.cut_off[seat] = copy.deepcopy(observations[agent])  # The game may reuse its arrays.
        present = self._present(observations, infos)
        for seat, agent in enumerate(self.agents):  # Not every game takes its finished agents off the list.
            if ended.get(agent) or cut_off.get(agent):
                present.pop(seat, None)
                self.left_at.setdefault(seat, self.ticks)
        self._wait_for(present)
        for seat in self.waiting if self.left_at else ():  # Some games let an agent come back.
            self.left_at.pop(seat, None)
            self.cut_off.pop(seat, None)

    def discard(self) -> None:
        with contextlib.suppress(Exception, SystemExit):  # It may be broken.
            self.env.close()

    def _check_answer(self, answer: Any) -> None:
        require(
            isinstance(answer, tuple | list) and len(answer) == 5 and all(isinstance(each, Mapping) for each in answer),
            "A parallel game's step() must return five dicts: observations, rewards, terminations, truncations, infos.",
        )
        if answer[1] and not any(agent in answer[1] for agent in self.agents):
            raise UserError(f"The game pays its rewards to {list(answer[1])}. Key them by its agents, {self.agents}.")

    def _present(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[int, tuple[Any, Any]]:
        return {
            seat: (observations[agent], infos.get(agent, {}))
            for seat, agent in enumerate(self.agents)
            if agent in self.env.agents and agent in observations
        }

    def _wait_for(self, seats: dict[int, tuple[Any, Any]]) -> None:
        self.waiting = seats
        for seat, (obs, info) in seats.items() if self._ask_mask else ():
            if self._ask_mask and MASK_KEY not in info and not (isinstance(obs, Mapping) and MASK_KEY in obs):
                seats[seat] = obs, {**info, **self._ask_mask(self.agents[seat])}
