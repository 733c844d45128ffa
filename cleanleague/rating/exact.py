"""A network's exact exploitability, in a game whose whole tree fits in memory."""

import numpy as np
import torch

from cleanleague.games.interface import Game
from cleanleague.networks import Network
from cleanleague.networks.transfer import download

ROWS_AT_ONCE = 8192


def can_be_exact(game: Game, network: Network) -> bool:
    """A network with a memory has no single policy for each information state."""
    return not network.memory_size and game.tree is not None


@torch.no_grad()
def exact_exploitability(game: Game, network: Network, greedy: bool) -> float:
    """NashConv over the number of seats, in the game's own units, of the network as it would play."""
    assert game.tree
    obs, mask = network.place([game.tree.obs, game.tree.mask])
    parts = zip(obs.split(ROWS_AT_ONCE), mask.split(ROWS_AT_ONCE), strict=True)
    (logprobs,) = download([torch.cat([network.action_log_probs(*part) for part in parts])])
    if greedy:
        return game.tree.exploitability(np.arange(logprobs.shape[1]) == logprobs.argmax(1)[:, None])
    return game.tree.exploitability(np.exp(logprobs))
