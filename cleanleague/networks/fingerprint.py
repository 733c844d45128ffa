"""A checkpoint holds weights and not code. A network's outputs on fixed inputs show whether its code has changed."""

import numpy as np
import torch

from cleanleague.games.interface import Game
from cleanleague.networks.adapter import unnormalised
from cleanleague.networks.base import Network
from cleanleague.networks.flat import FlatNetwork

NUM_ROWS, MAX_LOGITS = 4, 8


@torch.no_grad()
def fingerprint(network: Network, game: Game) -> list[float]:
    """Of a network on the CPU. The inputs are 0 and 1, which suit also a network that looks its inputs up."""
    if game.roles:
        return [x for role, own in zip(game.roles, network.by_role, strict=True) for x in fingerprint(own, role.game)]
    if not isinstance(network, FlatNetwork):
        return []
    shape = network.game_adapter.row_shape if network.game_adapter else game.observation_space.shape
    with torch.random.fork_rng(devices=[]), unnormalised(network.game_adapter):
        torch.default_generator.manual_seed(0)  # The network may draw noise.
        bits = np.random.RandomState(0).randint(2, size=(NUM_ROWS, *shape))  # A frozen stream.
        inputs = network.recall(torch.tensor(bits).float(), torch.zeros(NUM_ROWS, network.memory_size))[0]
        logits, values = network.logits_and_values(inputs)
    return torch.cat([logits[:MAX_LOGITS].flatten(), values]).tolist()


def has_fingerprint(network: Network, game: Game, recorded: list[float]) -> bool:
    found = np.array(fingerprint(network, game))
    if len(found) != len(recorded) or not all(isinstance(each, float) for each in recorded):
        return False
    rounding = 1e-4 * (1 + np.abs(np.nan_to_num(found)).max())  # It differs between processors.
    return np.allclose(found, recorded, rtol=0, atol=rounding, equal_nan=True)
