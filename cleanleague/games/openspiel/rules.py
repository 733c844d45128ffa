"""A loaded OpenSpiel game: its seats, how to begin one from a seed, and what it has paid."""

from typing import Any

import pyspiel

from cleanleague.games.openspiel.strings import Parameters
from cleanleague.games.openspiel.trial import load
from cleanleague.games.seating import Seating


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
