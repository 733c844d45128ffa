"""PettingZoo games that each put one part of cleanleague to the test. Name one as --env-id benchmarks.games:Recall."""

import time
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SYMBOLS = 4


class Recall(ParallelEnv):
    """Each player sees a symbol of its own at the first step, then nothing, and must name it at the last.

    That pays 1. Without a memory no one can be right more than one time in four.
    """

    possible_agents = ("first", "second")
    length = 12

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.MultiBinary(SYMBOLS + 1)  # The symbol, and whether this is the last step.

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.Discrete(SYMBOLS)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents, self.now, self.dice = list(self.possible_agents), 0, np.random.default_rng(seed)
        self.symbols = {agent: int(self.dice.integers(SYMBOLS)) for agent in self.agents}
        return self.show(), {}

    def show(self) -> dict[str, Any]:
        return {
            agent: [*(self.now == 0 and n == symbol for n in range(SYMBOLS)), self.now == self.length - 1]
            for agent, symbol in self.symbols.items()
        }

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        self.now += 1
        over = self.now == self.length
        rewards = {agent: float(over and actions[agent] == symbol) for agent, symbol in self.symbols.items()}
        self.agents = [] if over else self.agents
        return self.show(), rewards, dict.fromkeys(rewards, over), dict.fromkeys(rewards, False), {}


class Busy(Recall):
    """Every step does about a millisecond of arithmetic."""

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        sum(n * n for n in range(25_000))
        return super().step(actions)


class Waiting(Recall):
    """A simulator elsewhere, which answers in 2 ms, or in one game of eight ten times slower."""

    delays: ClassVar = [0.002] * 7 + [0.02]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        answer = super().reset(seed)
        self.delay = self.dice.choice(self.delays)
        return answer

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        time.sleep(self.delay)
        return super().step(actions)
