import copy
from pathlib import Path

import pytest
import torch
from helpers import TINY, comparable, train

import ppo_league
import ppo_selfplay
from cleanleague.networks import soap
from cleanleague.networks.soap import Soap
from cleanleague.util.errors import UserError


def descend(optimizer_of, gradients):
    weight = torch.zeros_like(gradients[0], requires_grad=True)
    optimizer = optimizer_of([weight])
    for gradient in gradients:
        weight.grad = gradient.clone()
        optimizer.step()
    return weight.detach(), optimizer


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.5}, {"betas": (0.5, 0.8)}, {"eps": 0.3}])
@pytest.mark.parametrize("shape", [(), (5,), (5, 3), (4, 2, 3, 3)])
def test_until_it_has_axes_it_is_adamw_with_the_same_options(shape, options):
    gradients = torch.randn(8, *shape, generator=torch.manual_seed(0))
    usual = {"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-6, "weight_decay": 0}
    adam, _ = descend(lambda weights: torch.optim.AdamW(weights, **usual | options), gradients)
    torch.testing.assert_close(descend(lambda weights: Soap(weights, 0.1, **options), gradients)[0], adam)
    torch.testing.assert_close(descend(lambda own: Soap([{"params": own, **options}], 0.1), gradients)[0], adam)


def test_a_step_along_the_axes_by_hand():
    # The gradient has one direction, u v'. Adam would move all four weights by 1. SOAP moves by 1 along u v'.
    gradient = torch.outer(torch.tensor([0.6, 0.8]), torch.tensor([0.8, -0.6])).double() * 7
    weight = torch.zeros(2, 2, dtype=torch.float64, requires_grad=True)
    optimizer, weight.grad = Soap([weight], 1.0), gradient
    for _ in range(1500):  # Long enough to forget the averages from before the turn.
        before = weight.detach().clone()
        optimizer.step()
    torch.testing.assert_close(weight.detach() - before, -gradient / 7, atol=1e-3, rtol=0)


def test_new_axes_keep_the_momentum():
    gradients = torch.randn(10, 5, 3, generator=torch.manual_seed(0))
    _, optimizer = descend(Soap, gradients)
    (state,) = optimizer.state.values()
    assert not torch.equal(state["row_axes"], torch.eye(5))
    expected = sum(0.1 * 0.9**age * gradient for age, gradient in enumerate(reversed(gradients)))
    torch.testing.assert_close(state["row_axes"] @ state["mean"] @ state["column_axes"].T, expected)


def test_a_long_side_keeps_its_plain_axes_and_a_nan_is_left_to_be_reported():
    gradients = torch.randn(10, soap.MAX_SIDE + 1, 2)
    gradients[1, 0, 0] = torch.nan
    weight, optimizer = descend(Soap, gradients)
    assert [name for name in next(iter(optimizer.state.values())) if name.endswith("axes")] == ["column_axes"]
    assert weight.isnan().any()


def test_it_is_slimevolleys_default_and_resumes_whole():
    first = train(ppo_league, f"{TINY} --total-timesteps 2000").league.learners[0].optimizer
    state = copy.deepcopy(first.state_dict())
    assert not torch.equal(state["state"][0]["row_axes"], torch.eye(64))
    again = train(ppo_league, "--resume run").league.learners[0].optimizer
    assert comparable(again.state_dict()["state"]) == comparable(state["state"])
    with pytest.raises(UserError, match="--optimizer cannot change"):
        train(ppo_league, "--resume run --optimizer adam")


def test_a_run_from_before_these_flags_resumes_as_it_was_trained():
    train(ppo_selfplay, f"{TINY} --total-timesteps 300 --optimizer adam")
    new = ("optimizer", "reward_scale", "penalty_weight", "anneal_entropy")
    config = Path("run/config.json")
    config.write_text(
        "".join(line for line in config.read_text().splitlines() if not any(f'"{name}"' in line for name in new))
    )
    args = train(ppo_selfplay, "--resume run --total-timesteps 900").args
    assert [getattr(args, name) for name in new] == ["adam", 1, 1, False]
