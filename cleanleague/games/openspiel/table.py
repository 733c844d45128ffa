"""One OpenSpiel game in play. It draws its dice exactly as a `TreeBatch` does, so a seed gives both the same game."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyspiel

from cleanleague.games.openspiel.strings import Parameters
from cleanleague.games.openspiel.trial import load
from cleanleague.games.rng import uniform
from cleanleague.games.seating import Seating
from cleanleague.games.tree_batch import BOT_STREAM, DICE


def choices(state: Any) -> dict[int, list[int]]:
    """The legal actions of each seat that must act now."""
    mover = state.current_player()
    if mover == pyspiel.PlayerId.SIMULTANEOUS:
        return {seat: legal for seat in range(state.num_players()) if (legal := state.legal_actions(seat))}
    return {mover: state.legal_actions()} if mover >= 0 else {}


def play(state: Any, actions: Mapping[int, int]) -> None:
    if state.is_simultaneous_node():
        state.apply_actions([actions.get(seat, pyspiel.INVALID_ACTION) for seat in range(state.num_players())])
    else:
        state.apply_action(*actions.values())


def _seeded(parameters: Parameters, seed: int) -> Parameters:
    """With the seed in every place from which a game draws chance that it does not list."""
    seeded = {key: _seeded(value, seed) if isinstance(value, dict) else value for key, value in parameters.items()}
    if parameters["name"] in ("negotiation", "bridge_uncontested_bidding"):
        seeded["rng_seed"] = seed
    if parameters.get("random_start_player"):  # Hanabi's.
        seeded["seed"] = seed
    return seeded


def _has_partners(parameters: Parameters) -> bool:
    """Whether the seats that face each other are a team, in this game or in the one that it wraps."""
    inner = (each for each in parameters.values() if isinstance(each, dict))
    return parameters["name"] in ("bridge", "euchre", "spades", "tiny_bridge_4p") or any(map(_has_partners, inner))


class Rules:
    """A loaded game, and how to begin one from a seed."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.game = parameters, load(parameters)
        self.type = self.game.get_type()
        partners = ([0, 2], [1, 3]) if _has_partners(parameters) and self.game.num_players() == 4 else None
        self.seating = Seating(self.game.num_players(), partners)
        self._takes_seed = _seeded(parameters, 0) != _seeded(parameters, 1)
        self.hides_chance = self._takes_seed or self.type.chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC
        self._pays_early = self.type.reward_model == pyspiel.GameType.RewardModel.REWARDS

    def new_state(self, seed: int) -> Any:
        game = load(_seeded(self.parameters, seed % 2**31)) if self._takes_seed else self.game
        return game.new_initial_state()

    def returns(self, state: Any) -> list[float]:
        """Each seat's rewards so far."""
        return list(state.returns()) if self._pays_early or state.is_terminal() else [0.0] * self.seating.count


class Table:
    def __init__(self, rules: Rules, seed: int) -> None:
        self.state, self.ticks = rules.new_state(seed), 0
        self._chance_dice, self._bot_dice = np.array([(seed,), (seed ^ BOT_STREAM,)], DICE)
        self._deal()

    def random_action(self, seat: int) -> int:
        legal = self.waiting[seat]
        return legal[int(uniform(self._bot_dice, 0.0, 1.0) * len(legal))]

    def step(self, actions: Mapping[int, int]) -> None:
        """A waiting seat that is given no action plays at random."""
        if any(action not in self.waiting[seat] for seat, action in actions.items()):
            raise ValueError("An action is outside its mask.")  # OpenSpiel might crash, or play it.
        play(
            self.state, {seat: actions[seat] if seat in actions else self.random_action(seat) for seat in self.waiting}
        )
        self.ticks += 1
        self._deal()

    def _deal(self) -> None:
        while self.state.is_chance_node():
            left = uniform(self._chance_dice, 0.0, 1.0)
            for outcome, probability in self.state.chance_outcomes():  # noqa: B007  (The last one takes what is left.)
                left -= probability
                if left < 0:
                    break
            self.state.apply_action(outcome)
        self.waiting = choices(self.state)
        if not (self.waiting or self.state.is_terminal()):
            raise RuntimeError(f"The game has not ended, but nobody can move after {self.state.history()}.")
