"""The compiled loss against the trainers' own `ppo_loss`, and all that must send it away."""

import inspect
import sys
from pathlib import Path

import pytest
import torch
from helpers import edited

import ppo_league
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.networks import MLP, loss_stand_in, plain_loss

TRAINERS = pytest.mark.parametrize("script", [ppo_selfplay, ppo_league])


@pytest.fixture(autouse=True)
def no_debugger(monkeypatch):
    """Measuring coverage looks like debugging."""
    monkeypatch.setattr(sys, "gettrace", lambda: None)


def network_and_batch(script=ppo_selfplay, game="connect4", count=300):
    """Observations repeat, and ratios are clipped at both ends."""
    torch.manual_seed(0)
    game = load_game(game)
    network, space = MLP.for_training(game, [32, 20]), game.observation_space
    obs = torch.from_numpy((2 * torch.rand(40, *space.shape) ** 3).numpy().astype(space.dtype))[
        torch.arange(count) % 40
    ]
    mask = (torch.rand(count, game.action_space.n) < 0.7).to(torch.int8)
    actions = torch.multinomial(mask + 1e-9, 1)[:, 0]
    logprobs = network.evaluate(obs, mask, actions)[0].detach() + 0.3 * torch.randn(count)
    batch = script.Batch(obs, mask, actions, logprobs, torch.randn(count), 3 * torch.randn(count) + 1)
    extras = [name for name in batch._fields if name.endswith(("_logprobs", "_advantages"))]
    return network, batch._replace(**{name: torch.randn(count) for name in extras})


def is_compiled(loss):
    return "PlainLoss" in loss.grad_fn.name()


def with_gradients(function, args, network, *rest):
    loss, stats = function(args, network, *rest)
    return loss, list(stats), [*stats.values(), *torch.autograd.grad(-2.5 * loss, list(network.parameters()))]


@TRAINERS
def test_the_trainers_own_loss_is_known(script):
    assert loss_stand_in.digest(inspect.unwrap(script.ppo_loss).__code__) in loss_stand_in.UNEDITED


@TRAINERS
@pytest.mark.parametrize("moments", [None, torch.tensor([0.5, 2.0])])
@pytest.mark.parametrize("game", ["connect4", "slimevolley"])
def test_the_loss_its_statistics_and_its_gradients_are_the_scripts(script, game, moments):
    given = script.Args(clip_coef=0.15, ent_coef=0.2, vf_coef=0.8), *network_and_batch(script, game), moments
    ours, written = (with_gradients(each, *given) for each in (script.ppo_loss, inspect.unwrap(script.ppo_loss)))
    assert is_compiled(ours[0]) and not is_compiled(written[0]) and ours[1] == written[1]
    assert 0.3 < ours[2][ours[1].index("clipfrac")] < 0.9
    torch.testing.assert_close((ours[0], ours[2]), (written[0], written[2]), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("column", ["logprobs", "values", "advantages"])
def test_a_nan_reaches_the_loss(column):
    network, batch = network_and_batch()
    getattr(batch, column)[7] = torch.nan
    loss, stats = ppo_selfplay.ppo_loss(ppo_selfplay.Args(), network, batch)
    assert is_compiled(loss) and loss.isnan() and (stats["policy_loss"] + stats["value_loss"]).isnan()


def test_its_gradient_can_be_differentiated_again():
    (network, batch), found = network_and_batch(), []
    for function in (ppo_selfplay.ppo_loss, inspect.unwrap(ppo_selfplay.ppo_loss)):
        args, weights = ppo_selfplay.Args(), list(network.parameters())
        loss = function(args, network, batch)[0]
        args.vf_coef = 9  # Too late to count.
        penalty = sum(each.square().sum() for each in torch.autograd.grad(3 * loss, weights, create_graph=True))
        found.append(torch.autograd.grad(penalty, weights))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_a_weight_that_changes_before_the_backward_pass_is_noticed():
    network, batch = network_and_batch()
    loss = ppo_selfplay.ppo_loss(ppo_selfplay.Args(), network, batch)[0]
    torch.nn.init.zeros_(network.actor[1].weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("flag", "term"),
    [
        ("average_coef", "average_kl"),
        ("barrier_coef", "barrier"),
        ("upgo_coef", "upgo_loss"),
        ("teacher", "teacher_kl"),
    ],
)
def test_a_further_term_runs_as_written(flag, term):
    for script in (script for script in (ppo_selfplay, ppo_league) if hasattr(script.Args, flag)):
        args = script.Args(**{flag: Path("teacher.pt") if flag == "teacher" else 0.1})
        assert term in script.ppo_loss(args, *network_and_batch(script))[1]


@pytest.mark.parametrize(
    ("old", "new", "stays_compiled"),
    [
        ("    entropy = entropies.mean()\n", "\n    entropy = (entropies.mean())  # Only a comment.\n", True),
        ("ratio = log_ratio.exp()", "ratio = log_ratio.clamp(-50, 50).exp()", False),  # No trial would show it.
        ("(std + 1e-8)\n    clipped", "(std + 2e-8)\n    clipped", False),
        ("def keep_average(", "mean_and_std = lambda x: (x.mean(), x.std().clamp(max=9))\ndef keep_average(", False),
    ],
)
def test_any_edit_to_the_code_runs_as_written(old, new, stays_compiled):
    script = edited(ppo_selfplay, (old, new))
    assert is_compiled(script.ppo_loss(script.Args(), *network_and_batch(script))[0]) == stays_compiled


def test_an_edit_that_is_not_in_the_file_runs_as_written():
    script, source = dict(vars(ppo_selfplay)), inspect.getsource(ppo_selfplay)
    exec(compile(source.replace("log_ratio.exp()", "log_ratio.expm1()"), ppo_selfplay.__file__, "exec"), script)
    assert not is_compiled(script["ppo_loss"](ppo_selfplay.Args(), *network_and_batch())[0])


def test_a_kernel_that_disagrees_with_the_script_is_not_used(monkeypatch):
    terms = plain_loss.terms
    monkeypatch.setattr(plain_loss, "terms", lambda *given: (*terms(*given)[:2], 1.01 * terms(*given)[2]))
    function = loss_stand_in.compiled_while_unedited(inspect.unwrap(ppo_selfplay.ppo_loss))
    assert not is_compiled(function(ppo_selfplay.Args(), *network_and_batch())[0])


@pytest.mark.parametrize("change", ["class", "instance", "hook", "debugger"])
def test_a_changed_network_and_a_debugger_get_the_written_loss(change, monkeypatch):
    (network, batch), evaluate = network_and_batch(), MLP.evaluate
    if change == "class":
        monkeypatch.setattr(MLP, "evaluate", lambda *given: evaluate(*given))
    elif change == "instance":
        network.evaluate = lambda *given: evaluate(network, *given)
    elif change == "hook":
        network.actor.register_forward_hook(lambda *_: None)
    else:
        monkeypatch.setattr(sys, "gettrace", lambda: print)
    assert not is_compiled(ppo_selfplay.ppo_loss(ppo_selfplay.Args(), network, batch)[0])


@pytest.mark.parametrize("learnt", ["ent_coef", "advantages", "moments"])
def test_a_gradient_reaches_whatever_else_asks_for_one(learnt):
    (network, batch), scale = network_and_batch(), torch.tensor(0.5, requires_grad=True)
    args = ppo_selfplay.Args(ent_coef=scale if learnt == "ent_coef" else 0.1)
    batch = batch._replace(advantages=batch.advantages * scale) if learnt == "advantages" else batch
    ppo_selfplay.ppo_loss(args, network, batch, scale.expand(2) if learnt == "moments" else None)[0].backward()
    assert scale.grad.abs() > 0.01
