"""The compiled gradients against those of the trainers' own `find_gradients`, and all that must turn them off."""

import inspect
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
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


def find(script, network, batch, args=None, moments=None, function=None):
    """Whether autograd was left out, the losses by name, and the gradients."""
    learner = SimpleNamespace(network=network, optimizer=torch.optim.SGD(network.parameters()))
    rows, calls, backward = np.random.default_rng(0).permutation(300)[:250], [], torch.autograd.backward
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.autograd, "backward", lambda *given, **more: calls.append(backward(*given, **more)))
        names, values = (function or script.find_gradients)(args or script.Args(), learner, batch, rows, moments)
    gradients = [weight.grad for weight in network.parameters()]
    return SimpleNamespace(is_compiled=not calls, losses=dict(zip(names, values, strict=True)), gradients=gradients)


@TRAINERS
def test_the_trainers_own_text_is_known(script):
    assert loss_stand_in.digest(inspect.unwrap(script.find_gradients), script.ppo_loss) in loss_stand_in.UNEDITED


@TRAINERS
@pytest.mark.parametrize("moments", [None, torch.tensor([0.5, 2.0])])
@pytest.mark.parametrize("game", ["connect4", "slimevolley"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_the_losses_and_gradients_are_the_scripts(script, game, moments, is_tied):
    (network, batch), args = network_and_batch(script, game), script.Args(clip_coef=0.15, ent_coef=0.2, vf_coef=0.8)
    if is_tied:
        network.critic[0] = network.actor[0]
    written = find(script, network, batch, args, moments, inspect.unwrap(script.find_gradients))
    ours = find(script, network, batch, args, moments)
    assert ours.is_compiled and not written.is_compiled and list(ours.losses) == list(written.losses)
    assert 0.3 < ours.losses["clipfrac"] < 0.9
    torch.testing.assert_close((ours.losses, ours.gradients), (written.losses, written.gradients), atol=1e-5, rtol=1e-4)


def test_gradients_that_a_script_keeps_are_not_overwritten():
    network, batch = network_and_batch()
    kept = find(ppo_selfplay, network, batch).gradients
    copies = [each.clone() for each in kept]
    assert find(ppo_selfplay, network, batch._replace(values=-batch.values, advantages=-batch.advantages)).is_compiled
    torch.testing.assert_close(kept, copies, atol=0, rtol=0)


@pytest.mark.parametrize("column", ["logprobs", "values", "advantages"])
def test_a_nan_reaches_the_losses(column):
    network, batch = network_and_batch()
    getattr(batch, column)[:60] = torch.nan
    found = find(ppo_selfplay, network, batch)
    assert found.is_compiled and (found.losses["policy_loss"] + found.losses["value_loss"]).isnan()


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
        assert term in find(script, *network_and_batch(script), args).losses


@pytest.mark.parametrize(
    ("old", "new", "stays_compiled"),
    [
        ("    entropy = entropies.mean()\n", "\n    entropy = (entropies.mean())  # Only a comment.\n", True),
        ("            seen.append(values)\n", "            seen += [values]\n", True),
        ("ratio = log_ratio.exp()", "ratio = log_ratio.clamp(-50, 50).exp()", False),  # No trial would show it.
        ("(std + 1e-8)\n    clipped", "(std + 2e-8)\n    clipped", False),
        ("loss.backward()", "(2 * loss).backward()", False),
        ("def ppo_loss(", "@torch.enable_grad()\ndef ppo_loss(", False),
        ("def keep_average(", "ppo_loss = partial(ppo_loss)\ndef keep_average(", False),
        ("def keep_average(", "take_rows = partial(take_rows)\ndef keep_average(", False),
        ("def keep_average(", "class Batch(Batch): pass\ndef keep_average(", False),
        ("def keep_average(", "class F: mse_loss = F.huber_loss\ndef keep_average(", False),
    ],
)
def test_any_edit_to_what_it_stands_in_for_runs_as_written(old, new, stays_compiled):
    script = edited(ppo_selfplay, (old, new))
    assert find(script, *network_and_batch(script)).is_compiled == stays_compiled


def test_an_edit_that_is_not_in_the_file_runs_as_written():
    names, source = dict(vars(ppo_selfplay)), inspect.getsource(ppo_selfplay)
    exec(compile(source.replace("log_ratio.exp()", "(log_ratio + 0).exp()"), ppo_selfplay.__file__, "exec"), names)
    script = SimpleNamespace(**names)
    assert not find(script, *network_and_batch(script)).is_compiled


@pytest.mark.parametrize("name", ["ppo_loss", "find_gradients"])
def test_a_second_definition_under_a_condition_runs_as_written(name):
    source = (
        inspect.getsource(getattr(ppo_selfplay, name)).replace("backward()", "backward(None)").replace("e-8", "e-9")
    )
    following = "@compiled_while" if name == "ppo_loss" else "def update("
    script = edited(ppo_selfplay, (following, f"if True:\n{textwrap.indent(source, '    ')}\n{following}"))
    assert not find(script, *network_and_batch(script)).is_compiled


def test_code_that_is_reloaded_in_place_runs_as_written():
    script, louder = edited(ppo_selfplay), edited(ppo_selfplay, ("0.5 * F.mse", "50 * F.mse"), name="louder")
    before = find(script, *network_and_batch(script))
    script.ppo_loss.__code__ = louder.ppo_loss.__code__
    after = find(script, *network_and_batch(script))
    assert before.is_compiled and after.losses["value_loss"] == pytest.approx(
        100 * before.losses["value_loss"].item(), rel=1e-4
    )


def test_a_property_of_the_batch_sees_only_the_minibatch():
    last_field = "  # Of the same actions, under the averaged weights.\n"
    own_property = "    @property\n    def advantages(self): return self.raw - self.raw.max()\n"
    script = edited(ppo_selfplay, ("    advantages: Tensor\n", "    raw: Tensor\n"), (last_field, "\n" + own_property))
    assert not find(script, *network_and_batch(script)).is_compiled


def test_a_large_mean_does_not_drown_the_spread():
    assert plain_loss.mean_and_std(np.float32([-3, 3] * 500) + 1e6) == (1e6, 3)


def test_a_kernel_that_disagrees_with_the_script_is_not_used(monkeypatch):
    terms = plain_loss.terms
    monkeypatch.setattr(plain_loss, "terms", lambda *given: (terms(*given)[0], 1.01 * terms(*given)[1]))
    function = loss_stand_in.compiled_while_unedited(inspect.unwrap(ppo_selfplay.find_gradients))
    assert not find(ppo_selfplay, *network_and_batch(), function=function).is_compiled


@pytest.mark.parametrize(
    "change",
    ["class", "instance", "hook", "weight's hook", "later hook", "frozen", "torch", "debugger", "new debugger"],
)
def test_a_changed_network_and_a_debugger_get_the_written_code(change, monkeypatch):
    (network, batch), evaluate = network_and_batch(), MLP.evaluate
    weight, monitoring = network.critic[1].weight, SimpleNamespace(DEBUGGER_ID=0, get_tool={0: "pdb"}.get)
    huber_loss = torch.nn.functional.huber_loss
    assert find(ppo_selfplay, network, batch).is_compiled
    {
        "class": lambda: monkeypatch.setattr(MLP, "evaluate", lambda *given: evaluate(*given)),
        "instance": lambda: setattr(network, "evaluate", lambda *given: evaluate(network, *given)),
        "hook": lambda: network.actor.register_forward_hook(lambda *_: None),
        "weight's hook": lambda: weight.register_hook(lambda _: None),
        "later hook": lambda: weight.register_post_accumulate_grad_hook(lambda _: None),
        "frozen": lambda: weight.requires_grad_(False),
        "torch": lambda: monkeypatch.setattr(torch.nn.functional, "mse_loss", huber_loss),
        "new debugger": lambda: monkeypatch.setattr(sys, "monitoring", monitoring, raising=False),
        "debugger": lambda: monkeypatch.setattr(sys, "gettrace", lambda: print),
    }[change]()
    assert not find(ppo_selfplay, network, batch).is_compiled


@pytest.mark.parametrize("learnt", ["ent_coef", "advantages", "obs", "moments"])
def test_a_gradient_reaches_whatever_else_asks_for_one(learnt):
    (network, batch), scale = network_and_batch(game="slimevolley"), torch.tensor(0.5, requires_grad=True)
    args = ppo_selfplay.Args(ent_coef=scale if learnt == "ent_coef" else 0.1)
    batch = batch._replace(**{learnt: getattr(batch, learnt) * scale}) if learnt in batch._fields else batch
    find(ppo_selfplay, network, batch, args, scale.expand(2) if learnt == "moments" else None)
    assert scale.grad.abs() > 1e-4
