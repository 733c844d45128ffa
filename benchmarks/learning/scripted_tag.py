"""mpe2's simple_tag with a scripted chaser and evader, for scoring agents that never met them."""

from typing import Any

import numpy as np

from cleanleague.games.registry import make_registered

MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # mpe2's five actions.
SAFE_DISTANCE = 0.5  # From the centre. Further out the evader is drawn back, since it is fined beyond 0.9.


def env(**kwargs: Any) -> Any:
    return make_registered("mpe/simple_tag-v4", **kwargs)


def _heading(obs: np.ndarray, seat: str) -> np.ndarray:
    """A chaser aims a little ahead of its prey. An evader is pushed away by the chasers and by the edge."""
    if seat.startswith("adversary"):
        return np.asarray(obs[12:14] + 0.3 * obs[14:16])
    chasers, ahead = obs[8:14].reshape(3, 2), obs[2:4] + 0.3 * obs[:2]
    away = -(chasers / (np.linalg.norm(chasers, axis=1, keepdims=True) ** 3 + 1e-6)).sum(0)
    return np.asarray(away / (np.linalg.norm(away) + 1e-6) - 5 * (ahead - ahead.clip(-SAFE_DISTANCE, SAFE_DISTANCE)))


def chase_or_evade(obs: np.ndarray, mask: np.ndarray, rng: np.random.Generator, seat: str) -> Any:
    """For simple_tag. Its continuous form has no mask, and takes a force for each move."""
    pulls = MOVES @ _heading(obs, seat)
    return int(pulls.argmax()) if len(mask) else (pulls / max(pulls.max(), 1e-6)).clip(0, 1)


BOTS = {"scripted": chase_or_evade}
