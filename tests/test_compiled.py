"""The compiled forms of the MLP and of SOAP, against torch's own arithmetic."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edited, make_league, save_player

import cleanleague
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.networks import MLP, compiled, kernels, soap, tiles
from cleanleague.networks.gradients import Adam, clip_gradients
from cleanleague.networks.stand_in import is_plain_mlp
from cleanleague.util.errors import UserError


@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 16), (5, 3, 48), (13, 70, 64), (50, 9, 144)])
def test_a_product_is_added_once_whatever_the_shape(height, depth, width):
    rng = np.random.default_rng(0)
    left, right, sums = (rng.normal(size=s).astype("f4") for s in ((height, depth), (depth, width), (height, width)))
    expected = sums + left @ right
    tiles.add_product(left, right, sums)
    np.testing.assert_allclose(sums, expected, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 16), (5, 64, 48), (70, 130, 144)])
def test_a_sparse_product_misses_no_number(height, depth, width, transposed):
    rng = np.random.default_rng(0)
    left, right, sums = (rng.normal(size=s).astype("f4") for s in ((height, depth), (depth, width), (height, width)))
    left[:, :-1] *= rng.random((height, depth - 1)) < 0.3
    expected = sums + left @ right
    tiles.add_sparse_product(left.T.copy() if transposed else left, right, sums, transposed)
    np.testing.assert_allclose(sums, expected, atol=1e-4)


def test_the_compiled_exp_is_exact_and_passes_a_nan_on():
    for x in np.float32([0, -1e-4, -0.34, -0.35, -1, -7.3, -30, -79.9]):
        assert kernels.exp_of_negative(x) == pytest.approx(np.exp(float(x)), rel=1e-5, abs=0)
    assert kernels.exp_of_negative(np.float32(-1e9)) == 0 and np.isnan(kernels.exp_of_negative(np.float32("nan")))


def outputs_and_gradients(network, obs, mask, actions):
    network.zero_grad()
    outputs = [*network.evaluate(obs, mask, actions), network.value(obs), network.logits(obs)]
    weights = torch.Generator().manual_seed(1)
    sum((each * torch.randn(each.shape, generator=weights)).sum() for each in outputs).backward()
    with torch.no_grad():
        outputs += [network.value(obs), network.logits(obs)]
    return [*outputs, *(weight.grad for weight in network.parameters())]


@pytest.mark.parametrize("sizes", [[], [5], [64, 64], [128, 20, 80]])
@pytest.mark.parametrize(("name", "filled"), [("slimevolley", 1), ("connect4", 1), ("connect4", 0.1)])
def test_the_mlps_outputs_and_gradients_are_torchs(name, filled, sizes, monkeypatch):
    torch.manual_seed(0)
    game = load_game(name)
    network, obs = MLP.for_training(game, sizes), torch.rand(101, *game.observation_space.shape)
    obs *= torch.rand_like(obs) < filled
    torch.nn.init.normal_(network.actor[-1].weight, std=0.3)
    mask = (torch.rand(101, game.action_space.n) < 0.6).to(torch.int8)
    mask[0] = 0  # That allows everything.
    inputs = obs, mask, torch.multinomial(mask + 1e-9, 1)[:, 0]
    ours = outputs_and_gradients(network, *inputs)
    monkeypatch.setattr(compiled, "takes", lambda _: False)
    theirs = outputs_and_gradients(network, *inputs)
    assert "Evaluation" in ours[0].grad_fn.name() and "Evaluation" not in theirs[0].grad_fn.name()
    torch.testing.assert_close(ours, theirs, atol=3e-4, rtol=3e-4)


def test_a_hook_on_a_stack_is_not_passed_over():
    network = MLP(load_game("tictactoe"), [8])
    network.critic.register_forward_hook(lambda _, __, values: values * 0 + 7)
    values = network.evaluate(torch.zeros(32, 3, 3, 2), torch.ones(32, 9), torch.zeros(32, dtype=torch.long))[2]
    assert values.tolist() == [7] * 32


@pytest.mark.parametrize("shape", [(6,), (6, 4), (3, 2, 2)])
def test_soaps_compiled_step_is_torchs(shape, monkeypatch):
    def descend(weight, optimizer, gradients):
        for gradient in gradients:
            weight.grad = gradient
            optimizer.step()
        return weight

    weight, gradients = torch.zeros(shape, requires_grad=True), torch.randn(30, *shape, generator=torch.manual_seed(0))
    descend(weight, optimizer := soap.Soap([weight], 0.1), gradients[:20])
    optimizer.find_axes()
    twin = copy.deepcopy((weight, optimizer))
    descend(weight, optimizer, gradients[20:])
    monkeypatch.setattr(soap, "MAX_COMPILED_WEIGHTS", 0)
    monkeypatch.delattr(soap, "_move_compiled")
    torch.testing.assert_close(weight, descend(*twin, gradients[20:]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [Adam, soap.Soap])
def test_zero_grad_clears_every_group_as_torchs_does(kind):
    weights = [torch.ones(2, requires_grad=True) for _ in range(2)]
    optimizer = kind([{"params": [each]} for each in weights])
    sum(weights).sum().backward()
    optimizer.zero_grad(set_to_none=False)
    assert [each.grad.tolist() for each in weights] == [[0, 0]] * 2
    optimizer.zero_grad()
    assert [each.grad for each in weights] == [None] * 2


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


@pytest.mark.parametrize(
    "line", ["if torch.is_grad_enabled(): obs = -obs", "if self.training and np.random.rand() < 1e-9: obs = -obs"]
)
def test_an_edit_that_trial_calls_would_miss_still_runs_as_written(line):
    script = edited(ppo_selfplay, ("obs = obs.flatten(1)\n", f"obs = obs.flatten(1)\n        {line}\n"))
    assert is_plain_mlp(ppo_selfplay.Agent, load_game("duel"), (8,))
    assert not is_plain_mlp(script.Agent, load_game("duel"), (8,))


def test_a_change_to_the_compiled_layers_is_not_ignored_in_silence(capsys):
    hooked, longer, wrapped = (MLP(load_game("duel"), [8]) for _ in range(3))
    hooked.actor[0].register_forward_hook(print)
    hooked.train().train()
    assert capsys.readouterr().err.count("never run") == 1
    longer.actor.insert(1, torch.nn.LayerNorm(8))
    torch.nn.utils.spectral_norm(wrapped.critic[0])
    for network in (longer, wrapped):
        with pytest.raises(UserError, match="Edit the script's Agent"):
            network.train()


@pytest.mark.parametrize("mask", [range(9), [0] * 8 + [-np.inf], [0.5] * 9])
def test_a_mask_of_other_numbers_is_refused(mask):
    save_player("a.safetensors", "tictactoe")
    with pytest.raises(UserError, match="a 1 for each legal action"):
        cleanleague.load_policy("a.safetensors").predict(np.zeros((3, 3, 2)), mask)


@pytest.mark.parametrize("size", [0.0, 0.01, 3.0, np.nan, np.inf])
def test_gradients_are_clipped_as_torch_clips_them(size):
    def clipped(clip):
        weights, dice = (
            [torch.zeros(shape, requires_grad=True) for shape in ((3, 4), (), (5,), (2,))],
            torch.manual_seed(0),
        )
        for weight in weights[:3]:
            weight.grad = size * torch.randn(weight.shape, generator=dice)
        clip(weights, 0.5)
        return [weight.grad for weight in weights]

    torch.testing.assert_close(clipped(clip_gradients), clipped(torch.nn.utils.clip_grad_norm_), equal_nan=True)
