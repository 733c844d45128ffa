"""Our own GridNet. Its first layer is one wide convolution, computed only at the units that can act.

The kernel is exact near a unit and coarse far from it. Since few cells hold anything, the convolution is a sum of
one weight row for each fact that is true there, and it costs the same on a map of any size.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.games.microrts.layout import NUM_FLAGS
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.memory import Memory
from cleanleague.networks.microrts.facts import BOARD_FACTS, UNIT_FACTS, board_facts, unit_facts
from cleanleague.networks.microrts.orders import Acting, OrderNetwork
from cleanleague.networks.packed import on_host
from cleanleague.networks.trunks import dense_layers
from cleanleague.util.errors import require
from cleanleague.util.jit import jit

VALUE_SCALE = 10.0  # Returns run to dozens, and a last layer of unit scale would be slow to get there.


@jit
def _spread(gradient: np.ndarray, facts: np.ndarray, starts: np.ndarray, table: np.ndarray) -> None:
    for bag in range(len(starts)):
        own = gradient[bag]
        for fact in facts[starts[bag] : starts[bag + 1] if bag + 1 < len(starts) else len(facts)]:
            row = table[fact]
            for column in range(len(own)):
                row[column] += own[column]


class _SumRows(torch.autograd.Function):
    """An embedding bag for a CPU, where torch's own backward pass spends most of its time sorting the facts."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, facts: Tensor, starts: Tensor) -> Tensor:
        ctx.save_for_backward(table, facts, starts)
        return F.embedding_bag(facts, table.detach(), starts, mode="sum")

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        table, facts, starts = ctx.saved_tensors
        total = torch.zeros_like(table)
        _spread(gradient.contiguous().numpy(), facts.numpy(), starts.numpy(), total.numpy())
        return total, None, None


class FactTable(nn.Module):
    """Sums a weight row for each fact of a bag."""

    def __init__(self, num_facts: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_facts, width))

    def forward(self, facts: Tensor, starts: Tensor) -> Tensor:
        if self.weight.is_cpu and torch.is_grad_enabled():
            return _SumRows.apply(self.weight, facts, starts)
        table = self.weight if torch.is_grad_enabled() else self.weight.detach()  # torch then has a faster kernel.
        return F.embedding_bag(facts, table, starts, mode="sum")


def head(widths: Sequence[int], num_outputs: int) -> nn.Sequential:
    hidden = dense_layers(widths, nn.ReLU)
    return nn.Sequential(nn.LayerNorm(widths[0]), nn.ReLU(), *hidden, nn.Linear(widths[-1], num_outputs))


def initialise_layers(network: nn.Module, actor: nn.Sequential, critic: nn.Sequential, plan: nn.Sequential) -> None:
    gains = {actor[-1]: 0.01, critic[-1]: 0.1, plan[-1]: 0.3}
    for layer in network.modules():
        if isinstance(layer, FactTable):
            nn.init.normal_(layer.weight, std=0.05)
        elif isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
            nn.init.zeros_(layer.bias)


class CompactGridNet(OrderNetwork):
    agent = "gridnet-compact"
    plays_original = False

    def __init__(self, game: Game, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        require(hidden_sizes, f"--hidden-sizes needs at least one width for {self.agent}.")
        check_hidden_sizes(hidden_sizes, UNIT_FACTS + BOARD_FACTS, NUM_FLAGS)
        self.config = {"hidden_sizes": list(hidden_sizes)}
        width = hidden_sizes[0]
        self.surroundings = FactTable(UNIT_FACTS, width)
        self.board = FactTable(BOARD_FACTS, width)
        self.plan = head([width], width)
        self.actor = head(hidden_sizes, NUM_FLAGS)
        self.critic_board = FactTable(BOARD_FACTS, width)
        self.critic = head(hidden_sizes, 1)

    def initialise(self) -> None:
        initialise_layers(self, self.actor, self.critic, self.plan)

    def logits(self, obs: Tensor, acting: Acting) -> Tensor:
        return self._logits(*self._facts(on_host(obs), acting))

    def value(self, obs: Tensor) -> Tensor:
        return self._values(*self.tensors(*board_facts(on_host(obs))))

    def logits_and_values(self, obs: Tensor, acting: Acting) -> tuple[Tensor, Tensor]:
        facts = self._facts(on_host(obs), acting)
        return self._logits(*facts), self._values(*facts[:2])

    def _facts(self, obs: np.ndarray, acting: Acting) -> list[Tensor]:
        return self.tensors(*board_facts(obs), acting.rows, *unit_facts(obs, *acting))

    def _logits(self, *facts: Tensor, recalled: Tensor | float = 0) -> Tensor:
        board, board_starts, rows, units, unit_starts = facts
        plans = self.plan(self.board(board, board_starts) + recalled).index_select(0, rows)
        return self.actor(self.surroundings(units, unit_starts) + plans)

    def _values(self, *board: Tensor, recalled: Tensor | float = 0) -> Tensor:
        return self.critic(self.critic_board(*board) + recalled)[:, 0] * VALUE_SCALE


class _Recalled(NamedTuple):
    obs: Tensor
    board: list[Tensor]
    state: Tensor


class RecurrentGridNet(CompactGridNet):
    """With a memory. Its state follows the whole board, and adds to the plan that all units share and to the critic."""

    def __init__(self, game: Game, hidden_sizes: Sequence[int]) -> None:
        super().__init__(game, hidden_sizes)
        self.config["recurrent"] = True
        width, self.memory_size = hidden_sizes[0], hidden_sizes[-1]
        self.memory_board, self.memory_norm = FactTable(BOARD_FACTS, width), nn.LayerNorm(width)
        self.memory = Memory(width, self.memory_size)
        self.to_plan, self.to_critic = nn.Linear(self.memory_size, width), nn.Linear(self.memory_size, width)

    def recall(self, obs: Tensor, memory: Tensor, positions: Tensor | None = None) -> tuple[_Recalled, Tensor]:
        board = self.tensors(*board_facts(on_host(obs)))
        after = self.memory.advance(self.memory_norm(self.memory_board(*board)).relu(), memory, positions)
        return _Recalled(obs, board, after), after

    def logits(self, obs: Any, acting: Acting) -> Tensor:
        units = self.tensors(acting.rows, *unit_facts(on_host(obs.obs), *acting))
        return self._logits(*obs.board, *units, recalled=self.to_plan(obs.state))

    def value(self, obs: Any) -> Tensor:
        return self._values(*obs.board, recalled=self.to_critic(obs.state))

    def logits_and_values(self, obs: Any, acting: Acting) -> tuple[Tensor, Tensor]:
        return self.logits(obs, acting), self.value(obs)
