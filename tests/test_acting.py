"""Players of one architecture act together, with the very logits that their own networks give."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import import_file, make_league, save_player

import cleanleague
from cleanleague.games import load_game
from cleanleague.networks import new_network
from cleanleague.play import architectures
from cleanleague.play.roster import Roster
from cleanleague.util.errors import UserError

NETWORK = """
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    calls, gain = [], 1.0

    def __init__(self, shape, num_logits):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.LayerNorm(8), nn.SiLU())
        self.actor, self.critic = nn.Linear(8, num_logits), nn.Linear(8, 1)

    def forward(self, obs):
        self.calls.append(1)
        units = self.body(obs.view(len(obs), -1))
        EDIT
        return self.actor(units) * self.gain, self.critic(units)
"""


@pytest.fixture(autouse=True)
def traces_at_once(monkeypatch):
    for name in ("PASSES_A_TRACE", "PASSES_THE_FIRST_TRACE"):
        monkeypatch.setattr(architectures, name, 1)


def make_roster(game="duel", agent="net:Net", recurrent=False, count=4, edit="pass"):
    import_file("net.py", NETWORK.replace("EDIT", edit))
    torch.manual_seed(0)
    roster = Roster(load_game(game), np.random.default_rng(0))
    for number in range(count):
        roster.add(str(number), shaken(new_network(roster.game, agent, (8, 8), recurrent)), 1, greedy=False)
    return roster


@torch.no_grad()
def shaken(network):
    for each in network.module.state_dict().values():
        each += 0.3 * torch.rand(each.shape) if each.is_floating_point() else 0
    return network


@torch.no_grad()
def assert_plays_its_own(roster, names, seed=0):
    rng, game = np.random.default_rng(seed), roster.game
    obs = (rng.random((len(names), *game.observation_space.shape)) < 0.3).astype(game.observation_space.dtype)
    mask = (rng.random((len(names), game.action_layout.num_logits)) < 0.7).astype(np.int8)
    memory = rng.random((len(names), roster.memory_size), np.float32)
    before = torch.tensor(memory)
    actions, logprobs = roster.act(np.array([roster.number(name) for name in names]), obs, mask, memory)
    for row, name in enumerate(names):
        network, own = roster.members[name].network, slice(row, row + 1)
        inputs, after = network.recall(torch.tensor(obs[own]), before[own, : network.memory_size])
        expected = network.evaluate(inputs, torch.tensor(mask[own]), torch.tensor(actions[own]))[0]
        assert logprobs[row] == pytest.approx(float(expected), abs=1e-4)
        np.testing.assert_allclose(memory[own, : network.memory_size], after, atol=1e-5)


@pytest.mark.parametrize(
    ("game", "agent", "recurrent"),
    [
        ("duel", "net:Net", False),
        ("slimevolley", "mlp", True),
        ("connect4", "columns", False),
        ("tictactoe", "cnn", False),
    ],
)
def test_each_row_gets_its_own_players_logits_from_a_trace(game, agent, recurrent, capsys):
    roster = make_roster(game, agent, recurrent)
    for seed in range(3):
        assert_plays_its_own(roster, "010203030", seed)
    (architecture,) = roster._architectures.values()
    assert architecture._traces.keys() == ({(1, 16), (4, 16)} if game in ("duel", "slimevolley") else {(1, 5), (4, 8)})
    assert not capsys.readouterr().err


def test_neither_forward_nor_the_critic_runs_in_a_traced_step():
    roster = make_roster()
    players, calls = np.array([0, 1, 0, 2, 3]), roster.members["0"].network.calls
    for _ in range(2):
        calls.clear()
        with torch.profiler.profile() as profile:
            roster.act(players, np.ones((5, 3), np.float32), np.ones((5, 4), np.int8))
    products = [each.name for each in profile.events() if each.name in ("aten::addmm", "aten::mm", "aten::bmm")]
    assert not calls and len(products) == 4 and products.count("aten::bmm") == 2  # Two layers, in two graphs.


@pytest.mark.parametrize("agent", ["net:Net", "mlp"])
def test_players_may_learn_leave_and_join(agent):
    roster = make_roster(agent=agent)
    assert_plays_its_own(roster, "00123")
    for name in "01":
        shaken(roster.members[name].network)
        roster.refresh(name)
    assert_plays_its_own(roster, "00123")
    roster.keep_only("013")
    roster.add("4", shaken(new_network(roster.game, agent, (8, 8))), 1, greedy=False)  # It takes the number of 2.
    roster.add("5", shaken(new_network(roster.game, "mlp", (5,), recurrent=True)), 1, greedy=False)
    for names in ("00143", "11043", "001435", "5", "00"):
        assert_plays_its_own(roster, names)
    assert not any(each.runs_in_turn for each in roster._architectures.values())


@pytest.mark.parametrize(
    "edit",
    [
        "units = -units if obs.max() > 50 else units",
        "units = -units if obs.numpy().max() > 50 else units",
        "self.body[1].running_var += 1e-6",
    ],
)
def test_a_network_that_cannot_be_traced_runs_in_turn_and_says_so(edit, capsys):
    roster = make_roster(edit=edit)
    for seed in range(2):
        assert_plays_its_own(roster, "00123", seed)
    assert capsys.readouterr().err.count("act one after another") == 1


@pytest.mark.parametrize("agent", ["net:Net", "mlp"])
def test_a_change_that_the_batched_form_would_miss_is_noticed_at_the_next_update(agent, capsys):
    roster = make_roster(agent=agent)
    assert_plays_its_own(roster, "00123")
    roster.members["1"].network.actor.register_forward_hook(lambda _, __, logits: 3 * logits)
    roster.refresh("1")
    for seed in range(2):
        assert_plays_its_own(roster, "00123", seed)
    assert "other logits than its own forward()" in capsys.readouterr().err


def test_pick_follows_its_weights_and_refuses_bad_ones():
    _, league = make_league()
    picks = [league.pick("abc", np.array([1.0, 0, 3])) for _ in range(4000)]
    assert [picks.count(name) / 4000 for name in "abc"] == pytest.approx([0.25, 0, 0.75], abs=0.03)
    assert {league.pick("abc") for _ in range(100)} == set("abc")
    for weights in ([0, 0, 0], [1, -1, 1], [1, np.nan, 1], [1, 1]):
        with pytest.raises(ValueError, match="finite weights"):
            league.pick("abc", np.array(weights))


def test_predict_samples_from_the_probabilities_that_torch_gives():
    checkpoint = save_player("a.safetensors", "tictactoe", greedy=False)
    checkpoint.weights["actor.1.bias"][:] = np.arange(9) / 3
    checkpoint.save(Path("a.safetensors"))
    policy, obs, mask = cleanleague.load_policy("a.safetensors"), np.zeros((3, 3, 2)), np.arange(9) % 2
    shares = np.bincount([policy.predict(obs, mask) for _ in range(5000)], minlength=9) / 5000
    np.testing.assert_allclose(shares, policy.probabilities(obs, mask), atol=0.03)
    assert shares[7] > 4 * shares[1] and not shares[::2].any()


@pytest.mark.parametrize("mask", [range(9), [0] * 8 + [-np.inf], [0.5] * 9])
def test_a_mask_of_other_numbers_is_refused(mask):
    save_player("a.safetensors", "tictactoe")
    with pytest.raises(UserError, match="a 1 for each legal action"):
        cleanleague.load_policy("a.safetensors").predict(np.zeros((3, 3, 2)), mask)


def test_a_hook_that_closes_over_weights_never_lends_them_to_another_player(capsys):
    roster = make_roster(count=0)
    for name in "01":
        network = new_network(roster.game, "net:Net", (8, 8))
        own = network.module
        own.heat = torch.nn.Parameter(torch.tensor(1.0 + 3 * int(name)))
        own.actor.register_forward_hook(lambda _, __, logits, own=own: logits * own.heat)
        roster.add(name, network, 1, greedy=False)
    for names in ("00", "00", "11"):
        assert_plays_its_own(roster, names)
    assert "closure" in capsys.readouterr().err
