"""Decides whether the faster `MLP` may stand in for a script's `Agent`."""

import dis
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cleanleague.games.interface import Game
from cleanleague.networks.custom import build_module
from cleanleague.networks.mlp import MLP
from cleanleague.networks.roles import RoleNetworks
from cleanleague.util.errors import require

_PLAIN_CALLS = {"linear", "tanh", "flatten", "squeeze"}
_PLAIN_NAMES = {"actor", "critic", "flatten", "squeeze"}


class _Calls(TorchFunctionMode):
    """Numbers alone would miss an edit that acts only now and then, such as a clamp."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(func.__name__)
        return func(*args, **(kwargs or {}))


def _runs_straight(forward: Any) -> bool:
    """Trial calls would miss a branch that they do not take, and a call that is harmless for now."""
    code = getattr(forward, "__code__", None)
    if not code or code.co_freevars or not set(code.co_names) <= _PLAIN_NAMES:
        return False
    return not any(step.is_jump_target for step in dis.get_instructions(code))


def _is_only_layers(agent: nn.Module, mlp: MLP) -> bool:
    """Whether it has the MLP's weights, and no other state or method that the script might count on."""
    methods = {name for name in vars(type(agent)) if not name.startswith("__")}
    return (
        type(agent).__bases__ == (nn.Module,)
        and methods == {"forward"}
        and _runs_straight(type(agent).forward)
        and vars(agent).keys() == vars(nn.Module()).keys()
        and list(agent._modules) == ["actor", "critic"]
        and all(type(layer) in (nn.Sequential, nn.Linear, nn.Tanh) for layer in list(agent.modules())[1:])
        and not list(agent.buffers())
        and not any(hooks for each in agent.modules() for name, hooks in vars(each).items() if name.endswith("_hooks"))
        and not any(each._backward_hooks or each._post_accumulate_grad_hooks for each in agent.parameters())
        and [(each.shape, each.requires_grad) for each in agent.parameters()]
        == [(each.shape, True) for each in mlp.parameters()]
    )


def _tanh_stack(layers: Sequence[nn.Linear], units: Tensor) -> Tensor:
    for layer in layers[:-1]:
        units = layer(units).tanh()
    outputs: Tensor = layers[-1](units)
    return outputs


def _same(first: Sequence[Any], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(
        isinstance(one, Tensor) and one.shape == other.shape and torch.allclose(one, other, atol=1e-3)
        for one, other in zip(first, second, strict=True)
    )


@torch.no_grad()
def _computes_the_same(agent: nn.Module, mlp: MLP) -> bool:
    for own, other in zip(agent.parameters(), mlp.parameters(), strict=True):
        own.copy_(other.normal_(std=other.shape[-1] ** -0.5))  # Starting weights give logits too small to compare.
    obs = torch.randn(16, *mlp.row_shape)
    inputs = mlp.inputs(obs).contiguous()
    plain = _tanh_stack(mlp.actor.layers, inputs.flatten(1)), _tanh_stack(mlp.critic.layers, inputs.flatten(1))[:, 0]
    with _Calls() as calls:
        answers = [agent.train(mode)(inputs) for mode in (True, False)]
    if not (calls.names <= _PLAIN_CALLS and all(_same(answer, plain) for answer in answers)):
        return False
    require(
        _same(mlp(obs), plain),
        "The MLP in cleanleague/networks has been changed, and no longer computes the script's Agent. "
        "Undo that, and edit Agent in the script.",
    )
    return _is_only_layers(agent, mlp)  # Again, since forward() may have left something on the module.


def is_plain_mlp(kind: type[nn.Module], game: Game, hidden_sizes: Sequence[int]) -> bool:
    """An edit to the starting weights alone leaves it plain, since `mlp_from` takes them over."""
    if game.roles:
        return all(is_plain_mlp(kind, role.game, hidden_sizes) for role in game.roles)
    with torch.random.fork_rng(devices=[]):
        mlp = MLP.for_training(game, hidden_sizes)
        agent = build_module(kind, mlp.input_shape, mlp.widths[-1], hidden_sizes)
        return _is_only_layers(agent, mlp) and _computes_the_same(agent, mlp)


@torch.no_grad()
def mlp_from(kind: type[nn.Module], game: Game, hidden_sizes: Sequence[int]) -> MLP | RoleNetworks:
    """With the starting weights that the script's class draws."""
    if game.roles:
        return RoleNetworks(game, [mlp_from(kind, role.game, hidden_sizes) for role in game.roles])
    with torch.random.fork_rng(devices=[]):
        mlp = MLP.for_training(game, hidden_sizes)
    agent = build_module(kind, mlp.input_shape, mlp.widths[-1], hidden_sizes)
    for own, drawn in zip(mlp.parameters(), agent.parameters(), strict=True):
        own.copy_(drawn)
    return mlp
