"""The compiled forms of the MLP and of SOAP, against torch's own arithmetic."""

import copy
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edited, make_league, save_player
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import cleanleague
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.networks import MLP, compiled, optimizers, series, soap, tiles
from cleanleague.networks.addresses import addresses_of
from cleanleague.networks.gradients import clip_gradients
from cleanleague.networks.optimizers import Adam
from cleanleague.networks.stand_in import is_plain_mlp
from cleanleague.util.errors import UserError


def matrices(*shapes):
    """Each lies within a larger one, as a layer's do, so that a write past its edge shows."""
    rng = np.random.default_rng(0)
    return [rng.normal(size=(height + 1, width + 16)).astype("f4")[:-1, :width] for height, width in shapes]


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 16), (5, 3, 48), (14, 70, 64), (51, 9, 144)])
def test_a_product_is_added_once_whatever_the_shape(height, depth, width, adds):
    left, right, sums, bias = matrices((height + 5, depth + 2), (depth, width), (height, width), (1, width))
    starts, expected = sums if adds else bias, sums.base.copy()
    expected[:-1, :width] = starts + left[:height, :depth] @ right
    tiles.product(left, right, starts, sums, -depth if adds else None)
    np.testing.assert_allclose(sums.base, expected, atol=1e-4)


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(("height", "depth", "width"), [(1, 16, 16), (5, 64, 48), (70, 130, 144), (9, 84, 128)])
def test_a_sparse_product_misses_no_number(height, depth, width, adds):
    left, right, sums, bias = matrices((height, depth), (depth, width), (height, width), (1, width))
    left[:, :-1] *= np.random.default_rng(1).random((height, depth - 1)) < 0.3
    left[1:2], left[2:3, :-1] = 0, 0
    expected = sums.base.copy()
    expected[:-1, :width] = (sums if adds else bias) + left @ right
    tiles.sparse_product(left, right, None if adds else bias, sums, tiles.room_for_nonzeros(height, depth))
    np.testing.assert_allclose(sums.base, expected, atol=1e-4)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 9), (8, 4), (13, 70)])
def test_a_transpose_fills_just_its_target(height, width):
    source, target = matrices((height, width + 5), (width, height))
    expected = target.base.copy()
    expected[:-1, :height] = source[:, :width].T
    tiles.transpose(source, target)
    np.testing.assert_array_equal(target.base, expected)


def test_the_compiled_exp_is_exact_and_passes_a_nan_on():
    for x in np.float32([0, -1e-4, -0.34, -0.35, -1, -7.3, -30, -79.9]):
        assert series.exp_of_negative(x) == pytest.approx(np.exp(float(x)), rel=1e-5, abs=0)
    assert series.exp_of_negative(np.float32(-1e9)) == 0 and np.isnan(series.exp_of_negative(np.float32("nan")))


def test_the_compiled_log_is_exact_and_passes_a_nan_on():
    for x in np.float32([1, 1.0001, 1.414, 1.415, 2, 5.7, 361, 1e5]):
        assert series.log_of_sum(x) == pytest.approx(np.log(float(x)), rel=3e-7, abs=0)
    assert np.isnan(series.log_of_sum(np.float32("nan")))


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


@given(st.lists(st.integers(1, 150), min_size=2, max_size=5), st.integers(1, 120), st.sampled_from([0.1, 1]))
@example([3, 64, 64, 4], 32, 1)
@example([84, 17, 1], 49, 0.1)
@settings(deadline=None, max_examples=150)
def test_layers_of_any_widths_give_torchs_outputs_and_gradients(widths, num_samples, filled):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    parameters = [each for layer in layers for each in layer.parameters()]
    units = inputs = torch.randn(num_samples, widths[0]) * (torch.rand(num_samples, widths[0]) < filled)
    for layer in layers[:-1]:
        units = layer(units).tanh()
    pull = torch.randn(widths[-1], num_samples)
    ours, theirs = (
        [outputs, *torch.autograd.grad(outputs, parameters, pull)]
        for outputs in (compiled.TanhLayers.apply(inputs, *parameters), layers[-1](units).T)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_layers_that_do_not_fit_together_are_refused_before_a_kernel_reads_them():
    network, obs = MLP(load_game("duel"), [8]), torch.zeros(32, 3)
    with pytest.raises(RuntimeError, match="takes 3 inputs, and was given 2"):
        network.value(obs[:, :2])
    network.critic[1] = torch.nn.Linear(9, 1)
    with pytest.raises(RuntimeError, match="do not make a stack"):
        network.value(obs)


def count_passes(monkeypatch):
    """The number of rows in each pass through compiled layers."""
    passes = []
    for name in ("forward", "outputs"):
        run = getattr(compiled.Layers, name)
        monkeypatch.setattr(compiled.Layers, name, lambda *given, run=run: passes.append(len(given[1])) or run(*given))
    return passes


def test_equal_observations_share_a_pass_but_keep_their_own_masks_and_gradients(monkeypatch):
    torch.manual_seed(0)
    network, passes = MLP(load_game("connect4"), [32]), count_passes(monkeypatch)
    obs = (torch.rand(40, 6, 7, 2) < 0.2).to(torch.int8)[torch.arange(400) % 40]
    mask = (torch.rand(400, 7) < 0.6).to(torch.int8)
    inputs = obs, mask, torch.multinomial(mask + 1e-9, 1)[:, 0]
    ours = outputs_and_gradients(network, *inputs)
    assert passes == [40, 40, 400, 400, 40, 400]  # Those of `evaluate`, and of `value` without a gradient.
    monkeypatch.setattr(compiled, "takes", lambda _: False)
    torch.testing.assert_close(ours, outputs_and_gradients(network, *inputs), atol=3e-4, rtol=3e-4)


def test_a_rollouts_values_share_passes_across_minibatches_unless_the_critic_is_edited(monkeypatch):
    torch.manual_seed(0)
    network, passes = MLP(load_game("connect4"), [32]), count_passes(monkeypatch)
    obs, memory = (torch.rand(500, 6, 7, 2) < 0.2).to(torch.int8)[torch.arange(1000) // 2], torch.zeros(1000, 0)
    obs = obs[torch.cat([torch.arange(250), torch.randperm(750) + 250])]
    with torch.no_grad():
        expected = compiled.in_torch(obs.flatten(1).float(), *network.critic.tensors)[0]
        torch.testing.assert_close(network.values_in_parts(obs, memory, 300), expected)
        network.critic.register_forward_hook(lambda *_: None)
        torch.testing.assert_close(network.values_in_parts(obs, memory, 300), expected)
    assert passes == [500, 300, 300, 300, 100]


def sevens(module, _, outputs):
    return outputs * 0 + 7 if len(outputs) == 1 else outputs


@pytest.mark.parametrize("edit", ["hook", "global hook", "method", "class"])
def test_an_edit_to_the_critic_is_not_passed_over(edit, monkeypatch, request):
    network, obs = MLP(load_game("tictactoe"), [8]), torch.zeros(32, 3, 3, 2)
    if edit == "hook":
        network.critic.register_forward_hook(sevens)
    elif edit == "global hook":
        request.addfinalizer(torch.nn.modules.module.register_module_forward_hook(sevens).remove)
    elif edit == "method":
        network.critic.forward = lambda obs: torch.full((1, len(obs)), 7.0)
    else:
        plain = type(network.critic).forward
        monkeypatch.setattr(type(network.critic), "forward", lambda *given: sevens(None, None, plain(*given)))
    assert network.evaluate(obs, torch.ones(32, 9), torch.zeros(32, dtype=torch.long))[2].tolist() == [7] * 32
    with torch.no_grad():
        assert network.value(obs).tolist() == network.values_in_parts(obs, obs[:, :0], 20).tolist() == [7] * 32


def test_a_critic_with_several_outputs_keeps_them_all():
    network, obs = MLP(load_game("tictactoe"), [8]), torch.rand(32, 3, 3, 2)
    network.critic[-1] = torch.nn.Linear(8, 20)
    with torch.no_grad():
        expected = network.critic[1](network.critic[0](obs.flatten(1)).tanh()).T
        torch.testing.assert_close(network.value(obs), expected)
    torch.testing.assert_close(network.evaluate(obs, torch.ones(32, 9), torch.zeros(32).long())[2], expected)


def test_an_actor_of_another_size_never_plays_with_the_old_widths():
    network = MLP(load_game("tictactoe"), [8])
    network.actor[0], network.actor[1] = torch.nn.Linear(18, 4), torch.nn.Linear(4, 9)
    assert not network.matches_kernel()
    with pytest.raises(UserError, match="changed its size"):
        network.packed_actor()


@pytest.mark.parametrize("frozen", [None, "actor", "critic"])
def test_a_gradient_penalty_has_torchs_gradient(frozen, monkeypatch):
    def penalised():
        loss = sum(each.square().mean() for each in (*network.evaluate(obs, mask, mask.argmax(1)), network.logits(obs)))
        slopes = torch.autograd.grad(loss, weights, create_graph=True)
        return torch.autograd.grad(loss + sum(each.square().sum() for each in slopes), weights)

    torch.manual_seed(0)
    network, obs = MLP(load_game("tictactoe"), [8]), torch.randint(2, (20, 3, 3, 2)).repeat(15, 1, 1, 1)
    if frozen:
        getattr(network, frozen).requires_grad_(False)
    weights, mask = [each for each in network.parameters() if each.requires_grad], torch.randint(2, (300, 9))
    ours = penalised()
    monkeypatch.setattr(compiled, "takes", lambda _: False)
    torch.testing.assert_close(ours, penalised(), atol=1e-4, rtol=1e-4)


def test_a_backward_pass_through_weights_that_have_moved_is_refused():
    network = MLP(load_game("duel"), [8])
    optimizer, loss = Adam(network.parameters()), network.value(torch.ones(32, 3)).sum()
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_infinite_input_saturates_the_units_as_in_torch():
    network, obs = MLP(load_game("duel"), [50]), torch.tensor([[np.inf, 0, 1]] * 32)
    torch.testing.assert_close(network.value(obs)[:2], network.value(obs[:2]))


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


@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 0.1}, {"weight_decay": 0.1}, {"maximize": True}])
def test_adams_steps_and_state_are_torchs_through_every_change(options, monkeypatch):
    def descend(kind):
        dice = torch.manual_seed(0)
        weights = [torch.zeros(shape, requires_grad=True) for shape in ((3, 4), (), (5,))]
        optimizer = kind(weights, fused=True, **options)
        for step in range(30):
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            for weight in weights[step == 5 :]:
                weight.grad = torch.randn(weight.shape, generator=dice)
            optimizer.step()
            optimizer.zero_grad()
            if step == 10:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            elif step == 15:
                optimizer.state.clear()
            elif step == 20:
                weights[0].data = weights[0].data + 1
            elif step == 28:  # Pruned in place, so that every address stays.
                for each in (weights[2], *list(optimizer.state[weights[2]].values())[1:]):
                    each.data = each.data[:3]
            elif step == 25:
                weights, optimizer = copy.deepcopy((weights, optimizer))
        return weights, optimizer.state_dict()["state"]

    moves, move = [], optimizers._move
    monkeypatch.setattr(optimizers, "_move", lambda *given: moves.append(move(*given)) or moves[-1])
    torch.testing.assert_close(descend(Adam), descend(torch.optim.Adam))
    assert sum(moves) == (0 if options.keys() & {"weight_decay", "maximize"} else 26)


def test_adam_skips_a_step_in_which_a_scaled_gradient_has_overflowed():
    weight, scaler = torch.ones(2, requires_grad=True), torch.amp.GradScaler("cpu")
    optimizer = Adam([weight], lr=0.1, fused=True)
    for size in (1.0, np.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(size * weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert weight.tolist() == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize("kind", [Adam, soap.Soap])
def test_each_hook_on_a_step_runs_once(kind):
    weight, calls = torch.ones(2, requires_grad=True), []
    torch.optim.Adam([weight])  # It makes torch wrap that class's step.
    optimizer, weight.grad = kind([weight]), torch.ones(2)
    for number, register in enumerate(
        [
            optimizer.register_step_pre_hook,
            optimizer.register_step_post_hook,
            register_optimizer_step_pre_hook,
            register_optimizer_step_post_hook,
        ]
    ):
        with register(lambda *_, number=number: calls.append(number)):
            optimizer.step()
    assert calls == [0, 1, 2, 3]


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


def test_no_address_is_given_for_memory_that_a_kernel_would_misread():
    plain = torch.zeros(3, 4)
    assert addresses_of([plain, plain[1]]).tolist() == [[plain.data_ptr(), 12], [plain.data_ptr() + 16, 4]]
    lazy = torch._efficientzerotensor(3, 4), plain._neg_view()
    for odd in (plain.T, plain.half(), plain.to_sparse(), plain.to("meta"), plain[:1].expand(3, 4), *lazy):
        assert not len(addresses_of([plain, odd]))
