"""PettingZoo games as people write them: played rightly where the meaning is plain, and otherwise refused."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
import zoo_games
from gymnasium import spaces
from pettingzoo.utils import OrderEnforcingWrapper
from scaled_games import Batched, Rounds, Signal
from zoo_games import Script

from cleanleague.games import Seat, load_game
from cleanleague.games.zoo import ZooGame, trials
from cleanleague.play.guarded import GuardedBatch
from cleanleague.util.errors import UserError


@pytest.fixture(autouse=True)
def trials_in_this_process(monkeypatch):
    monkeypatch.setattr("cleanleague.games.zoo.find_out", lambda game: trials.Trials(game).run())


@pytest.fixture
def game_of(monkeypatch):
    def load(factory):
        monkeypatch.setattr(zoo_games, "Tried", factory, raising=False)
        return ZooGame("zoo_games:Tried")

    return load


def play(game, seed=0):
    """Each decision's seat, reward and observation, and the result."""
    batch, rows = game.make_batch(1), []
    batch.start(0, (Seat(), Seat()), seed)
    while not (ready := batch.recv()).finished:
        assert batch.take_failures() == []
        rows += zip(ready.seat.tolist(), ready.reward.tolist(), ready.obs.tolist(), strict=True)
        batch.send(np.zeros(len(ready.seat), np.int64))
    return rows, ready.finished[0]


class Steady(Script):
    """Equal rewards follow each other, also for a seat that is waiting."""

    steps = (("a", 1, 2), ("a", 1, 2), ("b", 1, 2), ("a", 0, 0), ("b", 3, -7))

    def is_over(self):
        return self.now == len(self.steps)


class Unsummed(Steady):
    def _accumulate_rewards(self):
        pass


class NoSums(Unsummed):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        del self._cumulative_rewards


class SumsAtTheEnd(Steady):
    def _accumulate_rewards(self):
        if self.now == len(self.steps) - 1:
            super()._accumulate_rewards()


class SkipsOneSum(Steady):
    def _accumulate_rewards(self):
        if self.now != 2:
            super()._accumulate_rewards()


class NeverClears(Steady):
    def step(self, action):
        before = self.rewards
        super().step(action)
        if action is not None and self.now == 4:
            self.rewards = before


class Leaves(Steady):
    def step(self, action):
        super().step(action)
        if self.is_over():
            self.agents = []


class LeavesUnsummed(Leaves, Unsummed):
    pass


class MoverLeaves(Steady):
    def step(self, action):
        super().step(action)
        if self.is_over() and action is not None:
            self.agents.remove(self.agent_selection)


class PaysTheDeadAgain(Steady):
    def _clear_rewards(self):
        self._accumulate_rewards()


class AllLeaveWithTheFirst(Steady):
    def _was_dead_step(self, action):
        self.agents, self._cumulative_rewards = [], {}


class KeepsTheDead(Steady):
    def _was_dead_step(self, action):
        self._accumulate_rewards()


class ExitsWhenOver(Steady):
    def _was_dead_step(self, action):
        sys.exit()

    def close(self):
        sys.exit()


@pytest.mark.parametrize("wrap", [lambda env: env, OrderEnforcingWrapper], ids=["bare", "wrapped"])
@pytest.mark.parametrize(
    "kind",
    [
        *(Steady, Unsummed, NoSums, SumsAtTheEnd, SkipsOneSum, NeverClears, Leaves, LeavesUnsummed, MoverLeaves),
        *(PaysTheDeadAgain, AllLeaveWithTheFirst, KeepsTheDead, ExitsWhenOver),
    ],
)
def test_every_reward_is_paid_once(kind, wrap, game_of):
    game = game_of(lambda: wrap(kind()))
    rows, result = play(game)
    assert [row[:2] for row in rows] == [(0, 0), (0, 1), (1, 4), (0, 2), (1, 2)]
    assert ([step.reward for step in result.last_steps], result.outcome, result.score) == ([3, -7], 1, 3.5)
    assert ("mended" in game.settings) == (kind not in (Steady, NeverClears))


def test_agents_that_leave_at_a_truncation_are_cut_off(game_of):
    result = play(game_of(type("Clocked", (Leaves,), {"cut_off": True})))[1]
    assert [step.cut_off_obs.tolist() for step in result.last_steps] == [[5], [5]]


def test_the_old_agent_selector_can_be_called_and_subclassed_on_import():
    Path("old_style.py").write_text(
        "from pettingzoo.utils import agent_selector\nfrom zoo_games import Script\n"
        "class Order(agent_selector):\n    pass\n"
        "FIRST = agent_selector('ab').reset(), Order('ba').reset(), agent_selector.AgentSelector('c').reset()"
    )
    load_game("old_style:Script")
    assert sys.modules["old_style"].FIRST == ("a", "b", "c")


@pytest.mark.parametrize("before", [{}, {"moves": None}, {"moves": spaces.Discrete(1)}, {"possible_agents": []}])
def test_spaces_are_read_after_a_reset(before, game_of):
    class Late(Script):
        def __init__(self):
            vars(self).update(before)

        def action_space(self, agent):
            return self.moves

        def reset(self, seed=None, options=None):
            self.moves, self.possible_agents = spaces.Discrete(6), ["a", "b"]
            super().reset(seed)

    game = game_of(Late)
    assert game.action_space == ZooGame(game.name, game._findings).action_space == spaces.Discrete(6)
    assert play(game)[1].score == 13.5


def test_seeds_fit_a_signed_32_bit_integer(game_of):
    class Narrow(Script):
        def reset(self, seed=None, options=None):
            super().reset(np.int32(seed))

    assert play(game_of(Narrow), 2**62 + 2**31 + 5)[1].score == 13.5


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random, random.seed])
def test_a_game_that_seeds_itself_is_warned_of_and_deals_by_our_seed(make, game_of, capsys):
    class Stubborn(Signal):
        def __init__(self):
            self.own = make(3)

        def reset(self):
            return super().reset(int((self.own or random).random() * 1e9))

    game = game_of(Stubborn)
    assert "ignores its seed" in capsys.readouterr().err
    assert play(game, 1) == play(game, 1) != play(game, 2)
    assert game.random and game.settings["mended"]


class Stray(Signal):
    space, base = spaces.Box(0, 2, (2,)), -1


class Blurred(Signal):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def view(self, agent, signal):
        return np.array([1e10 + signal, 0])


@pytest.mark.parametrize(
    ("kind", "warning"),
    [(Signal, ""), (Stray, ""), (Blurred, "float32 cannot")],
)
def test_only_values_that_a_network_cannot_read_are_warned_of(kind, warning, game_of, capsys):
    game_of(kind)
    lines = capsys.readouterr().err.splitlines()
    assert [warning in line for line in lines] == [True] * bool(warning)


class Quits(Script):
    def step(self, action):
        sys.exit(0)


class QuittingRounds(Rounds):
    def recv(self):
        sys.exit(0)


def test_sys_exit_is_a_failure_of_the_game(game_of, monkeypatch):
    monkeypatch.setattr(Batched, "make_batch", lambda *_: QuittingRounds())
    for game in (game_of(Quits), load_game("scaled_games:Batched")):
        batch = GuardedBatch(game, 1)
        batch.start(0, (Seat(), Seat()), 0)
        batch.send(np.zeros(len(batch.recv().game), np.int64))
        (failure,) = batch.take_failures()
        assert "called sys.exit()" in failure.report.splitlines()[-1]
    with pytest.raises(RuntimeError, match=r"called sys\.exit"):
        game_of(lambda: sys.exit())


class EndsOne(Script):
    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self.terminations["a"] = True


class Grows(Signal):
    def action_space(self, agent):
        return spaces.Discrete(3 + getattr(self, "extra", 0))

    def reset(self, seed=None, options=None):
        self.extra = seed % 2
        return super().reset(seed)


class FourAnswers(Signal):
    def step(self, actions):
        return super().step(actions)[:4]


class PaysNumbers(Signal):
    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, dict(enumerate(rewards.values())), *rest


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (EndsOne, "End both agents together, or move agent_selection"),
        (Grows, "spaces change from game to game"),
        (FourAnswers, "five dicts"),
        (PaysNumbers, "Key them by its agents"),
    ],
)
def test_a_slip_with_no_plain_meaning_gets_one_line(kind, message, game_of):
    with pytest.raises(UserError, match=message) as caught:
        game_of(kind)
    assert "\n" not in str(caught.value)
