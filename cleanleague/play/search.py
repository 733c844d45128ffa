"""A checkpoint's search: MCTS that is guided by its policy and scored by its critic, with one batch for all games."""

import random
from collections.abc import Sequence

import numpy as np
import torch

from cleanleague.games.interface import Game
from cleanleague.games.positions import Position
from cleanleague.games.positions.mcts import SearchTree
from cleanleague.networks import Network
from cleanleague.networks.transfer import download
from cleanleague.util import heartbeat

# PPO leaves its policy nearly certain, and a search would then never look at another move.
PRIOR_TEMPERATURE = 4.0


@torch.inference_mode()
def _evaluate(
    game: Game, network: Network, leaves: Sequence[Position]
) -> list[tuple[int, float, list[tuple[int, float]]]]:
    """For each leaf, the mover, its value, and the legal actions with their priors."""
    turns = [(leaf, leaf.current_player(), leaf.legal_actions()) for leaf in leaves]
    (obs, mask), adapter, movers = game.rows_of(turns), network.game_adapter, [mover for _, mover, _ in turns]
    obs = adapter.with_seats(obs, np.array(movers)) if adapter else obs
    policy, values, *_ = network.policy_and_value(*network.place([obs, mask]))
    values = values * adapter.reward_unit.float() if adapter else values
    priors, values_here = download([(policy.logits / PRIOR_TEMPERATURE).softmax(1), values])
    return [
        (mover, value, list(zip(legal, own[legal].tolist(), strict=True)))
        for (_, mover, legal), own, value in zip(turns, priors, values_here.tolist(), strict=True)
    ]


def search_moves(
    game: Game, network: Network, reward_scale: float, positions: Sequence[Position], simulations: int, seed: int
) -> list[int]:
    """The move in each position. `reward_scale` is what the critic counts a reward of 1 as."""
    dice = random.Random(seed)
    trees = [SearchTree(game, position, dice) for position in positions]
    for _ in range(1 + simulations):  # The first finds the root's own priors.
        found = [(tree, leaf) for tree in trees if not tree.is_decided and (leaf := tree.descend()) is not None]
        answers = _evaluate(game, network, [leaf for _, leaf in found]) if found else []
        for (tree, leaf), (mover, value, priors) in zip(found, answers, strict=True):
            own = game.payoffs(leaf)[mover] + value / reward_scale
            own = min(1.0, max(-1.0, own)) if game.rank_by == "wins" else own
            tree.back_up((-own, own) if mover else (own, -own), priors)
        heartbeat.beat()
    return [tree.best_move() for tree in trees]
