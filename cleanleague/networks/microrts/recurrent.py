"""The compact GridNet with a memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.memory import Memory
from cleanleague.networks.microrts.compact import CompactGridNet, FactTable
from cleanleague.networks.microrts.facts import BOARD_FACTS, board_facts, unit_facts
from cleanleague.networks.microrts.orders import Acting
from cleanleague.networks.packed import on_host


class _Recalled(NamedTuple):
    obs: Tensor
    board: list[Tensor]
    state: Tensor


class RecurrentGridNet(CompactGridNet):
    """The state follows the whole board, and adds to the plan that all units share and to the critic."""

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
