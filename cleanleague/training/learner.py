"""One network in training, with its own games."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from cleanleague.games.interface import Match, Result
from cleanleague.networks import Network
from cleanleague.play.arena import Arena
from cleanleague.play.openings import RandomOpenings
from cleanleague.training.extras import extras_state, restore_extras
from cleanleague.training.rollout import Rollout
from cleanleague.util.errors import UserError, require

_LEAST_TOGETHER = 4  # Fewer games start faster one by one.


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
    shares_with: dict[str, Rollout] = field(default_factory=dict)  # The opponents that learn from its games too.
    model: Network = field(init=False)  # What is saved as a model: `network`, unless the script sets a copy of it.

    def __post_init__(self) -> None:
        self.model = self.network
        self.arena.on_drop = self.rollout.drop_game

    def start_game(self, game: int, opponent: str, opening_moves: int = 0, on_map: int | None = None) -> None:
        """Sides alternate against each opponent. Against itself, the learner learns from every seat.

        The game starts with a random number of random moves, up to `opening_moves`, which nobody learns from.
        `on_map` is a place in the game's `map_names`. Without it, all maps are equally likely.
        """
        turn, side = divmod(self.games_started[opponent], 2)
        players, seating = (opponent, self.name) if side else (self.name, opponent), self.arena.game.seating
        self.games_started[opponent] += 1
        seed, num_splits = int(self.rng.bit_generator.random_raw()) >> 1, len(seating.splits)
        if num_splits > 1:  # Each split of the seats is played both ways round.
            seed = (seed >> 8) * num_splits + turn % num_splits
        if on_map is not None and (num_maps := len(self.arena.game.map_names)):
            seed = (seed >> 16) * num_maps + on_map
        self.arena.start(game, Match(players, seed))
        self._seat(game, players, seed, opponent, opening_moves)

    def start_games(self, games: list[int], opponent: str, opening_moves: int = 0, on_map: int | None = None) -> None:
        """`start_game` for each. Where games are short, this takes less time than a call for each."""
        are_alike = len(games) >= _LEAST_TOGETHER and on_map is None and len(self.arena.game.seating.splits) == 1
        of_rollouts = (each.start_game for each in (self.rollout, *self.shares_with.values()))
        if not are_alike or _are_wrapped(self.start_game, self.arena.start, *of_rollouts):
            for game in games:
                self.start_game(game, opponent, opening_moves, on_map)
            return
        pairs = dict.fromkeys([(self.name, opponent), (opponent, self.name)])  # Against itself, the two are one.
        for side, players in enumerate(pairs):  # The sides go on alternating from the last game.
            own = games[(side - self.games_started[opponent]) % len(pairs) :: len(pairs)]
            seeds = (self.rng.bit_generator.random_raw(len(own)) >> 1).tolist()
            self.arena.start_alike(own, players, seeds)
            self._seat(np.array(own), players, seeds[0], opponent, opening_moves)
        self.games_started[opponent] += len(games)

    def _seat(self, games: int | np.ndarray, players: tuple[str, str], seed: int, opponent: str, moves: int) -> None:
        """For games that the arena has just started, all with the same seating."""
        if moves:
            if not isinstance(self.arena.games, RandomOpenings):
                self.arena.games = RandomOpenings(self.arena.games, self.arena.game, self.arena.num_games, self.rng)
            size = len(games) if isinstance(games, np.ndarray) else None
            self.arena.games.moves_left[games] = self.rng.integers(moves + 1, size=size)
        learning = self.arena.game.seating.deal((players[0] == self.name, players[1] == self.name), seed)
        self.rollout.start_game(games, learning, self.shares_with.get(opponent))

    def finish_game(self, result: Result) -> Episode:
        return self._add_episode(self.arena.finish(result), result, self.rollout.end_game(result))

    def finish_games(self, results: Sequence[Result]) -> list[Episode]:
        """Where games are short, this takes far less time than a call for each."""
        if not results or _are_wrapped(self.finish_game, self.rollout.end_game):
            return [*map(self.finish_game, results)]
        return [*map(self._add_episode, map(self.arena.finish, results), results, self.rollout.end_games(results))]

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

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "start_weights": self.start_weights,
            "rng": self.rng.bit_generator.state,
            "games_started": dict(self.games_started),
            "counts": [self.steps, self.decisions, self.steps_since_snapshot, self.resets],
            "extras": extras_state(self._kept()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for weights in (state["start_weights"], state["network"]):  # The first only to check it.
            self.network.load_state_dict(weights)
        self.optimizer.load_state_dict(state["optimizer"])
        self.start_weights = state["start_weights"]
        self.rng.bit_generator.state = state["rng"]
        self.games_started = Counter(state["games_started"])
        self.steps, self.decisions, self.steps_since_snapshot, self.resets = map(operator.index, state["counts"])
        kept = self._kept()
        restore_extras(kept, state.get("extras", {}), self.network)
        self.extras.update({name: kept[name] for name in self.extras})

    def _kept(self) -> dict[str, Any]:
        require(
            isinstance(self.model, Network),
            "learner.model must be a deepcopy of learner.network. Of torch's AveragedModel, give its .module.",
        )
        is_kept = any(self.model is each for each in (self.network, *self.extras.values()))
        return self.extras | ({} if is_kept else {"learner.model": self.model})


_FOR_ONE_GAME = {Learner.start_game, Arena.start, Rollout.start_game, Learner.finish_game, Rollout.end_game}


def _are_wrapped(*methods: object) -> bool:
    """A program may wrap a method for one game, and must then see every game."""
    return not _FOR_ONE_GAME.issuperset([getattr(each, "__func__", None) for each in methods])
