"""A checkpoint holds weights and not code. These checks show whether two networks' code computes the same."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from cleanleague.networks.base import Network
from cleanleague.networks.flat import FlatNetwork

NUM_ROWS, MAX_LOGITS = 4, 8


def _probe_rows(shape: tuple[int, ...], kind: int) -> Tensor:
    """Fixed inputs. The kinds are flags, small whole numbers, small numbers of either sign, and large ones."""
    rng, size = np.random.RandomState(0), (NUM_ROWS, *shape)  # A frozen stream.
    rows = rng.randint((2, 5)[kind], size=size) if kind < 2 else rng.normal(0, (1, 10)[kind - 2], size)
    return torch.tensor(rows, dtype=torch.float32)


@torch.no_grad()
def probe_outputs(network: FlatNetwork, kind: int = 0, remembers: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The logits, the values and the next state."""
    rows, memory = _probe_rows(network.row_shape, kind), remembers * _probe_rows((network.memory_size,), 2).tanh()
    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as stack:
        if adapter := network.game_adapter:  # It is the layers alone that are checked.
            stack.callback(setattr, adapter, "normalise", adapter.normalise)
            adapter.normalise = False
        torch.default_generator.manual_seed(0)  # The network may draw noise.
        inputs, after = network.recall(rows.to(network.device), memory.to(network.device))
        logits, values, *_ = network(inputs)
    return logits.cpu(), values.cpu(), after.cpu()


def _summed(columns: Tensor) -> Tensor:
    return columns @ torch.linspace(1, 2, columns.shape[1]) / math.sqrt(columns.shape[1])


def _flat_roles(network: Network) -> list[FlatNetwork]:
    return [each for each in network.by_role if isinstance(each, FlatNetwork)]


def fingerprint(network: Network) -> list[float]:
    """The outputs on fixed inputs. Checkpoints up to version 3 hold only those for flags, which come first."""
    roles, found = _flat_roles(network), []
    for logits, values, _ in (probe_outputs(role, 0) for role in roles):
        found += [logits.T[:MAX_LOGITS].flatten(), values]
    for role in roles:
        for kind in range(4):
            with contextlib.suppress(RuntimeError, IndexError, ValueError, AssertionError):  # It may look inputs up.
                logits, values, _ = probe_outputs(role, kind)
                found += [_summed(logits), values]
    for logits, values, after in (probe_outputs(role, remembers=True) for role in roles if role.memory_size):
        found += [_summed(logits), values, _summed(after)]
    return [number for part in found for number in part.tolist()]


def has_fingerprint(network: Network, recorded: list[float]) -> bool:
    found = np.array(fingerprint(network)[: len(recorded)])
    if len(found) != len(recorded) or not all(isinstance(each, float) for each in recorded):
        return False
    # Rounding differs between processors, and grows with the outputs, which differ with the kind of input.
    rounding = 1e-4 * (1 + np.abs(np.nan_to_num(found)).reshape(-1, NUM_ROWS).max(1).repeat(NUM_ROWS))
    return np.allclose(found, recorded, rtol=1e-4, atol=rounding, equal_nan=True)


@torch.no_grad()
def plays_alike(network: Network, other: Network, rows: Sequence[Tensor]) -> bool:
    """On these observations, masks, actions and memories. Before there are any, it is on fixed inputs."""

    def answer(own: Network) -> Tensor:
        if not rows:
            return torch.tensor(fingerprint(own))
        obs, mask, actions, memory = rows
        with torch.random.fork_rng():
            torch.manual_seed(0)  # The network may draw noise.
            return torch.cat(own.evaluate(own.recall(obs, memory)[0], mask, actions))

    return torch.allclose(answer(network), answer(other), rtol=1e-4, atol=1e-4, equal_nan=True)


class _Operations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names |= set() if func.is_view else {func.name()}
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def computes_the_same(network: Network, stock: Network) -> bool:
    """Whether a checkpoint of `network` can be loaded as `stock`. It overwrites the weights of both.

    Outputs alone would miss an edit that acts only now and then, such as a clamp, so the operations count too.
    """
    shapes = [[(name, each.shape) for name, each in own.state_dict().items()] for own in (network, stock)]
    if shapes[0] != shapes[1]:
        return False
    for weight in stock.parameters():  # Starting weights give logits too small to compare.
        weight.normal_(std=weight[0].numel() ** -0.5)
    network.load_state_dict(stock.state_dict())
    for own, other in zip(_flat_roles(network), _flat_roles(stock), strict=True):
        inputs, memory = torch.randn(NUM_ROWS, *own.input_shape), torch.randn(NUM_ROWS, own.memory_size)
        with _Operations() as expected:
            (logits, values, *_), after = other.run(inputs, memory)
        with _Operations() as used:
            outputs, state = own.run(inputs, memory)
        pairs = zip((*outputs[:2], state), (logits, values, after), strict=True)
        if not (used.names <= expected.names and all(torch.allclose(*pair, atol=1e-5) for pair in pairs)):
            return False
    return True
