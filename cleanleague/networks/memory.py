"""The layer that gives an agent a memory."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.networks.base import check_hidden_sizes, refuse_tracing
from cleanleague.networks.transfer import upload
from cleanleague.util.errors import require


@dataclass
class SeatStates:
    """The hidden state of each row's seat. `Memory` reads `before`, and leaves the next state in `after`."""

    before: Tensor
    positions: Tensor | None = None  # Each row's place in its chunk of one seat's decisions. It stays on the CPU.
    after: Tensor | None = None


class Memory(nn.Module):
    """A GRU. It returns its input and its new state side by side, so that memory only adds to what the heads see."""

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        check_hidden_sizes([3 * width], num_features, width)
        self.gru = nn.GRU(num_features, width)
        for name, weight in self.gru.named_parameters():
            for gate in weight.detach().chunk(3):
                (nn.init.zeros_ if "bias" in name else nn.init.orthogonal_)(gate)
        update_gate = self.gru.get_parameter("bias_hh_l0").detach().chunk(3)[1]
        # Units start out keeping their state for 2 to 50 steps, so that a distant cause can be found at all.
        update_gate.copy_(torch.linspace(0, 4, len(update_gate)))

    def forward(self, features: Tensor, states: SeatStates) -> Tensor:
        require(states.after is None, "A seat has one state, so forward() may call one Memory, once. Make it wider.")
        states.after = self.advance(features, states.before, states.positions)
        return torch.cat([features, states.after], 1)

    def advance(self, features: Tensor, before: Tensor, positions: Tensor | None) -> Tensor:
        """The state after each row."""
        if positions is None:  # On a GPU, torch's own cell would take a launch for each of the stacked players.
            seen = nn.functional.linear(features, self.gru.weight_ih_l0, self.gru.bias_ih_l0)  # type: ignore[arg-type]
            recalled = nn.functional.linear(before, self.gru.weight_hh_l0, self.gru.bias_hh_l0)  # type: ignore[arg-type]
            reset, keep, _ = (seen + recalled).sigmoid().chunk(3, 1)
            return (seen.chunk(3, 1)[2] + reset * recalled.chunk(3, 1)[2]).tanh().lerp(before, keep)
        refuse_tracing("A memory finds its chunks")
        begins = positions.numpy() == 0
        begins[0] = True  # A minibatch may start in the middle of a chunk.
        starts, chunk = np.flatnonzero(begins), begins.cumsum() - 1
        steps = np.arange(len(begins)) - starts[chunk]
        places, firsts = upload([steps * len(starts) + chunk, starts], features.device)
        padded = features.new_zeros((steps.max() + 1) * len(starts), features.shape[1])
        padded = padded.index_copy(0, places, features).unflatten(0, (-1, len(starts)))
        after: Tensor = self.gru(padded, before.index_select(0, firsts)[None])[0]
        return after.flatten(0, 1).index_select(0, places)
