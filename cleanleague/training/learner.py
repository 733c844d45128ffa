"""One network in training, with its own games."""

import copy
import functools
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from cleanleague.games.interface import Match, Result
from cleanleague.networks import Network
from cleanleague.networks.critic import rescale_critic
from cleanleague.play.arena import Arena
from cleanleague.play.openings import RandomOpenings
from cleanleague.training.extras import extras_state, restore_extras
from cleanleague.training.rollout import Rollout
from cleanleague.util.errors import UserError, require


class Episode(NamedTuple):
    """A finished training game. Outcome and returns are the learner's."""

    match: Match
    result: Result
    opponent: str
    outcome: int
    returns: list[float]

    @property
    def points(self) -> float:
        """The learner's score by the rules, such as the chips that it won."""
        return self.result.score if self.match.players[1] == self.opponent else -self.result.score


@dataclass(eq=False)
class Learner:
    name: str
    role: str
    network: Network
    optimizer: torch.optim.Optimizer
    arena: Arena
    rollout: Rollout
    num_bot_envs: int  # The first games of the arena. The others are self-play games.
    rng: np.random.Generator
    start_weights: dict[str, torch.Tensor]
    steps: int = 0
    decisions: int = 0
    steps_since_snapshot: int = 0
    resets: int = 0
    games_started: Counter[str] = field(default_factory=Counter)  # By opponent.
    episodes: list[Episode] = field(default_factory=list)  # Finished since the last update.
    extras: dict[str, Any] = field(default_factory=dict)  # A script's own state, which --resume restores.
    target: str = ""  # The frozen player that `League.aim` has given it. A resumed run has none.
    sample_rows: list[torch.Tensor] = field(default_factory=list)  # Checkpoints are tried on these.
    model: Network = field(init=False)  # What is saved as a model: `network`, unless the script sets a copy of it.

    def __post_init__(self) -> None:
        self.model = self.network
        self.arena.on_drop = self.rollout.drop_game

    def start_games(self, games: list[int], opponent: str, opening_moves: int = 0, on_map: int | None = None) -> None:
        """Sides alternate against each opponent. Against itself, the learner learns from every seat.

        A game starts with a random number of random moves, up to `opening_moves`, which nobody learns from.
        `on_map` is a place in the game's `map_names`. Without it, all maps are equally likely.
        """
        arena, num_splits, num_maps = self.arena, len(self.arena.game.seating.splits), len(self.arena.game.map_names)
        opening_moves = int(min(opening_moves, arena.game.usual_moves * 2 / 3))
        if opening_moves and not isinstance(arena.games, RandomOpenings):
            arena.games = RandomOpenings(arena.games, arena.game, arena.num_games, self.rng)
        seatings = 1 if opponent == self.name and num_splits == 1 else 2 * num_splits
        for first in range(min(seatings, len(games))):  # Each split of the seats is played both ways round.
            alike, (turn, side) = games[first::seatings], divmod(self.games_started[opponent] + first, 2)
            seeds = (self.rng.bit_generator.random_raw(len(alike)) >> 1).tolist()
            if num_splits > 1:
                seeds = [(seed >> 8) * num_splits + turn % num_splits for seed in seeds]
            if on_map is not None and num_maps:
                seeds = [(seed >> 16) * num_maps + on_map for seed in seeds]
            players, places = (opponent, self.name) if side else (self.name, opponent), np.array(alike)
            arena.start_alike(places, players, seeds)
            if opening_moves and isinstance(arena.games, RandomOpenings):
                arena.games.moves_left[places] = self.rng.integers(opening_moves + 1, size=len(places))
            learning = arena.game.seating.deal((players[0] == self.name, players[1] == self.name), seeds[0])
            self.rollout.start_game(places, learning)
        self.games_started[opponent] += len(games)

    def start_game(self, game: int, opponent: str, opening_moves: int = 0, on_map: int | None = None) -> None:
        self.start_games([game], opponent, opening_moves, on_map)

    def finish_games(self, results: Sequence[Result]) -> list[Episode]:
        returns = self.rollout.end_games(results) if results else []
        return [*map(self._add_episode, map(self.arena.finish, results), results, returns)]

    def finish_game(self, result: Result) -> Episode:
        return self.finish_games([result])[0]

    def tensors(self) -> list[torch.Tensor]:
        """The rollout's `obs`, `mask`, `actions`, `logprobs` and `memory`, each where the network reads it."""
        rows = self.rollout.decisions(packed=True)
        return self.network.place((rows.obs, rows.mask, rows.actions), (rows.logprobs, rows.memory))

    def _add_episode(self, match: Match, result: Result, returns: list[float]) -> Episode:
        side = match.players.index(self.name)
        outcome = -result.outcome if side else result.outcome
        self.episodes.append(Episode(match, result, match.players[1 - side], outcome, returns))
        return self.episodes[-1]

    def require_finite(self) -> None:
        weights = {*self.network.parameters(), *self.model.parameters()}
        if not torch.cat([weight.detach().flatten() for weight in weights]).isfinite().all():
            raise self.no_longer_finite("weights")

    def no_longer_finite(self, what: str) -> UserError:
        return UserError(
            f"The {what} of {self.name} are no longer finite, so nothing more was saved. "
            "Carry on from the last good state with --resume and a lower --learning-rate."
        )

    @functools.cached_property
    def _made_with(self) -> list[dict[str, str]]:
        """The optimiser's options before its first step, but for its rate. A run's first save reads them."""
        groups, others = self.optimizer.param_groups, ("params", "lr", "initial_lr")
        return [{name: repr(value) for name, value in each.items() if name not in others} for each in groups]

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "optimizer_made": [type(self.optimizer).__name__, self._made_with],
            "start_weights": self.start_weights,
            "rng": self.rng.bit_generator.state,
            "games_started": dict(self.games_started),
            "counts": [self.steps, self.decisions, self.steps_since_snapshot, self.resets],
            "extras": extras_state(self._kept()),
        }

    def _restore_optimizer(self, state: dict[str, Any]) -> None:
        """Today's rate counts, and so does any option that has been edited. Other entries may be its running state."""
        fresh, name = [dict(group) for group in self.optimizer.param_groups], type(self.optimizer).__name__
        kind, made_with = state.get("optimizer_made", (name, [{}] * len(fresh)))
        require(kind == name, f"The run was trained with {kind}, and not {name}. To change that, use --pretrain.")
        made_now = self._made_with
        self.optimizer.load_state_dict(state["optimizer"])
        for own, saved, then, now in zip(fresh, self.optimizer.param_groups, made_with, made_now, strict=True):
            own |= {key: saved[key] for key in now if then.get(key) == now[key]}
        self.optimizer.param_groups[:] = fresh

    def restore(self, state: dict[str, Any], reward_scales: tuple[float, float]) -> None:
        """`reward_scales` are the one that the state was trained with, and the one from now on."""
        self.network.load_state_dict(state["start_weights"])
        rescale_critic(self.network, *reward_scales)
        self.start_weights = copy.deepcopy(self.network.state_dict())
        self.network.load_state_dict(state["network"])
        self._restore_optimizer(state)
        self.rng.bit_generator.state = state["rng"]
        self.games_started = Counter(state["games_started"])
        self.steps, self.decisions, self.steps_since_snapshot, self.resets = map(operator.index, state["counts"])
        kept = self._kept()
        restore_extras(kept, state.get("extras", {}), self.network)
        self.extras.update({name: kept[name] for name in self.extras})
        inside = [each for own in kept.values() if isinstance(own, torch.nn.Module) for each in own.modules()]
        for network in {self.network, *(each for each in inside if type(each) is type(self.network))}:
            rescale_critic(network, *reward_scales)

    def _kept(self) -> dict[str, Any]:
        require(
            isinstance(self.model, Network),
            "learner.model must be a deepcopy of learner.network. Of torch's AveragedModel, give its .module.",
        )
        is_kept = any(self.model is each for each in (self.network, *self.extras.values()))
        return self.extras | ({} if is_kept else {"learner.model": self.model})
