"""Rescales a critic, so that it stays right when --reward-scale changes."""

import torch
from torch import nn

from cleanleague.networks.base import Network
from cleanleague.networks.fingerprint import probe_outputs
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import require


def _multiply(layer: nn.Module, factor: float) -> None:
    for weight in layer.parameters(recurse=False):
        weight.mul_(factor)


def _scales_only_values(network: FlatNetwork, layer: nn.Module) -> bool:
    """It is tried, since a user's module may give its values in any way."""
    logits, values, _ = probe_outputs(network)
    _multiply(layer, -2)  # A power of two can be undone exactly.
    other_logits, other_values, _ = probe_outputs(network)
    _multiply(layer, -0.5)
    return torch.equal(logits, other_logits) and torch.allclose(-2 * values, other_values, rtol=1e-5, atol=0)


@torch.no_grad()
def rescale_critic(network: Network, old_scale: float, new_scale: float) -> None:
    for own in network.by_role if old_scale != new_scale else ():
        if isinstance(own, FlatNetwork):
            layers = [layer for layer in own.module.modules() if list(layer.parameters(recurse=False))]
            found = [layer for layer in reversed(layers) if _scales_only_values(own, layer)]
        else:
            found = [own.get_submodule("critic")[-1]]  # type: ignore[index]
        require(
            found,
            f"The critic was trained with --reward-scale {old_scale:g}, and cannot be rescaled, since no layer of "
            f"{own.agent} gives the values alone. Keep that scale.",
        )
        _multiply(found[0], new_scale / old_scale)
