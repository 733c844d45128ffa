"""PettingZoo games that can be worked by hand."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Script(AECEnv):
    """Each step has a fixed mover and fixed rewards. The observation is the step's number."""

    possible_agents = ("a", "b")
    steps = (("a", 1, 0), ("a", 0, 2), ("b", 4, 0), ("a", 8, -16))
    cut_off = False

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.now, self.agent_selection = list(self.possible_agents), 0, self.steps[0][0]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return [self.now]

    def step(self, action):
        if self.now == len(self.steps):
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict(zip(self.agents, self.steps[self.now][1:], strict=True))
        self._accumulate_rewards()
        self.now += 1
        if self.now < len(self.steps):
            self.agent_selection = self.steps[self.now][0]
        else:
            (self.truncations if self.cut_off else self.terminations).update(a=True, b=True)


class CutOff(Script):
    cut_off = True


class NeverMoves(Script):
    steps = (("a", -1, 1),)


class Copycat(ParallelEnv):
    """Earn a point for each part of the action that repeats the observation. The mask forbids one value."""

    possible_agents = ("a", "b")
    actions = spaces.MultiDiscrete([3, 3], start=[1, 1])
    mask = (np.array([1, 1, 0]), np.array([1, 1, 1]))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def observation_space(self, agent):
        return spaces.Dict(cue=spaces.MultiBinary(2), clock=spaces.Discrete(4))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.now = list(self.possible_agents), np.random.default_rng(seed), 0
        return self.show()

    def show(self):
        self.cues = {agent: self.rng.integers(2, size=2) for agent in self.possible_agents}
        obs = {agent: {"cue": cue, "clock": self.now} for agent, cue in self.cues.items()}
        return obs, {agent: {"action_mask": self.mask} for agent in obs}

    def points(self, action, cue):
        assert action[0] != 3
        return (action - 1 == cue).sum()

    def step(self, actions):
        assert all(self.actions.contains(action) for action in actions.values())
        rewards = {agent: self.points(actions[agent], self.cues[agent]) for agent in self.possible_agents}
        self.now += 1
        self.agents = self.agents * (self.now < 3)
        obs, infos = self.show()
        return obs, rewards, dict.fromkeys(obs, self.now == 3), dict.fromkeys(obs, False), infos

    def render(self):
        return np.full((32, 32, 3), 60 * self.now, np.uint8)


class Switches(Copycat):
    actions = spaces.MultiBinary(4)
    mask = np.array([2, 2, 0, 1])

    def points(self, action, cue):
        assert action[2:].tolist() == [0, 1]
        return (action[:2] == cue).sum()


class Staggered(ParallelEnv):
    """`a` is out after one step, and the clock stops `b` after three. Every step pays those still in."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.MultiDiscrete([2, 2], np.int8)

    def reset(self, seed=None, options=None):
        self.agents, self.now = list(self.possible_agents), 0
        return {agent: [0] for agent in self.agents}, {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.now += 1
        self.agents = ["b"] * (self.now < 3)
        obs = {agent: [self.now] for agent in actions}
        return obs, dict.fromkeys(obs, 1), {"a": True}, {"b": self.now == 3}, {}


class Alone(Copycat):
    possible_agents = ("a",)


class Crowd(Copycat):
    possible_agents = tuple("abcdefghijk")


class Chatty(Copycat):
    def observation_space(self, agent):
        return spaces.Text(5)


class Liar(Script):
    def observe(self, agent):
        return [1, 2]


def needs_a_size(size):
    return Script()


class Fragile(Script):
    """Goes wrong at its third step in one game of `one_in`, and stays broken. A file `always` makes that every game."""

    one_in, broken = 5, False

    def reset(self, seed=None, options=None):
        assert not self.broken, "A broken game was used again."
        self.doomed = (seed > 100 and seed % self.one_in == 0) or Path("always").exists()
        super().reset(seed)

    def step(self, action):
        if self.doomed and self.now == 2:
            self.broken = True
            self.go_wrong()
        return super().step(action)

    def go_wrong(self):
        raise ZeroDivisionError("the game's own fault")


class Dying(Fragile):
    one_in = 40

    def go_wrong(self):
        os._exit(3)


class Hanging(Fragile):
    one_in = 1

    def go_wrong(self):
        """Once, and without ever letting another thread run."""
        try:
            Path("hanging").touch(exist_ok=False)
        except FileExistsError:
            self.broken = False
        while self.broken:
            self.get_stuck()

    def get_stuck(self):
        ctypes.PyDLL(None).sleep(600)


class DyingOnce(Hanging):
    def get_stuck(self):
        os._exit(3)


class Gated(Script):
    """A game with an odd seed does not answer until a file `open` exists."""

    def reset(self, seed=None, options=None):
        self.slow = seed > 100 and seed % 2
        super().reset(seed)

    def step(self, action):
        while self.slow and not Path("open").exists():
            time.sleep(0.01)
        return super().step(action)
