import copy

import numpy as np
import pytest
import torch
from helpers import plain_mlp

from cleanleague.games import load_game
from cleanleague.games.interface import Match, Seat
from cleanleague.networks import FusedSequential, new_network
from cleanleague.play.roster import Roster
from cleanleague.storage.checkpoints import Checkpoint, copy_weights

GAME = load_game("slimevolley")


def inputs(count):
    rng = np.random.default_rng(0)
    mask = (rng.random((count, 6)) < 0.6).astype(np.int8)
    mask[0] = 0
    return rng.normal(size=(count, 12)).astype(np.float32), mask


def test_compiled_tanh_is_accurate_and_keeps_nan():
    x = np.append(np.linspace(-30, 30, 100_001), [np.inf, -np.inf, np.nan]).astype(np.float32)
    layers = FusedSequential(torch.nn.Linear(1, 1), torch.nn.Tanh(), torch.nn.Linear(1, 1))
    for layer in (layers[0], layers[2]):
        layer.weight.data[:], layer.bias.data[:] = 1, 0
    np.testing.assert_allclose(layers(torch.from_numpy(x[:, None])).detach()[:, 0], np.tanh(x), atol=1e-6)


def test_outputs_and_gradients_equal_plain_torch():
    torch.manual_seed(0)
    network = plain_mlp(GAME, [64, 64])
    plain = copy.deepcopy(network)
    obs, mask = map(torch.from_numpy, inputs(100))
    obs, mask = obs[mask.any(1).bool()], mask[mask.any(1).bool()]
    actions = mask.argmax(1)

    def forward(stack):
        return stack[4](stack[2](stack[0](obs).tanh()).tanh())

    distribution = torch.distributions.Categorical(logits=forward(plain.actor).masked_fill(mask == 0, -1e8))
    expected = (distribution.log_prob(actions), distribution.entropy(), forward(plain.critic)[:, 0])
    got = network.evaluate(obs, mask, actions)
    torch.testing.assert_close(got, expected)
    for outputs in (got, expected):
        sum(output.mean() for output in outputs).backward()
    torch.testing.assert_close([p.grad for p in network.parameters()], [p.grad for p in plain.parameters()])


def test_an_empty_mask_gives_finite_gradients():
    network = plain_mlp(GAME, [8])
    outputs = network.evaluate(torch.ones(2, 12), torch.zeros(2, 6, dtype=torch.int8), torch.tensor([0, 5]))
    sum(output.sum() for output in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert (outputs[0] > -5).all()


@pytest.mark.parametrize("greedy", [True, False])
def test_every_row_is_played_by_its_own_network(greedy):
    torch.manual_seed(0)
    # The last is too large for compiled code, and goes through torch.
    networks = [plain_mlp(GAME, sizes) for sizes in ([64, 64], [], [7, 13, 5], [64, 64], [3], [256, 256])]
    roster = Roster(GAME, np.random.default_rng(0))
    roster.add("gone", plain_mlp(GAME, [100, 100]), 1, not greedy)
    roster.keep_only([])
    for index, network in enumerate(networks):
        roster.add(str(index), network, 1, greedy)
    obs, mask = inputs(600)
    owners = np.arange(600) % len(networks)
    actions, logprobs = roster.act(np.array([roster.number(str(owner)) for owner in owners]), obs, mask)
    assert mask[np.arange(600), actions][mask.any(1)].all()
    for index, network in enumerate(networks):
        rows = owners == index
        expected = network.log_probabilities(torch.from_numpy(obs[rows]), torch.from_numpy(mask[rows])).detach().numpy()
        np.testing.assert_allclose(logprobs[rows], expected[actions[rows], np.arange(rows.sum())], atol=1e-5)
        assert (actions[rows] == expected.argmax(0)).all() == greedy


def test_the_input_map_is_read_by_torch_and_compiled_code_alike_and_travels_with_the_weights(monkeypatch):
    network = new_network(GAME, "mlp", [])
    with torch.no_grad():  # The first logit and the value are both the input for the ball's offset in x.
        for stack in (network.actor, network.critic):
            stack[0].weight.zero_()[0, 12] = 1
            stack[0].bias.zero_()
    checkpoint = Checkpoint(copy_weights(network), GAME.name, "mlp", network.config, 1, True, "main", 0)
    monkeypatch.setattr(GAME, "input_map", None)
    obs, mask = inputs(50)[0], np.ones((50, 6), np.int8)
    expected = 5 * (obs[:, 4] - obs[:, 0] + 1.2)
    np.testing.assert_allclose(checkpoint.build(GAME).value(torch.from_numpy(obs)).detach(), expected, atol=1e-5)
    roster = Roster(GAME, np.random.default_rng(0))
    roster.add_checkpoint("a", checkpoint)
    logprobs = roster.act(np.full(50, roster.number("a")), obs, mask)[1]
    np.testing.assert_allclose(logprobs, np.maximum(expected, 0) - np.log(np.exp(expected) + 5), atol=1e-5)


def test_sampling_follows_the_probabilities():
    network = plain_mlp(GAME, [])
    with torch.no_grad():
        network.actor[0].bias.copy_(torch.tensor([1.0, 2, 3, 10, 4, 10]).log())
    roster = Roster(GAME, np.random.default_rng(0))
    roster.add("a", network, 1, False)
    mask = np.tile(np.int8([1, 1, 1, 0, 1, 0]), (50_000, 1))
    actions, _ = roster.act(np.full(50_000, roster.number("a")), np.zeros((50_000, 12), np.float32), mask)
    np.testing.assert_allclose(np.bincount(actions, minlength=6) / 50_000, [0.1, 0.2, 0.3, 0, 0.4, 0], atol=0.01)


def test_a_name_that_is_given_to_another_player_is_dealt_as_that_player():
    roster, match = Roster(GAME, np.random.default_rng(0)), Match(["a", "baseline"], 0)

    def dealt():
        numbers, seats = roster.deal(match)
        return numbers.tolist(), seats

    roster.add("a", plain_mlp(GAME, [3]), 1, False)
    assert dealt() == ([0, -1], (Seat(), Seat("baseline")))
    roster.keep_only([])
    roster.add("b", plain_mlp(GAME, [3]), 1, False)
    roster.add("a", plain_mlp(GAME, [3]), 4, False)
    assert dealt() == ([1, -1], (Seat(action_repeat=4), Seat("baseline")))
    roster.set_adviser("a", "chaser")
    assert dealt()[1][0] == Seat(action_repeat=4, adviser="chaser")
