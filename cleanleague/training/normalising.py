"""Moves a learner's statistics on by each batch, once it has been trained on. They hold still during a rollout."""

import functools
import weakref
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.networks import Network
from cleanleague.networks.adapter import GameAdapter, without_seats
from cleanleague.networks.transfer import download
from cleanleague.training import ranks
from cleanleague.training.learner import Learner
from cleanleague.training.moments import Moments, ReturnSize

_PREFIX = "game_adapter."
_weight_sums = weakref.WeakKeyDictionary[Network, float]()  # Of the copies in `extras`, at the last update.


@torch.no_grad()
def update_statistics(learner: Learner) -> None:
    """Every rank must call it, after an update and before the batch is dropped."""
    adapter, rollout = learner.network.game_adapter, learner.rollout
    if not adapter:
        return
    rows, used = rollout.decisions(), rollout.batch_rows()
    unit, count, *held = download([adapter.unit, adapter.count, adapter.mean, adapter.variance, adapter.step])
    reports = ranks.gather((Moments.of(without_seats(rows.obs[used], adapter.shape), unit), rollout.return_size()))
    # In the ranks' order, so that all of them get the same bits.
    seen = functools.reduce(Moments.joined, [report[0] for report in reports], Moments(float(count), *held))
    size = ReturnSize(float(adapter.return_count), float(adapter.return_square))
    size = functools.reduce(ReturnSize.joined, [report[1] for report in reports], size)
    centre, scale = seen.by_plane(unit, adapter.planes_first) if unit.ndim == 3 else seen.centre_and_scale(unit)
    state = dict(zip(("count", "mean", "variance", "step"), seen, strict=True)) | {"centre": centre, "scale": scale}
    state |= {"return_count": size.rows, "return_square": size.square, "reward_unit": size.unit}

    carried = np.setdiff1d(np.arange(len(rows.obs)), used)
    before = _logprobs(learner, carried)
    for each in (adapter, *_followers(learner)):
        each.load_state_dict({name: torch.tensor(np.asarray(value, float)) for name, value in state.items()})
    # Rows that carry over were played under the old statistics. Only a change of the weights may move their ratios.
    rows.logprobs[carried] += _logprobs(learner, carried) - before


def keeping_statistics(weights: dict[str, Tensor], network: Network) -> dict[str, Tensor]:
    """`weights` for a reset. If they have seen nothing of the game yet, they take what the network has seen."""
    if not network.game_adapter or weights[_PREFIX + "count"]:
        return weights
    return {**weights, **network.game_adapter.state_dict(prefix=_PREFIX)}


def _logprobs(learner: Learner, picked: np.ndarray) -> np.ndarray:
    network, rows = learner.network, learner.rollout.decisions()
    if not len(picked):
        return np.zeros(0, np.float32)
    of_game = [column[picked] for column in (rows.obs, rows.mask, rows.actions)]
    obs, mask, actions, memory = network.place(of_game, [rows.memory[picked]])
    # The class's own method, which --compile would otherwise compile again for each number of rows.
    return download([type(network).evaluate(network, network.recall(obs, memory)[0], mask, actions)[0]])[0]


def _followers(learner: Learner) -> Iterator[GameAdapter]:
    """Those of the script's copies of the network, such as a moving average, which takes only the parameters.

    A copy in `extras` whose weights stand still is frozen, and keeps its statistics as a snapshot does.
    """
    if learner.model is not learner.network and learner.model.game_adapter:
        yield learner.model.game_adapter
    for kept in learner.extras.values():
        for copy in kept.modules() if isinstance(kept, nn.Module) else ():
            if isinstance(copy, Network) and copy.game_adapter and copy.config == learner.network.config:
                total = float(sum(weight.double().sum() for weight in copy.parameters()))
                if _weight_sums.get(copy, total) != total or not copy.game_adapter.count:
                    yield copy.game_adapter
                _weight_sums[copy] = total
