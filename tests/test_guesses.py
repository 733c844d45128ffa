"""What is found out about a user's game that it does not declare: masks, teams, results, views and chance."""

import sys
from pathlib import Path

import numpy as np
import pytest
import zoo_games
from gymnasium import spaces
from helpers import import_file, train
from pettingzoo import ParallelEnv
from scaled_games import Batched, Signal
from team_games import Darts, DartsBatch
from zoo_games import Script

import ppo_selfplay
from cleanleague.games import Ending, Seat, Seating, load_game
from cleanleague.games.sample import Sample
from cleanleague.games.table_batch import between_games
from cleanleague.games.views import has_planes_first
from cleanleague.games.zoo import ZooGame, trials
from cleanleague.util.errors import UserError

OPEN = [1, 0, 1]


@pytest.fixture
def game_of(monkeypatch):
    monkeypatch.setattr("cleanleague.games.zoo.find_out", lambda game: trials.Trials(game).run())

    def load(factory, **in_module):
        for name, value in {"Tried": factory, **in_module}.items():
            monkeypatch.setattr(zoo_games, name, value, raising=False)
        return (load_game if issubclass(factory, Darts | Batched) else ZooGame)("zoo_games:Tried")

    return load


def first_rows(game):
    batch = game.make_batch(1)
    batch.start(0, (Seat(), Seat()), 0)
    return batch.recv()


def with_info(**info):
    class Told(Signal):
        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], dict.fromkeys(self.agents, info)

    return Told


def wrapping(wrap, **members):
    return type("Wrapped", (Signal,), {"view": lambda *given: wrap(Signal.view(*given)), **members})


@pytest.mark.parametrize(
    "kind",
    [
        with_info(action_masks=OPEN),
        with_info(mask=np.array(OPEN, bool)),
        with_info(avail_actions=OPEN),
        with_info(legal_moves=[0, 2], mask=[1, 1]),
        with_info(validActions={2, 0}),
        wrapping(lambda view: {"observation": view, "action_mask": OPEN}),
        wrapping(lambda view: {"obs": view, "mask": OPEN}),
        wrapping(
            lambda view: {"board": view, "action_masks": OPEN},
            space=spaces.Dict(board=Signal.space, action_masks=spaces.MultiBinary(3)),
        ),
        wrapping(np.array, action_masks=lambda self: OPEN),
        wrapping(np.array, action_masks=lambda self: np.array([OPEN, OPEN])),
        wrapping(np.array, action_masks=lambda self: dict.fromkeys(self.agents, OPEN)),
        wrapping(np.array, get_action_mask=lambda self, agent: OPEN),
    ],
)
def test_a_mask_is_found_under_its_usual_names(kind, game_of):
    assert first_rows(game_of(kind)).mask.tolist() == [OPEN, OPEN]


def test_games_that_were_played_without_their_mask_no_longer_count(game_of):
    assert game_of(with_info(action_masks=OPEN)).settings["mended"]
    assert "mended" not in game_of(with_info(action_mask=OPEN)).settings


@pytest.mark.parametrize("info", [{"illegal_actions": [1]}, {"invalid_action_mask": OPEN}, {"legal_moves": [5, 9]}])
def test_a_mask_that_could_be_misread_is_refused(info, game_of):
    with pytest.raises(UserError, match="call it action_mask"):
        game_of(with_info(**info))


class Relay(ParallelEnv):
    """The odd seats race the even ones for `prize`, and each seat also earns up to `tip` a step on its own."""

    possible_agents, prize, tip = tuple("abcd"), 1, 0.01

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.now, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        return dict.fromkeys(self.agents, 0), {}

    def prizes(self):
        return np.resize(self.rng.permutation([1, -1]), len(self.possible_agents))

    def step(self, actions):
        self.now += 1
        over = self.now == 4
        paid = self.prize * self.prizes() if over else self.tip * self.rng.random(len(actions))
        self.agents = [] if over else self.agents
        rewards = dict(zip(self.possible_agents, paid, strict=True))
        return dict.fromkeys(actions, self.now), rewards, dict.fromkeys(actions, over), {}, {}


class Melee(Relay):
    """One seat wins, and all share a wage that is far larger than the prize."""

    def prizes(self):
        return self.rng.permutation(np.arange(len(self.possible_agents)) == 0) + 50 * self.rng.random()


@pytest.mark.parametrize("changes", [{}, {"tip": 100}, {"possible_agents": tuple("abc")}])
def test_teams_that_are_not_listed_are_asked_for(changes, game_of):
    with pytest.raises(UserError, match=r"'a' and 'c' won and lost together.*TEAMS"):
        game_of(type("Race", (Relay,), changes))


def test_rivals_and_listed_teams_are_played(game_of):
    assert len(game_of(Melee).seating.teams) == 4
    assert len(game_of(Relay, TEAMS=[[agent] for agent in "abcd"]).seating.teams) == 4


@pytest.mark.parametrize("seats", range(3, 11))
def test_chance_alone_makes_no_partners(seats):
    sample, rng = Sample(Seating(seats)), np.random.default_rng(seats)
    for _ in sample.seeds():
        sample.add_tick(returns := rng.standard_cauchy(seats))
        sample.add_ending(returns, None)
    assert sample.partners() is None


def darts(endings, **members):
    """A batched game whose every throw ends in `endings(game, throws)`."""

    class Batch(DartsBatch):
        def send(self, actions):
            super().send(actions)
            self.ended = [endings(ending.game, np.array(ending.returns)) for ending in self.ended]

    make = {"make_batch": lambda self, games, watched=False: Batch(games, self.seating.count)}
    inherited = {"observation_space": Darts.observation_space, "action_space": Darts.action_space}
    return type("Thrown", (Batched,), {**make, **inherited, "__module__": "zoo_games", **members})


def test_a_batched_game_is_asked_for_its_teams_too(game_of):
    def in_pairs(game, misses):
        return Ending(game, np.sign(misses[0] - misses[1]) * np.array([1, -1, 1, -1]) + misses / 100, 1)

    with pytest.raises(UserError, match=r"seats 0 and 2 won and lost together.*teams="):
        game_of(darts(in_pairs, seating=Seating(4))).prepare()
    game_of(darts(in_pairs, seating=Seating(4, [[0, 2], [1, 3]]))).prepare()


class Plain(Script):
    steps = (("a", 0, 0), ("b", -10, 10))


class Late(Script):
    steps = (*[("a", 0, 0)] * 300, ("b", 3, 7))


def test_returns_of_varying_size_are_not_read_as_wins_unless_that_is_asked_for(game_of, capsys):
    assert [game_of(kind).rank_by for kind in (Plain, Late, Signal)] == ["wins", "score", "score"]
    game_of(Signal).check_rank_by("score")
    assert "winner()" in capsys.readouterr().out
    assert game_of(Signal, RANK_BY="wins").rank_by == "wins"


def test_a_batched_games_returns_are_read_in_the_same_way(game_of):
    by_returns = darts(lambda game, misses: Ending(game, misses, 1))
    by_places = darts(lambda game, misses: Ending(game, misses, 1, places=-misses))
    by_signs = darts(lambda game, misses: Ending(game, np.sign(misses - misses[::-1]), 1))
    assert [game_of(kind).rank_by for kind in (by_returns, by_places, by_signs, Batched)] == ["score", *["wins"] * 3]


def test_planes_are_last_unless_the_shape_leaves_no_doubt(game_of):
    assert not any(map(has_planes_first, [(5, 9, 8), (20, 10, 7), (5, 12, 10), (7, 5, 4)]))
    board = wrapping(lambda view: np.full((5, 9, 8), view[0]), space=spaces.Box(0, 2, (5, 9, 8)))
    assert "5 x 9 cells with 8 planes" in game_of(board).guesses[0]
    assert "9 x 8 cells with 5 planes" in game_of(board, PLANES_FIRST=True).guesses[0]
    assert game_of(Signal).guesses == []


def test_a_view_that_never_changes_is_told(game_of, capsys):
    class OneEyed(Signal):
        def view(self, agent, signal):
            return super().view(agent, signal) * (agent == "west")

    assert (game_of(Signal).blind_seats, game_of(OneEyed).blind_seats) == ((), ("east",))
    import_file("blind.py", "from scaled_games import Signal\nclass Blind(Signal):\n    view = lambda *_: [1, 1]")
    train(ppo_selfplay, "--env-id blind:Blind --num-selfplay-envs 4 --num-steps 8 --total-timesteps 1 --num-workers 0")
    assert "The observation of west and east never changed" in capsys.readouterr().err


def keeping(keep):
    class Keeps(Script):
        def reset(self, seed=None, options=None):
            super().reset()
            self.kept = keep(seed)

    return Keeps


@pytest.mark.parametrize("kind", [Late, keeping(int), keeping(lambda seed: [np.random.default_rng(1)])])
def test_a_game_whose_chance_the_trial_may_have_missed_has_chance(kind, game_of):
    assert game_of(kind).random and not game_of(Script).random


def test_the_settings_follow_a_file_that_the_game_imports(game_of, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("outer.py").write_text("from inner import Script")
    found = []
    for bot in (0, 1):
        Path("inner.py").write_text(f"from zoo_games import Script\nBOTS = dict(mine=lambda *_: {bot})")
        found.append(ZooGame("outer:Script").settings)
    assert found[0] != found[1]


def test_the_caller_gets_a_turn_after_each_games_step(game_of):
    batch, ticks = game_of(Script).make_batch(3), []
    for game in range(3):
        batch.start(game, (Seat(), Seat()), 0)
    batch.recv()
    token = between_games.set(lambda: ticks.append(sum(each.table.ticks for each in batch.sittings.values())))
    batch.send(np.zeros(3, np.int64))
    between_games.reset(token)
    assert ticks == [1, 2, 3]
