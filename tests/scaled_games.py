"""Games of odd scales, seats and layouts. In each, a seat sees a signal of 0, 1 or 2 and scores by answering it."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

from cleanleague.games import Game, GameBatch, LastStep, Ready, Result


class Signal(ParallelEnv):
    """Three rounds. `west` has to repeat its signal, and `east` to add `twist` to it."""

    possible_agents = ("west", "east")
    space = spaces.Box(-np.inf, np.inf, (2,))
    base, size, prize, twist, by_clock = 0, 1, 1, 0, False

    def observation_space(self, agent):
        return self.space

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.round = list(self.possible_agents), np.random.default_rng(seed % 2**31), 0
        return self.show(), {}

    def show(self):
        self.signals = dict(zip(self.possible_agents, self.rng.integers(3, size=2).tolist(), strict=True))
        return {agent: self.view(agent, signal) for agent, signal in self.signals.items()}

    def view(self, agent, signal):
        return np.float32([self.base + self.size * signal, self.round == 1])

    def answer(self, agent, signal):
        return (signal + self.twist * (agent == "east")) % 3

    def step(self, actions):
        rewards = {a: self.prize * (int(actions[a] == self.answer(a, self.signals[a])) - 0.5) for a in actions}
        self.round += 1
        over = self.round == 3
        self.agents = self.agents * (not over)
        ends = [dict.fromkeys(actions, over and self.by_clock == is_clock) for is_clock in (False, True)]
        return self.show(), rewards, *ends, {}


class Distant(Signal):
    base, prize, twist, by_clock = 2e6, 4000, 1, True


class Minute(Signal):
    size, prize, twist = 1e-12, 1e-9, 2


class Vast(Signal):
    space = spaces.Box(np.finfo("f4").min, np.finfo("f4").max, (2,))
    base, size, prize = -1e38, 1e38, 1e25


class Loose(Signal):
    space = spaces.Box(0, 50_000, (2,))


class Labelled(Signal):
    def view(self, agent, signal):
        return np.float32([signal, agent == "east"])


class Planes(Signal):
    """Two planes of 4 x 5 cells, planes first."""

    space = spaces.Box(0, 900, (2, 4, 5))
    twist = 1

    def view(self, agent, signal):
        return np.float32([np.full((4, 5), 800 + signal), np.eye(4, 5, self.round)])


class Rounds(GameBatch):
    """One round of `Distant`."""

    def __init__(self):
        self.signals, self.finished = {}, []

    def start(self, game, seats, seed):
        self.signals[game] = np.random.default_rng(seed).integers(3, size=2)

    def recv(self):
        finished, self.finished, games = self.finished, [], np.int32(list(self.signals))
        obs = 60_000 + np.reshape(list(self.signals.values()), (-1, 1))
        return Ready.of(games.repeat(2), np.tile([0, 1], len(games)), obs, finished)

    def send(self, actions):
        for (game, signals), own in zip(self.signals.items(), actions.reshape(-1, 2), strict=True):
            lead = int(own[0] == signals[0]) - int(own[1] == (signals[1] + 1) % 3)
            self.finished.append(Result(game, lead, lead, 1, (LastStep(700 * lead, 1), LastStep(-700 * lead, 1))))
        self.signals = {}


class Batched(Game):
    observation_space, action_space, win_reward = spaces.Box(0, 65535, (1,), np.uint16), spaces.Discrete(3), 700

    def make_batch(self, num_games, watched=False):
        return Rounds()


class Net(nn.Module):
    def __init__(self, shape, num_logits):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 32), nn.ReLU())
        self.head = nn.Linear(32, num_logits + 1)

    def features(self, obs):
        return self.body(obs)

    def forward(self, obs):
        outputs = self.head(self.features(obs))
        return outputs[:, 1:], outputs[:, 0]


class Lookup(Net):
    """Made for exactly two whole numbers."""

    def __init__(self, shape, num_logits):
        super().__init__((2, 4), num_logits)
        self.table = nn.Embedding(3, 4)

    def features(self, obs):
        return self.body(self.table(obs.long()))
