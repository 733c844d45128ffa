"""How often the scripts wait for the simulated device, and how many operations they launch on it."""

import copy

import numpy as np
import pytest
import torch
from helpers import edited, train_args
from test_simulated_runs import NETWORKS, SIZES

import ppo_league
import ppo_selfplay
import pretrain
from benchmarks.speed.launches import by_turn, new_league, traced_steps, train_once
from cleanleague.networks import Soap
from cleanleague.training.league import MAIN, League
from tests.simulated_device import NAME, counting, plugged_in


@pytest.fixture(autouse=True)
def device():
    with plugged_in():
        yield


@pytest.mark.parametrize(
    ("action", "waits"),
    [
        (lambda x: (x @ x).T[x.argmax(0)].sum() * torch.tensor(2.0), 0),
        (lambda x: torch.ones(3).to(NAME, non_blocking=True), 0),
        (lambda x: torch.ones(3).to(NAME), 1),
        (lambda x: torch.tensor([1.0, 2.0], device=NAME), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: bool(x.sum()), 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.unique(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[np.array([0, 1])], 1),
        (lambda x: torch.linalg.eigh(x), 1),
        (lambda x: torch.linalg.inv(x), 1),
    ],
)
def test_the_simulated_device_counts_what_waits_on_cuda(action, waits):
    x = torch.eye(3, device=NAME)
    with counting() as counts:
        action(x)
    assert counts.waits.total() == waits and counts.launches


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.numpy(),
        lambda x: x + torch.ones(3),
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.index_select(0, torch.tensor([0])),
    ],
)
def test_the_simulated_device_refuses_what_cuda_refuses(action):
    with pytest.raises((RuntimeError, TypeError), match=r"device"):
        action(torch.ones(3, device=NAME))


def waits_a_step(league):
    """Each role has an architecture of its own. microRTS's recurrent network falls short, with a wait for its state."""
    network = league.learners[0].network
    return len(network.by_role) + bool(network.reads_on_host and network.memory_size)


def assert_waits_no_more_than_it_must(script, flags):
    league = new_league(f"{SIZES} {flags}", script)
    script.keep_average(league.args, league.learners[0])
    for _ in range(3):  # SOAP's first axes are due after eight steps.
        steps, minibatches = train_once(league, script)
        assert max(each.waits.total() for each in steps) == waits_a_step(league)
        assert [dict(each.waits) for each in minibatches] == [{}] * 3, "A minibatch waits."
        league.learners[0].rollout.drop_batch()
    league.learners[0].arena.games.close()


@pytest.mark.parametrize(("flags", "edits"), NETWORKS)
def test_a_simulated_rollout_step_waits_once_and_a_minibatch_never(flags, edits):
    assert_waits_no_more_than_it_must(edited(ppo_selfplay, *edits) if edits else ppo_selfplay, flags)


def test_the_leagues_own_loop_waits_as_little_on_the_simulated_device():
    assert_waits_no_more_than_it_must(ppo_league, "--env-id masked --average-coef 0.1 --barrier-coef 0.1")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("args.vf_coef * value_loss", "args.vf_coef * value_loss.cpu()"), "A minibatch waits"),
        (("advantages=network.tensor(", "advantages=torch.from_numpy("), "same device"),
    ],
)
def test_a_slip_that_a_cpu_would_hide_fails_on_the_simulated_device(edit, message):
    with pytest.raises((AssertionError, RuntimeError), match=message):
        assert_waits_no_more_than_it_must(edited(ppo_selfplay, edit), "--env-id masked")


def test_a_simulated_minibatch_of_pretraining_never_waits():
    args = train_args(pretrain, f"--env-id tictactoe {SIZES} --cuda --takeover 0")
    league = League(args)
    student = league.add_learner(MAIN, MAIN, lambda network: torch.optim.SGD(network.parameters()), 2, 3, 32)
    league.roster.set_adviser(MAIN, "random")
    by_turn(league, lambda run: pretrain.collect_labels(args, run, student))
    batch = pretrain.make_batch(args, student)
    minibatches = by_turn(league, lambda run: pretrain.update(args, run, student, batch))[:-1]
    assert [dict(each.waits) for each in minibatches] == [{}] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "edits"), NETWORKS)
def test_ten_simulated_opponents_take_few_more_launches_than_one(flags, edits, capsys):
    script = edited(ppo_selfplay, *edits) if edits else ppo_selfplay
    league = new_league(f"{SIZES} {flags}", script)
    script.keep_average(league.args, league.learners[0])
    train_once(league, script)
    one, ten = (traced_steps(league, count) for count in (1, 10))
    assert ten[1].launches.total() <= 1.5 * one[1].launches.total()
    assert max(each.waits.total() for each in ten) == waits_a_step(league)
    assert "one after another" not in capsys.readouterr().err
    league.learners[0].arena.games.close()


def test_soap_finds_the_same_axes_between_simulated_updates_as_within_its_steps():
    gradients, found = torch.randn(24, 5, 3, generator=torch.manual_seed(0)), []
    for where in ("cpu", NAME):
        optimizer = Soap([weight := torch.zeros(5, 3, device=where, requires_grad=True)])
        for update in gradients.to(where).split(4):
            if where == NAME:
                optimizer.find_axes()
            with counting() as counts:
                for weight.grad in update:
                    optimizer.step()
            assert not counts.waits
        found.append(copy.deepcopy(optimizer.state[weight]) | {"weight": weight})
    torch.testing.assert_close(*found, rtol=0, atol=0, check_device=False)
    assert found[1]["axes_step"] == 16
