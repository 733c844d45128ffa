"""Tells a network its seat outside our own games, where only the caller knows it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.base import Network
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import unknown_name, warn

MOST_DIFFERENCE = 0.5  # Between two seats' probabilities of one action, or their likeliest unit values.


class SeatTeller:
    def __init__(self, network: Network, names: Sequence[str]) -> None:
        """`names` are those of the seats that the network plays."""
        self._network, self._names, self._has_warned = network, list(names), False
        self._adapter = network.game_adapter

    def tell(self, row: np.ndarray, mask: np.ndarray, memory: Tensor, seat: Any) -> np.ndarray:
        """The row as the network takes it."""
        adapter, number = self._adapter, self.number(row, mask, memory, seat)
        return np.asarray(adapter.with_seats(row[None], number)[0]) if adapter else row

    def number(self, row: np.ndarray, mask: np.ndarray, memory: Tensor, seat: Any) -> int:
        """With no seat it is the first, with a warning once that matters."""
        adapter, names = self._adapter, self._names
        if not (adapter and adapter.told_seat):
            return 0
        if seat is not None and str(seat) not in names:
            raise unknown_name("seat", str(seat), names)
        if seat is None and not self._has_warned:
            rows = adapter.with_seats(np.stack([row] * len(names)), np.arange(len(names)))
            if (
                self._difference(torch.tensor(rows), torch.tensor(np.stack([mask] * len(names))), memory)
                > MOST_DIFFERENCE
            ):
                self._has_warned = True
                warn(
                    f"This policy plays its seats differently, and takes itself for {names[0]!r}. "
                    f"Give predict seat={names[0]!r} or seat={names[1]!r}{', and so on' * (len(names) > 2)}."
                )
        return 0 if seat is None else names.index(str(seat))

    @torch.inference_mode()
    def _difference(self, rows: Tensor, masks: Tensor, memory: Tensor) -> float:
        network = self._network
        with torch.random.fork_rng(devices=[]):
            inputs = network.recall(rows, memory.repeat(len(rows), 1))[0]
            if isinstance(network, FlatNetwork) and network.layout.num_continuous:
                play = network.act(inputs, masks, greedy=True)[0]
            else:
                play = network.action_log_probs(inputs, masks).exp()
        return float((play - play[0]).abs().max())
