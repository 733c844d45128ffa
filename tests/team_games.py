"""Games with teams, roles, many players and continuous actions, whose results can be worked by hand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

from cleanleague.games import Ending, Game, GameBatch, Ready, Seating


class Wages(ParallelEnv):
    """Seat n earns `wage` * (n + 1) a step. The first seat is out after one step, and the others after three."""

    metadata, render_mode = {}, None

    def __init__(self, names=("red_0", "blue_0", "red_1", "blue_1", "blue_2"), wage=1):
        self.possible_agents, self.wage = list(names), wage

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.now = self.possible_agents[:], 0
        return {agent: [0] for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.now += 1
        rewards = {agent: self.wage * (self.possible_agents.index(agent) + 1) for agent in actions}
        ended = {agent: self.now == 3 or agent == self.possible_agents[0] for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        obs = {agent: [self.now] for agent in actions}
        return obs, rewards, ended, dict.fromkeys(obs, False), {agent: {} for agent in obs}


def wages_in_turns():
    return parallel_to_aec(Wages())


class Orchestra(ParallelEnv):
    """Each role must repeat its cue in its own kind of action, and is paid on a scale of its own.

    The violins see the same, but the second must play 4 higher. The drum sees a board.
    """

    possible_agents = ("violin_0", "drum_0", "violin_1")
    violin = spaces.Box(np.float32([-4]), np.float32([6]))
    drum = spaces.Dict(beat=spaces.Discrete(3, start=1), stick=spaces.Tuple([spaces.MultiBinary(2), violin]))

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3, 3)) if agent == "drum_0" else spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return self.drum if agent == "drum_0" else self.violin

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.now = list(self.possible_agents), np.random.default_rng(seed), 0
        return self.show()

    def show(self):
        self.cue = int(self.rng.integers(2))
        obs = dict.fromkeys(self.possible_agents, np.float32([2 * self.cue - 1]))
        masks = {"drum_0": {"action_mask": {"beat": np.int8([1, 1, 0]), "stick": (np.int8([1, 2]), None)}}}
        return obs | {"drum_0": np.full((3, 3), self.cue, np.float32)}, masks

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        drum, note = actions["drum_0"], 3 * self.cue - 3
        assert drum["beat"] != 3 and drum["stick"][0][0] == 1
        rewards = {"violin_0": -abs(actions["violin_0"][0] - note), "violin_1": -abs(actions["violin_1"][0] - note - 4)}
        rewards["drum_0"] = 1000.0 * (drum["beat"] - 1 == self.cue)
        self.now += 1
        self.agents = self.agents * (self.now < 2)
        obs, infos = self.show()
        return obs, rewards, dict.fromkeys(obs, self.now == 2), dict.fromkeys(obs, False), infos


class Tug(ParallelEnv):
    """The predator cannot lose. It only wins by more if it pulls, and by less if its prey does."""

    possible_agents = ("predator", "prey")

    def observation_space(self, agent):
        return spaces.Discrete(1 + (agent == "prey"))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        lead, obs = 100 + actions["predator"] - actions["prey"], dict.fromkeys(self.agents, 0)
        self.agents = []
        return obs, {"predator": lead, "prey": -lead}, dict.fromkeys(obs, True), {}, {}


class Chorus(Tug):
    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, dict.fromkeys(obs, sum(actions.values())), *rest


class DartsBatch(GameBatch):
    def __init__(self, num_games, num_seats):
        self.num_seats, self.waiting, self.ended = num_seats, set(), []

    def start(self, game, seats, seed):
        assert len(seats) == self.num_seats
        self.waiting.add(game)

    def recv(self):
        self.games, ended, self.ended = sorted(self.waiting), self.ended, []
        games, seats = np.repeat(self.games, self.num_seats), np.tile(range(self.num_seats), len(self.games))
        return Ready.of(games, seats, np.zeros((len(games), 1)), ended)

    def send(self, actions):
        assert ((actions >= -10) & (actions <= 10)).all()
        misses = np.abs(actions.reshape(-1, self.num_seats) - 3 * np.arange(self.num_seats))
        self.ended = [Ending(game, -own, 1) for game, own in zip(self.games, misses, strict=True)]
        self.waiting.difference_update(self.games)


class Darts(Game):
    """A batched game in which seat n must throw at 3n."""

    observation_space, action_space, rank_by = spaces.Box(0, 1, (1,)), spaces.Box(-10, 10, (1,)), "score"

    def __init__(self, players=3):
        self.seating = Seating(players)

    def make_batch(self, num_games, watched=False):
        return DartsBatch(num_games, self.seating.count)
