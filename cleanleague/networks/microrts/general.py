"""A GridNet for any map. It scores each legal order by what the order would change, with distances taken by path.

From the board and its own state, a unit decides how much it wants each kind of order, and what it is looking for in
a place. An order's logit is the first, plus how well the order's place matches the second.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.base import Distribution, check_hidden_sizes
from cleanleague.networks.microrts.board_features import BOARD_FEATURES, board_features
from cleanleague.networks.microrts.compact import VALUE_SCALE, head, initialise_layers
from cleanleague.networks.microrts.options import KIND, NOWHERE, SCORE, UNIT, Options, choose, find_taken, list_options
from cleanleague.networks.microrts.orders import Acting, UnitNetwork, UnitOrders, as_actions, find_acting
from cleanleague.networks.microrts.unit_features import KINDS, PLACE_FEATURES, UNIT_FEATURES
from cleanleague.networks.packed import on_host
from cleanleague.networks.transfer import download, upload
from cleanleague.util.errors import require

PLACE_WIDTH = 48
FIGHTERS = 3  # Light, heavy and ranged units are the last kinds of order.
MAX_PREFERENCE = 2.5  # How far the logit of one of them can be from their mean.


class GeneralGridNet(UnitNetwork):
    agent = "gridnet-general"
    plays_original, plays_alert = False, True

    def __init__(self, game: Game, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        require(hidden_sizes, f"--hidden-sizes needs at least one width for {self.agent}.")
        check_hidden_sizes(hidden_sizes, UNIT_FEATURES + 2 * BOARD_FEATURES, KINDS + 2 * PLACE_WIDTH)
        self.config = {"hidden_sizes": list(hidden_sizes)}
        width, last = hidden_sizes[0], hidden_sizes[-1]
        self.plan = nn.Sequential(nn.Linear(BOARD_FEATURES, last), *head([last], width))
        self.unit = nn.Linear(UNIT_FEATURES, width)
        self.actor = head(hidden_sizes, KINDS + 2 * PLACE_WIDTH)
        self.places = nn.Sequential(nn.Linear(PLACE_FEATURES, PLACE_WIDTH), nn.ReLU())
        self.critic = nn.Sequential(nn.Linear(BOARD_FEATURES, width), *head(hidden_sizes, 1))

    def initialise(self) -> None:
        initialise_layers(self, self.actor, self.critic, self.plan)

    def _logits(
        self, boards: Tensor, units: Tensor, places: Tensor, owners: Tensor, table: Tensor, rows: Tensor
    ) -> Tensor:
        """One for each option."""
        wishes = self.actor(self.unit(units) + self.plan(boards).index_select(0, rows))
        others, fighters, sought = wishes.split([KINDS - FIGHTERS, FIGHTERS, 2 * PLACE_WIDTH], 1)
        # Each fighter counters another. Unbounded, one soon takes all, and the rest are never tried again.
        mean = fighters.mean(1, keepdim=True)
        kinds = torch.cat([others, mean + MAX_PREFERENCE * F.softsign((fighters - mean) / MAX_PREFERENCE)], 1)
        matches = sought.index_select(0, owners).view(-1, 2, PLACE_WIDTH) * self.places(places)[:, None]
        scores = F.pad(matches.sum(2).flatten(), (0, 1))
        return kinds.flatten().index_select(0, table[KIND]) + scores.index_select(0, table[SCORE])

    def _values(self, boards: Tensor) -> Tensor:
        return self.critic(boards)[:, 0] * VALUE_SCALE

    def value(self, obs: Tensor) -> Tensor:
        return self._values(*self.tensors(board_features(on_host(obs))))

    def act(self, obs: Tensor, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        acting, options = _read(obs, mask)
        (logits,) = download([self._logits(*self.tensors(*options, acting.rows))])
        orders, logprobs = choose(options.table, logits, torch.rand(len(acting.rows)).numpy(), greedy)
        return as_actions(acting, mask, orders, logprobs)

    def policy_and_value(self, obs: Tensor, mask: Tensor) -> tuple[Distribution, Tensor]:
        acting, options = _read(obs, mask)
        boards, units, places, owners, table, rows = self.tensors(*options, acting.rows)
        logits = self._logits(boards, units, places, owners, table, rows)
        return _ListedOrders(logits, table[UNIT], options, acting, rows, len(mask)), self._values(boards)


class _ListedOrders(UnitOrders):
    """A softmax over each unit's options."""

    def __init__(self, logits: Tensor, units: Tensor, options: Options, *rest: Any) -> None:
        super().__init__(*rest)
        self._units, self._table, self._zeros = units, options.table, logits.new_zeros(len(self._rows))
        logits = logits - self._zeros.scatter_reduce(0, units, logits.detach(), "amax", include_self=False)[units]
        self._logprobs = logits - self._zeros.index_add(0, units, logits.exp()).log().index_select(0, units)

    def log_prob(self, actions: Tensor) -> Tensor:
        taken = find_taken(self._table, self._orders(actions))
        if (taken == NOWHERE).any():
            raise ValueError("An action is outside its mask, so it has no probability.")
        return self._by_sample(self._logprobs.index_select(0, *upload([taken], self._rows.device)))

    def entropy(self) -> Tensor:
        return self._by_sample(self._zeros.index_add(0, self._units, -self._logprobs.exp() * self._logprobs))


def _read(obs: Tensor, mask: Tensor) -> tuple[Acting, Options]:
    acting = Acting(*find_acting(on_host(mask)))
    return acting, Options(*list_options(on_host(obs), *acting))
