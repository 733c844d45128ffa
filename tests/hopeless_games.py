"""PettingZoo games that cannot be learnt, each for one reason. In the sound one, the higher total of numbers wins."""

from gymnasium import spaces
from pettingzoo import ParallelEnv


class Sound(ParallelEnv):
    possible_agents = ("a", "b")
    rounds, cuts_off = 2, False

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, self.played, self.seed = list(self.possible_agents), 0, seed or 0
        return {"a": 0, "b": 1}, {"a": {}, "b": {}}

    def pay(self, lead):
        return lead, -lead

    def step(self, actions):
        self.played += 1
        both, over = self.possible_agents, self.played == self.rounds
        self.agents = [] if over else list(both)
        rewards = dict(zip(both, self.pay(int(actions["a"]) - int(actions["b"])), strict=True))
        ended, cut_off = (dict.fromkeys(both, over and self.cuts_off == kind) for kind in (False, True))
        return {"a": 2, "b": 3}, rewards, ended, cut_off, {"a": {}, "b": {}}


class Unpaid(Sound):
    def pay(self, lead):
        return 0, 0


class Drawn(Sound):
    def pay(self, lead):
        return 1, 1


class Truncated(Sound):
    cuts_off = True


class UnpaidAndTruncated(Unpaid, Truncated):
    pass


class DrawnOrTruncated(Sound):
    @property
    def cuts_off(self):
        return bool(self.seed % 2)

    def pay(self, lead):
        return (1, -1) if self.cuts_off else (1, 1)


class Same(Sound):
    def pay(self, lead):
        return 1, -1


class Endless(Sound):
    rounds = None


class Levied(Sound):
    def pay(self, lead):
        return 1000 + lead, 1000 - lead


class MostlyEndless(Sound):
    @property
    def rounds(self):
        return 2 if self.seed % 2 else None


class Quits(Sound):
    def pay(self, lead):
        if self.played == 2:
            raise SystemExit
        return lead, -lead


RANK_BY = "wins"
BOTS = {"zero": lambda obs, mask, rng: 0}
