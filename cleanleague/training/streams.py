"""A run's random streams. They are separate, so that a change to matchmaking leaves other choices as they were."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from cleanleague.training import ranks
from cleanleague.util.jit import jit


class RandomStreams:
    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        self._seed = seed
        self.matchmaking, self.actions = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])

    def for_learner(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, 2 + number])

    def part_the_ranks(self, learners: Sequence[np.random.Generator], global_step: int) -> np.random.Generator:
        """Rank 0 goes on with the run's streams, and every other rank gets its own. Returns one that they share."""
        if ranks.rank():
            for number, rng in enumerate([self.matchmaking, self.actions, *learners]):
                own = np.random.default_rng([self._seed, number, ranks.rank(), global_step])
                rng.bit_generator.state = own.bit_generator.state
            torch.manual_seed(int(self.actions.integers(2**62)))
        return np.random.default_rng([self._seed, 0, 0, global_step, 1])

    def state(self) -> list[Any]:
        return [self.matchmaking.bit_generator.state, self.actions.bit_generator.state, torch.get_rng_state()]

    def restore(self, state: list[Any], global_step: int) -> None:
        self.matchmaking.bit_generator.state, self.actions.bit_generator.state, torch_state = state
        torch.set_rng_state(torch_state)
        torch.cuda.manual_seed_all((self._seed + global_step) % 2**63)  # A GPU's own stream is not saved.


@jit
def weighted_index(weights: np.ndarray, dice: float) -> int:
    """Where a number from 0 to 1 falls among the weights' shares, or -1 if they have none."""
    totals = np.cumsum(weights)
    if not (len(weights) and weights.min() >= 0 and 0 < totals[-1] < np.inf):
        return -1
    return int(np.searchsorted(totals / totals[-1], dice, "right"))
