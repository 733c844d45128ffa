"""A microRTS policy: an order for each unit that can act, and no logits for any other cell."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.layout import NUM_FLAGS, PART_SIZES, TYPE_THAT_USES
from cleanleague.networks.base import Distribution, Network, refuse_tracing
from cleanleague.networks.packed import on_host
from cleanleague.networks.transfer import download, upload
from cleanleague.util.jit import jit

FIRST_FLAGS = np.cumsum((0, *PART_SIZES[:-1]))


class Acting(NamedTuple):
    """The units that can act, over all rows of a batch."""

    rows: np.ndarray
    slots: np.ndarray  # Places in their rows' lists of units.
    legal: np.ndarray  # bool [flag, unit]


@jit
def find_acting(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, slots = np.nonzero(mask[:, :, 0])  # The first byte has the action types.
    legal = np.empty((NUM_FLAGS, len(rows)), np.bool_)
    for unit in range(len(rows)):
        for flag in range(NUM_FLAGS):
            legal[flag, unit] = mask[rows[unit], slots[unit], flag >> 3] >> (flag & 7) & 1
    return rows.copy(), slots.copy(), legal


@jit
def places_of(obs: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """[(y, x), unit]"""
    places = np.empty((2, len(rows)), np.int64)
    for index in range(len(rows)):
        unit = layout.units_of(obs[rows[index]])[slots[index]]
        places[0, index], places[1, index] = unit[layout.Y], unit[layout.X]
    return places


@jit
def _choose(logits: np.ndarray, legal: np.ndarray, dice: np.ndarray, greedy: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's type of action, then the parts which that type uses. In torch this costs more than the network."""
    orders, logprobs = np.zeros((len(logits), len(PART_SIZES)), np.uint8), np.zeros(len(logits), np.float32)
    for unit in range(len(logits)):
        for part, first in enumerate(FIRST_FLAGS):
            if part and TYPE_THAT_USES[part - 1] != orders[unit, 0]:
                continue
            flags = first + np.flatnonzero(legal[first : first + PART_SIZES[part], unit])
            own = logits[unit][flags].astype(np.float64)
            weights = np.exp(own - own.max())
            pick = own.argmax() if greedy else np.sum(weights.cumsum()[:-1] <= dice[unit, part] * weights.sum())
            orders[unit, part] = flags[pick] - first
            logprobs[unit] += np.log(weights[pick] / weights.sum())
    return orders, logprobs


class UnitOrders(Distribution):
    """An order for each acting unit. A sample's log-probability and entropy are the sums over its units."""

    def __init__(self, acting: Acting, rows: Tensor, num_samples: int) -> None:
        """`rows` is `acting.rows` on the network's device."""
        self._acting, self._rows, self._num_samples = acting, rows, num_samples

    def _orders(self, actions: Tensor) -> np.ndarray:
        """[unit, part]"""
        return on_host(actions, self._acting.slots.max(initial=0) + 1)[self._acting[:2]]

    def _by_sample(self, by_unit: Tensor) -> Tensor:
        return by_unit.new_zeros(self._num_samples).index_add(0, self._rows, by_unit)


class _OrdersInParts(UnitOrders):
    """Only the parts that an order's type uses count toward its probability and entropy. The rest change nothing."""

    def __init__(self, logits: Tensor, acting: Acting, num_samples: int) -> None:
        rows, legal = upload([acting.rows, acting.legal], logits.device)
        super().__init__(acting, rows, num_samples)
        # Units are columns: a softmax over a few flags is then several times faster.
        masked = torch.where(legal, logits.T.contiguous(), -1e9)
        self._parts = [part.log_softmax(0) for part in masked.split(PART_SIZES)]

    def log_prob(self, actions: Tensor) -> Tensor:
        (orders,) = upload([self._orders(actions).T.astype(np.int64)], self._rows.device)
        logprob, *others = (part.gather(0, order[None])[0] for part, order in zip(self._parts, orders, strict=True))
        for other, kind in zip(others, TYPE_THAT_USES, strict=True):
            logprob = logprob + other * (orders[0] == kind)
        return self._by_sample(logprob)

    def entropy(self) -> Tensor:
        entropy, *others = (-(part.exp() * part).sum(0) for part in self._parts)
        type_probabilities = self._parts[0].exp()
        for other, kind in zip(others, TYPE_THAT_USES, strict=True):
            entropy = entropy + other * type_probabilities[kind]
        return self._by_sample(entropy)


def as_actions(acting: Acting, mask: Tensor, orders: np.ndarray, logprobs: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each row's action and log-probability, from those of its acting units."""
    actions = np.zeros((*mask.shape[:2], len(PART_SIZES)), np.uint8)
    actions[acting.rows, acting.slots] = orders
    totals = np.bincount(acting.rows, logprobs, len(mask)).astype(np.float32)
    return torch.from_numpy(actions), torch.from_numpy(totals)


class UnitNetwork(Network):
    reads_on_host = True

    def tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        refuse_tracing(f"{self.agent} finds its inputs")
        return upload(arrays, self.device)


class OrderNetwork(UnitNetwork):
    """It gives logits for each part of an order, as MicroRTS-Py's networks do."""

    def logits(self, obs: Any, acting: Acting) -> Tensor:
        """[unit, flag]. `obs` is what `recall` gives."""
        return self.logits_and_values(obs, acting)[0]

    @abstractmethod
    def logits_and_values(self, obs: Any, acting: Acting) -> tuple[Tensor, Tensor]: ...

    def act(self, obs: Tensor, mask: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        acting = Acting(*find_acting(on_host(mask)))
        (logits,) = download([self.logits(obs, acting)])
        orders, logprobs = _choose(logits, acting.legal, torch.rand(len(logits), len(PART_SIZES)).numpy(), greedy)
        return as_actions(acting, mask, orders, logprobs)

    def policy_and_value(self, obs: Tensor, mask: Tensor) -> tuple[Distribution, Tensor]:
        acting = Acting(*find_acting(on_host(mask)))
        logits, values = self.logits_and_values(obs, acting)
        return _OrdersInParts(logits, acting, len(mask)), values
