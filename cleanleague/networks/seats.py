"""Tells a network its seat outside our own games, where only the caller knows it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.base import Network
from cleanleague.util.errors import unknown_name, warn

MOST_DIFFERENCE = 0.5  # Between the two seats' probabilities of one action.


class SeatTeller:
    def __init__(self, network: Network, conditions: Mapping[str, Any]) -> None:
        """`conditions` are a checkpoint's. Seats that have no names there go by their numbers."""
        names = conditions.get("seats")
        self._names = [str(name) for name in names] if isinstance(names, list) and len(names) == 2 else ["0", "1"]
        self._network, self._has_warned = network, False

    def tell(self, row: np.ndarray, mask: np.ndarray, memory: Tensor, seat: Any) -> np.ndarray:
        """The row as the network takes it. With no seat it is the first, with a warning once that matters."""
        network, adapter = self._network, self._network.game_adapter
        if not (adapter and adapter.told_seat):
            return row
        both = adapter.with_seats(np.stack([row, row]), [0, 1])
        if seat is not None:
            if str(seat) not in self._names:
                raise unknown_name("seat", str(seat), self._names)
            return np.asarray(both[self._names.index(str(seat))])
        if not self._has_warned:
            with torch.inference_mode(), torch.random.fork_rng(devices=[]):
                inputs = network.recall(torch.tensor(both), memory.repeat(2, 1))[0]
                first, second = network.action_log_probs(inputs, torch.tensor(np.stack([mask, mask]))).exp()
            if (first - second).abs().max() > MOST_DIFFERENCE:
                self._has_warned = True
                warn(
                    f"This policy plays its seats differently, and takes itself for {self._names[0]!r}. "
                    f"Give predict seat={self._names[0]!r} or seat={self._names[1]!r}."
                )
        return np.asarray(both[0])
