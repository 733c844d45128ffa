"""How each learner has lately fared against each bot on each map, and how long the games on a map last."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from cleanleague.training.learner import Episode

DECAY = 0.95  # A pair of a bot and a map gets few games, so each counts for more than in the payoff.


class MapScores:
    """A game without maps counts as having one. Each rank keeps its own, and a resumed run starts from the first's."""

    def __init__(self, opponents: Sequence[str], map_names: Sequence[str]) -> None:
        """`opponents` are those of the bot envs. A name may stand there more than once."""
        self.opponents, self._maps = list(opponents), list(map_names) or [""]
        self._scores: defaultdict[str, dict[tuple[str, str], float]] = defaultdict(dict)
        self._ticks: dict[str, float] = {}

    def add(self, learner: str, episode: Episode) -> None:
        name, ticks = self._maps[episode.match.seed % len(self._maps)], max(1, episode.result.ticks)
        self._ticks[name] = DECAY * self._ticks.get(name, ticks) + (1 - DECAY) * ticks
        if episode.opponent in self.opponents:
            old = self._scores[learner].get((episode.opponent, name), 0.5)
            self._scores[learner][episode.opponent, name] = DECAY * old + (1 - DECAY) * (episode.outcome + 1) / 2

    def scores(self, learner: str) -> np.ndarray:
        """[opponent, map]. A draw is half a win, and a score is 0.5 before any game."""
        own = self._scores[learner]
        return np.array([[own.get((opponent, name), 0.5) for name in self._maps] for opponent in self.opponents])

    def ticks(self) -> np.ndarray:
        """By map. One that has had no result yet is taken to be as slow as the slowest."""
        longest = max(self._ticks.values(), default=1.0)
        return np.array([self._ticks.get(name, longest) for name in self._maps])

    def state(self) -> dict[str, Any]:
        rows = [[learner, *pair, score] for learner, own in self._scores.items() for pair, score in own.items()]
        return {"scores": rows, "ticks": dict(self._ticks)}

    def restore(self, state: dict[str, Any]) -> None:
        self._ticks = {name: float(ticks) for name, ticks in state.get("ticks", {}).items()}
        for learner, opponent, name, score in state.get("scores", ()):
            self._scores[learner][opponent, name] = float(score)
