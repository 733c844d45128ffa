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

_weight_sums = weakref.WeakKeyDictionary[Network, float]()  # Of the copies in `extras`, at the last update.


@torch.no_grad()
def update_statistics(learner: Learner) -> None:
    """Every rank must call it, after an update and before the batch is dropped."""
    network, rollout = learner.network, learner.rollout
    states = {role: _moved_on(learner, role, own) for role, own in enumerate(_adapters(network)) if own}
    if not states:
        return
    rows = rollout.decisions()
    carried = np.setdiff1d(np.arange(len(rows.obs)), rollout.batch_rows())
    before = _logprobs(learner, carried)
    for each in (network, *_followers(learner)):
        for role, adapter in enumerate(_adapters(each)):
            if adapter and states[role]:
                adapter.load_state_dict(states[role])
    # Rows that carry over were played under the old statistics. Only a change of the weights may move their ratios.
    rows.logprobs[carried] += _logprobs(learner, carried) - before


def _adapters(network: Network) -> list[GameAdapter | None]:
    return [each.game_adapter for each in network.by_role]


def _moved_on(learner: Learner, role: int, adapter: GameAdapter) -> dict[str, Tensor]:
    """The adapter's next state, or nothing if no rank's batch has a row of this role."""
    rollout, roles = learner.rollout, learner.arena.game.roles
    obs = rollout.decisions().obs[rollout.role_rows(role)]
    obs = roles[role].views(obs) if roles else without_seats(obs, adapter.shape)
    unit, count, *held = download([adapter.unit, adapter.count, adapter.mean, adapter.variance, adapter.step])
    reports = ranks.gather((Moments.of(obs, unit), rollout.return_size(role)) if len(obs) else None)
    if not (found := [report for report in reports if report]):
        return {}
    # In the ranks' order, so that all of them get the same bits.
    seen = functools.reduce(Moments.joined, [report[0] for report in found], Moments(float(count), *held))
    size = ReturnSize(float(adapter.return_count), float(adapter.return_square))
    size = functools.reduce(ReturnSize.joined, [report[1] for report in found], size)
    centre, scale = seen.by_plane(unit, adapter.planes_first) if unit.ndim == 3 else seen.centre_and_scale(unit)
    state = dict(zip(("count", "mean", "variance", "step"), seen, strict=True)) | {"centre": centre, "scale": scale}
    state |= {"return_count": size.rows, "return_square": size.square, "reward_unit": size.unit}
    return {name: torch.tensor(np.asarray(value, float)) for name, value in state.items()}


def keeping_statistics(weights: dict[str, Tensor], network: Network) -> dict[str, Tensor]:
    """`weights` for a reset. If they have seen nothing of the game yet, they take what the network has seen."""
    for name, module in network.named_modules():
        if isinstance(module, GameAdapter) and not weights[f"{name}.count"]:
            weights = {**weights, **module.state_dict(prefix=f"{name}.")}
    return weights


def _logprobs(learner: Learner, picked: np.ndarray) -> np.ndarray:
    network, rows = learner.network, learner.rollout.decisions()
    if not len(picked):
        return np.zeros(0, np.float32)
    of_game = [column[picked] for column in (rows.obs, rows.mask, rows.actions)]
    obs, mask, actions, memory = network.place(of_game, [rows.memory[picked]])
    return download([network.evaluate(network.recall(obs, memory)[0], mask, actions)[0]])[0]


def _followers(learner: Learner) -> Iterator[Network]:
    """The script's copies of the network, such as a moving average, which takes only the parameters.

    A copy in `extras` whose weights stand still is frozen, and keeps its statistics as a snapshot does.
    """
    if learner.model is not learner.network:
        yield learner.model
    for kept in learner.extras.values():
        for copy in kept.modules() if isinstance(kept, nn.Module) else ():
            if isinstance(copy, Network) and copy.config == learner.network.config:
                total = float(sum(weight.double().sum() for weight in copy.parameters()))
                if _weight_sums.get(copy, total) != total or not any(own and own.count for own in _adapters(copy)):
                    yield copy
                _weight_sums[copy] = total
